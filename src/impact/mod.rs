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
mod watch;

use rayon::prelude::*;
use serde::Serialize;

use crate::manifest::Release;
use crate::set::Set;
use crate::source::{Origin, Source, folder, snapshot};
use crate::tree::{self, File, Mode, Node, Tree};
use crate::{Result, disk};
use c::Annotations;
pub use compare::{Change, Verb};
use language::{Language, is_header};
pub use symbol::Kind;
pub use users::{User, users};
pub use watch::Globs;
use watch::Watch;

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

impl Impact {
    /// From the locked base of `release` to `onto`.
    pub fn of(set: &Set, release: &Release, onto: &Source, watch: &[String]) -> Result<Self> {
        let pin = &set.locked_release(&release.name)?.base;
        let watched = Watch::new(watch)?;
        let read_new = || match onto.origin() {
            Origin::Folder(_) if !watch.is_empty() => {
                folder::read_part(&set.context, &set.root, onto, &|path| watched.needs(path))
            }
            _ => Ok(set.fetch(onto, None)?.tree),
        };
        let (new, listed) = rayon::join(read_new, || {
            snapshot::unedited(&set.context, &set.root, pin)
        });
        let (new, users) = (new?, users(set, &release.name)?);
        let since = |old: &Tree| Self::watching(old, &new, &watched, &users);
        // The listed tree fails at the first file that was edited since it was locked.
        let listed = listed?;
        let impact = match listed.as_ref().and_then(|old| since(old).ok()) {
            Some(impact) => impact,
            None => since(&set.pinned_base(pin)?.tree)?,
        };
        disk::discard((listed, new));
        Ok(impact)
    }

    /// With nothing to `watch`, every file in a known language is watched.
    pub fn between(old: &Tree, new: &Tree, watch: &[String], users: &[User]) -> Result<Self> {
        Self::watching(old, new, &Watch::new(watch)?, users)
    }

    fn watching(old: &Tree, new: &Tree, watch: &Watch<'_>, users: &[User]) -> Result<Self> {
        let watched = |tree: &Tree| {
            let part = tree.only(&|path| watch.covers(path));
            part.id().map(|_| part)
        };
        let (before, after) = rayon::join(|| watched(old), || watched(new));
        let (before, after) = (before?, after?);
        let mut files = before.diff(&after)?;
        files.sort_by_cached_key(|file| watch.rank(&file.path));

        let annotations = annotations(old, new, &files)?;
        let examined: Vec<_> = files
            .par_iter()
            .with_max_len(1)
            .map(|file| examine(file, &annotations))
            .collect::<Result<_>>()?;

        let mut impact = Self {
            unmatched: watch.unmatched([&before, &after]),
            ..Self::default()
        };
        for (file, (changes, note)) in files.iter().zip(examined) {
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

/// Learns from the new tree's headers and both versions of the changed files. One table serves
/// both sides, so that equal text always reads the same.
fn annotations(old: &Tree, new: &Tree, changed: &[tree::Change]) -> Result<Annotations> {
    let is_c = |change: &&tree::Change| {
        Language::of(&change.path.to_string()).is_some_and(Language::is_c_family)
    };
    let mut files = Vec::new();
    if changed.iter().any(|change| is_c(&change)) {
        for (tree, is_new) in [(new, true), (old, false)] {
            tree.walk(&mut |path, node| match node {
                Node::File(file) if is_header(path) && (is_new || new.get(path).is_none()) => {
                    files.push(file);
                }
                _ => {}
            });
        }
    }
    for change in changed.iter().filter(is_c) {
        // The walk took a header's newest version.
        let versions = change.new.iter().chain(&change.old);
        files.extend(versions.skip(is_header(&change.path).into()));
    }
    Annotations::learn(&files)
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
