//! A list of files with their ids, and how each looked on disk, so that it is not read twice.
//!
//! Each record is a path, a NUL and a body of fixed size. A large tree has many thousands, so they
//! stay in the file's bytes until they are asked for.

use std::ops::Range;
use std::path::Path;
use std::time::SystemTime;

use bstr::{BString, ByteSlice};
use rustc_hash::FxHashMap;

use super::Stat;
use crate::digest::Digest;
use crate::tree::{File, FileId, Mode, Node, Tree, path};
use crate::{Result, files};

const MAGIC: &[u8] = b"lfpatch index 1\n";
/// The mode, the blob id, and a [`Stat`].
const BODY: usize = 4 + 20 + 4 * 8;

#[derive(Clone, Copy, Debug)]
pub struct Record {
    /// `None` for an empty folder.
    pub file: Option<FileId>,
    pub stat: Stat,
}

impl Record {
    /// Describes a file from a scan that began at `scanned`. A file that was changed just then
    /// is recorded without its looks, and so is read again next time.
    pub fn of(file: &File, scanned: SystemTime) -> Result<Self> {
        let stat = file.blob.stat().filter(|stat| stat.settled_at(scanned));
        Ok(Self {
            file: Some(file.id()?),
            stat: stat.unwrap_or_default(),
        })
    }

    fn decode(body: &[u8]) -> Self {
        fn field<const N: usize>(body: &[u8], at: usize) -> [u8; N] {
            *body[at..].first_chunk().expect("the body is whole")
        }
        let number = |index: usize| u64::from_le_bytes(field(body, 24 + 8 * index));
        let (mode, blob) = (u32::from_le_bytes(field(body, 0)), Digest(field(body, 4)));
        Self {
            file: Mode::from_bits(mode).map(|mode| FileId { mode, blob }),
            stat: Stat {
                size: number(0),
                modified: number(1) as i64,
                changed: number(2) as i64,
                inode: number(3),
            },
        }
    }
}

/// An index that is being written.
#[derive(Default)]
pub struct Listing {
    bytes: Vec<u8>,
    pub len: usize,
}

impl Listing {
    /// With room for about as much as `index` has.
    pub fn like(index: &Index) -> Self {
        let bytes = Vec::with_capacity(index.bytes.len() * 9 / 8);
        Self { bytes, len: 0 }
    }

    /// Adds the record of `name` in `folder`.
    pub fn push(&mut self, folder: &[u8], name: &[u8], Record { file, stat }: Record) {
        let (mode, blob) = file.map_or((0, [0; 20]), |file| (file.mode.bits(), file.blob.0));
        let numbers = [
            stat.size,
            stat.modified as u64,
            stat.changed as u64,
            stat.inode,
        ]
        .map(u64::to_le_bytes);
        let start = if self.len == 0 { MAGIC } else { b"" };
        let slash: &[u8] = if folder.is_empty() { b"" } else { b"/" };
        for part in [
            start,
            folder,
            slash,
            name,
            b"\0",
            &mode.to_le_bytes(),
            &blob,
            numbers.as_flattened(),
        ] {
            self.bytes.extend_from_slice(part);
        }
        self.len += 1;
    }

    pub fn save(mut self, path: &Path) -> Result<()> {
        if self.len == 0 {
            self.bytes = MAGIC.into();
        }
        self.bytes.push(0);
        files::replace(path, &self.bytes)
    }
}

#[derive(Debug, Default)]
pub struct Index {
    bytes: Vec<u8>,
    /// Where the names in each folder stand, in their order.
    folders: FxHashMap<Vec<u8>, Vec<Range<usize>>>,
    /// When it was written. A file changed in that same tick may have changed again unseen.
    written: i64,
}

/// The records of one folder.
#[derive(Clone, Copy)]
pub struct Folder<'a> {
    bytes: &'a [u8],
    names: &'a [Range<usize>],
}

