//! Patches a folder that holds the base, reading only the files that change.
//!
//! A journal lists the versions of each file that lfpatch wrote, and the originals are kept
//! beside it. So a later run can tell its own work from a hand edit, and start from the base.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::scan::read_link;
use super::state::{State, state_folder};
use super::{Stat, Written, sys, would_overwrite};
use crate::digest::{ObjectId, TreeId};
use crate::progress::Progress;
use crate::tree::{File, FileId, Mode, Tree, id_of, path};
use crate::{Error, Result, files};

const JOURNAL: &str = "journal";

/// A path that patches touch, with its file in the base and in the result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Touch {
    pub path: BString,
    pub before: Option<FileId>,
    pub after: Option<FileId>,
}

/// One line: mode and blob id before, mode and blob id after, path.
impl std::fmt::Display for Touch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        for side in [self.before, self.after] {
            match side {
                Some(FileId { mode, blob }) => write!(f, "{}:{blob} ", mode.octal())?,
                None => f.write_str("- ")?,
            }
        }
        f.write_str(&path::quote(&self.path))
    }
}

impl std::str::FromStr for Touch {
    type Err = Error;

    fn from_str(line: &str) -> Result<Self> {
        let damaged = || Error::invalid(format!("`{line}` does not describe a file"));
        let mut fields = line.splitn(3, ' ');
        let mut side = || match fields.next().ok_or_else(damaged)? {
            "-" => Ok(None),
            field => {
                let (mode, blob) = field.split_once(':').ok_or_else(damaged)?;
                let mode = u32::from_str_radix(mode, 8).ok().and_then(Mode::from_bits);
                Ok::<_, Error>(Some(FileId {
                    mode: mode.ok_or_else(damaged)?,
                    blob: blob.parse()?,
                }))
            }
        };
        let (before, after) = (side()?, side()?);
        let name = fields.next().ok_or_else(damaged)?.as_bytes();
        let path = path::normalize(
            path::unquote(name)
                .as_ref()
                .map_or(name, |quoted| &quoted.0),
        )?;
        Ok(Self {
            path,
            before,
            after,
        })
    }
}

/// The base that was patched, and for each path every version that may be ours.
#[derive(Default)]
struct Journal {
    base: Option<TreeId>,
    touches: BTreeMap<BString, Vec<Touch>>,
}

impl Journal {
    /// A damaged line is passed over, which at worst makes our own work look like a hand edit.
    fn load(state: &Path) -> Result<Self> {
        let text =
            files::optional(fs_err::read_to_string(state.join(JOURNAL)))?.unwrap_or_default();
        let mut lines = text.lines();
        let mut journal = Self {
            base: lines.next().and_then(|line| line.parse().ok()),
            ..Self::default()
        };
        for touch in lines.filter_map(|line| line.parse::<Touch>().ok()) {
            journal
                .touches
                .entry(touch.path.clone())
                .or_default()
                .push(touch);
        }
        Ok(journal)
    }

    fn wrote(&self, path: &BString, found: Option<FileId>) -> bool {
        self.touches
            .get(path)
            .is_some_and(|versions| versions.iter().any(|touch| touch.after == found))
    }
}

/// Where the base's version of `path` is kept while the folder holds a patched one.
fn backup(state: &Path, path: &[u8]) -> PathBuf {
    state.join(ObjectId::of_blob(path).to_string())
}

fn read_backup(state: &Path, path: &[u8], wanted: FileId) -> Result<Option<File>> {
    let file = Found::at(&backup(state, path), Some(wanted))?.file;
    Ok(file
        .filter(|file| file.blob.known_id() == Some(wanted.blob))
        .map(|file| File {
            mode: wanted.mode,
            ..file
        }))
}

/// Takes lfpatch's own in-place changes back out of `tree`, a scan of `folder`.
/// Returns how many files that concerned.
pub fn undo_in_place(folder: &Path, tree: &mut Tree) -> Result<usize> {
    let state = state_folder(folder);
    let (journal, mut originals) = (Journal::load(&state)?, Vec::new());
    for (path, versions) in &journal.touches {
        let (found, before) = (id_of(tree.get(path))?, versions[0].before);
        if found != before && journal.wrote(path, found) {
            let original = before.map(|id| read_backup(&state, path, id)).transpose()?;
            if original.as_ref().is_none_or(Option::is_some) {
                originals.push((path, original.flatten()));
            }
        }
    }
    let count = originals.len();
    tree.update(originals).map(|()| count)
}

/// What stands at a path.
#[derive(Default)]
struct Found {
    file: Option<File>,
    id: Option<FileId>,
    permissions: Option<u32>,
    is_folder: bool,
}

