//! The switches of one selection on one machine, and the values that an environment gives them.

use std::collections::{BTreeMap, HashMap};

use super::declaration::Prohibition;
use super::value::{List, Value};
use super::{Condition, Machine, Promise, Switch, fits, validate};
use crate::manifest::Manifest;
use crate::selection::Selection;

/// Variables to set. One that is empty counts as unset.
pub type Env = BTreeMap<String, String>;

/// `A=1 B=0`, as a shell would take it.
pub fn spell(env: &Env) -> String {
    let assignment = |(name, value): (&String, &String)| {
        format!("{name}={}", shlex::try_quote(value).unwrap_or(value.into()))
    };
    env.iter().map(assignment).collect::<Vec<_>>().join(" ")
}

/// Every name that is or was a switch of the set.
pub fn names(manifest: &Manifest) -> impl Iterator<Item = &str> {
    let declared = manifest
        .switches
        .iter()
        .flat_map(|switch| switch.renamed_from.iter().chain([&switch.name]));
    declared
        .chain(manifest.removed_switches.keys())
        .chain(&manifest.master_switch)
        .map(String::as_str)
}

#[derive(Clone)]
pub struct Model<'a> {
    pub manifest: &'a Manifest,
    pub machine: Machine,
    /// Each comes after the switches that it depends on.
    pub switches: Vec<&'a Switch>,
    positions: HashMap<&'a str, usize>,
    /// The patches that the release has already, and with them their switches.
    upstream: Vec<&'a str>,
    /// Names, each of which may end in `*`, of switches that are taken to have no effect.
    ignored: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Setting {
    pub value: String,
    pub origin: Origin,
    /// Why the value has no effect.
    pub idle: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Environment,
    Master,
    /// By this rule of `default`.
    Default(usize),
}

impl<'a> Model<'a> {
    pub fn new(manifest: &'a Manifest, selection: &Selection, gpus: Vec<String>) -> Self {
        let patches = manifest.patches.iter();
        let upstream = patches.filter(|patch| patch.is_upstream_in(&selection.release.name));
        let upstream: Vec<&str> = upstream.map(|patch| &*patch.id).collect();
        let exists = |switch: &&Switch| {
            switch.exists_in(&selection.release.name)
                && (switch.layer
                    || switch
                        .patch
                        .as_deref()
                        .is_some_and(|id| upstream.contains(&id))
                    || switch.patch.as_ref().is_none_or(|id| {
                        selection
                            .patches
                            .iter()
                            .any(|chosen| chosen.patch.id == *id)
                    }))
        };
        let present: Vec<&Switch> = manifest.switches.iter().filter(exists).collect();
        let order = validate::order(&present).expect("the manifest was checked for cycles");
        let switches: Vec<&Switch> = order.into_iter().map(|index| present[index]).collect();
        let positions = switches
            .iter()
            .map(|switch| &*switch.name)
            .zip(0..)
            .collect();
        Self {
            manifest,
            machine: Machine {
                os: selection.os,
                gpus,
                arguments: None,
            },
            switches,
            positions,
            upstream,
            ignored: Vec::new(),
        }
    }

    /// The same, for an engine with this command line.
    #[must_use]
    pub fn given(&self, arguments: &[String]) -> Self {
        let mut model = self.clone();
        model.machine.arguments = Some(arguments.to_vec());
        model
    }

    /// The same, for work that these switches cannot affect.
    #[must_use]
    pub fn ignoring(mut self, names: &[String]) -> Self {
        self.ignored = names.to_vec();
        self
    }

    fn ignores(&self, switch: &Switch) -> bool {
        self.ignored.iter().any(|name| fits(name, &switch.name))
    }

    /// Whether the engine's work is such that `switch` could affect it.
    pub fn reaches(&self, switch: &Switch) -> bool {
        !self.ignores(switch) && self.has_argument_for(switch)
    }

    /// Whether the engine may be given an argument with which `switch` matters.
    pub fn has_argument_for(&self, switch: &Switch) -> bool {
        let arguments = self.machine.arguments.as_deref();
        arguments.is_none_or(|it| switch.matters_when.is_given(it))
    }

