//! Takes CMake's build folder from one tree to another, keeping only what is known to hold.
//!
//! After edits to files that compilers read, Ninja knows what to do. Any other change may affect
//! what CMake, a custom command or the linker makes, so the folder is set aside and configured from
//! nothing. The objects that the change cannot reach are then moved back in.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::objects::Objects;
use crate::Result;
use crate::build::workshop::Workshop;
use crate::digest::{ObjectId, Sha256};
use crate::files::{self, optional, remove};
use crate::tree::{Mode, path};

const STATE: &str = "lfpatch-state.json";
const CACHE: &str = "CMakeCache.txt";
const NINJA_LOGS: [&str; 2] = [".ninja_log", ".ninja_deps"];
/// Beside the build folder, holds the last one until the new one is configured.
const ASIDE: &str = "previous";

/// What a build folder was configured for.
#[derive(Serialize, Deserialize)]
struct State {
    /// Of the options and the environment.
    settings: Sha256,
    sources: BTreeMap<String, Source>,
    ninja: String,
    /// What CMake printed; `None` if it has to run again.
    shown: Option<String>,
}

#[derive(PartialEq, Serialize, Deserialize)]
enum Source {
    File { text: ObjectId, executable: bool },
    Link { target: ObjectId, dangles: bool },
}

impl State {
    fn load(folder: &Path) -> Option<Self> {
        files::load(&folder.join(STATE)).ok()?
    }

    fn save(&self, folder: &Path) -> Result<()> {
        files::replace(&folder.join(STATE), &serde_json::to_vec(self)?)
    }
}

pub(super) struct Folder<'a> {
    workshop: &'a Workshop<'a>,
    state: State,
}

impl<'a> Folder<'a> {
    /// Brings the folder to the workshop's tree. `configure` runs CMake, and returns what it printed.
    pub fn configured(
        workshop: &'a Workshop<'a>,
        settings: Sha256,
        configure: impl FnOnce() -> Result<String>,
    ) -> Result<Self> {
        let (out, aside) = (&workshop.out, workshop.folder.join(ASIDE));
        let was_interrupted = State::load(&aside).is_some();
        if was_interrupted {
            remove(out)?;
            fs_err::rename(&aside, out)?;
        }
        remove(&aside)?;
        let sources = sources(workshop)?;
        let (mut objects, mut ninja_suffices) = (Objects::default(), false);
        if let Some(mut earlier) = State::load(out) {
            let is_calm = earlier.settings == settings && !was_interrupted && !workshop.was_tidied;
            if is_calm && earlier.sources == sources && earlier.shown.is_some() {
                return Ok(Self {
                    workshop,
                    state: earlier,
                });
            }
            let only_code;
            (objects, only_code) = usable_objects(workshop, &earlier, &sources)?;
            ninja_suffices = is_calm && only_code && earlier.shown.is_some();
            earlier.shown = None;
            earlier.save(out)?;
        }
        if ninja_suffices {
            // CMake may have read the edited files too, and its cache would keep what it found.
            remove(&out.join(CACHE))?;
        } else {
            fs_err::rename(out, &aside)?;
            fs_err::create_dir(out)?;
            // CMake updates these when it writes `build.ninja`.
            for name in NINJA_LOGS {
                optional(fs_err::copy(aside.join(name), out.join(name)))?;
            }
        }
        let shown = configure()?;
        if !ninja_suffices {
            remove(&aside.join(STATE))?;
            move_back(objects, &aside, out)?;
            remove(&aside)?;
        }
        let state = State {
            settings,
            sources,
            ninja: ninja(out)?,
            shown: Some(shown),
        };
        state.save(out)?;
        Ok(Self { workshop, state })
    }

    /// What CMake printed.
    pub fn shown(&self) -> &str {
        self.state.shown.as_deref().unwrap_or_default()
    }

    /// Removes the objects that were compiled before a file was generated that they might have
    /// included. Returns whether there were any.
    pub fn remove_overtaken(&self) -> Result<bool> {
        let Workshop { source, out, .. } = self.workshop;
        let mut generated = files_in(source)?;
        generated.retain(|it| {
            let name = it.strip_prefix(source).unwrap_or(it).to_string_lossy();
            !self.state.sources.contains_key(&name.replace('\\', "/"))
        });
        generated.extend(files_in(out)?);
        Objects::read(self.workshop, &self.state.ninja)?
            .remove_shadowed(&generated, |file, object| file > object)
    }
}

