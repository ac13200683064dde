//! Installing a pin into the cache.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use rattler::install::Installer;
use rattler::package_cache::PackageCache;
use rattler_conda_types::package::{DistArchiveIdentifier, PathsJson};
use rattler_conda_types::{PackageRecord, RepoDataRecord, VersionWithSource};
use rattler_shell::activation::{
    ActivationVariables, Activator, PathModificationBehavior, prefix_path_entries,
};
use rattler_shell::shell::ShellEnum;
use rayon::prelude::*;
use reqwest::Url;

use super::{Package, Pin, block_on, channel, this_host};
use crate::files::{self, Guard};
use crate::progress::Unit;
use crate::{Context, Error, Result, ResultExt, http};

/// Written last, so a prefix that has it is complete. It holds the activation variables.
const RECEIPT: &str = "lfpatch-activation.json";
const PARALLEL_DOWNLOADS: usize = 6;

/// A toolchain that is ready to use.
#[derive(Clone, Debug)]
pub struct Installed {
    pub prefix: PathBuf,
    /// What the packages' activation scripts set, apart from `PATH`.
    pub variables: BTreeMap<String, String>,
}

impl Installed {
    /// The folders that hold its programs.
    pub fn path(&self) -> Result<Vec<PathBuf>> {
        Ok(prefix_path_entries(&self.prefix, &this_host()?))
    }
}

impl Pin {
    fn prefix(&self, context: &Context) -> PathBuf {
        context
            .cache
            .root()
            .join("toolchains")
            .join(self.id().short())
    }

    /// The toolchain, if it is in the cache already.
    pub fn installed(&self, context: &Context) -> Option<Installed> {
        let prefix = self.prefix(context);
        let (written_for, variables): (PathBuf, _) = files::load(&prefix.join(RECEIPT)).ok()??;
        // Packages have their prefix written into them, so a cache that was moved installs again.
        (written_for == prefix).then_some(Installed { prefix, variables })
    }

    /// Installs the toolchain unless it is there. This reads no channel index.
    pub fn install(&self, context: &Context) -> Result<Installed> {
        if let Some(installed) = self.installed(context) {
            return Ok(installed);
        }
        let prefix = self.prefix(context);
        let _guard = Guard::acquire(&prefix.with_extension("lock"), &*context.progress)?;
        if let Some(installed) = self.installed(context) {
            return Ok(installed);
        }
        context.progress.note(&format!(
            "installing a toolchain of {} packages",
            self.packages.len()
        ));
        files::optional(fs_err::remove_dir_all(&prefix))?;
        self.install_into(&prefix, context)
            .context(|| "cannot install the toolchain")
            .inspect_err(|_| {
                // On a full disk this gives the space back. A later run removes whatever is left.
                let _ = fs_err::remove_dir_all(&prefix);
            })
    }

    fn install_into(&self, prefix: &Path, context: &Context) -> Result<Installed> {
        let named = tempfile::tempdir_in(context.cache.folder("toolchains")?)?;
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(PARALLEL_DOWNLOADS)
            .build()
            .context(|| "cannot start threads")?;
        let records: Result<Vec<_>> = pool.install(|| {
            self.packages
                .par_iter()
                .map(|package| fetch(package, named.path(), context))
                .collect()
        });
        block_on(link(records?, prefix, context))?;
        drop_gcc_rpath(prefix)?;
        let variables = activate(prefix)?;
        files::write_if_changed(
            &prefix.join(RECEIPT),
            serde_json::to_vec(&(prefix, &variables))?,
        )?;
        Ok(Installed {
            prefix: prefix.to_owned(),
            variables,
        })
    }
}

impl Package {
    /// The package's name, version and build, which its file name holds.
    pub fn identifier(&self) -> Result<DistArchiveIdentifier> {
        DistArchiveIdentifier::try_from_filename(&self.file).ok_or_else(|| {
            Error::invalid(format!("{} is not the name of a conda package", self.file))
        })
    }
}

