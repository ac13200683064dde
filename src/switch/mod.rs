//! Run-time switches: environment variables that turn patches on and off.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::manifest::{Fault, Manifest, Releases};

/// An environment variable that a patch reads.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Switch {
    pub name: String,
    /// The id of the patch that reads it.
    pub patch: String,
    pub summary: Option<String>,
    /// The words that it accepts, in place of `kind`.
    #[serde(default)]
    pub values: Vec<String>,
    pub kind: Option<Kind>,
    pub min: Option<f64>,
    pub max: Option<f64>,
    /// Values worth testing.
    #[serde(default, rename = "try")]
    pub tries: Vec<String>,
    /// The value that turns it off. Without one it is a tunable, and ignores the master switch.
    pub off: Option<String>,
    pub default: Option<Defaults>,
    #[serde(default)]
    pub renamed_from: Vec<String>,
    /// Where the switch exists.
    pub releases: Option<Releases>,
    /// A layer declares it too.
    #[serde(default)]
    pub layer: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Bool,
    Int,
    Float,
    Mask,
}

/// One value, or rules of which the first that holds gives the value.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Defaults {
    Always(String),
    Rules(Vec<Rule>),
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub when: Option<Condition>,
    pub value: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Condition {
    /// Architectures, such as `gfx1201`.
    #[serde(default)]
    pub gpu: Vec<String>,
}

impl Switch {
    /// The default in a few words, for the patch table.
    pub fn default_summary(&self) -> String {
        let rule = |rule: &Rule| match &rule.when {
            Some(when) => format!("{} on {}", rule.value, when.gpu.join(", ")),
            None => format!("else {}", rule.value),
        };
        match &self.default {
            Some(Defaults::Always(value)) => value.clone(),
            Some(Defaults::Rules(rules)) => rules.iter().map(rule).collect::<Vec<_>>().join("; "),
            None => "unset".into(),
        }
    }
}

/// The rules for `[[switch]]` tables that loading a manifest enforces.
pub fn validate(manifest: &Manifest) -> Result<(), Fault> {
    for (index, switch) in manifest.switches.iter().enumerate() {
        if !manifest
            .patches
            .iter()
            .any(|patch| patch.id == switch.patch)
        {
            let message = format!(
                "switch {} names `{}`, and no patch has that id",
                switch.name, switch.patch
            );
            return Err(Fault::at("patch", message).within("switch", index));
        }
    }
    Ok(())
}
