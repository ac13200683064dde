//! What patching in place does to each file, and the record of having done it.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use bstr::BString;

use crate::digest::TreeId;
use crate::tree::{File, FileId, Mode, id_of, path};
use crate::{Error, Result, files};

pub const JOURNAL: &str = "journal";

/// A path that patches touch, with its file in the base and in the result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Touch {
    pub path: BString,
    pub before: Option<FileId>,
    pub after: Option<FileId>,
    /// The CRC-32 of the result. Everything that goes into the result is checked by a strong
    /// hash, so this only has to catch accidents, and does so ten times as fast.
    crc: u32,
}

fn crc(file: Option<&File>) -> Result<u32> {
    let mut crc = flate2::Crc::new();
    if let Some(file) = file {
        crc.update(&file.blob.bytes()?);
    }
    Ok(crc.sum())
}

impl Touch {
    pub fn new(path: BString, before: Option<&File>, after: Option<&File>) -> Result<Self> {
        Ok(Self {
            path,
            before: id_of(before)?,
            after: id_of(after)?,
            crc: crc(after)?,
        })
    }

    /// A path whose result is only ever compared by id.
    pub(super) fn by_id(path: BString, before: Option<FileId>, after: Option<FileId>) -> Self {
        Self {
            path,
            before,
            after,
            crc: 0,
        }
    }

    pub(super) fn is_result(&self, file: Option<&File>) -> Result<bool> {
        match file.zip(self.after) {
            Some((file, after)) if file.blob.known_id().is_none() && self.after != self.before => {
                Ok(file.mode == after.mode && crc(Some(file))? == self.crc)
            }
            _ => Ok(id_of(file)? == self.after),
        }
    }
}

/// One line: mode and blob id before, mode and blob id after, CRC, path.
impl std::fmt::Display for Touch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        for side in [self.before, self.after] {
            match side {
                Some(FileId { mode, blob }) => write!(f, "{}:{blob} ", mode.octal())?,
                None => f.write_str("- ")?,
            }
        }
        write!(f, "{:08x} {}", self.crc, path::quote(&self.path))
    }
}

impl std::str::FromStr for Touch {
    type Err = Error;

    fn from_str(line: &str) -> Result<Self> {
        let damaged = || Error::invalid(format!("`{line}` does not describe a file"));
        let mut fields = line.splitn(4, ' ');
        let mut side = || match fields.next().ok_or_else(damaged)? {
            "-" => Ok(None),
            field => {
                let (mode, blob) = field.split_once(':').ok_or_else(damaged)?;
                let mode = u32::from_str_radix(mode, 8).ok().and_then(Mode::from_bits);
                Ok::<_, Error>(Some(FileId {
                    mode: mode.ok_or_else(damaged)?,
                    blob: blob.parse()?,
                }))
            }
        };
        let (before, after) = (side()?, side()?);
        let crc = fields
            .next()
            .and_then(|crc| u32::from_str_radix(crc, 16).ok())
            .ok_or_else(damaged)?;
        let name = fields.next().ok_or_else(damaged)?.as_bytes();
        let path = path::normalize(
            path::unquote(name)
                .as_ref()
                .map_or(name, |quoted| &quoted.0),
        )?;
        Ok(Self {
            path,
            before,
            after,
            crc,
        })
    }
}

/// The base that was patched, and for each path every version that may be ours.
#[derive(Default)]
pub struct Journal {
    pub base: Option<TreeId>,
    pub touches: BTreeMap<BString, Vec<Touch>>,
    /// The file as it was read.
    text: String,
}

impl Journal {
    /// A damaged line is passed over, which at worst makes our own work look like a hand edit.
    pub fn load(state: &Path) -> Result<Self> {
        let text =
            files::optional(fs_err::read_to_string(state.join(JOURNAL)))?.unwrap_or_default();
        let mut lines = text.lines();
        let mut journal = Self {
            base: lines.next().and_then(|line| line.parse().ok()),
            ..Self::default()
        };
        for touch in lines.filter_map(|line| line.parse::<Touch>().ok()) {
            journal
                .touches
                .entry(touch.path.clone())
                .or_default()
                .push(touch);
        }
        Ok(Self { text, ..journal })
    }

    /// Runs `write`, which takes `files` from what was found to their results. Until it is done,
    /// the journal also has the versions of ours that were found; afterwards only the results.
    pub fn record<'a, T>(
        &self,
        state: &Path,
        base: TreeId,
        files: impl Iterator<Item = (&'a Touch, Option<FileId>)>,
        write: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let (mut results, mut earlier) = (format!("{base}\n"), String::new());
        let add = |text: &mut String, version: &Touch| {
            if version.before != version.after {
                writeln!(text, "{version}").expect("a string takes any text");
            }
        };
        for (touch, found) in files {
            add(&mut results, touch);
            if found != touch.after && self.wrote_over(touch, found) {
                let version = Touch::by_id(touch.path.clone(), touch.before, found);
                add(&mut earlier, &version);
            }
        }
        let save = |text: &str| files::replace(&state.join(JOURNAL), text.as_bytes());
        if !earlier.is_empty() {
            save(&[&*results, &earlier].concat())?;
            return write().and_then(|written| save(&results).map(|()| written));
        }
        if results != self.text {
            save(&results)?;
        }
        write()
    }

    /// The records of our having written `found` at `path`, on whatever base.
    pub fn wrote(&self, path: &BString, found: Option<FileId>) -> impl Iterator<Item = &Touch> {
        let versions = self.touches.get(path).into_iter().flatten();
        versions.filter(move |version| version.after == found)
    }

    /// Whether we wrote `found` over the very file that `touch` starts from.
    pub fn wrote_over(&self, touch: &Touch, found: Option<FileId>) -> bool {
        self.wrote(&touch.path, found)
            .any(|version| version.before == touch.before)
    }
}
