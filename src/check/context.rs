//! Finds the `context` that each patch really needs, and compares it with what is declared.

use std::collections::{BTreeMap, BTreeSet};

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use super::{Finding, Kind, Replayed};
use crate::Result;
use crate::manifest::Patch;
use crate::manifest::edit::put_list;
use crate::selection::Selected;
use crate::set::{Replayer, Set, Step};
use crate::tree::Tree;

/// A patch's context in one selection.
pub struct Needs<'a> {
    pub selected: Selected<'a>,
    /// Declared or not.
    pub needed: Vec<&'a str>,
    /// Declared, applied before it, and of no use to it.
    needless: Vec<&'a str>,
}

/// Patches by their place in the selection.
type Patches = BTreeSet<usize>;

/// Works through `patches`, which apply in this order. Each is judged as if the earlier ones
/// declared the right context, so that one mistake is reported once.
pub fn needs<'a>(ground: &Tree, patches: &[(Selected<'a>, &Step)]) -> Result<Vec<Needs<'a>>> {
    let position: FxHashMap<&str, usize> = patches
        .iter()
        .map(|(selected, _)| &*selected.patch.id)
        .zip(0..)
        .collect();
    let replayer = Replayer::new(ground, patches.iter().map(|(_, step)| *step))?;
    let mut search = Search {
        replayer,
        size: patches.len(),
        direct: Vec::new(),
        closures: Vec::new(),
    };
    let ids = |places: &mut dyn Iterator<Item = &usize>| {
        places.map(|place| &*patches[*place].0.patch.id).collect()
    };
    let mut all = Vec::new();
    for (patch, (selected, _)) in patches.iter().enumerate() {
        let earlier = |id: &str| position.get(id).copied().filter(|place| *place < patch);
        let required: Patches = selected.requires().filter_map(earlier).collect();
        let declared: Patches = selected.context().filter_map(earlier).collect();
        let enough = search.widen(&required | &declared, patch);
        let needed = search.prune(enough, &required, &declared, patch);
        all.push(Needs {
            selected: *selected,
            needed: ids(&mut needed.iter()),
            needless: ids(&mut declared.difference(&needed)),
        });
        search.settle(&required | &needed);
    }
    Ok(all)
}

struct Search<'a> {
    replayer: Replayer<'a>,
    size: usize,
    /// For each patch so far: what it depends on, and all that it brings along with itself.
    direct: Vec<Patches>,
    closures: Vec<FixedBitSet>,
}

impl Search<'_> {
    fn closure<'p>(&self, patches: impl IntoIterator<Item = &'p usize>) -> FixedBitSet {
        let mut closure = FixedBitSet::with_capacity(self.size);
        patches
            .into_iter()
            .for_each(|patch| closure.union_with(&self.closures[*patch]));
        closure
    }

    fn holds<'p>(&mut self, under: impl IntoIterator<Item = &'p usize>, patch: usize) -> bool {
        let closure = self.closure(under);
        self.replayer.holds(closure, patch)
    }

    fn settle(&mut self, direct: Patches) {
        let mut closure = self.closure(&direct);
        closure.insert(self.closures.len());
        self.closures.push(closure);
        self.direct.push(direct);
    }

    /// Adds to `under` until the patch holds, trying the likeliest first. All earlier patches
    /// together always do.
    fn widen(&mut self, mut under: Patches, patch: usize) -> Patches {
        if self.holds(&under, patch) {
            return under;
        }
        under.extend(self.replayer.authors(patch));
        if self.holds(&under, patch) {
            return under;
        }
        let neighbours = self.replayer.neighbours(patch);
        if let Some(one) = neighbours
            .iter()
            .rev()
            .find(|one| self.holds(under.iter().chain([*one]), patch))
        {
            under.insert(*one);
            return under;
        }
        under.extend(neighbours);
        if self.holds(&under, patch) {
            under
        } else {
            (0..patch).collect()
        }
    }

    /// The context that cannot be spared, latest first. A patch that is spared hands its own
    /// dependencies on, since those may be what was needed. A declared patch that comes along
    /// with another anyway is left alone.
    fn prune(
        &mut self,
        mut open: Patches,
        required: &Patches,
        declared: &Patches,
        patch: usize,
    ) -> Patches {
        let (mut needed, mut brought) = (Patches::new(), self.closure(required));
        while let Some(candidate) = open.pop_last() {
            if brought.contains(candidate) {
                needed.extend(declared.get(&candidate));
                continue;
            }
            let inherited = self.direct[candidate].clone();
            if self.holds(
                required
                    .iter()
                    .chain(&needed)
                    .chain(&open)
                    .chain(&inherited),
                patch,
            ) {
                open.extend(inherited);
            } else {
                needed.insert(candidate);
                brought.union_with(&self.closures[candidate]);
            }
        }
        needed
    }
}

