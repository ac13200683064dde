//! From a selection to a tree, in memory and on disk.

use std::path::Path;
use std::sync::OnceLock;

use super::applied::{Applied, report};
use super::by_file::ByFile;
use super::locking::touches;
use super::{Ground, Layer, Set, Step};
use crate::disk::{self, InPlace};
use crate::lock::{self, LockedRelease, LockedResult};
use crate::patch::Outcome;
use crate::selection::Selection;
use crate::source::Origin;
use crate::tree::Tree;
use crate::{Error, Result};

/// A selection, applied in memory.
struct Replay {
    ground: Ground,
    steps: Vec<Step>,
    outcomes: Vec<Outcome>,
    tree: Tree,
}

impl Set {
    /// The selection's tree, in memory.
    pub fn tree(&self, selection: &Selection<'_>) -> Result<Tree> {
        Ok(self.replay(selection)?.tree)
    }

    /// Makes `folder` hold the selection's tree. All of it is checked, and only what differs is
    /// written. `force` overwrites hand edits.
    pub fn apply(&self, selection: &Selection<'_>, folder: &Path, force: bool) -> Result<Applied> {
        let replay = self.replay(selection)?;
        self.refuse_overlap(selection, folder, &replay.ground.base)?;
        let written = disk::write(&replay.tree, folder, force, &*self.context.progress)?;
        Ok(report(
            selection,
            &replay.ground.pins[0],
            replay.tree.id()?,
            &replay.steps,
            &replay.outcomes,
            written,
        ))
    }

    /// Patches `folder`, which holds the base or an earlier result. Only the touched files are
    /// read, and for a default selection the base itself is not needed.
    pub fn apply_in_place(
        &self,
        selection: &Selection<'_>,
        folder: &Path,
        force: bool,
    ) -> Result<Applied> {
        if let Some(applied) = self.apply_locked_in_place(selection, folder, force)? {
            return Ok(applied);
        }
        let Replay {
            ground,
            steps,
            outcomes,
            tree,
        } = self.replay(selection)?;
        let (base, touches) = (&ground.pins[0], touches(&ground, &steps, &tree)?);
        let load_base = || Ok(ground.base.clone());
        let written = InPlace::open(
            folder,
            base.tree,
            touches,
            &load_base,
            &*self.context.progress,
        )?
        .write(&tree, force)?;
        Ok(report(
            selection,
            base,
            tree.id()?,
            &steps,
            &outcomes,
            written,
        ))
    }

    /// `None` if the lock does not record this selection's result.
    fn apply_locked_in_place(
        &self,
        selection: &Selection<'_>,
        folder: &Path,
        force: bool,
    ) -> Result<Option<Applied>> {
        if selection.unlocked {
            return Ok(None);
        }
        let base = OnceLock::new();
        let load_base = || {
            let pinned = || {
                Ok(self
                    .pinned_base(&self.locked_release(&selection.release.name)?.base)?
                    .tree)
            };
            base.get_or_init(pinned).clone()
        };
        let open = || {
            let Some((locked, result)) = self.locked_result(selection)? else {
                return Ok(None);
            };
            let target = InPlace::open(
                folder,
                locked.base.tree,
                result.touches()?,
                &load_base,
                &*self.context.progress,
            )?;
            Ok::<_, Error>(Some((locked, result.tree, target)))
        };
        let (opened, steps) = rayon::join(open, || self.locked_steps(selection));
        let (steps, Some((locked, tree, target))) = (steps?, opened?) else {
            return Ok(None);
        };
        let layers = self.locked_layers(locked)?;
        let series = ByFile::new(
            layers
                .iter()
                .flat_map(|layer| &layer.steps)
                .chain(&steps)
                .collect(),
        );
        let written = target.write(&series, force)?;
        let outcomes = series.into_outcomes();
        Ok(Some(report(
            selection,
            &locked.base,
            tree,
            &steps,
            &outcomes[outcomes.len() - steps.len()..],
            written,
        )))
    }

    fn locked_layers(&self, locked: &LockedRelease) -> Result<Vec<Layer>> {
        let layer = |(number, pin): (usize, &lock::Pin)| {
            let layer = self.layer(number, &pin.source, Some(pin))?;
            match pin.series == Some(layer.series.digest()) {
                true => Ok(layer),
                false => Err(lock::stale(&[format!(
                    "layer {number} ({}) changed",
                    pin.source
                )])),
            }
        };
        (1..).zip(&locked.layers).map(layer).collect()
    }

