//! Archives as trees. Their files go into one spool file, so no entry ever names a path on disk.

use std::io::{BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use bstr::{BString, ByteSlice};
use rustc_hash::FxHashMap;

use crate::digest::{Digest, ObjectId, Sha256};
use crate::disk::Index;
use crate::progress::{Progress, Reader, Unit};
use crate::tree::{FileId, Mode, Store, Tree, path};
use crate::{Context, Error, Result, ResultExt, files};

/// The largest file, and the most that one archive may unpack to.
const MAX_FILE_BYTES: u64 = 4 << 30;
const MAX_TOTAL_BYTES: u64 = 64 << 30;

/// Each path's file, or `None` for a folder.
type Entries = FxHashMap<BString, Option<FileId>>;

/// Reads a tar (plain, gzip or xz) or zip file. Entries under `.git` are left out.
pub fn read(archive: &Path, progress: &dyn Progress) -> Result<Tree> {
    let mut spool = tempfile::tempfile()?;
    let entries = unpack(archive, &mut spool, progress)?;
    Tree::stored(entries, &Spool::open(spool)?)
        .context(|| format!("cannot unpack {}", archive.display()))
}

/// The archive with this digest, if it was read into the cache before.
pub fn cached(context: &Context, sha256: Sha256) -> Result<Option<Tree>> {
    let stem = context
        .cache
        .root()
        .join("archives")
        .join(sha256.to_string());
    let spool = files::optional(fs_err::File::open(stem.with_extension("spool")))?;
    let both = Index::load(&stem.with_extension("index"))?.zip(spool);
    both.map(|(index, spool)| Tree::stored(index.files(), &Spool::open(spool.into_file())?))
        .transpose()
}

/// Like [`read`], through the cache.
pub fn read_cached(context: &Context, archive: &Path, sha256: Sha256) -> Result<Tree> {
    if let Some(tree) = cached(context, sha256)? {
        return Ok(tree);
    }
    let folder = context.cache.folder("archives")?;
    let stem = folder.join(sha256.to_string());
    let mut spool = files::temporary_in(&folder)?;
    let entries = unpack(archive, spool.as_file_mut(), &*context.progress)?;
    let tree = Tree::stored(entries, &Spool::open(spool.reopen()?)?)
        .context(|| format!("cannot unpack {}", archive.display()))?;
    spool
        .persist(stem.with_extension("spool"))
        .map_err(std::io::Error::from)?;
    Index::save_tree(&stem.with_extension("index"), &tree, SystemTime::now())?;
    Ok(tree)
}

fn unpack(archive: &Path, spool: &mut std::fs::File, progress: &dyn Progress) -> Result<Entries> {
    let mut unpacker = Unpacker {
        spool,
        table: Vec::new(),
        total: 0,
        entries: Entries::default(),
    };
    unpacker
        .archive(archive, progress)
        .context(|| format!("cannot unpack {}", archive.display()))?;
    unpacker.table.extend(unpacker.total.to_le_bytes());
    unpacker.spool.write_all(&unpacker.table)?;
    Ok(unpacker.entries)
}

struct Unpacker<'a> {
    spool: &'a mut std::fs::File,
    /// Each file's id and size, in order. It ends the spool, followed by its own offset.
    table: Vec<u8>,
    total: u64,
    entries: Entries,
}

