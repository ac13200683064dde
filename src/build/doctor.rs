//! Facts about this machine and a set, for a bug report. Gathering them changes nothing.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use serde::Serialize;

use super::environment::first_line;
use super::{FOLDER, Record};
use crate::digest::TreeId;
use crate::recipe::{Platform, Recipe};
use crate::selection::Request;
use crate::set::Set;
use crate::{Result, files};

const TOOLS: [&str; 7] = ["git", "cargo", "rustc", "cc", "cmake", "ninja", "sccache"];

#[derive(Debug, Serialize)]
pub struct Machine {
    pub platform: Platform,
    pub kernel: Option<String>,
    pub cpu: Option<String>,
    pub gpus: Vec<Gpu>,
    /// Versions by name; `None` for one that was not found.
    pub drivers: BTreeMap<&'static str, Option<String>>,
    pub tools: BTreeMap<&'static str, Option<String>>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Gpu {
    /// As a recipe's `gpu` spells it.
    pub architecture: String,
    pub name: String,
}

#[derive(Debug, Serialize)]
pub struct SetState {
    pub name: String,
    pub version: String,
    pub release: String,
    pub patches: Vec<String>,
    pub tree: Option<TreeId>,
    /// Why there is no tree, such as a patch that does not apply.
    pub tree_problem: Option<String>,
    /// Why the lock is missing or stale, if it is.
    pub lock_problem: Option<String>,
    pub targets: Vec<TargetState>,
}

#[derive(Debug, Serialize)]
pub struct TargetState {
    pub target: String,
    pub toolchain: String,
    /// The tree that the target's `bin/` was built from.
    pub built_from: Option<TreeId>,
}

pub fn machine() -> Machine {
    let cpu = text("/proc/cpuinfo").and_then(|info| {
        Some(
            info.lines()
                .find(|line| line.starts_with("model name"))?
                .split_once(": ")?
                .1
                .to_owned(),
        )
    });
    let rocm = std::env::var("ROCM_PATH").unwrap_or_else(|_| "/opt/rocm".into());
    let amdgpu = text("/sys/module/amdgpu/version").or_else(|| {
        Path::new("/sys/module/amdgpu")
            .exists()
            .then(|| "the kernel's own".into())
    });
    let nvidia = nvidia_smi("driver_version")
        .lines()
        .next()
        .map(str::to_owned);
    Machine {
        platform: Platform::host(),
        kernel: text("/proc/sys/kernel/osrelease"),
        cpu,
        gpus: gpus(),
        drivers: [
            ("amdgpu", amdgpu),
            ("nvidia", nvidia),
            ("rocm", text(format!("{rocm}/.info/version"))),
        ]
        .into(),
        tools: TOOLS
            .map(|tool| (tool, first_line(Command::new(tool).arg("--version"))))
            .into(),
    }
}

/// The NVIDIA and AMD GPUs of this machine.
pub fn gpus() -> Vec<Gpu> {
    let mut gpus: Vec<_> = nvidia_smi("compute_cap,name")
        .lines()
        .filter_map(nvidia_gpu)
        .collect();
    let nodes = files::optional(fs_err::read_dir("/sys/class/kfd/kfd/topology/nodes"))
        .ok()
        .flatten();
    gpus.extend(
        nodes
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|node| amd_gpu(&text(node.path().join("properties"))?)),
    );
    gpus
}

fn nvidia_smi(fields: &str) -> String {
    let output = Command::new("nvidia-smi")
        .args([&format!("--query-gpu={fields}"), "--format=csv,noheader"])
        .output();
    let output = output.ok().filter(|output| output.status.success());
    output
        .map(|output| String::from_utf8_lossy(&output.stdout).into_owned())
        .unwrap_or_default()
}

fn nvidia_gpu(line: &str) -> Option<Gpu> {
    let (capability, name) = line.split_once(", ")?;
    Some(Gpu {
        architecture: format!("sm_{}", capability.replace('.', "")),
        name: name.to_owned(),
    })
}

/// Reads a node of the kernel's compute topology. Its `gfx_target_version` is 0 for a CPU, and
/// otherwise holds major, minor and stepping as pairs of decimal digits.
fn amd_gpu(properties: &str) -> Option<Gpu> {
    let number = |key: &str| {
        properties.lines().find_map(|line| {
            line.strip_prefix(key)?
                .strip_prefix(' ')?
                .parse::<u32>()
                .ok()
        })
    };
    let version = number("gfx_target_version").filter(|version| *version != 0)?;
    Some(Gpu {
        architecture: format!(
            "gfx{}{:x}{:x}",
            version / 10_000,
            version / 100 % 100,
            version % 100
        ),
        name: format!("AMD device {:#06x}", number("device_id")?),
    })
}

fn text(path: impl AsRef<Path>) -> Option<String> {
    Some(
        fs_err::read_to_string(path.as_ref())
            .ok()?
            .trim()
            .to_owned(),
    )
}

pub fn set_state(set: &Set) -> Result<SetState> {
    let lock_problem = match set.staleness() {
        Ok(changes) if changes.is_empty() => None,
        Ok(changes) => Some(format!(
            "stale: {} (1 of {} changes)",
            changes[0],
            changes.len()
        )),
        Err(error) => Some(error.to_string()),
    };
    let selection = set.select(&Request {
        unlocked: true,
        ..Request::default()
    })?;
    let tree = set.tree(&selection).and_then(|tree| tree.id());
    let target = |recipe: Recipe| TargetState {
        toolchain: toolchain_state(set, &recipe),
        built_from: Record::read(&set.root.join(FOLDER).join(&recipe.target))
            .map(|record| record.tree),
        target: recipe.target,
    };
    Ok(SetState {
        name: set.manifest.name.clone(),
        version: set.manifest.version.clone(),
        release: selection.release.name.clone(),
        patches: selection
            .patches
            .iter()
            .map(|selected| selected.patch.id.clone())
            .collect(),
        tree_problem: tree.as_ref().err().map(ToString::to_string),
        tree: tree.ok(),
        lock_problem,
        targets: Recipe::all(&set.root)?.into_iter().map(target).collect(),
    })
}

fn toolchain_state(set: &Set, recipe: &Recipe) -> String {
    let packages = recipe.toolchain.packages.join(" ");
    match set
        .lock()
        .and_then(|lock| lock.toolchain.for_recipe(recipe))
    {
        _ if packages.is_empty() => "the host's tools".into(),
        Ok(Some(pin)) if pin.installed(&set.context).is_some() => {
            format!("{packages} ({}, installed)", pin.id().short())
        }
        Ok(Some(pin)) => format!("{packages} ({}, not installed)", pin.id().short()),
        _ => format!("{packages} (not pinned)"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn architectures_are_spelled_as_compilers_spell_them() {
        let amd = |version| {
            amd_gpu(&format!(
                "simd_count 128\ngfx_target_version {version}\ndevice_id 30032\n"
            ))
            .map(|gpu| gpu.architecture)
        };
        assert_eq!(amd(120_001).unwrap(), "gfx1201");
        assert_eq!(amd(110_501).unwrap(), "gfx1151");
        assert_eq!(amd(90_010).unwrap(), "gfx90a");
        assert_eq!(amd(0), None);
        assert_eq!(
            nvidia_gpu("9.0, NVIDIA H100 80GB HBM3")
                .unwrap()
                .architecture,
            "sm_90"
        );
    }
}
