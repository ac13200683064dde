//! Replays any subset of a series, and tells whether every patch still lands on the same lines.
//!
//! Applying is not enough: without the patch that adds a function, a later hunk may well match
//! that function's twin. So every line carries a mark that says where it came from, and a hunk
//! must meet the same marks as it does in the whole series.

use bstr::{BString, ByteSlice};
use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use super::Step;
use crate::Result;
use crate::patch::{Action, Outcome, Sign};
use crate::tree::{File, Tree};

/// Which line this is: one of a patch's added lines, in order, or after those one of the base's.
type Mark = u32;
/// An index into [`Replayer::versions`].
type VersionId = u32;

/// One state of one file.
#[derive(Clone, Default)]
struct Version {
    file: Option<File>,
    marks: Vec<Mark>,
}

struct Member<'a> {
    step: &'a Step,
    /// The paths that it names, each with its place in a replay's state.
    paths: Vec<(&'a BString, usize)>,
    first_mark: Mark,
    /// For each hunk, the marks that it meets in the whole series.
    anchors: Option<Vec<Vec<Mark>>>,
    /// What it made of these versions of its paths; `None` if it failed, or landed elsewhere.
    results: FxHashMap<Vec<VersionId>, Option<Vec<VersionId>>>,
}

pub struct Replayer<'a> {
    members: Vec<Member<'a>>,
    /// The base's come first, one for each path.
    versions: Vec<Version>,
    first_base_mark: Mark,
    /// Where the last replay ended. The next one goes back only to where the two differ, so a long
    /// chain is not replayed for each of its links.
    current: Position,
    /// Where an earlier one ended, so that trying a link alone does not undo its chain.
    spare: Position,
}

#[derive(Clone)]
struct Position {
    /// Each path's version.
    state: Vec<VersionId>,
    applied: FixedBitSet,
    /// The applied patches in order, each with the versions that it found.
    trail: Vec<(usize, Vec<VersionId>)>,
}

impl Position {
    /// The first patch that only one of this and `wanted` has.
    fn parting(&self, wanted: &FixedBitSet) -> usize {
        let mut differing = self.applied.clone();
        differing.symmetric_difference_with(wanted);
        differing.minimum().unwrap_or(wanted.len())
    }

    /// How many patches must be taken off or applied, to have `wanted`.
    fn distance(&self, wanted: &FixedBitSet) -> usize {
        let parting = self.parting(wanted);
        self.applied.count_ones(parting..) + wanted.count_ones(parting..)
    }
}

impl<'a> Replayer<'a> {
    /// The whole series is `steps` on `ground`, up to the first that does not apply.
    pub fn new(ground: &Tree, steps: impl Iterator<Item = &'a Step>) -> Result<Self> {
        let (mut slots, mut members, mut next_mark) =
            (indexmap::IndexSet::<&BString>::new(), Vec::new(), 0);
        for step in steps {
            let paths: std::collections::BTreeSet<_> = step.diff.paths().collect();
            let paths = paths
                .into_iter()
                .map(|path| (path, slots.insert_full(path).0))
                .collect();
            members.push(Member {
                step,
                paths,
                first_mark: next_mark,
                anchors: None,
                results: FxHashMap::default(),
            });
            next_mark += step.diff.added_lines().count() as Mark;
        }
        let start = Position {
            state: (0..slots.len() as VersionId).collect(),
            applied: FixedBitSet::with_capacity(members.len()),
            trail: Vec::new(),
        };
        let mut replayer = Self {
            current: start.clone(),
            spare: start,
            members,
            versions: Vec::new(),
            first_base_mark: next_mark,
        };
        for path in slots {
            let mut version = Version::default();
            if let Some(file) = ground.get(path) {
                let bytes = file.blob.bytes()?;
                let first = next_mark;
                next_mark += bytes.lines_with_terminator().count() as Mark;
                version = Version {
                    file: Some(File::new(file.mode, bytes)),
                    marks: (first..next_mark).collect(),
                };
            }
            replayer.versions.push(version);
        }
        let _ = (0..replayer.members.len()).all(|patch| replayer.push(patch));
        // Left at the series' end, it would be too far from a lone patch to ever serve one.
        replayer.current = replayer.spare.clone();
        Ok(replayer)
    }

    /// Whether `patch` and all of `under` land as they do in the whole series, with nothing else applied.
    pub fn holds(&mut self, mut under: FixedBitSet, patch: usize) -> bool {
        under.insert(patch);
        if self.spare.distance(&under) < self.current.distance(&under) {
            std::mem::swap(&mut self.current, &mut self.spare);
        }
        let (parting, current) = (self.current.parting(&under), &mut self.current);
        while let Some((last, inputs)) = current.trail.pop_if(|(last, _)| *last >= parting) {
            current.applied.remove(last);
            self.members[last].put(&inputs, &mut current.state);
        }
        under.difference_with(&current.applied);
        under.ones().all(|patch| self.push(patch))
    }

