//! Gates: commands whose output must stay what the patches' types promise.

mod bench;
mod difference;
mod inputs;
pub mod logits;
mod procedure;
mod report;
mod station;
mod verdict;

use std::collections::BTreeSet;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::switch::{self, Env, Model, fits};
use crate::trial::Engine;
use crate::{Error, Result};
pub use bench::Bench;
pub use report::{Report, RowResult};
pub use station::Station;
pub use verdict::{Status, Verdict};

/// A `[[gate]]` table of a recipe.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Gate {
    pub name: String,
    /// Runs in the set's root. Its output is the file `{out}`, if it names that, or else its stdout.
    pub command: Vec<String>,
    #[serde(default)]
    pub compare: Compare,
    /// The same work by the base's other path, such as prefill for decode. The KLD between the two
    /// is the noise floor.
    #[serde(default)]
    pub floor: Vec<String>,
    /// The manifest's `[tolerance.NAME]` for this gate's model.
    pub tolerance: Option<String>,
    /// Switches that cannot affect its output (`NAME` or `START*`).
    #[serde(default)]
    pub ignores: Vec<String>,
    /// Files and folders that must exist, and that results depend on.
    #[serde(default)]
    pub inputs: Vec<PathBuf>,
    /// A command that makes the inputs, run first.
    #[serde(default)]
    pub prepare: Vec<String>,
    #[serde(default)]
    pub env: Env,
    /// The caller's variables to let through (`NAME` or `START*`).
    #[serde(default)]
    pub pass_env: Vec<String>,
    /// Seconds for one run.
    #[serde(default = "default_timeout")]
    pub timeout: u32,
}

/// Which arguments a script is taken to give the engine.
#[derive(Clone, Copy, PartialEq)]
enum Script {
    /// It may give any.
    Any,
    /// Only those that the gate's command shows.
    Shown,
}

impl Gate {
    /// The switches, with the effects that they have on this gate's work.
    fn view<'a>(&self, model: &Model<'a>, script: Script) -> Model<'a> {
        match script == Script::Shown || inputs::arguments(&self.command).is_some() {
            true => model.given(&self.command),
            false => model.clone(),
        }
        .ignoring(&self.ignores)
    }
}

fn default_timeout() -> u32 {
    1800
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Compare {
    /// The output must be the base's, byte for byte.
    #[default]
    Identical,
    /// The output is a llama.cpp logit file, judged by KLD and top-token agreement.
    Logits,
    /// The command checks itself, and must succeed.
    Exit,
    /// The command prints `NAME=value` for each switch, which must agree with `explain`.
    Switches,
}

impl Compare {
    pub fn needs_base(self) -> bool {
        matches!(self, Self::Identical | Self::Logits)
    }
}

/// Checks what the recipe's syntax cannot.
pub fn validate(gates: &[Gate], model: &Model) -> Result<()> {
    let mut names = BTreeSet::new();
    for gate in gates {
        let switch = switch::names(model.manifest).find(|&name| gate.env.contains_key(name));
        let is_unknown =
            |pattern: &&String| !switch::names(model.manifest).any(|name| fits(pattern, name));
        let problem = match (
            model.manifest.tolerance.budget(gate.tolerance.as_deref()),
            switch,
        ) {
            _ if !names.insert(&gate.name) => "it is declared twice".into(),
            _ if !Engine::is_named_in(&gate.command) => {
                "its command must run {binary}, or a program in {bin}".into()
            }
            _ if !gate.floor.is_empty() && gate.compare != Compare::Logits => {
                "`floor` needs `compare = \"logits\"`".into()
            }
            (None, ..) => format!(
                "the manifest has no [tolerance.{}]",
                gate.tolerance.as_deref().unwrap_or_default()
            ),
            (Some(budget), ..) if !budget.is_valid() => {
                "its tolerance needs limits from 0 up, and `top-agreement` from 0 to 1".into()
            }
            (_, Some(name)) => {
                format!("its `env` sets the switch {name}, which is for the rows to set")
            }
            _ => match gate.ignores.iter().find(is_unknown) {
                Some(pattern) => format!("it ignores {pattern}, and there is no such switch"),
                None => continue,
            },
        };
        return Err(Error::invalid(format!("gate {}: {problem}", gate.name)));
    }
    Ok(())
}
