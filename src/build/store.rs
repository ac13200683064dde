//! Finished builds, kept by key, and the copies of them that users run.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::Artifact;
use crate::digest::{Sha256, TreeId};
use crate::files::{self, Guard};
use crate::progress::Progress;
use crate::{Result, ResultExt};

pub(super) const FOLDER: &str = ".cache";
/// In a target's folder, says which build `bin/` holds.
pub(super) const RECORD: &str = "build.json";
pub(super) const LOCK: &str = ".lock";
/// Past this many builds, those used longest ago are dropped.
const CAPACITY: usize = 64;

/// What a workshop made.
pub(super) struct Products {
    pub outputs: Vec<(String, PathBuf)>,
    pub dependencies: Vec<Dependency>,
}

pub(super) struct Dependency {
    pub component: Component,
    /// Its sources, with its licence at the top.
    pub folder: PathBuf,
}

/// A third party's crate that the build compiled.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Component {
    pub name: String,
    pub version: String,
    pub license: Option<String>,
}

/// What is known of a finished build.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub tree: TreeId,
    /// The pin's id, and the versions of the host's tools that were used.
    pub tools: BTreeMap<String, String>,
    pub outputs: Vec<Output>,
    pub components: Vec<Component>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Output {
    pub name: String,
    pub sha256: Sha256,
    stamp: Stamp,
}

/// Size and modification time, which show a file unchanged without reading it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Stamp(u64, SystemTime);

impl Stamp {
    fn of(path: &Path) -> std::io::Result<Self> {
        let metadata = fs_err::metadata(path)?;
        Ok(Self(metadata.len(), metadata.modified()?))
    }
}

impl Output {
    fn is_in(&self, bin: &Path) -> bool {
        Stamp::of(&bin.join(&self.name)).is_ok_and(|stamp| stamp == self.stamp)
    }
}

impl Record {
    pub(super) fn read(folder: &Path) -> Option<Self> {
        files::load(&folder.join(RECORD)).ok()?
    }

    fn write(&self, folder: &Path) -> Result<()> {
        files::write_if_changed(&folder.join(RECORD), serde_json::to_vec_pretty(self)?).map(drop)
    }
}

pub(super) struct Store(PathBuf);

pub(super) struct Entry {
    folder: PathBuf,
    pub record: Record,
}

impl Store {
    pub fn new(build_folder: &Path) -> Self {
        Self(build_folder.join(FOLDER))
    }

    /// The build with this key, unless it is missing or was damaged.
    pub fn find(&self, key: Sha256) -> Option<Entry> {
        let folder = self.0.join(key.to_string());
        let record = Record::read(&folder).filter(|record| {
            record
                .outputs
                .iter()
                .all(|output| output.is_in(&folder.join("bin")))
        })?;
        // Only the order of eviction depends on this.
        let _ = File::open(&folder).and_then(|folder| folder.set_modified(SystemTime::now()));
        Some(Entry { folder, record })
    }

    /// Copies `products` in. The record is written last, so a killed run leaves no entry.
    pub fn insert(
        &self,
        key: Sha256,
        tree: TreeId,
        tools: &BTreeMap<String, String>,
        products: Products,
    ) -> Result<Entry> {
        let folder = self.0.join(key.to_string());
        files::optional(fs_err::remove_dir_all(&folder))?;
        fs_err::create_dir_all(folder.join("bin"))?;
        self.evict()?;
        let record = Record {
            tree,
            tools: tools.clone(),
            outputs: Vec::new(),
            components: Vec::new(),
        };
        let mut entry = Entry { folder, record };
        for (name, path) in products.outputs {
            let copy = entry.folder.join("bin").join(&name);
            fs_err::copy(path, &copy)?;
            entry.record.outputs.push(Output {
                name,
                sha256: Sha256::of_file(&copy)?,
                stamp: Stamp::of(&copy)?,
            });
        }
        for Dependency { component, folder } in products.dependencies {
            let kept = entry
                .licenses()
                .join(format!("{}-{}", component.name, component.version));
            for name in crate::package::license_files(&folder)? {
                files::write_if_changed(&kept.join(&name), fs_err::read(folder.join(&name))?)?;
            }
            entry.record.components.push(component);
        }
        entry.record.components.sort();
        entry.record.components.dedup();
        entry.record.write(&entry.folder)?;
        Ok(entry)
    }

    fn evict(&self) -> Result<()> {
        let used =
            |entry: fs_err::DirEntry| Some((entry.metadata().ok()?.modified().ok()?, entry.path()));
        let mut entries: Vec<_> = fs_err::read_dir(&self.0)?
            .flatten()
            .filter_map(used)
            .collect();
        entries.sort();
        for (_, folder) in entries.iter().rev().skip(CAPACITY) {
            files::optional(fs_err::remove_dir_all(folder))?;
        }
        Ok(())
    }
}

impl Entry {
    pub fn licenses(&self) -> PathBuf {
        self.folder.join("licenses")
    }

    /// Makes `folder/bin` hold copies of the outputs. Files that the user put there stay.
    pub fn publish(&self, folder: &Path, progress: &dyn Progress) -> Result<Vec<Artifact>> {
        let _guard = Guard::acquire(&folder.join(LOCK), progress)?;
        let (bin, outputs) = (folder.join("bin"), &self.record.outputs);
        for old in Record::read(folder)
            .into_iter()
            .flat_map(|record| record.outputs)
        {
            if outputs.iter().all(|output| output.name != old.name) {
                files::optional(fs_err::remove_file(bin.join(old.name)))?;
            }
        }
        for output in outputs.iter().filter(|output| !output.is_in(&bin)) {
            // Renaming replaces a binary that is running, where writing to it would fail.
            let copy = files::temporary_in(&bin)?;
            fs_err::copy(self.folder.join("bin").join(&output.name), copy.path())?;
            copy.as_file().set_modified(output.stamp.1)?;
            copy.into_temp_path()
                .persist(bin.join(&output.name))
                .context(|| format!("cannot write into {}", bin.display()))?;
        }
        self.record.write(folder)?;
        Ok(outputs
            .iter()
            .map(|output| Artifact {
                path: bin.join(&output.name),
                sha256: output.sha256,
            })
            .collect())
    }
}