    /// What the lock records for this very selection, if anything.
    pub(crate) fn locked_result(
        &self,
        selection: &Selection<'_>,
    ) -> Result<Option<(&LockedRelease, &LockedResult)>> {
        if selection.unlocked {
            return Ok(None);
        }
        let (locked, digest) = (
            self.lock()?.release(&selection.release.name),
            selection.digest(),
        );
        Ok(locked.and_then(|locked| {
            Some((
                locked,
                locked
                    .results
                    .iter()
                    .find(|result| result.selection == digest)?,
            ))
        }))
    }

    /// The selection's patches, once the manifest and every patch file are known to match the lock.
    fn locked_steps(&self, selection: &Selection<'_>) -> Result<Vec<Step>> {
        let (texts, digests) = self.all_texts()?;
        let steps = self.steps_from(&selection.patches, &texts);
        match &self.drift(&digests)?[..] {
            [] => steps,
            changes => Err(lock::stale(changes)),
        }
    }

    /// The release and the patches of a selection, checked against the lock unless it is unlocked.
    pub fn prepare(&self, selection: &Selection<'_>) -> Result<(Ground, Vec<Step>)> {
        let (ground, steps) = self.load(selection)?;
        self.refuse_strays(selection, &ground, &steps)?;
        Ok((ground, steps))
    }

    pub(super) fn load(&self, selection: &Selection<'_>) -> Result<(Ground, Vec<Step>)> {
        let name = &selection.release.name;
        if selection.unlocked {
            let locked = self.lock_if_any()?.and_then(|lock| lock.release(name));
            return Ok((
                self.ground(selection.release, locked)?,
                self.steps(&selection.patches)?,
            ));
        }
        let steps = self.locked_steps(selection)?;
        let locked = self.locked_release(name)?;
        let ground = self.ground(selection.release, Some(locked))?;
        match &self.ground_drift(locked, &ground)[..] {
            [] => Ok((ground, steps)),
            changes => Err(lock::stale(changes)),
        }
    }

    fn replay(&self, selection: &Selection<'_>) -> Result<Replay> {
        let (ground, steps) = self.prepare(selection)?;
        let mut tree = ground.tree.clone();
        let outcomes = steps
            .iter()
            .zip(&selection.patches)
            .map(|(step, it)| step.apply(&mut tree).map_err(|error| it.with_remedy(error)))
            .collect::<Result<_>>()?;
        match self.locked_result(selection)? {
            Some((_, result)) if result.tree != tree.id()? => Err(lock::stale(&[format!(
                "the patches give tree {}, and it records {}",
                tree.id()?,
                result.tree
            )])),
            _ => Ok(Replay {
                ground,
                steps,
                outcomes,
                tree,
            }),
        }
    }

    /// Output must not land on the set or the base, nor become a part of the base.
    fn refuse_overlap(&self, selection: &Selection<'_>, folder: &Path, base: &Tree) -> Result<()> {
        let folder = std::path::absolute(folder)?;
        let existing = folder
            .ancestors()
            .find(|ancestor| ancestor.exists())
            .unwrap_or(&folder);
        let folder =
            fs_err::canonicalize(existing)?.join(folder.strip_prefix(existing).unwrap_or(&folder));
        let refuse = |why: &str| {
            Err(Error::invalid(format!(
                "cannot write the tree to {}: {why}",
                folder.display()
            ))
            .hint("choose another folder, or patch a copy of the base with --in-place"))
        };
        if fs_err::canonicalize(&self.root)?.starts_with(&folder) {
            return refuse("the set is in it");
        }
        let source = &selection.release.base;
        let Origin::Folder(path) = source.origin() else {
            return Ok(());
        };
        let base_folder = fs_err::canonicalize(self.root.join(path))?;
        match folder.strip_prefix(&base_folder) {
            _ if base_folder.starts_with(&folder) => refuse("the base is in it"),
            Ok(inner)
                if base.node(inner.as_os_str().as_encoded_bytes()).is_some()
                    || (source.exclude.is_empty() && !source.tracked) =>
            {
                refuse("it is inside the base, and not in the base's `exclude`")
            }
            _ => Ok(()),
        }
    }
}
