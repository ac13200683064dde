//! Holds a patch that was merged, or applied to another file, against the blocks around its changes.
//!
//! A merge lines files up by their text alone. Where one of two similar blocks was copied, moved or
//! removed, it may take one for the other, and change that with no conflict.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;

use bstr::ByteSlice;
use rustc_hash::{FxHashMap, FxHashSet};

use super::blocks::Blocks;
use super::frame::changes;

/// A change is known by runs of this many lines, with its first among them.
const RUN: usize = 3;

type Lines<'a> = &'a [&'a [u8]];
/// A file before and after the patch.
type Pair<'a> = [Lines<'a>; 2];

/// A change that is not in its own block. Each block is named by its first line.
pub enum Stray {
    Moved { meant: String, taken: String },
    Dropped { meant: String },
}

impl fmt::Display for Stray {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Moved { meant, taken } => write!(
                f,
                "a change went from `{meant:.80}` to similar lines in `{taken:.80}`"
            ),
            Self::Dropped { meant } => write!(
                f,
                "a change in `{meant:.80}` was dropped, since similar lines elsewhere have it"
            ),
        }
    }
}

/// How a patch came to be in another version of its file.
#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    /// It may follow code that moved to another block, if that code has no twin.
    Merged,
    /// It may not: a hunk takes a copy for the original once that has changed.
    Applied,
}

/// `old` is a file before and after a patch, and `new` another version of that pair.
pub fn stray(old: [&[u8]; 2], new: [&[u8]; 2], way: Way) -> Option<Stray> {
    let pairs =
        [old, new].map(|pair| pair.map(|text| text.lines_with_terminator().collect::<Vec<_>>()));
    let [old, new] = pairs
        .each_ref()
        .map(|pair| pair.each_ref().map(Vec::as_slice));
    let (before, after) = (scoped_changes(old), scoped_changes(new));
    let mut arrivals = FxHashMap::<_, VecDeque<_>>::default();
    for change in surplus(&after, &before) {
        arrivals.entry(change.text).or_default().push_back(change);
    }
    let (mut moves, mut gone) = (Vec::new(), Vec::new());
    for from in surplus(&before, &after) {
        match arrivals.get_mut(&from.text).and_then(VecDeque::pop_front) {
            Some(to) => moves.push((from, to)),
            None => gone.push(from),
        }
    }
    if moves.is_empty() && gone.is_empty() {
        return None;
    }
    let counts = [old[0], new[0]].map(|lines| tally(lines.windows(RUN)));
    let count = |run: Lines<'_>| {
        counts
            .each_ref()
            .map(|counts| counts.get(run).copied().unwrap_or(0))
    };
    moves.retain(|(from, _)| {
        let has_twin = |run| count(run).iter().any(|n| *n > 1);
        way == Way::Applied || runs(old[0], from.places[0]).any(has_twin)
    });
    gone.retain(|from| {
        runs(old[1], from.places[1])
            .map(count)
            .any(|[was, is]| is > was)
    });
    moved(&moves, [old[0], new[0]]).or_else(|| dropped(&gone, old, new[1]))
}

/// `moves` have other blocks around them in the second of `files` than in the first.
fn moved(moves: &[(&Scoped<'_>, &Scoped<'_>)], files: Pair<'_>) -> Option<Stray> {
    let [was, is] = files.map(|lines| tally(lines.iter().map(|line| line.trim_ascii())));
    moves.iter().find_map(|(from, to)| {
        let (left, entered) = (from.blocks_beyond(to), to.blocks_beyond(from));
        let (meant, taken) = (text(left.last()?), text(entered.last()?));
        // If a block's first line was only edited, the old one is gone and the other is new.
        let differ = left.iter().any(|line| is.get(line) >= was.get(line))
            || entered.iter().any(|line| is.get(line) <= was.get(line));
        differ.then_some(Stray::Moved { meant, taken })
    })
}

/// The new file had each of `gone` already. That is not so in a block that still has the old lines.
fn dropped(gone: &[&Scoped<'_>], old: Pair<'_>, result: Lines<'_>) -> Option<Stray> {
    let wanted: FxHashSet<_> = gone
        .iter()
        .flat_map(|change| runs(old[0], change.places[0]))
        .collect();
    // Each wanted run with its blocks, by the number of its first line.
    let places = [old[0], old[1], result].map(|lines| {
        let mut blocks = Blocks::new(lines);
        let found = lines
            .windows(RUN)
            .enumerate()
            .filter(|(_, run)| wanted.contains(run));
        let found = found.map(|(at, run)| (at, (run, blocks.around(at + 1, run[1]))));
        found.collect::<BTreeMap<_, _>>()
    });
    let [before, patched, now] = places.each_ref().map(|places| tally(places.values()));
    gone.iter().find_map(|change| {
        let start = change.places[0];
        let own = places[0].range(start.saturating_sub(RUN - 1)..=start);
        let broken = own
            .map(|(_, run)| run)
            .filter(|run| patched.get(run) < before.get(run));
        let (back, away): (Vec<_>, Vec<_>) =
            broken.partition(|run| now.get(run) >= before.get(run));
        // Braces and blank lines alone come back by chance.
        let has_words = |line: &&[u8]| line.iter().any(u8::is_ascii_alphanumeric);
        let is_undone = back
            .iter()
            .any(|(run, _)| away.is_empty() || run.iter().all(has_words));
        let meant = text(change.blocks.last()?);
        is_undone.then_some(Stray::Dropped { meant })
    })
}

struct Scoped<'a> {
    /// Where it starts, before and after.
    places: [usize; 2],
    /// The lines that it removes, and those that it adds.
    text: Pair<'a>,
    blocks: Vec<&'a [u8]>,
}

impl<'a> Scoped<'a> {
    fn key(&self) -> (Pair<'a>, Lines<'_>) {
        (self.text, &self.blocks)
    }

    fn blocks_beyond(&self, other: &Scoped<'_>) -> Vec<&'a [u8]> {
        let blocks = self.blocks.iter().copied();
        blocks.filter(|line| !other.blocks.contains(line)).collect()
    }
}

fn scoped_changes([old, new]: Pair<'_>) -> Vec<Scoped<'_>> {
    let mut blocks = Blocks::new(old);
    let scoped = changes(old, new).map(|change| {
        let places = [change.old.start, change.new.start];
        let text = [&old[change.old], &new[change.new]];
        let mut lines = text.into_iter().flatten().copied();
        let first = lines.find(|line| !line.trim_ascii().is_empty());
        let blocks = blocks.around(places[0], first.unwrap_or_default());
        Scoped {
            places,
            text,
            blocks,
        }
    });
    scoped.collect()
}

/// Those of `changes` that are left when each of `others` takes one away that is just like it.
fn surplus<'a, 'text>(
    changes: &'a [Scoped<'text>],
    others: &'a [Scoped<'text>],
) -> impl Iterator<Item = &'a Scoped<'text>> {
    let mut counts = tally(others.iter().map(Scoped::key));
    changes.iter().filter(move |change| {
        let count = counts.get_mut(&change.key()).filter(|count| **count > 0);
        count.map(|count| *count -= 1).is_none()
    })
}

fn runs(lines: Lines<'_>, place: usize) -> impl Iterator<Item = Lines<'_>> {
    lines[place.saturating_sub(RUN - 1)..]
        .windows(RUN)
        .take(RUN)
}

pub(crate) fn tally<T: std::hash::Hash + Eq>(
    items: impl Iterator<Item = T>,
) -> FxHashMap<T, usize> {
    let mut counts = FxHashMap::default();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}

fn text(line: &[u8]) -> String {
    line.to_str_lossy().into()
}
