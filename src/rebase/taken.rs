//! Upstream may take a patch together with later ones that change its lines. Alone, it then
//! conflicts, puts back what they took out, or goes to other lines or another file.

use rustc_hash::FxHashSet;

use super::loss::Effect;
use super::merge::{Renames, merge};
use crate::Result;
use crate::set::Step;
use crate::tree::Tree;

/// Whether `onto` has all of the `first` patch, once those of the `later` ones that it has all of
/// are taken back out, from the last.
pub fn is_under_later<'a>(
    first: (&Step, Effect<'_>),
    later: impl Iterator<Item = (&'a Step, Effect<'a>)>,
    onto: &Tree,
    renames: &Renames,
) -> Result<bool> {
    let merged = |from: &Tree, to: &Tree, onto: &Tree| {
        let merged = merge(from, to, onto, renames, "");
        merged.map(|it| it.conflicts.is_empty().then_some(it.tree))
    };
    let has = |tree: &Tree, patch: Effect<'_>| match merged(patch.before, patch.after, tree)? {
        Some(result) => tree.diff(&result).map(|changes| changes.is_empty()),
        None => Ok(false),
    };
    let (mut paths, mut related) = (FxHashSet::from_iter(first.0.diff.paths()), Vec::new());
    for (step, effect) in later {
        if step.diff.paths().any(|path| paths.contains(path)) {
            paths.extend(step.diff.paths());
            related.push(effect);
        }
    }
    let mut tree = onto.clone();
    for patch in related.into_iter().rev() {
        if has(&tree, patch)? {
            tree = merged(patch.after, patch.before, &tree)?.unwrap_or(tree);
        }
    }
    if !has(&tree, first.1)? {
        return Ok(false);
    }
    // Any tree seems to have patches that cancel out.
    let without_all = merged(first.1.after, first.1.before, &tree)?;
    without_all.map_or(Ok(true), |tree| Ok(!tree.diff(onto)?.is_empty()))
}
