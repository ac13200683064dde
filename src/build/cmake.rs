//! Recipes of kind `cmake`.

use std::collections::BTreeMap;

use super::log::Log;
use super::store::Dependency;
use super::workshop::Workshop;
use crate::digest::Sha256;
use crate::manifest::Os;
use crate::{Result, files};

pub(super) const TEST: [&str; 5] = [
    "ctest",
    "--test-dir",
    "{build}",
    "--output-on-failure",
    "--no-tests=error",
];

pub(super) fn build(workshop: &Workshop, log: &mut Log) -> Result<Vec<Dependency>> {
    configure(workshop, log)?;
    let mut command = workshop.command(&["cmake".into(), "--build".into()]);
    command.arg(&workshop.out);
    for target in &workshop.job.recipe.cmake.targets {
        command.args(["--target", target]);
    }
    log.run(command, |line, task| {
        if let Some((done, total)) = ninja_progress(line) {
            task.set(done, total);
        }
        true
    })?;
    Ok(Vec::new())
}

/// Configures from an empty cache for every other tree. CMake by itself misses new files under a
/// glob and changes to those that `file(READ)` took in, and keeps an option's old value after a
/// patch changes its default. Objects stay, so only what the new configuration affects is compiled again.
fn configure(workshop: &Workshop, log: &mut Log) -> Result<()> {
    let options = options(workshop)?;
    let inputs = Sha256::of(format!(
        "{options:?} {:?} {}",
        workshop.environment, workshop.tree
    ));
    let stamp = workshop.out.join("lfpatch-configure.log");
    let earlier = files::optional(fs_err::read_to_string(&stamp))?.unwrap_or_default();
    if let Some(shown) = earlier.strip_prefix(&format!("{inputs}\n")) {
        return workshop.check_configure_log(shown);
    }
    for old in [&stamp, &workshop.out.join("CMakeCache.txt")] {
        files::optional(fs_err::remove_file(old))?;
    }
    let mut command = workshop.command(&["cmake", "-G", "Ninja"].map(String::from));
    command
        .arg("-S")
        .arg(&workshop.source)
        .arg("-B")
        .arg(&workshop.out);
    command.args(
        options
            .iter()
            .map(|(name, value)| format!("-D{name}={value}")),
    );
    let shown = log.capture(command)?;
    // A log that fails is not kept, so that installing the missing library is enough to mend it.
    workshop.check_configure_log(&shown)?;
    files::write_if_changed(&stamp, format!("{inputs}\n{shown}")).map(drop)
}

fn options(workshop: &Workshop) -> Result<BTreeMap<String, String>> {
    let platform = workshop.job.recipe.platform();
    let mut defaults = vec![("CMAKE_BUILD_TYPE", "Release")];
    if platform.os() == Os::Linux {
        // Outputs end up side by side, wherever they are unpacked.
        defaults.extend([
            ("CMAKE_BUILD_WITH_INSTALL_RPATH", "ON"),
            ("CMAKE_INSTALL_RPATH", "$ORIGIN"),
        ]);
    }
    if !platform.is_native() {
        let system = match platform.os() {
            Os::Linux => "Linux",
            Os::Windows => "Windows",
            Os::Macos => "Darwin",
        };
        defaults.extend([
            ("CMAKE_SYSTEM_NAME", system),
            ("CMAKE_SYSTEM_PROCESSOR", platform.arch()),
        ]);
    }
    let mut options: BTreeMap<_, _> = defaults
        .into_iter()
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .collect();
    for (name, value) in &workshop.job.recipe.cmake.options {
        let mut value = workshop.variables.expand(&value.to_string())?;
        // These replace what CMake takes from CFLAGS and its like.
        if ["C", "CXX", "HIP", "ASM"]
            .iter()
            .any(|language| *name == format!("CMAKE_{language}_FLAGS"))
        {
            value += &format!(" {}", workshop.c_remap_flags());
        }
        options.insert(name.clone(), value);
    }
    Ok(options)
}

/// Reads the `[3/120]` that starts ninja's lines.
fn ninja_progress(line: &str) -> Option<(u64, u64)> {
    let (done, total) = line.strip_prefix('[')?.split_once(']')?.0.split_once('/')?;
    Some((done.parse().ok()?, total.parse().ok()?))
}
