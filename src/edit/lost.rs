//! Finds the commits that a killed `git rebase` forgot: git strikes one off its list before it picks it.

use rustc_hash::FxHashMap;

use super::{Record, message};
use crate::git::WorkTree;
use crate::{Error, Result};

/// Fails unless every commit from before the kill is still there. Author times outlive a rebase.
pub fn refuse(work: &WorkTree, record: &Record) -> Result<()> {
    if record.rebasing.is_empty() {
        return Ok(());
    }
    let new = work.commits(record.base)?;
    let mut present = FxHashMap::<_, usize>::default();
    for (_, commit) in &new {
        *present.entry(commit.author.seconds).or_default() += 1;
    }
    for &tip in &record.rebasing {
        let (old, mut left) = (work.commits_to(record.base, tip)?, present.clone());
        let folded = old[old.len() - 1].1.tree.id()? == new[new.len() - 1].1.tree.id()?;
        for (id, commit) in &old {
            if folded && message::is_fixup(&commit.message) {
                continue;
            }
            let count = left.entry(commit.author.seconds).or_default();
            *count = count.checked_sub(1).ok_or_else(|| {
                let (id, subject) = (id.short(), commit.message.lines().next());
                Error::invalid(format!(
                    "a rebase was killed, and commit {id} ({}) is gone from {}",
                    subject.unwrap_or_default(),
                    work.folder.display()
                ))
                .hint(format!(
                    "put it back with `git cherry-pick {id}`; --force goes on without it"
                ))
            })?;
        }
    }
    Ok(())
}
