//! The set as it was when it was last locked. The lock itself holds only digests of its patches.

use std::path::PathBuf;

use rayon::prelude::*;

use super::Set;
use super::patches::Texts;
use crate::digest::Sha256;
use crate::lock::{self, Lock};
use crate::{Result, files};

/// How many commits back a set that matches the lock is looked for.
const MAX_HISTORY: usize = 100;

impl Set {
    /// Keeps the manifest and the patch files that `lock` was made from in the cache.
    pub(super) fn remember_patches(&self, lock: &Lock, texts: &Texts<'_>) -> Result<()> {
        let (manifest, text) = (self.kept(manifest_key(lock)), &self.manifest_file.text);
        // It is written last.
        if files::holds(&manifest, text.as_bytes())? {
            return Ok(());
        }
        // Equal files are written once: Windows refuses two renames to one name at a time.
        let mut missing: Vec<_> = texts
            .iter()
            .map(|(file, text)| (self.kept(lock.patches[*file]), text))
            .filter(|(path, _)| !path.exists())
            .collect();
        missing.sort_by(|a, b| a.0.cmp(&b.0));
        missing.dedup_by(|a, b| a.0 == b.0);
        missing
            .par_iter()
            .try_for_each(|(path, text)| files::replace(path, &text.saved_alike(text.bytes())))?;
        files::replace(&manifest, text.as_bytes())
    }

    /// The set that `lock` describes, if the cache, the disk or the repository's history still has it.
    pub(super) fn as_locked(&self, lock: &Lock) -> Option<Self> {
        let fits = |set: &Self| set.manifest_drift().is_ok_and(|drift| drift.is_empty());
        let committed = || {
            let repository = self.repository().ok()?;
            let mut history = repository.history().take(MAX_HISTORY);
            let text = lock.text().ok()?;
            history.find_map(|rev| {
                let then = repository.file_at(&rev, lock::PATH).ok()??;
                (then == text.as_bytes()).then_some(())?;
                self.at_revision(&repository, &rev).ok()?.filter(fits)
            })
        };
        let cached = self.cached(lock).filter(fits);
        cached
            .or_else(|| Self::open(&self.root, &self.context).ok().filter(fits))
            .or_else(committed)
    }

    fn cached(&self, lock: &Lock) -> Option<Self> {
        let manifest = fs_err::read_to_string(self.kept(manifest_key(lock))).ok()?;
        let patches = lock.patches.par_iter().map(|(file, digest)| {
            let bytes = fs_err::read(self.kept(*digest)).ok();
            (Self::relative_path(file), bytes)
        });
        Some(Self {
            staged: patches.collect(),
            lock: self.lock.clone(),
            ..Self::with_manifest(&self.root, &self.context, manifest).ok()?
        })
    }

    fn kept(&self, digest: Sha256) -> PathBuf {
        let folder = self.context.cache.root().join("patches");
        folder.join(digest.to_string())
    }
}

/// It leaves out the toolchain, which is solved after the patches are kept.
fn manifest_key(lock: &Lock) -> Sha256 {
    let results = lock.releases.iter().flat_map(|release| &release.results);
    let parts = results.map(|result| format!("{}{}", result.selection, result.tree));
    let digests = lock.patches.values().map(Sha256::to_string);
    Sha256::of(parts.chain(digests).collect::<String>())
}
