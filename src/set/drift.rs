//! Tells when the lock no longer describes the set.

use std::collections::{BTreeMap, BTreeSet};

use super::{Ground, Set};
use crate::Result;
use crate::digest::Sha256;
use crate::lock::{Lock, LockedRelease};
use crate::manifest::Os;
use crate::selection::{Request, Selected, Selection};

impl Set {
    /// How the manifest and the patch files, which have these `digests`, differ from the lock.
    /// Bases and layers are not read.
    pub(super) fn drift(&self, digests: &BTreeMap<String, Sha256>) -> Result<Vec<String>> {
        let lock = self.lock()?;
        let mut changes = file_differences(&lock.patches, digests);
        let files_match = lock.patches.keys().eq(digests.keys());
        for release in &self.manifest.releases {
            let name = &release.name;
            let Some(locked) = lock.release(name) else {
                changes.push(format!("release {name} is new"));
                continue;
            };
            if release.base != locked.base.source {
                changes.push(format!(
                    "the base of release {name} changed in the manifest"
                ));
            }
            if !release
                .layers
                .iter()
                .eq(locked.layers.iter().map(|pin| &pin.source))
            {
                changes.push(format!(
                    "the layers of release {name} changed in the manifest"
                ));
            }
            let by_system = self
                .manifest
                .variants()
                .any(|(_, variant)| !variant.os.is_empty())
                || locked.results.len() > 1;
            let differs = |os: &Os| {
                let selection =
                    Selection::unchecked(&self.manifest, &Request::default_for(name, *os));
                selection.ok().map(|selection| selection.digest())
                    != locked.result(*os).map(|result| result.selection)
            };
            if files_match
                && Os::ALL[..if by_system { Os::ALL.len() } else { 1 }]
                    .iter()
                    .any(differs)
            {
                changes.push(format!(
                    "the choice, order or options of release {name}'s patches changed"
                ));
            }
        }
        let removed = lock
            .releases
            .iter()
            .filter(|locked| self.manifest.release(Some(&locked.name)).is_err());
        changes.extend(removed.map(|locked| format!("release {} was removed", locked.name)));
        Ok(changes)
    }

    /// How the manifest and the patch files differ from the lock.
    pub fn manifest_drift(&self) -> Result<Vec<String>> {
        let files = self.manifest.variants().map(|(_, variant)| &variant.file);
        let digests =
            files.filter_map(|file| Some((file.clone(), self.patch_text(file).ok()?.digest())));
        self.drift(&digests.collect())
    }

    /// How a release's base and layers, as they were just read, differ from the lock.
    pub fn ground_drift(&self, locked: &LockedRelease, ground: &Ground) -> Vec<String> {
        let moved = locked
            .pins()
            .zip(&ground.pins)
            .position(|(old, new)| old != new && old.source == new.source);
        let Some(index) = moved else {
            return Vec::new();
        };
        let source = &ground.pins[index].source;
        if index > 0 {
            return vec![format!("layer {index} ({source}) changed")];
        }
        let files = self
            .pinned_base(&locked.base)
            .and_then(|old| old.tree.diff(&ground.base))
            .unwrap_or_default();
        let files = files.iter().map(|change| {
            format!(
                "{} {} in the base {source}",
                change.path,
                verb(&change.old, &change.new)
            )
        });
        let files: Vec<_> = files.collect();
        if files.is_empty() {
            vec![format!("the base {source} changed")]
        } else {
            files
        }
    }

    /// Everything that keeps the lock from describing the set.
    pub fn staleness(&self) -> Result<Vec<String>> {
        let mut changes = self.manifest_drift()?;
        // Early releases locked a compressed patch as an empty one.
        let variants = self.manifest.variants();
        for (patch, variant) in variants.filter(|(_, it)| it.is_taken_for_empty()) {
            let unreadable = self.step(&Selected { patch, variant }).err();
            changes.extend(unreadable.map(|error| error.to_string()));
        }
        for release in &self.manifest.releases {
            if let Some(locked) = self.lock()?.release(&release.name) {
                changes.extend(self.ground_drift(locked, &self.ground(release, Some(locked))?));
            }
        }
        Ok(changes)
    }
}

fn verb<T>(old: &Option<T>, new: &Option<T>) -> &'static str {
    match (old, new) {
        (None, _) => "is new",
        (_, None) => "is gone",
        _ => "changed",
    }
}

fn file_differences(old: &BTreeMap<String, Sha256>, new: &BTreeMap<String, Sha256>) -> Vec<String> {
    if old == new {
        return Vec::new();
    }
    let files: BTreeSet<_> = old
        .keys()
        .chain(new.keys())
        .filter(|file| old.get(*file) != new.get(*file))
        .collect();
    files
        .into_iter()
        .map(|file| {
            format!(
                "{} {}",
                Set::relative_path(file),
                verb(&old.get(file), &new.get(file))
            )
        })
        .collect()
}

/// What a new lock changes.
pub(super) fn differences(old: &Lock, new: &Lock) -> Vec<String> {
    let mut changes = file_differences(&old.patches, &new.patches);
    let names: BTreeSet<_> = old
        .releases
        .iter()
        .chain(&new.releases)
        .map(|release| &release.name)
        .collect();
    for name in names {
        match (old.release(name), new.release(name)) {
            (old, new) if old == new => {}
            (Some(old), Some(new)) if old.base.tree != new.base.tree => {
                changes.push(format!("the base of release {name} is pinned anew"))
            }
            (old, new) => changes.push(format!("release {name} {}", verb(&old, &new))),
        }
    }
    changes.extend((old.toolchain != new.toolchain).then(|| "the toolchain changed".into()));
    changes
}
