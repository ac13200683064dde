//! `patches/manifest.lock`: what every input was, and the trees that they gave.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::digest::{ObjectId, Sha256, TreeId};
use crate::disk::{Touch, excerpt};
use crate::manifest::Os;
use crate::source::{Origin, Source};
use crate::toml_file::TomlFile;
use crate::toolchain::Pins;
use crate::{Error, Result};

pub const PATH: &str = "patches/manifest.lock";
const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lock {
    format: u32,
    /// The digest of each patch file.
    #[serde(default)]
    pub patches: BTreeMap<String, Sha256>,
    #[serde(rename = "release")]
    pub releases: Vec<LockedRelease>,
    #[serde(default, skip_serializing_if = "Pins::is_empty")]
    pub toolchain: Pins,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LockedRelease {
    pub name: String,
    pub base: Pin,
    #[serde(default, rename = "layer", skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<Pin>,
    #[serde(rename = "result")]
    pub results: Vec<LockedResult>,
}

/// A base or a layer, made exact.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    pub commit: Option<ObjectId>,
    /// Of the archive.
    pub sha256: Option<Sha256>,
    /// Of a layer's patches, in order.
    pub series: Option<Sha256>,
    /// The base itself, or the tree after the layer.
    pub tree: TreeId,
    pub source: Source,
}

/// What the default selection gives on some systems.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LockedResult {
    pub os: Vec<Os>,
    /// A digest of which patch files are applied, in what order and with what options.
    pub selection: Sha256,
    pub tree: TreeId,
    /// Ties `tree` to `files`, which a merge of two locks could otherwise mix.
    seal: Sha256,
    /// The files that layers and patches touch, one [`Touch`] a line.
    files: String,
}

impl Lock {
    pub fn new(
        patches: BTreeMap<String, Sha256>,
        releases: Vec<LockedRelease>,
        toolchain: Pins,
    ) -> Self {
        Self {
            format: FORMAT,
            patches,
            releases,
            toolchain,
        }
    }

    pub fn parse(file: &TomlFile) -> Result<Self> {
        let hint = "after a merge, take the lock of the side that moved a pin, or either if none did, and run `lfpatch lock`";
        let lock: Self = file.parse().map_err(|error| error.hint(hint))?;
        match lock.format {
            FORMAT => Ok(lock),
            other => Err(file.error_at(
                None,
                format!("this lfpatch reads format {FORMAT}, not {other}"),
            )),
        }
    }

    pub fn text(&self) -> Result<String> {
        Ok(format!(
            "# Written by lfpatch. Commit it, and do not edit it.\n{}",
            toml::to_string(self)?
        ))
    }

    pub fn release(&self, name: &str) -> Option<&LockedRelease> {
        self.releases.iter().find(|release| release.name == name)
    }
}

impl Pin {
    /// How a release names it to others: exactly, but with no folder of this machine and no secret.
    pub fn public_name(&self) -> String {
        let (Origin::Folder(place) | Origin::Archive(place) | Origin::Git { url: place, .. }) =
            self.source.origin();
        let is_remote = place.find(':').is_some_and(|at| at > 1) && !place.starts_with("file:");
        let is_outside =
            place.starts_with(['/', '\\']) || place.contains(':') || place.contains("..");
        let mut name = match place.rsplit(['/', '\\']).find(|name| !name.is_empty()) {
            _ if is_remote => crate::http::redacted(place),
            Some(last) if is_outside => last.into(),
            _ => place.into(),
        };
        name.extend(self.source.rev.as_ref().map(|rev| format!("#{rev}")));
        let details = [
            self.commit.map(|commit| format!("commit {commit}")),
            self.sha256.map(|digest| format!("SHA-256 {digest}")),
            (self.source.subdir.as_ref()).map(|subdir| format!("folder {subdir}")),
        ];
        match Vec::from_iter(details.into_iter().flatten()).join(", ") {
            details if details.is_empty() => name,
            details => format!("{name} ({details})"),
        }
    }
}

impl LockedRelease {
    pub fn result(&self, os: Os) -> Option<&LockedResult> {
        self.results.iter().find(|result| result.os.contains(&os))
    }

    /// The tree that the set's own patches stand on.
    pub fn ground(&self) -> TreeId {
        self.layers.last().unwrap_or(&self.base).tree
    }

    /// The base's pin, then the layers'.
    pub fn pins(&self) -> impl Iterator<Item = &Pin> {
        std::iter::once(&self.base).chain(&self.layers)
    }
}

impl LockedResult {
    pub fn new(os: Vec<Os>, selection: Sha256, tree: TreeId, touches: &[Touch]) -> Self {
        let files: String = touches.iter().map(|touch| format!("{touch}\n")).collect();
        Self {
            os,
            selection,
            tree,
            seal: seal(tree, &files),
            files,
        }
    }

    pub fn touches(&self) -> Result<Vec<Touch>> {
        if self.seal != seal(self.tree, &self.files) {
            return Err(stale(&[
                "it was edited or merged, and its files do not belong to its tree".into(),
            ]));
        }
        self.files.lines().map(str::parse).collect()
    }
}

fn seal(tree: TreeId, files: &str) -> Sha256 {
    Sha256::of(
        files
            .lines()
            .fold(tree.to_string(), |text, line| text + line),
    )
}

/// The refusal of a lock that no longer describes the set.
pub fn stale(changes: &[String]) -> Error {
    let error = match changes {
        [only] => Error::invalid(format!("the lock is stale: {only}")),
        _ => Error::invalid("the lock is stale").with_detail(excerpt(changes)),
    };
    error.hint("if that is intended, run `lfpatch lock`; while developing, --unlocked uses the files as they are")
}
