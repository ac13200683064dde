//! Turns commits into changes to the patch files and the manifest, in memory.

use rustc_hash::{FxHashMap, FxHashSet};
use toml_edit::{Table, value};

use super::scope::Scope;
use super::{Bump, Entry, ExportOptions, ExportedPatch, Fate, Record, message, naming, order};
use crate::git::Commit;
use crate::manifest::Os;
use crate::manifest::edit::{put, put_list};
use crate::patch::header::Header;
use crate::patch::write;
use crate::selection::{Selected, Selection, slug};
use crate::set::{Changes, Draft, Set};
use crate::tree::Tree;
use crate::{Error, Result};

const OPTIONAL: &str = "optional";

/// A commit on its way to being a patch.
pub struct Candidate<'a> {
    pub before: &'a Tree,
    pub commit: &'a Commit,
    /// The patch that it was made from, and how that looked then.
    pub origin: Option<(Selected<'a>, &'a Entry)>,
}

pub struct Exporter<'a> {
    pub draft: Draft<'a>,
    pub selection: &'a Selection<'a>,
    pub options: &'a ExportOptions,
    pub patches: Vec<ExportedPatch>,
}

impl Exporter<'_> {
    pub fn run(
        mut self,
        candidates: &[Candidate<'_>],
        scopes: &[Scope],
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
        for (candidate, scope) in candidates.iter().zip(scopes) {
            let patch = match candidate.origin {
                Some((selected, entry)) => self.existing(candidate, &selected, entry)?,
                None => self.added(candidate, *scope, &claimed)?,
            };
            self.patches.push(patch);
        }
        let order: Vec<String> = self.patches.iter().map(|patch| patch.id.clone()).collect();
        let gone = self.withdraw_dropped(record)?;
        let kept = manifest.patches.iter().map(|patch| &*patch.id);
        let kept: Vec<_> = kept
            .filter(|id| !gone.iter().any(|gone| gone == id))
            .collect();
        let order = order::arrange(manifest, &kept, &order);
        let place: FxHashMap<_, _> = order.iter().copied().zip(0..).collect();
        // `requires` is left, so that the manifest is refused while something still needs a patch.
        self.draft
            .forget_links(|id, key, other| match (key, place.get(other)) {
                ("requires", _) => false,
                (_, None) => true,
                (_, at) => key == "context" && at > place.get(id),
            })?;
        self.draft.manifest.arrange_patches(&order);
        self.draft.force = self.options.force;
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
            (true, true) => step
                .diff
                .text()
                .saved_alike(&[&header, &text[preamble.len()..]].concat()),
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
            scope: Vec::new(),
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
    fn added(
        &mut self,
        candidate: &Candidate<'_>,
        scope: Scope,
        claimed: &[&str],
    ) -> Result<ExportedPatch> {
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
        let id = id.map_or_else(
            || naming::next_id(&set.manifest, &[&taken, claimed].concat()),
            Into::into,
        );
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
        Ok(ExportedPatch {
            scope: self.confine(&id, scope)?,
            id,
            file,
            status: Fate::New,
        })
    }

    /// Gives a new patch its scope, and returns that in words.
    fn confine(&mut self, id: &str, scope: Scope) -> Result<Vec<String>> {
        let Selection {
            release, patches, ..
        } = self.selection;
        let mut words = Vec::new();
        if scope.release {
            let listed = self.draft.set.manifest.release_names();
            self.draft
                .set_scope(id, 0, &listed, |name| name == release.name)?;
            words.push(format!("release {}", release.name));
        }
        let systems: Vec<_> = scope.systems().iter().map(Os::to_string).collect();
        put_list(self.draft.manifest.variant(id, 0)?, "os", &systems);
        words.extend(systems);
        let optional = patches.iter().filter(|it| it.patch.optional);
        let optional: FxHashSet<_> = optional.map(|it| &*it.patch.id).collect();
        if scope.optional {
            let is_optional = |it: &&ExportedPatch| {
                optional.contains(&*it.id) || it.scope.iter().any(|word| word == OPTIONAL)
            };
            let under = self.patches.iter().filter(is_optional);
            let under: Vec<_> = under.map(|it| it.id.clone()).collect();
            let patch = self.draft.manifest.patch(id)?;
            put(patch, "optional", Some(true));
            put_list(patch, "context", &under);
            words.push(OPTIONAL.into());
        } else if !optional.is_empty() {
            words.push("not optional".into());
        }
        Ok(words)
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
                scope: Vec::new(),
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
