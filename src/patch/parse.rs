//! Reads unified diffs strictly: any line that might be a lost change is an error.

use std::fmt::Display;

use bstr::{BString, ByteSlice};

use super::hunk::{Hunk, take_line};
use super::names::{self, Side};
use super::prose::{foreign_format, is_binary_note, is_boundary, is_diffstat_total};
use super::{Action, Payload, Section, header, is_conflict_marker};
use crate::tree::Mode;
use crate::{Error, Result};

/// The most blank context lines that an editor can have trimmed off a patch's end.
const MAX_MISSING: usize = 3;

/// Also returns the refusal of a diff that a mail only quotes, if there is one.
pub fn sections(text: &[u8], strip: usize) -> Result<(Vec<Section>, Result<()>)> {
    if text.starts_with(b"\xff\xfe") || text.starts_with(b"\xfe\xff") {
        return Err(Error::patch("it is saved as UTF-16").hint(
            "make it again with `git diff --output=FILE`; PowerShell's `>` changes the encoding",
        ));
    }
    if !text.contains(&b'\n') && text.contains_str("\r@@ -") {
        return Err(
            Error::patch("its lines end in a bare CR").hint("save it with LF or CRLF line endings")
        );
    }
    let mut parser = Parser {
        text,
        rest: text,
        strip,
        mail: 0,
    };
    let mut sections = Vec::new();
    // Where the lines start that belong to the next section, like `Index:` and `diff -u`.
    let mut lead = None;
    let (mut mail, mut quote) = (Mail::default(), Ok(()));
    while let Some(line) = parser.peek() {
        let (start, here) = (parser.offset(), parser);
        let mut section = if line.starts_with(b"diff --git ") {
            parser.git_section()?
        } else if parser.at_file_header() {
            parser.plain_section()?
        } else if is_binary_note(line) {
            parser.binary_note()
        } else {
            let leads = line.starts_with(b"Index: ")
                || line.starts_with(b"diff -")
                || (lead.is_some() && (line.starts_with(b"====") || line.starts_with(b"index ")));
            lead = leads.then(|| lead.unwrap_or(start));
            parser.skip_prose()?;
            mail.prose(line);
            continue;
        };
        section.span = lead.take().unwrap_or(start)..parser.offset();
        quote = quote.and_then(|()| mail.section(here, section.git));
        sections.push(section);
    }
    if sections.is_empty() && (text.contains(&0) || text.starts_with(b"BZh")) {
        return Err(Error::patch("it is compressed, or is not text").hint("unpack it first"));
    }
    Ok((sections, quote))
}

/// Tells when a diff in a mail turns out to be a part of the commit's message. `git am` and quilt
/// apply such a diff, and the commit does not have it, so neither reading is safe.
#[derive(Default)]
struct Mail<'a> {
    /// False outside a mail, and from the start of another patch in the same file.
    is_open: bool,
    has_subject: bool,
    /// A `---` line has come, which as a rule ends the message.
    has_rule: bool,
    /// The first diff, and whether it has git's headers.
    diff: Option<(Parser<'a>, bool)>,
    /// A diffstat has followed that diff.
    is_quote: bool,
}

impl<'a> Mail<'a> {
    fn prose(&mut self, line: &[u8]) {
        if header::starts_mail(line) {
            *self = Self {
                is_open: true,
                ..Self::default()
            };
        } else if line.starts_with(b"Subject:") || line.starts_with(b"Description:") {
            self.is_open &= !(self.has_subject && self.diff.is_some());
            self.has_subject = true;
        } else if self.diff.is_some() {
            self.is_quote |= is_diffstat_total(line);
        } else {
            self.has_rule |= line.trim_ascii_end() == b"---";
        }
    }

    fn section(&mut self, start: Parser<'a>, git: bool) -> Result<()> {
        let (first, first_git) = *self.diff.get_or_insert((start, git));
        // With no diffstat, only git's headers show where the commit's own changes start.
        if self.is_open && (self.is_quote || (git && !first_git && !self.has_rule)) {
            return Err(first
                .error("the commit's message quotes a diff, which is no part of the commit")
                .hint("indent the quoted lines by a space; if they are meant to apply, move them below the commit's changes"));
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Parser<'a> {
    text: &'a [u8],
    rest: &'a [u8],
    strip: usize,
    mail: usize,
}

impl<'a> Parser<'a> {
    fn offset(&self) -> usize {
        self.text.len() - self.rest.len()
    }

    fn peek(&self) -> Option<&'a [u8]> {
        take_line(&mut { self.rest })
    }

    fn take(&mut self) -> &'a [u8] {
        take_line(&mut self.rest).unwrap_or_default()
    }

