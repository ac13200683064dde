//! The programs and variables that a build sees. Nothing else of the caller's reaches it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::identity::Identity;
use crate::recipe::{Kind, Platform, Recipe, Variables};
use crate::switch::fits;
use crate::toolchain::{Installed, Pin};
use crate::{Context, Result, ResultExt};

pub(super) type Environment = BTreeMap<String, OsString>;

/// Settings that say how to reach the network or how hard to work, and cannot change a binary.
const ALWAYS_PASSED: &[&str] = &[
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "no_proxy",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_*",
    "CARGO_NET_*",
    "CARGO_REGISTRY_*",
    "CARGO_REGISTRIES_*",
    "CARGO_BUILD_JOBS",
    "CMAKE_BUILD_PARALLEL_LEVEL",
    "TMPDIR",
    "TEMP",
    "TMP",
    "SystemRoot",
];
/// Setting any of these to sccache turns it on for every kind of recipe.
const LAUNCHERS: [&str; 4] = [
    "RUSTC_WRAPPER",
    "CMAKE_C_COMPILER_LAUNCHER",
    "CMAKE_CXX_COMPILER_LAUNCHER",
    "CMAKE_HIP_COMPILER_LAUNCHER",
];
/// Where a pinned build finds the shell and the basic utilities.
const SYSTEM_PATH: [&str; 2] = ["/usr/bin", "/bin"];

/// The caller's variables whose names match one of `patterns`.
pub(super) fn passed(patterns: &[impl AsRef<str>]) -> Environment {
    let variables =
        std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
    variables
        .filter(|(name, _)| patterns.iter().any(|pattern| fits(pattern.as_ref(), name)))
        .collect()
}

/// A recipe's toolchain, pinned or the host's.
pub(super) struct Tools {
    pub pin: Option<Pin>,
    pub installed: Option<Installed>,
    path: Vec<PathBuf>,
    /// The same for every tree; a workshop adds the rest.
    pub environment: Environment,
    pub identity: Identity,
}

impl Tools {
    pub fn prepare(recipe: &Recipe, pin: Option<Pin>, context: &Context) -> Result<Self> {
        let installed = pin.as_ref().map(|pin| pin.install(context)).transpose()?;
        let mut path = installed.as_ref().map_or(Ok(Vec::new()), Installed::path)?;
        if installed.is_none() || recipe.pass_env.iter().any(|name| name == "PATH") {
            path.extend(callers_path());
        } else {
            path.extend(SYSTEM_PATH.map(PathBuf::from));
        }
        let mut tools = Self {
            pin,
            installed,
            path,
            environment: passed(ALWAYS_PASSED),
            identity: Identity::default(),
        };
        tools.set_basics(recipe, context)?;
        tools.environment.extend(passed(&recipe.pass_env));
        tools.set(
            "PATH",
            std::env::join_paths(&tools.path)
                .context(|| "the cache's path cannot be part of PATH")?,
        );
        tools.identity = Identity::of(&tools, recipe, &context.cache);
        Ok(tools)
    }

    fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.environment.insert(name.to_owned(), value.into());
    }

    fn set_basics(&mut self, recipe: &Recipe, context: &Context) -> Result<()> {
        match &self.installed {
            Some(installed) => self.environment.extend(
                installed
                    .variables
                    .iter()
                    .map(|(name, value)| (name.clone(), value.into())),
            ),
            None => {
                self.environment.extend(passed(&["RUSTUP_TOOLCHAIN"]));
                self.environment
                    .extend(rustup_home().map(|home| ("RUSTUP_HOME".into(), home.into())));
            }
        }
        // Cargo compiles build scripts for the host, and learns the target's compiler separately.
        let platform = if recipe.kind == Kind::Cargo {
            Platform::host()
        } else {
            recipe.platform()
        };
        for (name, program) in self.gnu_tools(&platform) {
            self.set(name, program);
        }
        self.set("HOME", context.cache.folder("toolchains/home")?);
        self.set("SOURCE_DATE_EPOCH", recipe.epoch().to_string());
        self.set("TZ", "UTC");
        self.set("LC_ALL", "C");
        self.set("PYTHONDONTWRITEBYTECODE", "1");
        Ok(())
    }

    /// `CC`, `CXX` and `AR`, if the pin has gcc for `platform`. `CXX` is named even where the pin
    /// lacks it, since failing is better than falling back to the host's.
    pub fn gnu_tools(&self, platform: &Platform) -> Vec<(&'static str, PathBuf)> {
        let Some(installed) = &self.installed else {
            return Vec::new();
        };
        let program = |name| {
            installed
                .prefix
                .join("bin")
                .join(format!("{}-{name}", platform.gnu_prefix()))
        };
        match program("gcc").is_file() {
            true => vec![
                ("CC", program("gcc")),
                ("CXX", program("g++")),
                ("AR", program("ar")),
            ],
            false => Vec::new(),
        }
    }

    pub fn variables(&self) -> Variables {
        let prefix = self
            .installed
            .as_ref()
            .map(|installed| installed.prefix.display());
        Variables::default().with_optional("prefix", prefix, "list `packages` under [toolchain]")
    }

    /// Looks in the toolchain, then in the caller's `PATH`.
    pub fn find_anywhere(&self, program: &str) -> Option<PathBuf> {
        find_program(program, &self.path).or_else(|| find_program(program, &callers_path()))
    }
}

/// The variables that route compilers through sccache, if the caller uses it.
pub(super) fn sccache() -> Option<Environment> {
    let is_sccache = |value: &OsString| {
        Path::new(value)
            .file_stem()
            .is_some_and(|stem| stem == "sccache")
    };
    let named = passed(&LAUNCHERS).into_values().find(is_sccache)?;
    let program = find_program(named.to_str()?, &callers_path())?;
    let mut variables = passed(&["SCCACHE_*"]);
    // The build's HOME is not the user's, where sccache would look.
    for (name, folder) in [
        ("XDG_CACHE_HOME", dirs::cache_dir()),
        ("XDG_CONFIG_HOME", dirs::config_dir()),
    ] {
        variables.extend(folder.map(|folder| (name.to_owned(), folder.into())));
    }
    variables.extend(LAUNCHERS.map(|name| (name.to_owned(), program.clone().into())));
    Some(variables)
}

/// The folder that `variable` names, or else `usual` in the user's home.
pub(super) fn tool_home(variable: &str, usual: &str) -> Option<PathBuf> {
    std::env::var_os(variable)
        .map(PathBuf::from)
        .or_else(|| Some(dirs::home_dir()?.join(usual)))
}

pub(super) fn rustup_home() -> Option<PathBuf> {
    tool_home("RUSTUP_HOME", ".rustup")
}

/// The first line that a program prints, if it runs and succeeds.
pub(super) fn first_line(command: &mut Command) -> Option<String> {
    let output = command
        .stdin(Stdio::null())
        .output()
        .ok()
        .filter(|output| output.status.success())?;
    String::from_utf8_lossy(&output.stdout)
        .lines()
        .next()
        .map(str::to_owned)
}

fn callers_path() -> Vec<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect()
}

pub(super) fn find_program(program: &str, path: &[PathBuf]) -> Option<PathBuf> {
    let file = format!("{program}{}", std::env::consts::EXE_SUFFIX);
    path.iter()
        .map(|folder| folder.join(&file))
        .find(|candidate| candidate.is_file())
}
