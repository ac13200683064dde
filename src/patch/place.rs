//! Where a hunk goes. It lands where it was meant to, or it is refused: there is no fuzz.

use std::cell::Cell;

use bstr::ByteSlice;
use memchr::memmem;

use super::frame::CONTEXT;
use super::hunk::{Hunk, Sides};

/// The start of a line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Spot {
    /// Counted from zero.
    pub line: usize,
    pub byte: usize,
}

pub enum Refusal {
    NoMatch,
    AlreadyApplied(Spot),
    Ambiguous(Vec<Spot>),
    /// The only match is not under the heading that the hunk names.
    Elsewhere {
        found: Spot,
        heading: Spot,
    },
    /// The only match is in another function, and the one that the hunk names is gone.
    OtherFunction(Spot),
    /// It has no context, and needs its line number, which is for another version of the file.
    Unanchored,
}

/// The passes that one file's hunks may make over it add up to this.
const MAX_SEARCHED_BYTES: u64 = 16 << 30;

/// What the searches for one file's hunks share.
#[derive(Default)]
pub struct Trail<'a> {
    /// The last line start that was asked about, and the heading above it.
    last: Cell<(usize, Option<&'a [u8]>)>,
    searched_bytes: Cell<u64>,
}

impl<'a> Trail<'a> {
    /// [`heading_above`]. While `byte` only grows, each line is read once.
    fn heading_above(&self, file: &'a [u8], byte: usize) -> Option<&'a [u8]> {
        let known = Some(self.last.get()).filter(|(start, _)| *start <= byte);
        let (start, earlier) = known.unwrap_or_default();
        let heading = heading_above(&file[start..], byte - start).or(earlier);
        self.last.set((byte, heading));
        heading
    }

    fn count_pass(&self, file: &[u8]) {
        self.searched_bytes
            .update(|bytes| bytes + file.len() as u64);
    }

    pub fn check_effort(&self, path: &[u8]) -> crate::Result<()> {
        if self.searched_bytes.get() <= MAX_SEARCHED_BYTES {
            return Ok(());
        }
        Err(crate::Error::invalid(format!(
            "{}: too many hunks are not at their line, or not under their heading; the search for them passed {} GiB",
            path.as_bstr(),
            MAX_SEARCHED_BYTES >> 30
        ))
        .hint("make the patch again from this version of the file"))
    }
}

/// One hunk's search through the file as it was before the patch.
pub struct Search<'a, 'file> {
    pub file: &'file [u8],
    pub trail: &'a Trail<'file>,
    /// The end of the previous hunk.
    pub from: Spot,
    /// The stated line plus the previous hunk's offset.
    pub expected: usize,
    pub hunk: &'a Hunk,
    pub sides: &'a Sides,
    /// The heading that the `@@` line names, or nothing.
    pub heading: &'a [u8],
    /// Whether the file is the one that the patch's `index` line names; `None` if it has none.
    pub is_original: &'a dyn Fn() -> Option<bool>,
}

impl Search<'_, '_> {
    pub fn run(&self) -> Result<Spot, Refusal> {
        match self.at_expected() {
            found if self.sides.old.is_empty() => self.insertion(found.ok_or(Refusal::NoMatch)?),
            Some(_) if self.lacks_anchor() => self.weigh_candidates(),
            // Nothing can be nearer or better named, so the rest of the file need not be read.
            Some(spot)
                if self.heading.is_empty()
                    || self.is_named(self.trail.heading_above(self.file, spot.byte)) =>
            {
                Ok(spot)
            }
            _ => self.weigh_candidates(),
        }
    }

    fn at_expected(&self) -> Option<Spot> {
        let old = &self.sides.old[..];
        seek(self.file, self.from, self.expected)
            .filter(|spot| self.file[spot.byte..].starts_with(old) && self.fits(*spot, old))
    }

    /// A hunk with no old lines, as from `diff -U0`, matches anywhere: only its line number places it.
    fn insertion(&self, spot: Spot) -> Result<Spot, Refusal> {
        let keeps_heading = || {
            self.heading.is_empty()
                || self.is_named(self.trail.heading_above(self.file, spot.byte))
                || {
                    self.trail.count_pass(self.file);
                    self.heading_elsewhere(spot).is_none()
                }
        };
        let holds = self.file.is_empty() || (self.is_original)().unwrap_or_else(keeps_heading);
        holds.then_some(spot).ok_or(Refusal::Unanchored)
    }

    /// A lone `}` or blank line is often at the expected line by chance.
    fn lacks_anchor(&self) -> bool {
        self.hunk.leading + self.hunk.trailing == 0 && (self.is_original)() == Some(false)
    }

