//! Makes a folder hold a whole tree, writing only what differs.

use std::path::Path;
use std::time::SystemTime;

use bstr::{BString, ByteSlice};
use rayon::prelude::*;

use super::state::{State, state_folder};
use super::{Index, Record, Stat, Written, scan, sys, would_overwrite};
use crate::progress::{Progress, Task, Unit};
use crate::tree::{File, FileId, Mode, Node, Tree, path, split};
use crate::{Result, files};

/// The files as the last complete run left them.
const INDEX: &str = "index";
/// The files that a run is moving into place.
const PENDING: &str = "pending";
/// Reading this much again costs more than bringing the index up to date.
const WORTH_RECORDING: u64 = 16 << 20;

/// Brings `folder` to `tree`. Unless `force` is set, it changes only files that it wrote itself.
pub fn write(tree: &Tree, folder: &Path, force: bool, progress: &dyn Progress) -> Result<Written> {
    fs_err::create_dir_all(folder)?;
    let state = State::open(folder, progress)?;
    let began = SystemTime::now();
    let known = Known::load(&state.path)?;
    let found = scan(&state.folder, &known.index, &|_, _| Ok(true))?;
    let reread = known.identify(&found, tree)?;
    let mut plan = Plan {
        known: &known,
        began,
        steps: Steps::default(),
        kept: Vec::new(),
        edited: Vec::new(),
        strays: Vec::new(),
    };
    plan.folder(&found, tree, b"")?;
    let Plan {
        steps,
        mut kept,
        edited,
        strays,
        ..
    } = plan;
    if !force && !edited.is_empty() {
        return Err(
            would_overwrite(folder, "holds files that were edited by hand", &edited).hint(
                "`lfpatch edit` is the place to change patches; --force overwrites these files",
            ),
        );
    }
    if !force && !known.any && !strays.is_empty() {
        return Err(would_overwrite(folder, "holds files that lfpatch did not write", &strays).hint("choose an empty folder, or use --in-place on a copy of the base; --force writes beside them"));
    }
    let mut written = Written {
        strays,
        removed: steps.removals.len(),
        ..Written::default()
    };
    if steps.is_empty()
        && known.any
        && known.pending.is_none()
        && reread < WORTH_RECORDING
        && kept.len() == known.index.records.len()
    {
        return Ok(written);
    }
    if known.pending.is_some() {
        // The killed run's list is about to be replaced, so what it moved goes into the index.
        Index::save(&state.path.join(INDEX), known.ours(&found, began)?)?;
    }
    let unchanged = kept.len() + steps.modes.len();
    kept.extend(steps.run(&state, progress)?);
    written.written = kept.len() - unchanged;
    written.added = written.written
        - steps
            .arrivals
            .iter()
            .filter(|arrival| arrival.replaces)
            .count();
    super::discard((found, known));
    Index::save(&state.path.join(INDEX), kept)?;
    files::optional(fs_err::remove_file(state.path.join(PENDING)))?;
    Ok(written)
}

/// The files in `folder` that were changed or added since lfpatch wrote it.
pub fn hand_edits(folder: &Path) -> Result<Vec<String>> {
    if !folder.is_dir() {
        return Ok(Vec::new());
    }
    let known = Known::load(&state_folder(folder))?;
    let found = scan(folder, &known.index, &|_, _| Ok(true))?;
    let mut edits = Vec::new();
    for (path, file) in found.files() {
        if !known.is_ours(&path, file)? {
            edits.push(path.to_string());
        }
    }
    Ok(edits)
}

/// What earlier runs wrote.
struct Known {
    index: Index,
    pending: Option<Index>,
    /// Whether there were any.
    any: bool,
}

impl Known {
    fn load(state: &Path) -> Result<Self> {
        let (index, pending) = (
            Index::load(&state.join(INDEX))?,
            Index::load(&state.join(PENDING))?,
        );
        Ok(Self {
            any: index.is_some() || pending.is_some(),
            index: index.unwrap_or_default(),
            pending,
        })
    }

    fn versions(&self, path: &[u8]) -> impl Iterator<Item = FileId> {
        let pending = self.pending.as_ref().and_then(|pending| pending.get(path));
        [self.index.get(path), pending]
            .into_iter()
            .filter_map(|record| record?.file)
    }

    fn lists(&self, path: &[u8]) -> bool {
        self.versions(path).next().is_some()
    }

