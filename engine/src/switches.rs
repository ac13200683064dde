//! Switches: environment variables that choose between paths. They are read once, at start.

use std::sync::OnceLock;

use crate::{Error, Result};

/// `0` turns off every switch that is left unset.
pub const MASTER: Switch = Switch { name: "GGML_LF_ALL", values: Values::BOOL, default: |_| "1", off: None };

/// Every switch but the master, by name. A module declares its own with `inventory::submit!`.
pub fn all() -> Vec<Switch> {
    let mut switches: Vec<Switch> = inventory::iter::<Switch>.into_iter().copied().collect();
    switches.sort_by_key(|switch| switch.name);
    switches
}

inventory::collect!(Switch);

#[derive(Clone, Copy)]
pub struct Switch {
    pub name: &'static str,
    pub values: Values,
    /// The value on a GPU target, or on the CPU.
    pub default: fn(gpu: Option<&str>) -> &'static str,
    /// A tunable has none, and ignores the master switch.
    pub off: Option<&'static str>,
}

#[derive(Clone, Copy)]
pub enum Values {
    OneOf(&'static [&'static str]),
    /// Whole numbers from the first to the second.
    Range(usize, usize),
    /// Any number from the first to the second.
    Real(f32, f32),
}

impl Values {
    pub const BOOL: Self = Self::OneOf(&["0", "1"]);

    /// Fails with what was expected.
    fn check(self, value: &str) -> Result<(), String> {
        match self {
            Self::OneOf(values) if !values.contains(&value) => Err(values.join(" or ")),
            Self::Range(min, max) if !value.parse().is_ok_and(|number| (min..=max).contains(&number)) => {
                Err(format!("a whole number from {min} to {max}"))
            }
            Self::Real(min, max) if !value.parse().is_ok_and(|number| (min..=max).contains(&number)) => {
                Err(format!("a number from {min} to {max}"))
            }
            _ => Ok(()),
        }
    }
}

/// The switches that the environment sets, with their values.
pub struct Settings(Vec<(&'static str, String)>);

impl Settings {
    /// An empty variable counts as unset.
    pub fn read(switches: &[Switch], variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let set = [&MASTER].into_iter().chain(switches).filter_map(|switch| {
            let value = variable(switch.name).filter(|value| !value.is_empty())?;
            Some(match switch.values.check(&value) {
                Ok(()) => Ok((switch.name, value)),
                Err(expected) => Err(Error::Switch { name: switch.name, value, expected }),
            })
        });
        set.collect::<Result<_>>().map(Self)
    }

    pub fn value(&self, switch: Switch, gpu: Option<&str>) -> &str {
        let set = |name: &str| self.0.iter().find(|setting| setting.0 == name).map(|setting| setting.1.as_str());
        let off = switch.off.filter(|_| set(MASTER.name) == Some("0"));
        set(switch.name).or(off).unwrap_or_else(|| (switch.default)(gpu))
    }

    /// The value of a switch that takes a range.
    pub fn number(&self, switch: Switch, gpu: Option<&str>) -> usize {
        self.value(switch, gpu).parse().expect("the switch takes numbers")
    }

    /// The value of a switch that takes fractions.
    pub fn real(&self, switch: Switch, gpu: Option<&str>) -> f32 {
        self.value(switch, gpu).parse().expect("the switch takes numbers")
    }
}

static SETTINGS: OnceLock<Settings> = OnceLock::new();

/// The process's settings. The first call reads them, and fails on a value that is not understood.
pub fn load() -> Result<&'static Settings> {
    if let Some(settings) = SETTINGS.get() {
        return Ok(settings);
    }
    let settings = Settings::read(&all(), |name| Some(std::env::var_os(name)?.to_string_lossy().into_owned()))?;
    Ok(SETTINGS.get_or_init(|| settings))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FAST: Switch = Switch {
        name: "FAST",
        values: Values::OneOf(&["0", "1", "2"]),
        default: |gpu| if gpu.is_some() { "2" } else { "0" },
        off: Some("0"),
    };
    const SIZE: Switch = Switch { name: "SIZE", values: Values::Range(1, 9), default: |_| "4", off: None };
    const SHARE: Switch = Switch { name: "SHARE", values: Values::Real(0.0, 1.0), default: |_| "0.5", off: None };

    fn read(variables: &[(&str, &str)]) -> Result<Settings> {
        Settings::read(&[FAST, SIZE, SHARE], |name| {
            variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned())
        })
    }

    #[test]
    fn the_master_changes_only_unset_switches() {
        let gpu = Some("sm_90");
        assert_eq!(read(&[]).unwrap().value(FAST, gpu), "2");
        assert_eq!(read(&[("FAST", "")]).unwrap().value(FAST, None), "0");
        assert_eq!(read(&[("GGML_LF_ALL", "0")]).unwrap().value(FAST, gpu), "0");
        assert_eq!(read(&[("GGML_LF_ALL", "0"), ("FAST", "1")]).unwrap().value(FAST, gpu), "1");
        assert_eq!(read(&[("GGML_LF_ALL", "0")]).unwrap().number(SIZE, gpu), 4);
        assert_eq!(read(&[("SHARE", ".25")]).unwrap().real(SHARE, gpu), 0.25);
    }

    #[test]
    fn an_unknown_value_is_refused() {
        let error = |name, value| read(&[(name, value)]).err().unwrap().to_string();
        assert_eq!(error("FAST", "yes"), "FAST=yes is not understood; expected 0 or 1 or 2");
        assert_eq!(error("SIZE", "10"), "SIZE=10 is not understood; expected a whole number from 1 to 9");
        for value in ["1.5", "-0.1", "nan", "0,5"] {
            assert_eq!(
                error("SHARE", value),
                format!("SHARE={value} is not understood; expected a number from 0 to 1")
            );
        }
    }
}
