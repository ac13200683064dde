//! Holds a patch that was merged, or applied to another file, against the blocks around its changes.
//!
//! A merge lines files up by their text alone. Where one of two similar blocks was copied, moved or
//! removed, it may take one for the other, and change that with no conflict.

use std::collections::VecDeque;
use std::fmt;

use bstr::ByteSlice;
use rustc_hash::{FxHashMap, FxHashSet};

use super::frame::changes;
use super::place::{is_heading, is_label};
use super::write::line_edits;

/// Blocks that lie deeper than this are not told apart.
const MAX_DEPTH: usize = 32;
/// A change has a twin if a run of this many lines, with its first among them, stands twice.
const TWIN_LINES: usize = 3;

type Lines<'a> = Vec<&'a [u8]>;

/// The first lines of the block that a change was made in, and of the one that it is in now.
pub struct Stray {
    meant: String,
    taken: String,
}

impl fmt::Display for Stray {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { meant, taken } = self;
        write!(
            f,
            "a change went from `{meant:.80}` to similar lines in `{taken:.80}`"
        )
    }
}

/// `old` is a file before and after a patch, and `new` another version of that pair. Finds a change that
/// has a twin, and is in another block now.
pub fn stray(old: [&[u8]; 2], new: [&[u8]; 2]) -> Option<Stray> {
    let [old, new] =
        [old, new].map(|pair| pair.map(|text| text.lines_with_terminator().collect::<Lines<'_>>()));
    let (before, after) = (scoped_changes(&old), scoped_changes(&new));
    let [had, has] =
        [&before, &after].map(|changes| changes.iter().map(Scoped::key).collect::<FxHashSet<_>>());
    let mut arrivals = FxHashMap::<_, VecDeque<_>>::default();
    for change in after.iter().filter(|change| !had.contains(&change.key())) {
        arrivals.entry(&change.text).or_default().push_back(change);
    }
    let departures = before.iter().filter(|change| !has.contains(&change.key()));
    let moves =
        departures.filter_map(|from| Some((from, arrivals.get_mut(&from.text)?.pop_front()?)));
    let moves: Vec<_> = moves.collect();
    if moves.is_empty() {
        return None;
    }

    let twins = [&old[0], &new[0]].map(|lines| repeated(lines));
    let mut growth = FxHashMap::<&[u8], isize>::default();
    for (lines, step) in [(&old[0], -1), (&new[0], 1)] {
        for line in lines {
            *growth.entry(line.trim_ascii()).or_default() += step;
        }
    }
    moves.into_iter().find_map(|(from, to)| {
        let runs = old[0][from.line.saturating_sub(TWIN_LINES - 1)..].windows(TWIN_LINES);
        let mut around = runs.take(TWIN_LINES);
        let has_twin = around.any(|run| twins.iter().any(|twins| twins.contains(run)));
        let mut left = from
            .blocks
            .iter()
            .rev()
            .filter(|line| !to.blocks.contains(line));
        let mut entered = to
            .blocks
            .iter()
            .rev()
            .filter(|line| !from.blocks.contains(line));
        let (meant, taken) = (left.clone().next()?, entered.clone().next()?);
        // If a block's first line was only edited, the old one is gone and the other is new.
        let differ = left.any(|line| growth[line] >= 0) || entered.any(|line| growth[line] <= 0);
        (has_twin && differ).then(|| Stray {
            meant: meant.to_str_lossy().into(),
            taken: taken.to_str_lossy().into(),
        })
    })
}

struct Scoped<'a> {
    line: usize,
    /// The lines that it removes, and those that it adds.
    text: [&'a [&'a [u8]]; 2],
    /// The first lines of the blocks around it, outermost first.
    blocks: Lines<'a>,
}

impl Scoped<'_> {
    fn key(&self) -> ([&[&[u8]]; 2], &[&[u8]]) {
        (self.text, &self.blocks)
    }
}

fn scoped_changes<'a>([old, new]: &'a [Lines<'a>; 2]) -> Vec<Scoped<'a>> {
    let (mut open, mut next) = (Vec::<(usize, &[u8])>::new(), 0);
    let outside =
        |open: &[(usize, &[u8])], line| open.partition_point(|(outer, _)| *outer < depth(line));
    let mut found = Vec::new();
    for change in changes(&line_edits(old, new)) {
        for line in &old[next..change.old.start] {
            let outer = outside(&open, line);
            if is_heading(line.trim_ascii()) && outer < MAX_DEPTH {
                open.truncate(outer);
                open.push((depth(line), line.trim_ascii()));
            }
        }
        next = change.old.start;
        let text = [&old[change.old], &new[change.new]];
        let first = text
            .into_iter()
            .flatten()
            .find(|line| !line.trim_ascii().is_empty());
        let blocks = &open[..first.map_or(0, |line| outside(&open, line))];
        found.push(Scoped {
            line: next,
            text,
            blocks: blocks.iter().map(|(_, line)| *line).collect(),
        });
    }
    found
}

/// A label is indented like the block that it is in, and so counts as half a step deeper.
fn depth(line: &[u8]) -> usize {
    let words = line.trim_ascii_start();
    2 * (line.len() - words.len()) + usize::from(is_label(words))
}

fn repeated<'a, 'text>(lines: &'a [&'text [u8]]) -> FxHashSet<&'a [&'text [u8]]> {
    let mut seen = FxHashSet::default();
    let runs = lines.windows(TWIN_LINES);
    runs.filter(|run| !seen.insert(*run)).collect()
}