    pub fn master(&self) -> Option<&'a str> {
        self.manifest.master_switch.as_deref()
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.positions.get(name).copied()
    }

    /// The part of `env` that sets this model's switches.
    pub fn own(&self, env: &Env) -> Env {
        let is_own = |name: &str| self.position(name).is_some() || self.master() == Some(name);
        env.iter()
            .filter(|(name, value)| is_own(name) && !value.is_empty())
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect()
    }

    /// All that `env` decides for the engine's work: what it states for the switches that the work
    /// reaches, and the values that they then have.
    pub fn relevant(&self, env: &Env) -> (Env, Vec<String>) {
        let (mut stated, mut values) = (env.clone(), Vec::new());
        for (switch, setting) in self.switches.iter().zip(self.resolve(env)) {
            if self.reaches(switch) {
                values.push(setting.value);
            } else {
                stated.remove(&switch.name);
            }
        }
        (stated, values)
    }

    /// What turns everything off.
    pub fn all_off(&self) -> Env {
        match self.master() {
            Some(master) => Env::from([(master.into(), "0".into())]),
            None => self.off(|_| true),
        }
    }

    /// What turns the `chosen` switches off by name.
    pub fn off(&self, chosen: impl Fn(&Switch) -> bool) -> Env {
        let switches = self.switches.iter().filter(|switch| chosen(switch));
        switches
            .filter_map(|switch| Some((switch.name.clone(), switch.off.first()?.to_string())))
            .collect()
    }

    /// One setting for each of `switches`.
    pub fn resolve(&self, env: &Env) -> Vec<Setting> {
        let mut settings = Vec::with_capacity(self.switches.len());
        for _ in &self.switches {
            settings.push(self.next_setting(env, &settings));
        }
        settings
    }

    /// The setting of the switch that follows those with the settings `earlier`.
    pub(super) fn next_setting(&self, env: &Env, earlier: &[Setting]) -> Setting {
        let switch = self.switches[earlier.len()];
        let stated = |name: &str| env.get(name).filter(|value| !value.is_empty());
        let all_off = self
            .master()
            .and_then(stated)
            .is_some_and(|value| value == "0");
        let rule = switch
            .default
            .iter()
            .position(|rule| self.obstacle(&rule.when, earlier).is_none());
        let (value, origin): (&str, _) = match (stated(&switch.name), switch.off.first(), rule) {
            (Some(value), ..) => (value, Origin::Environment),
            (None, Some(off), _) if all_off => (off, Origin::Master),
            (None, _, Some(rule)) => (&switch.default[rule].value, Origin::Default(rule)),
            (None, off, None) => (
                off.expect("a switch has `off` or `default`"),
                Origin::Default(0),
            ),
        };
        let through = |index: usize| {
            Some(format!(
                "{} has none: {}",
                self.switches[index].name,
                earlier[index].idle.as_ref()?
            ))
        };
        let idle = self
            .obstacle(&switch.matters_when, earlier)
            .or_else(|| self.ignores(switch).then(|| "it is ignored".into()))
            .or_else(|| self.supports(switch).find_map(through));
        Setting {
            value: value.to_owned(),
            origin,
            idle,
        }
    }

    /// The switches that must be in effect for this one to be.
    pub(super) fn supports(&self, switch: &'a Switch) -> impl Iterator<Item = usize> {
        switch
            .matters_when
            .switch
            .iter()
            .filter_map(|(name, wanted)| {
                let index = self.position(name)?;
                let other = self.switches[index];
                (!other.off.iter().any(|off| other.is_among(off, wanted))).then_some(index)
            })
    }

    /// Why a condition does not hold.
    pub(super) fn obstacle(&self, condition: &Condition, settings: &[Setting]) -> Option<String> {
        self.fixed_obstacle(condition).or_else(|| {
            condition.switch.iter().find_map(|(name, wanted)| {
                let index = self.position(name)?;
                let value = &settings[index].value;
                (!self.switches[index].is_among(value, wanted))
                    .then(|| format!("{name} is {value}"))
            })
        })
    }

    /// Why no setting of the switches can make it hold. One that the selection lacks counts as off.
    pub(super) fn fixed_obstacle(&self, condition: &Condition) -> Option<String> {
        let lacking = |(name, wanted): &(&String, &List<Value>)| {
            let mut declared = self
                .manifest
                .switches
                .iter()
                .filter(|switch| switch.name == **name);
            self.position(name).is_none()
                && !declared.any(|switch| switch.off.iter().any(|off| switch.is_among(off, wanted)))
        };
        let absent = || {
            condition
                .switch
                .iter()
                .find(lacking)
                .map(|(name, _)| format!("{name} is not in this selection"))
        };
        condition.obstacle(&self.machine).or_else(absent)
    }

    /// A sentence for each `forbid` rule that the settings break.
    pub fn violations(&self, settings: &[Setting]) -> Vec<String> {
        let mut found = Vec::new();
        for (switch, Setting { value, .. }) in self.switches.iter().zip(settings) {
            let broken = |rule: &&Prohibition| {
                rule.covers(switch, value) && self.obstacle(&rule.when, settings).is_none()
            };
            let sentence = |rule: &Prohibition| {
                format!(
                    "{}={value} is not supported when {}",
                    switch.name,
                    rule.when.describe()
                )
            };
            found.extend(switch.forbid.iter().filter(broken).map(sentence));
        }
        found
    }

    /// The weakest promise among the switches that `env` moves away from all off.
    pub fn promise(&self, env: &Env) -> Promise {
        let pairs = self
            .resolve(env)
            .into_iter()
            .zip(self.resolve(&self.all_off()));
        let moved = self
            .switches
            .iter()
            .zip(pairs)
            .filter(|(switch, (now, off))| {
                now.idle.is_none()
                    && !switch.is_off(&now.value)
                    && !switch.same(&now.value, &off.value)
            });
        moved
            .map(|(switch, _)| Promise::of(switch, self.manifest))
            .max()
            .unwrap_or(Promise::Identical)
    }

    /// The patches that all off disables.
    pub fn switched_patches(&self) -> impl Iterator<Item = &'a str> {
        self.switches
            .iter()
            .filter(|switch| !switch.is_tunable())
            .filter_map(|switch| self.patch_of(switch))
    }

    /// The patch that adds `switch`, unless upstream has taken that.
    pub fn patch_of<'s>(&self, switch: &'s Switch) -> Option<&'s str> {
        switch
            .patch
            .as_deref()
            .filter(|id| !self.upstream.contains(id))
    }
}

impl Prohibition {
    pub(super) fn covers(&self, switch: &Switch, value: &str) -> bool {
        if self.values.is_empty() {
            !switch.is_off(value)
        } else {
            switch.is_among(value, &self.values)
        }
    }
}
