//! What lfpatch remembers about the work tree.

use std::path::Path;

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::identify::identify;
use crate::digest::{ObjectId, Sha256, TreeId};
use crate::git::{Commit, Move, WorkTree};
use crate::selection::Request;
use crate::set::{Changes, Set};
use crate::{Result, files};

const RECORD: &str = ".git/lfpatch-edit.json";

/// What the work tree held when it last agreed with the set.
#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    pub request: Request,
    /// The release's tree, and the commit that holds it.
    pub ground: TreeId,
    pub base: ObjectId,
    pub head: ObjectId,
    /// Where the branch `patches` stayed, with nothing of its own, when `head` was exported from another.
    #[serde(default)]
    pub left_behind: Option<ObjectId>,
    pub entries: Vec<Entry>,
    /// The patches that `new` began.
    pub begun: Vec<Begun>,
    /// Whether the rebase in progress, if any, is the one that `edit ID` began.
    pub stopped: bool,
    /// While git rebases for us, the tips of the commits that a kill could lose.
    #[serde(default)]
    pub rebasing: Vec<ObjectId>,
    /// Set while the work tree is being changed.
    pub moving: Option<Move>,
    /// Set while the set's files are being written.
    pub exporting: Option<Exporting>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub id: String,
    pub file: String,
    pub digest: Sha256,
    /// The commit's author time, which outlives a new message that drops the trailer.
    pub seconds: i64,
    pub message: String,
    /// It was merged in later. If that merge was given up, the patch is not dropped.
    #[serde(default)]
    pub guest: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Begun {
    pub id: String,
    pub name: String,
    /// As in [`Entry`].
    pub seconds: i64,
}

impl Entry {
    /// What tells the patch, and its state, from any other.
    pub fn key(&self) -> (&str, &str, Sha256) {
        (&self.id, &self.file, self.digest)
    }
}

impl Record {
    /// Saves the record of a work tree that was just checked out on `base`.
    pub fn begin(
        work: &WorkTree,
        request: Request,
        base: &Commit,
        entries: Vec<Entry>,
    ) -> Result<Self> {
        let record = Self {
            request,
            ground: base.tree.id()?,
            base: work.base()?,
            head: work.head()?,
            left_behind: None,
            entries,
            begun: Vec::new(),
            stopped: false,
            rebasing: Vec::new(),
            moving: None,
            exporting: None,
        };
        record.save(&work.folder).map(|()| record)
    }

    /// Whether it was made from these patches.
    pub fn holds<'a>(&'a self, entries: impl IntoIterator<Item = &'a Entry>) -> bool {
        let own = self.entries.iter().filter(|entry| !entry.guest);
        own.map(Entry::key).eq(entries.into_iter().map(Entry::key))
    }

    pub fn load(folder: &Path) -> Result<Option<Self>> {
        files::load(&folder.join(RECORD))
    }

    /// Like [`Self::load`], but first undoes an interrupted move. The caller holds the work folder.
    pub fn recover(folder: &Path) -> Result<Option<Self>> {
        let Some(mut record) = Self::load(folder)? else {
            return Ok(None);
        };
        if let Some(moving) = record.moving.take() {
            moving.undo(&WorkTree::open(folder)?, record.base)?;
            record.save(folder)?;
        }
        Ok(Some(record))
    }

    /// `commits` are the work tree's, with the base.
    pub fn forget_absent_guests(&mut self, commits: &[(ObjectId, Commit)]) {
        let owners = identify(&commits[1..], &self.entries).into_iter().flatten();
        let present: FxHashSet<_> = owners.map(|entry| entry.id.clone()).collect();
        self.entries
            .retain(|entry| !entry.guest || present.contains(&entry.id));
    }

    /// Whether the set has all that `commit` holds, or has been given something newer.
    pub fn has_exported(&self, commit: ObjectId) -> bool {
        commit == self.head || Some(commit) == self.left_behind
    }

    /// Runs `rebase`, leaving a mark if this process does not outlive it.
    pub fn while_rebasing(
        &mut self,
        work: &WorkTree,
        rebase: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let earlier = self.rebasing.len();
        self.rebasing.extend(work.tips()?);
        self.save(&work.folder)?;
        let outcome = rebase();
        self.rebasing.truncate(earlier);
        outcome.and(self.save(&work.folder))
    }

    pub fn save(&self, folder: &Path) -> Result<()> {
        files::save(&folder.join(RECORD), &serde_json::to_vec(self)?)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Exporting {
    pub redo: Changes,
    pub undo: Changes,
}

impl Exporting {
    /// Takes back what an interrupted export wrote, unless one of those files was edited since.
    pub fn take_back(&self, set: &Set) -> Result<()> {
        match self.redo.edited_since(&self.undo, set)? {
            Some(_) => Ok(()),
            None => self.undo.write(&set.root),
        }
    }
}
