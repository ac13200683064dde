//! The report of applying a selection.

use serde::Serialize;

use super::Step;
use crate::digest::{ObjectId, TreeId};
use crate::disk::Written;
use crate::lock;
use crate::patch::Outcome;
use crate::selection::{LeftOut, Selection};

/// What applying a selection did.
#[derive(Debug, Serialize)]
pub struct Applied {
    pub tree: TreeId,
    pub base_tree: TreeId,
    /// The base's, if it is a git commit.
    pub commit: Option<ObjectId>,
    pub release: String,
    pub patches: Vec<AppliedPatch>,
    pub left_out: Vec<Omitted>,
    /// Files that were written, new ones included.
    pub written: usize,
    pub added: usize,
    pub removed: usize,
    /// Files in the folder that are no part of the tree. They are left alone.
    pub strays: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct AppliedPatch {
    pub id: String,
    pub file: String,
    pub version: Option<String>,
    /// The hunks that did not land on the line that they state.
    pub offsets: Vec<Offset>,
}

#[derive(Debug, Serialize)]
pub struct Offset {
    pub path: String,
    /// Counted from 1.
    pub hunk: usize,
    pub offset: isize,
}

#[derive(Debug, Serialize)]
pub struct Omitted {
    pub id: String,
    pub why: LeftOut,
}

pub(super) fn report(
    selection: &Selection<'_>,
    base: &lock::Pin,
    tree: TreeId,
    steps: &[Step],
    outcomes: &[Outcome],
    written: Written,
) -> Applied {
    let offsets = |index: usize| {
        let landings = outcomes
            .get(index)
            .into_iter()
            .flat_map(|outcome| &outcome.landings)
            .filter(|landing| landing.offset != 0);
        let path = |section: usize| steps[index].diff.sections[section].path.to_string();
        landings
            .map(|landing| Offset {
                path: path(landing.section),
                hunk: landing.hunk + 1,
                offset: landing.offset,
            })
            .collect()
    };
    let patches = selection
        .patches
        .iter()
        .enumerate()
        .map(|(index, selected)| AppliedPatch {
            id: selected.patch.id.clone(),
            file: selected.variant.file.clone(),
            version: selected.variant.version.clone(),
            offsets: offsets(index),
        });
    let Written {
        written,
        added,
        removed,
        strays,
    } = written;
    Applied {
        tree,
        base_tree: base.tree,
        commit: base.commit,
        release: selection.release.name.clone(),
        patches: patches.collect(),
        left_out: selection
            .left_out
            .iter()
            .map(|(patch, why)| Omitted {
                id: patch.id.clone(),
                why: *why,
            })
            .collect(),
        written,
        added,
        removed,
        strays,
    }
}
