//! Removing what builds wrote, and nothing that a person did.

use std::path::{Path, PathBuf};

use super::{DEFAULT_TREE, FOLDER, LOG, OTHER_TREES, log, store, workshop};
use crate::files::{self, Guard, remove};
use crate::{Context, Error, Result, disk};

/// Removes the trees, workshops, cached builds and binaries of the set at `root`, and returns
/// what it removed. Unless `force`, a tree with hand edits stops it before anything goes.
pub fn clean(root: &Path, force: bool, context: &Context) -> Result<Vec<PathBuf>> {
    let build = root.join(FOLDER);
    let workshops = subfolders(&build.join(workshop::FOLDER))?;
    let _guards = workshops
        .iter()
        .map(|folder| Guard::acquire(&folder.with_extension("lock"), &*context.progress))
        .collect::<Result<Vec<_>>>()?;
    let mut trees = subfolders(&build.join(OTHER_TREES))?;
    trees.push(build.join(DEFAULT_TREE));
    // Compilers' messages name a workshop's sources, so those get edited too. Builds add files there.
    let sources = workshops
        .iter()
        .filter_map(|folder| workshop::read_only_sources(folder));
    let guarded =
        (trees.iter().map(|tree| (tree.clone(), true))).chain(sources.map(|tree| (tree, false)));
    for (tree, with_added) in guarded.filter(|_| !force) {
        let mut edits = disk::inspect(&tree, with_added)?.1;
        // A scan passes over a repository, whose commits and stashes are someone's work too.
        edits.extend((with_added && tree.join(".git").exists()).then(|| ".git".into()));
        if !edits.is_empty() {
            return Err(Error::invalid(format!("{} has hand edits", tree.display()))
                .with_detail(edits.join("\n"))
                .hint("keep them as a patch, or pass --force to drop them"));
        }
    }
    let mut doomed = vec![disk::state_folder(&build.join(DEFAULT_TREE))];
    doomed.extend(
        [DEFAULT_TREE, OTHER_TREES, workshop::FOLDER, store::FOLDER].map(|name| build.join(name)),
    );
    doomed.retain(|path| path.exists());
    for target in subfolders(&build)?
        .into_iter()
        .filter(|folder| !doomed.contains(folder))
        .collect::<Vec<_>>()
    {
        let mut was_built = false;
        for folder in subfolders(&target)?.iter().chain([&target]) {
            was_built |= unpublish(folder)?;
        }
        // A target's folder stays if the user keeps files of their own there.
        if was_built && fs_err::remove_dir(&target).is_ok() {
            doomed.push(target);
        }
    }
    // A tree that outlived its state would look edited by hand.
    trees
        .iter()
        .chain(&doomed)
        .try_for_each(|path| remove(path))?;
    let _ = fs_err::remove_dir(&build);
    Ok(doomed)
}

/// Removes the binaries and the log of one build. Returns whether `folder` held one.
fn unpublish(folder: &Path) -> Result<bool> {
    let record = store::Record::read(folder);
    if record.is_none() && !log::is_ours(&folder.join(LOG)) {
        return Ok(false);
    }
    let bin = folder.join("bin");
    record
        .iter()
        .flat_map(|record| &record.outputs)
        .try_for_each(|output| remove(&bin.join(&output.name)))?;
    [store::LOCK, store::RECORD, LOG]
        .iter()
        .try_for_each(|name| remove(&folder.join(name)))?;
    let _ = fs_err::remove_dir(bin);
    if folder
        .parent()
        .is_some_and(|parent| !parent.ends_with(FOLDER))
    {
        let _ = fs_err::remove_dir(folder);
    }
    Ok(true)
}

/// The folders in `folder` whose names do not start with a dot.
pub(super) fn subfolders(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in files::optional(fs_err::read_dir(folder))?
        .into_iter()
        .flatten()
    {
        let entry = entry?;
        if entry.file_type()?.is_dir() && !entry.file_name().as_encoded_bytes().starts_with(b".") {
            found.push(entry.path());
        }
    }
    found.sort();
    Ok(found)
}
