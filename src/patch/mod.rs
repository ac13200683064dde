//! Unified diffs: reading them, placing their hunks, and writing them.

mod apply;
mod binary;
pub(crate) mod blocks;
mod explain;
pub(crate) mod frame;
pub mod header;
mod hunk;
mod names;
mod parse;
mod place;
mod prose;
pub mod scope;
pub mod write;

use std::ops::Range;
use std::sync::Arc;

use bstr::{BString, ByteSlice};

use crate::digest::Sha256;
use crate::tree::Mode;
use crate::{Category, Result};
pub use apply::{EMPTY, Guess, Guesses, Landing, Outcome};
pub use hunk::{Hunk, Line, Sign};

/// A patch file's bytes with editors' marks undone.
#[derive(Clone, Debug)]
pub struct PatchText {
    bytes: Arc<Vec<u8>>,
    /// The file was converted to CRLF whole, so its own line endings say nothing.
    converted: bool,
}

impl PatchText {
    pub fn new(mut bytes: Vec<u8>) -> Self {
        if bytes.starts_with(BOM) {
            bytes.drain(..BOM.len());
        }
        let is_header =
            |line: &&[u8]| line.starts_with(b"+++ ") || line.starts_with(b"diff --git ");
        let converted = bytes.find_byte(b'\r').is_some()
            && bytes
                .lines_with_terminator()
                .find(is_header)
                .is_some_and(|line| line.ends_with(b"\r\n"));
        if converted {
            bytes = bytes.replace("\r\n", "\n");
        }
        Self {
            bytes: Arc::new(bytes),
            converted,
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// `bytes`, saved as this text was. A converted patch must stay so, to fit files with CRLF.
    pub fn saved_alike(&self, bytes: &[u8]) -> Vec<u8> {
        match self.converted {
            true => bytes.replace("\n", "\r\n"),
            false => bytes.into(),
        }
    }

    /// The lines in which `diff -r` names a change that the patch does not hold.
    pub fn omissions(&self) -> impl Iterator<Item = &[u8]> {
        self.bytes.lines().filter(|line| prose::is_omission(line))
    }

    /// Whether its headers show that its paths have no `a/` and `b/`, so that it is for `-p0`.
    pub fn is_unprefixed(&self) -> bool {
        names::are_unprefixed(&self.bytes)
    }

    /// The digest that the lock records.
    pub fn digest(&self) -> Sha256 {
        Sha256::of(self.bytes())
    }
}

const BOM: &[u8] = b"\xef\xbb\xbf";

/// A parsed patch file.
#[derive(Debug)]
pub struct Diff {
    text: PatchText,
    pub sections: Vec<Section>,
    quote: Result<()>,
}

/// What a patch does to one file.
#[derive(Debug)]
pub struct Section {
    pub action: Action,
    /// The file that results, or is deleted.
    pub path: BString,
    /// The source of a rename or copy, or else a plain diff's other name for the file.
    pub other: Option<BString>,
    pub hunks: Vec<Hunk>,
    mode: Option<Mode>,
    payload: Payload,
    /// The blob ids of the `index` line, perhaps abbreviated.
    index: Option<(String, String)>,
    git: bool,
    /// Which mail of a mailbox this is in. Renames and copies read the tree before their mail.
    mail: usize,
    span: Range<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Modify,
    Create,
    Delete,
    Rename,
    Copy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Payload {
    Text,
    Binary,
    /// "Binary files differ", and nothing more.
    Missing,
}

impl Diff {
    /// Reads a patch whose paths have `strip` leading names to drop, as in `patch -p`.
    pub fn parse(text: PatchText, strip: usize) -> Result<Self> {
        let (sections, quote) = parse::sections(&text.bytes, strip)
            .map_err(|error| error.with_category(Category::Patch))?;
        Ok(Self {
            text,
            sections,
            quote,
        })
    }

    /// Fails if it is a mail, and a part of it is a diff that the commit's message quotes.
    pub fn refuse_quote(&self) -> Result<()> {
        let refusal = self.quote.clone();
        refusal.map_err(|error| error.with_category(Category::Patch))
    }

    pub fn text(&self) -> &PatchText {
        &self.text
    }

    /// The description before the first file.
    pub fn preamble(&self) -> &[u8] {
        let end = self
            .sections
            .first()
            .map_or(self.text.bytes.len(), |first| first.span.start);
        &self.text.bytes[..end]
    }

    /// The changes themselves, which stay when a patch is reworded or renumbered.
    pub fn body(&self) -> &[u8] {
        let rest = &self.text.bytes[self.preamble().len()..];
        &rest[..rest.len() - self.epilogue().len()]
    }

    /// What follows the last file, such as a mail's signature.
    pub fn epilogue(&self) -> &[u8] {
        self.sections
            .last()
            .map_or(b"", |last| &self.text.bytes[last.span.end..])
    }

    /// The patch with other `changes`. It keeps its description, or that of each of its mails.
    pub fn with_changes(&self, changes: &[u8]) -> Vec<u8> {
        let mut text = self.preamble().to_vec();
        for pair in self.sections.windows(2) {
            if pair[0].mail != pair[1].mail {
                text.extend(&self.text.bytes[pair[0].span.end..pair[1].span.start]);
            }
        }
        [&text, changes, self.epilogue()].concat()
    }

    /// Every path that the patch may read or write, with repeats.
    pub fn paths(&self) -> impl Iterator<Item = &BString> {
        self.sections
            .iter()
            .flat_map(|section| std::iter::once(&section.path).chain(&section.other))
    }

    pub fn lines<'a>(&'a self, hunk: &Hunk) -> impl Iterator<Item = Line<'a>> + use<'a> {
        hunk.lines(&self.text.bytes)
    }

    /// The lines that the patch adds, each with its file.
    pub fn added_lines(&self) -> impl Iterator<Item = (&BString, &[u8])> {
        self.sections.iter().flat_map(move |section| {
            let lines = section.hunks.iter().flat_map(|hunk| self.lines(hunk));
            lines
                .filter(|line| line.sign == Sign::Added)
                .map(|line| (&section.path, line.text))
        })
    }
}

/// Whether `line` opens or closes a merge conflict.
pub fn is_conflict_marker(line: &[u8]) -> bool {
    matches!(
        line.split_at_checked(7),
        Some((b"<<<<<<<" | b">>>>>>>", [b' ', ..]))
    )
}
