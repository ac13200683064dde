//! Patches a folder that holds the base, reading only the files that change.
//!
//! A journal lists the versions of each file that lfpatch wrote, and the originals are kept
//! beside it. So a later run can tell its own work from a hand edit, and start from the base.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use walkdir::WalkDir;

use super::journal::{Journal, Touch};
use super::originals::{Found, backup, read, read_backup};
use super::spelling::refuse_clashes;
use super::state::State;
use super::{Written, foreign, sys};
use crate::digest::TreeId;
use crate::progress::Progress;
use crate::tree::path::{self, parents};
use crate::tree::{File, Tree, id_of};
use crate::{Error, Result, files};

/// Makes the patched files, a few at a time. Each group is read, patched and written aside in one
/// go, so groups run in parallel, and the memory is used again while it is still in the cache.
pub trait Patcher: Sync {
    /// Paths with the same number must be patched together.
    fn group(&self, path: &BString) -> Option<usize>;

    /// Turns the base's files of a group into the result's.
    fn patch(&self, group: Option<usize>, originals: Tree) -> Result<Tree>;
}

/// A result that is complete already.
impl Patcher for Tree {
    fn group(&self, _: &BString) -> Option<usize> {
        None
    }

    fn patch(&self, _: Option<usize>, _: Tree) -> Result<Tree> {
        Ok(self.clone())
    }
}

/// A folder that is being patched in place.
pub struct InPlace<'a> {
    state: State,
    journal: Journal,
    base: TreeId,
    load_base: &'a (dyn Fn() -> Result<Tree> + Sync),
    touches: Vec<Touch>,
    obstacles: FxHashMap<BString, &'static str>,
}

/// A group's files as they were found.
struct Prepared<'t> {
    files: Vec<(&'t Touch, Found)>,
    /// False if an original is neither in the folder nor among the backups.
    ready: bool,
}

impl<'a> InPlace<'a> {
    /// Takes on `touches`, and the files that earlier runs changed and that must now go back.
    /// `load_base` is called only if the folder and the backups do not suffice.
    pub fn open(
        folder: &Path,
        base: TreeId,
        mut touches: Vec<Touch>,
        load_base: &'a (dyn Fn() -> Result<Tree> + Sync),
        progress: &dyn Progress,
    ) -> Result<Self> {
        let state = State::open(folder, progress)?;
        let journal = Journal::load(&state.path)?;
        touches.sort_by(|a, b| a.path.cmp(&b.path));
        let current = touches.len();
        for (path, versions) in &journal.touches {
            if touches[..current]
                .binary_search_by(|touch| touch.path.cmp(path))
                .is_err()
            {
                let before = if journal.base == Some(base) {
                    versions[0].before
                } else {
                    id_of(load_base()?.get(path))?
                };
                touches.push(Touch::by_id(path.clone(), before, before));
            }
        }
        refuse_clashes(&state, || neighbourhood(&state.folder, &touches))?;
        let obstacles = obstacles(&state.folder, &touches)?;
        Ok(Self {
            state,
            journal,
            base,
            load_base,
            touches,
            obstacles,
        })
    }

    /// Gives every touched path its result. Unless `force` is set, each must hold the base's file or ours.
    pub fn write(&self, patcher: &dyn Patcher, force: bool) -> Result<Written> {
        let mut touches: Vec<_> = self
            .touches
            .iter()
            .map(|touch| (patcher.group(&touch.path), touch))
            .collect();
        touches.sort_by_key(|(group, _)| *group);
        let groups: Vec<_> = touches
            .chunk_by(|a, b| a.0.is_some() && a.0 == b.0)
            .collect();
        let mut prepared = groups
            .par_iter()
            .with_max_len(8)
            .map(|group| self.prepare(group, patcher, None))
            .collect::<Result<Vec<_>>>()?;
        if !force {
            self.refuse_foreign(&prepared)?;
        }
        for (group, prepared) in groups
            .iter()
            .zip(&mut prepared)
            .filter(|(_, prepared)| !prepared.ready)
        {
            *prepared = self.prepare(group, patcher, Some(&(self.load_base)()?))?;
        }
        let files: Vec<_> = prepared
            .into_iter()
            .flat_map(|prepared| prepared.files)
            .collect();
        self.refuse_obstacles(&files)?;
        let (state, found) = (&self.state.path, files.iter());
        let found = found.map(|(touch, found)| (*touch, found.id));
        self.journal
            .record(state, self.base, found, || self.commit(&files))
    }

