//! Proves a set's rules, in memory, and reports all that is wrong at once.

mod context;
mod history;
mod optional;
mod rules;

use std::collections::BTreeMap;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use crate::manifest::Patch;
use crate::selection::{Selected, Selection};
use crate::set::{Set, Step};
use crate::tree::Tree;
use crate::{Result, files, increment, manifest, pins};
use context::Needs;

#[derive(Debug, Default)]
pub struct Options {
    /// Write the `context` that was found into the manifest.
    pub fix: bool,
    /// A git revision of the set, from which pins may only have moved forward.
    pub against: Option<String>,
}

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub findings: Vec<Finding>,
    /// What `fix` set right.
    pub fixed: Vec<Finding>,
    /// What could not be checked.
    pub notes: Vec<String>,
    pub releases: Vec<String>,
    pub patches: Vec<Row>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub kind: Kind,
    pub patch: Option<String>,
    pub message: String,
    /// Where it was seen, if that matters.
    pub releases: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    MissingFile,
    OrphanFile,
    ConflictMarkers,
    Cycle,
    Order,
    OverlappingVariants,
    /// A selection breaks `requires`, `context` or `conflicts`.
    Selection,
    /// A base or layer cannot be had.
    Release,
    DoesNotApply,
    UndeclaredContext,
    NeedlessContext,
    Increment,
    Switch,
    StaleLock,
    PinFile,
    Pin,
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl Finding {
    fn new(kind: Kind, patch: Option<&Patch>, message: impl ToString) -> Self {
        Self {
            kind,
            patch: patch.map(|patch| patch.id.clone()),
            message: message.to_string(),
            releases: Vec::new(),
        }
    }

    fn within(self, release: &str) -> Self {
        Self {
            releases: vec![release.into()],
            ..self
        }
    }
}

/// A patch against the releases.
#[derive(Debug, Serialize)]
pub struct Row {
    pub id: String,
    pub name: Option<String>,
    /// For each release, its variants and how they fared, in a few words.
    pub releases: Vec<String>,
}

/// The patch files that could be read, by patch id and variant.
type Steps<'a> = FxHashMap<(&'a str, usize), Step>;

/// What replaying one selection showed.
struct Replayed<'a> {
    release: &'a str,
    findings: Vec<Finding>,
    /// The files of the patches that it is about, and whether each applied.
    applied: Vec<(&'a str, bool)>,
    needs: Vec<Needs<'a>>,
}

pub fn check(set: &Set, options: &Options) -> Result<Report> {
    /// Context that one release needs can change what another needs.
    const MAX_FIXES: usize = 4;
    let (mut report, mut fixed_manifest) = examine(set, options)?;
    let mut fixed = Vec::new();
    for _ in 0..MAX_FIXES {
        let Some(text) = fixed_manifest.filter(|_| options.fix) else {
            break;
        };
        let set = Set::with_manifest(&set.root, &set.context, text)?;
        files::save(
            &set.root.join(manifest::PATH),
            set.manifest_file.text.as_bytes(),
        )?;
        fixed.extend(report.findings.into_iter().filter(|finding| {
            matches!(
                finding.kind,
                Kind::UndeclaredContext | Kind::NeedlessContext
            )
        }));
        (report, fixed_manifest) = examine(&set, options)?;
    }
    Ok(Report { fixed, ..report })
}

/// Also returns the manifest with the right `context`, if that differs.
fn examine(set: &Set, options: &Options) -> Result<(Report, Option<String>)> {
    let mut report = Report {
        releases: set
            .manifest
            .release_names()
            .into_iter()
            .map(Into::into)
            .collect(),
        ..Report::default()
    };
    let mut findings = rules::dependencies(&set.manifest);
    findings.extend(rules::overlaps(&set.manifest));
    findings.extend(rules::orphans(set)?);
    let (steps, unreadable) = rules::read_patches(set);
    let all_readable = steps.len() == set.manifest.variants().count();
    findings.extend(unreadable);
    let mut stale = set
        .manifest_drift()
        .unwrap_or_else(|error| vec![error.to_string()]);
    let mut jobs = Vec::new();
    for release in &set.manifest.releases {
        let locked = set
            .lock_if_any()?
            .and_then(|lock| lock.release(&release.name));
        match set.ground(release, locked) {
            Ok(ground) => {
                stale.extend(
                    locked
                        .into_iter()
                        .flat_map(|locked| set.ground_drift(locked, &ground)),
                );
                jobs.extend(
                    Selection::covering(&set.manifest, &release.name)?
                        .into_iter()
                        .map(|job| (job, ground.tree.clone())),
                );
            }
            Err(error) => {
                findings.push(Finding::new(Kind::Release, None, error).within(&release.name))
            }
        }
    }
    let replays = jobs
        .par_iter()
        .map(|((selection, optional), ground)| match optional {
            Some(id) => optional::replay(selection, id, ground, &steps),
            None => replay(selection, None, ground, &steps),
        });
    let replays: Vec<Replayed<'_>> = replays.collect::<Result<_>>()?;
    let (context_findings, fixed_manifest) = context::review(set, &replays)?;
    report.patches = rows(set, &replays);
    findings.extend(
        replays
            .into_iter()
            .flat_map(|replayed| replayed.findings)
            .chain(context_findings),
    );
    let plain = |kind, messages: Vec<String>| {
        messages
            .into_iter()
            .map(move |message| Finding::new(kind, None, message))
    };
    findings.extend(plain(Kind::Increment, increment::findings(set)?));
    if all_readable {
        findings.extend(plain(Kind::Switch, crate::switch::audit::findings(set)?));
    }
    if set.lock_if_any()?.is_some() {
        findings.extend(plain(Kind::PinFile, pins::files::drift(set)));
    }
    findings.extend(plain(Kind::StaleLock, stale));
    if let Some(rev) = &options.against {
        findings.extend(history::pins_since(set, rev, &mut report.notes)?);
    }
    report.findings = merged(findings);
    Ok((report, fixed_manifest))
}

