//! Moves a pin, and the patches with it. The set is not touched until every patch has been merged.

mod lines;
mod loss;
mod merge;
mod record;
mod repeat;
mod replay;
mod resolution;
mod state;
mod taken;
mod words;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::digest::{Sha256, TreeId};
use crate::lock::{Lock, LockedRelease, Pin};
use crate::manifest::Os;
use crate::pins::{self, Direction, Movement};
use crate::selection::{Selected, Selection};
use crate::set::{Ground, Set};
use crate::source::Source;
use crate::toml_file::TomlFile;
use crate::{Error, Result, disk};
use replay::Replay;
use state::{Commit, State, tree_folder};

/// Where to go. Places are spelt as on the command line.
#[derive(Debug, Default)]
pub struct Options {
    /// The release to move; the default is the last.
    pub release: Option<String>,
    pub base: Option<String>,
    /// A layer's number, from 1, and its new place.
    pub layer: Option<(usize, String)>,
    /// Add the result as a release of this name, and keep the old one.
    pub add: Option<String>,
    /// Why a git pin may move backward or sideways.
    pub reason: Option<String>,
    /// Upstream's build number for the new base.
    pub number: Option<u64>,
    pub dry_run: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub release: String,
    pub pins: Vec<Movement>,
    pub patches: Vec<PatchReport>,
    /// The folder in which to resolve the last patch, if the rebase stopped there.
    pub path: Option<PathBuf>,
    /// The new default tree, if the rebase is complete.
    pub tree: Option<TreeId>,
    /// The set's files that were written or deleted.
    pub changed: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PatchReport {
    pub id: String,
    pub file: String,
    pub status: Status,
    pub rewritten: bool,
    pub conflicts: Vec<String>,
    pub blocked_by: Vec<String>,
    /// What it did before, and neither it nor upstream does now.
    pub lost: Vec<String>,
    /// The reason for which that was given up.
    pub retired: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    /// Its text applies where it did.
    Clean,
    /// Its hunks apply, on other lines or in a renamed file.
    Moved,
    /// It took a three-way merge.
    Merged,
    /// Upstream has all of it.
    Absorbed,
    Conflicted,
    /// It leans on a conflicted patch, so it cannot be judged yet.
    Blocked,
}

impl std::fmt::Display for Status {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl PatchReport {
    fn new(selected: &Selected<'_>, status: Status) -> Self {
        let (id, file) = (selected.patch.id.clone(), selected.variant.file.clone());
        Self {
            id,
            file,
            status,
            rewritten: false,
            conflicts: Vec::new(),
            blocked_by: Vec::new(),
            lost: Vec::new(),
            retired: None,
        }
    }
}

pub fn in_progress(set: &Set) -> Result<bool> {
    Ok(State::load(set)?.is_some())
}

/// Begins a rebase, and goes on until it is complete or stops at a conflict.
pub fn start(set: &Set, options: &Options) -> Result<Report> {
    if options.dry_run {
        let (mut state, ground) = plan(set, options)?;
        return advance(set, &mut state, &ground, true, None);
    }
    let _guard = set.claim_work_folder()?;
    if in_progress(set)? {
        return Err(Error::invalid("a rebase is in progress")
            .hint("end it with `lfpatch rebase --continue` or `--abort`"));
    }
    let (mut state, ground) = plan(set, options)?;
    State::remove(set)?;
    state.save(set)?;
    let outcome = advance(set, &mut state, &ground, false, None);
    if outcome.is_err() && state.commit.is_none() {
        State::remove(set)?;
    }
    outcome
}

/// Takes the resolution of the stopped patch, and goes on. `retire` is the reason for what it loses.
pub fn resume(set: &Set, retire: Option<&str>) -> Result<Report> {
    let _guard = set.claim_work_folder()?;
    let mut state = State::load(set)?.ok_or_else(|| {
        Error::invalid("no rebase is in progress").hint("start one with `lfpatch rebase --onto B`")
    })?;
    if let Some(commit) = &state.commit {
        commit.refuse_edits(set)?;
        return finish(set, commit);
    }
    if state.patches != fingerprint(set, &state.release)? {
        return Err(
            Error::invalid("the patches or their pins changed during the rebase")
                .hint("put them back, or start again after `lfpatch rebase --abort`"),
        );
    }
    let layers: Vec<_> = state.pins[1..]
        .iter()
        .map(|pin| pin.source.clone())
        .collect();
    let base = &state.pins[0];
    let ground = set.stack(
        &base.source,
        set.fetch(&base.source, Some(base))?,
        &layers,
        &state.pins[1..],
    )?;
    if let Some((pin, _)) = state
        .pins
        .iter()
        .zip(&ground.pins)
        .find(|(then, now)| then.tree != now.tree)
    {
        return Err(
            Error::invalid(format!("{} changed during the rebase", pin.source))
                .hint("put it back, or start again after `lfpatch rebase --abort`"),
        );
    }
    advance(set, &mut state, &ground, false, retire)
}

/// Forgets the rebase, and takes back whatever a killed run wrote. Returns whether there was one.
pub fn abort(set: &Set) -> Result<bool> {
    let _guard = set.claim_work_folder()?;
    let state = State::load(set);
    if let Ok(Some(State {
        commit: Some(commit),
        ..
    })) = &state
    {
        commit.refuse_edits(set)?;
        commit.undo.write(&set.root)?;
    }
    State::remove(set)?;
    Ok(!matches!(state, Ok(None)))
}

/// Identifies what is being rebased: the old pins, and the patches with their order and bytes.
fn fingerprint(set: &Set, release: &str) -> Result<Sha256> {
    let mut parts: Vec<String> = set
        .locked_release(release)?
        .pins()
        .map(|pin| pin.tree.to_string())
        .collect();
    for (selection, _) in Selection::covering(&set.manifest, release)? {
        parts.push(selection.digest().to_string());
        for selected in &selection.patches {
            parts.push(set.patch_digest(selected.variant)?.to_string());
        }
    }
    Ok(Sha256::of(parts.concat()))
}

fn plan(set: &Set, options: &Options) -> Result<(State, Ground)> {
    let release = set.manifest.release(options.release.as_deref())?;
    let locked = set.locked_release(&release.name)?;
    let (base, base_pin) = match &options.base {
        Some(place) => (release.base.moved_to(place, &set.root, false)?, None),
        None => (release.base.clone(), Some(&locked.base)),
    };
    let (mut layers, mut layer_pins): (Vec<Source>, Vec<Pin>) =
        (release.layers.clone(), locked.layers.clone());
    if let Some((number, place)) = &options.layer {
        let layer = layers.get_mut(number.wrapping_sub(1)).ok_or_else(|| {
            Error::invalid(format!("release {} has no layer {number}", release.name))
        })?;
        *layer = layer.moved_to(place, &set.root, true)?;
        layer_pins.retain(|pin| !pin.source.same_origin(layer));
    }
    let ground = set.stack(&base, set.fetch(&base, base_pin)?, &layers, &layer_pins)?;
    let movements = pins::movements(set, locked.pins(), ground.pins.iter())?;
    let unreasoned = |movement: &&Movement| {
        matches!(
            movement.direction,
            Direction::Backward | Direction::Diverged
        ) && options.reason.is_none()
    };
    if let Some(movement) = movements.iter().find(unreasoned) {
        return Err(Error::failed(movement).hint("if that is meant, say why with --reason"));
    }
    if let Some(name) = &options.add {
        refuse_addition(set, name, locked, &ground)?;
    }
    let state = State {
        release: release.name.clone(),
        target: options.add.clone().unwrap_or_else(|| release.name.clone()),
        pins: ground.pins.clone(),
        reason: options
            .reason
            .clone()
            .or(release.pin_reason.clone().filter(|_| movements.is_empty())),
        movements,
        number: options.number,
        patches: fingerprint(set, &release.name)?,
        resolutions: BTreeMap::new(),
        stopped_at: None,
        commit: None,
    };
    Ok((state, ground))
}

fn refuse_addition(set: &Set, name: &str, locked: &LockedRelease, ground: &Ground) -> Result<()> {
    if set.manifest.release(Some(name)).is_ok() {
        return Err(Error::invalid(format!("there is a release {name} already")));
    }
    crate::manifest::check_release_name(name).map_err(Error::invalid)?;
    let (old, new) = (&locked.base, &ground.pins[0]);
    if old.source.path.is_some() && old.source.path == new.source.path && old.tree != new.tree {
        return Err(Error::invalid(format!(
            "{} was edited, so release {} cannot stay on it",
            old.source, locked.name
        ))
        .hint("leave out --as, or give the new base a folder of its own"));
    }
    Ok(())
}

fn advance(
    set: &Set,
    state: &mut State,
    ground: &Ground,
    dry_run: bool,
    retire: Option<&str>,
) -> Result<Report> {
    let old = set.locked_ground(set.locked_release(&state.release)?, ground)?;
    let mut replay = Replay {
        set,
        state,
        dry_run,
        retire,
        done: Vec::new(),
        stop: None,
    };
    replay.run(&old, &ground.tree)?;
    let Replay { mut done, stop, .. } = replay;
    let redo = (!dry_run && stop.is_none())
        .then(|| record::changes(set, state, ground, &mut done))
        .transpose()?;
    let patches = done.into_iter().map(|rebased| rebased.report).collect();
    let mut report = Report {
        release: state.target.clone(),
        pins: state.movements.clone(),
        patches,
        path: None,
        tree: None,
        changed: Vec::new(),
    };
    if let Some(tree) = stop {
        // Only a folder that was written in full may later be read as a resolution.
        disk::write(&tree, &tree_folder(set), true, &*set.context.progress)?;
        state.save(set)?;
        report.path = Some(tree_folder(set));
    }
    let Some(redo) = redo else {
        return Ok(report);
    };
    let (redo, undo) = redo.with_undo(set)?;
    report.changed = redo.0.keys().cloned().collect();
    state.commit = Some(Commit { redo, undo, report });
    state.save(set)?;
    finish(set, state.commit.as_ref().expect("it was just set"))
}

fn finish(set: &Set, commit: &Commit) -> Result<Report> {
    commit.redo.write(&set.root)?;
    let mut report = commit.report.clone();
    let lock = Lock::parse(&TomlFile::read(
        &set.root.join(crate::lock::PATH),
        crate::lock::PATH,
    )?)?;
    report.tree = lock
        .release(&report.release)
        .and_then(|locked| Some(locked.result(Os::host())?.tree));
    State::remove(set)?;
    Ok(report)
}
