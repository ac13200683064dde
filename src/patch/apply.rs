//! The one routine that applies a patch to a tree in memory.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use bstr::{BString, ByteSlice};
use serde::Serialize;

use super::hunk::Sides;
use super::place::{Refusal, Search, Spot, Trail, seek};
use super::{Action, Diff, Payload, Section, binary, explain};
use crate::digest::ObjectId;
use crate::tree::{File, Mode, Tree};
use crate::{Category, Error, Result, ResultExt};

/// The key of the guess that a file with no diff in it changes nothing.
pub const EMPTY: &str = "empty";

/// Which of quilt's guesses a patch may rely on.
#[derive(Clone, Copy, Debug)]
pub enum Guesses<'a> {
    /// Those with these keys, as the manifest records them.
    Only(&'a [String]),
    All,
}

impl Guesses<'_> {
    pub const NONE: Self = Self::Only(&[]);
}

/// Something that quilt accepts, and that cannot be proven right.
#[derive(Clone, Debug, Serialize)]
pub struct Guess {
    /// How the manifest's `as-quilt` names it.
    pub key: String,
    pub what: String,
}

/// Where a hunk went.
#[derive(Clone, Copy, Debug)]
pub struct Landing {
    /// Indices into the patch's sections and that section's hunks.
    pub section: usize,
    pub hunk: usize,
    /// The number of lines before it, in the file before the patch.
    pub line: usize,
    /// How far that is from the line that it states.
    pub offset: isize,
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub landings: Vec<Landing>,
    pub guesses: Vec<Guess>,
    /// The sections of plain diffs that went to their `other` name.
    pub took_other: Vec<usize>,
}

impl Diff {
    /// Applies the patch. After an error, `tree` may hold a part of it.
    pub fn apply(&self, tree: &mut Tree, guesses: Guesses<'_>) -> Result<Outcome> {
        self.apply_sections(tree, guesses, &(0..self.sections.len()).collect::<Vec<_>>())
    }

    /// Applies the sections with these indices, which must be all that share any of their paths.
    pub fn apply_sections(
        &self,
        tree: &mut Tree,
        guesses: Guesses<'_>,
        sections: &[usize],
    ) -> Result<Outcome> {
        let mut run = Run {
            diff: self,
            guesses,
            outcome: Outcome::default(),
            sides: Sides::default(),
        };
        if self.sections.is_empty() {
            let problem = if self.text.bytes.trim_ascii().is_empty() {
                "the patch is empty"
            } else {
                "the patch is empty: it holds no unified diff"
            };
            run.guess(EMPTY.into(), "an empty patch changes nothing".into(), || Error::patch(problem).hint("get a complete copy of the patch; `import --as-quilt` accepts an empty one"))?;
        }
        for mail in sections.chunk_by(|a, b| self.sections[*a].mail == self.sections[*b].mail) {
            let mut draft = Draft {
                before: tree,
                files: BTreeMap::new(),
                displaced: Vec::new(),
            };
            for &index in mail {
                run.section(&mut draft, &self.sections[index], index)?;
            }
            if let Some(path) = draft.displaced.first() {
                return Err(Error::patch(format!(
                    "{path}: the target of a rename or copy exists already"
                )));
            }
            let files = draft.files;
            tree.update(files)
                .map_err(|error| error.with_category(Category::Patch))?;
        }
        Ok(run.outcome)
    }
}

/// One mail's changes, held back so that their order does not matter, as in git.
struct Draft<'tree, 'diff> {
    before: &'tree Tree,
    files: BTreeMap<&'diff BString, Option<File>>,
    /// Files that a rename or copy replaced. Each must itself be renamed in the same mail.
    displaced: Vec<&'diff BString>,
}

impl<'diff> Draft<'_, 'diff> {
    fn get(&self, path: &BString) -> Option<&File> {
        self.files
            .get(path)
            .map_or_else(|| self.before.get(path), Option::as_ref)
    }

    /// The file that a rename or copy starts from.
    fn take_source(&mut self, path: &'diff BString, action: Action) -> Option<File> {
        if action == Action::Copy {
            return self.before.get(path).or_else(|| self.get(path)).cloned();
        }
        if let Some(index) = self
            .displaced
            .iter()
            .position(|displaced| *displaced == path)
        {
            self.displaced.remove(index);
            return self.before.get(path).cloned();
        }
        let file = self.get(path).or_else(|| self.before.get(path)).cloned();
        self.files.insert(path, None);
        file
    }
}

struct Run<'a> {
    diff: &'a Diff,
    guesses: Guesses<'a>,
    outcome: Outcome,
    sides: Sides,
}

impl<'a> Run<'a> {
    fn guess(&mut self, key: String, what: String, refusal: impl FnOnce() -> Error) -> Result<()> {
        if matches!(self.guesses, Guesses::Only(keys) if !keys.contains(&key)) {
            return Err(refusal());
        }
        self.outcome.guesses.push(Guess { key, what });
        Ok(())
    }

