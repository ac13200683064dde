//! A series cut the other way: not patch by patch, but file by file.

use std::sync::{Mutex, PoisonError};

use bstr::BString;
use rustc_hash::FxHashMap;

use super::Step;
use crate::Result;
use crate::disk::Patcher;
use crate::patch::Outcome;
use crate::tree::Tree;

/// Files are patched apart from each other, unless a rename or copy ties them together.
pub struct ByFile<'a> {
    steps: Vec<&'a Step>,
    groups: FxHashMap<&'a BString, usize>,
    /// For each group, the steps that touch it, each with its sections that do.
    parts: Vec<Vec<(usize, Vec<usize>)>>,
    outcomes: Mutex<Vec<Outcome>>,
}

impl<'a> ByFile<'a> {
    pub fn new(steps: Vec<&'a Step>) -> Self {
        // Each path points at another of its group, and the group's leader at itself.
        let (mut groups, mut links) = (FxHashMap::default(), Vec::new());
        let leader = |links: &[usize], start| {
            std::iter::successors(Some(start), |&at: &usize| {
                Some(links[at]).filter(|next| *next != at)
            })
            .last()
            .unwrap_or(start)
        };
        for section in steps.iter().flat_map(|step| &step.diff.sections) {
            let [first, second] = [
                &section.path,
                section.other.as_ref().unwrap_or(&section.path),
            ]
            .map(|path| {
                let number = *groups.entry(path).or_insert(links.len());
                links.extend((number == links.len()).then_some(number));
                leader(&links, number)
            });
            links[first.max(second)] = first.min(second);
        }
        groups
            .values_mut()
            .for_each(|number| *number = leader(&links, *number));
        let mut parts = vec![Vec::<(usize, Vec<usize>)>::new(); links.len()];
        for (number, step) in steps.iter().enumerate() {
            for (index, section) in step.diff.sections.iter().enumerate() {
                let part = &mut parts[groups[&section.path]];
                match part.last_mut() {
                    Some((last, sections)) if *last == number => sections.push(index),
                    _ => part.push((number, vec![index])),
                }
            }
        }
        let outcomes = Mutex::new(steps.iter().map(|_| Outcome::default()).collect());
        Self {
            steps,
            groups,
            parts,
            outcomes,
        }
    }

    /// For each step, where its hunks landed in the files that were patched.
    pub fn into_outcomes(self) -> Vec<Outcome> {
        let mut outcomes = self
            .outcomes
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner);
        outcomes
            .iter_mut()
            .for_each(|outcome| outcome.landings.sort_by_key(|landing| landing.section));
        outcomes
    }
}

impl Patcher for ByFile<'_> {
    fn group(&self, path: &BString) -> Option<usize> {
        self.groups.get(path).copied()
    }

    fn patch(&self, group: Option<usize>, mut tree: Tree) -> Result<Tree> {
        for (step, sections) in group.map_or(&[][..], |group| &self.parts[group]) {
            let landings = self.steps[*step]
                .apply_sections(&mut tree, sections)?
                .landings;
            self.outcomes.lock().unwrap_or_else(PoisonError::into_inner)[*step]
                .landings
                .extend(landings);
        }
        Ok(tree)
    }
}
