//! A list of files with their ids, and how each looked on disk, so that it is not read twice.

use std::fs::Metadata;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use bstr::BString;
use rustc_hash::FxHashMap;

use super::sys;
use crate::digest::Digest;
use crate::tree::{Blob, File, FileId, Mode, Node, Store, Tree};
use crate::{Result, files};

const MAGIC: &[u8] = b"lfpatch index 1\n";
const SECOND: i64 = 1_000_000_000;

/// What a file looks like from outside. No edit leaves all of it the same, since `changed`
/// cannot be set. Times are nanoseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stat {
    pub size: u64,
    pub modified: i64,
    pub changed: i64,
    pub inode: u64,
}

impl Stat {
    pub fn of(metadata: &Metadata) -> Self {
        sys::stat(metadata)
    }

    /// Reads the whole file, in one system call as a rule.
    pub fn read(&self, file: &mut std::fs::File) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.size as usize];
        file.read_exact(&mut bytes).map(|()| bytes)
    }

    /// Whether an edit after `moment` is sure to get a later time stamp than this one.
    fn settled_at(&self, moment: SystemTime) -> bool {
        let tick = if self.changed % SECOND == 0 {
            2 * SECOND
        } else {
            SECOND / 50
        };
        moment
            .duration_since(UNIX_EPOCH)
            .is_ok_and(|moment| self.changed.saturating_add(tick) < moment.as_nanos() as i64)
    }
}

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
}

#[derive(Debug, Default)]
pub struct Index {
    pub records: FxHashMap<BString, Record>,
    /// When it was written. A file changed in that same tick may have changed again unseen.
    written: i64,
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
        Ok(decode(&stat.read(&mut file)?).map(|records| Self {
            records,
            written: stat.modified,
        }))
    }

    pub fn save<P: AsRef<[u8]>>(
        path: &Path,
        records: impl IntoIterator<Item = (P, Record)>,
    ) -> Result<()> {
        let mut bytes = MAGIC.to_vec();
        for (name, Record { file, stat }) in records {
            let (mode, blob) = file.map_or((0, [0; 20]), |file| (file.mode.bits(), file.blob.0));
            bytes.extend_from_slice(name.as_ref());
            bytes.push(0);
            bytes.extend_from_slice(&mode.to_le_bytes());
            bytes.extend_from_slice(&blob);
            for number in [
                stat.size,
                stat.modified as u64,
                stat.changed as u64,
                stat.inode,
            ] {
                bytes.extend_from_slice(&number.to_le_bytes());
            }
        }
        bytes.push(0);
        files::replace(path, &bytes)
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

    /// The listed tree, with its files' bytes in `store`.
    pub fn into_tree(self, store: &Arc<dyn Store>) -> Result<Tree> {
        let mut records: Vec<_> = self.records.into_iter().collect();
        records.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let mut tree = Tree::default();
        for (path, record) in records {
            match record.file {
                Some(FileId { mode, blob }) => tree.insert(
                    path,
                    File {
                        mode,
                        blob: Blob::stored(store.clone(), blob),
                    },
                )?,
                None => tree.insert_folder(&path)?,
            }
        }
        Ok(tree)
    }

    pub fn get(&self, path: &[u8]) -> Option<&Record> {
        self.records.get(bstr::BStr::new(path))
    }

    /// Whether a file that now looks like `stat` still has the content in `record`.
    pub(super) fn vouches(&self, record: &Record, stat: Stat) -> bool {
        record.stat == stat && stat.changed < self.written
    }
}

fn decode(bytes: &[u8]) -> Option<FxHashMap<BString, Record>> {
    fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
        rest.split_off(..N)?.try_into().ok()
    }
    let mut rest = bytes.strip_prefix(MAGIC)?;
    let mut records = FxHashMap::with_capacity_and_hasher(rest.len() / 90, Default::default());
    loop {
        let length = memchr::memchr(0, rest)?;
        let path = &rest.split_off(..=length)?[..length];
        if path.is_empty() {
            return rest.is_empty().then_some(records);
        }
        let (mode, blob) = (
            u32::from_le_bytes(take(&mut rest)?),
            Digest(take(&mut rest)?),
        );
        let mut number = || take(&mut rest).map(u64::from_le_bytes);
        let stat = Stat {
            size: number()?,
            modified: number()? as i64,
            changed: number()? as i64,
            inode: number()?,
        };
        records.insert(
            path.into(),
            Record {
                file: Mode::from_bits(mode).map(|mode| FileId { mode, blob }),
                stat,
            },
        );
    }
}
