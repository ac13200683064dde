//! Where lfpatch keeps what it knows about a folder that it writes.

use std::path::{Path, PathBuf};

use super::sys;
use crate::files::{self, Guard};
use crate::progress::Progress;
use crate::{Result, ResultExt};

/// Hides the state from git, and is also the file that runs lock.
const HIDER: &str = ".gitignore";

/// Whether `name` is one of lfpatch's own folders, which are never a part of a tree.
pub fn is_state_folder(name: &[u8]) -> bool {
    name.starts_with(b".") && name.ends_with(b".lfpatch")
}

/// The places for a folder's state, best first. It must be on the folder's own file system, so
/// that files can be moved between the two, and should not show in the tree.
fn places(folder: &Path) -> [PathBuf; 3] {
    let inside = folder.join(".state.lfpatch");
    let beside = folder
        .file_name()
        .map(|name| folder.with_file_name(format!(".{}.lfpatch", name.display())));
    [
        folder.join(".git").join("lfpatch"),
        beside.unwrap_or_else(|| inside.clone()),
        inside,
    ]
}

/// The state of `folder`: as a rule, `.NAME.lfpatch` beside it.
pub fn state_folder(folder: &Path) -> PathBuf {
    let places = places(&folder.canonicalize().unwrap_or_else(|_| folder.to_owned()));
    places
        .iter()
        .find(|place| place.is_dir())
        .unwrap_or(&places[1])
        .clone()
}

/// The sole right to write a folder.
pub struct State {
    /// Canonical.
    pub folder: PathBuf,
    pub path: PathBuf,
    _guard: Guard,
}

impl State {
    pub fn open(folder: &Path, progress: &dyn Progress) -> Result<Self> {
        let folder = fs_err::canonicalize(folder)?;
        let places = places(&folder);
        let path = match places.iter().find(|place| place.is_dir()) {
            Some(path) => path.clone(),
            None => create(&folder, &places)?,
        };
        Ok(Self {
            _guard: Guard::acquire(&path.join(HIDER), progress)?,
            folder,
            path,
        })
    }

    /// Whether the file system finds a file under its name in capitals.
    pub fn ignores_case(&self) -> bool {
        self.path.join(HIDER.to_uppercase()).exists()
    }

    /// Whether the file system finds `é` under the name of an `e` and its accent.
    pub fn ignores_normalization(&self) -> bool {
        // It is there from an earlier run, or else nothing can be written here anyway.
        let _ = std::fs::File::create_new(self.path.join("\u{e9}"));
        self.path.join("e\u{301}").exists()
    }

    /// An empty subfolder, cleared of what a killed run left there.
    pub fn scratch(&self) -> Result<PathBuf> {
        let scratch = self.path.join("staging");
        files::optional(fs_err::remove_dir_all(&scratch))?;
        fs_err::create_dir(&scratch)?;
        Ok(scratch)
    }
}

fn create(folder: &Path, [in_git, beside, inside]: &[PathBuf; 3]) -> Result<PathBuf> {
    let device = fs_err::metadata(folder)?;
    let usable = |place: &&PathBuf| {
        let parent = place.parent().and_then(|parent| parent.metadata().ok());
        parent.is_some_and(|parent| parent.is_dir() && sys::same_device(&parent, &device))
            && std::fs::create_dir_all(place).is_ok()
    };
    let path = [in_git, beside].into_iter().find(usable).unwrap_or(inside);
    let hide = if path == inside {
        std::fs::create_dir_all(path)
    } else {
        Ok(())
    };
    let hide = hide.and_then(|()| std::fs::write(path.join(HIDER), "*\n"));
    hide.context(|| format!("cannot write in {}", folder.display()))?;
    Ok(path.clone())
}
