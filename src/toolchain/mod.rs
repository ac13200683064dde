//! Pinned toolchains: conda packages that `lock` solves and a build installs from the lock alone.

mod install;
mod solve;

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;

use rattler_conda_types::{Channel, ChannelConfig, Subdir};
use serde::{Deserialize, Serialize};

pub use install::Installed;

use crate::digest::Sha256;
use crate::recipe::Recipe;
use crate::{Context, Error, Result, ResultExt, files};

/// Names a mirror of conda-forge. The lock holds no address, so any mirror serves it.
pub const CHANNEL_VARIABLE: &str = "LFPATCH_CONDA_CHANNEL";
/// Not the machine's own platform, so that a lock does not depend on who wrote it.
const DEFAULT_HOST: &str = "linux-64";

/// The lock's `toolchain` section.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Pins(Vec<Pin>);

/// The solution of one list of packages, for one kind of build machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    pub host: String,
    pub specs: BTreeSet<String>,
    #[serde(with = "package_table")]
    pub packages: Vec<Package>,
}

/// One file of the channel.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Package {
    pub subdir: String,
    pub file: String,
    pub sha256: Sha256,
}

impl Pins {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn find(&self, host: &str, specs: &BTreeSet<String>) -> Option<&Pin> {
        self.0
            .iter()
            .find(|pin| pin.host == host && pin.specs == *specs)
    }

    /// What this machine builds `recipe` with, or `None` if the recipe uses the host's tools.
    pub fn for_recipe(&self, recipe: &Recipe) -> Result<Option<Pin>> {
        if recipe.toolchain.packages.is_empty() {
            return Ok(None);
        }
        let (host, target) = (this_host()?, &recipe.target);
        let missing = || {
            let error = Error::invalid(format!(
                "the lock pins no toolchain on {host} for `{target}` ({})",
                recipe.toolchain.packages.join(", ")
            ));
            match hosts(recipe).contains(&host.as_str()) {
                true => error.hint("run `lfpatch lock`, or pass --unlocked"),
                false => error.hint(format!("add \"{host}\" to `hosts` under [toolchain] and run `lfpatch lock`, or pass --unlocked")),
            }
        };
        self.find(host.as_str(), &specs(recipe))
            .cloned()
            .map(Some)
            .ok_or_else(missing)
    }

    /// Like [`Self::for_recipe`], but solves what the lock lacks, and remembers that in the cache.
    pub fn for_recipe_unlocked(&self, recipe: &Recipe, context: &Context) -> Result<Option<Pin>> {
        if let Ok(pin) = self.for_recipe(recipe) {
            return Ok(pin);
        }
        let (host, specs) = (this_host()?, specs(recipe));
        let key = Sha256::of(serde_json::to_vec(&(host.as_str(), &specs))?);
        let path = context
            .cache
            .folder("toolchains")?
            .join(format!("{}.json", key.short()));
        if let Ok(Some(pin)) = files::load(&path) {
            return Ok(Some(pin));
        }
        let pin = solve::solve(host.as_str(), specs, context)?;
        files::write_if_changed(&path, serde_json::to_vec(&pin)?)?;
        Ok(Some(pin))
    }
}

/// The pins that `lock` records for the set at `root`: `old`, completed for the recipes as they
/// are now, or solved afresh with `update`.
pub fn refresh(root: &Path, old: &Pins, update: bool, context: &Context) -> Result<Pins> {
    let recipes = Recipe::all(root)?;
    let pinned = recipes
        .iter()
        .filter(|recipe| !recipe.toolchain.packages.is_empty());
    let wanted: BTreeSet<_> = pinned
        .flat_map(|recipe| hosts(recipe).into_iter().map(|host| (host, specs(recipe))))
        .collect();
    let pin = |(host, specs)| match old.find(host, &specs) {
        Some(pin) if !update => Ok(pin.clone()),
        _ => solve::solve(host, specs, context),
    };
    Ok(Pins(wanted.into_iter().map(pin).collect::<Result<_>>()?))
}

impl Pin {
    /// Names the exact files, whatever specs led to them.
    pub fn id(&self) -> Sha256 {
        Sha256::of(
            self.packages
                .iter()
                .map(|package| format!("{package} {}\n", package.sha256))
                .collect::<String>(),
        )
    }
}

fn specs(recipe: &Recipe) -> BTreeSet<String> {
    recipe.toolchain.packages.iter().cloned().collect()
}

fn hosts(recipe: &Recipe) -> Vec<&str> {
    match recipe.toolchain.hosts.as_slice() {
        [] => vec![DEFAULT_HOST],
        hosts => hosts.iter().map(String::as_str).collect(),
    }
}

fn this_host() -> Result<Subdir> {
    Subdir::current()
        .ok_or_else(|| Error::invalid("conda has no packages for this kind of machine"))
}

fn channel() -> Result<Channel> {
    let name = std::env::var(CHANNEL_VARIABLE)
        .ok()
        .filter(|name| !name.is_empty());
    let config = ChannelConfig::default_with_root_dir("/".into());
    Channel::from_str(name.as_deref().unwrap_or("conda-forge"), &config)
        .context(|| format!("{CHANNEL_VARIABLE} is not a channel"))
}

/// rattler is asynchronous, and nothing else here is.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .build()?
        .block_on(work)
}

impl fmt::Display for Package {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.subdir, self.file)
    }
}

/// In the lock, packages are a table from `subdir/file` to SHA-256, which diffs line by line.
mod package_table {
    use std::collections::BTreeMap;

    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    use super::{Package, Sha256};

    pub fn serialize<S: Serializer>(
        packages: &[Package],
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_map(
            packages
                .iter()
                .map(|package| (package.to_string(), package.sha256)),
        )
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Vec<Package>, D::Error> {
        let plain = |name: &str| !name.starts_with('.') && !name.contains(['/', '\\', ':']);
        let package = |(path, sha256): (String, Sha256)| match path.split_once('/') {
            Some((subdir, file)) if plain(subdir) && plain(file) => Ok(Package {
                subdir: subdir.into(),
                file: file.into(),
                sha256,
            }),
            _ => Err(D::Error::custom(format!("`{path}` is not `subdir/file`"))),
        };
        let mut packages = BTreeMap::deserialize(deserializer)?
            .into_iter()
            .map(package)
            .collect::<Result<Vec<_>, _>>()?;
        packages.sort();
        Ok(packages)
    }
}
