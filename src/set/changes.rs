//! Writes several of a set's own files, so that no kill, full disk or power cut loses one.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Set;
use crate::files::{self, Staged};
use crate::{Result, lock, manifest};

/// New content, or none, for files named from the set's root.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Changes(pub BTreeMap<String, Option<Vec<u8>>>);

impl Changes {
    /// Those that make a difference to `set`, and the changes that would take them back.
    pub fn with_undo(self, set: &Set) -> Result<(Self, Self)> {
        let (mut redo, mut undo) = (Self::default(), Self::default());
        for (path, content) in self.0 {
            let old = set.read(&path)?;
            if old != content {
                undo.0.insert(path.clone(), old);
                redo.0.insert(path, content);
            }
        }
        Ok((redo, undo))
    }

    /// After a write of these that stopped half way: a file that has since got other content than
    /// theirs or `undo`'s, which finishing the write or taking it back would destroy.
    pub fn edited_since(&self, undo: &Self, set: &Set) -> Result<Option<&str>> {
        for (path, new) in &self.0 {
            let found = set.read(path)?;
            if found.is_some() && found != *new && Some(&found) != undo.0.get(path) {
                return Ok(Some(path));
            }
        }
        Ok(None)
    }

    /// Nothing is replaced until all is on the disk. Then come the files, the manifest, the lock
    /// and the deletions: whenever this stops, the manifest names no missing file, and the lock
    /// vouches for nothing untrue.
    pub fn write(&self, root: &Path) -> Result<()> {
        for folder in folders(self.0.keys()) {
            files::sweep(&root.join(folder))?;
        }
        let stage = |(path, content): (&String, &Option<Vec<u8>>)| match content {
            Some(bytes) if !files::holds(&root.join(path), bytes)? => Ok(Some((
                path.clone(),
                Staged::synced(&root.join(path), bytes)?,
            ))),
            _ => Ok(None),
        };
        let staged: Vec<_> = self.0.par_iter().map(stage).collect::<Result<_>>()?;
        let mut stages = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        for (path, file) in staged.into_iter().flatten() {
            stages
                .entry((path == lock::PATH, path == manifest::PATH))
                .or_default()
                .extend([(path, file)]);
        }
        for (paths, staged) in stages.into_values() {
            staged.into_iter().try_for_each(Staged::commit)?;
            for folder in folders(paths.iter()) {
                files::sync_folder(&root.join(folder))?;
            }
        }
        for (path, _) in self.0.iter().filter(|(_, content)| content.is_none()) {
            files::optional(fs_err::remove_file(root.join(path)))?;
        }
        Ok(())
    }
}

fn folders<'a>(paths: impl Iterator<Item = &'a String>) -> BTreeSet<&'a Path> {
    paths.filter_map(|path| Path::new(path).parent()).collect()
}
