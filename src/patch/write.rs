//! Writes the difference between two trees as a git diff, with headings and full blob ids.

use std::io::Write;
use std::ops::Range;

use bstr::ByteSlice;
use rustc_hash::{FxHashMap, FxHashSet};

use super::binary;
use super::frame::{changes, frames};
use super::place::is_heading;
use crate::Result;
use crate::digest::{Digest, ObjectId};
use crate::tree::{Change, File, Mode, Tree, path};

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

type Side<'a> = (&'a [u8], Option<&'a File>);

fn section(out: &mut Vec<u8>, (old_path, old): Side<'_>, (new_path, new): Side<'_>) -> Result<()> {
    let named = |prefix: &[u8], path| path::quote(&path::join(prefix, path)).into_owned();
    let (old_name, new_name) = (named(b"a", old_path), named(b"b", new_path));
    // With no hunks, GNU patch has only this line for the names, and splits it at spaces.
    let [first, second] =
        [&old_name, &new_name].map(|name| match name.contains(' ') && !name.starts_with('"') {
            true => format!("\"{name}\""),
            false => name.clone(),
        });
    writeln!(out, "diff --git {first} {second}")?;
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

fn hunks(out: &mut Vec<u8>, old: &[u8], new: &[u8]) -> Result<()> {
    let [old, new] = [old, new].map(|text| text.lines_with_terminator().collect::<Vec<_>>());
    let (mut heading, mut searched) = ("", 0);
    // How many lines the hunks so far have added.
    let mut growth = 0_isize;
    let changes: Vec<_> = changes(&old, &new).collect();
    let mut rest = &changes[..];
    for frame in frames(&old, &changes) {
        let inside;
        (inside, rest) = rest.split_at(rest.partition_point(|change| change.old.end <= frame.end));
        let new_start = frame.start.saturating_add_signed(growth);
        for change in inside {
            growth += change.new.len() as isize - change.old.len() as isize;
        }
        let new_lines = new_start..frame.end.saturating_add_signed(growth);
        let (from, to) = (range(frame.clone()), range(new_lines));
        let mut above = old[searched..frame.start].iter();
        heading = above
            .rfind(|line| is_heading(line))
            .map_or(heading, |line| cut(line));
        searched = frame.start;
        let gap = if heading.is_empty() { "" } else { " " };
        writeln!(out, "@@ -{from} +{to} @@{gap}{heading}")?;
        let mut next = frame.start;
        for change in inside {
            lines(out, b' ', &old[next..change.old.start]);
            next = change.old.end;
            lines(out, b'-', &old[change.old.clone()]);
            lines(out, b'+', &new[change.new.clone()]);
        }
        lines(out, b' ', &old[next..frame.end]);
    }
    Ok(())
}

fn cut(heading: &[u8]) -> &str {
    let start = &heading[..heading.len().min(HEADING_BYTES)];
    let text = start.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    text.trim_ascii_end()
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
