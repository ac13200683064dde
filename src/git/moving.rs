//! Takes back a checkout that a kill or a full disk left half done.

use std::collections::BTreeSet;

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use super::work_tree::{BASE_TAG, REFLOG};
use super::{Reader, WorkTree, remove_stale_locks, to_oid};
use crate::digest::ObjectId;
use crate::tree::{Tree, path};
use crate::{Result, disk};

/// A change of the checked-out commit, noted beforehand.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Move {
    /// What was checked out; `None` if no branch.
    branch: Option<String>,
    from: ObjectId,
    /// The commits that are checked out in turn.
    way: Vec<ObjectId>,
}

impl Move {
    pub fn plan(work: &WorkTree, way: &[ObjectId]) -> Result<Self> {
        let head = work.repository.find_reference("HEAD")?;
        let branch = head
            .symbolic_target_bytes()
            .map(|name| name.to_str_lossy().into());
        Ok(Self {
            branch,
            from: work.head()?,
            way: way.into(),
        })
    }

    /// Goes back to where it began, with `base` as it was. Does nothing if anything in the work
    /// tree may be someone's own doing.
    pub fn undo(&self, work: &WorkTree, base: ObjectId) -> Result<()> {
        let Some(written) = self.own_files(work)? else {
            return Ok(());
        };
        let (repository, from) = (&work.repository, to_oid(self.from));
        remove_stale_locks(repository.path())?;
        repository.cleanup_state()?;
        for path in written {
            fs_err::remove_file(path::on_disk(&work.folder, &path))?;
        }
        repository.reference(BASE_TAG, to_oid(base), true, REFLOG)?;
        match &self.branch {
            Some(branch) => {
                repository.reference(branch, from, true, REFLOG)?;
                repository.set_head(branch)?;
            }
            None => repository.set_head_detached(from)?,
        }
        let mut options = git2::build::CheckoutBuilder::new();
        let commit = repository.find_object(from, None)?;
        Ok(repository.reset(
            &commit,
            git2::ResetType::Hard,
            Some(options.disable_filters(true)),
        )?)
    }

    /// The files that the move may have written; `None` if it does not explain the work tree.
    fn own_files(&self, work: &WorkTree) -> Result<Option<Vec<BString>>> {
        let (commits, mut reader) = (
            [&[self.from], &self.way[..]].concat(),
            Reader::new(&work.repository)?,
        );
        let tree = |id: &ObjectId| reader.tree(work.repository.find_commit(to_oid(*id))?.tree_id());
        let trees: Vec<Tree> = commits.iter().map(tree).collect::<Result<_>>()?;
        let mut paths = BTreeSet::new();
        for pair in trees.windows(2) {
            paths.extend(
                pair[0]
                    .diff(&pair[1])?
                    .into_iter()
                    .map(|change| change.path),
            );
        }
        let is_moved = |path: &String| paths.contains(path.as_bytes().as_bstr());
        if !commits.contains(&work.head()?) || !work.uncommitted()?.0.iter().all(is_moved) {
            return Ok(None);
        }
        let found = disk::scan(&work.folder, &disk::Index::default(), &|_, _| Ok(true))?;
        let mut written = Vec::new();
        for path in paths {
            let Some(file) = found.get(&path) else {
                continue;
            };
            // Git writes a file in place, so it may be cut short.
            let bytes = file.blob.bytes()?;
            let mut versions = trees.iter().filter_map(|tree| tree.get(&path));
            if !versions.any(|version| {
                version
                    .blob
                    .bytes()
                    .is_ok_and(|whole| whole.starts_with(&bytes))
            }) {
                return Ok(None);
            }
            written.push(path);
        }
        Ok(Some(written))
    }
}
