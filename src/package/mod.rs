//! Releases: archives that are the same bytes whoever makes them, and what describes them.

pub mod ci;
mod contents;
mod documents;
mod inspect;
mod patches;
mod verify;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use serde::{Deserialize, Serialize};

pub use verify::{Difference, Verdict, verify};

use self::contents::{Contents, Format};
use crate::build::{Artifact, Builder, Built};
use crate::digest::{Sha256, TreeId};
use crate::files;
use crate::git::Tracked;
use crate::manifest::Os;
use crate::recipe::{DEFAULT_EPOCH, Recipe};
use crate::selection::{Request, Selection};
use crate::set::Set;
use crate::{Error, Result, ResultExt};

/// The set's folder for releases.
pub const FOLDER: &str = "dist";
const SUMS: &str = "SHA256SUMS";
const ORIGIN: &str = "build-info.json";
const PROVENANCE: &str = ".intoto.json";
const SBOM: &str = ".cdx.json";
const SWITCHES: &str = "SWITCHES.md";
/// How the names of keys and backups end.
const NO_LICENSE: [&str; 8] = [".KEY", ".PEM", ".LIC", "~", ".BAK", ".OLD", ".ORIG", ".REJ"];

/// Makes a set's archives in `folder`.
pub struct Packager<'a> {
    pub builder: Builder<'a>,
    pub folder: PathBuf,
}

/// One target's archive, with its provenance and SBOM.
#[derive(Debug, Serialize)]
pub struct Packaged {
    pub artifacts: Vec<Artifact>,
    /// Why the archive's binaries were not run, if they were not.
    pub smoke_skipped: Option<String>,
}

/// The file in each archive that says how to make it again.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Origin {
    lfpatch: String,
    name: String,
    version: String,
    /// `None` for the archive of patches.
    target: Option<String>,
    selection: Request,
    tree: TreeId,
    tools: BTreeMap<String, String>,
    files: BTreeMap<String, Sha256>,
}

impl Origin {
    /// The tree that `set` gives for the archive's selection.
    fn tree_of(&self, set: &Set) -> Result<TreeId> {
        set.tree(&set.select(&self.selection)?)?.id()
    }

    /// Whether the set still gives its tree. The lock can say so without the release's base.
    fn is_current(&self, set: &Set) -> bool {
        let locked = || {
            let selection = set.select(&self.selection).ok()?;
            Some(set.locked_result(&selection).ok()??.1.tree)
        };
        locked().or_else(|| self.tree_of(set).ok()) == Some(self.tree)
    }
}

