//! Compares what a patch did before a rebase with what it does after: nothing may go missing.
//!
//! Lines are counted, without their indentation, over all the files concerned. So code may move
//! within a patch, and a line that upstream now has in the same place counts as kept.

use std::collections::{BTreeMap, BTreeSet};

use bstr::{BString, ByteSlice};
use rustc_hash::FxHashSet;

use super::lines::{Lines, Place, Upstream, text};
use super::merge::{Renames, followed};
use super::words::{Gains, has_words, is_name, resembles, words};
use crate::Result;
use crate::patch::write::is_binary;
use crate::set::Effect;
use crate::tree::{Change, File, Mode, Tree, id_of};

/// A patch before a rebase, and what upstream has since done to its files.
pub struct Original<'a> {
    effect: &'a Effect,
    onto: &'a Tree,
    renames: &'a Renames,
    changes: Vec<Change>,
    was: Lines,
    upstream: Upstream,
}

impl<'a> Original<'a> {
    pub fn new(effect: &'a Effect, onto: &'a Tree, renames: &'a Renames) -> Result<Self> {
        let changes = effect.changes()?;
        let (was, mut upstream) = (Lines::of(&changes)?, Lines::default());
        for Change { path, old, .. } in &changes {
            upstream.count(path, old.as_ref(), onto.get(followed(path, onto, renames)))?;
        }
        let upstream = Upstream::new(upstream, &was);
        Ok(Self {
            effect,
            onto,
            renames,
            changes,
            was,
            upstream,
        })
    }

    /// All that it did and that neither upstream nor the patch that gives `result` does, in words.
    /// `whole` lacks no line of it.
    pub fn losses(&self, result: &Tree, whole: &Tree, switches: &[&str]) -> Result<Vec<String>> {
        let changes = self.onto.diff(result)?;
        let is = Lines::of(&changes)?;
        let mentions = |lines: &Lines, name: &str| {
            let mut words = lines.added.keys().flat_map(|line| words(line));
            words.any(|word| word == name.as_bytes())
        };
        let dropped = switches.iter().filter(|name| {
            mentions(&self.was, name) && !mentions(&is, name) && !mentions(&self.upstream.all, name)
        });
        let mut lost: Vec<_> = dropped.map(|name| format!("the switch {name}")).collect();
        for change in &self.changes {
            lost.extend(file_loss(change, self.file(change, result), &changes)?);
        }
        if !whole.diff(result)?.is_empty() {
            // Counting errs where upstream took a change and also did the opposite nearby.
            let mut errors = self.lost_lines(whole, &Lines::of(&self.onto.diff(whole)?)?)?;
            for loss in self.lost_lines(result, &is)? {
                match errors.iter().position(|error| *error == loss) {
                    Some(index) => drop(errors.swap_remove(index)),
                    None => lost.push(loss),
                }
            }
            lost.extend(self.moved_removals(result)?);
        }
        Ok(lost)
    }

    /// Lines that the patch removes, and that upstream took to another file with their block.
    fn moved_removals(&self, result: &Tree) -> Result<Vec<String>> {
        let removed = self.was.removed.iter();
        let removed = removed.filter(|(line, _)| is_name(line) && self.was.gain(line) < 0);
        let mut open: Vec<_> = removed
            .filter_map(|(line, places)| {
                let place = places.iter().find(|it| self.upstream.has_left(it))?;
                Some((line, &place.path, place.blocks.first()?))
            })
            .collect();
        let mut lost = Vec::new();
        if open.is_empty() {
            return Ok(lost);
        }
        for Change { path, old, new } in self.effect.before.diff(result)? {
            let (Some(old), Some(new)) = (text(old.as_ref())?, text(new.as_ref())?) else {
                continue;
            };
            let [old, new] = [&old, &new].map(|text| {
                text.lines()
                    .map(<[u8]>::trim_ascii)
                    .collect::<FxHashSet<_>>()
            });
            let came = open.extract_if(.., |(line, from, block)| {
                *followed(from, self.onto, self.renames) != path
                    && !old.contains(&block[..])
                    && new.contains(&block[..])
                    && new.contains(&line[..])
            });
            lost.extend(came.map(|(line, ..)| format!("{path}: the removal of `{line}`")));
        }
        Ok(lost)
    }

