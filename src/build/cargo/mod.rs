//! Recipes of kind `cargo`.

mod stale;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Deserialize;
use toml::{Table, Value};

use super::clean::subfolders;
use super::environment::tool_home;
use super::log::Log;
use super::store::{Component, Dependency};
use super::workshop::Workshop;
use crate::progress::Unit;
use crate::recipe::Recipe;
use crate::toml_file::TomlFile;
use crate::{Error, Result, ResultExt, files};

/// The parts of the user's cargo configuration that say where crates come from.
const KEPT_SETTINGS: [&str; 5] = ["source", "registry", "registries", "http", "net"];
const TREE_CONFIG: &str = ".cargo/config.toml";

/// Readies the target folder and the environment, for a build or a task.
pub(super) fn prepare(workshop: &mut Workshop) -> Result<()> {
    stale::forget(workshop)?;
    let (job, recipe) = (workshop.job, workshop.job.recipe);
    let home = job.builder.set.context.cache.folder("toolchains/cargo")?;
    let vendored = copy_registry_settings(&home)?;
    workshop.set("CARGO_HOME", &home);
    workshop.set("CARGO_TARGET_DIR", workshop.out.clone());

    // Lets the `cc` crate read the quoted paths in CFLAGS.
    workshop.set("CC_SHELL_ESCAPED_FLAGS", "1");
    for platform in [crate::recipe::Platform::host(), recipe.platform()] {
        let triple = platform.to_string().replace('-', "_");
        for (name, program) in job.tools.gnu_tools(&platform) {
            if name == "CC" && !recipe.env.contains_key(&target_setting(&triple, "LINKER")) {
                workshop.set(&target_setting(&triple, "LINKER"), &program);
            }
            if !platform.is_native() {
                workshop
                    .environment
                    .entry(format!("{name}_{triple}"))
                    .or_insert(program.into());
            }
        }
    }
    if let Some(triple) = &recipe.triple {
        workshop.set("CARGO_BUILD_TARGET", triple.to_string());
        if let Some(runner) = job.runner()?.filter(|runner| !runner.is_empty()) {
            workshop.set(
                &target_setting(&triple.to_string(), "RUNNER"),
                runner.join(" "),
            );
        }
    }
    if !recipe.cargo.build_std.is_empty() {
        workshop.set("RUSTC_BOOTSTRAP", "1");
        workshop.set("CARGO_UNSTABLE_BUILD_STD", recipe.cargo.build_std.join(","));
    }
    // The folder that holds crates is named after the mirror they came from, and exists only once they are fetched.
    fetch(workshop)?;
    let crates = subfolders(&home.join("registry/src"))?
        .into_iter()
        .chain(vendored);
    let mut flags = rustflags(workshop)?;
    flags.extend(
        crates.map(|folder| format!("--remap-path-prefix={}=/lfpatch-crates", folder.display())),
    );
    workshop.set("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    Ok(())
}

fn fetch(workshop: &Workshop) -> Result<()> {
    let target = format!("--target={}", workshop.job.recipe.platform());
    let mut command = isolated(
        workshop,
        &["cargo", "fetch", "--locked", &target].map(String::from),
    );
    let _task =
        workshop
            .job
            .builder
            .set
            .context
            .progress
            .start("fetching crates", Unit::Items, None);
    let output = command.output().context(|| "cannot start cargo")?;
    match output.status.success() {
        true => Ok(()),
        false => Err(Error::failed("cargo cannot fetch the tree's dependencies")
            .with_detail(String::from_utf8_lossy(&output.stderr))),
    }
}

/// A cargo command that obeys the tree's settings and no others. By itself cargo reads every
/// `.cargo/config.toml` above the folder it starts in, the user's included.
fn isolated(workshop: &Workshop, words: &[String]) -> Command {
    let mut command = workshop.command(words);
    command.current_dir(
        workshop
            .source
            .ancestors()
            .last()
            .expect("a path has a root"),
    );
    command
        .arg("--manifest-path")
        .arg(workshop.source.join("Cargo.toml"));
    if workshop.source.join(TREE_CONFIG).is_file() {
        command
            .arg("--config")
            .arg(workshop.source.join(TREE_CONFIG));
    }
    command
}

fn target_setting(triple: &str, key: &str) -> String {
    format!(
        "CARGO_TARGET_{}_{key}",
        triple.replace('-', "_").to_uppercase()
    )
}

/// Gives the cargo home `home` the user's registry settings, and none of their profiles, flags or
/// linkers. Returns the folders of vendored crates that those settings name.
fn copy_registry_settings(home: &Path) -> Result<Vec<PathBuf>> {
    let theirs = tool_home("CARGO_HOME", ".cargo").unwrap_or_else(|| home.to_owned());
    let mut config = read_table(&theirs.join("config.toml"))?;
    config.retain(|key, _| KEPT_SETTINGS.contains(&key));
    let mut vendored = Vec::new();
    let sources = config.get_mut("source").and_then(Value::as_table_mut);
    for (_, source) in sources.into_iter().flatten() {
        if let Some(Value::String(directory)) = source.get_mut("directory") {
            // cargo counts a relative path from the parent of the folder that holds the settings.
            let folder = theirs.with_file_name(&directory);
            *directory = folder.display().to_string();
            vendored.push(folder);
        }
    }
    let path = home.join("config.toml");
    if files::write_if_changed(&path, toml::to_string(&config)?)? {
        // A proxy's address or a registry's token may be secret.
        #[cfg(unix)]
        fs_err::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
    }
    Ok(vendored)
}

fn read_table(path: &Path) -> Result<Table> {
    match path.is_file() {
        true => TomlFile::read(path, path.display())?.parse(),
        false => Ok(Table::new()),
    }
}

/// cargo takes flags from one place alone, so this joins the tree's, the recipe's and ours.
fn rustflags(workshop: &Workshop) -> Result<Vec<String>> {
    let recipe = workshop.job.recipe;
    let config = Value::Table(read_table(&workshop.source.join(TREE_CONFIG))?);
    let for_triple = config
        .get("target")
        .and_then(|targets| targets.get(recipe.platform().to_string()));
    let mut flags: Vec<String> = match [for_triple, config.get("build")]
        .into_iter()
        .flatten()
        .find_map(|table| table.get("rustflags"))
    {
        Some(Value::String(text)) => text.split_whitespace().map(str::to_owned).collect(),
        Some(Value::Array(words)) => words
            .iter()
            .filter_map(Value::as_str)
            .map(str::to_owned)
            .collect(),
        _ => Vec::new(),
    };
    if let Some(text) = workshop.environment.get("RUSTFLAGS") {
        flags.extend(text.to_string_lossy().split_whitespace().map(str::to_owned));
    }
    flags.extend(workshop.variables.expand_all(&recipe.cargo.rustflags)?);
    flags.extend(
        workshop
            .remapped_folders()
            .iter()
            .map(|pair| format!("--remap-path-prefix={pair}")),
    );
    Ok(flags)
}

/// `cargo build` or `cargo test` for the recipe's package and features.
pub(super) fn arguments(subcommand: &str, recipe: &Recipe) -> Vec<String> {
    let mut words: Vec<String> = ["cargo", subcommand, "--release", "--locked"]
        .map(String::from)
        .into();
    words.extend(
        recipe
            .cargo
            .package
            .iter()
            .map(|package| format!("--package={package}")),
    );
    words.extend(
        recipe
            .cargo
            .features
            .iter()
            .map(|feature| format!("--features={feature}")),
    );
    words.extend(recipe.cargo.args.iter().cloned());
    words
}

/// Where cargo leaves binaries.
pub(super) fn products(workshop: &Workshop) -> PathBuf {
    let triple = workshop.job.recipe.triple.as_ref().map(ToString::to_string);
    workshop
        .out
        .join(triple.unwrap_or_default())
        .join("release")
}

/// One line of `--message-format=json`.
#[derive(Deserialize)]
struct Message {
    reason: String,
    manifest_path: Option<PathBuf>,
    #[serde(default)]
    package_id: String,
}

pub(super) fn build(workshop: &Workshop, log: &mut Log) -> Result<Vec<Dependency>> {
    let words = workshop
        .variables
        .expand_all(&arguments("build", workshop.job.recipe))?;
    let mut command = isolated(workshop, &words);
    command.arg("--message-format=json-render-diagnostics");
    let mut manifests = BTreeSet::new();
    log.run(command, |line, task| {
        let Ok(message) = serde_json::from_str::<Message>(line) else {
            return true;
        };
        if message.reason == "compiler-artifact" {
            task.advance(1);
            manifests.extend(
                message
                    .manifest_path
                    .filter(|_| !message.package_id.starts_with("path+"))
                    .map(|path| (path, message.package_id)),
            );
        }
        false
    })?;
    manifests
        .iter()
        .map(|(manifest, id)| dependency(manifest, id))
        .collect()
}

fn dependency(manifest: &Path, package_id: &str) -> Result<Dependency> {
    let table = read_table(manifest)?;
    let field = |key: &str| Some(table.get("package")?.get(key)?.as_str()?.to_owned());
    // A git dependency may inherit its version, but the id always ends with it.
    let version = package_id
        .rsplit(['@', '#'])
        .next()
        .unwrap_or_default()
        .to_owned();
    let component = Component {
        name: field("name").unwrap_or_default(),
        version,
        license: field("license"),
    };
    Ok(Dependency {
        component,
        folder: manifest.with_file_name(""),
    })
}
