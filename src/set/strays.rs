//! Adding a patch, changing one or leaving one out must not send a later one to other lines.

use fixedbitset::FixedBitSet;

use super::leaning::Replayer;
use super::{Ground, Precedent, Set, Step};
use crate::selection::{LeftOut, Selection};
use crate::tree::Tree;
use crate::{Error, Result};

impl Set {
    /// `steps` are the selection's.
    pub(super) fn refuse_strays(
        &self,
        selection: &Selection<'_>,
        ground: &Ground,
        steps: &[Step],
    ) -> Result<()> {
        if selection.unlocked
            && let Some(past) = self.past(selection.release, ground)?
        {
            past.hold(selection, steps)?;
        }
        self.hold_against_whole_series(selection, &ground.tree, steps)?;
        hold_against_defaults(selection, &ground.tree, steps)
    }

    /// The manifest's `context` cannot be trusted for this: it may never have been checked.
    fn hold_against_whole_series(
        &self,
        selection: &Selection<'_>,
        ground: &Tree,
        steps: &[Step],
    ) -> Result<()> {
        let mut left_out = selection.left_out.iter();
        if steps.is_empty() || !left_out.any(|(_, why)| *why == LeftOut::Excluded) {
            return Ok(());
        }
        let whole = selection.with_excluded();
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
    let defaults = selection.patches.iter().zip(steps);
    let defaults = defaults.filter_map(|(it, step)| (!it.patch.optional).then_some(step));
    Precedent::of(ground, defaults).hold_all(
        ground,
        steps,
        "an optional patch causes that; put it after this one",
    )
}
