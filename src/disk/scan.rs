//! Reads a folder as a tree, without opening its files.

use std::fs::DirEntry;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use bstr::ByteSlice;
use rayon::prelude::*;

use super::state::is_state_folder;
use super::{Index, Record, Stat, sys};
use crate::digest::Sha256;
use crate::progress::Unit;
use crate::tree::{Blob, Entry, File, Mode, Node, Tree, path};
use crate::{Context, Error, Result, ResultExt};

/// Says whether to take the file or, with `true`, the folder at a path.
pub type Filter<'a> = &'a (dyn Fn(&[u8], bool) -> Result<bool> + Sync);

/// Everything in `root` that `filter` takes, apart from `.git` and lfpatch's own state.
/// Files that `index` vouches for come with their ids; the others are read when theirs are needed.
pub fn scan(root: &Path, index: &Index, filter: Filter<'_>) -> Result<Tree> {
    Scan { index, filter }.folder(&root.into(), b"", 0)
}

/// Like [`scan`], but with every id known. Only files that changed since the last call are read.
pub fn scan_cached(context: &Context, root: &Path, filter: Filter<'_>) -> Result<Tree> {
    let root = fs_err::canonicalize(root)?;
    let memo = context
        .cache
        .root()
        .join("scans")
        .join(Sha256::of(root.as_os_str().as_encoded_bytes()).to_string());
    let began = SystemTime::now();
    let index = Index::load(&memo)?.unwrap_or_default();
    let tree = scan(&root, &index, filter)?;
    let mut unread = Vec::new();
    tree.walk(&mut |_, node| match node {
        Node::File(file) if file.blob.known_id().is_none() && file.mode != Mode::Symlink => {
            unread.push(file)
        }
        _ => {}
    });
    if !unread.is_empty() {
        let task =
            context
                .progress
                .start("reading the base", Unit::Items, Some(unread.len() as u64));
        unread
            .par_iter()
            .try_for_each(|file| file.blob.id().map(|_| task.advance(1)))?;
        Index::save_tree(&memo, &tree, began)?;
    }
    Ok(tree)
}

struct Scan<'a> {
    index: &'a Index,
    filter: Filter<'a>,
}

impl Scan<'_> {
    fn folder(&self, folder: &Arc<Path>, prefix: &[u8], depth: usize) -> Result<Tree> {
        let failure = || format!("cannot read {}", folder.display());
        if depth > path::MAX_DEPTH {
            return Err(Error::invalid(format!(
                "it is more than {} folders deep",
                path::MAX_DEPTH
            ))
            .context(failure()));
        }
        let (mut files, mut folders) = (Vec::new(), Vec::new());
        let (mut records, mut path) = (self.index.folder(prefix), path::join(prefix, b""));
        let start = path.len();
        for entry in std::fs::read_dir(folder).context(failure)? {
            let entry = entry.context(failure)?;
            let name: Arc<[u8]> = entry.file_name().as_encoded_bytes().into();
            let is_folder = entry.file_type().context(failure)?.is_dir();
            path.truncate(start);
            path.extend_from_slice(&name);
            if path::is_git_folder(&name)
                || (is_folder && is_state_folder(&name))
                || !(self.filter)(&path, is_folder)?
            {
                continue;
            }
            if is_folder {
                folders.push((name, path.clone()));
            } else {
                files.push((name, entry));
            }
        }
        files.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let mut entries = Vec::with_capacity(files.len() + folders.len());
        for (name, entry) in files {
            let file = self.file(&entry, folder, &name, records.advance_to(&name))?;
            entries.extend(file.map(|file| (name, Node::File(file))));
        }
        let folders = folders.into_par_iter().map(|(name, path)| {
            let tree = self.folder(&folder.join(name.to_path_lossy()).into(), &path, depth + 1)?;
            Ok((name, Node::Folder(tree)))
        });
        entries.extend(folders.collect::<Result<Vec<Entry>>>()?);
        Ok(Tree::from_entries(entries))
    }

    /// `None` for a socket, pipe or device, which git passes over too.
    fn file(
        &self,
        entry: &DirEntry,
        folder: &Arc<Path>,
        name: &Arc<[u8]>,
        record: Option<Record>,
    ) -> Result<Option<File>> {
        let metadata = entry
            .metadata()
            .context(|| format!("cannot read {}", entry.path().display()))?;
        let stat = Stat::of(&metadata);
        Ok(
            match sys::mode(&metadata, record.and_then(|record| Some(record.file?.mode))) {
                Some(Mode::Symlink) => Some(read_link(&entry.path())?),
                Some(mode) => {
                    let known = record
                        .filter(|record| self.index.vouches(record, stat))
                        .and_then(|record| record.file);
                    Some(File {
                        mode,
                        blob: Blob::on_disk(
                            folder.clone(),
                            name.clone(),
                            stat,
                            known.map(|file| file.blob),
                        ),
                    })
                }
                None => None,
            },
        )
    }
}

pub(super) fn read_link(path: &Path) -> Result<File> {
    Ok(File::new(
        Mode::Symlink,
        fs_err::read_link(path)?
            .into_os_string()
            .into_encoded_bytes(),
    ))
}
