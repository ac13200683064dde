//! What must hold before `lock` pins a base that no rebase has seen: an edited folder, or a new release.

use rustc_hash::FxHashSet;

use super::patches::Texts;
use super::{Ground, Precedent, Set};
use crate::Result;
use crate::lock::{Lock, LockedRelease};
use crate::manifest::{Os, Release};
use crate::selection::{Request, Selection};

impl Set {
    /// The new pin forgets the old one, which a rebase needs. So every patch must apply to `ground`,
    /// optional ones too. One that is as `lock` records it must also stay in the blocks that it changes on
    /// the `pinned` ground, wherever that can still be had.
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
            let mut precedent = old_ground
                .as_ref()
                .map(|old| Precedent::of(&old.tree, &steps))
                .unwrap_or_default();
            // A patch that changed too may be made for the new base.
            for (selected, step) in selection.patches.iter().zip(&steps) {
                if lock.patches.get(&selected.variant.file) != Some(&step.diff.text().digest()) {
                    precedent.forget(step);
                }
            }
            let hint = format!(
                "`lfpatch rebase --release {} --onto {}` merges the patch",
                pinned.name, selection.release.base
            );
            precedent.hold_all(&ground.tree, &steps, &hint)?;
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
        let mut seen = FxHashSet::default();
        for os in Os::ALL {
            let [old, new] =
                [other, release].map(|it| self.select(&Request::default_for(&it.name, os)));
            let (old, new) = (old?, new?);
            if seen.insert((old.digest(), new.digest())) {
                let [old, new] = [old, new].map(|it| self.steps_from(&it.patches, texts));
                Precedent::of(&other_ground.tree, &old?).hold_all(&ground.tree, &new?, &hint)?;
            }
        }
        Ok(())
    }
}
