//! Starting a set, empty or from someone's series.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use rustc_hash::FxHashSet;
use serde::Serialize;
use toml_edit::{Table, value};

use crate::digest::TreeId;
use crate::git::{Enclosing, Tracked};
use crate::manifest::edit::{Editor, inline, put, put_list};
use crate::manifest::{self, Os, highest_id};
use crate::package::ci;
use crate::patch::header::Header;
use crate::patch::{Guess, Guesses};
use crate::series::{FileName, Item, Series};
use crate::set::{Set, Step};
use crate::source::{Origin, Source};
use crate::tree::{Tree, path};
use crate::{Context, Error, Result, ResultExt};

pub struct Options {
    /// The default is the folder's.
    pub name: Option<String>,
    pub release: String,
    pub base: Source,
    pub layers: Vec<Source>,
    /// Accept what quilt would guess, and record it.
    pub as_quilt: bool,
}

#[derive(Debug, Serialize)]
pub struct Imported {
    pub name: String,
    pub tree: TreeId,
    pub patches: Vec<ImportedPatch>,
    /// A file of the base that its own repository ignores, as it does builds and models.
    pub ignored: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct ImportedPatch {
    pub id: String,
    pub file: String,
    pub guesses: Vec<Guess>,
    /// The lines in which it names a change that it does not hold, such as `Only in b: new.c`.
    pub omissions: Vec<String>,
}

/// Makes `root` a locked set that holds `series`. Nothing is written unless every patch applies.
pub fn import(
    context: &Context,
    root: &Path,
    series: &Series,
    options: &Options,
) -> Result<Imported> {
    let occupied = || {
        Error::invalid(format!("{} exists already", manifest::PATH))
            .hint("start the new set in another folder")
    };
    if root.join(crate::lock::PATH).exists() {
        return Err(match root.join(manifest::PATH).exists() {
            true => occupied(),
            false => Error::invalid(format!("{} exists already", crate::lock::PATH))
                .hint("remove it, or start the new set in another folder"),
        });
    }
    series.refuse_strays()?;
    let empty = Set::with_manifest(root, context, empty_manifest(root, options)?)?;
    let ground = empty.ground(&empty.manifest.releases[0], None)?;
    let misfit = || "the series does not fit this base";
    Series::verify("base_tree", series.base_tree, &ground.tree).context(misfit)?;
    let (mut draft, mut tree, mut patches) = (empty.draft()?, ground.tree.clone(), Vec::new());
    for (item, id) in series.items.iter().zip(ids(series)) {
        let guesses = if options.as_quilt {
            Guesses::All
        } else {
            Guesses::Only(&item.as_quilt)
        };
        let (label, text) = (format!("patch {id} ({})", item.file), item.text());
        let attempt = |strip| {
            let step = Step::new(label.clone(), text.clone(), strip, item.as_quilt.clone())?;
            let mut next = tree.clone();
            let guesses = step.apply_guessing(&mut next, guesses)?.guesses;
            Ok::<_, Error>((strip, step, guesses, next))
        };
        let (strip, step, guesses, next) = match (item.listed, item.strip) {
            // An unprefixed patch may have been made in the folder above the base.
            (false, 0) => attempt(0).or_else(|error| attempt(1).or(Err(error))),
            (_, level) => attempt(level),
        }
        .map_err(|error| with_checkout_hint(error, root, &options.base))?;
        tree = next;
        let patch = ImportedPatch {
            id,
            file: file_name(item),
            guesses,
            omissions: text
                .omissions()
                .map(|line| line.to_str_lossy().into())
                .collect(),
        };
        draft.add_patch(&patch.file, item.bytes.clone())?;
        draft.manifest.append(
            "patch",
            entry(item, strip, &patch, Header::parse(step.diff.preamble())),
        );
        patches.push(patch);
    }
    let spent = highest_id(series.spent_ids.iter().map(String::as_str));
    if spent > highest_id(patches.iter().map(|patch| &*patch.id)) {
        put(draft.manifest.top(), "ids-after", spent.map(|(_, id)| id));
    }
    Series::verify("tree", series.tree, &tree).context(misfit)?;
    let (set, changes) = draft.finish(&[(&options.release, &ground)])?;
    // This very manifest, with no lock, is what an interrupted import leaves.
    if empty
        .read(manifest::PATH)?
        .is_some_and(|old| old != set.manifest_file.text.as_bytes())
    {
        return Err(occupied());
    }
    changes.write(root)?;
    let tree = set.lock()?.releases[0]
        .result(Os::host())
        .expect("a new lock has every system")
        .tree;
    Ok(Imported {
        name: set.manifest.name,
        tree,
        patches,
        // Only advice, so a repository that cannot be read is no error.
        ignored: first_ignored(context, root, &options.base, &ground.base).unwrap_or_default(),
    })
}

/// The base's folder, if it is the top of a git checkout.
fn checkout(root: &Path, base: &Source) -> Option<PathBuf> {
    let folder = root.join(base.path.as_ref()?);
    // A copied submodule keeps a `.git` file that leads nowhere.
    let is_top =
        folder.join(".git").exists() && Enclosing::find(&folder).is_ok_and(|found| found.is_some());
    is_top.then_some(folder)
}

/// Whoever applied the patches by hand until now still has them in their checkout.
fn with_checkout_hint(error: Error, root: &Path, base: &Source) -> Error {
    match checkout(root, base) {
        Some(_) => error.hint(format!(
            "if {base} holds the patches already, or other line endings than git does, name a commit: --base '{base}#REV'"
        )),
        None => error,
    }
}

fn first_ignored(
    context: &Context,
    root: &Path,
    base: &Source,
    tree: &Tree,
) -> Result<Option<String>> {
    let Some(folder) = checkout(root, base).filter(|_| !base.tracked) else {
        return Ok(None);
    };
    let tracked = Tracked::of(context, root, &folder)?;
    for (path, _) in tree.files() {
        if !tracked.takes(&path, false)? {
            return Ok(Some(path.to_string()));
        }
    }
    Ok(None)
}

fn empty_manifest(root: &Path, options: &Options) -> Result<String> {
    let folder_name = || {
        root.file_name().map_or_else(
            || "patches".into(),
            |name| name.to_string_lossy().into_owned(),
        )
    };
    let mut editor = Editor::new("format = 1\n")?;
    editor.top()["name"] = value(options.name.clone().unwrap_or_else(folder_name));
    editor.top()["version"] = value("0.1.0");
    let mut release = Table::new();
    release["name"] = value(&options.release);
    release["base"] = value(inline(&without_own_files(root, options.base.clone())?));
    put(
        &mut release,
        "layers",
        (!options.layers.is_empty()).then(|| inline(&options.layers)),
    );
    editor.append("release", release);
    Ok(editor.text())
}

/// A set that lies inside its base must not become a part of it.
fn without_own_files(root: &Path, mut base: Source) -> Result<Source> {
    let Origin::Folder(path) = base.origin() else {
        return Ok(base);
    };
    let (root, folder) = (
        fs_err::canonicalize(root)?,
        fs_err::canonicalize(root.join(path))?,
    );
    match root.strip_prefix(folder).map(Path::to_string_lossy) {
        Ok(inner) if inner.is_empty() => {
            let output = if root.join("build").exists() {
                "/build/tree"
            } else {
                "/build"
            };
            base.exclude
                .extend(["/patches", "/.pc", output].map(String::from));
            base.exclude.extend(
                [
                    "dist",
                    "recipes",
                    "PATCHES.md",
                    "SWITCHES.md",
                    ci::WORKFLOW_PATH,
                ]
                .iter()
                .filter(|name| !root.join(name).exists())
                .map(|name| format!("/{name}")),
            );
        }
        Ok(inner) => base.exclude.push(format!("/{}", globset::escape(&inner))),
        Err(_) => {}
    }
    Ok(base)
}

/// The series' own ids, if every patch has one and none repeats; otherwise their positions.
fn ids(series: &Series) -> Vec<String> {
    let own = series.items.iter().map(|item| {
        item.declared
            .as_ref()
            .map(|(patch, _)| &*patch.id)
            .or(FileName::parse(&item.file).id)
    });
    let own: Option<Vec<&str>> = own.collect();
    match own.filter(|ids| ids.iter().collect::<FxHashSet<_>>().len() == ids.len()) {
        Some(ids) => ids.into_iter().map(Into::into).collect(),
        None => (1..=series.items.len())
            .map(|number| format!("{number:04}"))
            .collect(),
    }
}

fn file_name(item: &Item) -> String {
    match path::normalize(item.file.as_bytes()) {
        Ok(path) => path.to_string(),
        Err(_) => item.file.rsplit('/').next().unwrap_or_default().to_owned(),
    }
}

fn entry(item: &Item, strip: usize, patch: &ImportedPatch, header: Header) -> Table {
    let (declared, version) = item
        .declared
        .as_ref()
        .map(|(patch, version)| (patch, version.as_deref()))
        .unzip();
    let from_name = FileName::parse(&item.file);
    let mut table = Table::new();
    table["id"] = value(&patch.id);
    let name = declared
        .and_then(|patch| patch.name.as_deref())
        .unwrap_or(from_name.name);
    let name = if name.is_empty() {
        header.subject.as_deref().map(crate::selection::slug)
    } else {
        Some(name.into())
    };
    put(&mut table, "name", name);
    put(
        &mut table,
        "summary",
        declared
            .and_then(|patch| patch.summary.clone())
            .or(header.subject),
    );
    put(
        &mut table,
        "version",
        version.flatten().or(from_name.version),
    );
    table["file"] = value(&patch.file);
    put(&mut table, "strip", (strip != 1).then_some(strip as i64));
    put_list(
        &mut table,
        "as-quilt",
        &patch
            .guesses
            .iter()
            .map(|guess| guess.key.clone())
            .collect::<Vec<_>>(),
    );
    if let Some(declared) = declared {
        put(
            &mut table,
            "type",
            (!declared.types.is_empty()).then(|| inline(&declared.types)),
        );
        for (key, list) in [
            ("requires", &declared.requires),
            ("context", &declared.context),
            ("needs", &declared.needs),
        ] {
            put_list(&mut table, key, list);
        }
    }
    table
}
