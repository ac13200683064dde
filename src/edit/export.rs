//! Writes the work tree's commits back as patches.

use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use super::exporter::{Candidate, Exporter};
use super::identify::{complete_new, identify};
use super::record::Exporting;
use super::{
    Entry, FOLDER, Record, absent, lost, message, no_work_tree, scope, settle, stopped_by_conflict,
    strays,
};
use crate::digest::{ObjectId, TreeId};
use crate::git::{Commit, WorkTree};
use crate::manifest::{Manifest, Os};
use crate::selection::{Request, Selected, Selection};
use crate::set::{Set, Step};
use crate::tree::Tree;
use crate::{Error, Result};

#[derive(Debug, Default)]
pub struct ExportOptions {
    pub bumps: Vec<Bump>,
    /// Keep each bumped patch's old file as a variant.
    pub keep_old: bool,
    /// Overwrite patch files that changed since the work tree was made, go on without commits that a killed rebase
    /// lost or optional patches that no longer apply, and accept a change that is in another block now.
    pub force: bool,
}

/// Raises a patch's version, to the next one if none is given.
#[derive(Clone, Debug)]
pub struct Bump {
    pub id: String,
    pub version: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Exported {
    pub tree: TreeId,
    pub patches: Vec<ExportedPatch>,
    /// Files in the work tree that no commit holds, and so no patch.
    pub untracked: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct ExportedPatch {
    pub id: String,
    pub file: String,
    pub status: Fate,
    /// For a new patch, where it is applied, if there was a choice.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub scope: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fate {
    Unchanged,
    Changed,
    New,
    Removed,
}

pub fn export(set: &Set, options: &ExportOptions) -> Result<Exported> {
    let _guard = set.claim_work_folder()?;
    let path = set.work_path(FOLDER);
    let mut record = Record::recover(&path)?.ok_or_else(no_work_tree)?;
    let work = WorkTree::open(&path)?;
    let untracked = settle(&work, &mut record)?;
    if !options.force {
        lost::refuse(&work, &record)?;
    }
    record.rebasing.clear();
    let restored;
    let set = match &record.exporting {
        Some(interrupted) => {
            interrupted.take_back(set)?;
            restored = Set::open(&set.root, &set.context)?;
            &restored
        }
        None => set,
    };
    let commits = complete_new(squashed_commits(&work, &mut record)?, &record.begun)?;
    record.forget_absent_guests(&commits);
    record.request = request_now(&set.manifest, &record);
    let selection = Selection::unchecked(&set.manifest, &record.request)?;
    let candidates = candidates(set, &selection, &record, &commits, options.force)?;
    if !work.is_on_branch()? {
        refuse_drops(&record, &commits)?;
    }
    if !options.force {
        strays::refuse(set, &selection, &record, &commits[0].1.tree, &candidates)?;
    }
    let (new_set, changes, patches) = scope::widest(&selection, &candidates, |scopes| {
        let exporter = Exporter {
            draft: set.draft()?,
            selection: &selection,
            options,
            patches: Vec::new(),
        };
        exporter.run(&candidates, scopes, &record)
    })?;
    if !options.force {
        absent::refuse_broken(set, &new_set)?;
    }
    let mut request = record.request.clone();
    for ids in [&mut request.with, &mut request.without] {
        ids.retain(|id| new_set.manifest.patch(id).is_ok());
    }
    request.with = with_optional(
        &new_set.manifest,
        request.with,
        patches
            .iter()
            .filter(|it| it.status == Fate::New)
            .map(|it| &*it.id),
    );
    let top = &commits[commits.len() - 1];
    prove(
        &new_set,
        &request,
        &patches,
        &commits[0].1.tree,
        &top.1.tree,
    )?;
    let entry = |(patch, Candidate { commit, .. }): (&ExportedPatch, &Candidate<'_>)| {
        let digest = new_set.patch_text(&patch.file)?.digest();
        Ok(Entry {
            id: patch.id.clone(),
            file: patch.file.clone(),
            digest,
            seconds: commit.author.seconds,
            message: message::essence(&commit.message),
            guest: false,
        })
    };
    let entries = patches
        .iter()
        .zip(&candidates)
        .map(entry)
        .collect::<Result<_>>()?;
    let (redo, undo) = changes.with_undo(set)?;
    if !redo.0.is_empty() {
        record.exporting = Some(Exporting {
            redo: redo.clone(),
            undo,
        });
        record.save(&path)?;
        redo.write(&set.root)?;
    }
    Record {
        entries,
        exporting: None,
        head: top.0,
        left_behind: work
            .branch_tip()?
            .filter(|tip| *tip != top.0 && record.has_exported(*tip)),
        stopped: false,
        request,
        ..record
    }
    .save(&path)?;
    Ok(Exported {
        tree: top.1.tree.id()?,
        patches,
        untracked,
    })
}

/// The request for the work tree's patches, which may since have been made optional or given a system.
fn request_now(manifest: &Manifest, record: &Record) -> Request {
    let ids = || record.entries.iter().map(|entry| &*entry.id);
    let with = with_optional(manifest, record.request.with.clone(), ids());
    let mut without = record.request.without.clone();
    without.retain(|left_out| ids().all(|id| id != left_out));
    let systems = std::iter::once(record.request.os).chain(Os::ALL.map(Some));
    let mut requests = systems.map(|os| Request {
        os,
        with: with.clone(),
        without: without.clone(),
        ..record.request.clone()
    });
    let has_all = |request: &Request| {
        Selection::unchecked(manifest, request).is_ok_and(|selection| {
            let taken: FxHashSet<_> = selection.patches.iter().map(|it| &*it.patch.id).collect();
            ids().all(|id| taken.contains(id))
        })
    };
    let found = requests.find(has_all);
    found.unwrap_or_else(|| record.request.clone())
}

/// `with`, and those of `ids` that are optional.
fn with_optional<'a>(
    manifest: &Manifest,
    mut with: Vec<String>,
    ids: impl Iterator<Item = &'a str>,
) -> Vec<String> {
    let optional = manifest.patches.iter().filter(|patch| patch.optional);
    let optional: FxHashSet<_> = optional.map(|patch| &*patch.id).collect();
    with.extend(ids.filter(|id| optional.contains(id)).map(String::from));
    with.sort();
    with.dedup();
    with
}

/// Checking out an earlier commit, to look at it or to amend it, must not delete the patches after it.
fn refuse_drops(record: &Record, commits: &[(ObjectId, Commit)]) -> Result<()> {
    let owners = identify(&commits[1..], &record.entries);
    let kept: FxHashSet<_> = owners.iter().flatten().map(|entry| &entry.id).collect();
    match record.entries.iter().find(|entry| !kept.contains(&entry.id)) {
        None => Ok(()),
        Some(entry) => Err(Error::invalid(format!(
            "the work tree is not on the branch `patches`, and has no commit for patch {}",
            entry.id
        ))
        .hint("go back with `git switch patches`; to drop patches, make this commit that branch with `git switch -C patches`")),
    }
}

fn squashed_commits(work: &WorkTree, record: &mut Record) -> Result<Vec<(ObjectId, Commit)>> {
    let base = record.base;
    let is_fixup = |(_, commit): &&(ObjectId, Commit)| message::is_fixup(&commit.message);
    let mut commits = work.commits(base)?;
    if commits.iter().any(|commit| is_fixup(&commit)) {
        refuse_ambiguous_fixups(&commits)?;
        record.while_rebasing(work, || work.autosquash(base).map_err(stopped_by_conflict))?;
        commits = work.commits(base)?;
    }
    match commits.iter().find(is_fixup) {
        Some((id, _)) => Err(Error::invalid(format!(
            "commit {} is a fixup of no commit here",
            id.short()
        ))
        .hint("fold it in with `git rebase -i base`")),
        None => Ok(commits),
    }
}

/// Git finds a fixup's commit by its subject, and of several takes the first.
fn refuse_ambiguous_fixups(commits: &[(ObjectId, Commit)]) -> Result<()> {
    let mut subjects = FxHashMap::<_, usize>::default();
    for (id, commit) in commits {
        match message::fixup_target(&commit.message) {
            None => *subjects.entry(commit.message.lines().next()).or_default() += 1,
            Some(subject) if subjects.get(&Some(subject)) > Some(&1) => {
                return Err(Error::invalid(format!(
                    "commit {} is a fixup of `{subject}`, and several commits have that subject",
                    id.short()
                ))
                .hint("fold it into the right one with `git rebase -i base`"));
            }
            Some(_) => {}
        }
    }
    Ok(())
}

fn candidates<'a>(
    set: &Set,
    selection: &Selection<'a>,
    record: &'a Record,
    commits: &'a [(ObjectId, Commit)],
    force: bool,
) -> Result<Vec<Candidate<'a>>> {
    let selected: FxHashMap<&str, Selected<'a>> = selection
        .patches
        .iter()
        .map(|selected| (&*selected.patch.id, *selected))
        .collect();
    for entry in record.entries.iter().filter(|_| !force) {
        let now = selected
            .get(&*entry.id)
            .map(|selected| set.patch_digest(selected.variant))
            .transpose()?;
        if now != Some(entry.digest) {
            return Err(Error::invalid(format!(
                "patch {} ({}) changed in the set after the work tree was made",
                entry.id, entry.file
            ))
            .hint("--force replaces it with the work tree's commit")
            .hint("to keep both, as after `lfpatch rebase`: move the work tree away, run `lfpatch edit`, and fetch and cherry-pick your commits from the old one"));
        }
    }
    let mut candidates: Vec<Candidate<'a>> = Vec::new();
    for (pair, owner) in commits
        .windows(2)
        .zip(identify(&commits[1..], &record.entries))
    {
        let origin = owner.and_then(|entry| Some((*selected.get(&*entry.id)?, entry)));
        let candidate = Candidate {
            before: &pair[0].1.tree,
            commit: &pair[1].1,
            origin,
        };
        candidates.push(candidate);
    }
    Ok(candidates)
}

/// Replays the patches as the new manifest selects them, and compares with the last commit.
fn prove(
    set: &Set,
    request: &Request,
    patches: &[ExportedPatch],
    base: &Tree,
    wanted: &Tree,
) -> Result<()> {
    let exported: FxHashSet<&str> = patches.iter().map(|patch| &*patch.id).collect();
    let mut selected = Selection::unchecked(
        &set.manifest,
        &Request {
            unpatched: false,
            ..request.clone()
        },
    )?
    .patches;
    selected.retain(|selected| exported.contains(&*selected.patch.id));
    let mut tree = base.clone();
    Step::apply_all(&set.steps(&selected)?, &mut tree)?;
    if tree.id()? != wanted.id()? {
        return Err(Error::failed(format!(
            "the patches would give tree {}, and the commits give {}; nothing was written",
            tree.id()?,
            wanted.id()?
        ))
        .hint("a patch cannot add or move a submodule"));
    }
    Ok(())
}
