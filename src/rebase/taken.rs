//! Upstream may take a patch together with later ones that change its lines. Alone, it then
//! conflicts, puts back what they took out, or goes to other lines or another file.

use bstr::BString;
use fixedbitset::FixedBitSet;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Status;
use super::lines::Lines;
use super::merge::{Renames, followed, merge, same};
use crate::Result;
use crate::set::{Effect, Step};
use crate::tree::{Change, FileId, Tree, id_of};

/// A patch on the old ground.
pub struct Link<'a> {
    pub step: &'a Step,
    pub effect: &'a Effect,
    /// The selections that it is in, by their number.
    pub selections: &'a FixedBitSet,
}

impl Link<'_> {
    /// Only such later patches count: another may undo a part of `first` that some selection needs.
    fn always_comes_with(&self, first: &Self) -> bool {
        first.selections.is_subset(self.selections)
    }
}

/// One selection's patches, each known by its place.
pub struct Chains<'a> {
    links: Vec<Link<'a>>,
    renames: &'a Renames,
    /// The patches that touch a path and leave this file there, or none.
    leaves: FxHashMap<(&'a BString, Option<FileId>), Vec<usize>>,
    /// By a chain's last patch. Every patch of the chain needs the same merges, so they are kept.
    unwound: FxHashMap<usize, Unwound>,
}

/// A tree with patches taken back out, from the last.
#[derive(Default)]
struct Unwound {
    start: Tree,
    /// Each patch, and the tree without it.
    steps: Vec<(usize, Tree)>,
}

impl<'a> Chains<'a> {
    pub fn new(links: Vec<Link<'a>>, renames: &'a Renames) -> Result<Self> {
        let mut leaves = FxHashMap::<_, Vec<_>>::default();
        for (place, link) in links.iter().enumerate() {
            for path in link.step.diff.paths() {
                let file = id_of(link.effect.after.get(path))?;
                leaves.entry((path, file)).or_default().push(place);
            }
        }
        Ok(Self {
            links,
            renames,
            leaves,
            unwound: FxHashMap::default(),
        })
    }

    /// Whether `onto` has the patch at `place` along with later ones. Alone, it has `status` there.
    pub fn is_taken_with_later(
        &mut self,
        place: usize,
        status: Status,
        onto: &Tree,
    ) -> Result<bool> {
        if status == Status::Absorbed {
            return Ok(false);
        }
        let first = &self.links[place];
        let own = FxHashSet::from_iter(first.step.diff.paths());
        if let Some(last) = self.last_in_upstream(place, onto)? {
            let is_harmless = |link: &Link<'_>| {
                link.always_comes_with(first) || !link.step.diff.paths().any(|it| own.contains(it))
            };
            return Ok(self.links[place + 1..=last].iter().all(is_harmless)
                || self.is_under_later(place, onto)?);
        }
        // Once a later patch removes a file, upstream's may be another by that name.
        let is_removed = |path: &&'a BString| !self.leaving(path, None, place).is_empty();
        let may_be_under = status == Status::Conflicted
            || own.iter().any(is_removed)
            || status == Status::Merged && self.shares_a_line(first.effect, onto)?;
        Ok(may_be_under && self.is_under_later(place, onto)?)
    }

    /// The patches after `place` that touch `path` and leave `file` there.
    fn leaving(&self, path: &'a BString, file: Option<FileId>, place: usize) -> &[usize] {
        let places = self.leaves.get(&(path, file)).map_or(&[][..], |it| it);
        &places[places.partition_point(|it| *it <= place)..]
    }

    /// The first later patch after which the files of the one at `place` were just as upstream has
    /// now changed them.
    fn last_in_upstream(&self, place: usize, onto: &Tree) -> Result<Option<usize>> {
        let Link { step, effect, .. } = self.links[place];
        let upstream = |path| onto.get(followed(path, onto, self.renames));
        let is_upstream = |tree: &Tree| -> Result<bool> {
            for path in step.diff.paths() {
                if !same(tree.get(path), upstream(path))? {
                    return Ok(false);
                }
            }
            Ok(true)
        };
        if is_upstream(&effect.before)? {
            return Ok(None);
        }
        let mut candidates = Vec::new();
        for path in step.diff.paths() {
            candidates.extend(self.leaving(path, id_of(upstream(path))?, place));
        }
        candidates.sort_unstable();
        for later in candidates {
            let Link { effect, .. } = self.links[later];
            if is_upstream(&effect.after)? {
                return Ok(Some(later));
            }
        }
        Ok(None)
    }

    /// Whether upstream adds a line that `patch` adds, or removes one that it removes, in its files.
    fn shares_a_line(&self, patch: &Effect, onto: &Tree) -> Result<bool> {
        let (changes, mut upstream) = (patch.changes()?, Lines::default());
        for Change { path, old, .. } in &changes {
            let new = onto.get(followed(path, onto, self.renames));
            upstream.count(path, old.as_ref(), new)?;
        }
        Ok(Lines::of(&changes)?.overlaps(&upstream))
    }

    /// Whether `onto` has all of the patch at `place`, once those of the later ones that it has all
    /// of are taken back out, from the last.
    fn is_under_later(&mut self, place: usize, onto: &Tree) -> Result<bool> {
        let (first, renames) = (&self.links[place], self.renames);
        let (mut paths, mut related) = (FxHashSet::from_iter(first.step.diff.paths()), Vec::new());
        for (later, link) in self.links.iter().enumerate().skip(place + 1) {
            if link.always_comes_with(first) && link.step.diff.paths().any(|it| paths.contains(it))
            {
                paths.extend(link.step.diff.paths());
                related.push(later);
            }
        }
        let last = related.last().copied().unwrap_or(place);
        let Unwound { start, steps } = self.unwound.entry(last).or_default();
        let mut is_current = !steps.is_empty();
        for path in paths
            .iter()
            .flat_map(|it| [Some(*it), renames.get(*it)])
            .flatten()
        {
            is_current = is_current && same(start.get(path), onto.get(path))?;
        }
        if !is_current {
            (*start, *steps) = (onto.clone(), Vec::new());
        }
        let known = steps.iter().zip(related.iter().rev());
        steps.truncate(known.take_while(|(step, later)| step.0 == **later).count());
        let mut tree = steps.last().map_or(&*start, |(_, tree)| tree).clone();
        for later in related.into_iter().rev().skip(steps.len()) {
            let patch = self.links[later].effect;
            if has(&tree, patch, renames)? {
                tree = without(&tree, patch, renames)?.unwrap_or(tree);
            }
            steps.push((later, tree.clone()));
        }
        if !has(&tree, first.effect, renames)? {
            return Ok(false);
        }
        // Any tree seems to have patches that cancel out.
        let without_all = without(&tree, first.effect, renames)?;
        without_all.map_or(Ok(true), |tree| Ok(!tree.diff(start)?.is_empty()))
    }
}

fn has(tree: &Tree, patch: &Effect, renames: &Renames) -> Result<bool> {
    let merged = merge(&patch.before, &patch.after, tree, renames, "")?;
    Ok(merged.conflicts.is_empty() && tree.diff(&merged.tree)?.is_empty())
}

/// `None` if `patch` does not come out cleanly.
fn without(tree: &Tree, patch: &Effect, renames: &Renames) -> Result<Option<Tree>> {
    let merged = merge(&patch.after, &patch.before, tree, renames, "")?;
    Ok(merged.conflicts.is_empty().then_some(merged.tree))
}
