//! Takes every patch of a release from the old ground to the new.

use std::collections::BTreeSet;

use bstr::BString;
use fixedbitset::FixedBitSet;
use rustc_hash::{FxHashMap, FxHashSet};

use super::loss::Original;
use super::merge::{Merged, Renames, merge};
use super::state::{Resolution, State, tree_folder};
use super::taken::{Chains, Link};
use super::{PatchReport, Status, resolution};
use crate::manifest::Variant;
use crate::patch::{Outcome, PatchText, write};
use crate::selection::{Selected, Selection};
use crate::set::{Effect, Set, Step};
use crate::tree::Tree;
use crate::{Error, Result, ResultExt, disk, rename};

/// What becomes of one variant.
pub struct Rebased<'a> {
    pub selected: Selected<'a>,
    pub report: PatchReport,
    pub text: Text,
}

pub enum Text {
    Kept,
    Rewritten(Vec<u8>),
    /// Nothing of it is left or, in a dry run, it could not be merged.
    Gone,
}

pub struct Replay<'a, 's> {
    pub set: &'a Set,
    pub state: &'s mut State,
    /// Go on past conflicts.
    pub dry_run: bool,
    /// Why the stopped patch may lose what it loses.
    pub retire: Option<&'s str>,
    pub done: Vec<Rebased<'a>>,
    /// The tree for the user to mend, if the last patch in `done` stopped the rebase.
    pub stop: Option<Tree>,
}

/// One patch between its two grounds.
struct Job<'a, 'j> {
    selected: Selected<'a>,
    step: &'j Step,
    /// In its selection.
    place: usize,
    old: &'j Effect,
    old_outcome: &'j Outcome,
    onto: &'j Tree,
    renames: &'j Renames,
}

/// The selections that each variant is in, by their number.
type Membership = FxHashMap<*const Variant, FixedBitSet>;

