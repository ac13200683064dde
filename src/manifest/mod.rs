//! `patches/manifest.toml`: what a set is made of. The comments here are the JSON schema's text.

pub mod edit;
mod patch;
mod range;
mod validate;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::source::Source;
use crate::switch::{Switch, Tolerance};
use crate::toml_file::TomlFile;
use crate::{Error, Result};
pub use patch::{Os, Patch, PatchType, Retirement, Variant};
pub use range::{Releases, natural_order};
pub use validate::{Fault, Key, check_release_name};

/// The folder of the manifest, the lock and the patches, from the set's root.
pub const FOLDER: &str = "patches";
pub const PATH: &str = "patches/manifest.toml";

/// An lfpatch patch set.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Manifest {
    /// The version of this format: 1.
    pub format: u32,
    pub name: String,
    pub version: String,
    /// New patches are numbered after this id. It is written when the patch with the highest is removed.
    pub ids_after: Option<String>,
    /// The environment variable that, set to 0, turns off every switch left unset.
    pub master_switch: Option<String>,
    /// Globs of the upstream files that `impact` reports on, the riskiest first.
    #[serde(default)]
    pub watch: Vec<String>,
    /// Globs, from the set's root, of the project's own sources that use upstream's API.
    #[serde(default)]
    pub sources: Vec<String>,
    /// Oldest first; the last is the default.
    #[serde(rename = "release")]
    pub releases: Vec<Release>,
    /// Applied in the order written.
    #[serde(default, rename = "patch")]
    pub patches: Vec<Patch>,
    #[serde(default, rename = "switch")]
    pub switches: Vec<Switch>,
    /// Names of switches that no longer exist, each with the reason.
    #[serde(default)]
    pub removed_switches: BTreeMap<String, String>,
    /// Environment variables that patches read, and that are not switches.
    #[serde(default)]
    pub other_variables: Vec<String>,
    /// How far patches may move the logits, for each model that gates run.
    #[serde(default)]
    pub tolerance: Tolerance,
    /// Other files that repeat the default release's pin.
    #[serde(default, rename = "pin-file")]
    pub pin_files: Vec<PinFile>,
}

/// A base, and other people's patch sets on top of it.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Release {
    pub name: String,
    pub base: Source,
    #[serde(default)]
    pub layers: Vec<Source>,
    /// Upstream's build number, for recipes and pin files.
    pub number: Option<u64>,
    /// Upstream's commit, where the base is not a git commit, for recipes and pin files.
    pub commit: Option<String>,
    /// Why a git pin moved backward, or to a diverged commit.
    pub pin_reason: Option<String>,
}

/// A file that `rebase` keeps in step with the pin. It has either `text` or `template`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PinFile {
    /// From the set's root.
    pub path: String,
    /// The words around the pin in that file, such as `GIT_TAG {commit}`.
    pub text: Option<String>,
    /// A file with such placeholders, from which the whole file is generated.
    pub template: Option<String>,
}

impl Manifest {
    pub fn parse(file: &TomlFile) -> Result<Self> {
        let mut manifest: Self = file.parse()?;
        validate::manifest(&manifest).map_err(|fault| fault.into_error(file))?;
        manifest.patches.iter_mut().for_each(Patch::normalize);
        Ok(manifest)
    }

    /// The release with this name, or else the default one.
    pub fn release(&self, name: Option<&str>) -> Result<&Release> {
        let found = self
            .releases
            .iter()
            .rfind(|release| name.is_none_or(|name| release.name == name));
        found.ok_or_else(|| {
            Error::invalid(format!(
                "there is no release `{}`",
                name.unwrap_or_default()
            ))
            .hint(format!(
                "the releases are {}",
                self.release_names().join(", ")
            ))
        })
    }

    pub fn release_names(&self) -> Vec<&str> {
        self.releases.iter().map(|release| &*release.name).collect()
    }

    /// The patch with this id or, failing that, the only one with this name.
    pub fn patch(&self, id: &str) -> Result<&Patch> {
        let mut named = self
            .patches
            .iter()
            .filter(|patch| patch.name.as_deref() == Some(id));
        let found = self
            .patches
            .iter()
            .find(|patch| patch.id == id)
            .or_else(|| named.next().filter(|_| named.next().is_none()));
        found.ok_or_else(|| {
            Error::invalid(format!("there is no patch `{id}`")).hint("`lfpatch list` shows the ids")
        })
    }

    /// The ids that a new patch's must come after.
    pub fn spent_ids(&self) -> impl Iterator<Item = &str> {
        let ids = self.patches.iter().map(|patch| &*patch.id);
        ids.chain(self.ids_after.as_deref())
    }

    /// The switches that belong to a patch.
    pub fn switches_of<'a>(&'a self, id: &'a str) -> impl Iterator<Item = &'a Switch> {
        self.switches
            .iter()
            .filter(move |switch| switch.patch.as_deref() == Some(id))
    }

    /// Every variant of every patch.
    pub fn variants(&self) -> impl Iterator<Item = (&Patch, &Variant)> {
        self.patches
            .iter()
            .flat_map(|patch| patch.variants.iter().map(move |variant| (patch, variant)))
    }
}

/// The highest of those `ids` that are numbers, as a number and as it is spelt.
pub fn highest_id<'a>(ids: impl IntoIterator<Item = &'a str>) -> Option<(u32, &'a str)> {
    let numbers = ids
        .into_iter()
        .filter_map(|id| Some((id.parse().ok()?, id)));
    numbers.max_by_key(|(number, id)| (*number, id.len()))
}

/// A value, or a list of them.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(transparent)]
pub struct OneOrMany<T>(pub Vec<T>);

impl<T> Default for OneOrMany<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> std::ops::Deref for OneOrMany<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<'de, T: serde::de::DeserializeOwned> Deserialize<'de> for OneOrMany<T> {
    /// Not an untagged enum, whose errors would not say which values are allowed.
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let values = match toml::Value::deserialize(deserializer)? {
            toml::Value::Array(values) => values,
            value => vec![value],
        };
        let values: Result<_, toml::de::Error> =
            values.into_iter().map(toml::Value::try_into).collect();
        values
            .map(Self)
            .map_err(|error| serde::de::Error::custom(error.message()))
    }
}

impl<T: JsonSchema> JsonSchema for OneOrMany<T> {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        format!("{}OrList", T::schema_name()).into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({ "anyOf": [generator.subschema_for::<T>(), generator.subschema_for::<Vec<T>>()] })
    }
}
