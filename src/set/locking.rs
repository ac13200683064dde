//! Makes the lock.

use std::collections::{BTreeMap, BTreeSet};

use super::drift::differences;
use super::patches::Texts;
use super::{Ground, Set, Step};
use crate::digest::Sha256;
use crate::disk::Touch;
use crate::lock::{self, Lock, LockedRelease, LockedResult, Pin};
use crate::manifest::{Os, Release};
use crate::selection::{Request, Selection};
use crate::source::{Origin, Source, snapshot};
use crate::tree::Tree;
use crate::{Error, Result, files, pins, toolchain};

/// Releases whose pins may move, each with the ground that it has now.
pub type Moves<'a> = &'a [(&'a str, &'a Ground)];

impl Set {
    /// Brings the lock up to date, and says what changed. Only an edited folder is pinned anew.
    pub fn update_lock(&self, update_toolchain: bool, force: bool) -> Result<(Lock, Vec<String>)> {
        let mut lock = self.make_lock(&[], force)?;
        if self.root.join("recipes").is_dir() {
            lock.toolchain =
                toolchain::refresh(&self.root, &lock.toolchain, update_toolchain, &self.context)?;
        }
        let mut changes = match self.lock_if_any()? {
            Some(old) => differences(old, &lock),
            None => vec![format!("created {}", lock::PATH)],
        };
        pins::merges::refuse_undone(self, &lock)?;
        let pin_files = pins::files::updates(self, &lock, self)?;
        if self.lock_if_any()? != Some(&lock) {
            files::save(&self.root.join(lock::PATH), lock.text()?.as_bytes())?;
        }
        for (path, content) in pin_files {
            files::save(&self.root.join(&path), &content)?;
            changes.push(format!("updated the pin in {path}"));
        }
        Ok((lock, changes))
    }

    /// The lock of the set as it is, which proves that every default selection applies. `force`
    /// accepts a patch that has gone to a similar block.
    pub fn make_lock(&self, moves: Moves<'_>, force: bool) -> Result<Lock> {
        let old = self.lock_if_any()?;
        let (texts, digests) = self.all_texts()?;
        let mut releases = Vec::new();
        for release in &self.manifest.releases {
            let locked = match moves.iter().find(|(name, _)| *name == release.name) {
                Some((_, ground)) => self.lock_release(release, ground, &texts),
                None => self.relock_release(release, &texts, &digests, force),
            };
            let several = self.manifest.releases.len() > 1;
            releases.push(locked.map_err(|error| {
                if several {
                    error.context(format!("cannot lock release {}", release.name))
                } else {
                    error
                }
            })?);
        }
        let toolchain = old.map(|old| old.toolchain.clone()).unwrap_or_default();
        let lock = Lock::new(digests, releases, toolchain);
        self.remember_patches(&lock, &texts)?;
        Ok(lock)
    }

    fn relock_release(
        &self,
        release: &Release,
        texts: &Texts<'_>,
        digests: &BTreeMap<String, Sha256>,
        force: bool,
    ) -> Result<LockedRelease> {
        let old = self.lock_if_any()?;
        // A renamed release keeps its pins, and a new one shares those of the same sources.
        let alike = |old: &Lock| {
            old.releases
                .iter()
                .rfind(|locked| locked.base.source == release.base)
                .map(|locked| locked.name.clone())
        };
        let same = old.and_then(|old| old.release(&release.name));
        let pinned = same.or_else(|| old?.release(&alike(old?)?));
        let ground = self.ground(release, pinned)?;
        if let Some(same) = same {
            refuse_moves(same, &ground)?;
        }
        let locked = self.lock_release(release, &ground, texts)?;
        // A new pin forgets the old one, which a rebase needs. So optional patches must apply too.
        if same.is_some_and(|same| same.ground() != locked.ground())
            && let Some((_, error)) = self.misfits(release, &ground.tree)?.into_iter().next()
        {
            return Err(error);
        }
        let is_settled = same == Some(&locked) && old.is_some_and(|old| old.patches == *digests);
        if !force
            && !is_settled
            && let Some(past) = self.past(release, &ground)?
        {
            for (selection, _) in Selection::covering(&self.manifest, &release.name)? {
                // An optional patch that cannot be read is refused when it is asked for.
                if let Ok(steps) = self.steps_from(&selection.patches, texts) {
                    past.hold(&selection, &steps)?;
                }
            }
        }
        Ok(locked)
    }

