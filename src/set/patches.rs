//! A set's patch files, read and parsed.

use std::collections::BTreeMap;
use std::path::PathBuf;

use rayon::prelude::*;

use super::Set;
use crate::digest::Sha256;
use crate::manifest::{self, Release, Variant};
use crate::patch::{Diff, Guesses, Outcome, PatchText};
use crate::selection::{Selected, Selection};
use crate::tree::Tree;
use crate::{Error, Result, ResultExt};

/// A patch that is ready to apply.
#[derive(Debug)]
pub struct Step {
    /// What messages call it.
    pub label: String,
    pub diff: Diff,
    pub as_quilt: Vec<String>,
}

impl Step {
    pub fn new(
        label: String,
        text: PatchText,
        strip: usize,
        as_quilt: Vec<String>,
    ) -> Result<Self> {
        let diff = Diff::parse(text, strip).context(|| format!("cannot read {label}"))?;
        Ok(Self {
            label,
            diff,
            as_quilt,
        })
    }

    pub(super) fn refuse_quote(&self) -> Result<()> {
        let refusal = self.diff.refuse_quote();
        refusal.context(|| format!("cannot read {}", self.label))
    }

    pub fn apply(&self, tree: &mut Tree) -> Result<Outcome> {
        self.apply_guessing(tree, Guesses::Only(&self.as_quilt))
    }

    pub fn apply_all(steps: &[Self], tree: &mut Tree) -> Result<()> {
        steps.iter().try_for_each(|step| step.apply(tree).map(drop))
    }

    /// See [`Diff::apply_sections`].
    pub fn apply_sections(&self, tree: &mut Tree, sections: &[usize]) -> Result<Outcome> {
        self.diff
            .apply_sections(tree, Guesses::Only(&self.as_quilt), sections)
            .context(|| self.refusal())
    }

    fn refusal(&self) -> String {
        format!("{} does not apply", self.label)
    }

    pub fn apply_guessing(&self, tree: &mut Tree, guesses: Guesses<'_>) -> Result<Outcome> {
        self.diff.apply(tree, guesses).context(|| self.refusal())
    }
}

/// Patch files by their path from `patches/`.
pub(super) type Texts<'a> = BTreeMap<&'a str, PatchText>;

impl Set {
    /// A patch file's path from the set's root.
    pub fn relative_path(file: &str) -> String {
        format!("{}/{file}", manifest::FOLDER)
    }

    pub fn patch_path(&self, variant: &Variant) -> PathBuf {
        self.root.join(Self::relative_path(&variant.file))
    }

    pub fn patch_text(&self, file: &str) -> Result<PatchText> {
        let path = Self::relative_path(file);
        let bytes = self.read(&path)?.ok_or_else(|| {
            Error::invalid(format!("{path} is in the manifest, and does not exist"))
        })?;
        Ok(PatchText::new(bytes))
    }

    /// The digest that the lock would record.
    pub fn patch_digest(&self, variant: &Variant) -> Result<Sha256> {
        Ok(self.patch_text(&variant.file)?.digest())
    }

    pub fn step(&self, selected: &Selected<'_>) -> Result<Step> {
        self.step_from(selected, self.patch_text(&selected.variant.file)?)
    }

    /// Reads and parses patches, in parallel. The error is that of the first one that has any.
    pub fn steps(&self, patches: &[Selected<'_>]) -> Result<Vec<Step>> {
        let steps: Vec<_> = patches
            .par_iter()
            .map(|selected| self.step(selected))
            .collect();
        steps.into_iter().collect()
    }

    /// The optional patches of `release` with which the series does not apply to `ground`, and why.
    pub fn misfits(&self, release: &Release, ground: &Tree) -> Result<Vec<(&str, Error)>> {
        // The last selection's patches, each with the tree after it. The next one starts where they part.
        let mut trail: Vec<(&Variant, Tree)> = Vec::new();
        let selections = Selection::covering(&self.manifest, &release.name)?.into_iter();
        let misfits = selections.filter_map(|(selection, id)| {
            let (id, pairs) = (id?, trail.iter().zip(&selection.patches));
            let shared = pairs.take_while(|((variant, _), it)| std::ptr::eq(*variant, it.variant));
            trail.truncate(shared.count());
            let rest = &selection.patches[trail.len()..];
            let outcome = self.steps(rest).and_then(|steps| {
                rest.iter().zip(steps).try_for_each(|(it, step)| {
                    let mut tree = trail.last().map_or(ground, |(_, tree)| tree).clone();
                    step.apply(&mut tree)?;
                    trail.push((it.variant, tree));
                    Ok(())
                })
            });
            Some((id, outcome.err()?))
        });
        Ok(misfits.collect())
    }

    /// Every file that the manifest names, with its digest.
    pub(super) fn all_texts(&self) -> Result<(Texts<'_>, BTreeMap<String, Sha256>)> {
        let files: Vec<&str> = self
            .manifest
            .variants()
            .map(|(_, variant)| &*variant.file)
            .collect();
        let read = files.into_par_iter().map(|file| {
            self.patch_text(file)
                .map(|text| ((file.to_owned(), text.digest()), (file, text)))
        });
        let (digests, texts) = read
            .collect::<Vec<_>>()
            .into_iter()
            .collect::<Result<(BTreeMap<_, _>, Texts<'_>)>>()?;
        Ok((texts, digests))
    }

    /// Parses `patches` from texts that were read already, so that what was checked is what is used.
    pub(super) fn steps_from(
        &self,
        patches: &[Selected<'_>],
        texts: &Texts<'_>,
    ) -> Result<Vec<Step>> {
        let steps: Vec<_> = patches
            .par_iter()
            .map(|selected| self.step_from(selected, texts[&*selected.variant.file].clone()))
            .collect();
        steps.into_iter().collect()
    }

    fn step_from(
        &self,
        Selected { patch, variant }: &Selected<'_>,
        text: PatchText,
    ) -> Result<Step> {
        let label = format!("patch {} ({})", patch.id, variant.file);
        let step = Step::new(label, text, variant.strip, variant.as_quilt.clone());
        let step = step.map_err(|error| match variant.is_taken_for_empty() {
            true => error
                .context(format!("the locked tree lacks patch {}, which was taken for empty", patch.id))
                .hint(format!("then, in {}, give it the plain file's name as `file`, remove its `as-quilt`, and run `lfpatch lock`", manifest::PATH)),
            false => error,
        })?;
        // The lock has settled what a patch in it does.
        step.refuse_quote().or_else(|error| {
            let locked = self
                .lock_if_any()?
                .and_then(|it| it.patches.get(&variant.file));
            (locked == Some(&step.diff.text().digest()))
                .then_some(())
                .ok_or(error)
        })?;
        Ok(step)
    }
}
