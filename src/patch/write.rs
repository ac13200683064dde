//! Writes the difference between two trees as a git diff, with headings and full blob ids.

use std::io::Write;
use std::ops::Range;

use bstr::ByteSlice;
use rustc_hash::{FxHashMap, FxHashSet};
use similar::{Algorithm, DiffOp, DiffTag};

use super::binary;
use super::place::is_heading;
use crate::Result;
use crate::digest::{Digest, ObjectId};
use crate::tree::{Change, File, Mode, Tree, path};

pub(super) const CONTEXT: usize = 3;
/// The longest heading that git writes.
const HEADING_BYTES: usize = 80;

/// The patch, at `-p1`, that turns `old` into `new`.
pub fn diff(old: &Tree, new: &Tree) -> Result<Vec<u8>> {
    let changes = old.diff(new)?;
    let renames = crate::rename::find(&changes, |_| true)?;
    let sources: FxHashMap<_, _> = renames.iter().map(|(from, to)| (to, from)).collect();
    let renamed: FxHashSet<_> = sources.values().copied().collect();
    let mut out = Vec::new();
    for Change {
        path,
        old: before,
        new: after,
    } in changes
        .iter()
        .filter(|change| !renamed.contains(&change.path))
    {
        let is_link = |file: &File| file.mode == Mode::Symlink;
        match (before, after, sources.get(path)) {
            (_, _, Some(source)) => {
                section(&mut out, (source, old.get(source)), (path, after.as_ref()))?
            }
            (Some(before), Some(after), _) if is_link(before) != is_link(after) => {
                section(&mut out, (path, Some(before)), (path, None))?;
                section(&mut out, (path, None), (path, Some(after)))?;
            }
            _ => section(&mut out, (path, before.as_ref()), (path, after.as_ref()))?,
        }
    }
    Ok(out)
}

/// Git's test: a NUL byte near the start.
pub fn is_binary(bytes: &[u8]) -> bool {
    bytes[..bytes.len().min(8000)].contains(&0)
}

/// The edits that turn one list of lines into another.
pub fn line_edits(old: &[&[u8]], new: &[&[u8]]) -> Vec<DiffOp> {
    similar::capture_diff_slices(Algorithm::Myers, old, new)
}

type Side<'a> = (&'a [u8], Option<&'a File>);

fn section(out: &mut Vec<u8>, (old_path, old): Side<'_>, (new_path, new): Side<'_>) -> Result<()> {
    let named = |prefix: &[u8], path| path::quote(&path::join(prefix, path)).into_owned();
    let (old_name, new_name) = (named(b"a", old_path), named(b"b", new_path));
    writeln!(out, "diff --git {old_name} {new_name}")?;
    let mut same_mode = String::new();
    match (
        old.map(|file| file.mode.octal()),
        new.map(|file| file.mode.octal()),
    ) {
        (Some(old), Some(new)) if old == new => same_mode = format!(" {old}"),
        (Some(old), Some(new)) => writeln!(out, "old mode {old}\nnew mode {new}")?,
        (Some(old), None) => writeln!(out, "deleted file mode {old}")?,
        (None, new) => writeln!(out, "new file mode {}", new.unwrap_or_default())?,
    }
    if old_path != new_path {
        writeln!(
            out,
            "rename from {}\nrename to {}",
            path::quote(old_path),
            path::quote(new_path)
        )?;
    }
    let id = |file: Option<&File>| file.map_or(Ok(Digest([0; 20])), |file| file.blob.id());
    let (old_id, new_id): (ObjectId, ObjectId) = (id(old)?, id(new)?);
    if old_id == new_id {
        return Ok(());
    }
    writeln!(out, "index {old_id}..{new_id}{same_mode}")?;
    let [before, after] =
        [old, new].map(|file| file.map_or(Ok(Default::default()), |file| file.blob.bytes()));
    let (before, after) = (before?, after?);
    if is_binary(&before) || is_binary(&after) {
        writeln!(out, "GIT binary patch")?;
        binary::write_literal(out, &after)?;
        binary::write_literal(out, &before)?;
    } else if before != after {
        for (mark, name, file) in [("---", old_name, old), ("+++", new_name, new)] {
            let name = if file.is_some() { &name } else { "/dev/null" };
            writeln!(
                out,
                "{mark} {name}{}",
                if name.contains(' ') { "\t" } else { "" }
            )?;
        }
        hunks(out, &before, &after)?;
    }
    Ok(())
}

pub(super) fn hunks(out: &mut Vec<u8>, old: &[u8], new: &[u8]) -> Result<()> {
    let [old, new] = [old, new].map(|text| text.lines_with_terminator().collect::<Vec<_>>());
    let (mut heading, mut searched): (&[u8], _) = (b"", 0);
    // How many lines the hunks so far have added.
    let mut growth = 0_isize;
    for group in similar::group_diff_ops(line_edits(&old, &new), CONTEXT) {
        let start = group
            .iter()
            .find(|op| op.tag() != DiffTag::Insert)
            .map_or(0, |op| op.old_range().start);
        let old_count: usize = group.iter().map(|op| op.old_range().len()).sum();
        let new_count: usize = group.iter().map(|op| op.new_range().len()).sum();
        let new_start = start.saturating_add_signed(growth);
        growth += new_count as isize - old_count as isize;
        heading = old[searched..start]
            .iter()
            .copied()
            .rfind(|line| is_heading(line))
            .unwrap_or(heading);
        searched = start;
        write!(
            out,
            "@@ -{} +{} @@",
            range(start..start + old_count),
            range(new_start..new_start + new_count)
        )?;
        if !heading.is_empty() {
            let cut = heading[..heading.len().min(HEADING_BYTES)]
                .utf8_chunks()
                .next();
            write!(
                out,
                " {}",
                cut.map_or("", |chunk| chunk.valid()).trim_ascii_end()
            )?;
        }
        out.push(b'\n');
        for op in group {
            if op.tag() == DiffTag::Equal {
                lines(out, b' ', &old[op.old_range()]);
            } else {
                lines(out, b'-', &old[op.old_range()]);
                lines(out, b'+', &new[op.new_range()]);
            }
        }
    }
    Ok(())
}

fn range(lines: Range<usize>) -> String {
    match lines.len() {
        0 => format!("{},0", lines.start),
        1 => lines.end.to_string(),
        count => format!("{},{count}", lines.start + 1),
    }
}

fn lines(out: &mut Vec<u8>, sign: u8, lines: &[&[u8]]) {
    for line in lines {
        out.push(sign);
        out.extend_from_slice(line);
        if !line.ends_with(b"\n") {
            out.extend_from_slice(b"\n\\ No newline at end of file\n");
        }
    }
}
