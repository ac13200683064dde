//! The rules that a manifest must obey before anything can use it. `check` proves the rest.

use rustc_hash::FxHashSet;

use super::{Manifest, Patch, PinFile, Release, highest_id};
use crate::Error;
use crate::toml_file::TomlFile;
use crate::tree::path;

/// One step of the way to a value in the manifest.
#[derive(Clone, Copy, Debug)]
pub enum Key {
    Name(&'static str),
    Index(usize),
}

/// Something wrong, and where. The line is looked up only when there is a fault to report.
#[derive(Debug)]
pub struct Fault {
    /// Innermost first.
    way: Vec<Key>,
    message: String,
}

impl Fault {
    pub fn at(key: &'static str, message: impl ToString) -> Self {
        Self {
            way: vec![Key::Name(key)],
            message: message.to_string(),
        }
    }

    /// Places the fault in entry `index` of the list `key`.
    #[must_use]
    pub fn within(mut self, key: &'static str, index: usize) -> Self {
        self.way.extend([Key::Index(index), Key::Name(key)]);
        self
    }

    pub fn into_error(self, file: &TomlFile) -> Error {
        let span = toml_edit::Document::parse(file.with_lf())
            .ok()
            .and_then(|document| {
                let mut item = document.as_item();
                for key in self.way.iter().rev() {
                    let inner = match *key {
                        Key::Name(name) => item.get(name),
                        Key::Index(index) => item.get(index),
                    };
                    let Some(inner) = inner else { break };
                    item = inner;
                }
                item.span()
            });
        file.error_at(span, self.message)
    }
}

type Checked = Result<(), Fault>;

fn ensure(holds: bool, key: &'static str, message: impl FnOnce() -> String) -> Checked {
    if holds {
        Ok(())
    } else {
        Err(Fault::at(key, message()))
    }
}

fn each<'a, T>(
    key: &'static str,
    list: &'a [T],
    mut check: impl FnMut(&'a T) -> Checked,
) -> Checked {
    list.iter()
        .enumerate()
        .try_for_each(|(index, item)| check(item).map_err(|fault| fault.within(key, index)))
}

pub fn manifest(manifest: &Manifest) -> Checked {
    ensure(manifest.format == 1, "format", || {
        format!("this lfpatch reads format 1, not {}", manifest.format)
    })?;
    ensure(!manifest.releases.is_empty(), "release", || {
        "a set needs a [[release]]".into()
    })?;
    if let Some(id) = &manifest.ids_after {
        ensure(highest_id([&**id]).is_some(), "ids-after", || {
            format!("`{id}` is not a number")
        })?;
    }
    let mut names = FxHashSet::default();
    each("release", &manifest.releases, |entry| {
        ensure(names.insert(&entry.name), "name", || {
            format!("there are two releases named `{}`", entry.name)
        })?;
        release(entry)
    })?;
    let mut ids = FxHashSet::default();
    each("patch", &manifest.patches, |patch| {
        ensure(ids.insert(&*patch.id), "id", || {
            format!("there are two patches with the id `{}`", patch.id)
        })
    })?;
    each("patch", &manifest.patches, |entry| patch(entry, &ids))?;
    each("pin-file", &manifest.pin_files, pin_file)?;
    crate::switch::validate(manifest)
}

pub fn check_release_name(name: &str) -> Result<(), String> {
    let usable =
        !name.is_empty() && name.trim() == name && !name.contains("..") && !name.contains(',');
    usable
        .then_some(())
        .ok_or_else(|| format!("`{name}` cannot name a release, since ranges use `..` and `,`"))
}

fn release(release: &Release) -> Checked {
    check_release_name(&release.name).map_err(|message| Fault::at("name", message))?;
    release
        .base
        .validate(false)
        .map_err(|message| Fault::at("base", message))?;
    each("layers", &release.layers, |layer| {
        layer
            .validate(true)
            .map_err(|message| Fault::at("", message))
    })
}

fn patch(patch: &Patch, ids: &FxHashSet<&str>) -> Checked {
    let id = &patch.id;
    let is_word = !id.is_empty()
        && !id.contains(|character: char| {
            character.is_whitespace() || character.is_control() || character == ','
        });
    ensure(is_word, "id", || {
        format!("`{id}` cannot be an id: it must be one word, with no comma")
    })?;
    let known = |key, list: &[String]| match list.iter().find(|other| !ids.contains(other.as_str()))
    {
        Some(other) => Err(Fault::at(
            key,
            format!("patch {id} names `{other}`, and no patch has that id"),
        )),
        None => Ok(()),
    };
    known("requires", &patch.requires)?;
    known("context", &patch.context)?;
    known("conflicts", &patch.conflicts)?;
    if let Some(file) = &patch.file {
        ensure(patch.variants.is_empty(), "variants", || {
            format!("patch {id} has both `file` and `variants`")
        })?;
        return inside("file", file);
    }
    ensure(!patch.variants.is_empty(), "id", || {
        format!("patch {id} needs `file` or `variants`")
    })?;
    let misplaced = [
        ("version", patch.version.is_some()),
        ("releases", patch.releases.is_some()),
        ("os", !patch.os.is_empty()),
        ("strip", patch.strip.is_some()),
        ("as-quilt", !patch.as_quilt.is_empty()),
    ];
    for (key, present) in misplaced {
        ensure(!present, key, || {
            format!("patch {id} has `variants`, so `{key}` belongs in them")
        })?;
    }
    each("variants", &patch.variants, |variant| {
        known("requires", &variant.requires)?;
        known("context", &variant.context)?;
        inside("file", &variant.file)
    })
}

fn pin_file(file: &PinFile) -> Checked {
    ensure(
        file.text.is_some() != file.template.is_some(),
        "path",
        || "a pin file needs either `text` or `template`".into(),
    )?;
    inside("path", &file.path)?;
    file.template
        .iter()
        .try_for_each(|template| inside("template", template))
}

/// Commands rewrite these files, so a manifest must not be able to point them elsewhere.
fn inside(key: &'static str, file: &str) -> Checked {
    let stays = path::normalize(file.as_bytes()).is_ok_and(|path| !path.is_empty());
    ensure(stays, key, || {
        format!("`{file}` must be a relative path that stays inside its folder")
    })
}