/// Replays a selection whole, and then each patch with only its dependencies. A selection that is
/// there for an `optional` patch reports on that patch, and on what it breaks.
fn replay<'a>(
    selection: &Selection<'a>,
    optional: Option<&str>,
    ground: &Tree,
    steps: &Steps<'_>,
) -> Result<Replayed<'a>> {
    let release = &*selection.release.name;
    let is_subject = |selected: &Selected<'_>| optional.is_none_or(|id| id == selected.patch.id);
    let violations = selection
        .violations(false)
        .into_iter()
        .map(|message| Finding::new(Kind::Selection, None, message));
    let mut replayed = Replayed {
        release,
        findings: violations.collect(),
        applied: Vec::new(),
        needs: Vec::new(),
    };
    let (mut tree, mut failed, mut good) = (ground.clone(), FxHashSet::default(), Vec::new());
    for selected in &selection.patches {
        let blocked = selected.dependencies().any(|id| failed.contains(id));
        let step = steps
            .get(&(&*selected.patch.id, selected.variant_index()))
            .filter(|_| !blocked);
        let mut next = tree.clone();
        let outcome = step.map(|step| step.apply(&mut next).map(|_| step));
        if let Some(Ok(step)) = outcome {
            tree = next;
            good.push((*selected, step));
        } else {
            failed.insert(&*selected.patch.id);
        }
        if let Some(Err(error)) = &outcome {
            let with = optional
                .filter(|_| !is_subject(selected))
                .map(|id| format!(" (with --with {id})"));
            replayed.findings.push(Finding::new(
                Kind::DoesNotApply,
                Some(selected.patch),
                format!("{error}{}", with.unwrap_or_default()),
            ));
        }
        replayed.applied.extend(
            is_subject(selected)
                .then_some((&*selected.variant.file, matches!(outcome, Some(Ok(_))))),
        );
    }
    replayed.needs = context::needs(ground, &good)?;
    replayed.needs.retain(|needs| is_subject(&needs.selected));
    replayed.findings = replayed
        .findings
        .into_iter()
        .map(|finding| finding.within(release))
        .collect();
    Ok(replayed)
}

/// One finding for all the releases that it was seen in.
fn merged(findings: Vec<Finding>) -> Vec<Finding> {
    let mut distinct: indexmap::IndexMap<(Kind, String), Finding> = indexmap::IndexMap::new();
    for finding in findings {
        let first = distinct
            .entry((finding.kind, finding.message.clone()))
            .or_insert_with(|| finding.clone());
        let more: Vec<_> = finding
            .releases
            .into_iter()
            .filter(|release| !first.releases.contains(release))
            .collect();
        first.releases.extend(more);
    }
    let mut findings: Vec<_> = distinct.into_values().collect();
    findings.sort_by_key(|finding| finding.kind);
    findings
}

fn rows(set: &Set, replays: &[Replayed<'_>]) -> Vec<Row> {
    let mut applied: BTreeMap<(&str, &str), bool> = BTreeMap::new();
    for replayed in replays {
        for (file, ok) in &replayed.applied {
            *applied.entry((replayed.release, file)).or_insert(true) &= ok;
        }
    }
    let cell = |patch: &Patch, release: &str| {
        let variants = patch
            .variants
            .iter()
            .filter(|variant| variant.serves(release))
            .map(|variant| {
                let state = match (applied.get(&(release, &*variant.file)), &variant.version) {
                    (Some(true), Some(version)) => format!("v{version}"),
                    (Some(true), None) => "ok".into(),
                    (Some(false), _) => "FAILS".into(),
                    (None, _) => "not tried".into(),
                };
                let remarks: Vec<_> = variant
                    .os
                    .iter()
                    .map(ToString::to_string)
                    .chain(patch.optional.then(|| "optional".into()))
                    .collect();
                if remarks.is_empty() {
                    state
                } else {
                    format!("{state} ({})", remarks.join(", "))
                }
            });
        match variants.collect::<Vec<_>>().join(", ") {
            _ if patch.is_upstream_in(release) => "upstream".into(),
            none if none.is_empty() => "-".into(),
            cell => cell,
        }
    };
    let row = |patch: &Patch| Row {
        id: patch.id.clone(),
        name: patch.name.clone(),
        releases: set
            .manifest
            .releases
            .iter()
            .map(|release| cell(patch, &release.name))
            .collect(),
    };
    set.manifest.patches.iter().map(row).collect()
}
