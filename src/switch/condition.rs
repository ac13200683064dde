//! What a switch's default, effect or support can depend on.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::value::{List, Value};
use crate::manifest::Os;

/// Holds when all of its parts do. Each part is a list of alternatives.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Condition {
    /// There is a GPU, and every GPU has one of these architectures. A name may end in `*`.
    pub gpu: List<Value>,
    pub os: Vec<Os>,
    /// Other switches' values. `on` stands for any value but off.
    pub switch: BTreeMap<String, List<Value>>,
    /// An argument of the engine, such as `--spec-type` or `-ctk q8_0`. Only in `matters-when`.
    pub argument: List<Value>,
}

/// Where the engine runs.
#[derive(Clone, Debug, Serialize)]
pub struct Machine {
    pub os: Os,
    /// The architecture of each GPU.
    pub gpus: Vec<String>,
    /// The engine's command line. If it is not known, any argument may be there.
    #[serde(skip)]
    pub arguments: Option<Vec<String>>,
}

/// Whether `name` is `pattern`, in which a final `*` stands for any ending.
pub fn fits(pattern: &str, name: &str) -> bool {
    pattern
        .strip_suffix('*')
        .map_or(pattern == name, |start| name.starts_with(start))
}

impl Condition {
    pub fn is_empty(&self) -> bool {
        self.describe().is_empty()
    }

    /// Why the machine rules it out, whatever the switches are.
    pub(super) fn obstacle(&self, machine: &Machine) -> Option<String> {
        let listed = |gpu: &str| self.gpu.iter().any(|name| fits(name, gpu));
        if !self.gpu.is_empty() {
            if machine.gpus.is_empty() {
                return Some("there is no GPU".into());
            }
            if let Some(gpu) = machine.gpus.iter().find(|gpu| !listed(gpu)) {
                return Some(format!("{gpu} is not {}", self.gpu.alternatives()));
            }
        }
        if !self.os.is_empty() && !self.os.contains(&machine.os) {
            return Some(format!("the OS is {}", machine.os));
        }
        let given = machine
            .arguments
            .as_deref()
            .is_none_or(|arguments| self.is_given(arguments));
        (!given).then(|| format!("the engine is not given {}", self.argument.alternatives()))
    }

    /// Whether `arguments` meet the `argument` part. `--a=b` counts as `--a b`, and a shell's
    /// quotes, escapes and operators as spaces. A list with commas is one value.
    pub fn is_given(&self, arguments: &[String]) -> bool {
        let is_gap = |sign| crate::recipe::is_gap(sign) || sign == '\\';
        let words = |text: &str| {
            let words = text.split(is_gap).filter(|word| !word.is_empty());
            format!(" {} ", Vec::from_iter(words).join(" "))
        };
        let line = words(&arguments.join(" "));
        self.argument.is_empty()
            || self
                .argument
                .iter()
                .any(|wanted| line.contains(&words(wanted)))
    }

    pub fn describe(&self) -> String {
        let mut parts = Vec::new();
        match &*self.gpu.alternatives() {
            "" => {}
            "*" => parts.push("there is a GPU".into()),
            names => parts.push(format!("every GPU is {names}")),
        }
        if !self.os.is_empty() {
            parts.push(format!(
                "the OS is {}",
                self.os
                    .iter()
                    .map(Os::to_string)
                    .collect::<Vec<_>>()
                    .join(" or ")
            ));
        }
        parts.extend(
            self.switch
                .iter()
                .map(|(name, values)| format!("{name} is {}", values.alternatives())),
        );
        if !self.argument.is_empty() {
            parts.push(format!(
                "the engine is given {}",
                self.argument.alternatives()
            ));
        }
        parts.join(" and ")
    }
}
