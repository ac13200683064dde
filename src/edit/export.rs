//! Writes the work tree's commits back as patches.

use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use toml_edit::{Table, value};

use super::{
    Begun, Entry, FOLDER, Record, message, naming, no_work_tree, settle, stopped_by_conflict,
};
use crate::digest::{ObjectId, TreeId};
use crate::git::{Commit, WorkTree};
use crate::manifest::edit::put;
use crate::patch::header::Header;
use crate::patch::write;
use crate::selection::{Request, Selected, Selection, slug};
use crate::set::{Changes, Draft, Set};
use crate::tree::Tree;
use crate::{Category, Error, Result};

#[derive(Debug, Default)]
pub struct ExportOptions {
    pub bumps: Vec<Bump>,
    /// Keep each bumped patch's old file as a variant.
    pub keep_old: bool,
    /// Overwrite patch files that changed since the work tree was made.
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fate {
    Unchanged,
    Changed,
    New,
    Removed,
}

/// A commit on its way to being a patch.
struct Candidate<'a> {
    before: &'a Tree,
    commit: &'a Commit,
    /// The patch that it was made from, and how that looked then.
    origin: Option<(Selected<'a>, &'a Entry)>,
}

pub fn export(set: &Set, options: &ExportOptions) -> Result<Exported> {
    let _guard = set.claim_work_folder()?;
    let path = set.work_path(FOLDER);
    let record = Record::load(&path)?.ok_or_else(no_work_tree)?;
    let work = WorkTree::open(&path)?;
    let untracked = settle(&work, &record)?;
    let commits = complete_new(squashed_commits(&work, record.base)?, &record.begun)?;
    let selection = Selection::unchecked(&set.manifest, &record.request)?;
    let candidates = candidates(set, &selection, &record, &commits, options.force)?;
    let attempt = |confine_new| {
        let exporter = Exporter {
            draft: set.draft()?,
            selection: &selection,
            options,
            confine_new,
            patches: Vec::new(),
        };
        exporter.run(&candidates, &record)
    };
    // A new patch is for every release, if it applies to them all.
    let several = set.manifest.releases.len() > 1;
    let (new_set, changes, patches) = attempt(false).or_else(|error| match error.category() {
        Category::Patch if several => attempt(true).map_err(|error| {
            error.hint(
                "to change a patch for this release alone, export with `--bump ID --keep-old`",
            )
        }),
        _ => Err(error),
    })?;
    let mut request = record.request.clone();
    for ids in [&mut request.with, &mut request.without] {
        ids.retain(|id| new_set.manifest.patch(id).is_ok());
    }
    let top = &commits[commits.len() - 1];
    prove(
        &new_set,
        &request,
        &patches,
        &commits[0].1.tree,
        &top.1.tree,
    )?;
    changes.write(&set.root)?;
    let entry = |(patch, Candidate { commit, .. }): (&ExportedPatch, &Candidate<'_>)| {
        let digest = new_set.patch_text(&patch.file)?.digest();
        Ok(Entry {
            id: patch.id.clone(),
            file: patch.file.clone(),
            digest,
            seconds: commit.author.seconds,
            message: message::essence(&commit.message),
        })
    };
    let entries = patches
        .iter()
        .zip(&candidates)
        .map(entry)
        .collect::<Result<_>>()?;
    Record {
        entries,
        head: top.0,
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

fn squashed_commits(work: &WorkTree, base: ObjectId) -> Result<Vec<(ObjectId, Commit)>> {
    let is_fixup = |(_, commit): &&(ObjectId, Commit)| {
        ["fixup! ", "squash! ", "amend! "]
            .iter()
            .any(|start| commit.message.starts_with(start))
    };
    let mut commits = work.commits(base)?;
    if commits.iter().any(|commit| is_fixup(&commit)) {
        work.autosquash(base).map_err(stopped_by_conflict)?;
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

/// Gives the commits that `new` began their trailers back, if a new message dropped them. A plain
/// commit after such an empty one fills the patch as well as an amend does, and takes its place.
pub(super) fn complete_new(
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
pub(super) fn identify<'a>(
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
            .hint("--force replaces it with the work tree's commit"));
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

struct Exporter<'a> {
    draft: Draft<'a>,
    selection: &'a Selection<'a>,
    options: &'a ExportOptions,
    /// Give new patches to this release alone.
    confine_new: bool,
    patches: Vec<ExportedPatch>,
}

impl Exporter<'_> {
    fn run(
        mut self,
        candidates: &[Candidate<'_>],
        record: &Record,
    ) -> Result<(Set, Changes, Vec<ExportedPatch>)> {
        let manifest = &self.draft.set.manifest;
        for bump in &self.options.bumps {
            let id = &manifest.patch(&bump.id)?.id;
            if !candidates.iter().any(|candidate| {
                candidate
                    .origin
                    .is_some_and(|(selected, _)| selected.patch.id == *id)
            }) {
                return Err(Error::invalid(format!(
                    "patch {id} has no commit in the work tree"
                )));
            }
        }
        let claimed = candidates
            .iter()
            .filter_map(|candidate| message::trailer(&candidate.commit.message, message::ID));
        let claimed: Vec<&str> = claimed.collect();
        for candidate in candidates {
            let patch = match candidate.origin {
                Some((selected, entry)) => self.existing(candidate, &selected, entry)?,
                None => self.added(candidate, &claimed)?,
            };
            self.patches.push(patch);
        }
        let order: Vec<String> = self.patches.iter().map(|patch| patch.id.clone()).collect();
        let gone = self.withdraw_dropped(record)?;
        self.draft
            .forget_links(&gone.iter().map(String::as_str).collect::<Vec<_>>(), false)?;
        let kept = manifest
            .patches
            .iter()
            .map(|patch| &*patch.id)
            .filter(|id| !gone.iter().any(|gone| gone == id));
        self.draft
            .manifest
            .arrange_patches(&arrangement(&kept.collect::<Vec<_>>(), &order));
        let (set, changes) = self.draft.finish(&[]).map_err(|error| {
            error.context("the exported set would not be valid; nothing was written")
        })?;
        Ok((set, changes, self.patches))
    }

    fn existing(
        &mut self,
        candidate: &Candidate<'_>,
        selected: &Selected<'_>,
        entry: &Entry,
    ) -> Result<ExportedPatch> {
        let (set, id, variant) = (self.draft.set, &selected.patch.id, selected.variant);
        let (step, mut tree) = (set.step(selected)?, candidate.before.clone());
        let same_diff =
            step.apply(&mut tree).is_ok() && tree.id()? == candidate.commit.tree.id()?;
        let reworded = message::essence(&candidate.commit.message) != entry.message;
        let (preamble, text) = (step.diff.preamble(), step.diff.text().bytes());
        let header = if reworded {
            message::to_header(candidate.commit).to_mail().into_bytes()
        } else {
            preamble.to_vec()
        };
        let bytes = match (same_diff, reworded) {
            (true, false) => set
                .read(&Set::relative_path(&variant.file))?
                .unwrap_or_default(),
            (true, true) => [&header, &text[preamble.len()..]].concat(),
            (false, _) => [&header, &diff(candidate, id)?, step.diff.epilogue()].concat(),
        };
        if reworded && selected.patch.summary == Header::parse(preamble).subject {
            put(
                self.draft.manifest.patch(id)?,
                "summary",
                message::to_header(candidate.commit).subject,
            );
        }
        let bump = self.options.bumps.iter().find(|bump| {
            set.manifest
                .patch(&bump.id)
                .is_ok_and(|patch| patch.id == *id)
        });
        let (file, index) = match bump {
            Some(bump) => self.bump(selected, bump, bytes)?,
            None => {
                self.draft.write_patch(&variant.file, bytes);
                (variant.file.clone(), selected.variant_index())
            }
        };
        if !same_diff {
            self.draft.mark_regenerated(id, index)?;
        }
        let status = if same_diff && !reworded && bump.is_none() {
            Fate::Unchanged
        } else {
            Fate::Changed
        };
        Ok(ExportedPatch {
            id: id.clone(),
            file,
            status,
        })
    }

    /// Returns the new version's file and variant.
    fn bump(
        &mut self,
        selected: &Selected<'_>,
        bump: &Bump,
        bytes: Vec<u8>,
    ) -> Result<(String, usize)> {
        let (id, old) = (&selected.patch.id, selected.variant.version.as_deref());
        let version = bump
            .version
            .clone()
            .unwrap_or_else(|| naming::next_version(old));
        naming::refuse_unsafe(&version)?;
        if selected
            .patch
            .variants
            .iter()
            .any(|variant| variant.version.as_ref() == Some(&version))
        {
            return Err(
                Error::invalid(format!("patch {id} has a version {version} already"))
                    .hint(format!("name another with `--bump {id}=VERSION`")),
            );
        }
        let file = naming::with_version(&selected.variant.file, old, &version);
        self.draft.add_patch(&file, bytes)?;
        let mut index = selected.variant_index();
        if self.options.keep_old {
            put(
                self.draft.manifest.variant(id, index)?,
                "version",
                Some(old.unwrap_or("1")),
            );
            index = self.draft.fork_variant(
                selected,
                &self.draft.set.manifest.release_names(),
                &self.selection.release.name,
            )?;
        }
        let variant = self.draft.manifest.variant(id, index)?;
        put(variant, "version", Some(version));
        put(variant, "file", Some(&file));
        Ok((file, index))
    }

    /// `claimed` are the ids in all commits' trailers.
    fn added(&mut self, candidate: &Candidate<'_>, claimed: &[&str]) -> Result<ExportedPatch> {
        let (set, message) = (self.draft.set, &candidate.commit.message);
        let header = message::to_header(candidate.commit);
        let taken: Vec<&str> = set
            .manifest
            .patches
            .iter()
            .map(|patch| &*patch.id)
            .chain(self.patches.iter().map(|patch| &*patch.id))
            .collect();
        let id = message::trailer(message, message::ID).filter(|id| !taken.contains(id));
        let id = id.map_or_else(|| naming::next_id(&[&taken, claimed].concat()), Into::into);
        let subject = header.subject.clone().unwrap_or_default();
        let name = message::trailer(message, message::NAME)
            .map_or_else(|| slug(&subject).to_lowercase(), Into::into);
        [&id, &name]
            .into_iter()
            .try_for_each(|word| naming::refuse_unsafe(word))?;
        let file = format!(
            "{id}-{}-{name}-v1.patch",
            naming::base_word(set, self.selection)?
        );
        self.draft.add_patch(
            &file,
            [header.to_mail().into_bytes(), diff(candidate, &id)?].concat(),
        )?;
        let mut table = Table::new();
        for (key, text) in [
            ("id", &*id),
            ("name", &name),
            ("summary", &subject),
            ("version", "1"),
            ("file", &file),
        ] {
            table[key] = value(text);
        }
        self.draft.manifest.append("patch", table);
        if self.confine_new {
            self.draft
                .set_scope(&id, 0, &set.manifest.release_names(), |name| {
                    name == self.selection.release.name
                })?;
        }
        Ok(ExportedPatch {
            id,
            file,
            status: Fate::New,
        })
    }

    /// Takes patches whose commits were dropped out of this release. Returns those that no other
    /// release has, which leave the manifest.
    fn withdraw_dropped(&mut self, record: &Record) -> Result<Vec<String>> {
        let exported: FxHashSet<String> =
            self.patches.iter().map(|patch| patch.id.clone()).collect();
        let dropped = |selected: &&Selected<'_>| {
            !exported.contains(&selected.patch.id)
                && record
                    .entries
                    .iter()
                    .any(|entry| entry.id == selected.patch.id)
        };
        let (listed, mut gone) = (self.draft.set.manifest.release_names(), Vec::new());
        for selected in self.selection.patches.iter().filter(dropped) {
            let id = selected.patch.id.clone();
            let elsewhere =
                |name: &str| name != self.selection.release.name && selected.variant.serves(name);
            if selected.patch.variants.len() > 1 || listed.iter().any(|name| elsewhere(name)) {
                self.draft
                    .set_scope(&id, selected.variant_index(), &listed, elsewhere)?;
            } else {
                gone.push(id.clone());
            }
            self.patches.push(ExportedPatch {
                id,
                file: selected.variant.file.clone(),
                status: Fate::Removed,
            });
        }
        Ok(gone)
    }
}

fn diff(candidate: &Candidate<'_>, id: &str) -> Result<Vec<u8>> {
    let diff = write::diff(candidate.before, &candidate.commit.tree)?;
    if diff.is_empty() {
        return Err(
            Error::invalid(format!("the commit for patch {id} changes nothing"))
                .hint("fill it with `git commit --amend`, or drop it with `git rebase -i base`"),
        );
    }
    Ok(diff)
}

/// The manifest's new order. The patches that have commits take each other's places in the
/// commits' order, and the rest stay where they are.
fn arrangement<'a>(old: &[&'a str], commits: &'a [String]) -> Vec<&'a str> {
    let (known, committed): (FxHashSet<&str>, FxHashSet<&str>) = (
        old.iter().copied().collect(),
        commits.iter().map(String::as_str).collect(),
    );
    let (mut order, mut next) = (Vec::new(), commits.iter().map(String::as_str));
    for id in old {
        if !committed.contains(id) {
            order.push(*id);
            continue;
        }
        // New patches go in just before the known one that follows them.
        for id in next.by_ref() {
            order.push(id);
            if known.contains(id) {
                break;
            }
        }
    }
    order.extend(next);
    order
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
    set.steps(&selected)?
        .iter()
        .try_for_each(|step| step.apply(&mut tree).map(drop))?;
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
