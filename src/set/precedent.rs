//! What patches did in one series, to hold the same patches against in another.

use rustc_hash::FxHashMap;

use super::{Effect, Step};
use crate::patch::scope::{self, Way};
use crate::tree::Tree;
use crate::{Error, Result};

/// By each patch's [body](crate::patch::Diff::body), the trees before and after it.
pub struct Precedent<'a>(FxHashMap<&'a [u8], Effect>);

impl<'a> Precedent<'a> {
    /// It ends at the first step that does not apply.
    pub fn of(ground: &Tree, steps: impl IntoIterator<Item = &'a Step>) -> Self {
        Self::new(Effect::of_each(ground, steps))
    }

    pub fn new(effects: impl Iterator<Item = (&'a Step, Effect)>) -> Self {
        Self(
            effects
                .map(|(step, effect)| (step.diff.body(), effect))
                .collect(),
        )
    }

    pub fn forget(&mut self, step: &Step) {
        self.0.remove(step.diff.body());
    }

    /// Refuses a change of `step` that is in another block between the `new` trees; see [`scope::stray`].
    pub fn hold(&self, step: &Step, new: [&Tree; 2], way: Way, hint: &str) -> Result<()> {
        let Some(old) = self.0.get(step.diff.body()) else {
            return Ok(());
        };
        for path in step.diff.paths() {
            let files = [&old.before, &old.after, new[0], new[1]].map(|tree| tree.get(path));
            let [Some(a), Some(b), Some(c), Some(d)] = files else {
                continue;
            };
            if a.same_as(c)? {
                continue;
            }
            let [a, b, c, d] = [a, b, c, d].map(|file| file.blob.bytes());
            if let Some(stray) = scope::stray([&a?, &b?], [&c?, &d?], way) {
                return Err(Error::patch(format!("{}: {path}: {stray}", step.label)).hint(hint));
            }
        }
        Ok(())
    }

    /// Applies `steps` to `ground` and holds each, up to the first that does not apply.
    pub fn hold_all<'s>(
        &self,
        ground: &Tree,
        steps: impl IntoIterator<Item = &'s Step>,
        hint: &str,
    ) -> Result<()> {
        Effect::of_each(ground, steps).try_for_each(|(step, Effect { before, after })| {
            self.hold(step, [&before, &after], Way::Applied, hint)
        })
    }
}
