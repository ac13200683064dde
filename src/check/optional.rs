//! An optional patch that does not apply may lean on other optional ones, and not say so.

use rustc_hash::FxHashSet;

use super::{Replayed, Steps};
use crate::Result;
use crate::selection::{LeftOut, Selection};
use crate::tree::Tree;

/// Replays the selection for patch `id`. If that fails, it tries earlier optional patches under it.
pub fn replay<'a>(
    selection: &Selection<'a>,
    id: &str,
    ground: &Tree,
    steps: &Steps<'_>,
) -> Result<Replayed<'a>> {
    let attempt = |selection: &Selection<'a>| super::replay(selection, Some(id), ground, steps);
    let alone = attempt(selection)?;
    if !alone.needs.is_empty() {
        return Ok(alone);
    }
    let suspects = suspects(selection, id, steps);
    // The suspects join in order, if they fit. One that was kept out then gets a turn to go first.
    let mut turns = vec![None];
    while let Some(first) = turns.pop() {
        let mut company = vec![id];
        for suspect in first.iter().chain(&suspects) {
            company.push(suspect);
            let request = selection.request_with(&company)?;
            let replayed = attempt(&Selection::unchecked(selection.manifest, &request)?)?;
            let mut needed = replayed.needs.iter().flat_map(|needs| &needs.needed);
            if replayed.findings.is_empty() && needed.any(|it| suspects.contains(it)) {
                return Ok(replayed);
            }
            let mut findings = replayed.findings.iter();
            if findings.any(|it| it.patch.as_deref() != Some(id)) {
                company.pop();
                match first {
                    None => turns.push(Some(*suspect)),
                    Some(first) if first == *suspect => break,
                    Some(_) => {}
                }
            }
        }
    }
    Ok(alone)
}

/// The optional patches before `id` that `selection` lacks, and that share a file with it.
fn suspects<'a>(selection: &Selection<'a>, id: &str, steps: &Steps<'_>) -> Vec<&'a str> {
    let paths = |id| {
        let variants = (0..).map_while(move |index| steps.get(&(id, index)));
        variants.flat_map(|step| step.diff.paths())
    };
    let own = FxHashSet::from_iter(paths(id));
    let earlier = selection.manifest.patches.iter().map(|patch| &*patch.id);
    let earlier = FxHashSet::from_iter(earlier.take_while(|other| *other != id));
    let optional = selection.left_out.iter();
    let optional = optional.filter(|(_, why)| *why == LeftOut::Optional);
    optional
        .map(|(patch, _)| &*patch.id)
        .filter(|other| earlier.contains(other) && paths(other).any(|path| own.contains(path)))
        .collect()
}