    fn lock_release(
        &self,
        release: &Release,
        ground: &Ground,
        texts: &Texts<'_>,
    ) -> Result<LockedRelease> {
        let mut results: Vec<LockedResult> = Vec::new();
        for os in Os::ALL {
            let selection = self.select(&Request::default_for(&release.name, os))?;
            let digest = selection.digest();
            if let Some(same) = results.iter_mut().find(|result| result.selection == digest) {
                same.os.push(os);
                continue;
            }
            let (steps, mut tree) = (
                self.steps_from(&selection.patches, texts)?,
                ground.tree.clone(),
            );
            Step::apply_all(&steps, &mut tree)?;
            results.push(LockedResult::new(
                vec![os],
                digest,
                tree.id()?,
                &touches(ground, &steps, &tree)?,
            ));
        }
        self.remember_folders(release, ground, &results, texts)?;
        Ok(LockedRelease {
            name: release.name.clone(),
            base: ground.pins[0].clone(),
            layers: ground.pins[1..].to_vec(),
            results,
        })
    }

    /// Keeps what a rebase will need of a folder: all of a tracked one, which is edited in place
    /// as a matter of course, and of any other the files that patches touch. Those are also kept as
    /// they are after layers from a folder.
    fn remember_folders(
        &self,
        release: &Release,
        ground: &Ground,
        results: &[LockedResult],
        texts: &Texts<'_>,
    ) -> Result<()> {
        let (base, layers) = (
            is_folder(&release.base),
            release.layers.iter().any(is_folder),
        );
        if !base && !layers {
            return Ok(());
        }
        let mut paths = BTreeSet::new();
        for result in results {
            paths.extend(result.touches()?.into_iter().map(|touch| touch.path));
        }
        for (_, variant) in self.manifest.variants().filter(|(patch, _)| patch.optional) {
            let diff = crate::patch::Diff::parse(texts[&*variant.file].clone(), variant.strip);
            paths.extend(diff.iter().flat_map(|diff| diff.paths()).cloned());
        }
        let save = |tree: &Tree, whole: bool| {
            let keep: Vec<_> = match whole {
                true => tree.files().into_iter().map(|(_, file)| file).collect(),
                false => paths.iter().filter_map(|path| tree.get(path)).collect(),
            };
            snapshot::save(&self.context, tree, &keep)
        };
        if base {
            save(&ground.base, release.base.tracked)?;
        }
        if layers {
            save(&ground.tree, false)?;
        }
        Ok(())
    }
}

fn is_folder(source: &Source) -> bool {
    matches!(source.origin(), Origin::Folder(_))
}

/// Every path that the layers and `steps` read or write, with its file before and after.
pub(super) fn touches(ground: &Ground, steps: &[Step], result: &Tree) -> Result<Vec<Touch>> {
    let steps = ground
        .layers
        .iter()
        .flat_map(|layer| &layer.steps)
        .chain(steps);
    let mut touches = Vec::new();
    for path in steps
        .flat_map(|step| step.diff.paths())
        .collect::<BTreeSet<_>>()
    {
        let (before, after) = (ground.base.get(path), result.get(path));
        touches.extend(
            before
                .or(after)
                .map(|_| Touch::new(path.clone(), before, after))
                .transpose()?,
        );
    }
    Ok(touches)
}

/// A pin may be respelled, as for a mirror, and a folder may be edited; nothing else may move.
fn refuse_moves(locked: &LockedRelease, ground: &Ground) -> Result<()> {
    let content = |pin: &Pin| {
        pin.series
            .map_or_else(|| pin.tree.to_string(), |series| series.to_string())
    };
    let stays = |old: &Pin, new: &Pin| {
        content(old) == content(new)
            || (old.source.path.is_some() && old.source.path == new.source.path)
    };
    // Adding or removing a layer moves no pin, but shifts the others.
    let comparable = if locked.layers.len() == ground.layers.len() {
        ground.pins.len()
    } else {
        1
    };
    let moved = locked
        .pins()
        .zip(&ground.pins)
        .take(comparable)
        .enumerate()
        .find(|(_, (old, new))| !stays(old, new));
    let Some((index, (old, new))) = moved else {
        return Ok(());
    };
    let (what, option) = if index == 0 {
        ("the base".into(), String::new())
    } else {
        (format!("layer {index}"), format!(" --layer {index}"))
    };
    let how = if old.source.same_origin(&new.source) {
        "has other content now".into()
    } else {
        format!("was {}", old.source)
    };
    Err(Error::invalid(format!(
        "{what} of release {} ({}) {how}, and only a rebase moves a pin",
        locked.name, new.source
    ))
    .hint(format!(
        "run `lfpatch rebase --release {}{option} --onto {}`",
        locked.name, new.source
    )))
}