    /// The patches that added the lines which `patch` matches.
    pub fn authors(&self, patch: usize) -> impl Iterator<Item = usize> {
        let marks = self.members[patch]
            .anchors
            .iter()
            .flatten()
            .flatten()
            .filter(|mark| **mark < self.first_base_mark);
        let authors = marks.map(|mark| {
            self.members
                .partition_point(|member| member.first_mark <= *mark)
                - 1
        });
        authors.filter(move |author| *author < patch)
    }

    /// The earlier patches that name a file which `patch` names.
    pub fn neighbours(&self, patch: usize) -> Vec<usize> {
        let paths = &self.members[patch].paths;
        (0..patch)
            .filter(|other| {
                self.members[*other]
                    .paths
                    .iter()
                    .any(|path| paths.binary_search(path).is_ok())
            })
            .collect()
    }

    /// Applies one more patch, if it lands where it should.
    fn push(&mut self, patch: usize) -> bool {
        let slots = self.members[patch].paths.iter();
        let inputs: Vec<_> = slots.map(|(_, slot)| self.current.state[*slot]).collect();
        if !self.members[patch].results.contains_key(&inputs) {
            let outputs = self.apply(patch, &inputs);
            self.members[patch].results.insert(inputs.clone(), outputs);
        }
        let member = &self.members[patch];
        let Some(outputs) = &member.results[&inputs] else {
            return false;
        };
        member.put(outputs, &mut self.current.state);
        self.current.applied.insert(patch);
        self.current.trail.push((patch, inputs));
        true
    }

    fn apply(&mut self, patch: usize, inputs: &[VersionId]) -> Option<Vec<VersionId>> {
        let member = &mut self.members[patch];
        let before = member
            .paths
            .iter()
            .zip(inputs)
            .map(|((path, _), version)| (*path, &self.versions[*version as usize]));
        let before: FxHashMap<&BString, &Version> = before.collect();
        let mut tree = Tree::default();
        tree.update(
            before
                .iter()
                .map(|(path, version)| (path, version.file.clone())),
        )
        .ok()?;
        let outcome = member.step.apply(&mut tree).ok()?;
        let (mut marks, anchors) = member.follow_marks(&before, &outcome);
        let expected = member.anchors.get_or_insert_with(|| anchors.clone());
        let same_place = |(ours, theirs): (&Vec<Mark>, &Vec<Mark>)| {
            ours.is_empty() || ours.iter().zip(theirs).any(|(a, b)| a == b)
        };
        if !anchors.iter().zip(&*expected).all(same_place) {
            return None;
        }
        let first = self.versions.len() as VersionId;
        let after = |(path, _): &(&'a BString, usize)| Version {
            file: tree.get(path).cloned(),
            marks: marks
                .remove(path)
                .unwrap_or_else(|| before[path].marks.clone()),
        };
        let after: Vec<_> = member.paths.iter().map(after).collect();
        self.versions.extend(after);
        Some((first..self.versions.len() as VersionId).collect())
    }
}

impl<'a> Member<'a> {
    /// Gives its paths these versions.
    fn put(&self, versions: &[VersionId], state: &mut [VersionId]) {
        for ((_, slot), version) in self.paths.iter().zip(versions) {
            state[*slot] = *version;
        }
    }

    /// Does to the marks what the patch did to the lines. Returns the marks of the files that it
    /// wrote, and those that each hunk met.
    fn follow_marks(
        &self,
        before: &FxHashMap<&BString, &Version>,
        outcome: &Outcome,
    ) -> (FxHashMap<&'a BString, Vec<Mark>>, Vec<Vec<Mark>>) {
        let diff = &self.step.diff;
        let (mut written, mut anchors) = (FxHashMap::<&BString, Vec<Mark>>::default(), Vec::new());
        let (mut landings, mut next_mark) = (outcome.landings.iter(), self.first_mark..);
        for (index, section) in diff.sections.iter().enumerate() {
            let path = section
                .other
                .as_ref()
                .filter(|_| outcome.took_other.contains(&index))
                .unwrap_or(&section.path);
            let source = section
                .other
                .as_ref()
                .filter(|_| matches!(section.action, Action::Rename | Action::Copy))
                .unwrap_or(path);
            let old: &[Mark] = if section.action == Action::Create {
                &[]
            } else {
                written.get(source).unwrap_or(&before[source].marks)
            };
            let (mut new, mut rest, mut passed) =
                (Vec::with_capacity(old.len()), old.iter().copied(), 0);
            for (hunk, landing) in section.hunks.iter().zip(landings.by_ref()) {
                new.extend(rest.by_ref().take(landing.line - passed));
                // A hunk that only inserts is known by the line before it.
                let met = if hunk.old_count == 0 {
                    landing.line.saturating_sub(1)..landing.line
                } else {
                    landing.line..landing.line + hunk.old_count
                };
                anchors.push(old.get(met).unwrap_or_default().to_vec());
                for line in diff.lines(hunk) {
                    let mark = if line.sign == Sign::Added {
                        next_mark.next()
                    } else {
                        rest.next()
                    };
                    new.extend(mark.filter(|_| line.sign != Sign::Removed));
                }
                passed = landing.line + hunk.old_count;
            }
            new.extend(rest);
            written.insert(path, new);
        }
        (written, anchors)
    }
}