/// What all selections say about one variant's context.
#[derive(Default)]
struct Verdict<'a> {
    /// With the releases that need each.
    needed: BTreeMap<&'a str, Vec<&'a str>>,
    needless: BTreeSet<&'a str>,
}

/// The findings, and the manifest that would have none. Context is needless only if no release needs it.
pub fn review(set: &Set, replays: &[Replayed<'_>]) -> Result<(Vec<Finding>, Option<String>)> {
    let mut verdicts: FxHashMap<&str, Vec<Verdict<'_>>> = FxHashMap::default();
    for (replayed, needs) in replays
        .iter()
        .flat_map(|replayed| replayed.needs.iter().map(move |needs| (replayed, needs)))
    {
        let patch = needs.selected.patch;
        let variants = verdicts
            .entry(&patch.id)
            .or_insert_with(|| patch.variants.iter().map(|_| Verdict::default()).collect());
        let verdict = &mut variants[needs.selected.variant_index()];
        needs
            .needed
            .iter()
            .for_each(|id| verdict.needed.entry(id).or_default().push(replayed.release));
        verdict.needless.extend(&needs.needless);
    }
    let (mut findings, mut edits) = (Vec::new(), Vec::new());
    for patch in &set.manifest.patches {
        if let Some(verdicts) = verdicts.get(&*patch.id) {
            edits.extend(
                corrections(patch, verdicts, &mut findings)
                    .into_iter()
                    .map(|edit| (&patch.id, edit)),
            );
        }
    }
    if findings.is_empty() {
        return Ok((findings, None));
    }
    let mut editor = set.draft()?.manifest;
    for (id, (variant, list)) in edits {
        match variant {
            Some(index) => put_list(editor.variant(id, index)?, "context", &list),
            None => put_list(editor.patch(id)?, "context", &list),
        }
    }
    Ok((findings, Some(editor.text())))
}

/// The `context` lists of a patch (`None`) and its variants that must change.
fn corrections(
    patch: &Patch,
    verdicts: &[Verdict<'_>],
    findings: &mut Vec<Finding>,
) -> Vec<(Option<usize>, Vec<String>)> {
    let mut without_needless = |list: &[String], verdicts: &[Verdict<'_>]| {
        let is_needless = |id: &String| {
            verdicts
                .iter()
                .any(|verdict| verdict.needless.contains(&**id))
                && !verdicts
                    .iter()
                    .any(|verdict| verdict.needed.contains_key(&**id))
        };
        let (needless, kept): (Vec<_>, Vec<_>) = list.iter().cloned().partition(is_needless);
        let message = |id| {
            format!(
                "patch {} lists {id} as context, and applies without it",
                patch.id
            )
        };
        findings.extend(
            needless
                .iter()
                .map(|id| Finding::new(Kind::NeedlessContext, Some(patch), message(id))),
        );
        kept
    };
    let mut shared = without_needless(&patch.context, verdicts);
    let own = patch
        .variants
        .iter()
        .zip(verdicts)
        .map(|(variant, verdict)| {
            without_needless(&variant.context, std::slice::from_ref(verdict))
        });
    let mut own: Vec<_> = own.collect();
    for (verdict, own) in verdicts.iter().zip(&mut own) {
        for (id, releases) in &verdict.needed {
            if !shared.iter().chain(&*own).any(|listed| listed == id) {
                let finding = Finding::new(
                    Kind::UndeclaredContext,
                    Some(patch),
                    format!(
                        "patch {} leans on the text of {id}, and does not declare it",
                        patch.id
                    ),
                );
                findings.extend(
                    releases
                        .iter()
                        .map(|release| finding.clone().within(release)),
                );
                if verdicts.len() == 1 {
                    &mut shared
                } else {
                    &mut *own
                }
                .push((*id).to_owned());
            }
        }
    }
    let own = own
        .into_iter()
        .enumerate()
        .filter(|(index, list)| *list != patch.variants[*index].context);
    let shared = (shared != patch.context).then_some((None, shared));
    shared
        .into_iter()
        .chain(own.map(|(index, list)| (Some(index), list)))
        .collect()
}