    fn is_ours(&self, path: &[u8], file: &File) -> Result<bool> {
        let id = self.lists(path).then(|| file.id()).transpose()?;
        Ok(self.versions(path).any(|version| Some(version) == id))
    }

    /// Reads, in parallel, the files whose ids will be needed. Returns how many bytes that was.
    fn identify(&self, found: &Tree, wanted: &Tree) -> Result<u64> {
        let mut unread = Vec::new();
        found.walk(&mut |path, node| match node {
            Node::File(file)
                if file.blob.known_id().is_none()
                    && (self.lists(path) || wanted.get(path).is_some()) =>
            {
                unread.push(&file.blob)
            }
            _ => {}
        });
        unread
            .par_iter()
            .map(|blob| blob.id().map(|_| blob.stat().map_or(0, |stat| stat.size)))
            .sum()
    }

    fn ours(&self, found: &Tree, began: SystemTime) -> Result<Vec<(BString, Record)>> {
        let mut records = Vec::new();
        for (path, file) in found.files() {
            if self.is_ours(&path, file)? {
                records.push((path, Record::of(file, began)?));
            }
        }
        Ok(records)
    }
}

struct Plan<'a> {
    known: &'a Known,
    began: SystemTime,
    steps: Steps<'a>,
    kept: Vec<(BString, Record)>,
    /// Files that the steps would destroy, and that are not ours.
    edited: Vec<String>,
    strays: Vec<String>,
}

#[derive(Default)]
struct Steps<'a> {
    removals: Vec<BString>,
    /// Removed if they end up empty; children first.
    vacated: Vec<BString>,
    modes: Vec<(BString, FileId)>,
    arrivals: Vec<Arrival<'a>>,
}

/// A file, or a whole new folder, to be moved into place.
struct Arrival<'a> {
    path: BString,
    node: &'a Node,
    replaces: bool,
}

impl<'a> Plan<'a> {
    fn folder(&mut self, found: &'a Tree, wanted: &'a Tree, prefix: &[u8]) -> Result<()> {
        for (name, old, new) in found.pair(wanted) {
            let path = path::join(prefix, name);
            match (old, split(new), new) {
                (Some(Node::Folder(old)), (_, Some(new)), _) => self.folder(old, new, &path)?,
                (Some(Node::File(old)), (Some(file), _), Some(node)) => {
                    self.file(path, old, file, node)?
                }
                _ => {
                    if let Some(old) = old {
                        self.clear(&path, old, new.is_some())?;
                    }
                    self.steps.arrivals.extend(new.map(|node| Arrival {
                        path,
                        node,
                        replaces: false,
                    }));
                }
            }
        }
        Ok(())
    }

    fn file(&mut self, path: BString, old: &File, new: &File, node: &'a Node) -> Result<()> {
        let (old_id, new_id) = (old.id()?, new.id()?);
        if old_id == new_id {
            self.kept.push((path, Record::of(old, self.began)?));
            return Ok(());
        }
        self.claim(&path, old)?;
        if old_id.blob == new_id.blob && old.mode != Mode::Symlink && new.mode != Mode::Symlink {
            self.steps.modes.push((path, new_id));
        } else {
            self.steps.arrivals.push(Arrival {
                path,
                node,
                replaces: true,
            });
        }
        Ok(())
    }

    /// Removes our files under a path that the tree lacks; with `in_the_way`, everyone's.
    fn clear(&mut self, path: &BString, node: &Node, in_the_way: bool) -> Result<()> {
        match node {
            Node::File(file) if in_the_way || self.known.lists(path) => {
                self.claim(path, file)?;
                self.steps.removals.push(path.clone());
            }
            Node::File(_) => self.strays.push(path.to_string()),
            Node::Folder(folder) => {
                let strays = self.strays.len();
                for (name, child) in folder.entries() {
                    self.clear(&path::join(path, name), child, in_the_way)?;
                }
                if self.strays.len() == strays {
                    self.steps.vacated.push(path.clone());
                }
            }
        }
        Ok(())
    }

    fn claim(&mut self, path: &BString, file: &File) -> Result<()> {
        if !self.known.is_ours(path, file)? {
            self.edited.push(path.to_string());
        }
        Ok(())
    }
}

