//! Bytes that lie in a mapped file, or in memory.

use std::fs::File;
use std::ops::{Deref, Range};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use crate::{Error, Result};

/// A part of a mapped file or of a vector, cheap to clone.
#[derive(Clone)]
pub struct Bytes {
    owner: Arc<dyn AsRef<[u8]> + Send + Sync>,
    range: Range<usize>,
    /// The file, with its stamp from when it was mapped.
    source: Option<Arc<(PathBuf, File, Stamp)>>,
}

type Stamp = (u64, Option<SystemTime>);

fn stamp(file: &File) -> std::io::Result<Stamp> {
    file.metadata().map(|it| (it.len(), it.modified().ok()))
}

impl Bytes {
    pub fn new(owner: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        let range = 0..owner.as_ref().len();
        Self { owner: Arc::new(owner), range, source: None }
    }

    /// Maps a whole file into memory.
    pub fn map(path: &Path) -> Result<Self> {
        let failed = |error| Error::file(path, error);
        if !path.metadata().map_err(failed)?.is_file() {
            return Err(Error::file(path, "not a regular file"));
        }
        let file = File::open(path).map_err(failed)?;
        let stamp = stamp(&file).map_err(failed)?;
        // SAFETY: nothing may change the file during a read. Whoever comes back to it later calls `check_unchanged`.
        let mapped = unsafe { memmap2::Mmap::map(&file) }.map_err(failed)?;
        Ok(Self { source: Some(Arc::new((path.into(), file, stamp))), ..Self::new(mapped) })
    }

    /// Fails if their file has been written to, so that a read would give other bytes or end the process.
    pub fn check_unchanged(&self) -> Result<()> {
        match self.source.as_deref() {
            Some((path, file, old)) if stamp(file).map_err(|error| Error::file(path, error))? != *old => {
                Err(Error::file(path, "it was changed while it was in use"))
            }
            _ => Ok(()),
        }
    }

    /// The same bytes in memory of their own, on huge pages where the system has them.
    pub fn copy(&self) -> std::io::Result<Self> {
        let mut copy = memmap2::MmapMut::map_anon(self.len())?;
        #[cfg(target_os = "linux")]
        copy.advise(memmap2::Advice::HugePage).ok();
        copy.copy_from_slice(self);
        Ok(Self::new(copy))
    }

    /// The bytes at `range`, if they are all there.
    pub fn slice(&self, range: Range<usize>) -> Option<Self> {
        self.get(range.clone())?;
        let start = self.range.start;
        Some(Self { range: start + range.start..start + range.end, ..self.clone() })
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &(*self.owner).as_ref()[self.range.clone()]
    }
}