    fn weigh_candidates(&self) -> Result<Spot, Refusal> {
        self.trail.count_pass(self.file);
        let mut candidates = self.matches(&self.sides.old);
        let mut applied = self.matches(&self.sides.new);
        applied.retain(|spot| !self.overlaps(*spot, &candidates));
        let named = self.under_heading(&candidates);
        let distance = |spot: &Spot| spot.line.abs_diff(self.expected);
        let nearest = candidates.iter().map(distance).min().unwrap_or(usize::MAX);
        let nearer = applied
            .iter()
            .copied()
            .min_by_key(distance)
            .filter(|spot| distance(spot) < nearest);
        let in_named_function = || {
            named
                .is_empty()
                .then(|| self.under_heading(&applied).first().copied())?
        };
        if let Some(spot) = nearer.or_else(in_named_function) {
            return Err(Refusal::AlreadyApplied(spot));
        }
        // A function whose parameters changed has lost its heading, but not its name.
        let name = defined_name(self.heading);
        let namesakes = || {
            self.under(&candidates, |above| {
                name.is_some() && above.and_then(defined_name) == name
            })
        };
        let kept = if named.is_empty() { namesakes() } else { named };
        if !kept.is_empty() {
            candidates = kept;
        }
        if let Some(spot) = candidates.iter().find(|spot| spot.line == self.expected) {
            let holds = candidates.len() == 1 || !self.lacks_anchor();
            return holds.then_some(*spot).ok_or(Refusal::Unanchored);
        }
        match candidates[..] {
            [] => Err(Refusal::NoMatch),
            [found] => match self.heading_elsewhere(found) {
                Some(heading) => Err(Refusal::Elsewhere { found, heading }),
                None if self.is_in_other_function(found) => Err(Refusal::OtherFunction(found)),
                None => Ok(found),
            },
            _ => Err(Refusal::Ambiguous(candidates)),
        }
    }

    /// The match that GNU patch would take: the nearest, and of two the later.
    pub fn nearest(&self) -> Option<Spot> {
        self.matches(&self.sides.old)
            .into_iter()
            .rev()
            .min_by_key(|spot| spot.line.abs_diff(self.expected))
            .or_else(|| self.at_expected())
    }

    pub fn tied_to_start(&self) -> bool {
        self.hunk.leading < self.hunk.trailing && self.hunk.stated == 0
    }

    pub fn tied_to_end(&self) -> bool {
        let unterminated = |side: &[u8]| side.last().is_some_and(|last| *last != b'\n');
        // `git diff -W` also gives uneven context: whole functions, and never less than the usual
        // lines after a change. In the original file, line numbers need no help.
        let spans_function =
            || self.hunk.trailing >= CONTEXT && self.sides.old.lines().any(is_heading);
        (self.hunk.trailing < self.hunk.leading
            && !spans_function()
            && (self.is_original)() != Some(true))
            || unterminated(&self.sides.old)
            || unterminated(&self.sides.new)
    }

    fn fits(&self, spot: Spot, lines: &[u8]) -> bool {
        (spot.byte == 0 || !self.tied_to_start())
            && (spot.byte + lines.len() == self.file.len() || !self.tied_to_end())
    }

    /// Every place after the previous hunk where `lines` stand, overlapping ones included.
    fn matches(&self, lines: &[u8]) -> Vec<Spot> {
        let (finder, mut found) = (memmem::Finder::new(lines), Vec::new());
        let (mut counted, mut next) = (self.from, self.from.byte);
        while let Some(byte) = finder
            .find(&self.file[next..])
            .filter(|_| !lines.is_empty())
            .map(|at| next + at)
        {
            counted = Spot {
                line: counted.line + count_lines(&self.file[counted.byte..byte]),
                byte,
            };
            if (byte == 0 || self.file[byte - 1] == b'\n') && self.fits(counted, lines) {
                found.push(counted);
            }
            next = self.file[byte..]
                .find_byte(b'\n')
                .map_or(self.file.len(), |at| byte + at + 1);
        }
        found
    }

    fn overlaps(&self, new_lines: Spot, candidates: &[Spot]) -> bool {
        let first =
            candidates.partition_point(|old| old.line + self.hunk.old_count <= new_lines.line);
        candidates
            .get(first)
            .is_some_and(|old| old.line < new_lines.line + self.hunk.new_count)
    }

    fn under_heading(&self, spots: &[Spot]) -> Vec<Spot> {
        self.under(spots, |above| {
            !self.heading.is_empty() && self.is_named(above)
        })
    }

    /// Those of `spots`, which are in order, whose heading is `wanted`.
    fn under(&self, spots: &[Spot], wanted: impl Fn(Option<&[u8]>) -> bool) -> Vec<Spot> {
        let trail = Trail::default();
        let has_it = |spot: &Spot| wanted(trail.heading_above(self.file, spot.byte));
        spots.iter().copied().filter(has_it).collect()
    }