impl Steps<'_> {
    fn is_empty(&self) -> bool {
        self.removals.is_empty()
            && self.vacated.is_empty()
            && self.modes.is_empty()
            && self.arrivals.is_empty()
    }

    /// Stages everything, and only then touches the folder. Returns the changed files' records.
    fn run(&self, state: &State, progress: &dyn Progress) -> Result<Vec<(BString, Record)>> {
        let scratch = state.scratch()?;
        let records = self
            .stage(&scratch, progress)
            .and_then(|records| self.commit(state, &scratch, records));
        let cleared = fs_err::remove_dir_all(&scratch);
        records.and_then(|records| Ok(cleared.map(|()| records)?))
    }

    fn stage(&self, scratch: &Path, progress: &dyn Progress) -> Result<Vec<(BString, Record)>> {
        let total = self
            .arrivals
            .iter()
            .map(|arrival| count_files(arrival.node))
            .sum();
        let task = progress.start("writing the tree", Unit::Items, Some(total));
        let staged = self
            .arrivals
            .par_iter()
            .enumerate()
            .map(|(number, arrival)| {
                stage(
                    &scratch.join(number.to_string()),
                    arrival.path.clone(),
                    arrival.node,
                    &*task,
                )
            });
        let mut records: Vec<_> = staged
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .flatten()
            .collect();
        records.extend(self.modes.iter().map(|(path, id)| {
            (
                path.clone(),
                Record {
                    file: Some(*id),
                    stat: Stat::default(),
                },
            )
        }));
        Ok(records)
    }

    fn commit(
        &self,
        state: &State,
        scratch: &Path,
        mut records: Vec<(BString, Record)>,
    ) -> Result<Vec<(BString, Record)>> {
        Index::save(
            &state.path.join(PENDING),
            records.iter().map(|(path, record)| (path, *record)),
        )?;
        let on_disk = |path: &BString| path::on_disk(&state.folder, path);
        self.removals
            .iter()
            .try_for_each(|path| fs_err::remove_file(on_disk(path)))?;
        for path in &self.vacated {
            // It may still hold what a scan passes over, such as a `.git`.
            let _ = std::fs::remove_dir(on_disk(path));
        }
        self.modes
            .iter()
            .try_for_each(|(path, id)| sys::set_mode(&on_disk(path), id.mode))?;
        let mut moved = rustc_hash::FxHashMap::default();
        for (number, arrival) in self.arrivals.iter().enumerate() {
            let (staged, target) = (scratch.join(number.to_string()), on_disk(&arrival.path));
            if !(arrival.replaces && sys::swap(&staged, &target)) {
                fs_err::rename(&staged, &target)?;
            }
            // Moving a file changes its looks; moving its folder does not.
            moved.insert(&arrival.path, Stat::of(&fs_err::symlink_metadata(&target)?));
        }
        for (path, record) in &mut records {
            record.stat = moved.get(path).copied().unwrap_or(record.stat);
        }
        Ok(records)
    }
}

fn count_files(node: &Node) -> u64 {
    match node {
        Node::File(_) => 1,
        Node::Folder(folder) => folder
            .entries()
            .iter()
            .map(|entry| count_files(&entry.1))
            .sum(),
    }
}

fn stage(
    target: &Path,
    path: BString,
    node: &Node,
    task: &dyn Task,
) -> Result<Vec<(BString, Record)>> {
    match node {
        Node::File(file) => {
            let metadata = sys::create(target, file, None)?
                .map(|created| created.metadata())
                .transpose()?;
            task.advance(1);
            Ok(vec![(
                path,
                Record {
                    file: Some(file.id()?),
                    stat: metadata.as_ref().map(Stat::of).unwrap_or_default(),
                },
            )])
        }
        Node::Folder(folder) => {
            fs_err::create_dir(target)?;
            let child = |(name, node): &crate::tree::Entry| {
                stage(
                    &target.join(name.to_path_lossy()),
                    path::join(&path, name),
                    node,
                    task,
                )
            };
            // Threads that create files in one folder only wait for each other.
            let (files, folders): (Vec<_>, Vec<_>) = folder
                .entries()
                .iter()
                .partition(|entry| matches!(entry.1, Node::File(_)));
            let mut records = folders
                .into_par_iter()
                .map(child)
                .collect::<Result<Vec<_>>>()?;
            records.extend(files.into_iter().map(child).collect::<Result<Vec<_>>>()?);
            Ok(records.into_iter().flatten().collect())
        }
    }
}

/// What a folder that lfpatch wrote holds now. Only the files that changed since need reading.
pub fn read_back(folder: &Path, filter: super::Filter<'_>) -> Result<Tree> {
    scan(folder, &Known::load(&state_folder(folder))?.index, filter)
}
