//! Patches as ordinary git commits, and back.

mod absent;
mod export;
mod exporter;
mod identify;
mod lost;
mod message;
mod naming;
mod new;
mod order;
mod record;
mod scope;
mod strays;

use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::disk::excerpt;
use crate::git::{Commit, Move, WorkTree};
use crate::manifest::Manifest;
use crate::patch::header::Header;
use crate::selection::{LeftOut, Request, Selection};
use crate::set::{Effect, Fit, Ground, Set, Step};
use crate::tree::Tree;
use crate::{Error, Result, files};
pub use export::{Bump, ExportOptions, Exported, ExportedPatch, Fate, export};
pub use new::new;
use record::{Begun, Entry, Record};

const FOLDER: &str = "edit";

#[derive(Debug, Serialize)]
pub struct Opened {
    pub path: PathBuf,
    pub release: String,
    /// The patch whose commit is checked out, if one was asked for.
    pub patch: Option<String>,
    /// The work tree was there already, and its commits were kept.
    pub reused: bool,
}

/// Gives the selection a work tree with one commit for each patch. With `id`, git stops at that
/// patch. Work that was not exported yet is never replaced.
pub fn open(set: &Set, request: &Request, id: Option<&str>) -> Result<Opened> {
    let _guard = set.claim_work_folder()?;
    let id = id
        .map(|id| set.manifest.patch(id).map(|patch| &*patch.id))
        .transpose()?;
    let (selection, request) = selection_with(&set.manifest, request, id)?;
    let (ground, patches) = set.prepare_effects(&selection)?;
    let path = set.work_path(FOLDER);
    let old = Record::recover(&path)?;
    let (base, links) = commits(&selection, &ground, patches);
    let own = links.iter().filter(|link| !link.entry.guest);
    let (mut commits, mut entries) = (vec![base], Vec::new());
    for link in own {
        commits.push(link.commit.clone());
        entries.push(link.entry.clone());
    }
    let mut must_merge = entries.len() < links.len();
    let stands_alike = old.as_ref().is_some_and(|old| {
        old.request.release == request.release
            && old.ground == ground.pins[ground.pins.len() - 1].tree
    });
    let (mut record, reused) = match old {
        Some(mut old) if stands_alike && old.holds(&entries) => {
            if old.request != request {
                old.request = request;
                old.save(&path)?;
            }
            (old, true)
        }
        Some(mut old) => {
            let work = WorkTree::open(&path)?;
            if old.stopped && work.is_busy() {
                settle(&work, &mut old)?;
            }
            match unexported(&work, &old)? {
                None => (replace(set, &work, old, request, &commits, entries)?, false),
                Some(_) if stands_alike && absent::are_all_it_lacks(set, &work, &old, &links)? => {
                    old.request = request;
                    must_merge = true;
                    (old, true)
                }
                Some(why) => {
                    return Err(Error::invalid(format!(
                        "{} has {why}, and is for another state of the set",
                        path.display()
                    ))
                    .hint("run `lfpatch export` first; to give that work up, delete the folder"));
                }
            }
        }
        None => (create(set, &path, request, &commits, entries)?, false),
    };
    if must_merge {
        absent::merge_in(set, &WorkTree::open(&path)?, &mut record, links)?;
    }
    if let Some(id) = id {
        stop_at(&WorkTree::open(&path)?, &mut record, id)?;
    }
    Ok(Opened {
        path,
        release: selection.release.name.clone(),
        patch: id.map(Into::into),
        reused,
    })
}

/// The selection, widened if `id` is an optional patch, and the request that gives it for good.
fn selection_with<'a>(
    manifest: &'a Manifest,
    request: &Request,
    id: Option<&str>,
) -> Result<(Selection<'a>, Request)> {
    let selection = Selection::new(manifest, request)?;
    let request = match selection
        .left_out
        .iter()
        .find(|(patch, _)| Some(&*patch.id) == id)
    {
        None => Request {
            release: Some(selection.release.name.clone()),
            os: Some(selection.os),
            ..request.clone()
        },
        Some((patch, LeftOut::Optional)) => selection.request_with(&[&patch.id])?,
        Some((patch, _)) => {
            return Err(Error::invalid(format!(
                "patch {} is not applied in {}",
                patch.id,
                selection.place()
            ))
            .hint("choose its release or system with --release or --os"));
        }
    };
    Ok((Selection::new(manifest, &request)?, request))
}

fn replace(
    set: &Set,
    work: &WorkTree,
    mut old: Record,
    request: Request,
    commits: &[Commit],
    entries: Vec<Entry>,
) -> Result<Record> {
    let ends = work.store(commits, &*set.context.progress)?;
    old.moving = Some(Move::plan(work, &ends[1..])?);
    old.save(&work.folder)?;
    work.replace(ends)?;
    Record::begin(work, request, &commits[0], entries)
}

fn create(
    set: &Set,
    path: &Path,
    request: Request,
    commits: &[Commit],
    entries: Vec<Entry>,
) -> Result<Record> {
    if path.exists() {
        return Err(Error::invalid(format!(
            "{} exists, and `lfpatch edit` did not make it",
            path.display()
        ))
        .hint("move it away"));
    }
    // Made under another name, so that a killed run leaves nothing that looks like someone's work.
    let unfinished = path.with_extension("new");
    files::optional(fs_err::remove_dir_all(&unfinished))?;
    let work = WorkTree::create(&unfinished, commits, &*set.context.progress)?;
    let record = Record::begin(&work, request, &commits[0], entries)?;
    drop(work);
    fs_err::rename(unfinished, path)?;
    Ok(record)
}

