//! Reads what the user made of a stopped patch.

use bstr::ByteSlice;
use rustc_hash::FxHashSet;

use super::state::tree_folder;
use crate::git::Tracked;
use crate::patch::{is_conflict_marker, write};
use crate::set::{Effect, Set};
use crate::tree::{File, Tree};
use crate::{Error, Result, disk};

/// The tree folder, without new files that are ignored or that editors and merge tools leave behind.
pub fn read(set: &Set, old: &Effect, onto: &Tree) -> Result<Tree> {
    const LEFTOVERS: [&[u8]; 6] = [b"~", b"#", b".orig", b".rej", b".swp", b".bak"];
    let folder = tree_folder(set);
    let tracked = Tracked::standalone(&set.context, &folder, "".as_ref())?;
    let takes = |path: &[u8], is_folder| {
        let expected = onto.node(path).is_some() || old.after.node(path).is_some();
        Ok(expected
            || (!LEFTOVERS.iter().any(|ending| path.ends_with(ending))
                && tracked.takes(path, is_folder)?))
    };
    let changes = onto.diff(&disk::read_back(&folder, &takes)?)?;
    let markers = |file: Option<&File>| {
        file.map_or(Ok(0), |file| {
            Ok::<_, Error>(
                file.blob
                    .bytes()?
                    .lines()
                    .filter(|line| is_conflict_marker(line))
                    .count(),
            )
        })
    };
    let own = old.changes()?;
    let own = own.iter().filter_map(|change| change.new.as_ref());
    let own: FxHashSet<_> = own.map(|file| file.blob.id()).collect::<Result<_>>()?;
    let (mut marked, mut built, mut files) = (Vec::new(), Vec::new(), Vec::new());
    for change in changes {
        if let (None, Some(file)) = (&change.old, &change.new)
            && old.after.get(&change.path).is_none()
            && !own.contains(&file.blob.id()?)
            && write::is_binary(&file.blob.bytes()?)
        {
            built.push(change.path.to_string());
        }
        if markers(change.new.as_ref())?
            > markers(change.old.as_ref())?.max(markers(old.after.get(&change.path))?)
        {
            marked.push(change.path.to_string());
        }
        files.push((change.path, change.new));
    }
    if !marked.is_empty() {
        return Err(
            Error::patch(format!("{} still has conflict markers", folder.display()))
                .with_detail(disk::excerpt(&marked)),
        );
    }
    if !built.is_empty() {
        return Err(Error::invalid(format!(
            "{} has new binary files, which would join the patch",
            folder.display()
        ))
        .with_detail(disk::excerpt(&built))
        .hint(
            "remove what a build left there; add any others with `lfpatch edit` after the rebase",
        ));
    }
    let mut tree = onto.clone();
    tree.update(files).map(|()| tree)
}