impl Folder<'_> {
    /// Like [`Self::get`], for names that are asked for in order.
    pub fn advance_to(&mut self, name: &[u8]) -> Option<Record> {
        loop {
            let (first, rest) = self.names.split_first()?;
            let order = self.bytes[first.clone()].cmp(name);
            if order.is_gt() {
                return None;
            }
            self.names = rest;
            if order.is_eq() {
                return Some(Record::decode(&self.bytes[first.end + 1..]));
            }
        }
    }

    pub fn get(self, name: &[u8]) -> Option<Record> {
        let found = self
            .names
            .binary_search_by(|place| self.bytes[place.clone()].cmp(name));
        Some(Record::decode(
            &self.bytes[self.names[found.ok()?].end + 1..],
        ))
    }
}

impl Index {
    /// `None` if the file is missing or damaged.
    pub fn load(path: &Path) -> Result<Option<Self>> {
        let Some(mut file) =
            files::optional(fs_err::File::open(path))?.map(fs_err::File::into_file)
        else {
            return Ok(None);
        };
        let stat = Stat::of(&file.metadata()?);
        let bytes = stat.read(&mut file)?;
        Ok(folders(&bytes).map(|folders| Self {
            bytes,
            folders,
            written: stat.modified,
        }))
    }

    pub fn save<P: AsRef<[u8]>>(
        path: &Path,
        records: impl IntoIterator<Item = (P, Record)>,
    ) -> Result<()> {
        let mut listing = Listing::default();
        for (name, record) in records {
            listing.push(b"", name.as_ref(), record);
        }
        listing.save(path)
    }

    /// Saves every file and empty folder of `tree`, which was scanned at `scanned`.
    pub fn save_tree(path: &Path, tree: &Tree, scanned: SystemTime) -> Result<()> {
        let mut records = Vec::new();
        tree.walk(&mut |name, node| {
            let record = match node {
                Node::File(file) => Record::of(file, scanned),
                Node::Folder(folder) if folder.entries().is_empty() => Ok(Record {
                    file: None,
                    stat: Stat::default(),
                }),
                Node::Folder(_) => return,
            };
            records.push(record.map(|record| (name.to_vec(), record)));
        });
        Self::save(path, records.into_iter().collect::<Result<Vec<_>>>()?)
    }

    /// Every path, in no order. One with no file is an empty folder.
    pub fn files(&self) -> impl Iterator<Item = (BString, Option<FileId>)> {
        self.folders.iter().flat_map(move |(folder, names)| {
            names.iter().map(move |name| {
                (
                    path::join(folder, &self.bytes[name.clone()]),
                    Record::decode(&self.bytes[name.end + 1..]).file,
                )
            })
        })
    }

    pub fn folder(&self, path: &[u8]) -> Folder<'_> {
        Folder {
            bytes: &self.bytes,
            names: self.folders.get(path).map_or(&[], Vec::as_slice),
        }
    }

    pub fn get(&self, path: &[u8]) -> Option<Record> {
        let (folder, name) = path.rsplit_once_str("/").unwrap_or((b"", path));
        self.folder(folder).get(name)
    }

    pub(super) fn len(&self) -> usize {
        self.folders.values().map(Vec::len).sum()
    }

    /// Whether a file that now looks like `stat` still has the content in `record`.
    pub(super) fn vouches(&self, record: &Record, stat: Stat) -> bool {
        record.stat == stat && stat.changed < self.written
    }
}

fn folders(bytes: &[u8]) -> Option<FxHashMap<Vec<u8>, Vec<Range<usize>>>> {
    let (mut at, mut folders) = (
        bytes.starts_with(MAGIC).then_some(MAGIC.len())?,
        FxHashMap::<_, Vec<_>>::default(),
    );
    while bytes.get(at..)? != b"\0" {
        let end = at + memchr::memchr(0, &bytes[at..])?;
        let slash = memchr::memrchr(b'/', &bytes[at..end]).map(|slash| at + slash);
        let (folder, name) = (
            &bytes[at..slash.unwrap_or(at)],
            slash.map_or(at, |slash| slash + 1)..end,
        );
        match folders.get_mut(folder) {
            Some(names) => names.push(name),
            None => drop(folders.insert(folder.to_vec(), vec![name])),
        }
        at = end + 1 + BODY;
    }
    for names in folders.values_mut() {
        names.sort_by_key(|name| &bytes[name.clone()]);
    }
    Some(folders)
}
