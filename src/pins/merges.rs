//! A move of a branch or a download shows only in the lock, so a merge that takes the other
//! side's lock undoes it with no conflict left to show.

use super::{Direction, direction, name, what};
use crate::git::Side;
use crate::lock::{self, Lock, Pin};
use crate::set::Set;
use crate::{Error, Result};

/// The moves that `lock` lacks, from the merges that [git finds](crate::git::Enclosing::merged_sides).
pub fn undone(set: &Set, lock: &Lock, rev: Option<&str>) -> Result<Vec<Error>> {
    let exact = |pin: &Pin| (pin.commit, pin.sha256);
    let mut pins = lock.releases.iter().flat_map(|release| release.pins());
    let repository = pins
        .any(|pin| exact(pin) != (None, None))
        .then(|| set.repository());
    let Some(Ok(repository)) = repository else {
        return Ok(Vec::new());
    };
    // History may hold a set that cannot be read, such as one with conflict markers.
    let at = |rev: &str| {
        let set = set.at_revision(&repository, rev).ok()??;
        Some((set.lock().ok()?.clone(), set.manifest))
    };
    let mut errors = Vec::new();
    for Side {
        ancestor,
        commit,
        merge,
    } in repository.merged_sides(rev)
    {
        let merged = merge.and_then(|merge| at(&merge));
        let Some(((start, _), (side, manifest))) = at(&ancestor).zip(at(&commit)) else {
            continue;
        };
        for release in &set.manifest.releases {
            let [Some(start), Some(side), Some(now)] =
                [&start, &side, lock].map(|lock| lock.release(&release.name))
            else {
                continue;
            };
            let then = manifest.release(Some(&release.name)).ok();
            if release.pin_reason.is_some()
                && then.is_none_or(|then| then.pin_reason != release.pin_reason)
            {
                continue;
            }
            for (index, now) in now.pins().enumerate() {
                let alike = |pin: &&Pin| pin.source.same_origin(&now.source);
                let (Some(start), Some(side)) = (start.pins().find(alike), side.pins().find(alike))
                else {
                    continue;
                };
                // A move that the merge kept was undone on purpose, later.
                let kept = merged
                    .as_ref()
                    .and_then(|(lock, _)| lock.release(&release.name));
                let was_kept =
                    kept.is_some_and(|it| it.pins().any(|pin| exact(pin) == exact(side)));
                let is_undone = !was_kept
                    && ![exact(start), exact(now)].contains(&exact(side))
                    && (exact(now) == exact(start)
                        || matches!(
                            direction(set, side, now)?,
                            Direction::Backward | Direction::Diverged
                        ));
                if is_undone {
                    errors.push(Error::invalid(format!(
                        "release {}: commit {commit:.9} moved {} to {}, and after the merge it is at {}",
                        release.name, what(index), name(side), name(now)
                    ))
                    .hint(format!(
                        "run `git checkout {commit:.9} -- {}` and `lfpatch lock`, or move the pin again with `lfpatch rebase`; to stay, give the release a `pin-reason`",
                        lock::PATH
                    )));
                }
            }
        }
    }
    Ok(errors)
}

/// Refuses a lock that undoes a move in the merge that is in progress, or was just committed.
pub fn refuse_undone(set: &Set, lock: &Lock) -> Result<()> {
    let mut errors = undone(set, lock, None)?.into_iter();
    errors.next().map_or(Ok(()), Err)
}
