//! Patches that the work tree does not hold, such as optional ones, and whose lines its commits may change.

use rustc_hash::FxHashSet;

use super::identify::identify;
use super::{Entry, Link, Record, settle};
use crate::git::{Commit, WorkTree};
use crate::selection::Selection;
use crate::set::Set;
use crate::{Category, Result};

/// Refuses the `new` set if an optional patch that applied in the `old` one no longer does.
pub fn refuse_broken(old: &Set, new: &Set) -> Result<()> {
    if new.manifest.patches.iter().all(|patch| !patch.optional) {
        return Ok(());
    }
    for release in &new.manifest.releases {
        let ground = new.ground(release, new.lock()?.release(&release.name))?;
        let broken = new.misfits(release, &ground.tree)?;
        if broken.is_empty() {
            continue;
        }
        let (known, release) = (old.misfits(release, &ground.tree)?, &release.name);
        let mut broken = broken.into_iter();
        if let Some((id, error)) = broken.find(|(id, _)| known.iter().all(|it| it.0 != *id)) {
            return Err(error
                .context(format!("the optional patch {id} would no longer apply in release {release}; nothing was written"))
                .hint(format!("`lfpatch edit --with {id}` merges it into the work tree; --force exports without it")));
        }
    }
    Ok(())
}

/// Whether `links` are the work tree's patches, and some that it left out on purpose.
pub fn are_all_it_lacks(
    set: &Set,
    work: &WorkTree,
    record: &Record,
    links: &[Link],
) -> Result<bool> {
    let entries = links.iter().map(|link| &link.entry);
    let then = Selection::unchecked(&set.manifest, &record.request)?;
    let ids = |is_guest| -> FxHashSet<_> {
        let held = record.entries.iter().filter(|it| it.guest == is_guest);
        held.map(|it| &it.id).collect()
    };
    let (own, guests) = (ids(false), ids(true));
    let left_out: FxHashSet<_> = then.left_out.iter().map(|(it, _)| &it.id).collect();
    let is_due = |it: &&Entry| {
        own.contains(&it.id) || !(left_out.contains(&it.id) || guests.contains(&it.id))
    };
    let asked: FxHashSet<_> = entries.clone().map(|it| &it.id).collect();
    let commits = work.commits(record.base)?;
    let mut present = identify(&commits[1..], &record.entries)
        .into_iter()
        .flatten();
    Ok(record.holds(entries.filter(is_due)) && present.all(|it| asked.contains(&it.id)))
}

/// Puts the commits that the work tree lacks on top of its own, by a merge that the user can
/// finish.
pub fn merge_in(set: &Set, work: &WorkTree, record: &mut Record, links: Vec<Link>) -> Result<()> {
    settle(work, record)?;
    record.forget_absent_guests(&work.commits(record.base)?);
    let held: FxHashSet<_> = record.entries.iter().map(|it| it.id.clone()).collect();
    let mut picks = Vec::new();
    for Link {
        entry,
        before,
        commit,
    } in links
    {
        if !held.contains(&entry.id) {
            let parent = Commit {
                tree: before,
                ..commit.clone()
            };
            picks.push(work.store(&[parent, commit], &*set.context.progress)?[1]);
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