impl Packager<'_> {
    /// Builds, checks and packs one target.
    pub fn target(&self, recipe: &Recipe, request: &Request) -> Result<Packaged> {
        self.try_target(recipe, request)
            .context(|| format!("cannot package {}", recipe.target))
    }

    fn try_target(&self, recipe: &Recipe, request: &Request) -> Result<Packaged> {
        let set = self.builder.set;
        let selection = self.builder.select(recipe, locked(request)?)?;
        let built = self.builder.build(recipe, request)?;
        let mut contents = self.common_contents(&selection)?;
        add_build(&mut contents, recipe, &built)?;
        inspect::binaries(&contents, recipe, &self.builder)?;
        let origin = self.seal(&mut contents, request, &selection, built.tree, Some(&built))?;

        let stem = self.stem(&selection, recipe.platform().os(), &recipe.target);
        let format = if recipe.platform().os() == Os::Windows {
            Format::Zip
        } else {
            Format::TarGz
        };
        let bytes = contents.pack(format, &stem, recipe.epoch())?;
        let smoke_skipped = self.smoke_test(recipe, &built, format, &bytes, &stem)?;
        let archive = self.write(&format!("{stem}.{}", format.extension()), &bytes)?;
        let release = documents::Release {
            set,
            selection: &selection,
            built: &built,
            origin: &origin,
            archive: &archive,
        };
        let provenance = self.write(
            &format!("{stem}{PROVENANCE}"),
            &json_file(&release.provenance()?)?,
        )?;
        let sbom = self.write(&format!("{stem}{SBOM}"), &json_file(&release.sbom()?)?)?;
        Ok(Packaged {
            artifacts: vec![archive, provenance, sbom],
            smoke_skipped,
        })
    }

    /// The archive of patches for the requested system, or else for each whose patches differ.
    pub fn patches_of_each_system(&self, request: &Request) -> Result<Vec<Artifact>> {
        let set = self.builder.set;
        set.select(locked(request)?)?;
        let (mut archives, mut stems) = (Vec::new(), BTreeSet::new());
        for os in request.os.map_or(Os::ALL.into(), |os| vec![os]) {
            let request = request.on(os);
            // A patch that the request names may not be for every system.
            let Ok(selection) = set.select(&request) else {
                continue;
            };
            let stem = self.patches_stem(&request, &selection);
            if stems.insert(stem.clone()) {
                archives.push(self.pack_patches(&request, &selection, &stem)?);
            }
        }
        Ok(archives)
    }

    /// Packs the selected patches with a quilt `series`, for people without lfpatch.
    pub fn patches(&self, request: &Request) -> Result<Artifact> {
        let selection = self.builder.set.select(locked(request)?)?;
        self.pack_patches(request, &selection, &self.patches_stem(request, &selection))
    }

    /// A system with the same patches as Linux shares its archive.
    fn patches_stem(&self, request: &Request, selection: &Selection) -> String {
        let linux = self.builder.set.select(&request.on(Os::Linux));
        let os = selection.os;
        match linux.is_ok_and(|linux| linux.digest() == selection.digest()) {
            true => self.stem(selection, Os::Linux, "patches"),
            false => self.stem(selection, os, &format!("{os}-patches")),
        }
    }

    fn pack_patches(
        &self,
        request: &Request,
        selection: &Selection,
        stem: &str,
    ) -> Result<Artifact> {
        let set = self.builder.set;
        let tree = set.tree(selection)?.id()?;
        let mut contents = self.common_contents(selection)?;
        patches::add_series(&mut contents, set, selection, tree)?;
        self.seal(&mut contents, request, selection, tree, None)?;
        self.write(
            &format!("{stem}.tar.gz"),
            &contents.pack(Format::TarGz, stem, DEFAULT_EPOCH)?,
        )
    }

    /// Writes `SHA256SUMS` for every file of this version in the folder, whichever run made it.
    /// Archives that are damaged, or of another tree than the set gives now, are left out, and
    /// returned by name.
    pub fn sums(&self) -> Result<(Artifact, Vec<String>)> {
        let set = self.builder.set;
        let start = file_name(&[&set.manifest.name, &set.manifest.version, ""]);
        let mut names = BTreeSet::new();
        for entry in fs_err::read_dir(&self.folder)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            names.extend((name.starts_with(&start) && entry.path().is_file()).then_some(name));
        }
        let mut outdated = Vec::new();
        for name in names.clone() {
            let Some(stem) = name.strip_suffix(".tar.gz").or(name.strip_suffix(".zip")) else {
                continue;
            };
            let path = self.folder.join(&name);
            let is_damaged = || {
                names.contains(&format!("{stem}{PROVENANCE}"))
                    || name.ends_with("-patches.tar.gz")
                        && crate::archive::read(&path, &*set.context.progress).is_err()
            };
            let (is_this_version, is_sound) = match verify::read(&path, &set.context) {
                Ok((origin, mut found)) => {
                    found.remove(ORIGIN);
                    let is_this_version = origin.version == set.manifest.version;
                    (
                        is_this_version,
                        found == origin.files && origin.is_current(set),
                    )
                }
                Err(_) if is_damaged() => (true, false),
                // The maintainer's own addition to the release.
                Err(_) => continue,
            };
            if !is_this_version || !is_sound {
                names.remove(&name);
                for ending in [PROVENANCE, SBOM] {
                    names.remove(&format!("{stem}{ending}"));
                }
                outdated.extend(is_this_version.then_some(name));
            }
        }
        let mut lines = String::new();
        for name in names {
            lines += &format!("{}  {name}\n", Sha256::of_file(&self.folder.join(&name))?);
        }
        Ok((self.write(SUMS, lines.as_bytes())?, outdated))
    }

    fn common_contents(&self, selection: &Selection) -> Result<Contents> {
        let set = self.builder.set;
        let mut contents = Contents::default();
        // Unlike a tree, the set's folder holds whatever its maintainer left there.
        let tracked = Tracked::of(&set.context, &set.root, &set.root)?;
        for name in license_files(&set.root)? {
            if tracked.takes(name.as_encoded_bytes(), false)? {
                contents.add(name.to_string_lossy(), fs_err::read(set.root.join(&name))?);
            }
        }
        // A set that declares no switch may still describe its switches by hand.
        match files::optional(fs_err::read(set.root.join(SWITCHES)))? {
            Some(page) if set.manifest.switches.is_empty() => contents.add(SWITCHES, page),
            _ => contents.add(SWITCHES, crate::switch::reference::markdown(set)?),
        }
        contents.add("PATCHES.md", patches::list(set, selection)?);
        Ok(contents)
    }

    /// Adds the file that lists all the others.
    fn seal(
        &self,
        contents: &mut Contents,
        request: &Request,
        selection: &Selection,
        tree: TreeId,
        built: Option<&Built>,
    ) -> Result<Origin> {
        let manifest = &self.builder.set.manifest;
        let origin = Origin {
            lfpatch: env!("CARGO_PKG_VERSION").into(),
            name: manifest.name.clone(),
            version: manifest.version.clone(),
            target: built.map(|built| built.target.clone()),
            selection: Request {
                release: Some(selection.release.name.clone()),
                os: Some(selection.os),
                ..request.clone()
            },
            tree,
            tools: built
                .map(|built| built.record.tools.clone())
                .unwrap_or_default(),
            files: contents
                .files()
                .map(|(path, bytes)| (path.to_owned(), Sha256::of(bytes)))
                .collect(),
        };
        contents.add(ORIGIN, json_file(&origin)?);
        Ok(origin)
    }

    /// `NAME-VERSION[-RELEASE]-WHAT`, with the selection's name if it is not the release's default on `os`.
    fn stem(&self, selection: &Selection, os: Os, what: &str) -> String {
        let manifest = &self.builder.set.manifest;
        let default = self
            .builder
            .set
            .select(&Request::default_for(&selection.release.name, os));
        let usual = default.is_ok_and(|default| default.digest() == selection.digest());
        let middle = match usual {
            true => (manifest.releases.len() > 1).then(|| selection.release.name.clone()),
            false => Some(selection.name()),
        };
        let parts = [
            Some(manifest.name.as_str()),
            Some(&manifest.version),
            middle.as_deref(),
            Some(what),
        ];
        file_name(&parts.into_iter().flatten().collect::<Vec<_>>())
    }

    /// Runs the recipe's `smoke` commands on the archive as a user would unpack it, with no
    /// toolchain in sight. Returns why it could not, if it could not.
    fn smoke_test(
        &self,
        recipe: &Recipe,
        built: &Built,
        format: Format,
        archive: &[u8],
        stem: &str,
    ) -> Result<Option<String>> {
        if recipe.package.smoke.is_empty() {
            return Ok(Some(
                "the recipe has no `smoke` command under [package]".into(),
            ));
        }
        let folder = self.builder.scratch()?;
        format.unpack(archive, folder.path())?;
        let top = folder.path().join(stem);
        for words in &recipe.package.smoke {
            let name = built
                .binary(Some(&words[0]))?
                .file_name()
                .expect("an output has a name");
            let mut command = match built.command(&top.join("bin").join(name)) {
                Ok(command) => command,
                Err(error) => return Ok(Some(error.message().to_owned())),
            };
            command
                .args(&words[1..])
                .current_dir(&top)
                .env_clear()
                .env("PATH", "/usr/bin:/bin")
                .stdin(Stdio::null());
            let output = command
                .output()
                .context(|| format!("cannot start {} for the smoke test", words[0]))?;
            if !output.status.success() {
                let shown =
                    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
                return Err(Error::failed(format!(
                    "the smoke test `{}` ended with {}",
                    words.join(" "),
                    output.status
                ))
                .with_detail(shown));
            }
        }
        Ok(None)
    }

    fn write(&self, name: &str, bytes: &[u8]) -> Result<Artifact> {
        let path = self.folder.join(name);
        files::write_if_changed(&path, bytes)?;
        Ok(Artifact {
            path,
            sha256: Sha256::of(bytes),
        })
    }
}

