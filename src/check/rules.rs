//! What can be checked without a base: the manifest's shape, and the patch files.

use std::collections::VecDeque;
use std::path::Path;

use bstr::ByteSlice;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Finding, Kind, Steps};
use crate::manifest::{self, Manifest, Patch};
use crate::patch::is_conflict_marker;
use crate::selection::Selected;
use crate::series::is_patch_name;
use crate::set::{Set, Step};
use crate::{Result, increment};

/// Dependencies that point ahead: as a cycle if they come back round, and otherwise as a wrong order.
pub fn dependencies(manifest: &Manifest) -> Vec<Finding> {
    let patches = &manifest.patches;
    let position: FxHashMap<&str, usize> =
        patches.iter().map(|patch| &*patch.id).zip(0..).collect();
    let links = |patch: &Patch| -> Vec<usize> {
        let ids = patch
            .variants
            .iter()
            .flat_map(|variant| Selected { patch, variant }.dependencies());
        ids.map(|id| position[id]).collect()
    };
    let links: Vec<_> = patches.iter().map(links).collect();
    let (mut findings, mut in_cycles) = (Vec::new(), FxHashSet::default());
    for (from, patch) in patches.iter().enumerate() {
        for &to in links[from].iter().filter(|to| **to >= from) {
            let Some(way) = shortest_way(&links, to, from) else {
                let message = format!(
                    "patch {} depends on {}, which comes after it",
                    patch.id, patches[to].id
                );
                findings.push(Finding::new(Kind::Order, Some(patch), message));
                continue;
            };
            if !in_cycles.contains(&from) {
                let ids: Vec<_> = std::iter::once(&from)
                    .chain(&way)
                    .map(|index| &*patches[*index].id)
                    .collect();
                findings.push(Finding::new(
                    Kind::Cycle,
                    Some(patch),
                    format!("dependencies form a cycle: {}", ids.join(" -> ")),
                ));
                in_cycles.extend(way);
            }
        }
    }
    findings
}

fn shortest_way(links: &[Vec<usize>], start: usize, goal: usize) -> Option<Vec<usize>> {
    let (mut came_from, mut queue) = (
        FxHashMap::from_iter([(start, None)]),
        VecDeque::from([start]),
    );
    while let Some(here) = queue.pop_front() {
        if here == goal {
            let mut way: Vec<_> =
                std::iter::successors(Some(goal), |step| came_from[step]).collect();
            way.reverse();
            return Some(way);
        }
        for &next in &links[here] {
            came_from.entry(next).or_insert_with(|| {
                queue.push_back(next);
                Some(here)
            });
        }
    }
    None
}

pub fn overlaps(manifest: &Manifest) -> Vec<Finding> {
    let mut findings = Vec::new();
    for patch in &manifest.patches {
        for (index, first) in patch.variants.iter().enumerate() {
            for second in patch.variants[index + 1..]
                .iter()
                .filter(|second| first.overlaps(second))
            {
                let message = format!(
                    "two variants of patch {} overlap: {} for {}, and {} for {}",
                    patch.id,
                    first.file,
                    first.scope(),
                    second.file,
                    second.scope()
                );
                findings.push(Finding::new(
                    Kind::OverlappingVariants,
                    Some(patch),
                    message,
                ));
            }
        }
    }
    findings
}

/// Patch files under `patches/` that nothing names.
pub fn orphans(set: &Set) -> Result<Vec<Finding>> {
    let folder = set.root.join(manifest::FOLDER);
    let mut spoken_for: FxHashSet<_> = set
        .manifest
        .variants()
        .map(|(_, variant)| set.patch_path(variant))
        .collect();
    spoken_for.insert(set.root.join(increment::FOLDER));
    for layer in set
        .manifest
        .releases
        .iter()
        .flat_map(|release| &release.layers)
    {
        let path = layer.path.as_ref().map(|path| set.root.join(path));
        // A series file speaks for the patches beside it.
        let holder = path
            .as_deref()
            .filter(|path| path.is_file())
            .and_then(Path::parent)
            .filter(|parent| *parent != folder);
        spoken_for.extend(holder.map(Path::to_owned).into_iter().chain(path.clone()));
    }
    let mut findings = Vec::new();
    for entry in walkdir::WalkDir::new(&folder)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|entry| !spoken_for.contains(entry.path()))
    {
        let entry = entry?;
        if !entry.file_type().is_dir() && is_patch_name(&entry.file_name().to_string_lossy()) {
            let path = entry.path().strip_prefix(&set.root).unwrap_or(entry.path());
            findings.push(Finding::new(
                Kind::OrphanFile,
                None,
                format!("{} is not in the manifest", path.display()),
            ));
        }
    }
    Ok(findings)
}

pub fn read_patches(set: &Set) -> (Steps<'_>, Vec<Finding>) {
    let all: Vec<_> = set
        .manifest
        .variants()
        .map(|(patch, variant)| Selected { patch, variant })
        .collect();
    let read: Vec<_> = all
        .par_iter()
        .map(|selected| read_patch(set, selected))
        .collect();
    let (mut steps, mut findings) = (Steps::default(), Vec::new());
    for (selected, (step, finding)) in all.iter().zip(read) {
        steps.extend(step.map(|step| ((&*selected.patch.id, selected.variant_index()), step)));
        findings.extend(finding);
    }
    (steps, findings)
}

fn read_patch(set: &Set, selected: &Selected<'_>) -> (Option<Step>, Option<Finding>) {
    let (id, file) = (&selected.patch.id, &selected.variant.file);
    let finding = |kind, message: String| Some(Finding::new(kind, Some(selected.patch), message));
    match set.step(selected) {
        Ok(step) => {
            let marked = step
                .diff
                .added_lines()
                .find(|(_, line)| is_conflict_marker(line));
            let marked = marked.and_then(|(path, _)| {
                finding(
                    Kind::ConflictMarkers,
                    format!("patch {id} ({file}) adds conflict markers to {path}"),
                )
            });
            (Some(step), marked)
        }
        Err(error) => {
            let kind = match set.patch_text(file) {
                Err(_) => Kind::MissingFile,
                Ok(text) if text.bytes().lines().any(is_conflict_marker) => Kind::ConflictMarkers,
                Ok(_) => Kind::DoesNotApply,
            };
            (None, finding(kind, error.to_string()))
        }
    }
}
