//! Holds a three-way merge against the blocks that enclose each change.
//!
//! A merge lines files up by their text alone. Where upstream has copied, moved or removed one of
//! two similar blocks, it may take one for the other, and change that with no conflict.

use bstr::ByteSlice;
use rustc_hash::{FxHashMap, FxHashSet};

use super::frame::{Change, changes};
use super::place::{is_heading, is_label};
use super::write::line_edits;
use crate::{Result, git};

/// Starts a line that stands for a change, before its indentation and its number.
const TOKEN: &str = "\u{1}\u{2}";
/// Blocks that lie deeper than this are not told apart.
const MAX_DEPTH: usize = 32;
/// A change has a twin if this many lines around its start stand twice.
const TWIN_LINES: usize = 3;

/// The first lines of the block that a change was made in, and of the one that it was merged into.
pub struct Stray {
    pub meant: String,
    pub taken: String,
}

/// The first change from `old` to `patched` that has a twin, and that a merge with `upstream` puts
/// into another block.
pub fn stray(versions: [&[u8]; 3]) -> Result<Option<Stray>> {
    let [old, upstream, patched] =
        versions.map(|text| text.lines_with_terminator().collect::<Vec<_>>());
    let twins = [&old, &upstream].map(|lines| repeated(lines));
    let has_twin = |change: &Change| {
        let around = old[change.old.start.saturating_sub(1)..].get(..TWIN_LINES);
        around.is_some_and(|lines| twins.iter().any(|twins| twins.contains(lines)))
    };
    let doubtful: Vec<_> = changes(&line_edits(&old, &patched))
        .filter(has_twin)
        .collect();
    if doubtful.is_empty() {
        return Ok(None);
    }
    let marked = with_tokens(&old, &patched, doubtful);
    let (merged, _) = git::merge_text([versions[0], versions[1], &marked], ["", ""])?;

    let mut growth = FxHashMap::<&[u8], isize>::default();
    for (lines, step) in [(&old, -1), (&upstream, 1)] {
        for line in lines {
            *growth.entry(line.trim_ascii()).or_default() += step;
        }
    }
    let growth = |line: &[u8]| growth.get(line).copied().unwrap_or_default();
    let before: FxHashMap<_, _> = scopes(&marked).collect();
    let stray = scopes(&merged).find_map(|(token, after)| {
        let before = before.get(token)?;
        let mut left = before.iter().rev().filter(|line| !after.contains(line));
        let mut entered = after.iter().rev().filter(|line| !before.contains(line));
        let (meant, taken) = (left.clone().next()?, entered.clone().next()?);
        // If upstream only edited a block's first line, the old one is gone and the other is new.
        let differ = left.any(|line| growth(line) >= 0) || entered.any(|line| growth(line) <= 0);
        differ.then(|| Stray {
            meant: meant.to_str_lossy().into(),
            taken: taken.to_str_lossy().into(),
        })
    });
    Ok(stray)
}

fn repeated<'a, 'text>(lines: &'a [&'text [u8]]) -> FxHashSet<&'a [&'text [u8]]> {
    let mut seen = FxHashSet::default();
    let runs = lines.windows(TWIN_LINES);
    runs.filter(|run| !seen.insert(*run)).collect()
}

/// `old` with a token in the place of each change, which can be found again after a merge.
fn with_tokens(old: &[&[u8]], new: &[&[u8]], changes: Vec<Change>) -> Vec<u8> {
    let (mut text, mut next) = (Vec::new(), 0);
    for (number, change) in changes.into_iter().enumerate() {
        text.extend(old[next..change.old.start].concat());
        next = change.old.end;
        let mut lines = old[change.old].iter().chain(&new[change.new]);
        let first = lines.find(|line| !line.trim_ascii().is_empty());
        let indent = " ".repeat(first.map_or(0, |line| indentation(line)));
        text.extend(format!("{TOKEN}{indent}{number}\n").bytes());
    }
    text.extend(old[next..].concat());
    text
}

/// Each token, with the first lines of the blocks around it, outermost first.
fn scopes(text: &[u8]) -> impl Iterator<Item = (&[u8], Vec<&[u8]>)> {
    let mut open: Vec<(usize, &[u8])> = Vec::new();
    text.lines().filter_map(move |line| {
        let (token, words) = (line.strip_prefix(TOKEN.as_bytes()), line.trim_ascii());
        // A label stands level with the block that it is in.
        let depth = 2 * indentation(token.unwrap_or(line)) + usize::from(is_label(words));
        let outer = open.partition_point(|(outer, _)| *outer < depth);
        if is_heading(words) && outer < MAX_DEPTH {
            open.truncate(outer);
            open.push((depth, words));
        }
        Some((
            token?,
            open[..outer].iter().map(|(_, line)| *line).collect(),
        ))
    })
}

fn indentation(line: &[u8]) -> usize {
    line.len() - line.trim_ascii_start().len()
}
