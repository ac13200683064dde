//! Makes cargo forget the packages whose inputs changed in a way that it cannot see.
//!
//! cargo follows edits to the Rust files of a path package. It misses a file that was added, removed
//! or linked elsewhere, what a macro or a build script reads without saying so, what an earlier
//! script left in `OUT_DIR`, and any change to a vendored crate.

use std::collections::{BTreeMap, BTreeSet};

use bstr::ByteSlice;
use toml::Table;
use walkdir::WalkDir;

use crate::build::workshop::{Workshop, layout};
use crate::digest::Sha256;
use crate::tree::{Tree, path};
use crate::{Result, files};

/// In the target folder: each package's name, and a digest of the inputs that cargo is blind to.
const STAMPS: &str = "lfpatch-packages.json";
/// As in `TRIPLE/PROFILE/build/PACKAGE`.
const DEEPEST: usize = 4;

struct Package<'a> {
    name: String,
    /// The path of its build script.
    script: Option<Vec<u8>>,
    /// Its folder, if it is a copy of a registry's crate.
    vendored: Option<&'a Tree>,
}

pub(super) fn forget(workshop: &Workshop) -> Result<()> {
    let packages = packages(&workshop.files)?;
    let own = unseen_inputs(workshop, &packages)?;
    let mut stamps = BTreeMap::<&str, String>::new();
    for package in &packages {
        *stamps.entry(&package.name).or_default() += &match package.vendored {
            Some(folder) => folder.id()?.to_string(),
            None => own.to_string(),
        };
    }
    let record = workshop.out.join(STAMPS);
    match files::load::<BTreeMap<String, String>>(&record) {
        Ok(Some(earlier)) => {
            let changed = earlier
                .iter()
                .filter(|(name, stamp)| stamps.get(name.as_str()) != Some(stamp))
                .map(|(name, _)| name);
            // What a script wrote among the sources has just been undone.
            let undone = packages
                .iter()
                .filter(|package| {
                    workshop.was_tidied && package.script.is_some() && package.vendored.is_none()
                })
                .map(|package| &package.name);
            remove_builds(
                workshop,
                &changed.chain(undone).map(|name| &**name).collect(),
            )?;
        }
        _ => files::remove(&workshop.out)?,
    }
    files::write_if_changed(&record, serde_json::to_vec(&stamps)?).map(drop)
}

fn packages(tree: &Tree) -> Result<Vec<Package<'_>>> {
    let mut packages = Vec::new();
    for (manifest, file) in tree.files() {
        let folder = path::parents(&manifest).next_back().unwrap_or_default();
        if manifest != path::join(folder, b"Cargo.toml") {
            continue;
        }
        // A tree may hold broken manifests, as templates or for its tests.
        let table: Table = toml::from_slice(&file.blob.bytes()?).unwrap_or_default();
        let field = |key| table.get("package")?.get(key)?.as_str();
        let Some(name) = field("name") else { continue };
        let script = field("build").unwrap_or("build.rs").as_bytes();
        let script = path::normalize(&path::join(folder, script)).ok();
        packages.push(Package {
            name: name.to_owned(),
            script: script.filter(|it| tree.get(it).is_some()).map(Vec::from),
            vendored: tree
                .folder(folder)
                .filter(|it| !folder.is_empty() && it.get(".cargo-checksum.json").is_some()),
        });
    }
    Ok(packages)
}

/// Covers the recipe's variables, and all of the tree but the text of ordinary Rust files.
fn unseen_inputs(workshop: &Workshop, packages: &[Package]) -> Result<Sha256> {
    let scripts: BTreeSet<_> = packages.iter().flat_map(|it| &it.script).collect();
    let mut inputs = format!("{:?} {}", workshop.recipe_env(), layout(&workshop.files)?);
    for (path, file) in workshop.files.files() {
        // A script's modules are in a folder such as `build/`, as a rule.
        let in_script = scripts.contains(&*path) || path.split_str("/").any(|it| it == b"build");
        if in_script || !path.ends_with(b".rs") {
            inputs += &file.blob.id()?.to_string();
        }
    }
    Ok(Sha256::of(inputs))
}

/// Removes the packages' fingerprints and their scripts' output. Unlike `cargo clean --package`,
/// this covers every profile and target, and packages that the tree no longer has.
fn remove_builds(workshop: &Workshop, names: &BTreeSet<&str>) -> Result<()> {
    if names.is_empty() {
        return Ok(());
    }
    let mut doomed = Vec::new();
    for entry in WalkDir::new(&workshop.out).min_depth(3).max_depth(DEEPEST) {
        let entry = entry?;
        let (name, parent) = (entry.file_name().to_string_lossy(), entry.path().parent());
        // cargo names these `PACKAGE-HASH`, or in its newer layout `PACKAGE/HASH`.
        let package = match name.rsplit_once('-') {
            Some((package, hash)) if hash.len() == 16 && hex::decode(hash).is_ok() => package,
            _ => &name,
        };
        if names.contains(package)
            && parent.is_some_and(|it| it.ends_with(".fingerprint") || it.ends_with("build"))
        {
            doomed.push(entry.into_path());
        }
    }
    doomed.iter().try_for_each(|path| files::remove(path))
}
