//! What describes an archive to other tools: in-toto provenance and a CycloneDX SBOM. Neither
//! holds a time or a machine's name, so both are as reproducible as the archive.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::Origin;
use super::patches::pins;
use crate::Result;
use crate::build::{Artifact, Built, Component};
use crate::manifest::PatchType;
use crate::selection::{Selected, Selection};
use crate::set::Set;

pub(super) struct Release<'a> {
    pub set: &'a Set,
    pub selection: &'a Selection<'a>,
    pub built: &'a Built,
    pub origin: &'a Origin,
    pub archive: &'a Artifact,
}

impl Release<'_> {
    /// An in-toto statement whose predicate is SLSA provenance 1.
    pub fn provenance(&self) -> Result<Value> {
        let origin = self.origin;
        let mut inputs = Vec::new();
        for pin in pins(self.set, self.selection)? {
            let mut digest = json!({ "gitTree": pin.tree });
            if let Some(commit) = pin.commit {
                digest["gitCommit"] = json!(commit);
            }
            inputs.push(json!({ "name": pin.public_name(), "digest": digest }));
        }
        for selected in &self.selection.patches {
            inputs.push(json!({ "name": format!("patches/{}", selected.variant.file), "digest": { "sha256": self.set.patch_digest(selected.variant)? } }));
        }
        inputs.push(json!({ "name": "patched tree", "digest": { "gitTree": origin.tree } }));
        let packages = self.built.toolchain.iter().flat_map(|pin| &pin.packages);
        inputs.extend(packages.map(|package| json!({ "name": package.to_string(), "digest": { "sha256": package.sha256 } })));
        Ok(json!({
            "_type": "https://in-toto.io/Statement/v1",
            "subject": [{ "name": self.archive.path.file_name().unwrap_or_default().to_string_lossy(), "digest": { "sha256": self.archive.sha256 } }],
            "predicateType": "https://slsa.dev/provenance/v1",
            "predicate": {
                "buildDefinition": {
                    "buildType": "urn:lfpatch:package:1",
                    "externalParameters": { "set": origin.name, "version": origin.version, "target": origin.target, "selection": origin.selection },
                    "internalParameters": { "tools": origin.tools },
                    "resolvedDependencies": inputs,
                },
                "runDetails": { "builder": { "id": "urn:lfpatch", "version": { "lfpatch": origin.lfpatch } } },
            },
        }))
    }

    /// A CycloneDX 1.6 bill of materials, with the base as ancestor and the patches as pedigree.
    pub fn sbom(&self) -> Result<Value> {
        let origin = self.origin;
        let ancestors: Vec<_> = pins(self.set, self.selection)?.iter().map(|pin| json!({ "type": "application", "name": pin.public_name(), "version": self.selection.release.name })).collect();
        let patches = self
            .selection
            .patches
            .iter()
            .map(|selected| self.patch(selected))
            .collect::<Result<Vec<_>>>()?;
        let mut tools =
            vec![json!({ "type": "application", "name": "lfpatch", "version": origin.lfpatch })];
        for package in self.built.toolchain.iter().flat_map(|pin| &pin.packages) {
            let id = package.identifier()?.identifier;
            tools.push(json!({ "type": "application", "name": id.name, "version": id.version, "hashes": [{ "alg": "SHA-256", "content": package.sha256 }] }));
        }
        Ok(json!({
            "bomFormat": "CycloneDX",
            "specVersion": "1.6",
            "version": 1,
            "metadata": {
                "tools": { "components": tools },
                "component": {
                    "type": "application",
                    "name": origin.name,
                    "version": origin.version,
                    "hashes": [{ "alg": "SHA-256", "content": self.archive.sha256 }],
                    "pedigree": { "ancestors": ancestors, "patches": patches },
                    "properties": [{ "name": "lfpatch:target", "value": origin.target }, { "name": "lfpatch:tree", "value": origin.tree }],
                },
            },
            "components": self.built.record.components.iter().map(library).collect::<Vec<_>>(),
        }))
    }

    fn patch(&self, Selected { patch, variant, .. }: &Selected) -> Result<Value> {
        let mends = patch
            .types
            .iter()
            .any(|kind| matches!(kind, PatchType::Fix | PatchType::Guard));
        let diff = STANDARD.encode(self.set.patch_text(&variant.file)?.bytes());
        Ok(json!({
            "type": "unofficial",
            "diff": { "text": { "contentType": "text/x-diff", "encoding": "base64", "content": diff } },
            "resolves": [{
                "type": if mends { "defect" } else { "enhancement" },
                "id": patch.id,
                "name": patch.name.as_ref().unwrap_or(&variant.file),
                "description": patch.summary.as_deref().unwrap_or_default(),
            }],
        }))
    }
}

fn library(
    Component {
        name,
        version,
        license,
    }: &Component,
) -> Value {
    // Older crates separate alternatives with a slash, which SPDX does not allow.
    let expression = |license: &String| {
        license
            .split('/')
            .map(str::trim)
            .collect::<Vec<_>>()
            .join(" OR ")
    };
    let licenses: Vec<_> = license
        .iter()
        .map(|license| json!({ "expression": expression(license) }))
        .collect();
    let purl = format!("pkg:cargo/{name}@{}", version.replace('+', "%2B"));
    json!({ "type": "library", "name": name, "version": version, "purl": purl, "licenses": licenses })
}
