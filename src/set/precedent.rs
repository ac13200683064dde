//! What patches did in one series, to hold the same patches against in another.

use rustc_hash::FxHashMap;

use super::Step;
use crate::patch::scope;
use crate::tree::Tree;
use crate::{Error, Result};

/// By each patch's label, the trees before and after it.
#[derive(Default)]
pub struct Precedent<'a>(FxHashMap<&'a str, [Tree; 2]>);

impl<'a> Precedent<'a> {
    /// It ends at the first step that does not apply.
    pub fn of(ground: &Tree, steps: impl IntoIterator<Item = &'a Step>) -> Self {
        let mut tree = ground.clone();
        let effect = |step: &'a Step| {
            let before = tree.clone();
            step.apply(&mut tree).ok()?;
            Some((&*step.label, [before, tree.clone()]))
        };
        Self(steps.into_iter().map_while(effect).collect())
    }

    pub fn forget(&mut self, step: &Step) {
        self.0.remove(&*step.label);
    }

    /// Refuses a change of `step` that is in another block between the `new` trees; see [`scope::stray`].
    pub fn hold(&self, step: &Step, new: [&Tree; 2], hint: &str) -> Result<()> {
        let Some(old) = self.0.get(&*step.label) else {
            return Ok(());
        };
        for path in step.diff.paths() {
            let files = [&old[0], &old[1], new[0], new[1]].map(|tree| tree.get(path));
            let [Some(a), Some(b), Some(c), Some(d)] = files else {
                continue;
            };
            if a.same_as(c)? {
                continue;
            }
            let [a, b, c, d] = [a, b, c, d].map(|file| file.blob.bytes());
            if let Some(stray) = scope::stray([&a?, &b?], [&c?, &d?]) {
                return Err(Error::patch(format!("{}: {path}: {stray}", step.label)).hint(hint));
            }
        }
        Ok(())
    }

    /// Applies `steps` to `ground`, and holds each.
    pub fn hold_all(&self, ground: &Tree, steps: &[Step], hint: &str) -> Result<()> {
        let mut tree = ground.clone();
        steps.iter().try_for_each(|step| {
            let before = tree.clone();
            step.apply(&mut tree)?;
            self.hold(step, [&before, &tree], hint)
        })
    }
}
