//! `lf-engine switches`.

use std::io::{Write, stdout};

use lf_engine::device::gpu;
use lf_engine::{Result, switches};

/// Prints `NAME=value` for each switch, as it stands on the device that this build uses by default.
pub fn run() -> Result<()> {
    let settings = switches::load()?;
    for switch in switches::all() {
        writeln!(stdout(), "{}={}", switch.name, settings.value(switch, gpu::TARGETS.first().copied()))?;
    }
    Ok(())
}
