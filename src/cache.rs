//! The folder for downloads, toolchains and git objects. Anything in it can be made again.

use std::path::{Path, PathBuf};

use crate::{Error, Result};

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
}
