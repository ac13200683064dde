//! One hunk, as a view into its patch's text.

use std::ops::Range;

use bstr::ByteSlice;

#[derive(Debug)]
pub struct Hunk {
    /// The number of lines before the hunk in the old file, as its `@@` line has it.
    pub(super) stated: usize,
    pub old_count: usize,
    pub new_count: usize,
    /// The text after the second `@@`.
    pub(super) heading: Range<usize>,
    pub(super) body: Range<usize>,
    /// Lines of context before the first change, and after the last.
    pub(super) leading: usize,
    pub(super) trailing: usize,
    /// Context lines that the patch ends without, which must then be blank.
    pub(super) missing: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    Context,
    Removed,
    Added,
}

#[derive(Clone, Copy, Debug)]
pub struct Line<'a> {
    pub sign: Sign,
    /// Without the sign and the newline.
    pub text: &'a [u8],
    /// False for the last line of a file that ends without one.
    pub newline: bool,
}

/// A hunk's lines before and after, each as one run of bytes.
#[derive(Default)]
pub(super) struct Sides {
    pub old: Vec<u8>,
    pub new: Vec<u8>,
}

impl Hunk {
    pub(super) fn lines<'a>(&self, patch: &'a [u8]) -> impl Iterator<Item = Line<'a>> + use<'a> {
        let mut rest = &patch[self.body.clone()];
        let written = std::iter::from_fn(move || {
            let line = take_line(&mut rest)?;
            let newline = !rest.starts_with(b"\\");
            if !newline {
                take_line(&mut rest);
            }
            let (sign, text) = match line {
                [b'+', text @ ..] => (Sign::Added, text),
                [b'-', text @ ..] => (Sign::Removed, text),
                [b' ', text @ ..] => (Sign::Context, text),
                bare => (Sign::Context, bare),
            };
            Some(Line {
                sign,
                text,
                newline,
            })
        });
        let blank = Line {
            sign: Sign::Context,
            text: b"",
            newline: true,
        };
        written.chain(std::iter::repeat_n(blank, self.missing))
    }

    /// Fills `sides`. With an `ending`, every line gets that one in place of its own.
    pub(super) fn render(&self, patch: &[u8], ending: Option<&[u8]>, sides: &mut Sides) {
        sides.old.clear();
        sides.new.clear();
        for line in self.lines(patch) {
            let (text, ending): (&[u8], &[u8]) = match ending {
                _ if !line.newline => (line.text, b""),
                Some(ending) => (line.text.strip_suffix(b"\r").unwrap_or(line.text), ending),
                None => (line.text, b"\n"),
            };
            for (side, skipped) in [
                (&mut sides.old, Sign::Added),
                (&mut sides.new, Sign::Removed),
            ] {
                if line.sign != skipped {
                    side.extend_from_slice(text);
                    side.extend_from_slice(ending);
                }
            }
        }
    }
}

/// Splits the next line off `rest`, and returns it without its newline.
pub(super) fn take_line<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    if rest.is_empty() {
        return None;
    }
    let end = rest.find_byte(b'\n').unwrap_or(rest.len());
    let line = &rest[..end];
    *rest = rest.get(end + 1..).unwrap_or_default();
    Some(line)
}
