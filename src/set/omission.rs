//! Leaving a patch out must not send a later one to other lines.

use fixedbitset::FixedBitSet;

use super::leaning::Replayer;
use super::{Set, Step};
use crate::selection::Selection;
use crate::tree::Tree;
use crate::{Error, Result};

impl Set {
    /// Holds `steps`, which are the selection's, against the series that they were taken from. The
    /// manifest's `context` cannot be trusted for this: it may never have been checked.
    pub(super) fn refuse_strays(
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
