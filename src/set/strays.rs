//! Adding a patch, or leaving one out, must not send a later one to other lines.

use fixedbitset::FixedBitSet;

use super::leaning::Replayer;
use super::{Set, Step};
use crate::patch::scope;
use crate::selection::Selection;
use crate::tree::Tree;
use crate::{Error, Result};

impl Set {
    /// `steps` are the selection's.
    pub(super) fn refuse_strays(
        &self,
        selection: &Selection<'_>,
        ground: &Tree,
        steps: &[Step],
    ) -> Result<()> {
        self.hold_against_whole_series(selection, ground, steps)?;
        hold_against_defaults(selection, ground, steps)
    }

    /// The manifest's `context` cannot be trusted for this: it may never have been checked.
    fn hold_against_whole_series(
        &self,
        selection: &Selection<'_>,
        ground: &Tree,
        steps: &[Step],
    ) -> Result<()> {
        let whole = selection.with_excluded();
        if steps.is_empty() || whole.len() == steps.len() {
            return Ok(());
        }
        // A patch may well be left out because it cannot be read.
        let excluded = whole.iter().filter(|(_, is_kept)| !is_kept);
        let excluded: Vec<_> = excluded.map(|(patch, _)| self.step(patch).ok()).collect();
        let (mut kept, mut excluded) = (steps.iter(), excluded.iter());
        let series: Vec<_> = whole
            .iter()
            .filter_map(|(_, is_kept)| match is_kept {
                true => Some((kept.next()?, true)),
                false => Some((excluded.next()?.as_ref()?, false)),
            })
            .collect();
        let mut replayer = Replayer::new(ground, series.iter().map(|(step, _)| *step))?;
        let mut under = FixedBitSet::with_capacity(series.len());
        let stray = (0..series.len()).filter(|at| series[*at].1).find(|at| {
            under.insert(*at);
            !replayer.holds(under.clone(), *at)
        });
        let Some(stray) = stray else {
            return Ok(());
        };
        // If it does not apply at all, that refusal says more.
        Step::apply_all(steps, &mut ground.clone())?;
        Err(Error::patch(format!(
            "{} lands on other lines than in the whole series: it leans on a patch that is left out",
            series[stray].0.label
        ))
        .hint("leave it out too; `lfpatch check --fix` records what each patch leans on"))
    }
}

/// An optional patch may move the lines that a later one changes, so only their blocks are compared.
fn hold_against_defaults(selection: &Selection<'_>, ground: &Tree, steps: &[Step]) -> Result<()> {
    if !selection.patches.iter().any(|it| it.patch.optional) {
        return Ok(());
    }
    let (mut plain, mut tree) = (ground.clone(), ground.clone());
    for (selected, step) in selection.patches.iter().zip(steps) {
        let (plain_before, before) = (plain.clone(), tree.clone());
        step.apply(&mut tree)?;
        if selected.patch.optional {
            continue;
        } else if step.apply(&mut plain).is_err() {
            break;
        }
        step.refuse_stray([&plain_before, &plain], [&before, &tree])
            .map_err(|error| error.hint("an optional patch causes that; put it after this one"))?;
    }
    Ok(())
}

impl Step {
    /// Refuses a change that is in another block between the `new` trees than between the `old`.
    /// See [`scope::stray`].
    pub fn refuse_stray(&self, old: [&Tree; 2], new: [&Tree; 2]) -> Result<()> {
        for path in self.diff.paths() {
            let files = [old[0], old[1], new[0], new[1]].map(|tree| tree.get(path));
            let [Some(a), Some(b), Some(c), Some(d)] = files else {
                continue;
            };
            if a.same_as(c)? {
                continue;
            }
            let [a, b, c, d] = [a, b, c, d].map(|file| file.blob.bytes());
            if let Some(stray) = scope::stray([&a?, &b?], [&c?, &d?]) {
                return Err(Error::patch(format!("{}: {path}: {stray}", self.label)));
            }
        }
        Ok(())
    }
}
