//! What each patch of a selection does, even an optional one that the others have since broken.

use super::{Ground, Set, Step};
use crate::Result;
use crate::patch::Outcome;
use crate::selection::Selection;
use crate::tree::{Change, Tree};

/// The trees around a patch.
pub struct Effect {
    pub before: Tree,
    pub after: Tree,
}

impl Effect {
    /// Applies `step` to `tree`.
    pub fn of(step: &Step, tree: &mut Tree) -> Result<(Self, Outcome)> {
        let before = tree.clone();
        let outcome = step.apply(tree)?;
        let after = tree.clone();
        Ok((Self { before, after }, outcome))
    }

    /// Each step with its effect, up to the first that does not apply.
    pub(super) fn of_each<'a>(
        ground: &Tree,
        steps: impl IntoIterator<Item = &'a Step>,
    ) -> impl Iterator<Item = (&'a Step, Self)> {
        let (mut tree, steps) = (ground.clone(), steps.into_iter());
        steps.map_while(move |step| Some((step, Self::of(step, &mut tree).ok()?.0)))
    }

    pub fn changes(&self) -> Result<Vec<Change>> {
        self.before.diff(&self.after)
    }
}

/// Where a patch of a selection applies.
pub struct Fit {
    pub effect: Effect,
    /// Its trees are no part of the series, so the patch has to be merged onto that.
    pub is_apart: bool,
}

impl Set {
    /// One for each of the selection's `steps`. If they do not apply together, the optional ones
    /// are taken apart from the rest, each as it last applied.
    pub(crate) fn effects(
        &self,
        selection: &Selection<'_>,
        ground: &Tree,
        steps: &[Step],
    ) -> Vec<Option<Fit>> {
        let fitted = |is_apart| move |effect| Fit { effect, is_apart };
        let whole = Effect::of_each(ground, steps).map(|(_, effect)| effect);
        let whole: Vec<_> = whole.map(fitted(false)).map(Some).collect();
        if whole.len() == steps.len() {
            return whole;
        }
        let members = selection.patches.iter().map(|it| it.patch).zip(steps);
        let defaults = members.clone().filter(|(patch, _)| !patch.optional);
        let defaults = Effect::of_each(ground, defaults.map(|(_, step)| step));
        let mut defaults = defaults.map(|(_, effect)| effect).fuse();
        let stands_alike = |set: &Self| {
            let locked = set.locked_release(&selection.release.name);
            locked.is_ok_and(|locked| ground.id().is_ok_and(|id| id == locked.ground()))
        };
        let effects = members.map(|(patch, step)| {
            let fit = |set: &Self| set.fit(selection, ground, &patch.id, step);
            let effect = match patch.optional {
                true => {
                    let mut locked = self.earlier().filter(stands_alike);
                    locked.find_map(|set| fit(&set)).or_else(|| fit(self))
                }
                false => defaults.next(),
            };
            effect.map(fitted(patch.optional))
        });
        effects.collect()
    }

    /// The trees around `step`, if that is this set's patch `id`, and applies in its series on `ground`.
    fn fit(&self, like: &Selection<'_>, ground: &Tree, id: &str, step: &Step) -> Option<Effect> {
        let selection = like.in_manifest(&self.manifest, &like.release.name).ok()?;
        let place = selection.patches.iter().position(|it| it.patch.id == id)?;
        let steps = self.steps(&selection.patches[..=place]).ok()?;
        (steps[place].diff.body() == step.diff.body()).then_some(())?;
        let mut effects = Effect::of_each(ground, &steps);
        effects.nth(place).map(|(_, effect)| effect)
    }

    /// Like [`Self::prepare`], with each patch's [effect](Self::effects).
    pub(crate) fn prepare_effects(
        &self,
        selection: &Selection<'_>,
    ) -> Result<(Ground, Vec<(Step, Fit)>)> {
        let (ground, steps) = self.load(selection)?;
        let effects = self.effects(selection, &ground.tree, &steps);
        if effects.iter().any(Option::is_none) {
            Step::apply_all(&steps, &mut ground.tree.clone())?;
        }
        let effects: Vec<_> = effects.into_iter().flatten().collect();
        if effects.iter().any(|fit| fit.is_apart) {
            let mut rest = selection.clone();
            rest.patches.retain(|it| !it.patch.optional);
            self.prepare(&rest)?;
        } else {
            self.refuse_strays(selection, &ground, &steps)?;
        }
        Ok((ground, steps.into_iter().zip(effects).collect()))
    }
}
