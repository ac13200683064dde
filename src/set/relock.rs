//! Where a folder, a layer or a patch was changed by hand, or a release is new, the lock does not
//! vouch for the result. The patches that did not change must then stay in their blocks.

use bstr::BString;
use rustc_hash::FxHashSet;

use super::{Ground, Precedent, Set, Step};
use crate::Result;
use crate::lock::LockedRelease;
use crate::manifest::Release;
use crate::selection::Selection;
use crate::tree::Tree;

impl Set {
    /// `None` if there is nothing to compare `release` with. A new one has the last that is locked.
    pub(super) fn past<'a>(
        &'a self,
        release: &'a Release,
        ground: &'a Ground,
    ) -> Result<Option<Past<'a>>> {
        let Some(lock) = self.lock_if_any()? else {
            return Ok(None);
        };
        let known = self.manifest.releases.iter().rev();
        let mut known = std::iter::once(release).chain(known);
        let locked = known.find_map(|it| lock.release(&it.name));
        let Some(locked) = locked.or(lock.releases.last()) else {
            return Ok(None);
        };
        let then = self.locked_ground(locked, ground).ok();
        let is_sibling =
            locked.name != release.name && self.manifest.release(Some(&locked.name)).is_ok();
        Ok(then.map(|then| Past {
            now: self,
            then: (!is_sibling).then(|| self.as_locked(lock)).flatten(),
            is_sibling,
            locked,
            grounds: [then, ground.tree.clone()],
            hint: remedy(locked, release, ground),
        }))
    }
}

fn remedy(locked: &LockedRelease, release: &Release, ground: &Ground) -> String {
    let (name, base) = (&locked.name, &release.base);
    if *name != release.name {
        format!(
            "take the release out again, and add it with `lfpatch rebase --release {name} --as {} --onto {base}`",
            release.name
        )
    } else if locked.base.tree != ground.pins[0].tree {
        format!("`lfpatch rebase --release {name} --onto {base}` merges the patch")
    } else {
        "an earlier patch or a layer changed. Correct this patch's line numbers or context; if it belongs there, lock or export with --force".into()
    }
}

/// A locked release, to hold a changed or a new one against.
pub(super) struct Past<'a> {
    now: &'a Set,
    /// The set as it was locked. Without it, the one of `now` stands in.
    then: Option<Set>,
    /// The locked release is another of today's set.
    is_sibling: bool,
    locked: &'a LockedRelease,
    /// Then, and now.
    grounds: [Tree; 2],
    hint: String,
}

impl Past<'_> {
    /// `steps` are the selection's.
    pub fn hold(&self, selection: &Selection<'_>, steps: &[Step]) -> Result<()> {
        let Ok(old) = self.steps_then(selection) else {
            return Ok(());
        };
        let [then, now] = &self.grounds;
        let differing = differing_paths([then, now], [&old, steps])?;
        let [old, steps] = [&old[..], steps].map(|steps| shaping(&differing, steps));
        let mut precedent = Precedent::of(then, old.iter().copied());
        if self.then.is_none() && !self.is_sibling {
            // A patch that changed may be made for the new ground.
            let locked: FxHashSet<_> = self.now.lock()?.patches.values().collect();
            let changed = |step: &&Step| !locked.contains(&step.diff.text().digest());
            old.into_iter()
                .filter(changed)
                .for_each(|step| precedent.forget(step));
        }
        precedent.hold_all(now, steps, &self.hint)
    }

    /// The series that the request for `selection` gave in the locked release.
    fn steps_then(&self, selection: &Selection<'_>) -> Result<Vec<Step>> {
        let set = self.then.as_ref().unwrap_or(self.now);
        set.steps(
            &selection
                .in_manifest(&set.manifest, &self.locked.name)?
                .patches,
        )
    }
}

/// The files that may differ at some point of two series.
fn differing_paths(
    [then, now]: [&Tree; 2],
    [old, new]: [&[Step]; 2],
) -> Result<FxHashSet<BString>> {
    let alike = |(old, new): &(&Step, &Step)| old.diff.body() == new.diff.body();
    let start = old.iter().zip(new).take_while(alike).count();
    let [old_rest, new_rest] = [old, new].map(|steps| steps[start..].iter().rev());
    let end = old_rest.zip(new_rest).take_while(alike).count();
    let middles = [old, new].map(|steps| &steps[start..steps.len() - end]);
    let touched = middles.into_iter().flatten().flat_map(|it| it.diff.paths());
    let mut paths: FxHashSet<_> = touched.cloned().collect();
    paths.extend(then.diff(now)?.into_iter().map(|change| change.path));
    for section in new.iter().flat_map(|step| &step.diff.sections) {
        if section.other.as_ref().is_some_and(|it| paths.contains(it)) {
            paths.insert(section.path.clone());
        }
    }
    Ok(paths)
}

/// The steps that touch `paths`, with the earlier ones that they need in order to apply.
fn shaping<'a>(paths: &'a FxHashSet<BString>, steps: &'a [Step]) -> Vec<&'a Step> {
    let (mut needed, mut kept) = (FxHashSet::default(), Vec::new());
    for step in steps.iter().rev() {
        let mut own = step.diff.paths();
        if own.any(|path| paths.contains(path) || needed.contains(path)) {
            needed.extend(step.diff.paths());
            kept.push(step);
        }
    }
    kept.reverse();
    kept
}
