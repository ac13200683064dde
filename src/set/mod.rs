//! A patch set on disk, and the way from it to a tree.

mod applied;
mod apply;
mod by_file;
mod changes;
mod draft;
mod drift;
mod effects;
mod ground;
mod leaning;
mod locking;
mod patches;
mod precedent;
mod recall;
mod relock;
mod strays;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use crate::git::Enclosing;
use crate::lock::{self, Lock, LockedRelease};
use crate::manifest::{self, Manifest};
use crate::selection::{Request, Selection};
use crate::toml_file::TomlFile;
use crate::{Context, Error, Result, ResultExt, files};
pub use applied::{Applied, AppliedPatch};
pub use changes::Changes;
pub use draft::Draft;
pub(crate) use effects::{Effect, Fit};
pub use ground::{Ground, Layer};
pub(crate) use leaning::Replayer;
pub use locking::Moves;
pub use patches::Step;
pub(crate) use precedent::Precedent;

/// Where `edit` and `rebase` keep their work, from the set's root. Unlike `build/`, it is not
/// safe to delete.
const WORK_FOLDER: &str = ".lfpatch";

pub struct Set {
    /// Absolute.
    pub root: PathBuf,
    pub context: Context,
    pub manifest: Manifest,
    pub manifest_file: TomlFile,
    lock: OnceLock<Result<Option<Lock>>>,
    /// Files, from the root, that stand in for those on disk.
    staged: BTreeMap<String, Option<Vec<u8>>>,
    fetched: Arc<ground::Memo>,
}

impl Set {
    /// Opens the set that `folder` is in.
    pub fn find(folder: &Path, context: &Context) -> Result<Self> {
        let folder = std::path::absolute(folder)?;
        let root = folder
            .ancestors()
            .find(|root| root.join(manifest::PATH).is_file());
        let root = root.ok_or_else(|| {
            Error::invalid(format!(
                "there is no {} in {} or above",
                manifest::PATH,
                folder.display()
            ))
            .hint("start a set with `lfpatch init` or `lfpatch import`")
        })?;
        Self::open(root, context)
    }

    pub fn open(root: &Path, context: &Context) -> Result<Self> {
        let file = TomlFile::read(&root.join(manifest::PATH), manifest::PATH)?;
        Self::with_manifest(root, context, file.text)
    }

    /// The set at `root`, as it would be with this manifest.
    pub fn with_manifest(root: &Path, context: &Context, text: String) -> Result<Self> {
        let manifest_file = TomlFile {
            name: manifest::PATH.into(),
            text,
        };
        Ok(Self {
            root: std::path::absolute(root)?,
            context: context.clone(),
            manifest: Manifest::parse(&manifest_file)?,
            manifest_file,
            lock: OnceLock::new(),
            staged: BTreeMap::new(),
            fetched: Arc::default(),
        })
    }

    pub fn select(&self, request: &Request) -> Result<Selection<'_>> {
        Selection::new(&self.manifest, request)
    }

    /// The lock as it is on disk, stale or not.
    pub fn lock(&self) -> Result<&Lock> {
        self.lock_if_any()?.ok_or_else(|| {
            Error::invalid(format!("there is no {}", lock::PATH)).hint("run `lfpatch lock`")
        })
    }

    pub fn locked_release(&self, name: &str) -> Result<&LockedRelease> {
        self.lock()?
            .release(name)
            .ok_or_else(|| lock::stale(&[format!("release {name} is new")]))
    }

    pub fn lock_if_any(&self) -> Result<Option<&Lock>> {
        let read = || {
            let text = files::optional(fs_err::read_to_string(self.root.join(lock::PATH)))?;
            text.map(|text| {
                Lock::parse(&TomlFile {
                    name: lock::PATH.into(),
                    text,
                })
            })
            .transpose()
        };
        self.lock
            .get_or_init(read)
            .as_ref()
            .map(Option::as_ref)
            .map_err(Clone::clone)
    }

    /// A file of the set, by its path from the root; `None` if it does not exist.
    pub fn read(&self, path: &str) -> Result<Option<Vec<u8>>> {
        match self.staged.get(path) {
            Some(staged) => Ok(staged.clone()),
            None => files::read(&self.root.join(path)),
        }
    }

    /// The repository that the set is kept in.
    pub fn repository(&self) -> Result<Enclosing> {
        Enclosing::find(&self.root)?.ok_or_else(|| {
            Error::invalid(format!(
                "{} is not in a git repository",
                self.root.display()
            ))
        })
    }

    /// The set as it was at a git revision: its manifest, lock and patch files. `None` if there
    /// was no set yet.
    pub fn at_revision(&self, repository: &Enclosing, rev: &str) -> Result<Option<Self>> {
        let text = |path| {
            Ok::<_, Error>(
                repository
                    .file_at(rev, path)?
                    .map(|bytes| String::from_utf8_lossy(&bytes).into_owned()),
            )
        };
        let Some(manifest) = text(manifest::PATH)? else {
            return Ok(None);
        };
        let mut set = Self::with_manifest(&self.root, &self.context, manifest)
            .context(|| format!("cannot read the set at {rev}"))?;
        for (_, variant) in set.manifest.variants() {
            let path = Self::relative_path(&variant.file);
            set.staged
                .insert(path.clone(), repository.file_at(rev, &path)?);
        }
        let lock = text(lock::PATH)?.map(|text| {
            Lock::parse(&TomlFile {
                name: format!("{rev}:{}", lock::PATH),
                text,
            })
        });
        set.lock = lock.transpose().into();
        Ok(Some(set))
    }

    /// The place for a command's unfinished work. Nothing is created.
    pub fn work_path(&self, name: &str) -> PathBuf {
        self.root.join(WORK_FOLDER).join(name)
    }

    /// Creates the folder for unfinished work, hidden from git, and waits for the sole use of it.
    pub fn claim_work_folder(&self) -> Result<files::Guard> {
        files::write_if_changed(&self.work_path(".gitignore"), "*\n")?;
        files::Guard::acquire(&self.work_path("lock"), &*self.context.progress)
    }
}