    fn prepare<'t>(
        &self,
        group: &[(Option<usize>, &'t Touch)],
        patcher: &dyn Patcher,
        base: Option<&Tree>,
    ) -> Result<Prepared<'t>> {
        let (mut files, mut contents) = (Vec::new(), Vec::new());
        for (_, touch) in group {
            let blocked =
                parents(&touch.path).any(|parent| self.obstacles.contains_key(parent.as_bstr()));
            let (found, file) = if blocked {
                Default::default()
            } else {
                read(&self.on_disk(&touch.path), touch.before.or(touch.after))?
            };
            files.push((*touch, found));
            contents.push(file);
        }
        if files.iter().all(|(touch, found)| found.id == touch.after) {
            return Ok(Prepared { files, ready: true });
        }
        let mut originals = Tree::default();
        for ((touch, found), file) in files.iter().zip(contents) {
            let Some(before) = touch.before else { continue };
            let file = if found.id == touch.before {
                file
            } else {
                read_backup(&self.state.path, &touch.path, before)?
            };
            match file.or_else(|| base?.get(&touch.path).cloned()) {
                Some(file) => originals.insert(&touch.path, file)?,
                None if base.is_none() => {
                    return Ok(Prepared {
                        files,
                        ready: false,
                    });
                }
                None => {
                    return Err(crate::lock::stale(&[format!(
                        "the base has no {}",
                        touch.path
                    )]));
                }
            }
        }
        let result = patcher.patch(group[0].0, originals)?;
        files
            .iter()
            .try_for_each(|(touch, found)| self.stage(touch, *found, result.get(&touch.path)))?;
        Ok(Prepared { files, ready: true })
    }

