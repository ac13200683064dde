//! Remembers a locked folder, so that `rebase` still has the old base after the folder is edited.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use bstr::BString;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::Origin;
use crate::digest::{ObjectId, TreeId};
use crate::disk::Index;
use crate::git::Enclosing;
use crate::lock::Pin;
use crate::tree::{File, Store, Tree, path};
use crate::{Context, Error, Result, files};

fn listing(context: &Context, id: TreeId) -> PathBuf {
    context.cache.root().join("snapshots").join(id.to_string())
}

/// Keeps the list of the tree's files, and the bytes of those in `keep`.
pub fn save<'a>(context: &Context, tree: &Tree, keep: &[&'a File]) -> Result<()> {
    let listing = listing(context, tree.id()?);
    if !listing.exists() {
        Index::save_tree(&listing, tree, SystemTime::UNIX_EPOCH)?;
    }
    let folder = context.cache.folder("blobs")?;
    let named = |file: &&'a File| Ok((folder.join(file.blob.id()?.to_string()), *file));
    let blobs: Vec<_> = keep.par_iter().map(named).collect::<Result<_>>()?;
    files::write_missing(blobs, |file| file.blob.bytes())
}

/// The tree `id` that `folder` once held: from the history of the repository around it or around
/// `root`, or else [`cached`].
pub fn recall(
    context: &Context,
    root: &Path,
    folder: &Path,
    id: TreeId,
    current: &Tree,
) -> Result<Option<Tree>> {
    for place in [folder, root].into_iter().filter(|place| place.exists()) {
        if let Some(tree) = Enclosing::find(place)?
            .map(|repository| repository.find_tree(id))
            .transpose()?
            .flatten()
        {
            return Ok(Some(tree));
        }
    }
    cached(context, id, current)
}

/// The tree `id` from the cache, with the files that have not changed from `current`.
pub fn cached(context: &Context, id: TreeId, current: &Tree) -> Result<Option<Tree>> {
    let mut unchanged = FxHashMap::default();
    for (_, file) in current.files() {
        unchanged.insert(file.blob.id()?, file.blob.clone());
    }
    let store: Arc<dyn Store> = Arc::new(Kept {
        folder: context.cache.root().join("blobs"),
        unchanged,
    });
    listed(context, id, |_| store)
}

/// The locked tree of a folder base, from its listing and with no look at the folder. Each file is
/// checked when it is read, so one that was edited since is an error then.
pub fn unedited(context: &Context, root: &Path, pin: &Pin) -> Result<Option<Tree>> {
    let Origin::Folder(folder) = pin.source.origin() else {
        return Ok(None);
    };
    listed(context, pin.tree, |index| {
        let paths = index
            .files()
            .filter_map(|(path, file)| Some((file?.blob, path)));
        Arc::new(Unedited {
            folder: root.join(folder),
            paths: paths.collect(),
        })
    })
}

fn listed(
    context: &Context,
    id: TreeId,
    store: impl FnOnce(&Index) -> Arc<dyn Store>,
) -> Result<Option<Tree>> {
    let tree = Index::load(&listing(context, id))?
        .map(|index| Tree::stored(index.files(), &store(&index)))
        .transpose()?;
    Ok(tree.filter(|tree| tree.id().is_ok_and(|found| found == id)))
}

struct Unedited {
    folder: PathBuf,
    paths: FxHashMap<ObjectId, BString>,
}

impl Store for Unedited {
    fn read(&self, id: ObjectId) -> Result<Vec<u8>> {
        let path = path::on_disk(&self.folder, &self.paths[&id]);
        files::read(&path)?.ok_or_else(|| Error::invalid(format!("{} is gone", path.display())))
    }
}

struct Kept {
    folder: PathBuf,
    unchanged: FxHashMap<ObjectId, crate::tree::Blob>,
}

impl Store for Kept {
    fn read(&self, id: ObjectId) -> Result<Vec<u8>> {
        if let Some(blob) = self.unchanged.get(&id) {
            return Ok(blob.bytes()?.into_owned());
        }
        files::optional(fs_err::read(self.folder.join(id.to_string())))?.ok_or_else(|| {
            Error::invalid(format!("a file of the old base (blob {}) is gone: its folder was edited, and the cache keeps only the files that patches touch", id.short()))
                .hint("put the old base back, and give the new one a folder of its own")
        })
    }
}
