//! Recipes of kind `cmake`.

mod folder;
mod objects;

use std::collections::BTreeMap;

use self::folder::Folder;
use super::log::Log;
use super::store::Dependency;
use super::workshop::Workshop;
use crate::Result;
use crate::digest::Sha256;
use crate::manifest::Os;

pub(super) const TEST: [&str; 5] = [
    "ctest",
    "--test-dir",
    "{build}",
    "--output-on-failure",
    "--no-tests=error",
];

pub(super) fn build(workshop: &Workshop, log: &mut Log) -> Result<Vec<Dependency>> {
    let options = options(workshop)?;
    let settings = Sha256::of(format!("{options:?} {:?}", workshop.environment));
    let folder = Folder::configured(workshop, settings, || configure(workshop, &options, log))?;
    workshop.check_configure_log(folder.shown())?;
    let mut outcome = compile(workshop, log);
    // Which headers a build generates is known only afterwards, and an old object may be why it failed.
    if folder.remove_overtaken()? {
        outcome = compile(workshop, log);
    }
    outcome.map(|()| Vec::new())
}

fn compile(workshop: &Workshop, log: &mut Log) -> Result<()> {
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
    })
}

/// Runs CMake, and returns what it printed.
fn configure(
    workshop: &Workshop,
    options: &BTreeMap<String, String>,
    log: &mut Log,
) -> Result<String> {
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
    Ok(shown)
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
