//! Makes a folder hold a whole tree, writing only what differs.

mod known;
mod steps;

use std::path::Path;
use std::time::SystemTime;

use bstr::BString;
use rayon::prelude::*;

use super::index::Listing;
use super::spelling::refuse_clashes;
use super::state::{State, state_folder};
use super::{Index, Record, Written, scan, would_overwrite};
use crate::progress::Progress;
use crate::tree::{File, Mode, Node, Tree, path, split};
use crate::{Result, files};
use known::{INDEX, Known, PENDING};
use steps::{Arrival, Steps};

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
        kept: Listing::like(&known.index),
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
    refuse_clashes(&state, || {
        let wanted = tree.files().into_iter().map(|(path, _)| path);
        strays
            .iter()
            .map(|path| path.as_str().into())
            .chain(wanted)
            .collect()
    })?;
    let mut written = Written {
        strays,
        removed: steps.removals.len(),
        ..Written::default()
    };
    if steps.is_empty()
        && known.any
        && known.pending.is_none()
        && reread < WORTH_RECORDING
        && kept.len == known.index.len()
    {
        super::discard((found, known));
        return Ok(written);
    }
    if known.pending.is_some() {
        // The killed run's list is about to be replaced, so what it moved goes into the index.
        Index::save(&state.path.join(INDEX), known.ours(&found, began)?)?;
    }
    let changed = steps.run(&state, progress)?;
    written.written = changed.len() - steps.modes.len();
    for (path, record) in changed {
        kept.push(b"", &path, record);
    }
    written.added = written.written
        - steps
            .arrivals
            .iter()
            .filter(|arrival| arrival.replaces)
            .count();
    super::discard((found, known));
    kept.save(&state.path.join(INDEX))?;
    files::optional(fs_err::remove_file(state.path.join(PENDING)))?;
    Ok(written)
}

/// What `folder` holds, and its files that were changed since lfpatch wrote it; `with_added`,
/// also those that it never wrote.
pub fn inspect(folder: &Path, with_added: bool) -> Result<(Tree, Vec<String>)> {
    if !folder.is_dir() {
        return Ok(Default::default());
    }
    let known = Known::load(&state_folder(folder))?;
    let found = scan(folder, &known.index, &|_, _| Ok(true))?;
    let edited = |(path, file): (BString, &File)| {
        let ours = known.is_ours(&path, file);
        ours.map(|ours| (!ours).then(|| path.to_string()))
            .transpose()
    };
    let files = found.files().into_par_iter();
    let edits = files
        .filter(|(path, _)| with_added || known.lists(path))
        .filter_map(edited);
    let edits = edits.collect::<Result<_>>()?;
    Ok((found, edits))
}

struct Plan<'a> {
    known: &'a Known,
    began: SystemTime,
    steps: Steps<'a>,
    kept: Listing,
    /// Files that the steps would destroy, and that are not ours.
    edited: Vec<String>,
    strays: Vec<String>,
}

impl<'a> Plan<'a> {
    fn folder(&mut self, found: &'a Tree, wanted: &'a Tree, prefix: &[u8]) -> Result<()> {
        for (name, old, new) in found.pair(wanted) {
            if let (Some(Node::File(old)), Some(Node::File(new))) = (old, new)
                && old.id()? == new.id()?
            {
                self.kept.push(prefix, name, Record::of(old, self.began)?);
                continue;
            }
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

/// What a folder that lfpatch wrote holds now. Only the files that changed since need reading.
pub fn read_back(folder: &Path, filter: super::Filter<'_>) -> Result<Tree> {
    scan(folder, &Known::load(&state_folder(folder))?.index, filter)
}