impl<'a> Replay<'a, '_> {
    /// Each variant is merged in the first selection that has it, and must then fit the others.
    pub fn run(&mut self, old_ground: &Tree, new_ground: &Tree) -> Result<()> {
        let upstream_changes = old_ground.diff(new_ground)?;
        let selections = Selection::covering(&self.set.manifest, &self.state.release)?;
        let mut membership = Membership::default();
        for (number, (selection, _)) in selections.iter().enumerate() {
            for selected in &selection.patches {
                let numbers = membership.entry(selected.variant).or_default();
                numbers.grow_and_insert(number);
            }
        }
        for (selection, _) in &selections {
            let steps = self.set.steps(&selection.patches)?;
            let touched: FxHashSet<_> = steps.iter().flat_map(|step| step.diff.paths()).collect();
            let renames = rename::find(&upstream_changes, |path| touched.contains(path))?
                .into_iter()
                .collect();
            let grounds = [old_ground, new_ground];
            self.selection(selection, &steps, grounds, &renames, &membership)?;
            if self.stop.is_some() {
                break;
            }
        }
        Ok(())
    }

    fn selection(
        &mut self,
        selection: &Selection<'a>,
        steps: &[Step],
        grounds: [&Tree; 2],
        renames: &Renames,
        membership: &Membership,
    ) -> Result<()> {
        let ([mut old, mut new], mut series) = (grounds.map(Tree::clone), Vec::new());
        for (selected, step) in selection.patches.iter().zip(steps) {
            let applied = Effect::of(step, &mut old).map_err(|it| selected.with_remedy(it));
            let (effect, outcome) = applied.context(
                || "the set does not apply to its locked base, so there is nothing to merge from",
            )?;
            series.push((selected, step, effect, outcome));
        }
        let links = series.iter().map(|(selected, step, effect, _)| Link {
            step,
            effect,
            selections: &membership[&std::ptr::from_ref(selected.variant)],
        });
        let mut chains = Chains::new(links.collect(), renames)?;
        let mut skipped: Vec<(&str, &Step)> = Vec::new();
        let known = self.done.len();
        for (place, (selected, step, old, old_outcome)) in series.iter().enumerate() {
            let job = Job {
                selected: **selected,
                step,
                place,
                old,
                old_outcome,
                onto: &new,
                renames,
            };
            let result = match self.done[..known]
                .iter()
                .find(|rebased| std::ptr::eq(rebased.selected.variant, selected.variant))
            {
                Some(rebased) => self.reapply(rebased, &job, selection, !skipped.is_empty())?,
                None => self.patch(&job, &skipped, &mut chains)?,
            };
            match result {
                _ if self.stop.is_some() => break,
                Some(tree) => new = tree,
                None => skipped.push((&selected.patch.id, step)),
            }
        }
        Ok(())
    }

    fn reapply(
        &self,
        rebased: &Rebased<'_>,
        job: &Job<'_, '_>,
        selection: &Selection<'_>,
        incomplete: bool,
    ) -> Result<Option<Tree>> {
        let mut tree = job.onto.clone();
        let outcome = match &rebased.text {
            Text::Gone if self.dry_run && rebased.report.status != Status::Absorbed => {
                return Ok(None);
            }
            Text::Gone => return Ok(Some(tree)),
            Text::Kept => job.step.apply(&mut tree),
            Text::Rewritten(text) => job.step_from(text.clone())?.apply(&mut tree),
        };
        match outcome {
            Ok(_) => Ok(Some(tree)),
            Err(_) if incomplete => Ok(None),
            Err(error) => Err(error.context(format!("one rebased text of patch {} does not fit every selection of {}", job.selected.patch.id, selection.place())).hint("give the patch a variant for each system or, if an optional patch is in its way, move that one after it with `lfpatch edit --with ID`; then rebase again")),
        }
    }

    /// Returns the tree after the patch, or `None` if it could not be merged.
    fn patch(
        &mut self,
        job: &Job<'a, '_>,
        skipped: &[(&str, &Step)],
        chains: &mut Chains<'_>,
    ) -> Result<Option<Tree>> {
        let (patch, file) = (job.selected.patch, &job.selected.variant.file);
        let Merged {
            mut tree,
            whole,
            conflicts,
        } = merge(
            &job.old.before,
            &job.old.after,
            job.onto,
            job.renames,
            &format!("patch {}", patch.label()),
        )?;
        let mut report = PatchReport::new(&job.selected, Status::Conflicted);
        report.conflicts = conflicts
            .iter()
            .map(|(path, kind)| format!("{path}: {kind}"))
            .collect();
        let shares_conflict = |step: &Step| {
            step.diff.paths().any(|path| {
                conflicts
                    .iter()
                    .any(|(conflicted, _)| conflicted == job.renames.get(path).unwrap_or(path))
            })
        };
        let is_cause = |(id, step): &&(&str, &Step)| {
            job.selected.dependencies().any(|other| other == *id)
                || (shares_conflict(step) && job.leans_on(step))
        };
        report.blocked_by = skipped
            .iter()
            .filter(is_cause)
            .map(|(id, _)| (*id).into())
            .collect();
        let mut result = None;
        if !report.blocked_by.is_empty() {
            report.status = Status::Blocked;
        } else if let Some(resolution) = self.resolution(job, &whole)? {
            result = Some(job.resolved_tree(&resolution)?);
            if resolution.diff.is_empty() && resolution.lost.is_empty() {
                report.status = Status::Absorbed;
            }
            (report.lost, report.retired) = (resolution.lost, resolution.reason);
        } else {
            if conflicts.is_empty() {
                report.status = job.status(&tree)?;
            }
            if chains.is_taken_with_later(job.place, report.status, job.onto)? {
                report = PatchReport::new(&job.selected, Status::Absorbed);
                tree = job.onto.clone();
            } else if report.status == Status::Merged {
                report.lost = self.losses(job, &tree, &whole)?;
            }
            if !report.lost.is_empty() {
                report.status = Status::Conflicted;
            }
            result = (report.status != Status::Conflicted).then(|| tree.clone());
        }
        let text = result
            .as_ref()
            .map_or(Ok(Text::Gone), |result| job.text(result))?;
        self.done.push(Rebased {
            selected: job.selected,
            report,
            text,
        });
        if result.is_none() && !self.dry_run {
            self.state.stopped_at = Some(file.clone());
            self.stop = Some(tree);
        }
        Ok(result)
    }

    fn losses(&self, job: &Job<'_, '_>, result: &Tree, whole: &Tree) -> Result<Vec<String>> {
        let switches: Vec<_> = self
            .set
            .manifest
            .switches
            .iter()
            .map(|switch| &*switch.name)
            .collect();
        Original::new(job.old, job.onto, job.renames)?.losses(result, whole, &switches)
    }

    /// The user's resolution of this patch: a recorded one, or the one that is in the tree folder now.
    fn resolution(&mut self, job: &Job<'_, '_>, whole: &Tree) -> Result<Option<Resolution>> {
        let (id, file) = (&job.selected.patch.id, &job.selected.variant.file);
        if self.state.stopped_at.as_ref() != Some(file) || !tree_folder(self.set).is_dir() {
            return Ok(self.state.resolutions.get(file).cloned());
        }
        let tree = resolution::read(self.set, job.old, job.onto)?;
        let lost = self.losses(job, &tree, whole)?;
        if !lost.is_empty() && self.retire.is_none() {
            return Err(Error::failed(format!(
                "the resolution of patch {id} loses something that upstream does not have"
            ))
            .with_detail(disk::excerpt(&lost))
            .hint(format!(
                "restore it in {}, or give it up with `lfpatch rebase --continue --retire REASON`",
                tree_folder(self.set).display()
            )));
        }
        let reason = self.retire.filter(|_| !lost.is_empty()).map(Into::into);
        let resolution = Resolution {
            diff: write::diff(job.onto, &tree)?,
            lost,
            reason,
        };
        let resolved = job.resolved_tree(&resolution)?;
        self.state
            .resolutions
            .insert(file.clone(), resolution.clone());
        self.state.stopped_at = None;
        self.state.save(self.set)?;
        // Files that the user added are the rebase's from here on.
        disk::write(
            &resolved,
            &tree_folder(self.set),
            true,
            &*self.set.context.progress,
        )?;
        Ok(Some(resolution))
    }
}

