//! After an earlier commit is changed, git merges the later ones, and can take a block for its twin.

use rustc_hash::FxHashMap;

use super::Record;
use super::exporter::Candidate;
use crate::patch::scope;
use crate::selection::Selection;
use crate::set::Set;
use crate::tree::Tree;
use crate::{Error, Result};

/// Holds each commit against its patch, as that applies to `base` in the set.
pub fn refuse(
    set: &Set,
    selection: &Selection<'_>,
    record: &Record,
    base: &Tree,
    candidates: &[Candidate<'_>],
) -> Result<()> {
    let commits: FxHashMap<&str, _> = candidates
        .iter()
        .filter_map(|candidate| Some((&*candidate.origin?.1.id, candidate)))
        .collect();
    let patches: FxHashMap<&str, _> = selection
        .patches
        .iter()
        .map(|it| (&*it.patch.id, *it))
        .collect();
    let recorded = record
        .entries
        .iter()
        .filter_map(|entry| patches.get(&*entry.id));
    let recorded: Vec<_> = recorded.copied().collect();
    let mut after = base.clone();
    for (selected, step) in recorded.iter().zip(set.steps(&recorded)?) {
        let before = after.clone();
        step.apply(&mut after)?;
        let Some(now) = commits.get(&*selected.patch.id) else {
            continue;
        };
        for path in step.diff.paths() {
            let trees = [&before, &after, now.before, &now.commit.tree];
            let [Some(old), Some(patched), Some(new), Some(merged)] =
                trees.map(|tree| tree.get(path))
            else {
                continue;
            };
            if old.same_as(new)? {
                continue;
            }
            let [old, patched, new, merged] =
                [old, patched, new, merged].map(|file| file.blob.bytes());
            if let Some(stray) = scope::stray([&old?, &patched?], [&new?, &merged?]) {
                return Err(Error::patch(format!("{}: {path}: {stray}", step.label))
                    .hint("move it back with `git commit --fixup`; if it belongs there, export with --force"));
            }
        }
    }
    Ok(())
}
