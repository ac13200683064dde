//! What must hold before `lock` pins a base that no rebase has seen: an edited folder, or a new release.

use super::patches::Texts;
use super::{Ground, Precedent, Set, Step};
use crate::lock::{Lock, LockedRelease};
use crate::manifest::{Os, Release};
use crate::patch::{Diff, Guesses, PatchText, write};
use crate::selection::{Request, Selection};
use crate::tree::Tree;
use crate::{Error, Result};

impl Set {
    /// The new pin forgets the old one, which a rebase needs. So every patch must apply to `ground`,
    /// optional ones too. One that is as `lock` records it must also change the same place as on the
    /// `pinned` ground, wherever that can still be had.
    pub(super) fn vet_new_pin(
        &self,
        lock: &Lock,
        pinned: &LockedRelease,
        ground: &Ground,
        texts: &Texts<'_>,
    ) -> Result<()> {
        let old_ground = self.pinned_ground(pinned).ok();
        for (selection, _) in Selection::covering(&self.manifest, &pinned.name)? {
            let steps = self.steps_from(&selection.patches, texts)?;
            let mut old = old_ground.as_ref().map(|old| old.tree.clone());
            let mut new = ground.tree.clone();
            for (selected, step) in selection.patches.iter().zip(&steps) {
                let (old_before, new_before) = (old.clone(), new.clone());
                step.apply(&mut new)?;
                old.take_if(|old| step.apply(old).is_err());
                let is_locked =
                    || lock.patches.get(&selected.variant.file) == Some(&step.diff.text().digest());
                if let Some((before, after)) = old_before.as_ref().zip(old.as_ref())
                    && !fares_alike(step, [before, after], [&new_before, &new])?
                    && is_locked()
                {
                    return Err(Error::patch(format!(
                        "{} applies to the edited base, but perhaps not where it did before",
                        step.label
                    ))
                    .hint(format!(
                        "`lfpatch rebase --release {} --onto {}` merges it",
                        pinned.name, selection.release.base
                    )));
                }
            }
        }
        Ok(())
    }

    /// The patches that `release` shares with the last one in `lock` must stay in their blocks.
    pub(super) fn vet_new_release(
        &self,
        lock: &Lock,
        release: &Release,
        ground: &Ground,
        texts: &Texts<'_>,
    ) -> Result<()> {
        let mut known = self.manifest.releases.iter().rev();
        let Some((other, locked)) = known.find_map(|it| Some((it, lock.release(&it.name)?))) else {
            return Ok(());
        };
        let other_ground = self.ground(other, Some(locked))?;
        let hint = format!(
            "take the release out again, and add it with `lfpatch rebase --release {} --as {} --onto {}`",
            other.name, release.name, release.base
        );
        Os::ALL.into_iter().try_for_each(|os| {
            let [old, new] = [other, release].map(|it| {
                let selection = self.select(&Request::default_for(&it.name, os))?;
                self.steps_from(&selection.patches, texts)
            });
            Precedent::of(&other_ground.tree, &old?).hold_all(&ground.tree, &new?, &hint)
        })
    }
}

/// Whether `step` does to the new tree what it did to the old. Its own context may have had a twin
/// there, so its change is written again with context that has none.
fn fares_alike(step: &Step, old: [&Tree; 2], new: [&Tree; 2]) -> Result<bool> {
    let part = |tree: &Tree| {
        let mut part = Tree::default();
        let files = step
            .diff
            .paths()
            .map(|path| (path, tree.get(path).cloned()));
        part.update(files).map(|()| part)
    };
    let (before, mut result) = (part(old[0])?, part(new[0])?);
    if before.diff(&result)?.is_empty() {
        return Ok(true);
    }
    let text = write::diff(&before, &part(old[1])?)?;
    let applies = text.is_empty()
        || Diff::parse(PatchText::new(text), 1)?
            .apply(&mut result, Guesses::NONE)
            .is_ok();
    Ok(applies && result.diff(&part(new[1])?)?.is_empty())
}
