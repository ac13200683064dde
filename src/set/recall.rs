//! The set as it was when it was locked. The lock itself holds only digests of its patches.

use std::path::PathBuf;

use rayon::prelude::*;

use super::Set;
use super::patches::Texts;
use crate::digest::Sha256;
use crate::lock::{self, Lock};
use crate::toml_file::TomlFile;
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
        let patches = texts
            .iter()
            .map(|(file, text)| (self.kept(lock.patches[*file]), text));
        files::write_missing(patches, |text| Ok(text.saved_alike(text.bytes())))?;
        // Only the merge of an optional patch looks further back than one lock.
        if self.manifest.patches.iter().any(|patch| patch.optional) {
            let old = self.lock_if_any()?;
            let old = old.filter(|old| manifest_key(old) != manifest_key(lock));
            let old = old.map(|old| (self.kept(predecessor_key(lock)), old));
            files::write_missing(old, |old| old.text())?;
        }
        files::replace(&manifest, text.as_bytes())
    }

    /// The set that `lock` describes, if the cache, the disk or the repository's history still has it.
    pub(super) fn as_locked(&self, lock: &Lock) -> Option<Self> {
        let committed = || {
            let text = lock.text().ok()?;
            self.committed(|then| then == text.as_bytes()).next()
        };
        let on_disk = || Self::open(&self.root, &self.context).ok();
        self.cached(lock)
            .or_else(|| on_disk().filter(Self::fits_lock))
            .or_else(committed)
    }

    /// The states in which the set was locked: those in the cache and then those in the
    /// repository's history, each from the newest.
    pub(super) fn earlier(&self) -> impl Iterator<Item = Self> {
        let predecessor = |lock: &Lock| {
            let path = self.kept(predecessor_key(lock));
            Lock::parse(&TomlFile::read(&path, lock::PATH).ok()?).ok()
        };
        let locks = std::iter::successors(self.lock().ok().cloned(), predecessor);
        let cached = locks
            .take(MAX_HISTORY)
            .filter_map(|lock| self.cached(&lock));
        cached.chain(self.committed(|_| true))
    }

    /// The set in each commit whose lock is current, and has bytes that are `wanted`.
    fn committed(&self, wanted: impl Fn(&[u8]) -> bool) -> impl Iterator<Item = Self> {
        let repository = self.repository().ok();
        let history = repository.iter().flat_map(|it| it.history());
        let history: Vec<_> = history.take(MAX_HISTORY).collect();
        history.into_iter().filter_map(move |rev| {
            let repository = repository.as_ref()?;
            wanted(&repository.file_at(&rev, lock::PATH).ok()??).then_some(())?;
            let set = self.at_revision(repository, &rev).ok()?;
            set.filter(Self::fits_lock)
        })
    }

    fn fits_lock(&self) -> bool {
        self.manifest_drift().is_ok_and(|drift| drift.is_empty())
    }

    fn cached(&self, lock: &Lock) -> Option<Self> {
        let manifest = fs_err::read_to_string(self.kept(manifest_key(lock))).ok()?;
        let patches = lock.patches.par_iter().map(|(file, digest)| {
            let bytes = fs_err::read(self.kept(*digest)).ok();
            (Self::relative_path(file), bytes)
        });
        let set = Self {
            staged: patches.collect(),
            lock: Ok(Some(lock.clone())).into(),
            ..Self::with_manifest(&self.root, &self.context, manifest).ok()?
        };
        set.fits_lock().then_some(set)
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

/// Names the lock that `lock` first replaced.
fn predecessor_key(lock: &Lock) -> Sha256 {
    Sha256::of(format!("before {}", manifest_key(lock)))
}
