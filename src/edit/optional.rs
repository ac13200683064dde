//! Optional patches that the work tree does not hold, and whose lines its commits may change.

use rustc_hash::FxHashSet;

use super::{Entry, Record, settle};
use crate::git::{Commit, WorkTree};
use crate::selection::Selection;
use crate::set::{Set, Step};
use crate::{Category, Error, Result};

/// Refuses the `new` set if an optional patch that applied in the `old` one no longer does.
pub fn refuse_broken(old: &Set, new: &Set) -> Result<()> {
    for release in new.manifest.release_names() {
        let broken = misfits(new, release)?;
        if broken.is_empty() {
            continue;
        }
        let known = misfits(old, release)?;
        let mut broken = broken.into_iter();
        if let Some((id, error)) = broken.find(|(id, _)| known.iter().all(|it| it.0 != *id)) {
            return Err(error
                .context(format!("the optional patch {id} would no longer apply in release {release}; nothing was written"))
                .hint(format!("`lfpatch edit --with {id}` merges it into the work tree; --force exports without it")));
        }
    }
    Ok(())
}

fn misfits<'a>(set: &'a Set, release: &str) -> Result<Vec<(&'a str, Error)>> {
    let mut found = Vec::new();
    for (selection, id) in Selection::covering(&set.manifest, release)? {
        let Some(id) = id else { continue };
        let locked = set.lock()?.release(release);
        let mut tree = set.ground(selection.release, locked)?.tree;
        let steps = set.steps(&selection.patches);
        let outcome = steps.and_then(|steps| Step::apply_all(&steps, &mut tree));
        found.extend(outcome.err().map(|error| (id, error)));
    }
    Ok(found)
}

/// Whether the selection's patches, which are `entries`, are the work tree's and some optional ones.
pub fn are_all_it_lacks(record: &Record, selection: &Selection<'_>, entries: &[Entry]) -> bool {
    let own = record.entries.iter().filter(|entry| !entry.guest);
    let own: FxHashSet<_> = own.map(|entry| &entry.id).collect();
    let patches = entries.iter().zip(&selection.patches);
    let due = patches.filter(|(entry, it)| !it.patch.optional || own.contains(&entry.id));
    record.holds(due.map(|(entry, _)| entry))
}

/// Puts the commits that the work tree lacks on top of its own, by a merge that the user can
/// finish. `commits` begin with the base, and then stand for `entries`.
pub fn merge_in(
    set: &Set,
    work: &WorkTree,
    record: &mut Record,
    commits: &[Commit],
    entries: Vec<Entry>,
) -> Result<()> {
    settle(work, record)?;
    record.forget_absent_guests(&work.commits(record.base)?);
    let held: FxHashSet<_> = record.entries.iter().map(|it| it.id.clone()).collect();
    let mut picks = Vec::new();
    for (pair, entry) in commits.windows(2).zip(entries) {
        if !held.contains(&entry.id) {
            picks.push(work.store(pair, &*set.context.progress)?[1]);
            record.entries.push(Entry {
                guest: true,
                ..entry
            });
        }
    }
    record.stopped = false;
    record.save(&work.folder)?;
    work.cherry_pick(&picks).map_err(|error| {
        error
            .with_category(Category::Patch)
            .hint("resolve it there, and run `git cherry-pick --continue`")
    })
}