impl Unpacker<'_> {
    fn archive(&mut self, archive: &Path, progress: &dyn Progress) -> Result<()> {
        let file = fs_err::File::open(archive)?;
        let task = progress.start("unpacking", Unit::Bytes, Some(file.metadata()?.len()));
        let mut reader = BufReader::with_capacity(1 << 16, Reader(&file, &*task));
        match reader.fill_buf()? {
            [0x1f, 0x8b, ..] => self.tar(flate2::bufread::MultiGzDecoder::new(reader)),
            [0xfd, b'7', b'z', b'X', b'Z', ..] => {
                self.tar(liblzma::bufread::XzDecoder::new_multi_decoder(reader))
            }
            [b'P', b'K', ..] => self.zip(BufReader::new(&file)),
            head if head.get(257..262) == Some(b"ustar") => self.tar(reader),
            _ => Err(Error::invalid(
                "it is not a tar, tar.gz, tar.xz or zip file",
            )),
        }
    }

    fn tar(&mut self, reader: impl Read) -> Result<()> {
        use tar::EntryType;
        let mut archive = tar::Archive::new(reader);
        for entry in archive.entries()? {
            let mut entry = entry?;
            let kind = entry.header().entry_type();
            let Some(path) = entry_path(&entry.path_bytes())? else {
                continue;
            };
            let link = entry.link_name_bytes().unwrap_or_default().into_owned();
            let file = match kind {
                EntryType::Directory => None,
                EntryType::Symlink => {
                    Some(self.store(Mode::Symlink, link.len() as u64, &link[..])?)
                }
                EntryType::Link => {
                    let target = self
                        .entries
                        .get(&path::normalize(&link)?)
                        .copied()
                        .flatten();
                    Some(target.ok_or_else(|| {
                        Error::invalid(format!(
                            "{path} is a hard link to a file that the archive lacks"
                        ))
                    })?)
                }
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                    Some(self.store(regular(entry.header().mode()?), entry.size(), &mut entry)?)
                }
                _ => continue,
            };
            self.entries.insert(path, file);
        }
        // A compressed stream's checksum comes after the last entry.
        std::io::copy(&mut archive.into_inner(), &mut std::io::sink())?;
        Ok(())
    }

    fn zip(&mut self, reader: impl Read + Seek) -> Result<()> {
        let mut archive = zip::ZipArchive::new(reader)?;
        for number in 0..archive.len() {
            let mut entry = archive.by_index(number)?;
            let Some(path) = entry_path(&entry.name_raw().replace("\\", "/"))? else {
                continue;
            };
            let mode = if entry.is_symlink() {
                Mode::Symlink
            } else {
                regular(entry.unix_mode().unwrap_or(0))
            };
            let file = (!entry.is_dir())
                .then(|| self.store(mode, entry.size(), &mut entry))
                .transpose()?;
            self.entries.insert(path, file);
        }
        Ok(())
    }

    fn store(&mut self, mode: Mode, size: u64, content: impl Read) -> Result<FileId> {
        self.total = self.total.saturating_add(size);
        if size > MAX_FILE_BYTES || self.total > MAX_TOTAL_BYTES {
            return Err(Error::invalid(format!(
                "it holds a file over {} GiB, or over {} GiB in all",
                MAX_FILE_BYTES >> 30,
                MAX_TOTAL_BYTES >> 30
            )));
        }
        let mut bytes = Vec::new();
        if content.take(size + 1).read_to_end(&mut bytes)? as u64 != size {
            return Err(Error::invalid(
                "it is truncated or corrupt: a file does not have its stated size",
            ));
        }
        let blob = ObjectId::of_blob(&bytes);
        self.spool.write_all(&bytes)?;
        self.table
            .extend(blob.0.into_iter().chain(size.to_le_bytes()));
        Ok(FileId { mode, blob })
    }
}

fn regular(permissions: u32) -> Mode {
    if permissions & 0o100 == 0 {
        Mode::Regular
    } else {
        Mode::Executable
    }
}

/// `None` for the top folder itself, and for anything under `.git`.
fn entry_path(name: &[u8]) -> Result<Option<BString>> {
    if name.split_str("/").any(path::is_git_folder) {
        return Ok(None);
    }
    Ok(Some(path::normalize(name)?).filter(|path| !path.is_empty()))
}

struct Spool {
    file: Mutex<std::fs::File>,
    /// Offset and size.
    places: FxHashMap<ObjectId, (u64, u64)>,
}

impl Spool {
    fn open(mut file: std::fs::File) -> Result<Arc<dyn Store>> {
        let (mut start, mut table) = ([0; 8], Vec::new());
        file.seek(SeekFrom::End(-8))?;
        file.read_exact(&mut start)?;
        file.seek(SeekFrom::Start(u64::from_le_bytes(start)))?;
        file.read_to_end(&mut table)?;
        let (mut places, mut offset) = (FxHashMap::default(), 0);
        for row in table.as_chunks::<28>().0 {
            let size = u64::from_le_bytes(std::array::from_fn(|index| row[20 + index]))
                .min(MAX_FILE_BYTES);
            places.insert(
                Digest(std::array::from_fn(|index| row[index])),
                (offset, size),
            );
            offset += size;
        }
        Ok(Arc::new(Self {
            file: Mutex::new(file),
            places,
        }))
    }
}

impl Store for Spool {
    /// A blob that a damaged spool lacks reads as empty, and then fails the check of its id.
    fn read(&self, id: ObjectId) -> Result<Vec<u8>> {
        let (offset, size) = self.places.get(&id).copied().unwrap_or_default();
        let mut bytes = vec![0; size as usize];
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}
