//! From what a run showed to whether that is allowed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::logits::Divergence;
use crate::switch::{Budget, Env, Model, Promise};

/// What one run showed. It is cached, so it says nothing about tolerances.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Observation {
    Succeeded,
    Identical,
    /// The engine lists the switches as the manifest has them.
    Agrees,
    /// Where the outputs part.
    Differs(String),
    Diverges(Divergence),
    /// The command failed, or its output cannot be read.
    Broken(String),
    CannotRun(String),
}

impl Observation {
    /// Crashes and obstacles may be the machine's fault, and are tried again. A listing is held
    /// against the manifest, which is no part of the cache's key.
    pub fn is_lasting(&self) -> bool {
        !matches!(self, Self::Agrees | Self::Broken(_) | Self::CannotRun(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    /// The row may change the output, and this gate knows only "identical".
    Undecided,
    Pass,
    Skip,
    Fail,
}

impl Status {
    pub fn label(self) -> &'static str {
        match self {
            Self::Undecided => "n/a",
            Self::Pass => "pass",
            Self::Skip => "SKIP",
            Self::Fail => "FAIL",
        }
    }
}

/// One gate's word on one row.
#[derive(Clone, Debug, Serialize)]
pub struct Verdict {
    pub gate: String,
    pub status: Status,
    pub detail: String,
    pub promise: Promise,
    #[serde(flatten)]
    pub divergence: Option<Divergence>,
    /// Whether the gate can say by how much the output differs.
    #[serde(skip)]
    pub measures: bool,
    pub cached: bool,
    pub seconds: f64,
}

impl Verdict {
    /// For another row, which differs only in what cannot matter to the gate.
    pub(super) fn reused(&self) -> Self {
        Self {
            cached: true,
            seconds: 0.0,
            ..self.clone()
        }
    }
}

/// Holds an engine's `NAME=value` lines against the values that the manifest gives `env`.
pub fn check_listing(model: &Model, env: &Env, listing: &str) -> Observation {
    let mut listed: BTreeMap<&str, &str> = listing
        .lines()
        .filter_map(|line| line.split_once('='))
        .collect();
    let mut faults = Vec::new();
    for (switch, setting) in model.switches.iter().zip(model.resolve(env)) {
        let (name, expected) = (&switch.name, &setting.value);
        match listed.remove(&**name) {
            Some(value) if switch.same(value, expected) => {}
            Some(value) => faults.push(format!(
                "the engine has {name}={value}, and `explain` {expected}"
            )),
            None => faults.push(format!("the engine lacks {name}")),
        }
    }
    let extra = listed
        .into_keys()
        .filter(|&name| model.master() != Some(name));
    faults.extend(extra.map(|name| format!("the manifest lacks {name}")));
    if faults.is_empty() {
        Observation::Agrees
    } else {
        Observation::Broken(faults.join("; "))
    }
}

/// `floor` is the noise floor as it counts, after the manifest's cap.
pub fn judge(
    observation: &Observation,
    promise: Promise,
    budget: &Budget,
    floor: f64,
) -> (Status, String) {
    let status = |holds: bool| if holds { Status::Pass } else { Status::Fail };
    let sign =
        |holds: bool, kept: &'static str, broken: &'static str| if holds { kept } else { broken };
    match (observation, promise) {
        (Observation::Succeeded, _) => (Status::Pass, "succeeded".into()),
        (Observation::Identical, _) => (Status::Pass, "identical".into()),
        (Observation::Agrees, _) => (Status::Pass, "as `explain` has them".into()),
        (Observation::Broken(why), _) => (Status::Fail, why.clone()),
        (Observation::CannotRun(why), _) => (Status::Skip, why.clone()),
        (Observation::Differs(place), Promise::Identical) => {
            (Status::Fail, format!("must be identical, but {place}"))
        }
        (Observation::Differs(_), _) => (Status::Undecided, "differs, as it may".into()),
        (Observation::Diverges(Divergence { kld, .. }), Promise::Identical) => (
            Status::Fail,
            format!("must be identical, but KLD is {kld:.2e}"),
        ),
        (Observation::Diverges(Divergence { kld, .. }), Promise::NoiseFloor) => {
            let within = *kld <= floor;
            (
                status(within),
                format!(
                    "KLD {kld:.2e} {} noise floor {floor:.2e}",
                    sign(within, "≤", ">")
                ),
            )
        }
        (Observation::Diverges(Divergence { kld, top_agreement }), Promise::Budget) => {
            let limit = budget.kld.max(floor);
            let (near, agrees) = (*kld <= limit, *top_agreement >= budget.top_agreement);
            let top = format!(
                "top token {:.1}% {} {:.1}%",
                100.0 * top_agreement,
                sign(agrees, "≥", "<"),
                100.0 * budget.top_agreement
            );
            (
                status(near && agrees),
                format!(
                    "KLD {kld:.2e} {} budget {limit:.2e}, {top}",
                    sign(near, "≤", ">")
                ),
            )
        }
    }
}
