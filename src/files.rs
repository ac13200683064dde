//! Small file operations that stay right when a run is killed or another runs beside it.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;
use tempfile::{NamedTempFile, TempPath};

use crate::progress::Progress;
use crate::{Error, Result, ResultExt};

/// Turns "no such file" into `None`.
pub fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
            ) =>
        {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

/// `path` as a program sees it that follows its links, or as it is if it does not exist.
pub fn real(path: &Path) -> PathBuf {
    // Windows answers with a `\\?\` path, which many compilers cannot read.
    let real = path.canonicalize().ok().filter(|_| !cfg!(windows));
    real.unwrap_or_else(|| path.into())
}

/// A whole file; `None` if there is none. A pipe or a device, which may never end, is refused.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    let Some(metadata) = optional(fs_err::metadata(path))? else {
        return Ok(None);
    };
    if !metadata.is_file() {
        return Err(Error::invalid(format!("{} is not a file", path.display())));
    }
    let Some(file) = optional(fs_err::File::open(path))? else {
        return Ok(None);
    };
    // `take` keeps the file from being asked for its size again, which doubles the system calls.
    let mut bytes = Vec::with_capacity(metadata.len() as usize + 1);
    file.take(u64::MAX).read_to_end(&mut bytes)?;
    Ok(Some(bytes))
}

/// A record that was saved as JSON; `None` if there is none.
pub fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    read(path)?
        .map(|bytes| serde_json::from_slice(&bytes))
        .transpose()
        .context(|| format!("cannot read {}", path.display()))
}

/// How the names of temporary files start.
pub const TEMPORARY: &str = ".lfpatch-tmp";

/// Removes the temporary files that a killed run left in `folder`. No other run may be writing there.
pub fn sweep(folder: &Path) -> Result<()> {
    for entry in optional(fs_err::read_dir(folder))?.into_iter().flatten() {
        let entry = entry?;
        if entry
            .file_name()
            .as_encoded_bytes()
            .starts_with(TEMPORARY.as_bytes())
        {
            optional(fs_err::remove_file(entry.path()))?;
        }
    }
    Ok(())
}

/// A temporary file in `folder`, with the permissions that an ordinary new file gets.
pub fn temporary_in(folder: &Path) -> Result<NamedTempFile> {
    fs_err::create_dir_all(folder)?;
    let mut builder = tempfile::Builder::new();
    builder.prefix(TEMPORARY);
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    Ok(builder.tempfile_in(folder)?)
}

/// Like [`replace`], but does nothing, and returns false, if `path` already holds `bytes`.
pub fn write_if_changed(path: &Path, bytes: impl AsRef<[u8]>) -> Result<bool> {
    if holds(path, bytes.as_ref())? {
        return Ok(false);
    }
    replace(path, bytes.as_ref()).map(|()| true)
}

pub fn holds(path: &Path, bytes: &[u8]) -> Result<bool> {
    Ok(read(path)?.is_some_and(|old| old == bytes))
}

/// Replaces `path` in one step, keeping its permissions, or creates it and its folder. A power
/// cut may leave it empty, so this is for what can be made again.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    Staged::write(path, bytes, |_| Ok(()))?.commit()
}

/// Writes those of `files` that do not exist, in parallel. It is for files named after their content.
pub fn write_missing<T: Send, B: AsRef<[u8]>>(
    files: impl IntoIterator<Item = (PathBuf, T)>,
    bytes: impl Fn(T) -> Result<B> + Sync,
) -> Result<()> {
    // Equal files are written once: Windows refuses two renames to one name at a time.
    let missing = FxHashMap::from_iter(files).into_par_iter();
    missing
        .filter(|(path, _)| !path.exists())
        .try_for_each(|(path, file)| replace(&path, bytes(file)?.as_ref()))
}

/// Like [`replace`], for a file that holds someone's work: a power cut leaves the old one or the new.
pub fn save(path: &Path, bytes: &[u8]) -> Result<()> {
    Staged::synced(path, bytes)?.commit()?;
    sync_folder(folder_of(path))
}

/// Waits until the renames in `folder` are on the disk, where the system can tell.
pub fn sync_folder(folder: &Path) -> Result<()> {
    if cfg!(windows) {
        return Ok(());
    }
    match fs_err::File::open(folder)?.sync_all() {
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported
            ) =>
        {
            Ok(())
        }
        synced => Ok(synced?),
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| *parent != "")
        .unwrap_or(Path::new("."))
}

/// A file's new content, written in full beside it.
pub struct Staged {
    temporary: TempPath,
    path: PathBuf,
}

impl Staged {
    pub fn synced(path: &Path, bytes: &[u8]) -> Result<Self> {
        Self::write(path, bytes, std::fs::File::sync_all)
    }

    fn write(
        path: &Path,
        bytes: &[u8],
        finish: fn(&std::fs::File) -> io::Result<()>,
    ) -> Result<Self> {
        let write = || {
            let (mut file, temporary) = temporary_in(folder_of(path))?.into_parts();
            file.write_all(bytes)?;
            if let Ok(old) = path.metadata() {
                file.set_permissions(old.permissions())?;
            }
            finish(&file)?;
            Ok::<_, Error>(Self {
                temporary,
                path: path.into(),
            })
        };
        write().context(|| format!("cannot write {}", path.display()))
    }

    pub fn commit(self) -> Result<()> {
        let moved = self.temporary.persist(&self.path).map_err(io::Error::from);
        moved.context(|| format!("cannot write {}", self.path.display()))
    }
}

/// Removes a file, a link or a whole folder, if it is there.
pub fn remove(path: &Path) -> Result<()> {
    match optional(fs_err::symlink_metadata(path))? {
        Some(found) if found.is_dir() => Ok(fs_err::remove_dir_all(path)?),
        Some(_) => Ok(fs_err::remove_file(path)?),
        None => Ok(()),
    }
}

/// Keeps other lfpatch processes out until it is dropped, or this process dies.
pub struct Guard(std::fs::File);

impl Drop for Guard {
    /// Children may hold the file open, so closing it is not enough.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

impl Guard {
    /// Lets child processes inherit the lock, so that it outlives this process if that is killed.
    pub fn share_with_children(&self) -> Result<()> {
        #[cfg(unix)]
        rustix::io::fcntl_setfd(&self.0, rustix::io::FdFlags::empty()).map_err(io::Error::from)?;
        Ok(())
    }

    /// Waits for the lock on the file `path`, creating it and its folder.
    pub fn acquire(path: &Path, progress: &dyn Progress) -> Result<Self> {
        let folder = folder_of(path);
        fs_err::create_dir_all(folder)?;
        let file = fs_err::OpenOptions::new()
            .create(true)
            .append(true)
            .open(path)?
            .into_file();
        if file.try_lock().is_err() {
            progress.note(&format!(
                "waiting for another lfpatch that uses {}",
                folder.display()
            ));
            file.lock()
                .context(|| format!("cannot lock {}", path.display()))?;
        }
        Ok(Self(file))
    }
}
