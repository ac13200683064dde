//! Tells lfpatch's own files in a folder from other people's.

use std::path::Path;
use std::time::SystemTime;

use bstr::BString;
use rayon::prelude::*;

use crate::Result;
use crate::disk::{Index, Record};
use crate::tree::{File, FileId, Node, Tree};

/// The files as the last complete run left them.
pub const INDEX: &str = "index";
/// The files that a run is moving into place.
pub const PENDING: &str = "pending";

/// What earlier runs wrote.
pub struct Known {
    pub index: Index,
    pub pending: Option<Index>,
    /// Whether there were any.
    pub any: bool,
}

impl Known {
    pub fn load(state: &Path) -> Result<Self> {
        let (index, pending) = (
            Index::load(&state.join(INDEX))?,
            Index::load(&state.join(PENDING))?,
        );
        Ok(Self {
            any: index.is_some() || pending.is_some(),
            index: index.unwrap_or_default(),
            pending,
        })
    }

    fn versions(&self, path: &[u8]) -> impl Iterator<Item = FileId> {
        let pending = self.pending.as_ref().and_then(|pending| pending.get(path));
        [self.index.get(path), pending]
            .into_iter()
            .filter_map(|record| record?.file)
    }

    pub fn lists(&self, path: &[u8]) -> bool {
        self.versions(path).next().is_some()
    }

    pub fn is_ours(&self, path: &[u8], file: &File) -> Result<bool> {
        for version in self.versions(path) {
            if version == file.id()? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Reads, in parallel, the files whose ids will be needed. Returns how many bytes that was.
    pub fn identify(&self, found: &Tree, wanted: &Tree) -> Result<u64> {
        let mut unread = Vec::new();
        found.walk(&mut |path, node| match node {
            Node::File(file)
                if file.blob.known_id().is_none()
                    && (self.lists(path) || wanted.get(path).is_some()) =>
            {
                unread.push(&file.blob)
            }
            _ => {}
        });
        unread
            .par_iter()
            .map(|blob| blob.id().map(|_| blob.stat().map_or(0, |stat| stat.size)))
            .sum()
    }

    pub fn ours(&self, found: &Tree, began: SystemTime) -> Result<Vec<(BString, Record)>> {
        let mut records = Vec::new();
        for (path, file) in found.files() {
            if self.is_ours(&path, file)? {
                records.push((path, Record::of(file, began)?));
            }
        }
        Ok(records)
    }
}