/// Downloads a package and links it into `folder` under its own name, which tells rattler its format.
fn fetch(package: &Package, folder: &Path, context: &Context) -> Result<RepoDataRecord> {
    let malformed = || format!("the lock's package `{package}` is malformed");
    let identifier = package.identifier()?;
    let url = channel()?
        .platform_url(package.subdir.parse().context(malformed)?)
        .join(&package.file)
        .context(malformed)?;
    let path = folder.join(&package.file);
    fs_err::hard_link(
        http::download(context, url.as_str(), Some(package.sha256))?.path,
        &path,
    )?;

    let id = &identifier.identifier;
    let version: VersionWithSource = id.version.parse().context(malformed)?;
    let mut package_record = PackageRecord::new(
        id.name.parse().context(malformed)?,
        version,
        id.build_string.to_string().parse().context(malformed)?,
    );
    package_record.subdir = package.subdir.clone();
    package_record.sha256 = Some(package.sha256.0.into());
    let url = Url::from_file_path(&path).expect("the cache's path is absolute");
    Ok(RepoDataRecord {
        package_record,
        identifier,
        url,
        channel: None,
    })
}

async fn link(records: Vec<RepoDataRecord>, prefix: &Path, context: &Context) -> Result<()> {
    let cache = PackageCache::new(context.cache.folder("toolchains/packages")?);
    let task = context
        .progress
        .start("unpacking", Unit::Items, Some(records.len() as u64));
    let mut unpacking = tokio::task::JoinSet::new();
    for record in &records {
        unpacking.spawn(unpack(cache.clone(), record.clone()));
    }
    while let Some(outcome) = unpacking.join_next().await {
        outcome.context(|| "unpacking stopped")??;
        task.advance(1);
    }
    let installer = Installer::new()
        .with_download_client(http::async_client()?)
        .with_package_cache(cache)
        .with_execute_link_scripts(false);
    installer
        .install(prefix, records)
        .await
        .context(|| format!("cannot fill {}", prefix.display()))?;
    Ok(())
}

/// Unpacks a package, and checks the list of files that the installer will trust.
async fn unpack(cache: PackageCache, record: RepoDataRecord) -> Result<()> {
    let failure = || format!("cannot unpack {}", record.identifier);
    let archive = record.url.to_file_path().expect("made from a path");
    let unpacked = cache
        .get_or_fetch_from_path(&archive, Some(&record.package_record), None)
        .await
        .context(failure)?;
    let listed = PathsJson::from_package_directory_with_deprecated_fallback(unpacked.path())
        .context(failure)?;
    let leaves = |path: &&PathBuf| {
        path.components()
            .any(|part| !matches!(part, Component::Normal(_) | Component::CurDir))
    };
    match listed
        .paths
        .iter()
        .map(|entry| &entry.relative_path)
        .find(leaves)
    {
        Some(path) => Err(Error::invalid(format!(
            "its entry {} points outside its folder",
            path.display()
        ))
        .context(failure())),
        None => Ok(()),
    }
}

/// conda's gcc makes every binary search `PREFIX/lib`, which names the builder and exists on no
/// user's machine. Taking that out of its `specs` file mends every kind of recipe at once.
fn drop_gcc_rpath(prefix: &Path) -> Result<()> {
    let rpath = format!("-rpath {}/lib", prefix.display());
    let compilers = prefix.join("lib/gcc");
    if !compilers.is_dir() {
        return Ok(());
    }
    for entry in walkdir::WalkDir::new(compilers).max_depth(3) {
        let entry = entry?;
        if entry.file_name() == "specs" {
            files::write_if_changed(
                entry.path(),
                fs_err::read_to_string(entry.path())?.replace(&rpath, ""),
            )?;
        }
    }
    Ok(())
}

fn activate(prefix: &Path) -> Result<BTreeMap<String, String>> {
    let failure = || "cannot run the packages' activation scripts";
    let path = std::env::var_os("PATH").unwrap_or_default();
    let activator =
        Activator::from_path(prefix, ShellEnum::default(), this_host()?).context(failure)?;
    let before = ActivationVariables {
        conda_prefix: None,
        path: None,
        path_modification_behavior: PathModificationBehavior::Prepend,
        current_env: HashMap::new(),
    };
    let changed = activator
        .run_activation(
            before,
            Some(HashMap::from([(OsStr::new("PATH"), path.as_os_str())])),
        )
        .context(failure)?;
    Ok(changed
        .into_iter()
        .filter(|(name, _)| name != "PATH")
        .collect())
}
