//! Changes to a set's own files, proven in memory before any is written.

use super::{Changes, Moves, Set};
use crate::manifest::edit::{Editor, put, put_list};
use crate::manifest::{Releases, highest_id};
use crate::selection::Selected;
use crate::{Error, Result, lock, manifest};

pub struct Draft<'a> {
    pub set: &'a Set,
    pub manifest: Editor,
    pub changes: Changes,
    /// As in [`Set::make_lock`].
    pub force: bool,
}

impl Set {
    pub fn draft(&self) -> Result<Draft<'_>> {
        Ok(Draft {
            set: self,
            manifest: Editor::new(&self.manifest_file.text)?,
            changes: Changes::default(),
            force: false,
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

    /// The first of `files` that no patch has, nor is about to get.
    pub fn free_name(&self, mut files: impl Iterator<Item = String>) -> Option<String> {
        files.find(|file| {
            let mut variants = self.set.manifest.variants();
            !self.changes.0.contains_key(&Set::relative_path(file))
                && variants.all(|(_, variant)| variant.file != *file)
        })
    }

    /// Gives variant `index` of a patch to those of the `listed` releases that are `chosen`. If
    /// none is, it is kept as superseded.
    pub fn set_scope(
        &mut self,
        id: &str,
        index: usize,
        listed: &[&str],
        chosen: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let releases = Releases::covering(listed, chosen);
        if releases.is_none() {
            self.manifest.spell_out_variants(id)?;
        }
        let variant = self.manifest.variant(id, index)?;
        put(variant, "superseded", releases.is_none().then_some(true));
        put(variant, "releases", releases.map(String::from));
        Ok(())
    }

    /// Gives `release` a copy of a variant for itself, and returns the copy's index.
    pub fn fork_variant(
        &mut self,
        selected: &Selected<'_>,
        listed: &[&str],
        release: &str,
    ) -> Result<usize> {
        let (id, index) = (&selected.patch.id, selected.variant_index());
        let copy = self.manifest.copy_variant(id, index)?;
        self.set_scope(id, copy, listed, |name| name == release)?;
        if selected.variant.serves(release) {
            self.set_scope(id, index, listed, |name| {
                name != release && selected.variant.serves(name)
            })?;
        }
        Ok(copy)
    }

    /// Records that a variant's text is now lfpatch's own: at `-p1`, and with no guesses.
    pub fn mark_regenerated(&mut self, id: &str, index: usize) -> Result<()> {
        let variant = self.manifest.variant(id, index)?;
        variant.remove("strip");
        variant.remove("as-quilt");
        Ok(())
    }

    /// Takes links out of the patches' lists. `is_void` gets a patch, a list's key and a patch in it.
    pub fn forget_links(&mut self, is_void: impl Fn(&str, &str, &str) -> bool) -> Result<()> {
        let mut strip = |id: &str, variant: Option<usize>, key: &str, list: &[String]| {
            let kept = list.iter().filter(|other| !is_void(id, key, other));
            let kept: Vec<_> = kept.cloned().collect();
            if kept.len() < list.len() {
                match variant {
                    Some(index) => put_list(self.manifest.variant(id, index)?, key, &kept),
                    None => put_list(self.manifest.patch(id)?, key, &kept),
                }
            }
            Ok::<_, Error>(())
        };
        for patch in &self.set.manifest.patches {
            for (key, list) in [
                ("requires", &patch.requires),
                ("context", &patch.context),
                ("conflicts", &patch.conflicts),
            ] {
                strip(&patch.id, None, key, list)?;
            }
            for (index, variant) in patch.variants.iter().enumerate() {
                strip(&patch.id, Some(index), "requires", &variant.requires)?;
                strip(&patch.id, Some(index), "context", &variant.context)?;
            }
        }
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
        let [was, is] = [self.set, &set].map(|set| highest_id(set.manifest.spent_ids()));
        if was > is {
            put(self.manifest.top(), "ids-after", was.map(|(_, id)| id));
            set = self.preview()?;
        }
        let lock = set.make_lock(moves, self.force)?;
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
