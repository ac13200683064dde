//! Changes to a set's own files, proven in memory before any is written.

use std::collections::BTreeMap;
use std::path::Path;

use super::{Moves, Set};
use crate::manifest::edit::Editor;
use crate::{Error, Result, files, lock, manifest};

/// New content, or none, for files named from the set's root.
#[derive(Clone, Debug, Default)]
pub struct Changes(pub BTreeMap<String, Option<Vec<u8>>>);

impl Changes {
    /// Writes files, then the manifest and the lock, and deletes last: whenever this stops, the
    /// manifest names no missing file, and the lock vouches for nothing untrue.
    pub fn write(&self, root: &Path) -> Result<()> {
        let mut changes: Vec<_> = self.0.iter().collect();
        changes.sort_by_key(|(path, content)| {
            (
                content.is_none(),
                *path == lock::PATH,
                *path == manifest::PATH,
            )
        });
        for (path, content) in changes {
            match content {
                Some(bytes) => files::write_if_changed(&root.join(path), bytes).map(drop)?,
                None => files::optional(fs_err::remove_file(root.join(path))).map(drop)?,
            }
        }
        Ok(())
    }
}

pub struct Draft<'a> {
    pub set: &'a Set,
    pub manifest: Editor,
    pub changes: Changes,
}

impl Set {
    pub fn draft(&self) -> Result<Draft<'_>> {
        Ok(Draft {
            set: self,
            manifest: Editor::new(&self.manifest_file.text)?,
            changes: Changes::default(),
        })
    }
}

impl Draft<'_> {
    /// Replaces a patch file, named from `patches/`.
    pub fn write_patch(&mut self, file: &str, bytes: Vec<u8>) {
        self.changes.0.insert(Set::relative_path(file), Some(bytes));
    }

    /// Adds a patch file. One of that name may exist only with these very bytes.
    pub fn add_patch(&mut self, file: &str, bytes: Vec<u8>) -> Result<()> {
        let path = Set::relative_path(file);
        let existing = self
            .changes
            .0
            .get(&path)
            .cloned()
            .map_or_else(|| self.set.read(&path), Ok)?;
        if existing.is_some_and(|existing| existing != bytes) {
            return Err(
                Error::invalid(format!("{path} exists already, with other content"))
                    .hint("move it away; nothing was written"),
            );
        }
        self.write_patch(file, bytes);
        Ok(())
    }

    /// The set as it would be.
    pub fn preview(&self) -> Result<Set> {
        let set = Set::with_manifest(&self.set.root, &self.set.context, self.manifest.text())?;
        Ok(Set {
            staged: self.changes.0.clone(),
            fetched: self.set.fetched.clone(),
            lock: self.set.lock.clone(),
            ..set
        })
    }

    /// Locks the set as it would be, and returns it with all that has to be written. Patch files
    /// that the manifest no longer names are deleted.
    pub fn finish(mut self, moves: Moves<'_>) -> Result<(Set, Changes)> {
        let mut set = self.preview()?;
        let lock = set.make_lock(moves)?;
        let dropped = self
            .set
            .manifest
            .variants()
            .filter(|(_, variant)| !lock.patches.contains_key(&variant.file));
        self.changes
            .0
            .extend(dropped.map(|(_, variant)| (Set::relative_path(&variant.file), None)));
        self.changes.0.insert(
            manifest::PATH.into(),
            Some(set.manifest_file.text.clone().into()),
        );
        if self.set.lock_if_any()? != Some(&lock) {
            self.changes
                .0
                .insert(lock::PATH.into(), Some(lock.text()?.into()));
        }
        set.lock = Ok(Some(lock)).into();
        Ok((set, self.changes))
    }
}