    fn section(
        &mut self,
        draft: &mut Draft<'_, 'a>,
        section: &'a Section,
        index: usize,
    ) -> Result<()> {
        let path = self.target(draft, section)?;
        self.outcome
            .took_other
            .extend((*path != section.path).then_some(index));
        let (source, old) = match (section.action, &section.other) {
            (Action::Rename | Action::Copy, Some(source)) => {
                (source, draft.take_source(source, section.action))
            }
            _ => (path, draft.get(path).cloned()),
        };
        let named_by_id = section.action == Action::Delete
            && has_id(old.as_ref(), section.index.as_ref().map(|ids| &*ids.0))?;
        if section.payload == Payload::Missing && !named_by_id {
            let refusal = || {
                Error::patch(format!("{path}: the patch says that binary files differ, and holds no data for them"))
                    .hint("make it again with `git diff --binary`; `import --as-quilt` goes on without the data")
            };
            self.guess(
                format!("{path}: binary"),
                "the patch has no data for this binary file".into(),
                refusal,
            )?;
            if matches!(section.action, Action::Modify | Action::Delete)
                && (old.is_none() || section.mode.is_none() || section.action == Action::Delete)
            {
                return Ok(());
            }
        }
        let new = match old {
            Some(_) if named_by_id && section.hunks.is_empty() => None,
            Some(old) if section.action != Action::Create => {
                self.change(section, index, path, &old)?
            }
            old if section.action == Action::Create => {
                Some(self.create(section, index, old.as_ref())?)
            }
            _ => return Err(missing(section, source, draft.get(path).is_some())),
        };
        if source != path && draft.get(path).is_some() {
            draft.displaced.push(path);
        }
        draft.files.insert(path, new);
        Ok(())
    }