    /// Where the named heading stands, if that is neither above `found` nor inside it.
    fn heading_elsewhere(&self, found: Spot) -> Option<Spot> {
        if self.heading.is_empty() {
            return None;
        }
        // Git's rules for C and C++ pass over labels, so a hunk may name the heading above one.
        let mut above = lines_above(self.file, found.byte).filter(|line| is_heading(line));
        let above = above.find(|line| self.is_named(Some(line)) || !is_label(line));
        if self.is_named(above) || self.sides.old.lines().any(|line| self.is_named(Some(line))) {
            return None;
        }
        let byte = memmem::find_iter(self.file, self.heading).find(|&byte| {
            (byte == 0 || self.file[byte - 1] == b'\n')
                && self.is_named(self.file[byte..].lines().next())
        })?;
        Some(Spot {
            line: count_lines(&self.file[..byte]),
            byte,
        })
    }

    /// Whether the hunk names one function or type, and `found` lies inside one of another name.
    fn is_in_other_function(&self, found: Spot) -> bool {
        let above = heading_above(self.file, found.byte).and_then(defined_name);
        let names = defined_name(self.heading).zip(above);
        names.is_some_and(|(named, above)| named != above)
            && !self.sides.old.lines().any(is_heading)
    }

    /// Whether the `@@` line names `line`. GNU diff cuts a heading at 40 bytes and git at 80,
    /// or just short of it; at any other length `q4` does not name `q40`.
    fn is_named(&self, line: Option<&[u8]>) -> bool {
        let in_word = |byte: Option<&u8>| {
            byte.is_some_and(|byte| byte.is_ascii_alphanumeric() || *byte == b'_')
        };
        line.and_then(|line| line.strip_prefix(self.heading))
            .is_some_and(|rest| {
                matches!(self.heading.len(), 40 | 77..)
                    || !(in_word(self.heading.last()) && in_word(rest.first()))
            })
    }
}

pub fn count_lines(text: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', text).count()
}

/// The start of `line`, if it is at or after `from`.
pub fn seek(file: &[u8], from: Spot, line: usize) -> Option<Spot> {
    /// Newlines are counted far faster than they are found, so whole blocks are skipped first.
    const BLOCK: usize = 1024;
    let (mut left, mut byte) = (line.checked_sub(from.line)?, from.byte);
    while let Some(count) = file
        .get(byte..byte + BLOCK)
        .map(count_lines)
        .filter(|count| *count < left)
    {
        (left, byte) = (left - count, byte + BLOCK);
    }
    if left > 0 {
        byte += memchr::memchr_iter(b'\n', &file[byte..]).nth(left - 1)? + 1;
    }
    Some(Spot { line, byte })
}

pub fn is_heading(line: &[u8]) -> bool {
    line.first()
        .is_some_and(|first| first.is_ascii_alphabetic() || matches!(first, b'_' | b'$'))
}

/// The function or type that a heading opens: the word before its parameters, bases or brace.
fn defined_name(heading: &[u8]) -> Option<&[u8]> {
    let (before, _) = ["(", " : ", "{"]
        .iter()
        .find_map(|mark| heading.split_once_str(mark))?;
    before
        .trim_ascii_end()
        .rsplit(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_')
        .next()
        .filter(|name| !name.is_empty())
}

pub fn is_label(line: &[u8]) -> bool {
    line.split_once_str(":").is_some_and(|(name, rest)| {
        !rest.starts_with(b":")
            && name
                .iter()
                .all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_')
    })
}

fn lines_above(file: &[u8], byte: usize) -> impl Iterator<Item = &[u8]> {
    let mut end = byte;
    memchr::memrchr_iter(b'\n', &file[..byte])
        .map(|newline| newline + 1)
        .chain([0])
        .map(move |start| {
            let line = &file[start..end];
            end = start;
            line
        })
}

/// The nearest line before `byte` that starts with a letter, `_` or `$`.
pub fn heading_above(file: &[u8], byte: usize) -> Option<&[u8]> {
    lines_above(file, byte)
        .find(|line| is_heading(line))
        .map(<[u8]>::trim_ascii_end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trail_gives_the_headings_of_a_fresh_search_in_any_order() {
        let file = b" 0\nfirst\n 1\n 2\nsecond\n 3\n";
        let trail = Trail::default();
        for line in [0, 1, 2, 2, 4, 5, 6, 3, 0, 6] {
            let byte = seek(file, Spot::default(), line).unwrap().byte;
            assert_eq!(trail.heading_above(file, byte), heading_above(file, byte));
        }
    }

    #[test]
    fn searching_ends_at_the_limit() {
        let trail = Trail::default();
        trail.searched_bytes.set(MAX_SEARCHED_BYTES);
        assert!(trail.check_effort(b"f.c").is_ok());
        trail.searched_bytes.update(|bytes| bytes + 1);
        let error = trail.check_effort(b"f.c").unwrap_err().to_string();
        assert!(error.starts_with("f.c: too many hunks"), "{error}");
    }
}
