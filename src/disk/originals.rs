//! Finds the base's files for a folder that is patched in place: in it, or among the backups.

use std::path::{Path, PathBuf};

use super::journal::Journal;
use super::scan::read_link;
use super::state::state_folder;
use super::{Stat, sys};
use crate::digest::ObjectId;
use crate::tree::{File, FileId, Mode, Tree, id_of};
use crate::{Error, Result, files};

/// Where the base's version of `path` is kept while the folder holds a patched one.
pub fn backup(state: &Path, path: &[u8]) -> PathBuf {
    state.join(ObjectId::of_blob(path).to_string())
}

pub fn read_backup(state: &Path, path: &[u8], wanted: FileId) -> Result<Option<File>> {
    let file = read(&backup(state, path), Some(wanted))?.1;
    Ok(file
        .filter(|file| file.blob.known_id() == Some(wanted.blob))
        .map(|file| File {
            mode: wanted.mode,
            ..file
        }))
}

/// Takes lfpatch's own in-place changes back out of `tree`, a scan of `folder`.
/// Returns how many files that concerned.
pub fn undo_in_place(folder: &Path, tree: &mut Tree) -> Result<usize> {
    let state = state_folder(folder);
    let (journal, mut originals) = (Journal::load(&state)?, Vec::new());
    for (path, versions) in &journal.touches {
        let (found, before) = (id_of(tree.get(path))?, versions[0].before);
        if found != before && journal.wrote(path, found) {
            let original = before.map(|id| read_backup(&state, path, id)).transpose()?;
            if original.as_ref().is_none_or(Option::is_some) {
                originals.push((path, original.flatten()));
            }
        }
    }
    let count = originals.len();
    tree.update(originals).map(|()| count)
}

/// What stands at a path.
#[derive(Clone, Copy, Default)]
pub struct Found {
    pub id: Option<FileId>,
    pub permissions: Option<u32>,
    pub is_folder: bool,
}

pub fn read(path: &Path, expected: Option<FileId>) -> Result<(Found, Option<File>)> {
    let Some(metadata) = files::optional(fs_err::symlink_metadata(path))? else {
        return Ok(Default::default());
    };
    let mut found = Found {
        id: None,
        permissions: sys::permissions(&metadata),
        is_folder: metadata.is_dir(),
    };
    let file = match sys::mode(&metadata, expected.map(|id| id.mode)) {
        _ if found.is_folder => return Ok((found, None)),
        Some(Mode::Symlink) => read_link(path)?,
        Some(mode) => File::new(
            mode,
            Stat::of(&metadata).read(fs_err::File::open(path)?.file_mut())?,
        ),
        None => return Err(Error::invalid(format!("{} is not a file", path.display()))),
    };
    found.id = Some(file.id()?);
    Ok((found, Some(file)))
}