    fn refuse_foreign(&self, prepared: &[Prepared<'_>]) -> Result<()> {
        let files = prepared.iter().flat_map(|prepared| &prepared.files);
        let foreign = files.filter(|(touch, found)| {
            ![touch.before, touch.after].contains(&found.id)
                && !self.journal.wrote_over(touch, found.id)
        });
        foreign::refuse(&self.state.folder, &self.journal, foreign)
    }

    /// A file can be written only if all that is in its way is due to be removed.
    fn refuse_obstacles(&self, files: &[(&Touch, Found)]) -> Result<()> {
        let goes = |path: &[u8]| {
            self.touches
                .iter()
                .any(|touch| touch.path == path && touch.after.is_none())
        };
        for (touch, found) in files.iter().filter(|(touch, _)| touch.after.is_some()) {
            let blocked = |obstacle: &[u8], what: &str| {
                Err(Error::invalid(format!(
                    "cannot write {}: {} is {what}",
                    touch.path,
                    obstacle.as_bstr()
                )))
            };
            for parent in parents(&touch.path) {
                if let Some(what) = self
                    .obstacles
                    .get(parent.as_bstr())
                    .filter(|_| !goes(parent))
                {
                    return blocked(parent, what);
                }
            }
            if found.is_folder {
                // Not a scan, which would pass over a `.git` in it.
                for entry in WalkDir::new(self.on_disk(&touch.path)) {
                    let entry = entry?;
                    let inner = entry.path().strip_prefix(&self.state.folder);
                    let names = inner.into_iter().flatten().map(OsStr::as_encoded_bytes);
                    if !entry.file_type().is_dir() && !goes(&bstr::join("/", names)) {
                        return blocked(&touch.path, "a folder");
                    }
                }
            }
        }
        Ok(())
    }

    fn commit(&self, files: &[(&Touch, Found)]) -> Result<Written> {
        let changes = files
            .iter()
            .filter(|(touch, found)| found.id != touch.after);
        let (arrivals, removals): (Vec<_>, Vec<_>) =
            changes.partition(|(touch, _)| touch.after.is_some());
        removals
            .iter()
            .try_for_each(|(touch, found)| self.remove(touch, *found))?;
        for touch in self.touches.iter().filter(|touch| {
            touch.after.is_none()
                && self
                    .obstacles
                    .keys()
                    .all(|obstacle| parents(&touch.path).all(|parent| parent != *obstacle))
        }) {
            // Stops at the first folder that still holds something.
            let _ = parents(&touch.path).rev().try_for_each(|parent| {
                files::optional(std::fs::remove_dir(self.on_disk(parent))).map(drop)
            });
        }
        // Linux renames between folders one at a time, so more threads gain nothing.
        arrivals
            .iter()
            .try_for_each(|(touch, found)| self.place(touch, *found))?;
        let added = arrivals
            .iter()
            .filter(|(_, found)| found.id.is_none())
            .count();
        Ok(Written {
            written: arrivals.len(),
            added,
            removed: removals.len(),
            strays: Vec::new(),
        })
    }

    fn on_disk(&self, path: &[u8]) -> PathBuf {
        path::on_disk(&self.state.folder, path)
    }

    /// A new file is staged under the backup's name if it replaces the original: swapping the
    /// two then makes the backup, at no cost.
    fn staging(&self, touch: &Touch, found: Found) -> PathBuf {
        let backup = backup(&self.state.path, &touch.path);
        if found.id == touch.before {
            backup
        } else {
            backup.with_extension("new")
        }
    }

    /// Checks the result's file against the lock, and writes it aside if the folder needs it.
    fn stage(&self, touch: &Touch, found: Found, file: Option<&File>) -> Result<()> {
        if !touch.is_result(file)? {
            return Err(crate::lock::stale(&[format!(
                "the patches give another {} than the lock records",
                touch.path
            )]));
        }
        let Some(file) = file.filter(|_| found.id != touch.after) else {
            return Ok(());
        };
        let staged = self.staging(touch, found);
        let create = || sys::create(&staged, file, found.permissions).map(drop);
        // An earlier run may have left a file of that name.
        create().or_else(|error| std::fs::remove_file(&staged).map_or(Err(error), |()| create()))
    }

    fn remove(&self, touch: &Touch, found: Found) -> Result<()> {
        match found.id == touch.before {
            true => Ok(fs_err::rename(
                self.on_disk(&touch.path),
                backup(&self.state.path, &touch.path),
            )?),
            false => Ok(fs_err::remove_file(self.on_disk(&touch.path))?),
        }
    }

    fn place(&self, touch: &Touch, found: Found) -> Result<()> {
        let (staged, target) = (self.staging(touch, found), self.on_disk(&touch.path));
        let is_original = found.id == touch.before;
        if found.id.is_none() {
            if found.is_folder {
                files::optional(fs_err::remove_dir_all(&target))?;
            }
            if std::fs::rename(&staged, &target).is_err() {
                fs_err::create_dir_all(target.parent().unwrap_or(&self.state.folder))?;
                fs_err::rename(&staged, &target)?;
            }
        } else if !sys::swap(&staged, &target) {
            let original = if is_original {
                read(&target, touch.before)?.1
            } else {
                None
            };
            fs_err::rename(&staged, &target)?;
            original
                .map(|file| sys::create(&staged, &file, found.permissions))
                .transpose()?;
        } else if !is_original {
            fs_err::remove_file(&staged)?;
        }
        Ok(())
    }
}

/// The paths of `touches`, after those of everything in the folders that lead to them.
fn neighbourhood(folder: &Path, touches: &[Touch]) -> Vec<BString> {
    let touched = || touches.iter().map(|touch| &touch.path);
    let folders: BTreeSet<_> = touched().flat_map(|path| parents(path)).collect();
    let entries = [&b""[..]].into_iter().chain(folders).flat_map(|parent| {
        // A folder may be yet to come.
        let entries = std::fs::read_dir(path::on_disk(folder, parent)).into_iter();
        (entries.flatten().flatten())
            .map(|entry| path::join(parent, entry.file_name().as_encoded_bytes()))
    });
    entries.chain(touched().cloned()).collect()
}

/// The would-be folders of `touches` that are files or links, through which nothing may be read.
fn obstacles(folder: &Path, touches: &[Touch]) -> Result<FxHashMap<BString, &'static str>> {
    let (mut obstacles, mut seen) = (FxHashMap::default(), rustc_hash::FxHashSet::default());
    for parent in touches
        .iter()
        .flat_map(|touch| parents(&touch.path))
        .filter(|parent| seen.insert(*parent))
    {
        let metadata = files::optional(fs_err::symlink_metadata(path::on_disk(folder, parent)))?;
        if let Some(metadata) = metadata.filter(|metadata| !metadata.is_dir()) {
            obstacles.insert(
                parent.into(),
                if metadata.is_symlink() {
                    "a symlink"
                } else {
                    "a file"
                },
            );
        }
    }
    Ok(obstacles)
}
