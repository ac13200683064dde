//! Switches: environment variables that choose between paths. They are read once, at start.

use std::sync::OnceLock;

use crate::{Error, Result};

/// `0` turns off every switch that is left unset.
pub const MASTER: Switch = Switch { name: "GGML_LF_ALL", values: &["0", "1"], default: |_| "1", off: "0" };

/// Every switch but the master.
pub const ALL: &[Switch] = &[
    // One line for each.
];

#[derive(Clone, Copy)]
pub struct Switch {
    pub name: &'static str,
    pub values: &'static [&'static str],
    /// The value on a GPU target, or on the CPU.
    pub default: fn(gpu: Option<&str>) -> &'static str,
    pub off: &'static str,
}

/// The switches that the environment sets, with their values.
#[derive(Default)]
pub struct Settings(Vec<(&'static str, &'static str)>);

impl Settings {
    /// An empty variable counts as unset.
    pub fn read(switches: &[Switch], variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let set = [MASTER].into_iter().chain(switches.iter().copied()).filter_map(|switch| {
            let value = variable(switch.name).filter(|value| !value.is_empty())?;
            Some(match switch.values.iter().find(|&&known| known == value) {
                Some(&known) => Ok((switch.name, known)),
                None => Err(Error::Switch { name: switch.name, value, expected: switch.values.join(" or ") }),
            })
        });
        set.collect::<Result<_>>().map(Self)
    }

    pub fn value(&self, switch: Switch, gpu: Option<&str>) -> &'static str {
        let set = |name: &str| self.0.iter().find(|setting| setting.0 == name).map(|setting| setting.1);
        let unset = if set(MASTER.name) == Some(MASTER.off) { switch.off } else { (switch.default)(gpu) };
        set(switch.name).unwrap_or(unset)
    }
}

static SETTINGS: OnceLock<Settings> = OnceLock::new();

/// The process's settings. The first call reads them, and fails on a value that is not understood.
pub fn load() -> Result<&'static Settings> {
    if let Some(settings) = SETTINGS.get() {
        return Ok(settings);
    }
    let settings = Settings::read(ALL, |name| Some(std::env::var_os(name)?.to_string_lossy().into_owned()))?;
    Ok(SETTINGS.get_or_init(|| settings))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FAST: Switch = Switch {
        name: "FAST",
        values: &["0", "1", "2"],
        default: |gpu| if gpu.is_some() { "2" } else { "0" },
        off: "0",
    };

    fn fast(variables: &[(&str, &str)], gpu: Option<&str>) -> Result<&'static str> {
        let variable = |name: &str| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned());
        Ok(Settings::read(&[FAST], variable)?.value(FAST, gpu))
    }

    #[test]
    fn the_master_changes_only_unset_switches() {
        assert_eq!(fast(&[], Some("sm_90")).unwrap(), "2");
        assert_eq!(fast(&[("FAST", "")], None).unwrap(), "0");
        assert_eq!(fast(&[("GGML_LF_ALL", "0")], Some("sm_90")).unwrap(), "0");
        assert_eq!(fast(&[("GGML_LF_ALL", "0"), ("FAST", "1")], Some("sm_90")).unwrap(), "1");
    }

    #[test]
    fn an_unknown_value_is_refused() {
        let error = fast(&[("FAST", "yes")], None).unwrap_err();
        assert_eq!(error.to_string(), "FAST=yes is not understood; expected 0 or 1 or 2");
    }
}
