//! A file that has no name until it is whole, so that the system frees it however the process ends.

use std::fs::File;
use std::io::{ErrorKind, Result, Seek};
use std::path::{Path, PathBuf};

/// On the file system of `path`.
pub fn create(path: &Path) -> Result<File> {
    tempfile::tempfile_in(folder(&follow(path)?)?)
}

/// Puts `file` in the place of whatever `path` leads to, in one step.
pub fn persist(mut file: &File, path: &Path) -> Result<()> {
    let path = &follow(path)?;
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

/// The end of any symbolic links at `path`. Nothing need be there yet.
fn follow(path: &Path) -> Result<PathBuf> {
    match (path.read_link(), path.metadata()) {
        (Err(_), _) => Ok(path.into()),
        (_, Err(error)) if error.kind() != ErrorKind::NotFound => Err(error),
        (Ok(target), _) => follow(&path.with_file_name(target)),
    }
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

    #[test]
    #[cfg(unix)]
    fn links_stay_and_their_target_is_written() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name| folder.path().join(name);
        for (link, target) in [("first", "second"), ("second", "logits"), ("loop", "loop")] {
            std::os::unix::fs::symlink(target, at(link)).unwrap();
        }
        for text in ["new", "replaced"] {
            let mut file = create(&at("first")).unwrap();
            file.write_all(text.as_bytes()).unwrap();
            persist(&file, &at("first")).unwrap();
            assert_eq!(std::fs::read_to_string(at("logits")).unwrap(), text);
        }
        assert!(create(&at("loop")).is_err());
    }
}
