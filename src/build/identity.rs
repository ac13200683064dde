//! Tells apart the versions of the programs that a build takes from the host.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use rayon::prelude::*;
use regex::Regex;
use serde::Serialize;

use super::environment::{Environment, Tools, find_program, first_line};
use super::rustup;
use crate::cache::Cache;
use crate::digest::Sha256;
use crate::recipe::{Kind, Recipe, parts};

/// What a script or a makefile may run without the recipe's naming it.
const USUAL: [&str; 13] = [
    "cc", "c++", "gcc", "g++", "clang", "clang++", "rustc", "cmake", "as", "ld", "ar", "make",
    "ninja",
];

#[derive(Default, Serialize)]
pub(super) struct Identity {
    /// The pin's id, and the version of each of the recipe's compilers that it does not cover.
    /// Archives record these, so they leave out what the build may never have run.
    pub versions: BTreeMap<String, String>,
    /// For cache keys: a digest for each program of the host that the build may run.
    pub programs: BTreeMap<String, Sha256>,
}

impl Identity {
    pub fn of(tools: &Tools, recipe: &Recipe, cache: &Cache) -> Self {
        let variables = tools.variables();
        let expand = |text: &str| variables.expand(text).unwrap_or_else(|_| text.to_owned());
        let mut environment = tools.environment.clone();
        for (name, value) in &recipe.env {
            environment.insert(name.clone(), expand(value).into());
        }
        let compilers = compilers(recipe, &environment);
        let mut names = compilers.clone();
        names.extend(texts(recipe, &environment).flat_map(|text| words(&expand(&text))));
        if tools.installed.is_none() || recipe.kind == Kind::Commands {
            names.extend(USUAL.map(String::from));
        }
        let path = Vec::from_iter(std::env::split_paths(&environment["PATH"]));
        let is_pinned = |program: &PathBuf| {
            let mut prefix = tools.installed.iter().map(|installed| &installed.prefix);
            prefix.any(|prefix| program.starts_with(prefix))
        };
        let examine = |name: String| {
            let program = find_program(&name, &path).filter(|it| !is_pinned(it))?;
            let is_needed = compilers.contains(&name);
            let ask = || version(&program, &environment, is_needed);
            let version = (is_needed || is_compiler(&name))
                .then(|| rustup::remembered(cache, &program, &environment, ask))
                .flatten();
            Some((name, version, looks(&program)?))
        };
        let mut identity = Self::default();
        for (name, version, looks) in Vec::from_par_iter(names.into_par_iter().filter_map(examine))
        {
            let digest = Sha256::of(format!("{version:?} {looks}"));
            identity.programs.insert(name.clone(), digest);
            if let Some(version) = version.filter(|_| compilers.contains(&name)) {
                identity.versions.insert(name, version);
            }
        }
        let pin = tools.pin.iter().map(|pin| pin.id().to_string());
        identity.versions.extend(pin.map(|id| ("pin".into(), id)));
        identity
    }
}

/// The programs that `CC` and `CXX` run, and the recipe's own build tool.
fn compilers(recipe: &Recipe, environment: &Environment) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for (variable, usual) in [("CC", "cc"), ("CXX", "c++")] {
        let value = environment.get(variable);
        let value = value.map_or(usual.into(), |value| value.to_string_lossy());
        // The value may be a path with spaces, or a line with a wrapper and flags.
        let words = shlex::split(&value).unwrap_or_default().into_iter();
        let programs = words
            .enumerate()
            .filter(|(at, word)| *at == 0 || is_compiler(word));
        names.extend(programs.map(|(_, word)| word).chain([value.into_owned()]));
    }
    names.extend(match recipe.kind {
        Kind::Cargo => Some("rustc".into()),
        Kind::Cmake => Some("cmake".into()),
        Kind::Commands => None,
    });
    names
}

/// Wherever a recipe can name a program.
fn texts(recipe: &Recipe, environment: &Environment) -> impl Iterator<Item = String> {
    let commands = recipe
        .commands
        .configure
        .iter()
        .chain(&recipe.commands.build);
    let passed = super::environment::passed(&recipe.pass_env).into_keys();
    let variables = recipe.env.keys().cloned().chain(passed);
    (commands.flatten().cloned())
        .chain(recipe.cmake.options.values().map(ToString::to_string))
        .chain(recipe.cargo.rustflags.iter().cloned())
        .chain(variables.map(|name| environment[&name].to_string_lossy().into_owned()))
}

/// `text`, and its parts as a shell or an option would take them. A relative path is left out, since
/// it leads into the tree.
fn words(text: &str) -> Vec<String> {
    let is_program = |word: &&str| Path::new(word).is_absolute() || !word.contains(['/', '\\']);
    parts(text)
        .chain([text])
        .filter(is_program)
        .map(String::from)
        .collect()
}

/// These are safe to ask for their version, and are often stand-ins for a program elsewhere.
fn is_compiler(word: &str) -> bool {
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        let names = r"g?cc|[cg]\+\+|(amd)?clang(\+\+)?|gfortran|nvcc|hipcc|rustc|cmake";
        Regex::new(&format!(r"(^|[-/\\])({names})(-[0-9.]+)?$")).expect("it is well formed")
    });
    !word.starts_with('-') && NAME.is_match(word)
}

fn version(program: &Path, environment: &Environment, is_needed: bool) -> Option<String> {
    let mut command = Command::new(program);
    command.arg("--version").current_dir("/").env_clear();
    command.envs(environment);
    if !is_needed {
        command.env("RUSTUP_AUTO_INSTALL", "0");
    }
    first_line(&mut command)
}

/// Where a program really is, its size and its time. `None` for a file that is no program.
pub(super) fn looks(program: &Path) -> Option<String> {
    let real = fs_err::canonicalize(program).ok()?;
    let metadata = fs_err::metadata(&real).ok()?;
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&metadata) & 0o111 == 0 {
        return None;
    }
    Some(format!(
        "{real:?} {} {:?}",
        metadata.len(),
        metadata.modified().ok()
    ))
}
