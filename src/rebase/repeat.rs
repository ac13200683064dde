//! Finds a change that a merge has made although upstream had it, or had gone beyond it.
//!
//! One more `}` in a run of them can be placed at either end of the run. If upstream has the
//! patch's and an edit close by, the two sides' diffs may choose different ends, and the merge takes
//! both. Distances do not depend on that choice: each line that a right merge adds or removes
//! brings upstream's text one line closer to the patched one.

use std::ops::Range;

use bstr::ByteSlice;
use similar::{Algorithm, DiffOp};

use crate::patch::frame::{Change, changes};
use crate::patch::scope::tally;

/// Differences with this many equal lines between them are judged apart.
const GAP: usize = 10;
/// Exact distances take up to the square of this many steps, so longer texts get an estimate.
const MAX_EXACT: usize = 4000;

type Lines<'a> = &'a [&'a [u8]];

/// `old` is a file before and after a patch, and `new` is upstream's before and after the merge.
pub fn find(old: [&[u8]; 2], new: [&[u8]; 2]) -> Option<String> {
    let [[old, patched], [upstream, merged]] =
        [old, new].map(|pair| pair.map(|text| Vec::from_iter(text.lines_with_terminator())));
    let made = Vec::from_iter(changes(&upstream, &merged));
    if made.is_empty() {
        return None;
    }
    miscounted(&made, [&old, &patched, &upstream, &merged])
        .or_else(|| useless(&made, [&patched, &upstream, &merged]))
}

/// A line that the patched file has once, and that the merge brings back or doubles.
fn miscounted(made: &[Change], [old, patched, upstream, merged]: [Lines<'_>; 4]) -> Option<String> {
    let counts = [old, patched, upstream].map(|lines| tally(lines.iter()));
    made.iter().flat_map(|it| it.new.clone()).find_map(|at| {
        let line = &merged[at];
        let near = &merged[at.saturating_sub(GAP)..merged.len().min(at + GAP + 1)];
        match counts.each_ref().map(|it| it.get(line)) {
            // To a merge, both sides removed it, and one added it.
            [Some(1), Some(1), None] => Some(format!(
                "{} was moved to line {}, though upstream has removed it",
                name(line),
                at + 1
            )),
            [None, Some(1), Some(1)] if near.iter().filter(|it| *it == line).count() > 1 => {
                Some(twice(line, at, "added"))
            }
            _ => None,
        }
    })
}

/// The first of the changes `made` to `upstream` that brings it no closer to `patched`.
fn useless(made: &[Change], [patched, upstream, merged]: [Lines<'_>; 3]) -> Option<String> {
    let wanted = Vec::from_iter(changes(upstream, patched));
    stretches(made.iter().chain(&wanted)).find_map(|stretch| {
        let own = Some(within(made, &stretch)).filter(|own| !own.is_empty())?;
        let near = [made, &wanted].map(|changes| image(changes, &stretch));
        let (from, to) = (&upstream[stretch], &patched[near[1].clone()]);
        let left = distance(&merged[near[0].clone()], to);
        let steps: usize = own.iter().map(|it| it.old.len() + it.new.len()).sum();
        if distance(from, to) == left + steps {
            return None;
        }
        parts(own, upstream, merged).find_map(|(added, removed, done)| {
            let line = merged[added.clone()].first().or(removed.first())?;
            let undone = |all: Range<usize>| {
                [
                    &merged[all.start..added.start],
                    removed,
                    &merged[added.end..all.end],
                ]
                .concat()
            };
            // The stretch alone can mislead, if it was lined up with a similar block.
            let is_useless = distance(&undone(near[0].clone()), to) <= left
                && distance(&undone(0..merged.len()), patched) <= distance(merged, patched);
            is_useless.then(|| twice(line, added.start, done))
        })
    })
}

/// The parts of `changes` that upstream may have: the lines that each has in `merged`, those that it
/// removes, and a word for that. Not every line is one, since a long change shares some with its
/// surroundings by chance.
fn parts<'a>(
    changes: &'a [Change],
    upstream: Lines<'a>,
    merged: Lines<'a>,
) -> impl Iterator<Item = (Range<usize>, Lines<'a>, &'static str)> {
    let each = changes.iter().flat_map(move |Change { old, new }| {
        let added = with_ends(merged, new).map(|lines| (lines, &[][..], "added"));
        let removed = with_ends(upstream, old).map(move |lines| {
            let at = if lines.start == old.start {
                new.start
            } else {
                new.end
            };
            (at..at, &upstream[lines], "removed")
        });
        added.chain(removed)
    });
    let all = changes.first().zip(changes.last()).map(|(first, last)| {
        let removed = &upstream[first.old.start..last.old.end];
        (first.new.start..last.new.end, removed, "changed")
    });
    each.chain(all)
}

/// `range`, and its first and last line if the one next to that, outside it, is the same.
fn with_ends(lines: Lines<'_>, range: &Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
    let Range { start, end } = *range;
    let continues = |at: usize| start < end && at > 0 && lines.get(at) == Some(&lines[at - 1]);
    let first = continues(start).then(|| start..start + 1);
    let last = continues(end).then(|| end - 1..end);
    [Some(start..end), first, last].into_iter().flatten()
}

fn twice(line: &[u8], at: usize, done: &str) -> String {
    let (line, number) = (name(line), at + 1);
    format!("{line} was {done} at line {number}, though upstream seems to have {done} it close by")
}

fn name(line: &[u8]) -> String {
    match line.trim_ascii() {
        b"" => "a blank line".into(),
        text => format!("`{:.80}`", text.to_str_lossy()),
    }
}

/// The old lines of `changes`, joined where they are close.
fn stretches<'a>(changes: impl Iterator<Item = &'a Change>) -> impl Iterator<Item = Range<usize>> {
    let mut ranges = Vec::from_iter(changes.map(|change| change.old.clone()));
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let is_close = next.start < last.end + GAP;
        if is_close {
            last.end = last.end.max(next.end);
        }
        is_close
    });
    ranges.into_iter()
}

fn within<'a>(changes: &'a [Change], stretch: &Range<usize>) -> &'a [Change] {
    let first = changes.partition_point(|it| it.old.start < stretch.start);
    &changes[first..changes.partition_point(|it| it.old.start <= stretch.end)]
}

/// The lines that `changes` turn `stretch` into.
fn image(changes: &[Change], stretch: &Range<usize>) -> Range<usize> {
    let shifted = |line: usize, passed: usize| match changes[..passed].last() {
        Some(last) => line - last.old.end + last.new.end,
        None => line,
    };
    let before = changes.partition_point(|it| it.old.start < stretch.start);
    let through = before + within(changes, stretch).len();
    shifted(stretch.start, before)..shifted(stretch.end, through)
}

/// The fewest lines to remove and add, to turn one text into the other.
fn distance(old: Lines<'_>, new: Lines<'_>) -> usize {
    let algorithm = match old.len() + new.len() {
        ..=MAX_EXACT => Algorithm::RawMyers,
        _ => Algorithm::Myers,
    };
    let edits = similar::capture_diff_slices(algorithm, old, new);
    let edits = edits
        .iter()
        .filter(|it| !matches!(it, DiffOp::Equal { .. }));
    edits
        .map(|it| it.old_range().len() + it.new_range().len())
        .sum()
}
