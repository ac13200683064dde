//! The rules that `[[switch]]` tables must keep.

use std::collections::HashMap;

use super::cover::MAX_LEVELS;
use super::{Condition, Kind, Switch};
use crate::manifest::{Fault, Manifest};

/// The pairs to cover grow with the square of these.
const MAX_SWITCHES: usize = 500;
const MAX_VALUES: usize = 2000;

pub fn validate(manifest: &Manifest) -> Result<(), Fault> {
    let (switches, master) = (&manifest.switches, manifest.master_switch.as_deref());
    let fault = |index: usize, key, message: String| {
        Fault::at(key, format!("switch {}: {message}", switches[index].name))
            .within("switch", index)
    };
    master
        .map_or(Ok(()), variable_name)
        .map_err(|message| Fault::at("master-switch", message))?;
    if switches.len() > MAX_SWITCHES {
        return Err(fault(
            MAX_SWITCHES,
            "name",
            format!("a set may have at most {MAX_SWITCHES} switches"),
        ));
    }
    for (index, switch) in switches.iter().enumerate() {
        let unknown = switch
            .patch
            .as_ref()
            .filter(|id| manifest.patches.iter().all(|patch| patch.id != **id));

        names(switch, &switches[..index], master)
            .map_err(|message| fault(index, "name", message))?;
        unknown.map_or(Ok(()), |id| {
            Err(fault(index, "patch", format!("no patch has the id `{id}`")))
        })?;
        values(switch).map_err(|message| fault(index, "name", message))?;
        rules(switch).map_err(|message| fault(index, "default", message))?;
    }
    for (index, switch) in switches.iter().enumerate() {
        let mut conditions = switch
            .dependencies()
            .chain(switch.forbid.iter().map(|rule| &rule.when));
        conditions
            .try_for_each(|condition| references(condition, switches))
            .map_err(|message| fault(index, "name", message))?;
    }
    let mut values = 0;
    if let Some(index) = switches.iter().position(|switch| {
        values += switch.levels().len();
        values > MAX_VALUES
    }) {
        return Err(fault(
            index,
            "name",
            format!("a set's switches may have at most {MAX_VALUES} values in all"),
        ));
    }
    let cycle = |index| {
        fault(
            index,
            "name",
            "it depends on itself, through `default` or `matters-when`".into(),
        )
    };
    order(&switches.iter().collect::<Vec<_>>())
        .map(drop)
        .map_err(cycle)
}

fn require(holds: bool, message: impl Into<String>) -> Result<(), String> {
    if holds { Ok(()) } else { Err(message.into()) }
}

fn variable_name(name: &str) -> Result<(), String> {
    let valid = name.starts_with(|first: char| !first.is_ascii_digit())
        && name
            .bytes()
            .all(|letter| letter.is_ascii_alphanumeric() || letter == b'_');
    require(
        valid,
        format!("`{name}` is not the name of an environment variable"),
    )
}

fn names(switch: &Switch, earlier: &[Switch], master: Option<&str>) -> Result<(), String> {
    for name in switch.renamed_from.iter().chain([&switch.name]) {
        variable_name(name)?;
        require(master != Some(name), format!("{name} is the master switch"))?;
    }
    let mut twins = earlier.iter().filter(|other| other.name == switch.name);
    require(
        twins.all(|twin| {
            twin.releases
                .as_ref()
                .zip(switch.releases.as_ref())
                .is_some_and(|(a, b)| !a.overlaps(b))
        }),
        "it is declared twice for one release",
    )
}

fn values(switch: &Switch) -> Result<(), String> {
    let numeric = matches!(switch.kind, Some(Kind::Int | Kind::Float | Kind::Mask));
    require(
        switch.kind.is_none() || switch.values.is_empty(),
        "give `kind` or `values`, not both",
    )?;
    let has_range = switch.min.is_some() || switch.max.is_some() || !switch.tries.is_empty();
    require(
        numeric || !has_range,
        "`min`, `max` and `try` need a `kind` of int, float or mask",
    )?;
    require(
        switch
            .min
            .zip(switch.max)
            .is_none_or(|(min, max)| min <= max),
        "`min` is above `max`",
    )?;
    require(
        switch.values.iter().all(|value| !value.is_empty()),
        "an empty variable counts as unset, so it cannot be a value",
    )?;
    require(
        switch.values.len().max(switch.tries.len()) <= MAX_LEVELS
            && switch.levels().len() <= MAX_LEVELS,
        format!("it may have at most {MAX_LEVELS} values"),
    )?;
    let mut stated = (switch.off.iter().chain(&switch.tries))
        .chain(switch.default.iter().map(|rule| &rule.value));
    stated.try_for_each(|value| accepted(switch, value))?;
    switch
        .forbid
        .iter()
        .flat_map(|rule| &rule.values)
        .try_for_each(|value| accepted(switch, value))
}

fn accepted(switch: &Switch, value: &str) -> Result<(), String> {
    require(
        switch.accepts(value),
        format!(
            "`{value}` is not a value of {}, which takes {}",
            switch.name,
            switch.range()
        ),
    )
}

fn rules(switch: &Switch) -> Result<(), String> {
    match switch.default.split_last() {
        None => require(!switch.is_tunable(), "it needs `off` or `default`")?,
        Some((last, earlier)) => {
            require(
                last.when.is_empty(),
                "the last rule of `default` must have no `when`",
            )?;
            require(
                earlier.iter().all(|rule| !rule.when.is_empty()),
                "only the last rule of `default` may lack `when`",
            )?;
        }
    }
    let mut others = switch
        .default
        .iter()
        .map(|rule| &rule.when)
        .chain(switch.forbid.iter().map(|rule| &rule.when));
    require(
        others.all(|when| when.argument.is_empty()),
        "`argument` works only in `matters-when`",
    )
}

fn references(condition: &Condition, switches: &[Switch]) -> Result<(), String> {
    for (name, wanted) in &condition.switch {
        let named: Vec<&Switch> = switches
            .iter()
            .filter(|switch| switch.name == *name)
            .collect();
        let last = named
            .last()
            .ok_or_else(|| format!("there is no switch {name}"))?;
        require(
            !wanted.is_empty(),
            format!("the condition on {name} lists no value"),
        )?;
        for value in wanted
            .iter()
            .filter(|value| !named.iter().any(|switch| switch.accepts(value)))
        {
            if last.is_tunable() || !matches!(&**value, "on" | "off") {
                accepted(last, value)?;
            }
        }
    }
    Ok(())
}

/// Indices in the order written, but with each switch after those that it depends on.
/// An error names a switch on a cycle.
pub(super) fn order(switches: &[&Switch]) -> Result<Vec<usize>, usize> {
    let mut by_name = HashMap::<&str, Vec<usize>>::new();
    for (index, switch) in switches.iter().enumerate() {
        by_name.entry(&switch.name).or_default().push(index);
    }
    let (mut order, mut placed) = (Vec::new(), vec![false; switches.len()]);
    for first in 0..switches.len() {
        let mut path = vec![first];
        while let Some(&index) = path.last().filter(|_| !placed[first]) {
            let names = switches[index]
                .dependencies()
                .flat_map(|condition| condition.switch.keys());
            match names
                .filter_map(|name| by_name.get(&**name))
                .flatten()
                .find(|&&other| !placed[other])
            {
                Some(other) if path.contains(other) => return Err(*other),
                Some(&other) => path.push(other),
                None => {
                    placed[index] = true;
                    order.extend(path.pop());
                }
            }
        }
    }
    Ok(order)
}
