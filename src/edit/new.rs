//! Starts a patch.

use super::{Begun, FOLDER, Opened, Record, message, naming, no_work_tree, open, unexported_work};
use crate::git::WorkTree;
use crate::selection::Request;
use crate::set::Set;
use crate::{Error, Result};

/// Starts a patch as an empty commit on top of the checked-out one, opening the work tree if need be.
pub fn new(
    set: &Set,
    request: &Request,
    name: &str,
    id: Option<&str>,
    summary: Option<&str>,
) -> Result<Opened> {
    naming::refuse_unsafe(name)?;
    id.map(naming::refuse_unsafe).transpose()?;
    let path = set.work_path(FOLDER);
    // Unexported work is simply continued, whatever selection it is for.
    let continued = *request == Request::default() && unexported_work(set)?.is_some();
    let reused = continued || open(set, request, None)?.reused;
    let _guard = set.claim_work_folder()?;
    let mut record = Record::recover(&path)?.ok_or_else(no_work_tree)?;
    let work = WorkTree::open(&path)?;
    let commits = work.commits(record.base)?;
    let in_work = commits
        .iter()
        .filter_map(|(_, commit)| message::trailer(&commit.message, message::ID));
    let has_time = |seconds| {
        commits
            .iter()
            .any(|(_, commit)| commit.author.seconds == seconds)
    };
    let renamed = record
        .begun
        .iter()
        .filter(|begun| has_time(begun.seconds))
        .map(|begun| &*begun.id);
    let taken: Vec<&str> = set
        .manifest
        .patches
        .iter()
        .map(|patch| &*patch.id)
        .chain(in_work)
        .chain(renamed)
        .collect();
    let id = id.map_or_else(|| naming::next_id(&set.manifest, &taken), Into::into);
    if taken.contains(&&*id) {
        return Err(Error::invalid(format!("there is a patch {id} already"))
            .hint(format!("change it with `lfpatch edit {id}`")));
    }
    // A time that no other commit has, nor any that the user makes from now on.
    let seconds = (0..jiff::Timestamp::now().as_second())
        .rfind(|seconds| !has_time(*seconds))
        .unwrap_or_default();
    record.begun.retain(|begun| begun.id != id);
    record.begun.push(Begun {
        id: id.clone(),
        name: name.into(),
        seconds,
    });
    record.save(&path)?;
    work.commit_empty(
        &format!(
            "{}\n{}",
            summary.unwrap_or(name),
            message::new_trailers(&id, name)
        ),
        seconds,
    )?;
    Ok(Opened {
        path,
        release: record.request.release.unwrap_or_default(),
        patch: Some(id),
        reused,
    })
}
