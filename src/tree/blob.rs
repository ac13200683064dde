//! A file's bytes, wherever they are kept.

use std::borrow::Cow;
use std::fmt;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use bstr::ByteSlice;

use crate::digest::ObjectId;
use crate::disk::Stat;
use crate::{Error, Result, ResultExt};

/// Somewhere that keeps blobs by id. What it returns is checked against the id.
pub trait Store: Send + Sync {
    fn read(&self, id: ObjectId) -> Result<Vec<u8>>;
}

#[derive(Clone)]
pub struct Blob(Arc<Inner>);

struct Inner {
    id: OnceLock<ObjectId>,
    place: Place,
}

enum Place {
    Memory(Vec<u8>),
    /// A regular file, valid for as long as it looks like this.
    Disk(Location, Stat),
    Stored(Arc<dyn Store>),
}

/// Both parts are shared with the tree, so a file costs no path of its own.
struct Location {
    folder: Arc<Path>,
    name: Arc<[u8]>,
}

impl Location {
    fn path(&self) -> PathBuf {
        self.folder.join(self.name.to_path_lossy())
    }
}

impl Blob {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self::at(Place::Memory(bytes), None)
    }

    pub fn on_disk(folder: Arc<Path>, name: Arc<[u8]>, stat: Stat, id: Option<ObjectId>) -> Self {
        Self::at(Place::Disk(Location { folder, name }, stat), id)
    }

    pub fn stored(store: Arc<dyn Store>, id: ObjectId) -> Self {
        Self::at(Place::Stored(store), Some(id))
    }

    fn at(place: Place, id: Option<ObjectId>) -> Self {
        Self(Arc::new(Inner {
            id: id.map_or_else(OnceLock::new, OnceLock::from),
            place,
        }))
    }

    pub fn known_id(&self) -> Option<ObjectId> {
        self.0.id.get().copied()
    }

    /// What the file looked like, if the bytes are a file on disk.
    pub fn stat(&self) -> Option<Stat> {
        match self.0.place {
            Place::Disk(_, stat) => Some(stat),
            _ => None,
        }
    }

    pub fn id(&self) -> Result<ObjectId> {
        if let Some(id) = self.known_id() {
            return Ok(id);
        }
        let id = match &self.0.place {
            Place::Disk(location, stat) => with_unchanged(location, *stat, |file| {
                ObjectId::of_blob_stream(file, stat.size)
            })?,
            _ => ObjectId::of_blob(&self.bytes()?),
        };
        Ok(*self.0.id.get_or_init(|| id))
    }

    pub fn same_as(&self, other: &Self) -> Result<bool> {
        match (&self.0.place, &other.0.place) {
            _ if Arc::ptr_eq(&self.0, &other.0) => Ok(true),
            (Place::Memory(ours), Place::Memory(theirs)) => Ok(ours == theirs),
            _ => Ok(self.id()? == other.id()?),
        }
    }

    pub fn bytes(&self) -> Result<Cow<'_, [u8]>> {
        match &self.0.place {
            Place::Memory(bytes) => Ok(bytes.into()),
            Place::Disk(location, stat) => {
                with_unchanged(location, *stat, |file| stat.read(file)).map(Cow::from)
            }
            Place::Stored(store) => {
                let id = self.id()?;
                let bytes = store.read(id)?;
                if ObjectId::of_blob(&bytes) != id {
                    return Err(Error::invalid(format!(
                        "the cache's copy of blob {id} is damaged"
                    ))
                    .hint("delete lfpatch's cache folder; it is filled again as needed"));
                }
                Ok(bytes.into())
            }
        }
    }

    /// Writes the bytes to `target`, without loading a large file into memory.
    pub fn copy_to(&self, target: &mut std::fs::File) -> Result<()> {
        /// Below this, one read and one write take fewer system calls than `io::copy`.
        const LARGE: u64 = 1 << 17;
        match &self.0.place {
            Place::Disk(location, stat) if stat.size > LARGE => {
                with_unchanged(location, *stat, |file| io::copy(file, target)).map(drop)
            }
            _ => Ok(target.write_all(&self.bytes()?)?),
        }
    }
}

/// Reads a file, and then makes sure that it is still the one that was scanned.
fn with_unchanged<T>(
    location: &Location,
    stat: Stat,
    read: impl FnOnce(&mut std::fs::File) -> io::Result<T>,
) -> Result<T> {
    let path = location.path();
    let mut file = fs_err::File::open(&path)?.into_file();
    let outcome = read(&mut file);
    if Stat::of(&file.metadata()?) != stat {
        return Err(Error::invalid(format!(
            "{} changed while lfpatch was running",
            path.display()
        ))
        .hint("run the command again"));
    }
    outcome.context(|| format!("cannot copy or read {}", path.display()))
}

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Blob").field(&self.known_id()).finish()
    }
}
