//! `check --against`: pins move only forward, unless the manifest says why.

use super::{Finding, Kind};
use crate::pins::{self, Direction};
use crate::set::Set;
use crate::{Error, Result};

pub fn pins_since(set: &Set, rev: &str, notes: &mut Vec<String>) -> Result<Vec<Finding>> {
    let undone = pins::merges::undone(set, set.lock()?, Some(rev))?.into_iter();
    let finding = |error: Error| format!("{error}; {}", error.hints().join("; "));
    let mut findings: Vec<_> = undone
        .map(|error| Finding::new(Kind::Pin, None, finding(error)))
        .collect();
    let Some(old) = set.at_revision(&set.repository()?, rev)? else {
        notes.push(format!("{rev} has no set to compare pins with"));
        return Ok(findings);
    };
    let (old_lock, lock) = (old.lock()?, set.lock()?);
    for release in &set.manifest.releases {
        // A release is compared with itself; the default one also with what was the default.
        let is_default = Some(&*release.name) == set.manifest.release_names().last().copied();
        let former_default = old_lock
            .releases
            .last()
            .filter(|former| is_default && former.name != release.name);
        let Some(locked) = lock.release(&release.name) else {
            continue;
        };
        for before in old_lock
            .release(&release.name)
            .into_iter()
            .chain(former_default)
        {
            let old_reason = old
                .manifest
                .release(Some(&release.name))
                .ok()
                .and_then(|release| release.pin_reason.as_ref());
            let reason = release
                .pin_reason
                .as_ref()
                .filter(|reason| Some(*reason) != old_reason);
            for movement in pins::movements(set, before.pins(), locked.pins())? {
                let what = format!("release {}: {movement}", release.name);
                match (movement.direction, reason) {
                    (Direction::Forward, _) => {}
                    (Direction::Unknown, _) => notes.push(what),
                    (_, Some(reason)) => notes.push(format!("{what}, because: {reason}")),
                    (_, None) => findings.push(Finding::new(
                        Kind::Pin,
                        None,
                        format!("{what}, and the release has no new `pin-reason`"),
                    )),
                }
            }
        }
    }
    Ok(findings)
}
