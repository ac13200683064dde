//! Recipes: how a tree becomes the binaries of one target. Each is a file `recipes/TARGET.toml`.

mod load;
mod platform;
mod shell;
mod template;

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

pub use load::{FOLDER, names};
pub use platform::Platform;
pub use template::Variables;
pub(crate) use template::{is_gap, parts};

use crate::{Error, Result};

/// A program and its arguments. No shell reads them.
pub type Arguments = Vec<String>;

/// 1980-01-01, the earliest time that a zip archive can hold.
pub const DEFAULT_EPOCH: u64 = 315_532_800;

/// A recipe, merged with those it extends. Keys that cannot change the binaries are not
/// serialized, so that editing them leaves the build cache valid.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Recipe {
    /// The file's name, without `.toml`.
    #[serde(skip)]
    pub target: String,
    #[serde(skip_serializing)]
    extends: Option<toml::Spanned<String>>,

    pub kind: Kind,
    /// Where the binaries run. The host if left out.
    pub triple: Option<Platform>,
    pub toolchain: ToolchainSpec,
    pub outputs: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// The caller's variables that reach the build. A final `*` stands for any ending.
    pub pass_env: Vec<String>,
    pub source_date_epoch: Option<u64>,
    pub configure_must_show: Vec<String>,
    pub cargo: Cargo,
    pub cmake: Cmake,
    pub commands: Commands,

    #[serde(skip_serializing)]
    pub summary: Option<String>,
    /// Whether commands use this recipe when no target is named.
    #[serde(skip_serializing)]
    pub default: bool,
    /// The architecture of the GPU that the binaries are for.
    #[serde(skip_serializing)]
    pub gpu: Option<String>,
    /// An emulator that runs the binaries on a host of another kind.
    #[serde(skip_serializing)]
    pub runner: Arguments,
    /// Whether the build changes files of the tree, which the next build may then restore.
    #[serde(skip_serializing)]
    pub writes_to_source: bool,
    #[serde(skip_serializing)]
    pub tasks: BTreeMap<String, Vec<Arguments>>,
    /// Like `pass_env`, for tasks alone.
    #[serde(skip_serializing)]
    pub task_env: Vec<String>,
    #[serde(skip_serializing)]
    pub package: Package,
    #[serde(skip_serializing)]
    pub ci: Ci,
    #[serde(skip_serializing, rename = "gate")]
    pub gates: Vec<crate::gate::Gate>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Cargo,
    Cmake,
    #[default]
    Commands,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct ToolchainSpec {
    /// conda match specs. With none, the host's own tools are used.
    pub packages: Vec<String>,
    /// The conda platforms to pin the packages for.
    #[serde(skip_serializing)]
    pub hosts: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Cargo {
    pub package: Option<String>,
    pub features: Vec<String>,
    pub rustflags: Vec<String>,
    /// Crates of the standard library to compile, for a triple with no ready-made one.
    pub build_std: Vec<String>,
    /// Further arguments for `cargo build`.
    pub args: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cmake {
    pub options: BTreeMap<String, CmakeValue>,
    /// What to build. Everything if empty.
    pub targets: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(untagged, expecting = "expected a string, a boolean or a whole number")]
pub enum CmakeValue {
    Bool(bool),
    Number(i64),
    Text(String),
}

impl fmt::Display for CmakeValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(on) => f.write_str(if *on { "ON" } else { "OFF" }),
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Commands {
    pub configure: Vec<Arguments>,
    pub build: Vec<Arguments>,
    /// Keeps the last build's files while only the text of sources changes. Only safe if the
    /// commands notice every such change.
    pub incremental: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Package {
    /// Files of the tree to ship, beside the licences at its top.
    pub licenses: Vec<String>,
    /// Shared libraries that users are expected to have, beside the operating system's own.
    pub system_libraries: Vec<String>,
    /// Commands that must succeed on the unpacked archive. Each starts with an output's name.
    pub smoke: Vec<Arguments>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Ci {
    pub runs_on: String,
    /// How many jobs share the gates.
    pub shards: std::num::NonZeroU16,
    /// Whether the runner can run the gates. By default, unless they need a GPU or another platform.
    pub gates: Option<bool>,
    /// Tasks to run on the patched tree.
    pub tasks: Vec<String>,
}

impl Default for Ci {
    fn default() -> Self {
        Self {
            runs_on: "ubuntu-24.04".into(),
            shards: std::num::NonZeroU16::MIN,
            gates: None,
            tasks: Vec::new(),
        }
    }
}

impl Recipe {
    pub fn platform(&self) -> Platform {
        self.triple.clone().unwrap_or_else(Platform::host)
    }

    pub fn epoch(&self) -> u64 {
        self.source_date_epoch.unwrap_or(DEFAULT_EPOCH)
    }

    /// The rules that only the merged recipe can be held to.
    fn validate(&self) -> Result<()> {
        let sections = [
            ("cargo", Kind::Cargo, self.cargo != Cargo::default()),
            ("cmake", Kind::Cmake, self.cmake != Cmake::default()),
            (
                "commands",
                Kind::Commands,
                self.commands != Commands::default(),
            ),
        ];
        if let Some((name, ..)) = sections
            .iter()
            .find(|(_, kind, used)| *used && *kind != self.kind)
        {
            return Err(Error::invalid(format!(
                "[{name}] needs `kind = \"{name}\"`"
            )));
        }
        let commands = [
            &self.commands.configure,
            &self.commands.build,
            &self.package.smoke,
        ];
        let mut commands = commands.into_iter().chain(self.tasks.values()).flatten();
        let rules = [
            (
                self.kind == Kind::Commands && self.commands.build.is_empty(),
                "it needs `kind = \"cargo\"`, `kind = \"cmake\"`, or `build` under [commands]",
            ),
            (self.outputs.is_empty(), "`outputs` names no file"),
            (commands.any(Vec::is_empty), "a command is an empty list"),
            (
                self.tasks.values().any(Vec::is_empty),
                "a task has no command",
            ),
            (
                self.kind == Kind::Cargo && !self.configure_must_show.is_empty(),
                "cargo has no configure step for `configure-must-show` to read",
            ),
            (
                !(DEFAULT_EPOCH..=u32::MAX.into()).contains(&self.epoch()),
                "`source-date-epoch` must lie between the years 1980 and 2106",
            ),
        ];
        match rules.into_iter().find(|(broken, _)| *broken) {
            Some((_, message)) => Err(Error::invalid(message)),
            None => Ok(()),
        }
    }
}
