//! Holds a three-way merge against the rules of placement.
//!
//! A merge knows no headings. Where upstream has copied a function, it may take the copy for the
//! original, and change that with no conflict.

use bstr::ByteSlice;
use similar::DiffTag;

use super::hunk::Sides;
use super::place::{Search, Spot, Trail};
use super::{Diff, PatchText, write};
use crate::Result;

/// Where in `merged` a hunk from `old` to `patched` lands in lines that the merge left as `upstream`
/// has them. The line is counted from zero.
pub fn passed_over(
    path: &[u8],
    [old, upstream, patched]: [&[u8]; 3],
    merged: &[u8],
) -> Result<Option<usize>> {
    let mut text = b"--- f\n+++ f\n".to_vec();
    write::hunks(&mut text, old, patched)?;
    let diff = Diff::parse(PatchText::new(text), 0)?;
    let [before, after] =
        [upstream, merged].map(|text| text.lines_with_terminator().collect::<Vec<_>>());
    let mut kept = write::line_edits(&before, &after);
    kept.retain(|edit| edit.tag() == DiffTag::Equal);

    let (trail, mut sides, mut offset) = (Trail::default(), Sides::default(), 0);
    for hunk in diff.sections.iter().flat_map(|section| &section.hunks) {
        trail.check_effort(path)?;
        hunk.render(diff.text.bytes(), None, &mut sides);
        let search = Search {
            file: upstream,
            trail: &trail,
            from: Spot::default(),
            expected: hunk.stated.saturating_add_signed(offset),
            hunk,
            sides: &sides,
            heading: &diff.text.bytes()[hunk.heading.clone()],
            is_original: &|| Some(false),
        };
        let Ok(Spot { line, .. }) = search.run() else {
            continue;
        };
        offset = line as isize - hunk.stated as isize;
        // A change that only borders on the hunk may be its own, told another way.
        let above = kept[..kept.partition_point(|run| run.old_range().start < line)].last();
        if let Some(run) = above.filter(|run| line + hunk.old_count < run.old_range().end) {
            let first_change = line + hunk.leading - run.old_range().start;
            return Ok(Some(run.new_range().start + first_change));
        }
    }
    Ok(None)
}
