//! `lf-engine switches`.

use lf_engine::{Result, say, switches};

use super::device::DeviceArgs;

/// Prints `NAME=value` for each switch, as it stands on `device`.
pub fn run(device: &DeviceArgs) -> Result<()> {
    let settings = switches::load()?;
    for switch in switches::all() {
        say!("{}={}", switch.name, settings.value(switch, device.gpu()))?;
    }
    Ok(())
}