/// Adds the binaries, and the licences of the tree and of the crates compiled into them.
fn add_build(contents: &mut Contents, recipe: &Recipe, built: &Built) -> Result<()> {
    for (output, artifact) in built.record.outputs.iter().zip(&built.artifacts) {
        let bytes = fs_err::read(&artifact.path)?;
        if Sha256::of(&bytes) != output.sha256 {
            return Err(Error::failed(format!(
                "{} changed after it was built",
                artifact.path.display()
            ))
            .hint("run `lfpatch clean`"));
        }
        contents.add(format!("{}{}", contents::BIN, output.name), bytes);
    }
    let at_top = license_files(&built.source)?
        .into_iter()
        .map(|name| name.to_string_lossy().into_owned())
        .filter(|name| !built.strays.contains(name));
    for name in at_top.chain(recipe.package.licenses.iter().cloned()) {
        if built.strays.contains(&name)
            || !Path::new(&name)
                .components()
                .all(|part| matches!(part, std::path::Component::Normal(_)))
        {
            return Err(Error::invalid(format!(
                "the licence `{name}` is not a plain path inside the tree"
            )));
        }
        contents.add(
            format!("licenses/{name}"),
            fs_err::read(built.source.join(&name))?,
        );
    }
    for component in &built.record.components {
        let folder = format!("{}-{}", component.name, component.version);
        for name in license_files(&built.licenses.join(&folder))? {
            contents.add(
                format!("licenses/{folder}/{}", name.display()),
                fs_err::read(built.licenses.join(&folder).join(&name))?,
            );
        }
    }
    Ok(())
}