    fn after_this_line(&self) -> &'a [u8] {
        let mut rest = self.rest;
        take_line(&mut rest);
        rest
    }

    fn at_file_header(&self) -> bool {
        self.rest.starts_with(b"--- ") && self.after_this_line().starts_with(b"+++ ")
    }

    /// An error about the line that comes next.
    fn error(&self, message: impl Display) -> Error {
        let number = 1 + memchr::memchr_iter(b'\n', &self.text[..self.offset()]).count();
        match self.peek() {
            Some(line) => Error::patch(format!("line {number}: {message}"))
                .with_detail(format!("{number} | {:.200}", line.to_str_lossy())),
            None => Error::patch(message),
        }
    }

    fn truncated(&self, place: impl Display) -> Error {
        Error::patch(format!("the patch is truncated: it ends {place}"))
            .hint("get a complete copy of the patch")
    }

    /// Passes over a line of description, unless it shows a change that would be lost.
    fn skip_prose(&mut self) -> Result<()> {
        let line = self.peek().unwrap_or_default().trim_ascii_end();
        if let Some(format) = foreign_format(line, self.after_this_line()) {
            return Err(self
                .error(format!("this is {format}, and only unified diffs are read"))
                .hint("make the patch again with `diff -u` or `git diff`"));
        }
        if line.starts_with(b"@@ -") && ranges(line).is_some() {
            return Err(self.error(
                "a hunk has no file header; the counts of the hunk before it may be wrong",
            ));
        }
        if is_conflict_marker(line) {
            return Err(self.error("the patch file holds conflict markers"));
        }
        self.mail += usize::from(header::starts_mail(line));
        self.take();
        Ok(())
    }

    fn section(&self, action: Action, path: BString) -> Section {
        Section {
            action,
            path,
            other: None,
            hunks: Vec::new(),
            mode: None,
            payload: Payload::Text,
            index: None,
            git: false,
            mail: self.mail,
            span: 0..0,
        }
    }

    fn no_name(&self) -> Error {
        self.error(format!("no file name is left after -p{}", self.strip))
            .hint("set `strip` on the patch, or `-p0` after its name in a series file")
    }

    fn binary_note(&mut self) -> Section {
        let names = self
            .take()
            .trim_ascii_end()
            .strip_suffix(b" differ")
            .unwrap_or_default();
        let name = names
            .rsplit_once_str(" and ")
            .map_or(names, |names| names.1);
        let path = names::in_tree(name, self.strip)
            .ok()
            .flatten()
            .unwrap_or_else(|| name.into());
        Section {
            payload: Payload::Missing,
            ..self.section(Action::Modify, path)
        }
    }

    fn sides(&mut self, git: bool) -> (Side, Side) {
        (
            Side::parse(&self.take()[4..], git),
            Side::parse(&self.take()[4..], git),
        )
    }

    fn plain_section(&mut self) -> Result<Section> {
        let header = *self;
        let (old, new) = self.sides(false);
        let hunks = self.hunks()?;
        let action = match &hunks[..] {
            _ if old.name.is_none() => Action::Create,
            _ if new.name.is_none() => Action::Delete,
            [only] if only.old_count == 0 && only.stated == 0 => Action::Create,
            [only] if only.new_count == 0 && new.absent => Action::Delete,
            _ => Action::Modify,
        };
        let in_tree = |side: Side| {
            side.name
                .map_or(Ok(None), |name| names::in_tree(&name, self.strip))
        };
        let (path, other) = match (in_tree(old), in_tree(new)?) {
            // The old side often lies elsewhere, as in `diff -u ../orig/f f`.
            (old, Some(new)) => (new, old.ok().flatten()),
            (old, None) => (old?.ok_or_else(|| header.no_name())?, None),
        };
        let other = other.filter(|other| *other != path && action != Action::Create);
        Ok(Section {
            other,
            hunks,
            ..self.section(action, path)
        })
    }

    fn git_section(&mut self) -> Result<Section> {
        let header = *self;
        let both_names = without_return(&self.take()["diff --git ".len()..]);
        let mut section = Section {
            git: true,
            ..self.section(Action::Modify, BString::default())
        };
        while self.git_field(&mut section)? {
            self.take();
        }
        let mut name = None;
        if self.at_file_header() {
            let (old, new) = self.sides(true);
            match (&old.name, &new.name) {
                (None, _) => section.action = Action::Create,
                (_, None) => section.action = Action::Delete,
                _ => {}
            }
            name = new.name.or(old.name);
            section.hunks = self.hunks()?;
        } else if self.rest.starts_with(b"GIT binary patch") {
            section.payload = Payload::Binary;
            self.skip_binary_payload();
        } else if self.peek().is_some_and(is_binary_note) {
            section.payload = Payload::Missing;
            self.take();
        } else if promises_content(&section) {
            return Err(header.error("the patch is truncated: this file's changes are missing"));
        }
        let in_tree = |name: Option<BString>, strip| {
            let path = name.map(|name| names::in_tree(&name, strip)).transpose()?;
            path.flatten().ok_or_else(|| header.no_name())
        };
        if matches!(section.action, Action::Rename | Action::Copy) {
            let source = section
                .other
                .ok_or_else(|| header.error("a rename or copy does not name its source"))?;
            // `rename from` has no prefix at all, whatever the `diff --git` line has.
            let (source, target, strip) =
                match names::with_prefixes(both_names, &source, &section.path) {
                    Some((source, target)) => (source, target, self.strip),
                    None => (source, section.path, self.strip.saturating_sub(1)),
                };
            (section.other, section.path) = (
                Some(in_tree(Some(source), strip)?),
                in_tree(Some(target), strip)?,
            );
        } else {
            section.other = None;
            section.path = in_tree(
                name.or_else(|| names::of_git_line(both_names, self.strip)),
                self.strip,
            )?;
        }
        Ok(section)
    }

    /// Reads the next line into `section`, if it is one of git's extended headers.
    fn git_field(&self, section: &mut Section) -> Result<bool> {
        let line = without_return(self.peek().unwrap_or_default());
        let name = |key: &str| line.strip_prefix(key.as_bytes());
        let field = |key: &str| name(key).map(<[u8]>::trim_ascii_end);
        if let Some(value) = field("index ") {
            let (ids, mode) = value.split_once_str(" ").unzip();
            let ids = ids.unwrap_or(value).split_once_str("..");
            section.index =
                ids.map(|(old, new)| (old.to_str_lossy().into(), new.to_str_lossy().into()));
            if mode.map(|mode| self.mode(mode)).transpose()? == Some(Mode::Symlink) {
                section.mode = Some(Mode::Symlink);
            }
        } else if let Some(value) = field("new mode ") {
            section.mode = Some(self.mode(value)?);
        } else if let Some(value) = field("new file mode ") {
            (section.action, section.mode) = (Action::Create, Some(self.mode(value)?));
        } else if let Some(value) = field("deleted file mode ") {
            (section.action, section.mode) = (Action::Delete, Some(self.mode(value)?));
        } else if let Some(value) = name("rename from ").or(name("copy from ")) {
            section.other = Some(names::whole(value));
        } else if let Some(value) = name("rename to ") {
            (section.action, section.path) = (Action::Rename, names::whole(value));
        } else if let Some(value) = name("copy to ") {
            (section.action, section.path) = (Action::Copy, names::whole(value));
        } else {
            return Ok(["old mode ", "similarity index ", "dissimilarity index "]
                .into_iter()
                .any(|key| field(key).is_some()));
        }
        Ok(true)
    }

    fn mode(&self, octal: &[u8]) -> Result<Mode> {
        match u32::from_str_radix(&octal.to_str_lossy(), 8) {
            Ok(0o160_000) => Err(self.error("the patch changes a submodule, which is not a file")),
            bits => bits
                .ok()
                .and_then(Mode::from_bits)
                .ok_or_else(|| self.error("this is not the mode of a file or link")),
        }
    }

    fn skip_binary_payload(&mut self) {
        self.take();
        while self.rest.starts_with(b"literal ") || self.rest.starts_with(b"delta ") {
            while !self.take().is_empty() {}
        }
    }

    fn hunks(&mut self) -> Result<Vec<Hunk>> {
        if self.rest.is_empty() {
            return Err(self.truncated("after a file header"));
        }
        let mut hunks = Vec::new();
        loop {
            hunks.push(self.hunk(hunks.len() + 1)?);
            let mut ahead = *self;
            while ahead
                .peek()
                .is_some_and(|line| line.trim_ascii().is_empty())
            {
                ahead.take();
            }
            if !ahead.rest.starts_with(b"@@") {
                ahead.refuse_uncounted_lines(hunks.len())?;
                return Ok(hunks);
            }
            *self = ahead;
        }
    }

    /// Looks past a file's last hunk for changes that its counts leave out.
    fn refuse_uncounted_lines(mut self, number: usize) -> Result<()> {
        while let Some(line) = self.peek() {
            let is_rule = line.len() > 1 && line.trim_ascii_end().iter().all(|byte| *byte == b'-');
            match line.first() {
                None | Some(b' ') => self.take(),
                Some(b'+' | b'-')
                    if !is_rule && !self.at_file_header() && !is_boundary(line, self.text) =>
                {
                    return Err(self
                        .error(format!(
                            "hunk {number} has more lines than its @@ header counts"
                        ))
                        .hint("correct the counts, or make the patch again"));
                }
                Some(_) => break,
            };
        }
        Ok(())
    }

    fn hunk(&mut self, number: usize) -> Result<Hunk> {
        let line = self.peek().unwrap_or_default();
        let Some(([start, old_count], [_, new_count], heading)) = ranges(line) else {
            return Err(self.error("expected a hunk header like `@@ -1,7 +1,7 @@`"));
        };
        let heading_start = self.offset() + line.len() - heading.trim_ascii_start().len();
        self.take();
        let mut hunk = Hunk {
            stated: start.saturating_sub(usize::from(old_count > 0)),
            old_count,
            new_count,
            heading: heading_start..heading_start + heading.trim_ascii().len(),
            body: self.offset()..self.offset(),
            leading: 0,
            trailing: 0,
            missing: 0,
        };
        self.hunk_body(&mut hunk, number)?;
        hunk.body.end = self.offset();
        Ok(hunk)
    }

    fn hunk_body(&mut self, hunk: &mut Hunk, number: usize) -> Result<()> {
        let (mut old, mut new, mut changed) = (hunk.old_count, hunk.new_count, false);
        while old > 0 || new > 0 {
            let sign = self.rest.first().copied();
            match sign {
                None if old == new && old <= MAX_MISSING && changed => {
                    hunk.missing = old;
                    hunk.trailing += old;
                    break;
                }
                None => return Err(self.truncated(format!("inside hunk {number}"))),
                // Mailers and editors drop the space of a blank line, and the one before a tab.
                Some(b' ' | b'\n' | b'\r' | b'\t') if old > 0 && new > 0 => {
                    (old, new) = (old - 1, new - 1);
                    *if changed {
                        &mut hunk.trailing
                    } else {
                        &mut hunk.leading
                    } += 1;
                }
                Some(b'-') if old > 0 => (old, changed, hunk.trailing) = (old - 1, true, 0),
                Some(b'+') if new > 0 => (new, changed, hunk.trailing) = (new - 1, true, 0),
                Some(_) if is_conflict_marker(self.rest) => {
                    return Err(self.error("the patch file holds conflict markers"));
                }
                Some(_) => {
                    return Err(self.error(format!("the lines of hunk {number} do not add up to the counts in its @@ header")).hint("correct the counts, or make the patch again"));
                }
            }
            self.take();
            if self.rest.starts_with(b"\\") {
                if (sign != Some(b'+') && old > 0) || (sign != Some(b'-') && new > 0) {
                    return Err(
                        self.error(format!("hunk {number} goes on after the end of its file"))
                    );
                }
                self.take();
            } else if self.rest.is_empty() && sign == Some(b'+') && !self.text.ends_with(b"\n") {
                // Unlike context, an added line cannot be checked against the file.
                return Err(self
                    .truncated(format!("in the middle of an added line of hunk {number}"))
                    .hint("if that line is whole, end the patch with a newline"));
            }
        }
        Ok(())
    }
}

