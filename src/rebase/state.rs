//! A rebase in progress. It records only decisions; `--continue` computes everything else again,
//! so a run that is killed at any moment loses nothing.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::digest::Sha256;
use crate::lock::Pin;
use crate::pins::Movement;
use crate::set::{Changes, Set};
use crate::{Error, Result, files};

#[derive(Serialize, Deserialize)]
pub struct State {
    /// The release that moves, and the one that it becomes.
    pub release: String,
    pub target: String,
    /// The new base's, then the new layers'.
    pub pins: Vec<Pin>,
    pub movements: Vec<Movement>,
    pub reason: Option<String>,
    pub number: Option<u64>,
    /// Of the release's patches, which the resolutions were made for.
    pub patches: Sha256,
    /// By the old patch file.
    pub resolutions: BTreeMap<String, Resolution>,
    /// The patch file whose conflicts are in the tree folder.
    pub stopped_at: Option<String>,
    /// Set while the result is being written.
    pub commit: Option<Commit>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Resolution {
    /// Empty if nothing of the patch is left.
    #[serde(with = "hex")]
    pub diff: Vec<u8>,
    pub lost: Vec<String>,
    pub reason: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Commit {
    pub redo: Changes,
    pub undo: Changes,
    pub report: super::Report,
}

impl Commit {
    pub fn refuse_edits(&self, set: &Set) -> Result<()> {
        match self.redo.edited_since(&self.undo, set)? {
            None => Ok(()),
            Some(path) => Err(Error::invalid(format!(
                "{path} was edited after the rebase began to write it, and would be overwritten"
            ))
            .hint("take that edit back for now, or move the file away")),
        }
    }
}

fn file(set: &Set) -> PathBuf {
    set.work_path("rebase.json")
}

/// Where conflicts are resolved.
pub fn tree_folder(set: &Set) -> PathBuf {
    set.work_path("rebase")
}

impl State {
    pub fn load(set: &Set) -> Result<Option<Self>> {
        files::load(&file(set))
    }

    pub fn save(&self, set: &Set) -> Result<()> {
        files::save(&file(set), &serde_json::to_vec(self)?)
    }

    /// The record goes first, so that a half-deleted folder is never taken for a resolution.
    pub fn remove(set: &Set) -> Result<()> {
        files::optional(fs_err::remove_file(file(set)))?;
        let folder = tree_folder(set);
        for folder in [crate::disk::state_folder(&folder), folder] {
            files::optional(fs_err::remove_dir_all(folder))?;
        }
        Ok(())
    }
}
