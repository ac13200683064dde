//! Says why a hunk was refused, and shows the places.

use bstr::ByteSlice;
use rustc_hash::FxHashMap;
use similar::{Algorithm, ChangeTag};

use super::BOM;
use super::place::{Refusal, Search, Spot, heading_above};
use crate::Error;

const MAX_PLACES: usize = 8;
const MAX_SHOWN_LINES: usize = 40;

pub fn refusal(search: &Search<'_, '_>, refusal: &Refusal, label: &str) -> Error {
    let expected = search.expected + 1;
    match refusal {
        Refusal::AlreadyApplied(spot) => Error::patch(format!("{label} is already applied"))
            .with_detail(format!("its new lines stand at {}", place(search, *spot)))
            .hint("if the base has this change now, `lfpatch rebase` drops it; or leave the patch out"),
        Refusal::Ambiguous(spots) => {
            let places = spots.iter().take(MAX_PLACES).map(|spot| place(search, *spot));
            Error::patch(format!("{label} is ambiguous: it matches in {} places, and not at line {expected}", spots.len()))
                .with_detail(places.collect::<Vec<_>>().join("\n"))
                .hint("put the right line number in the hunk's @@ line; `import --as-quilt` takes the nearest place")
        }
        Refusal::Elsewhere { found, heading } => Error::patch(format!("{label} matches only under another heading than the one it names"))
            .with_detail(format!("it names `{}`, at line {}\nit matches at {}", search.heading.as_bstr(), heading.line + 1, place(search, *found)))
            .hint("if that place is right, put its line number in the hunk's @@ line; `import --as-quilt` takes it"),
        Refusal::OtherFunction(found) => Error::patch(format!("{label} matches only in another function or type than the one it names"))
            .with_detail(format!("it names `{}`, which is gone\nit matches at {}", search.heading.as_bstr(), place(search, *found)))
            .hint("if it was only renamed, put its new first line in the hunk's @@ line; `import --as-quilt` takes it"),
        Refusal::Unanchored => Error::patch(format!("{label} has no context, and its line number is for another version of the file"))
            .hint("make the patch again with context (without -U0); `import --as-quilt` goes by the line number"),
        Refusal::NoMatch => no_match(search, label),
    }
}

fn place(search: &Search<'_, '_>, spot: Spot) -> String {
    let offset = spot.line as isize - search.hunk.stated as isize;
    let heading = heading_above(search.file, spot.byte)
        .map(|heading| format!(", under `{:.100}`", heading.to_str_lossy()));
    format!(
        "line {} (offset {offset:+}){}",
        spot.line + 1,
        heading.unwrap_or_default()
    )
}

fn no_match(search: &Search<'_, '_>, label: &str) -> Error {
    let (file, old) = (search.file, &search.sides.old[..]);
    let mismatch = |why: &str| Error::patch(format!("{label} does not match: {why}"));
    let as_lf = |text: &[u8]| text.replace("\r\n", "\n");
    if search.hunk.missing > 0
        && file.contains_str(&old[..old.len().saturating_sub(search.hunk.missing)])
    {
        return Error::patch(format!(
            "the patch is truncated: it ends in the trailing context of {label}"
        ))
        .hint("get a complete copy of the patch");
    }
    if file
        .strip_prefix(BOM)
        .is_some_and(|rest| rest.starts_with(old))
        || old
            .strip_prefix(BOM)
            .is_some_and(|rest| file.starts_with(rest))
    {
        return mismatch("line 1 differs by a byte order mark (BOM)")
            .hint("remove the BOM, or make the patch again from this file");
    }
    if old.is_empty() {
        return mismatch(&format!("the file has no line {}", search.expected));
    }
    if !file.contains_str(old) && as_lf(file).contains_str(as_lf(old)) {
        let (ours, theirs) = if old.contains_str("\r\n") {
            ("LF", "CRLF")
        } else {
            ("CRLF", "LF")
        };
        return mismatch(&format!("line endings differ: the file has {ours} and the patch {theirs}"))
            .hint("check the base out without converting line endings (git's core.autocrlf), or make the patch again");
    }
    let bare = |text: &[u8]| bstr::join("\n", text.lines().map(<[u8]>::trim_ascii));
    let error = match file[search.from.byte..].contains_str(old) {
        true if search.tied_to_start() => {
            mismatch("its short context ties it to the start of the file")
        }
        true if search.tied_to_end() => {
            mismatch("its short context ties it to the end of the file")
        }
        false if file.contains_str(old) => {
            mismatch("its lines stand only before the end of the previous hunk")
        }
        false if bare(file).contains_str(bare(old)) => {
            mismatch("only whitespace at the start or end of lines differs")
        }
        _ => Error::patch(format!(
            "{label} does not match at line {}, or anywhere else",
            search.expected + 1
        )),
    };
    error.with_detail(nearest_text(search)).hint("if the base moved, `lfpatch rebase --onto BASE` merges the patch; if it leans on a patch that is left out, `lfpatch check` names that")
}

/// The stretch of the file that shares most lines with the hunk, compared with it.
fn nearest_text(search: &Search<'_, '_>) -> String {
    let file: Vec<&[u8]> = search.file.lines_with_terminator().collect();
    let old: Vec<&[u8]> = search
        .sides
        .old
        .lines_with_terminator()
        .take(MAX_SHOWN_LINES)
        .collect();
    let mut rows: FxHashMap<&[u8], Vec<usize>> = FxHashMap::default();
    for (row, line) in old.iter().enumerate() {
        rows.entry(line.trim_ascii()).or_default().push(row);
    }
    let mut votes = vec![0_usize; file.len()];
    for (number, line) in file.iter().enumerate() {
        for row in rows.get(line.trim_ascii()).into_iter().flatten() {
            votes[number.saturating_sub(*row)] += 1;
        }
    }
    let Some(start) = (0..file.len()).max_by_key(|&start| {
        (
            votes[start],
            std::cmp::Reverse(start.abs_diff(search.expected)),
        )
    }) else {
        return "the file is empty".into();
    };
    let found = &file[start..file.len().min(start + old.len())];
    let mut text = format!(
        "nearest text, at line {} (- the patch expects, + the file has):\n",
        start + 1
    );
    for change in similar::capture_diff_slices(Algorithm::Myers, &old, found)
        .iter()
        .flat_map(|op| op.iter_changes(&old, found))
    {
        let number = change
            .new_index()
            .map(|index| (start + index + 1).to_string())
            .unwrap_or_default();
        let line = change.value();
        let end = if line.ends_with(b"\n") || change.tag() == ChangeTag::Equal {
            ""
        } else {
            " (no newline)"
        };
        text += &format!(
            "{number:>6} {}{:.200}{end}\n",
            change.tag(),
            line.trim_ascii_end().to_str_lossy()
        );
    }
    text
}
