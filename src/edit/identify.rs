//! Tells which patch each commit stands for.

use rustc_hash::FxHashMap;

use super::{Begun, Entry, message};
use crate::Result;
use crate::digest::ObjectId;
use crate::git::Commit;

/// Gives the commits that `new` began their trailers back, if a new message dropped them. A plain
/// commit after such an empty one fills the patch as well as an amend does, and takes its place.
pub fn complete_new(
    commits: Vec<(ObjectId, Commit)>,
    begun: &[Begun],
) -> Result<Vec<(ObjectId, Commit)>> {
    let mut folded: Vec<(ObjectId, Commit)> = Vec::new();
    for (id, mut commit) in commits {
        if let Some(begun) = begun
            .iter()
            .find(|begun| begun.seconds == commit.author.seconds)
            && message::trailer(&commit.message, message::ID).is_none()
        {
            commit.message += &message::new_trailers(&begun.id, &begun.name);
        }
        if let [.., (_, parent), (_, last)] = &folded[..]
            && let Some(name) = message::trailer(&last.message, message::NAME)
            && message::trailer(&commit.message, message::ID).is_none()
            && last.tree.id()? == parent.tree.id()?
        {
            let patch = message::trailer(&last.message, message::ID).unwrap_or_default();
            commit.message += &message::new_trailers(patch, name);
            folded.pop();
        }
        folded.push((id, commit));
    }
    Ok(folded)
}

/// Finds each commit's patch: by its trailer, or else by its author time, which `git commit
/// --amend` keeps. The message tells apart commits that were made in the same second.
pub fn identify<'a>(
    commits: &[(ObjectId, Commit)],
    entries: &'a [Entry],
) -> Vec<Option<&'a Entry>> {
    let mut free: FxHashMap<&str, &Entry> =
        entries.iter().map(|entry| (&*entry.id, entry)).collect();
    let ids = commits
        .iter()
        .map(|(_, commit)| message::trailer(&commit.message, message::ID));
    let mut owners: Vec<_> = ids.map(|id| free.remove(id?)).collect();
    for exact in [true, false] {
        for (owner, (_, commit)) in owners
            .iter_mut()
            .zip(commits)
            .filter(|(owner, (_, commit))| {
                owner.is_none() && message::trailer(&commit.message, message::ID).is_none()
            })
        {
            let fits = |entry: &&Entry| {
                entry.seconds == commit.author.seconds
                    && (!exact || entry.message == message::essence(&commit.message))
            };
            let found = entries
                .iter()
                .filter(|entry| free.contains_key(&*entry.id))
                .find(fits);
            *owner = found.and_then(|entry| free.remove(&*entry.id));
        }
    }
    owners
}