/// A patch as a commit.
struct Link {
    entry: Entry,
    before: Tree,
    commit: Commit,
}

/// The base's commit, and the patches'.
fn commits(
    selection: &Selection<'_>,
    ground: &Ground,
    patches: Vec<(Step, Fit)>,
) -> (Commit, Vec<Link>) {
    let base = Commit {
        author: message::author(&Header::default()),
        message: format!(
            "Release {}\n\nThe tree that the patches stand on.\n",
            selection.release.name
        ),
        tree: ground.tree.clone(),
    };
    let (mut links, mut next_free) = (Vec::new(), rustc_hash::FxHashMap::default());
    for (selected, (step, fit)) in selection.patches.iter().zip(patches) {
        let (patch, header) = (selected.patch, Header::parse(step.diff.preamble()));
        let mut author = message::author(&header);
        // Every commit gets an author time of its own.
        let stated = author.seconds;
        while let Some(later) = next_free.get(&author.seconds) {
            author.seconds = *later;
        }
        next_free.extend([stated, author.seconds].map(|taken| (taken, author.seconds + 1)));
        let message = message::from_header(
            &header,
            &patch.summary.clone().unwrap_or_else(|| patch.label()),
            &patch.id,
        );
        let (id, file) = (patch.id.clone(), selected.variant.file.clone());
        let entry = Entry {
            id,
            file,
            digest: step.diff.text().digest(),
            seconds: author.seconds,
            message: message::essence(&message),
            guest: fit.is_apart,
        };
        let Effect { before, after } = fit.effect;
        let commit = Commit {
            author,
            message,
            tree: after,
        };
        links.push(Link {
            entry,
            before,
            commit,
        });
    }
    (base, links)
}

fn stop_at(work: &WorkTree, record: &mut Record, id: &str) -> Result<()> {
    settle(work, record)?;
    let commits = work.commits(record.base)?;
    let filled = identify::complete_new(commits.clone(), &record.begun)?;
    let owners = identify::identify(&filled[1..], &record.entries);
    let position = owners
        .iter()
        .position(|entry| entry.is_some_and(|entry| entry.id == id));
    let position = position.ok_or_else(|| {
        Error::invalid(format!(
            "{} has no commit for patch {id} any more",
            work.folder.display()
        ))
    })?;
    let ids: Vec<_> = commits.iter().map(|(id, _)| *id).collect();
    let before = ids[1..]
        .iter()
        .take_while(|id| **id != filled[1 + position].0)
        .count();
    let from_there = &ids[1 + before..];
    record.stopped = false;
    if from_there.len() > 1 {
        // A rebase that git did not set up in full must never be continued: it would drop commits.
        record.moving = Some(Move::plan(work, &ids[before..][..2])?);
        record.save(&work.folder)?;
        work.stop_at(from_there)?;
        (record.moving, record.stopped) = (None, true);
    }
    record.save(&work.folder)
}

/// Makes sure that everything is committed, and ends the rebase that `edit ID` began.
/// Returns the untracked files.
fn settle(work: &WorkTree, record: &mut Record) -> Result<Vec<String>> {
    let folder = work.folder.display();
    let (changed, untracked) = work.uncommitted()?;
    if !changed.is_empty() {
        return Err(Error::invalid(format!("{folder} has uncommitted changes"))
            .with_detail(excerpt(&changed))
            .hint(
                "commit them, with `git commit --amend` to change the present patch, or stash them",
            ));
    }
    if work.is_busy() && record.stopped {
        record.while_rebasing(work, || work.continue_rebase().map_err(stopped_by_conflict))?;
    }
    if work.is_busy() {
        return Err(Error::invalid(format!(
            "git is in the middle of a rebase or merge in {folder}"
        ))
        .hint("finish or abort it there"));
    }
    Ok(untracked)
}

fn stopped_by_conflict(error: Error) -> Error {
    error
        .with_category(crate::Category::Patch)
        .hint("resolve it there, run `git rebase --continue`, and then this command again")
}

fn unexported(work: &WorkTree, record: &Record) -> Result<Option<&'static str>> {
    Ok(if !work.uncommitted()?.0.is_empty() {
        Some("uncommitted changes")
    } else if work.is_busy() {
        Some("a git rebase or merge in progress")
    } else {
        let is_ahead = work
            .branch_tip()?
            .is_some_and(|tip| !record.has_exported(tip));
        (is_ahead || work.head()? != record.head).then_some("commits that are not exported")
    })
}

/// What the work tree holds that the set does not, in words; `None` if nothing, or if there is none.
pub fn unexported_work(set: &Set) -> Result<Option<&'static str>> {
    let path = set.work_path(FOLDER);
    Record::load(&path)?.map_or(Ok(None), |record| {
        unexported(&WorkTree::open(&path)?, &record)
    })
}

fn no_work_tree() -> Error {
    Error::invalid("there is no work tree").hint("`lfpatch edit` makes one")
}
