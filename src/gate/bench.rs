//! Running gates over the matrix.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::report::{Report, RowResult};
use super::{Compare, Gate, Script, Station, Status, Verdict};
use crate::Result;
use crate::build::doctor;
use crate::digest::Sha256;
use crate::progress::Unit;
use crate::switch::matrix::Row;
use crate::trial::{Engine, Subject};

/// What all the gates of a run share.
pub struct Bench<'a> {
    pub(super) subject: &'a Subject<'a>,
    pub gates: &'a [Gate],
    pub(super) engine: Engine,
    /// Only if a gate compares with it.
    pub(super) base: Option<Engine>,
    /// This machine's GPUs, since a result holds only for the hardware that it came from.
    pub(super) hardware: Vec<String>,
    pub use_cache: bool,
    /// The `prepare` commands that have run, since gates share them.
    pub(super) prepared: RefCell<HashSet<&'a [String]>>,
    /// So that a model that several gates read is hashed once.
    digests: RefCell<HashMap<(PathBuf, SystemTime), Sha256>>,
}

impl<'a> Bench<'a> {
    /// Builds whichever of the two binaries is needed and not given.
    pub fn new(
        subject: &'a Subject<'a>,
        gates: &'a [Gate],
        binary: Option<&Path>,
        base: Option<&Path>,
    ) -> Result<Self> {
        super::validate(gates, &subject.model)?;
        let compares = gates.iter().any(|gate| gate.compare.needs_base());
        Ok(Self {
            subject,
            gates,
            engine: subject.engine(binary, &subject.request)?,
            base: compares
                .then(|| subject.engine(base, &subject.base_request()))
                .transpose()?,
            hardware: doctor::gpus().into_iter().map(|gpu| gpu.name).collect(),
            use_cache: true,
            prepared: RefCell::default(),
            digests: RefCell::default(),
        })
    }

    pub fn run(&self, rows: Vec<Row>) -> Result<Report> {
        let runs = self.gates.len() * rows.len();
        let task = self.subject.set.context.progress.start(
            "running gates",
            Unit::Items,
            Some(runs as u64),
        );
        let (mut verdicts, mut floors) = (vec![Vec::new(); rows.len()], Vec::new());
        for gate in self.gates.iter().filter(|_| runs > 0) {
            let station = Station::open(self, gate)?;
            floors.extend((gate.compare == Compare::Logits).then(|| station.floor()));
            // A listing shows every switch, whatever its arguments.
            let shares = self.use_cache && gate.compare != Compare::Switches;
            let (view, mut passes) = (gate.view(&self.subject.model, Script::Any), HashMap::new());
            for (row, verdicts) in rows.iter().zip(&mut verdicts) {
                let relevant = view.relevant(&row.env);
                let verdict = match passes.get(&relevant) {
                    Some(verdict) => Verdict::reused(verdict),
                    None => station.verdict(&row.env)?,
                };
                if shares && verdict.status == Status::Pass {
                    passes.insert(relevant, verdict.clone());
                }
                verdicts.push(verdict);
                task.advance(1);
            }
        }
        Ok(Report {
            engine: self.engine.clone(),
            base: self.base.clone(),
            floors,
            warnings: self.warnings(),
            rows: rows
                .into_iter()
                .zip(verdicts)
                .map(|(row, verdicts)| RowResult::new(row, verdicts))
                .collect(),
        })
    }

    /// Ways in which a passing run proves less than it seems to.
    fn warnings(&self) -> Vec<String> {
        let (model, mut warnings) = (&self.subject.model, Vec::new());
        let views: Vec<_> = self
            .gates
            .iter()
            .map(|gate| gate.view(model, Script::Any))
            .collect();
        for switch in &model.switches {
            if !views.iter().any(|view| view.has_argument_for(switch)) {
                warnings.push(format!(
                    "no gate tests {}, which matters only with {}",
                    switch.name,
                    switch.matters_when.argument.alternatives()
                ));
            } else if !views.iter().any(|view| view.reaches(switch)) {
                warnings.push(format!("every gate ignores {}", switch.name));
            }
        }
        let Some(base) = &self.base else {
            return warnings;
        };
        let left_out = self.subject.base_request().without;
        let mut kept: Vec<&str> = model
            .switched_patches()
            .filter(|id| !left_out.iter().any(|gone| gone == id))
            .collect();
        kept.dedup();
        if !kept.is_empty() {
            warnings.push(format!(
                "the base keeps patch {}, switched off, since a patch with no switch depends on it",
                kept.join(", ")
            ));
        }
        if base.binary == self.engine.binary && model.switched_patches().count() > kept.len() {
            warnings.push(
                "the base is the binary itself, so nothing shows that all off equals the base"
                    .into(),
            );
        }
        warnings
    }

    pub(super) fn digest(&self, path: &Path) -> Result<Sha256> {
        let version = (path.to_owned(), fs_err::metadata(path)?.modified()?);
        if let Some(digest) = self.digests.borrow().get(&version) {
            return Ok(*digest);
        }
        let digest = Sha256::of_file(path)?;
        self.digests.borrow_mut().insert(version, digest);
        Ok(digest)
    }
}
