//! Which files differ between two trees.

use std::sync::Arc;

use bstr::BString;

use super::{File, Node, Tree, path};
use crate::Result;

/// A path whose file was added, removed or changed.
#[derive(Clone, Debug)]
pub struct Change {
    pub path: BString,
    pub old: Option<File>,
    pub new: Option<File>,
}

impl Tree {
    /// What turns this tree into `new`. Folders that the two share are not entered.
    pub fn diff(&self, new: &Self) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        collect(self, new, b"", &mut changes)?;
        changes.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(changes)
    }

    /// The entries of two folders side by side, in order of name.
    pub fn pair<'a>(
        &'a self,
        other: &'a Self,
    ) -> impl Iterator<Item = (&'a [u8], Option<&'a Node>, Option<&'a Node>)> {
        let (mut left, mut right) = (
            self.entries().iter().peekable(),
            other.entries().iter().peekable(),
        );
        std::iter::from_fn(move || {
            let name = [left.peek(), right.peek()]
                .into_iter()
                .flatten()
                .map(|&entry| &*entry.0)
                .min()?;
            let ours = left
                .next_if(|entry| *entry.0 == *name)
                .map(|entry| &entry.1);
            let theirs = right
                .next_if(|entry| *entry.0 == *name)
                .map(|entry| &entry.1);
            Some((name, ours, theirs))
        })
    }
}

/// A node as a file and as a folder; it is at most one of them.
pub(crate) fn split(node: Option<&Node>) -> (Option<&File>, Option<&Tree>) {
    match node {
        Some(Node::File(file)) => (Some(file), None),
        Some(Node::Folder(folder)) => (None, Some(folder)),
        None => (None, None),
    }
}

fn collect(old: &Tree, new: &Tree, prefix: &[u8], changes: &mut Vec<Change>) -> Result<()> {
    if Arc::ptr_eq(&old.0, &new.0) || old.0.id.get().is_some_and(|id| new.0.id.get() == Some(id)) {
        return Ok(());
    }
    let empty = Tree::default();
    for (name, old, new) in old.pair(new) {
        let ((old_file, old_folder), (new_file, new_folder)) = (split(old), split(new));
        let changed = match (old_file, new_file) {
            (Some(old), Some(new)) => !old.same_as(new)?,
            (old, new) => old.or(new).is_some(),
        };
        if changed {
            changes.push(Change {
                path: path::join(prefix, name),
                old: old_file.cloned(),
                new: new_file.cloned(),
            });
        }
        if old_folder.or(new_folder).is_some() {
            collect(
                old_folder.unwrap_or(&empty),
                new_folder.unwrap_or(&empty),
                &path::join(prefix, name),
                changes,
            )?;
        }
    }
    Ok(())
}
