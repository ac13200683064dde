//! A `[[switch]]` table of the manifest.

use std::ops::Deref;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Condition;
use super::value::{List, Value};
use crate::manifest::{PatchType, Releases};

/// An environment variable that the engine reads at run time.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Switch {
    pub name: String,
    /// The patch that reads it; left out for a switch of the base or a layer.
    pub patch: Option<String>,
    pub summary: Option<String>,
    /// `bool`, unless `values` is given.
    pub kind: Option<Kind>,
    /// Every value that it takes.
    #[serde(default)]
    pub values: Vec<Value>,
    pub min: Option<f64>,
    pub max: Option<f64>,
    /// Numbers for the matrix, beside the default and `off`.
    #[serde(default, rename = "try")]
    pub tries: Vec<Value>,
    /// The values that turn it off. A switch with none is a tunable, and ignores the master switch.
    #[serde(default)]
    pub off: List<Value>,
    /// A value, or rules of which the first that holds decides. Off, if left out.
    #[serde(default)]
    pub default: List<Rule>,
    /// Unless this holds, the switch has no effect.
    #[serde(default)]
    pub matters_when: Condition,
    /// Settings that the engine does not support.
    #[serde(default)]
    pub forbid: Vec<Prohibition>,
    /// What it promises about the output, where that is not what its patch promises.
    #[serde(rename = "type")]
    pub promise: Option<PatchType>,
    #[serde(default)]
    pub renamed_from: Vec<String>,
    /// The releases in which it exists.
    pub releases: Option<Releases>,
    /// Whether a layer declares it too.
    #[serde(default)]
    pub layer: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "SwitchKind")]
pub enum Kind {
    /// `0` or `1`.
    Bool,
    Int,
    Float,
    /// Bits, in decimal or after `0x`. `max` has every bit that may be set.
    Mask,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    #[serde(default)]
    pub when: Condition,
    pub value: Value,
}

impl From<Value> for Rule {
    fn from(value: Value) -> Self {
        Self {
            when: Condition::default(),
            value,
        }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Prohibition {
    /// By default, every value but off.
    #[serde(default)]
    pub values: Vec<Value>,
    pub when: Condition,
}

impl Switch {
    pub fn is_tunable(&self) -> bool {
        self.off.is_empty()
    }

    pub fn is_off(&self, value: &str) -> bool {
        self.off.iter().any(|off| self.same(off, value))
    }

    /// Whether `value` is one of `wanted`, where `on` and `off` stand for groups of values.
    pub fn is_among(&self, value: &str, wanted: &[Value]) -> bool {
        wanted.iter().any(|wanted| match &**wanted {
            word @ ("on" | "off") if !self.accepts(word) => self.is_off(value) == (word == "off"),
            wanted => self.same(wanted, value),
        })
    }

    pub fn same(&self, a: &str, b: &str) -> bool {
        a == b
            || self
                .number(a)
                .is_some_and(|number| self.number(b) == Some(number))
    }

    fn number(&self, text: &str) -> Option<Number> {
        match self.kind? {
            Kind::Bool => None,
            Kind::Int => text.parse().ok().map(Number::Whole),
            Kind::Float => text
                .parse()
                .ok()
                .filter(|number: &f64| number.is_finite())
                .map(Number::Real),
            Kind::Mask => {
                let (digits, radix) = text
                    .strip_prefix("0x")
                    .map_or((text, 10), |digits| (digits, 16));
                u64::from_str_radix(digits, radix)
                    .ok()
                    .map(|bits| Number::Whole(bits.into()))
            }
        }
    }

    pub fn accepts(&self, text: &str) -> bool {
        let within = |number: f64| {
            self.min.is_none_or(|min| min <= number) && self.max.is_none_or(|max| number <= max)
        };
        match (self.kind, self.number(text)) {
            (None | Some(Kind::Bool), _) => self.choices().contains(&text),
            (_, None) => false,
            _ if self.is_off(text) => true,
            (Some(Kind::Mask), Some(Number::Whole(bits))) => {
                self.max.is_none_or(|max| bits & !(max as i128) == 0)
            }
            (_, Some(Number::Whole(number))) => within(number as f64),
            (_, Some(Number::Real(number))) => within(number),
        }
    }

    /// Every value, for a switch that is not a number.
    fn choices(&self) -> Vec<&str> {
        match self.kind {
            None if !self.values.is_empty() => self.values.iter().map(Deref::deref).collect(),
            None | Some(Kind::Bool) => vec!["0", "1"],
            Some(_) => Vec::new(),
        }
    }

    /// The values that it takes, in words.
    pub fn range(&self) -> String {
        let noun = match self.kind {
            None | Some(Kind::Bool) => return self.choices().join(", "),
            Some(Kind::Mask) => {
                return self.max.map_or("a bit mask".into(), |max| {
                    format!("a mask within {:#x}", max as u64)
                });
            }
            Some(Kind::Int) => "a whole number",
            Some(Kind::Float) => "a number",
        };
        match (self.min, self.max) {
            (Some(min), Some(max)) => format!("{noun} from {min} to {max}"),
            (Some(min), None) => format!("{noun} from {min} up"),
            (None, Some(max)) => format!("{noun} up to {max}"),
            (None, None) => noun.into(),
        }
    }

    /// The values that the matrix tries, each once. A mask with no `try` gets each of its bits.
    pub fn levels(&self) -> Vec<String> {
        let stated = self
            .off
            .iter()
            .take(1)
            .chain(self.default.iter().map(|rule| &rule.value))
            .chain(&self.tries);
        let mask = self
            .max
            .filter(|_| self.kind == Some(Kind::Mask) && self.tries.is_empty())
            .unwrap_or(0.0) as u64;
        let bits = (0..u64::BITS)
            .map(|bit| 1_u64 << bit)
            .filter(|bit| mask & bit != 0)
            .map(|bit| bit.to_string());
        let mut levels: Vec<String> = Vec::new();
        for value in self
            .choices()
            .into_iter()
            .chain(stated.map(Deref::deref))
            .map(str::to_owned)
            .chain(bits)
        {
            if !levels.iter().any(|level| self.same(level, &value)) {
                levels.push(value);
            }
        }
        levels
    }

    /// The default, in words.
    pub fn default_summary(&self) -> String {
        let Some((last, earlier)) = self.default.split_last() else {
            return "off".into();
        };
        let rules = earlier
            .iter()
            .map(|rule| format!("{} when {}; otherwise ", &*rule.value, rule.when.describe()));
        rules.collect::<String>() + &last.value
    }

    pub fn exists_in(&self, release: &str) -> bool {
        self.releases
            .as_ref()
            .is_none_or(|releases| releases.contains(release))
    }

    /// The conditions that its value or its effect depends on.
    pub(super) fn dependencies(&self) -> impl Iterator<Item = &Condition> {
        self.default
            .iter()
            .map(|rule| &rule.when)
            .chain([&self.matters_when])
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Number {
    Whole(i128),
    Real(f64),
}