    /// Picks between the two names of a plain diff, such as `f.c.orig` and `f.c`.
    fn target(&mut self, draft: &Draft<'_, 'a>, section: &'a Section) -> Result<&'a BString> {
        let path = &section.path;
        let Some(other) = section
            .other
            .as_ref()
            .filter(|other| !section.git && draft.get(other).is_some())
        else {
            return Ok(path);
        };
        if draft.get(path).is_none() {
            return Ok(other);
        }
        let shorter = std::cmp::min_by_key(other, path, |name| {
            (name.split_str("/").count(), name.len())
        });
        if !other.starts_with(path) {
            let refusal = || {
                Error::patch(format!(
                    "the patch names both {other} and {path}, and both exist"
                ))
                .hint("put the same name on its --- and +++ lines")
            };
            self.guess(
                format!("{path}: name"),
                format!("of {other} and {path}, took {shorter}"),
                refusal,
            )?;
        }
        Ok(shorter)
    }

    fn create(&mut self, section: &Section, index: usize, existing: Option<&File>) -> Result<File> {
        let path = &section.path;
        let bytes = self.content(section, index, path, b"")?;
        if let Some(existing) = existing {
            let found = existing.blob.bytes()?;
            if *found == bytes {
                return Err(Error::patch(format!(
                    "{path}: the patch is already applied: the file that it creates exists"
                )));
            } else if !found.is_empty() {
                return Err(Error::patch(format!(
                    "{path}: the patch creates this file, and it exists with other content"
                )));
            }
        }
        Ok(File::new(
            section
                .mode
                .or(existing.map(|file| file.mode))
                .unwrap_or(Mode::Regular),
            bytes,
        ))
    }

    fn change(
        &mut self,
        section: &Section,
        index: usize,
        path: &BString,
        old: &File,
    ) -> Result<Option<File>> {
        let mode = section.mode.unwrap_or(old.mode);
        if (mode == Mode::Symlink) != (old.mode == Mode::Symlink)
            || (mode == Mode::Symlink && !section.git)
        {
            let found = if old.mode == Mode::Symlink {
                "a symlink, and the patch is for a file"
            } else {
                "a file, and the patch is for a symlink"
            };
            return Err(Error::patch(format!("{path} is {found}")));
        }
        if section.hunks.is_empty()
            && section.payload != Payload::Binary
            && section.action != Action::Delete
        {
            return Ok(Some(File {
                mode,
                blob: old.blob.clone(),
            }));
        }
        let bytes = self.content(section, index, path, &old.blob.bytes()?)?;
        match section.action {
            Action::Delete if bytes.is_empty() => Ok(None),
            Action::Delete => Err(Error::patch(format!(
                "{path}: the patch deletes this file, and it holds more than the patch removes"
            ))),
            _ => Ok(Some(File::new(mode, bytes))),
        }
    }

    fn content(
        &mut self,
        section: &Section,
        index: usize,
        path: &BString,
        old: &[u8],
    ) -> Result<Vec<u8>> {
        match section.payload {
            Payload::Binary => self
                .binary(section, old)
                .context(|| path)
                .map_err(|error| error.with_category(Category::Patch)),
            Payload::Text | Payload::Missing => self.hunks(section, index, path, old),
        }
    }

    /// A payload has no context, so the `index` line is the only proof that it fits.
    fn binary(&self, section: &Section, old: &[u8]) -> Result<Vec<u8>> {
        let (old_id, new_id) = section
            .index
            .as_ref()
            .ok_or_else(|| Error::patch("a binary patch needs an `index` line"))?;
        if section.action != Action::Create && !is_blob(old, old_id) {
            let why = if is_blob(old, new_id) {
                "the binary patch is already applied"
            } else {
                "the binary patch was made for another version of this file"
            };
            return Err(Error::patch(why));
        }
        let new = binary::apply(&self.diff.text.bytes[section.span.clone()], old)?;
        if section.action != Action::Delete && !is_blob(&new, new_id) {
            return Err(Error::patch(
                "the binary payload does not give the file that its `index` line names",
            ));
        }
        Ok(new)
    }

    fn hunks(
        &mut self,
        section: &Section,
        index: usize,
        path: &BString,
        file: &[u8],
    ) -> Result<Vec<u8>> {
        let patch = &self.diff.text.bytes;
        let mut sides = std::mem::take(&mut self.sides);
        let mut result = Vec::with_capacity(file.len() + section.span.len());
        let (mut from, mut offset) = (Spot::default(), 0);
        let trail = Trail::default();
        let is_original = LazyCell::new(|| Some(is_blob(file, &section.index.as_ref()?.0)));
        for (number, hunk) in section.hunks.iter().enumerate() {
            trail.check_effort(path)?;
            let expected = hunk.stated.saturating_add_signed(offset);
            let ending = (self.diff.text.converted && !file.is_empty())
                .then(|| line_ending(file, from, expected));
            hunk.render(patch, ending, &mut sides);
            let search = Search {
                file,
                trail: &trail,
                from,
                expected,
                hunk,
                sides: &sides,
                heading: &patch[hunk.heading.clone()],
                is_original: &|| *is_original,
            };
            let spot = search.run().or_else(|refusal| {
                self.nearest(&search, &refusal, format!("{path}: hunk {}", number + 1))
            })?;
            result.extend_from_slice(&file[from.byte..spot.byte]);
            result.extend_from_slice(&sides.new);
            from = Spot {
                line: spot.line + hunk.old_count,
                byte: spot.byte + sides.old.len(),
            };
            offset = spot.line as isize - hunk.stated as isize;
            self.outcome.landings.push(Landing {
                section: index,
                hunk: number,
                line: spot.line,
                offset,
            });
        }
        result.extend_from_slice(&file[from.byte..]);
        self.sides = sides;
        Ok(result)
    }

    fn nearest(
        &mut self,
        search: &Search<'_, '_>,
        refusal: &Refusal,
        label: String,
    ) -> Result<Spot> {
        let explain = || explain::refusal(search, refusal, &label);
        // Applying a hunk a second time, to its twin, is no guess but a mistake.
        let spot = search
            .nearest()
            .filter(|_| !matches!(refusal, Refusal::AlreadyApplied(_)))
            .ok_or_else(explain)?;
        let what = format!("took the nearest match, at line {}", spot.line + 1);
        self.guess(label.clone(), what, explain)?;
        Ok(spot)
    }
}

/// Whether `id`, perhaps abbreviated, is git's for these bytes.
fn is_blob(bytes: &[u8], id: &str) -> bool {
    ObjectId::of_blob(bytes).to_string().starts_with(id)
}

fn has_id(file: Option<&File>, id: Option<&str>) -> Result<bool> {
    match file.zip(id) {
        Some((file, id)) => Ok(id.len() >= 7 && file.blob.id()?.to_string().starts_with(id)),
        None => Ok(false),
    }
}

fn missing(section: &Section, source: &BString, target_exists: bool) -> Error {
    match section.action {
        Action::Delete => Error::patch(format!("{source}: the file to delete does not exist; the patch may be already applied")),
        Action::Rename if target_exists => Error::patch(format!("{source}: its rename to {} is already applied", section.path)),
        _ => Error::patch(format!("{source}: no such file in the tree")).hint("check the base, and the patch's `strip` (-p) level; `lfpatch rebase` follows upstream's renames, and `lfpatch check` names a left-out patch that makes the file"),
    }
}

/// The ending that `file` uses around `line`.
fn line_ending(file: &[u8], from: Spot, line: usize) -> &'static [u8] {
    let start = seek(file, from, line).map_or(0, |spot| spot.byte);
    let newline = file[start..]
        .find_byte(b'\n')
        .map(|at| start + at)
        .or_else(|| file.rfind_byte(b'\n'));
    if newline.is_some_and(|at| file[..at].ends_with(b"\r")) {
        b"\r\n"
    } else {
        b"\n"
    }
}
