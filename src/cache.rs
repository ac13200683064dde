//! The folder for downloads, toolchains and git objects.

use std::path::{Path, PathBuf};

use crate::{Error, Result, files};

/// The subfolders that are filled again as needed, each with those of its entries that are not
/// named by a digest.
const REFILLED: [(&str, &[&str]); 6] = [
    ("downloads", &[]),
    ("gates", &[]),
    ("git", &["empty"]),
    ("patches", &[]),
    ("scans", &[]),
    ("toolchains", &["cargo", "home", "index", "packages"]),
];
/// These may be the only copy of a locked folder or archive that was changed since.
const OLD_BASES: [(&str, &[&str]); 3] = [("archives", &[]), ("blobs", &[]), ("snapshots", &[])];

#[derive(Clone, Debug)]
pub struct Cache {
    root: PathBuf,
}

impl Cache {
    pub fn at(root: impl AsRef<Path>) -> Result<Self> {
        Ok(Self {
            root: std::path::absolute(root)?,
        })
    }

    /// `LFPATCH_CACHE`, or else `lfpatch` in the user's cache folder. Creates nothing.
    pub fn from_env() -> Result<Self> {
        let chosen = std::env::var_os("LFPATCH_CACHE").filter(|path| !path.is_empty());
        let root = chosen
            .map(PathBuf::from)
            .or_else(|| Some(dirs::cache_dir()?.join("lfpatch")));
        Self::at(root.ok_or_else(|| {
            Error::invalid("this user has no cache folder").hint("set LFPATCH_CACHE to a folder")
        })?)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The subfolder `name`, created if it is missing.
    pub fn folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.root.join(name);
        fs_err::create_dir_all(&folder)?;
        Ok(folder)
    }

    /// Empties the cache, and returns the subfolders that held something. `LFPATCH_CACHE` may name
    /// a folder with other things in it, so only entries with lfpatch's kind of name go.
    pub fn clean(&self, even_old_bases: bool) -> Result<Vec<PathBuf>> {
        let mut cleaned = Vec::new();
        for (name, known) in REFILLED
            .iter()
            .chain(OLD_BASES.iter().filter(|_| even_old_bases))
        {
            let folder = self.root.join(name);
            for entry in files::optional(fs_err::read_dir(&folder))?
                .into_iter()
                .flatten()
            {
                let entry = entry?;
                if is_ours(&entry.file_name().to_string_lossy(), known) {
                    // What a kill leaves of it must not pass for a whole toolchain or repository.
                    let doomed = folder.join(files::TEMPORARY);
                    if entry.path() != doomed {
                        files::remove(&doomed)?;
                        fs_err::rename(entry.path(), &doomed)?;
                    }
                    files::remove(&doomed)?;
                    cleaned.push(folder.clone());
                }
            }
            let _ = std::fs::remove_dir(folder);
        }
        cleaned.dedup();
        Ok(cleaned)
    }
}

fn is_ours(name: &str, known: &[&str]) -> bool {
    let (stem, extension) = name.split_once('.').unwrap_or((name, ""));
    let is_digest =
        matches!(stem.len(), 12 | 40 | 64) && stem.bytes().all(|byte| byte.is_ascii_hexdigit());
    name.starts_with(files::TEMPORARY)
        || ((is_digest || known.contains(&stem))
            && ["", "index", "json", "lock", "spool"].contains(&extension))
}
