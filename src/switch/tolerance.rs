//! How far a switch may move the output.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Switch;
use crate::manifest::{Manifest, PatchType};

/// What a patch's type says about the output, strongest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Promise {
    Identical,
    NoiseFloor,
    Budget,
}

impl Promise {
    pub fn of(switch: &Switch, manifest: &Manifest) -> Self {
        let patch = manifest
            .patches
            .iter()
            .find(|patch| Some(&patch.id) == switch.patch.as_ref());
        let types = if switch.promise.is_some() {
            switch.promise.as_slice()
        } else {
            patch.map_or(&[][..], |patch| &patch.types)
        };
        let promise = |kind: &PatchType| match kind {
            PatchType::SpeedLossy => Self::Budget,
            PatchType::SpeedDiff => Self::NoiseFloor,
            _ => Self::Identical,
        };
        types.iter().map(promise).max().unwrap_or(Self::Identical)
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Identical => "identical",
            Self::NoiseFloor => "within the noise floor",
            Self::Budget => "within the lossy budget",
        }
    }
}

/// The manifest's `[tolerance.NAME]` tables, one for each model that gates run.
/// `default` serves the gates that name none.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct Tolerance(BTreeMap<String, Budget>);

impl Tolerance {
    pub fn budget(&self, name: Option<&str>) -> Option<Budget> {
        self.0
            .get(name.unwrap_or("default"))
            .copied()
            .or_else(|| name.is_none().then(Budget::default))
    }
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Budget {
    /// The most that the measured noise floor may count as.
    pub max_floor: f64,
    /// The mean KLD that `speed/lossy` patches may cause.
    pub kld: f64,
    /// The share of positions at which they must keep the top token.
    pub top_agreement: f64,
}

impl Budget {
    /// The least that the measured noise floor counts as.
    pub const MIN_FLOOR: f64 = 1e-4;

    pub fn floor(&self, measured: f64) -> f64 {
        measured.max(Self::MIN_FLOOR).min(self.max_floor)
    }

    pub fn is_valid(&self) -> bool {
        [self.max_floor, self.kld]
            .iter()
            .all(|limit| limit.is_finite() && *limit >= 0.0)
            && (0.0..=1.0).contains(&self.top_agreement)
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            max_floor: 1e-3,
            kld: 5e-3,
            top_agreement: 0.98,
        }
    }
}
