//! A `[[patch]]` table and its variants.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{OneOrMany, Releases};
use crate::Error;

/// One change, in one file or in several variants.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Patch {
    pub id: String,
    pub name: Option<String>,
    pub summary: Option<String>,
    #[serde(default, rename = "type")]
    pub types: OneOrMany<PatchType>,
    /// Patches that it does not work without.
    #[serde(default)]
    pub requires: Vec<String>,
    /// Patches that only its text leans on.
    #[serde(default)]
    pub context: Vec<String>,
    /// Patches that cannot be applied together with it.
    #[serde(default)]
    pub conflicts: Vec<String>,
    /// Outside things, such as a library.
    #[serde(default)]
    pub needs: Vec<String>,
    /// Applied only with `--with`.
    #[serde(default)]
    pub optional: bool,
    /// Releases that have this change already, so that it is not missed there.
    pub upstream: Option<Releases>,
    /// Parts that a rebase dropped on purpose.
    #[serde(default)]
    pub retired: Vec<Retirement>,
    /// In place of `file`. At most one may match; if none does, the patch is left out.
    #[serde(default)]
    pub variants: Vec<Variant>,

    // The keys of a patch's only variant. Parsing moves them into `variants`.
    /// The patch file, from `patches/`.
    pub(super) file: Option<String>,
    pub(super) version: Option<String>,
    pub(super) releases: Option<Releases>,
    #[serde(default)]
    pub(super) os: OneOrMany<Os>,
    /// How many leading names to drop from its paths, as in `patch -p`. The default is 1.
    pub(super) strip: Option<usize>,
    /// The guesses that `import --as-quilt` accepted.
    #[serde(default)]
    pub(super) as_quilt: Vec<String>,
}

/// One file of a patch, and where it applies.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Variant {
    /// From `patches/`.
    pub file: String,
    pub version: Option<String>,
    /// The default is every release.
    pub releases: Option<Releases>,
    /// The default is every system.
    #[serde(default)]
    pub os: OneOrMany<Os>,
    /// In addition to the patch's.
    #[serde(default)]
    pub requires: Vec<String>,
    /// In addition to the patch's.
    #[serde(default)]
    pub context: Vec<String>,
    /// How many leading names to drop from its paths, as in `patch -p`.
    #[serde(default = "default_strip")]
    pub strip: usize,
    /// The guesses that `import --as-quilt` accepted.
    #[serde(default)]
    pub as_quilt: Vec<String>,
    /// Never selected; kept so that `increment` can start from it.
    #[serde(default)]
    pub superseded: bool,
}

fn default_strip() -> usize {
    1
}

/// A part of a patch that was given up in a rebase.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Retirement {
    pub release: String,
    pub what: String,
    pub reason: String,
}

impl Patch {
    pub(super) fn normalize(&mut self) {
        if let Some(file) = self.file.take() {
            self.variants.push(Variant {
                file,
                version: self.version.take(),
                releases: self.releases.take(),
                os: std::mem::take(&mut self.os),
                requires: Vec::new(),
                context: Vec::new(),
                strip: self.strip.unwrap_or_else(default_strip),
                as_quilt: std::mem::take(&mut self.as_quilt),
                superseded: false,
            });
        }
    }

    /// The id, and the name if there is one.
    pub fn label(&self) -> String {
        self.name
            .as_ref()
            .map_or_else(|| self.id.clone(), |name| format!("{} {name}", self.id))
    }

    pub fn is_upstream_in(&self, release: &str) -> bool {
        self.upstream
            .as_ref()
            .is_some_and(|releases| releases.contains(release))
    }
}

impl Variant {
    pub fn serves(&self, release: &str) -> bool {
        !self.superseded && self.covers(release)
    }

    /// Whether it is for `release`, or was before it was superseded.
    pub fn covers(&self, release: &str) -> bool {
        let releases = self.releases.as_ref();
        releases.is_none_or(|releases| releases.contains(release))
    }

    pub fn matches(&self, release: &str, os: Os) -> bool {
        self.serves(release) && self.runs_on(os)
    }

    pub fn is_taken_for_empty(&self) -> bool {
        self.as_quilt.iter().any(|key| key == crate::patch::EMPTY)
    }

    pub fn runs_on(&self, os: Os) -> bool {
        self.os.is_empty() || self.os.contains(&os)
    }

    /// Whether both would match some release, listed or not, on some system.
    pub fn overlaps(&self, other: &Self) -> bool {
        let releases = self
            .releases
            .as_ref()
            .zip(other.releases.as_ref())
            .is_none_or(|(a, b)| a.overlaps(b));
        releases
            && !self.superseded
            && !other.superseded
            && Os::ALL
                .iter()
                .any(|os| self.runs_on(*os) && other.runs_on(*os))
    }

    /// Where it applies, in words.
    pub fn scope(&self) -> String {
        let releases = self
            .releases
            .as_ref()
            .map_or_else(|| "all".into(), ToString::to_string);
        let systems: Vec<_> = self.os.iter().map(ToString::to_string).collect();
        match systems[..] {
            _ if self.superseded => "superseded".into(),
            [] => releases,
            _ => format!("{releases} ({})", systems.join(", ")),
        }
    }
}

/// What a patch does to the program's output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PatchType {
    Speed,
    #[serde(rename = "speed/diff")]
    SpeedDiff,
    #[serde(rename = "speed/lossy")]
    SpeedLossy,
    #[serde(rename = "speed/trade-off")]
    SpeedTradeOff,
    Guard,
    Fix,
    Feature,
}

impl fmt::Display for PatchType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Os {
    Linux,
    Windows,
    Macos,
}

impl Os {
    pub const ALL: [Self; 3] = [Self::Linux, Self::Windows, Self::Macos];

    /// Other Unix systems count as Linux.
    pub fn host() -> Self {
        std::env::consts::OS.parse().unwrap_or(Self::Linux)
    }
}

impl fmt::Display for Os {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for Os {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let found = Self::ALL
            .into_iter()
            .find(|os| os.to_string().eq_ignore_ascii_case(name));
        found.ok_or_else(|| Error::invalid(format!("`{name}` is not linux, windows or macos")))
    }
}
