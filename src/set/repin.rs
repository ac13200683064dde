//! What must hold before `lock` pins an edited folder. The new pin forgets the old one, which a
//! rebase needs for any patch that no longer fits.

use super::patches::Texts;
use super::{Ground, Set, Step};
use crate::lock::{Lock, LockedRelease};
use crate::patch::{Diff, Guesses, PatchText, write};
use crate::selection::Selection;
use crate::tree::Tree;
use crate::{Error, Result};

impl Set {
    /// Every patch must apply to `ground`, optional ones too. One that is as `lock` records it must
    /// also change the same place as on the `pinned` ground, wherever that can still be had.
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
