//! After an earlier commit is changed, git merges the later ones, and can take a block for its twin.

use rustc_hash::FxHashMap;

use super::Record;
use super::exporter::Candidate;
use crate::Result;
use crate::selection::Selection;
use crate::set::Set;
use crate::tree::Tree;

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
        let hint =
            "move it back with `git commit --fixup`; if it belongs there, export with --force";
        step.refuse_stray([&before, &after], [now.before, &now.commit.tree])
            .map_err(|error| error.hint(hint))?;
    }
    Ok(())
}