fn sources(workshop: &Workshop) -> Result<BTreeMap<String, Source>> {
    let mut sources = BTreeMap::new();
    for (name, file) in workshop.files.files() {
        let source = match file.mode {
            Mode::Symlink => Source::Link {
                target: file.blob.id()?,
                dangles: !path::on_disk(&workshop.source, &name).exists(),
            },
            mode => Source::File {
                text: file.blob.id()?,
                executable: mode == Mode::Executable,
            },
        };
        sources.insert(name.to_string(), source);
    }
    Ok(sources)
}

/// The objects that Ninja can be left to judge, and whether all that changed is the text of files
/// that compilers read.
fn usable_objects(
    workshop: &Workshop,
    earlier: &State,
    new: &BTreeMap<String, Source>,
) -> Result<(Objects, bool)> {
    let old = &earlier.sources;
    let paths = old.keys().chain(new.keys()).map(String::as_str);
    let changed: BTreeSet<_> = paths.filter(|&it| old.get(it) != new.get(it)).collect();
    let mut versions = changed.iter().flat_map(|&it| [old.get(it), new.get(it)]);
    // A link can bring in files of any name, and compilers may record the path that it leads to.
    if versions.any(|it| matches!(it, Some(Source::Link { .. }))) {
        return Ok(Default::default());
    }
    let mut objects = Objects::read(workshop, &earlier.ninja)?;
    let compiled = objects.inputs();
    let only_code = changed.iter().all(|&it| {
        old.contains_key(it)
            && new.contains_key(it)
            && compiled.contains(&*workshop.source.join(it))
    });
    let added = Vec::from_iter(changed.iter().copied().filter(|&it| !old.contains_key(it)));
    objects.remove_affected(&changed, &added)?;
    Ok((objects, only_code))
}

/// Moves `objects` from `aside` to the freshly configured `out`, but for those that include a
/// generated file which now differs. The files and links that are the same keep their old times.
fn move_back(mut objects: Objects, aside: &Path, out: &Path) -> Result<()> {
    let twin =
        |path: &Path, from: &Path, to: &Path| to.join(path.strip_prefix(from).unwrap_or(path));
    let (inputs, mut different, mut added) = (objects.inputs(), Vec::new(), Vec::new());
    for new in files_in(out)? {
        let old = twin(&new, out, aside);
        if !old.is_symlink() && !old.exists() {
            added.push(new.clone());
        }
        let is_same = match new.is_symlink() {
            true => fs_err::read_link(&old).ok() == Some(fs_err::read_link(&new)?),
            false if !inputs.contains(&*new) => continue,
            false => {
                !old.is_symlink() && old.is_file() && files::holds(&old, &fs_err::read(&new)?)?
            }
        };
        match is_same {
            true => fs_err::rename(old, new)?,
            // Its time may not show that: `file(COPY)` gives a file its original's.
            false => different.push(new),
        }
    }
    // An object `m.c.o` comes with what its compiler put beside it, such as `m.c.dwo`.
    let stems: HashSet<_> = objects.paths().map(|it| it.with_extension("")).collect();
    for old in files_in(aside)? {
        let new = twin(&old, aside, out);
        if stems.contains(&new.with_extension("")) && !new.exists() {
            fs_err::create_dir_all(new.with_file_name(""))?;
            fs_err::rename(old, new)?;
        }
    }
    let mut gone = files_in(aside)?;
    gone.retain(|old| !twin(old, aside, out).exists());
    objects.remove_using(&different, &gone)?;
    // Whatever their times: an unpacked or copied file keeps an old one.
    objects.remove_shadowed(&added, |_, _| true).map(drop)
}

/// The files and links under `folder`.
fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in WalkDir::new(folder) {
        let entry = entry?;
        found.extend((!entry.file_type().is_dir()).then(|| entry.into_path()));
    }
    Ok(found)
}

/// The program that CMake chose.
fn ninja(out: &Path) -> Result<String> {
    let cache = files::read(&out.join(CACHE))?.unwrap_or_default();
    let cache = String::from_utf8_lossy(&cache);
    let mut lines = cache.lines();
    let found = lines.find_map(|line| line.strip_prefix("CMAKE_MAKE_PROGRAM:")?.split_once('='));
    Ok(found.map_or("ninja", |(_, program)| program).to_owned())
}
