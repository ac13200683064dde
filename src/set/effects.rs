//! What each patch of a selection does, even an optional one that the others have since broken.

use super::{Ground, Set, Step, precedent};
use crate::Result;
use crate::selection::Selection;
use crate::tree::Tree;

pub struct Effect {
    /// Before the patch, and after it.
    pub trees: [Tree; 2],
    /// They are no part of the series, so the patch has to be merged onto that.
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
    ) -> Vec<Option<Effect>> {
        let effect = |is_apart| move |trees| Effect { trees, is_apart };
        let whole = precedent::effects(ground, steps).map(|(_, trees)| trees);
        let whole: Vec<_> = whole.map(effect(false)).map(Some).collect();
        if whole.len() == steps.len() {
            return whole;
        }
        let members = selection.patches.iter().map(|it| it.patch).zip(steps);
        let defaults = members.clone().filter(|(patch, _)| !patch.optional);
        let defaults = precedent::effects(ground, defaults.map(|(_, step)| step));
        let mut defaults = defaults.map(|(_, trees)| trees).fuse();
        let stands_alike = |set: &Self| {
            let locked = set.locked_release(&selection.release.name);
            locked.is_ok_and(|locked| ground.id().is_ok_and(|id| id == locked.ground()))
        };
        let effects = members.map(|(patch, step)| {
            let fit = |set: &Self| set.fit(selection, ground, &patch.id, step);
            let trees = match patch.optional {
                true => {
                    let mut locked = self.earlier().filter(stands_alike);
                    locked.find_map(|set| fit(&set)).or_else(|| fit(self))
                }
                false => defaults.next(),
            };
            trees.map(effect(patch.optional))
        });
        effects.collect()
    }

    /// The trees around `step`, if that is this set's patch `id`, and applies in its series on `ground`.
    fn fit(&self, like: &Selection<'_>, ground: &Tree, id: &str, step: &Step) -> Option<[Tree; 2]> {
        let selection = like.in_manifest(&self.manifest, &like.release.name).ok()?;
        let place = selection.patches.iter().position(|it| it.patch.id == id)?;
        let steps = self.steps(&selection.patches[..=place]).ok()?;
        (steps[place].diff.body() == step.diff.body()).then_some(())?;
        let mut effects = precedent::effects(ground, &steps);
        effects.nth(place).map(|(_, trees)| trees)
    }

    /// Like [`Self::prepare`], with each patch's [effect](Self::effects).
    pub(crate) fn prepare_effects(
        &self,
        selection: &Selection<'_>,
    ) -> Result<(Ground, Vec<(Step, Effect)>)> {
        let (ground, steps) = self.load(selection)?;
        let effects = self.effects(selection, &ground.tree, &steps);
        if effects.iter().any(Option::is_none) {
            Step::apply_all(&steps, &mut ground.tree.clone())?;
        }
        let effects: Vec<_> = effects.into_iter().flatten().collect();
        if effects.iter().any(|effect| effect.is_apart) {
            let mut rest = selection.clone();
            rest.patches.retain(|it| !it.patch.optional);
            self.prepare(&rest)?;
        } else {
            self.refuse_strays(selection, &ground, &steps)?;
        }
        Ok((ground, steps.into_iter().zip(effects).collect()))
    }
}
