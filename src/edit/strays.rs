//! After an earlier commit is changed, git merges the later ones, and can take a block for its twin.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Record;
use super::exporter::Candidate;
use crate::Result;
use crate::patch::scope::Way;
use crate::selection::Selection;
use crate::set::{Precedent, Set};
use crate::tree::Tree;

/// Holds each commit against its patch, as that applies to `base` in the set.
pub fn refuse(
    set: &Set,
    selection: &Selection<'_>,
    record: &Record,
    base: &Tree,
    candidates: &[Candidate<'_>],
) -> Result<()> {
    let recorded: FxHashSet<_> = record.entries.iter().map(|entry| &entry.id).collect();
    let mut held = selection.clone();
    held.patches.retain(|it| recorded.contains(&it.patch.id));
    let steps = set.steps(&held.patches)?;
    let effects = steps.iter().zip(set.effects(&held, base, &steps));
    let precedent = Precedent::new(effects.filter_map(|(step, it)| Some((step, it?.effect))));
    let ids = held.patches.iter().map(|it| &it.patch.id);
    let steps: FxHashMap<_, _> = ids.zip(&steps).collect();
    let hint = "move it back with `git commit --fixup`; if it belongs there, export with --force";
    for candidate in candidates {
        if let Some((_, entry)) = candidate.origin {
            precedent.hold(
                steps[&entry.id],
                [candidate.before, &candidate.commit.tree],
                Way::Merged,
                hint,
            )?;
        }
    }
    Ok(())
}
