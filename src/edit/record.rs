//! What lfpatch remembers about the work tree.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::digest::{ObjectId, Sha256, TreeId};
use crate::git::{Move, WorkTree};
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
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Begun {
    pub id: String,
    pub name: String,
    /// As in [`Entry`].
    pub seconds: i64,
}

impl Record {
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
