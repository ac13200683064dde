//! What an upstream change means for a set: the symbols that came, went or changed in the watched
//! files, and which of them we use.

mod c;
mod cmake;
mod compare;
mod language;
mod rust;
mod symbol;
mod syntax;
mod users;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use rayon::prelude::*;
use serde::Serialize;

use crate::tree::{self, File, Mode, Tree};
use crate::{Result, ResultExt};
use c::Annotations;
pub use compare::{Change, Verb};
use language::Language;
pub use symbol::Kind;
pub use users::{User, users};

/// Larger files are generated tables, and are listed as changed without being read.
const MAX_FILE_BYTES: usize = 16 << 20;

#[derive(Debug, Default, Serialize)]
pub struct Impact {
    /// Riskiest file first.
    pub changes: Vec<Change>,
    /// Watched files of which `changes` may not tell the whole story.
    pub notes: Vec<Note>,
    /// Globs that match no file of either tree.
    pub unmatched: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Note {
    pub file: String,
    pub note: String,
}

/// Globs over paths. A folder's name stands for all that is in it.
pub struct Globs(GlobSet);

impl Globs {
    pub fn new(patterns: &[String]) -> Result<Self> {
        let mut set = GlobSetBuilder::new();
        for pattern in patterns {
            let plain = pattern.trim_start_matches("./").trim_end_matches('/');
            for text in [plain, &format!("{plain}/**")] {
                set.add(
                    GlobBuilder::new(text)
                        .literal_separator(true)
                        .build()
                        .context(|| "cannot read a glob")?,
                );
            }
        }
        set.build().map(Self).context(|| "cannot compile the globs")
    }

    /// The indices of the patterns that match, in order.
    pub fn matches(&self, path: &str) -> impl Iterator<Item = usize> + use<> {
        self.0.matches(path).into_iter().map(|index| index / 2)
    }
}

impl Impact {
    /// With nothing to `watch`, every file in a known language is watched.
    pub fn between(old: &Tree, new: &Tree, watch: &[String], users: &[User]) -> Result<Self> {
        let globs = Globs::new(watch)?;
        let rank = |path: &str| {
            if watch.is_empty() {
                Language::of(path).map(|_| 0)
            } else {
                globs.matches(path).next()
            }
        };
        let mut files: Vec<_> = (old.diff(new)?.into_iter())
            .filter_map(|file| Some((rank(&file.path.to_string())?, file)))
            .collect();
        files.sort_by_key(|(rank, _)| *rank);

        let needs_annotations = files.iter().any(|(_, file)| {
            Language::of(&file.path.to_string()).is_some_and(Language::is_c_family)
        });
        let annotations = if needs_annotations {
            annotations(old, new, &files)?
        } else {
            Annotations::default()
        };
        let examined: Vec<_> = files
            .par_iter()
            .with_max_len(1)
            .map(|(_, file)| examine(file, &annotations))
            .collect::<Result<_>>()?;

        let mut impact = Self {
            unmatched: unmatched(watch, &globs, [old, new]),
            ..Self::default()
        };
        for ((_, file), (changes, note)) in files.iter().zip(examined) {
            impact.changes.extend(changes);
            impact.notes.extend(note.map(|note| Note {
                file: file.path.to_string(),
                note,
            }));
        }
        compare::mark_moves(&mut impact.changes);
        for change in &mut impact.changes {
            change.used_by = users
                .iter()
                .filter(|user| user.uses(change))
                .map(|user| user.label.clone())
                .collect();
            change.used_by.dedup();
        }
        Ok(impact)
    }
}

fn unmatched(watch: &[String], globs: &Globs, trees: [&Tree; 2]) -> Vec<String> {
    let mut matched = vec![false; watch.len()];
    for (path, _) in trees
        .into_iter()
        .filter(|_| !watch.is_empty())
        .flat_map(Tree::files)
    {
        globs
            .matches(&path.to_string())
            .for_each(|index| matched[index] = true);
    }
    watch
        .iter()
        .zip(matched)
        .filter(|(_, matched)| !matched)
        .map(|(glob, _)| glob.clone())
        .collect()
}

/// Learns from the new tree's headers and both versions of the changed files. One table serves
/// both sides, so that equal text always reads the same.
fn annotations(old: &Tree, new: &Tree, changed: &[(usize, tree::Change)]) -> Result<Annotations> {
    let is_header = |path: &[u8]| {
        [".h", ".hh", ".hpp", ".hxx", ".cuh"]
            .iter()
            .any(|end| path.ends_with(end.as_bytes()))
    };
    let mut files = new.files();
    files.extend(
        old.files()
            .into_iter()
            .filter(|(path, _)| new.get(path).is_none()),
    );
    files.retain(|(path, _)| is_header(path));
    for (_, change) in changed.iter().filter(|(_, change)| {
        Language::of(&change.path.to_string()).is_some_and(Language::is_c_family)
    }) {
        files.extend(
            change
                .old
                .iter()
                .chain(&change.new)
                .map(|file| (change.path.clone(), file)),
        );
    }
    let defines = files
        .par_iter()
        .map(|(_, file)| Ok(Annotations::defines(&file.blob.bytes()?)));
    Ok(Annotations::learn(&defines.collect::<Result<Vec<_>>>()?))
}

fn examine(
    change: &tree::Change,
    annotations: &Annotations,
) -> Result<(Vec<Change>, Option<String>)> {
    let path = change.path.to_string();
    let verb = match (&change.old, &change.new) {
        (None, _) => Verb::Added,
        (_, None) => Verb::Removed,
        _ => Verb::Changed,
    };
    let unread = |why: &str| Ok((Vec::new(), Some(format!("{}; {why}", verb.label()))));
    let is_link = change
        .old
        .iter()
        .chain(&change.new)
        .any(|file| file.mode == Mode::Symlink);
    let Some(language) = Language::of(&path).filter(|_| !is_link) else {
        return unread("not C, C++, Rust or CMake");
    };
    let (old, new) = (bytes(change.old.as_ref())?, bytes(change.new.as_ref())?);
    if old.len().max(new.len()) > MAX_FILE_BYTES {
        return unread("too large to read");
    }
    let [old, new] = language.outlines([&old, &new], annotations);
    let changes = compare::compare(&path, &old, &new);
    let note = match (new.unread, old.unread) {
        _ if old.code == new.code => None,
        (Some(line), _) => Some(format!("the declaration at line {line} could not be read")),
        (_, Some(line)) => Some(format!(
            "the declaration at line {line} of the old file could not be read"
        )),
        _ => changes
            .is_empty()
            .then(|| format!("{}, in code that declares nothing", verb.label())),
    };
    Ok((changes, note))
}

fn bytes(file: Option<&File>) -> Result<std::borrow::Cow<'_, [u8]>> {
    Ok(file
        .map(|file| file.blob.bytes())
        .transpose()?
        .unwrap_or_default())
}
