//! Carries out planned changes to a folder: all is written aside, and then moved into place.

use std::path::Path;

use bstr::{BString, ByteSlice};
use rayon::prelude::*;

use super::known::PENDING;
use crate::Result;
use crate::disk::state::State;
use crate::disk::{Index, Record, Stat, sys};
use crate::progress::{Progress, Task, Unit};
use crate::tree::{FileId, Node, path};

#[derive(Default)]
pub struct Steps<'a> {
    pub removals: Vec<BString>,
    /// Removed if they end up empty; children first.
    pub vacated: Vec<BString>,
    pub modes: Vec<(BString, FileId)>,
    pub arrivals: Vec<Arrival<'a>>,
}

/// A file, or a whole new folder, to be moved into place.
pub struct Arrival<'a> {
    pub path: BString,
    pub node: &'a Node,
    pub replaces: bool,
}

impl Steps<'_> {
    pub fn is_empty(&self) -> bool {
        self.removals.is_empty()
            && self.vacated.is_empty()
            && self.modes.is_empty()
            && self.arrivals.is_empty()
    }

    /// Stages everything, and only then touches the folder. Returns the changed files' records.
    pub fn run(&self, state: &State, progress: &dyn Progress) -> Result<Vec<(BString, Record)>> {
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
