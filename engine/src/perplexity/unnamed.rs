//! A file that has no name until it is whole, so that the system frees it however the process ends.

use std::fs::File;
use std::io::{Result, Seek};
use std::path::{Path, PathBuf};

/// On the file system of `path`.
pub fn create(path: &Path) -> Result<File> {
    tempfile::tempfile_in(folder(path)?)
}

/// Puts `file` in the place of whatever is at `path`, in one step.
pub fn persist(mut file: &File, path: &Path) -> Result<()> {
    let (builder, folder) = (tempfile::Builder::new(), folder(path)?);
    #[cfg(target_os = "linux")]
    if let Ok(linked) = builder.make_in(&folder, |name| link(file, name)) {
        return Ok(linked.persist(path)?);
    }
    let mut copy = builder.make_in(&folder, |name| File::create_new(name))?;
    file.rewind()?;
    std::io::copy(&mut file, copy.as_file_mut())?;
    Ok(copy.persist(path).map(drop)?)
}

fn folder(path: &Path) -> Result<PathBuf> {
    let mut folder = std::path::absolute(path)?;
    folder.pop();
    Ok(folder)
}

/// Fails on a file system that has no `O_TMPFILE`.
#[cfg(target_os = "linux")]
fn link(file: &File, name: &Path) -> Result<()> {
    use rustix::fs::{AtFlags, CWD, linkat};
    use std::os::fd::AsRawFd;

    Ok(linkat(CWD, format!("/proc/self/fd/{}", file.as_raw_fd()), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn nothing_shows_until_the_file_is_whole() {
        let folder = tempfile::tempdir().unwrap();
        let (path, count) = (folder.path().join("logits"), || folder.path().read_dir().unwrap().count());
        // A file that has lost its name cannot be linked, and so is copied.
        let unlinked = tempfile::NamedTempFile::new().unwrap().into_file();
        let files = [(create(&path).unwrap(), "first"), (unlinked, "second")];
        assert!(cfg!(windows) || count() == 0);
        for (mut file, text) in files {
            file.write_all(text.as_bytes()).unwrap();
            persist(&file, &path).unwrap();
            assert_eq!(std::fs::read_to_string(&path).unwrap(), text);
        }
        assert_eq!(count(), 1);
    }
}