impl Found {
    fn at(path: &Path, expected: Option<FileId>) -> Result<Self> {
        let Some(metadata) = files::optional(fs_err::symlink_metadata(path))? else {
            return Ok(Self::default());
        };
        let file = match sys::mode(&metadata, expected.map(|id| id.mode)) {
            _ if metadata.is_dir() => {
                return Ok(Self {
                    is_folder: true,
                    ..Self::default()
                });
            }
            Some(Mode::Symlink) => read_link(path)?,
            Some(mode) => File::new(
                mode,
                Stat::of(&metadata).read(fs_err::File::open(path)?.file_mut())?,
            ),
            None => return Err(Error::invalid(format!("{} is not a file", path.display()))),
        };
        Ok(Self {
            id: Some(file.id()?),
            file: Some(file),
            permissions: sys::permissions(&metadata),
            is_folder: false,
        })
    }
}

/// A folder that is being patched in place.
pub struct InPlace {
    state: State,
    journal: Journal,
    base: TreeId,
    files: Vec<(Touch, Found)>,
}

impl InPlace {
    /// Reads the files in `touches`, and those that earlier runs changed, and makes sure that each
    /// is the base's or ours. `load_base` is called only if the base has moved since those runs.
    pub fn inspect(
        folder: &Path,
        base: TreeId,
        mut touches: Vec<Touch>,
        load_base: &dyn Fn() -> Result<Tree>,
        force: bool,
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
                touches.push(Touch {
                    path: path.clone(),
                    before,
                    after: before,
                });
            }
        }
        let obstacles = obstacles(&state.folder, &touches)?;
        let read = |touch: Touch| {
            let found =
                match parents(&touch.path).any(|parent| obstacles.contains_key(parent.as_bstr())) {
                    true => Found::default(),
                    false => Found::at(
                        &path::on_disk(&state.folder, &touch.path),
                        touch.before.or(touch.after),
                    )?,
                };
            Ok((touch, found))
        };
        let files = touches.into_par_iter().map(read).collect::<Result<_>>()?;
        let this = Self {
            state,
            journal,
            base,
            files,
        };
        this.refuse_obstacles(&obstacles)?;
        let foreign: Vec<_> = this
            .files
            .iter()
            .filter_map(|(touch, found)| this.describe_foreign(touch, found))
            .collect();
        if !force && !foreign.is_empty() {
            return Err(would_overwrite(folder, "holds files that are neither the locked base's nor lfpatch's", &foreign)
                .hint("check out the locked base there, or move the pin with `lfpatch rebase`; --force overwrites these files"));
        }
        Ok(this)
    }

    fn describe_foreign(&self, touch: &Touch, found: &Found) -> Option<String> {
        let why = match (found.id, touch.before) {
            (id, before)
                if id == before || id == touch.after || self.journal.wrote(&touch.path, id) =>
            {
                return None;
            }
            (None, _) => "is missing".into(),
            (Some(_), None) => "is not in the base".into(),
            (Some(found), Some(base)) if found.blob == base.blob => format!(
                "has mode {}, and in the base {}",
                found.mode.octal(),
                base.mode.octal()
            ),
            (Some(found), Some(base)) => format!(
                "is blob {}, and in the base {}",
                found.blob.short(),
                base.blob.short()
            ),
        };
        Some(format!("{} {why}", touch.path))
    }

    /// A file can be written only if all that is in its way is due to be removed.
    fn refuse_obstacles(&self, obstacles: &FxHashMap<BString, &str>) -> Result<()> {
        let goes = |path: &[u8]| {
            self.files
                .iter()
                .any(|(touch, _)| touch.path == path && touch.after.is_none())
        };
        for (touch, found) in self.files.iter().filter(|(touch, _)| touch.after.is_some()) {
            let blocked = |obstacle: &[u8], what: &str| {
                Err(Error::invalid(format!(
                    "cannot write {}: {} is {what}",
                    touch.path,
                    obstacle.as_bstr()
                )))
            };
            for parent in parents(&touch.path) {
                if let Some(what) = obstacles.get(parent.as_bstr()).filter(|_| !goes(parent)) {
                    return blocked(parent, what);
                }
            }
            if found.is_folder {
                let content = super::scan(
                    &path::on_disk(&self.state.folder, &touch.path),
                    &Default::default(),
                    &|_, _| Ok(true),
                )?;
                if !content
                    .files()
                    .iter()
                    .all(|(name, _)| goes(&path::join(&touch.path, name)))
                {
                    return blocked(&touch.path, "a folder");
                }
            }
        }
        Ok(())
    }

    pub fn is_done(&self) -> bool {
        self.files
            .iter()
            .all(|(touch, found)| found.id == touch.after)
    }

    /// The base, cut down to the touched files: from the folder, the backups, or else `load_base`.
    pub fn originals(&self, load_base: &dyn Fn() -> Result<Tree>) -> Result<Tree> {
        let mut tree = Tree::default();
        for (touch, found) in &self.files {
            let Some(before) = touch.before else { continue };
            let mut file = if found.id == touch.before {
                found.file.clone()
            } else {
                read_backup(&self.state.path, &touch.path, before)?
            };
            if file.is_none() {
                file = load_base()?.get(&touch.path).cloned();
            }
            tree.update([(&touch.path, file)])?;
        }
        Ok(tree)
    }

    /// Gives every touched path the file that it has in `result`.
    pub fn write(&self, result: &Tree) -> Result<Written> {
        let changes: Vec<_> = self
            .files
            .iter()
            .filter(|(touch, found)| found.id != touch.after)
            .collect();
        // Creating files in one folder is serial anyway, so the ids are checked meanwhile.
        let (checked, staged) = rayon::join(
            || self.verify(result),
            || {
                changes
                    .iter()
                    .try_for_each(|(touch, found)| self.stage(touch, found, result))
            },
        );
        checked.and(staged)?;
        self.save_journal()?;
        let (arrivals, removals): (Vec<_>, Vec<_>) = changes
            .into_iter()
            .partition(|(touch, _)| touch.after.is_some());
        removals
            .iter()
            .try_for_each(|(touch, found)| self.remove(touch, found))?;
        for (touch, _) in self.files.iter().filter(|(touch, _)| touch.after.is_none()) {
            // Stops at the first folder that still holds something.
            let _ = parents(&touch.path).rev().try_for_each(|parent| {
                files::optional(std::fs::remove_dir(self.on_disk(parent))).map(drop)
            });
        }
        arrivals
            .iter()
            .try_for_each(|(touch, found)| self.place(touch, found))?;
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

    fn verify(&self, result: &Tree) -> Result<()> {
        self.files.par_iter().try_for_each(|(touch, _)| {
            match id_of(result.get(&touch.path))? == touch.after {
                true => Ok(()),
                false => Err(crate::lock::stale(&[format!(
                    "the patches give another {} than the lock records",
                    touch.path
                )])),
            }
        })
    }

    fn save_journal(&self) -> Result<()> {
        use std::fmt::Write;
        let mut text = format!("{}\n", self.base);
        for (touch, found) in &self.files {
            let earlier = Touch {
                after: found.id,
                ..touch.clone()
            };
            let earlier = (found.id != touch.after && self.journal.wrote(&touch.path, found.id))
                .then_some(&earlier);
            for version in [Some(touch), earlier]
                .into_iter()
                .flatten()
                .filter(|version| version.before != version.after)
            {
                writeln!(text, "{version}").expect("a string takes any text");
            }
        }
        files::replace(&self.state.path.join(JOURNAL), text.as_bytes())
    }

    fn on_disk(&self, path: &[u8]) -> PathBuf {
        path::on_disk(&self.state.folder, path)
    }

    /// A new file is staged under the backup's name if it replaces the original: swapping the
    /// two then makes the backup, at no cost.
    fn staging(&self, touch: &Touch, found: &Found) -> PathBuf {
        let backup = backup(&self.state.path, &touch.path);
        if found.id == touch.before {
            backup
        } else {
            backup.with_extension("new")
        }
    }

    fn stage(&self, touch: &Touch, found: &Found, result: &Tree) -> Result<()> {
        let Some(file) = result.get(&touch.path) else {
            return Ok(());
        };
        let staged = self.staging(touch, found);
        let create = || sys::create(&staged, file, found.permissions).map(drop);
        // An earlier run may have left a file of that name.
        create().or_else(|error| std::fs::remove_file(&staged).map_or(Err(error), |()| create()))
    }

    fn remove(&self, touch: &Touch, found: &Found) -> Result<()> {
        match found.id == touch.before {
            true => Ok(fs_err::rename(
                self.on_disk(&touch.path),
                backup(&self.state.path, &touch.path),
            )?),
            false => Ok(fs_err::remove_file(self.on_disk(&touch.path))?),
        }
    }

    fn place(&self, touch: &Touch, found: &Found) -> Result<()> {
        let (staged, target) = (self.staging(touch, found), self.on_disk(&touch.path));
        let Some(old) = &found.file else {
            if found.is_folder {
                files::optional(fs_err::remove_dir_all(&target))?;
            }
            if std::fs::rename(&staged, &target).is_err() {
                fs_err::create_dir_all(target.parent().unwrap_or(&self.state.folder))?;
                fs_err::rename(&staged, &target)?;
            }
            return Ok(());
        };
        match (sys::swap(&staged, &target)?, found.id == touch.before) {
            (true, false) => Ok(fs_err::remove_file(&staged)?),
            (false, true) => sys::create(&staged, old, found.permissions).map(drop),
            _ => Ok(()),
        }
    }
}

/// The folders above `path`, outermost first.
fn parents(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    memchr::memchr_iter(b'/', path).map(|end| &path[..end])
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
