//! Each switch's value in an environment, why, and what is wrong with that environment.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Env, Machine, Model, Origin, Setting, Switch};
use crate::{Error, Result};

#[derive(Debug, Serialize)]
pub struct Explanation {
    pub machine: Machine,
    pub switches: BTreeMap<String, Entry>,
    /// Values that the engine does not take or support.
    pub errors: Vec<String>,
    /// Variables that look like switches, and do nothing.
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Entry {
    pub value: String,
    pub why: String,
    pub patch: Option<String>,
    /// Whether it is on, or a tunable, and has an effect.
    pub active: bool,
}

impl Explanation {
    pub fn new(model: &Model, env: &Env) -> Self {
        let settings = model.resolve(env);
        let mut errors = Vec::new();
        if let Some((master, value)) = model.master().and_then(|master| env.get_key_value(master))
            && !matches!(&**value, "" | "0" | "1")
        {
            errors.push(format!(
                "{master}={value:?} is not understood; it takes 0, 1"
            ));
        }
        let pairs = || model.switches.iter().zip(&settings);
        for (switch, Setting { value, .. }) in
            pairs().filter(|(switch, setting)| !switch.accepts(&setting.value))
        {
            errors.push(format!(
                "{}={value:?} is not understood; it takes {}",
                switch.name,
                switch.range()
            ));
        }
        errors.extend(model.violations(&settings));
        let entry = |(switch, setting): (&&Switch, &Setting)| {
            let entry = Entry {
                value: setting.value.clone(),
                why: why(model, switch, setting, &settings),
                patch: switch.patch.clone(),
                active: setting.idle.is_none() && !switch.is_off(&setting.value),
            };
            (switch.name.clone(), entry)
        };
        let set = env.iter().filter(|(_, value)| !value.is_empty());
        Self {
            machine: model.machine.clone(),
            switches: pairs().map(entry).collect(),
            errors,
            warnings: set.filter_map(|(name, _)| stray(model, name)).collect(),
        }
    }

    /// Fails if there are errors.
    pub fn verdict(&self) -> Result<()> {
        if self.errors.is_empty() {
            Ok(())
        } else {
            Err(Error::invalid(self.errors.join("; ")))
        }
    }
}

fn why(model: &Model, switch: &Switch, setting: &Setting, settings: &[Setting]) -> String {
    let origin = match setting.origin {
        Origin::Environment => "set in the environment".to_owned(),
        Origin::Master => format!("off, since {}=0", model.master().unwrap_or_default()),
        Origin::Default(_) if switch.default.len() < 2 => "default".to_owned(),
        Origin::Default(rule) if rule + 1 < switch.default.len() => {
            format!("default, since {}", switch.default[rule].when.describe())
        }
        Origin::Default(_) => {
            let mut obstacles: Vec<String> = switch
                .default
                .iter()
                .filter_map(|rule| model.obstacle(&rule.when, settings))
                .collect();
            obstacles.dedup();
            format!("default, since {}", obstacles.join(" and "))
        }
    };
    let needs = &switch.matters_when.argument;
    match &setting.idle {
        Some(reason) => format!("{origin}; no effect, since {reason}"),
        None if model.machine.arguments.is_none() && !needs.is_empty() => {
            format!("{origin}; matters only with {}", needs.alternatives())
        }
        None => origin,
    }
}

/// What to tell someone who set `name`, if it seems meant as a switch and is none.
pub fn stray(model: &Model, name: &str) -> Option<String> {
    let manifest = model.manifest;
    if model.position(name).is_some()
        || model.master() == Some(name)
        || manifest.other_variables.iter().any(|other| other == name)
    {
        return None;
    }
    if let Some(switch) = manifest
        .switches
        .iter()
        .find(|switch| switch.renamed_from.iter().any(|old| old == name))
    {
        return Some(format!("{name} is now called {}", switch.name));
    }
    if let Some(reason) = manifest.removed_switches.get(name) {
        return Some(format!("{name} was removed: {reason}"));
    }
    if manifest.switches.iter().any(|switch| switch.name == name) {
        return Some(format!(
            "{name} does not exist in this release and selection of patches"
        ));
    }
    let upper = name.to_ascii_uppercase();
    let current = model
        .switches
        .iter()
        .map(|switch| &*switch.name)
        .chain(model.master());
    let distances = current.map(|known| {
        (
            strsim::osa_distance(&upper, &known.to_ascii_uppercase()),
            known,
        )
    });
    let near = distances
        .filter(|(distance, known)| *distance <= (known.len() / 7).min(2))
        .min();
    near.map(|(_, known)| format!("{name} is not a switch; did you mean {known}?"))
}