/// A file's name may end in a space, so no more than this is trimmed from a line that holds one.
fn without_return(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\r").unwrap_or(line)
}

/// Whether git's headers announce changed bytes, which must then follow.
fn promises_content(section: &Section) -> bool {
    const EMPTY_BLOB: &str = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391";
    match (section.action, &section.index) {
        (Action::Delete, _) => false,
        (Action::Create, index) => index
            .as_ref()
            .is_some_and(|(_, new)| !EMPTY_BLOB.starts_with(new)),
        (_, Some((old, new))) => old != new,
        (action, None) => action == Action::Modify && section.mode.is_none(),
    }
}

/// The old and new start and count of an `@@` line, and the text after them.
fn ranges(line: &[u8]) -> Option<([usize; 2], [usize; 2], &[u8])> {
    fn range(text: &[u8]) -> Option<([usize; 2], &[u8])> {
        let (range, rest) = text.split_at(text.iter().position(|byte| *byte == b' ')?);
        let range = str::from_utf8(range).ok()?;
        let (start, count) = range.split_once(',').unwrap_or((range, "1"));
        Some((
            [
                start.parse::<u32>().ok()? as usize,
                count.parse::<u32>().ok()? as usize,
            ],
            rest,
        ))
    }
    let (old, rest) = range(line.strip_prefix(b"@@ -")?)?;
    let (new, rest) = range(rest.strip_prefix(b" +")?)?;
    Some((old, new, rest.strip_prefix(b" @@")?))
}
