//! Small file operations that stay right when a run is killed or another runs beside it.

use std::io::{self, Write};
use std::path::Path;

use tempfile::NamedTempFile;

use crate::progress::Progress;
use crate::{Result, ResultExt};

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

/// How the names of temporary files start.
const TEMPORARY: &str = ".lfpatch-tmp";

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

/// Replaces `path` in one step, creating its folder. Does nothing, and returns false, if it
/// already holds `bytes`.
pub fn write_if_changed(path: &Path, bytes: impl AsRef<[u8]>) -> Result<bool> {
    let bytes = bytes.as_ref();
    if optional(fs_err::read(path))?.is_some_and(|old| old == bytes) {
        return Ok(false);
    }
    replace(path, bytes).map(|()| true)
}

/// Replaces `path` in one step, keeping its permissions, or creates it and its folder.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let failure = || format!("cannot write {}", path.display());
    let mut file = temporary_in(path.parent().unwrap_or(Path::new(".")))?;
    file.write_all(bytes).context(failure)?;
    if let Ok(old) = path.metadata() {
        file.as_file()
            .set_permissions(old.permissions())
            .context(failure)?;
    }
    file.persist(path)
        .map_err(io::Error::from)
        .context(failure)?;
    Ok(())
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
        let folder = path.parent().unwrap_or(Path::new("."));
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