impl Job<'_, '_> {
    fn step_from(&self, text: Vec<u8>) -> Result<Step> {
        Step::new(
            format!("rebased {}", self.step.label),
            PatchText::new(text),
            1,
            Vec::new(),
        )
    }

    fn resolved_tree(&self, resolution: &Resolution) -> Result<Tree> {
        let mut tree = self.onto.clone();
        if !resolution.diff.is_empty() {
            self.step_from(resolution.diff.clone())?.apply(&mut tree)?;
        }
        Ok(tree)
    }

    /// Whether this patch's text has lines that `earlier` adds, or is for a file that it makes.
    fn leans_on(&self, earlier: &Step) -> bool {
        let added: BTreeSet<(&BString, &[u8])> = earlier
            .diff
            .added_lines()
            .filter(|(_, line)| line.iter().any(u8::is_ascii_alphanumeric))
            .collect();
        let diff = &self.step.diff;
        diff.sections.iter().any(|section| {
            let made = earlier.diff.sections.iter().any(|other| {
                other.path == section.path && other.action != crate::patch::Action::Modify
            });
            made || section
                .hunks
                .iter()
                .flat_map(|hunk| diff.lines(hunk))
                .any(|line| {
                    line.sign != crate::patch::Sign::Added
                        && added.contains(&(&section.path, line.text))
                })
        })
    }

    /// How `step` lands on the new tree, if it gives `result` there.
    fn outcome(&self, step: &Step, result: &Tree) -> Result<Option<Outcome>> {
        let mut tree = self.onto.clone();
        let Ok(outcome) = step.apply(&mut tree) else {
            return Ok(None);
        };
        Ok(tree.diff(result)?.is_empty().then_some(outcome))
    }

    /// Whether it did something, and has nothing left to do. A change of mode would still apply.
    fn is_spent(&self, result: &Tree) -> Result<bool> {
        Ok(self.onto.diff(result)?.is_empty() && !self.old.changes()?.is_empty())
    }

    /// The status of a patch that merged into `result` without conflicts.
    fn status(&self, result: &Tree) -> Result<Status> {
        if self.is_spent(result)? {
            return Ok(Status::Absorbed);
        }
        if let Some(outcome) = self.outcome(self.step, result)? {
            let stayed = outcome
                .landings
                .iter()
                .zip(&self.old_outcome.landings)
                .all(|(new, old)| new.line == old.line);
            return Ok(if stayed { Status::Clean } else { Status::Moved });
        }
        if !self
            .step
            .diff
            .paths()
            .any(|path| self.renames.contains_key(path))
        {
            return Ok(Status::Merged);
        }
        let (mut before, mut after) = (Tree::default(), Tree::default());
        for change in self.old.changes()? {
            let path = self.renames.get(&change.path).unwrap_or(&change.path);
            before.update([(path, change.old)])?;
            after.update([(path, change.new)])?;
        }
        let retargeted = self.step_from(write::diff(&before, &after)?)?;
        Ok(if self.outcome(&retargeted, result)?.is_some() {
            Status::Moved
        } else {
            Status::Merged
        })
    }

    /// The patch's text on the new tree: the old one wherever that is proven to give `result`.
    fn text(&self, result: &Tree) -> Result<Text> {
        if !self.is_spent(result)? && self.outcome(self.step, result)?.is_some() {
            return Ok(Text::Kept);
        }
        let diff = write::diff(self.onto, result)?;
        if diff.is_empty() {
            return Ok(Text::Gone);
        }
        let text = [self.step.diff.preamble(), &diff, self.step.diff.epilogue()].concat();
        match self.outcome(&self.step_from(text.clone())?, result)? {
            Some(_) => Ok(Text::Rewritten(text)),
            None => Err(Error::failed(format!(
                "the rebased text of {} does not give the merged tree",
                self.step.label
            ))),
        }
    }
}
