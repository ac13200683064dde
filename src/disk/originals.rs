//! Finds the base's files for a folder that is patched in place: in it, or among the backups.

use std::path::{Path, PathBuf};

use super::journal::{JOURNAL, Journal};
use super::scan::read_link;
use super::state::state_folder;
use super::{Stat, excerpt, sys};
use crate::digest::ObjectId;
use crate::git::{Upstream, holds_change};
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

/// What [`undo_in_place`] did, and could not do.
#[derive(Default)]
pub struct Undone {
    pub files: usize,
    /// Why the tree may still hold patches.
    pub doubt: Option<Error>,
}

/// Takes lfpatch's own in-place changes back out of `tree`, a scan of `folder`. What a checkout
/// has since got from upstream stays, even if it equals those changes.
pub fn undo_in_place(folder: &Path, tree: &mut Tree) -> Result<Undone> {
    let state = state_folder(folder);
    let journal = Journal::load(&state)?;
    if journal.touches.is_empty() {
        return Ok(Undone::default());
    }
    let (upstream, mut originals, mut unknown) = (Upstream::of(folder), Vec::new(), Vec::new());
    for (path, versions) in &journal.touches {
        let (file, before) = (tree.get(path), versions[0].before);
        let found = id_of(file)?;
        let is_ours = journal.wrote(path, found).next().is_some();
        if found == before || (found.is_none() && !is_ours) {
            continue;
        }
        // The outer `None` of these two is "not known", and the inner one "no such file".
        let theirs = upstream.as_ref().and_then(|it| it.file(path, before));
        let kept = match before {
            Some(id) => read_backup(&state, path, id)?.map(Some),
            None => Some(None),
        };
        let theirs_id = theirs.as_ref().map(|it| id_of(it.as_ref())).transpose()?;
        let original = match (kept, theirs) {
            _ if theirs_id == Some(found) => continue,
            _ if !is_ours => None,
            (Some(kept), Some(theirs)) if holds_change([kept.as_ref(), theirs.as_ref()], file)? => {
                Some(theirs)
            }
            (kept, theirs) => kept.or(theirs.filter(|_| theirs_id == Some(before))),
        };
        match original {
            Some(original) => originals.push((path, original)),
            None => unknown.push(path.to_string()),
        }
    }
    let files = originals.len();
    tree.update(originals)?;
    let doubt = (!unknown.is_empty()).then(|| doubt(folder, &state, &unknown));
    Ok(Undone { files, doubt })
}

fn doubt(folder: &Path, state: &Path, paths: &[String]) -> Error {
    let folder = folder.display();
    Error::invalid(format!(
        "{folder} was patched in place, and in these files the patches can no longer be told from the base"
    ))
    .with_detail(excerpt(paths))
    .hint(format!(
        "if no file there holds the patches any more, delete {}",
        state.join(JOURNAL).display()
    ))
    .hint(format!(
        "otherwise take them out first: with `git stash`, or by reverting the commit that has them. Outside a checkout, save your edits and run `lfpatch apply --in-place {folder} --force`, and then with --unpatched"
    ))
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