    /// The file of `change` in `tree`.
    fn file<'t>(&self, change: &Change, tree: &'t Tree) -> Option<&'t File> {
        let path = followed(&change.path, self.onto, self.renames);
        // Upstream may have made the patch's own rename.
        let is_renamed_alike = change.new.is_none() && self.effect.after.get(path).is_some();
        tree.get(path).filter(|_| !is_renamed_alike)
    }

    /// `is` are the changes that give `result`.
    fn lost_lines(&self, result: &Tree, is: &Lines) -> Result<Vec<String>> {
        let Self { was, upstream, .. } = self;
        let mut lost = lost_additions(was, is, upstream);
        lost.extend(edited_removals(was, is, upstream));
        for (line, places) in &was.removed {
            let undone = was.gain(line) < 0
                && is.gain(line) + upstream.near.gain(line).min(0) > was.gain(line);
            let file = |place: &Place| result.get(followed(&place.path, self.onto, self.renames));
            if undone && places.iter().any(|place| has_line(file(place), line)) {
                lost.push(format!("{}: the removal of `{line}`", places[0].path));
            }
        }
        for change in &self.changes {
            lost.extend(undone_moves(
                change,
                self.file(change, result),
                was,
                [is, &upstream.near],
            )?);
        }
        Ok(lost)
    }
}

fn has_line(file: Option<&File>, wanted: &[u8]) -> bool {
    file.and_then(|file| file.blob.bytes().ok())
        .is_some_and(|text| text.lines().any(|line| line.trim_ascii() == wanted))
}

/// Lines that the patch moved or indented, that the `others` leave alone, and that in `result` have
/// none of their new neighbours.
fn undone_moves(
    change: &Change,
    result: Option<&File>,
    was: &Lines,
    others: [&Lines; 2],
) -> Result<Vec<String>> {
    let is_owed = |line: &[u8]| {
        let line = line.trim_ascii().as_bstr();
        is_name(line)
            && was.changes(line) == [true; 2]
            && others.iter().all(|lines| lines.changes(line) == [false; 2])
    };
    let files = [change.old.as_ref(), change.new.as_ref(), result].map(text);
    let [before, after, result] = files;
    let [Some(before), Some(after), Some(result)] = [before?, after?, result?] else {
        return Ok(Vec::new());
    };
    let [before, after, result] = [&before, &after, &result].map(|text| {
        let pairs = text.lines().zip(text.lines().skip(1));
        let pairs = pairs.filter(|(a, b)| is_owed(a) || is_owed(b));
        pairs.map(<[_; 2]>::from).collect::<BTreeSet<_>>()
    });
    let made = &after - &before;
    let [moved, kept] = [&made, &(&made & &result)].map(|pairs| {
        let lines = pairs.iter().flatten().filter(|line| is_owed(line));
        lines.map(|line| line.trim_ascii()).collect::<BTreeSet<_>>()
    });
    let words = |line: &&[u8]| format!("{}: the move of `{}`", change.path, line.as_bstr());
    Ok(moved.difference(&kept).map(words).collect())
}

/// What counting lines cannot see: a whole file, a mode, binary content.
fn file_loss(
    change: &Change,
    now: Option<&File>,
    new_changes: &[Change],
) -> Result<Option<String>> {
    let path = &change.path;
    let Some(wanted) = &change.new else {
        return Ok(now.map(|_| format!("the deletion of {path}")));
    };
    let opaque = wanted.mode == Mode::Symlink || is_binary(&wanted.blob.bytes()?);
    let moved = new_changes.iter().any(|other| {
        other.old.is_none()
            && other
                .new
                .as_ref()
                .is_some_and(|file| file.same_as(wanted).unwrap_or(false))
    });
    let mode_matters = change
        .old
        .as_ref()
        .map_or(wanted.mode != Mode::Regular, |old| old.mode != wanted.mode);
    let content_matters =
        opaque && id_of(change.old.as_ref())?.map(|id| id.blob) != Some(wanted.blob.id()?);
    Ok(match now {
        None if !moved && (change.old.is_none() || content_matters || mode_matters) => {
            Some(format!("the file {path}"))
        }
        Some(now) if content_matters && !now.blob.same_as(&wanted.blob)? => {
            Some(format!("the new content of {path}"))
        }
        Some(now) if mode_matters && now.mode != wanted.mode => {
            Some(format!("mode {} of {path}", wanted.mode.octal()))
        }
        _ => None,
    })
}