/// The names of the licence files at the top of `folder`.
pub(crate) fn license_files(folder: &Path) -> Result<Vec<OsString>> {
    let mut names = Vec::new();
    for entry in files::optional(fs_err::read_dir(folder))?
        .into_iter()
        .flatten()
    {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_uppercase();
        if [
            "LICENSE",
            "LICENCE",
            "UNLICENSE",
            "COPYING",
            "COPYRIGHT",
            "NOTICE",
        ]
        .iter()
        .any(|start| name.starts_with(start))
            && !NO_LICENSE.iter().any(|end| name.ends_with(end))
            && entry.path().is_file()
        {
            names.push(entry.file_name());
        }
    }
    Ok(names)
}

/// Refuses a release whose tag is not the manifest's version, with or without a `v`. With no
/// `tag` given, the version tags on the checked-out commit are held to that.
pub fn check_tag(set: &Set, tag: Option<&str>) -> Result<()> {
    let is_version = |tag: &String| {
        tag.strip_prefix('v')
            .unwrap_or(tag)
            .starts_with(|first: char| first.is_ascii_digit())
    };
    let tags = match tag {
        Some(tag) => vec![tag.to_owned()],
        None => crate::git::tags_at_head(&set.root)?
            .into_iter()
            .filter(is_version)
            .collect(),
    };
    let version = &set.manifest.version;
    if tags.is_empty()
        || tags
            .iter()
            .any(|tag| tag == version || tag.strip_prefix('v') == Some(version))
    {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the tag {} is not the manifest's version, {version}",
        tags.join(", ")
    ))
    .hint(format!("tag the release v{version}, or change `version`")))
}

fn locked(request: &Request) -> Result<&Request> {
    match request.unlocked {
        true => Err(
            Error::invalid("a package is only made from what the lock records")
                .hint("run `lfpatch lock`, and leave out --unlocked"),
        ),
        false => Ok(request),
    }
}

/// Joins `parts` into a name that every file system, shell and `sha256sum` takes as it is.
fn file_name(parts: &[&str]) -> String {
    let name = parts.join("-");
    let plain = |(index, letter): (usize, char)| {
        letter.is_alphanumeric() || (index > 0 && "._+-".contains(letter))
    };
    name.char_indices()
        .map(|found| if plain(found) { found.1 } else { '_' })
        .collect()
}

fn json_file(value: &impl Serialize) -> Result<Vec<u8>> {
    Ok((serde_json::to_string_pretty(value)? + "\n").into_bytes())
}
