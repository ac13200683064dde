//! Compares what a patch did before a rebase with what it does after: nothing may go missing.
//!
//! Lines are counted, without their indentation, over all the files concerned. So code may move
//! within a patch, and a line that upstream has now counts as kept.

use std::collections::{BTreeMap, BTreeSet};

use bstr::{BString, ByteSlice};

use super::merge::Renames;
use crate::Result;
use crate::patch::frame;
use crate::patch::write::is_binary;
use crate::tree::{Change, File, Mode, Tree, id_of};

/// A tree before a patch and after it.
#[derive(Clone, Copy)]
pub struct Effect<'a> {
    pub before: &'a Tree,
    pub after: &'a Tree,
}

/// Lines that were added and removed, each with the path of every occurrence.
#[derive(Default)]
struct Lines {
    added: BTreeMap<BString, Vec<BString>>,
    removed: BTreeMap<BString, Vec<BString>>,
}

impl Lines {
    fn count(&mut self, path: &BString, old: Option<&File>, new: Option<&File>) -> Result<()> {
        let [old, new] =
            [old, new].map(|file| file.map_or(Ok(Default::default()), |file| file.blob.bytes()));
        let (old, new) = (old?, new?);
        if is_binary(&old) || is_binary(&new) {
            return Ok(());
        }
        let [old, new] = [&old, &new].map(|text| text.lines().collect::<Vec<_>>());
        for change in frame::changes(&old, &new) {
            for (lines, side) in [
                (&old[change.old], &mut self.removed),
                (&new[change.new], &mut self.added),
            ] {
                for line in lines
                    .iter()
                    .map(|line| line.trim_ascii())
                    .filter(|line| !line.is_empty())
                {
                    side.entry(line.into()).or_default().push(path.clone());
                }
            }
        }
        Ok(())
    }

    fn of(changes: &[Change]) -> Result<Self> {
        let mut lines = Self::default();
        changes.iter().try_for_each(|change| {
            lines.count(&change.path, change.old.as_ref(), change.new.as_ref())
        })?;
        Ok(lines)
    }

    /// How many more of `line` there are afterwards.
    fn gain(&self, line: &BString) -> isize {
        let count =
            |side: &BTreeMap<BString, Vec<BString>>| side.get(line).map_or(0, Vec::len) as isize;
        count(&self.added) - count(&self.removed)
    }
}

/// All that the `old` patch did and that neither the `new` patch nor upstream does, in words.
pub fn losses(
    old: Effect<'_>,
    new: Effect<'_>,
    renames: &Renames,
    switches: &[&str],
) -> Result<Vec<String>> {
    let (old_changes, new_changes) = (old.before.diff(old.after)?, new.before.diff(new.after)?);
    let now = |path: &BString| {
        renames
            .get(path)
            .filter(|_| new.before.get(path).is_none())
            .unwrap_or(path)
            .clone()
    };
    let mut upstream = Lines::default();
    for Change { path, old, .. } in &old_changes {
        upstream.count(path, old.as_ref(), new.before.get(now(path)))?;
    }
    let (was, is) = (Lines::of(&old_changes)?, Lines::of(&new_changes)?);
    let mut lost = Vec::new();
    let mentions = |lines: &Lines, name: &str| {
        lines
            .added
            .keys()
            .any(|line| words(line).any(|word| word == name.as_bytes()))
    };
    let dropped = switches
        .iter()
        .filter(|name| mentions(&was, name) && !mentions(&is, name) && !mentions(&upstream, name));
    lost.extend(dropped.map(|name| format!("the switch {name}")));
    for change in &old_changes {
        lost.extend(file_loss(
            change,
            new.after.get(now(&change.path)),
            &new_changes,
        )?);
    }
    lost.extend(lost_additions(&was, &is, &upstream));
    for (line, paths) in &was.removed {
        let undone =
            was.gain(line) < 0 && is.gain(line) + upstream.gain(line).min(0) > was.gain(line);
        if undone
            && paths
                .iter()
                .any(|path| has_line(new.after.get(now(path)), line))
        {
            lost.push(format!("{}: the removal of `{line}`", paths[0]));
        }
    }
    Ok(lost)
}

fn has_line(file: Option<&File>, wanted: &[u8]) -> bool {
    file.and_then(|file| file.blob.bytes().ok())
        .is_some_and(|text| text.lines().any(|line| line.trim_ascii() == wanted))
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

/// A line also counts as kept if it was only adapted: a line that is new in the patch has all its
/// words and signs in order, apart from those that upstream did away with.
fn lost_additions(was: &Lines, is: &Lines, upstream: &Lines) -> Vec<String> {
    let vocabulary = |side: &'_ BTreeMap<BString, Vec<BString>>| {
        side.keys()
            .flat_map(|line| words(line))
            .map(BString::from)
            .collect::<BTreeSet<_>>()
    };
    let abolished = &vocabulary(&upstream.removed) - &vocabulary(&upstream.added);
    let surplus = |line: &BString| (is.gain(line) - was.gain(line).max(0)).max(0) as usize;
    let mut fresh: Vec<&BString> = is
        .added
        .keys()
        .flat_map(|line| std::iter::repeat_n(line, surplus(line)))
        .collect();
    let mut lost = Vec::new();
    for (line, paths) in &was.added {
        let kept = is.added.get(line).map_or(0, Vec::len) as isize + upstream.gain(line).max(0);
        let essential: Vec<_> = words(line)
            .filter(|word| !abolished.contains(word.as_bstr()))
            .collect();
        let adapts = |other: &&BString| {
            let mut others = words(other);
            essential.len() * 2 > words(line).count()
                && essential
                    .iter()
                    .all(|word| others.any(|other| other == *word))
        };
        // A line that was only moved or indented is owed only while the patch still removes it.
        let removals = |lines: &Lines| lines.removed.get(line).map_or(0, Vec::len) as isize;
        let owed = was.gain(line) + removals(is).min(removals(was));
        for path in paths.iter().take((owed - kept).max(0) as usize) {
            match fresh.iter().position(adapts) {
                Some(index) => drop(fresh.swap_remove(index)),
                None => lost.push(format!("{path}: the line `{line}`")),
            }
        }
    }
    lost.sort();
    lost
}

/// Identifiers and numbers whole, and every other visible character alone.
fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    let in_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii();
    line.chunk_by(move |a, b| in_word(a) && in_word(b))
        .filter(|word| !word[0].is_ascii_whitespace())
}