/// Lines that the patch removes or moves, and that are still there as upstream edited them.
fn edited_removals(was: &Lines, is: &Lines, upstream: &Upstream) -> Vec<String> {
    let gains = Gains::of(was);
    let edited = was
        .removed
        .iter()
        .filter(|(line, _)| upstream.near.changes(line.as_bstr())[1]);
    let outlived = edited.filter_map(|(line, places)| {
        let is_moved = was.added.contains_key(line);
        let unwanted: Vec<_> = words(line)
            .filter(|it| is_moved || gains.get(it) < 0)
            .collect();
        let stands = |other: &&BString| {
            has_words(other, &unwanted)
                && resembles(line, other)
                && !was.added.contains_key(*other)
                && !is.removed.contains_key(*other)
        };
        unwanted.iter().find(|word| is_name(word))?;
        let [added, _] = upstream.around(&places[0], was);
        let (other, what) = (
            added.into_iter().find(stands)?,
            if is_moved { "move" } else { "removal" },
        );
        Some(format!(
            "{}: the {what} of `{line}`, now `{other}`",
            places[0].path
        ))
    });
    outlived.collect()
}

/// A line also counts as kept if it was only adapted:
/// - a line that is new in the patch has all its words in order, but for those that upstream did away with;
/// - or upstream has put a line with all its words in its place;
/// - or the patch still adds the words that it added there, however the line was wrapped or changed.
fn lost_additions(was: &Lines, is: &Lines, upstream: &Upstream) -> Vec<String> {
    let vocabulary = |side: &'_ BTreeMap<BString, Vec<Place>>| {
        side.keys()
            .flat_map(|line| words(line))
            .map(BString::from)
            .collect::<BTreeSet<_>>()
    };
    let abolished = &vocabulary(&upstream.all.removed) - &vocabulary(&upstream.all.added);
    let [gained, gains] = [was, is].map(Gains::of);
    let surplus = |line: &BString| (is.gain(line) - was.gain(line).max(0)).max(0) as usize;
    let mut fresh: Vec<&BString> = is
        .added
        .keys()
        .flat_map(|line| std::iter::repeat_n(line, surplus(line)))
        .collect();
    let mut lost = Vec::new();
    for (line, places) in &was.added {
        let kept =
            is.added.get(line).map_or(0, Vec::len) as isize + upstream.near.gain(line).max(0);
        let essential: Vec<_> = words(line)
            .filter(|word| !abolished.contains(word.as_bstr()))
            .collect();
        let adapts = |other: &&BString| {
            essential.len() * 2 > words(line).count() && has_words(other, &essential)
        };
        let is_upstream = |place| {
            let whole: Vec<_> = words(line).collect();
            let count = |lines: Vec<&BString>| {
                lines
                    .into_iter()
                    .filter(|it| *it != line && has_words(it, &whole))
                    .count()
            };
            let [added, removed] = upstream.around(place, was).map(count);
            is_name(line) && added > removed && !upstream.near.changes(line.as_bstr())[1]
        };
        let mut own = essential.iter().filter(|word| gained.get(word) > 0);
        let has_its_words =
            own.clone().next().is_some() && own.all(|word| gains.get(word) >= gained.get(word));
        // A line that was only moved or indented is owed only while the patch still removes it.
        let removals = |lines: &Lines| lines.removed.get(line).map_or(0, Vec::len) as isize;
        let owed = was.gain(line) + removals(is).min(removals(was));
        for place in places.iter().take((owed - kept).max(0) as usize) {
            match fresh.iter().position(adapts) {
                Some(index) => drop(fresh.swap_remove(index)),
                None if has_its_words || is_upstream(place) => {}
                None => lost.push(format!("{}: the line `{line}`", place.path)),
            }
        }
    }
    lost.sort();
    lost
}
