//! Writes many objects as one pack, which is far faster than a file for each.

use std::borrow::Cow;
use std::io::{BufWriter, Write};
use std::path::Path;

use flate2::write::ZlibEncoder;
use flate2::{Compression, Crc};
use rayon::prelude::*;
use rustc_hash::FxHashSet;
use sha1::{Digest as _, Sha1};

use crate::digest::ObjectId;
use crate::progress::{Progress, Unit};
use crate::tree::{Blob, Node, Tree};
use crate::{Result, files};

/// How many objects are compressed at a time, which bounds the memory used.
const BATCH: usize = 256;

enum Object<'a> {
    Commit(Vec<u8>),
    Tree(&'a Tree),
    Blob(&'a Blob),
}

#[derive(Default)]
pub struct Pack<'a> {
    objects: Vec<(ObjectId, Object<'a>)>,
    seen: FxHashSet<ObjectId>,
}

/// An object's place in the pack.
struct Row {
    id: ObjectId,
    crc: u32,
    offset: u64,
}

impl<'a> Pack<'a> {
    pub fn add_commit(&mut self, text: Vec<u8>) -> ObjectId {
        let id = ObjectId::of_object("commit", &text);
        self.add(id, Object::Commit(text));
        id
    }

    pub fn add_tree(&mut self, tree: &'a Tree) -> Result<()> {
        if self.add(tree.id()?, Object::Tree(tree)) {
            for (_, node) in tree.entries() {
                match node {
                    Node::File(file) => drop(self.add(file.blob.id()?, Object::Blob(&file.blob))),
                    Node::Folder(folder) => self.add_tree(folder)?,
                }
            }
        }
        Ok(())
    }

    fn add(&mut self, id: ObjectId, object: Object<'a>) -> bool {
        let new = self.seen.insert(id);
        self.objects.extend(new.then_some((id, object)));
        new
    }

    /// Writes the pack and its index, in version 2 of both formats, into `objects/pack`.
    pub fn write(&self, folder: &Path, progress: &dyn Progress) -> Result<()> {
        let task = progress.start(
            "writing commits",
            Unit::Items,
            Some(self.objects.len() as u64),
        );
        let (mut file, mut hasher) = (
            BufWriter::with_capacity(1 << 18, files::temporary_in(folder)?),
            Sha1::new(),
        );
        let header = [
            *b"PACK",
            2_u32.to_be_bytes(),
            (self.objects.len() as u32).to_be_bytes(),
        ]
        .concat();
        hasher.update(&header);
        file.write_all(&header)?;
        let (mut rows, mut offset) = (Vec::new(), header.len() as u64);
        for batch in self.objects.chunks(BATCH) {
            let entries: Vec<_> = batch
                .par_iter()
                .map(|(_, object)| object.entry())
                .collect::<Result<_>>()?;
            for ((id, _), entry) in batch.iter().zip(entries) {
                let mut crc = Crc::new();
                crc.update(&entry);
                rows.push(Row {
                    id: *id,
                    crc: crc.sum(),
                    offset,
                });
                offset += entry.len() as u64;
                hasher.update(&entry);
                file.write_all(&entry)?;
            }
            task.advance(batch.len() as u64);
        }
        let checksum: [u8; 20] = hasher.finalize().into();
        file.write_all(&checksum)?;
        let stem = folder.join(format!("pack-{}", hex::encode(checksum)));
        let file = file
            .into_inner()
            .map_err(std::io::IntoInnerError::into_error)?;
        file.persist(stem.with_extension("pack"))
            .map_err(std::io::Error::from)?;
        files::replace(&stem.with_extension("idx"), &index(rows, checksum))
    }
}

impl Object<'_> {
    /// The type and size, four and then seven bits at a time, and the deflated content.
    fn entry(&self) -> Result<Vec<u8>> {
        let (kind, content): (u8, Cow<'_, [u8]>) = match self {
            Self::Commit(text) => (1, text.into()),
            Self::Tree(tree) => (2, tree.git_object()?.into()),
            Self::Blob(blob) => (3, blob.bytes()?),
        };
        let (mut entry, mut byte, mut size) = (
            Vec::new(),
            kind << 4 | (content.len() & 0xf) as u8,
            content.len() >> 4,
        );
        while size > 0 {
            entry.push(byte | 0x80);
            (byte, size) = ((size & 0x7f) as u8, size >> 7);
        }
        entry.push(byte);
        let mut encoder = ZlibEncoder::new(entry, Compression::fast());
        encoder.write_all(&content)?;
        Ok(encoder.finish()?)
    }
}

fn index(mut rows: Vec<Row>, pack_checksum: [u8; 20]) -> Vec<u8> {
    /// Marks an offset as an index into the table of 64-bit offsets.
    const LARGE: u32 = 1 << 31;
    rows.sort_unstable_by_key(|row| row.id);
    let mut out = [*b"\xfftOc", 2_u32.to_be_bytes()].concat();
    out.extend(
        (0..=255).flat_map(|first| {
            (rows.partition_point(|row| row.id.0[0] <= first) as u32).to_be_bytes()
        }),
    );
    out.extend(rows.iter().flat_map(|row| row.id.0));
    out.extend(rows.iter().flat_map(|row| row.crc.to_be_bytes()));
    let mut large = Vec::new();
    for row in &rows {
        let small = u32::try_from(row.offset)
            .ok()
            .filter(|offset| *offset < LARGE);
        out.extend(small.unwrap_or(LARGE | large.len() as u32).to_be_bytes());
        large.extend(small.is_none().then_some(row.offset));
    }
    out.extend(large.iter().flat_map(|offset| offset.to_be_bytes()));
    out.extend(pack_checksum);
    let checksum = Sha1::digest(&out);
    out.extend(checksum);
    out
}
