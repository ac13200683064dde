//! Where a base or a layer comes from: a folder, an archive or a git commit.

pub(crate) mod folder;
pub mod snapshot;

use std::fmt;
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::digest::{ObjectId, Sha256};
use crate::git::Mirror;
use crate::lock::Pin;
use crate::manifest::Os;
use crate::tree::{Node, Tree};
use crate::{Context, Error, Result, ResultExt, archive, http};

/// A base or a layer. It has exactly one of `path`, `archive` and `git`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Source {
    /// A folder, from the set's root.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// The URL or path of a tar, tar.gz, tar.xz or zip file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub archive: Option<String>,
    /// The URL or path of a repository.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub git: Option<String>,
    /// With `git`: a commit, tag or branch. The lock pins the commit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rev: Option<String>,
    /// With `path`: only the files that the enclosing repository tracks or would add.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub tracked: bool,
    /// With `path`: globs to leave out, as in `.gitignore`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub exclude: Vec<String>,
    /// With `archive`: keep a lone top folder, which is otherwise taken as the root.
    #[serde(rename = "keep-top", skip_serializing_if = "std::ops::Not::not")]
    pub keep_top: bool,
    /// With `archive` or `git`: the folder in it that is the root.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subdir: Option<String>,
    /// For a layer: the file or folder in it that orders its patches, or a pattern for their names. The default is to look for one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub series: Option<String>,
    /// For a layer that is an lfpatch set: which of its releases. The default is its last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<String>,
    /// For a layer that is an lfpatch set whose patches differ by system: which system's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub os: Option<Os>,
}

#[derive(Clone, Copy, Debug)]
pub enum Origin<'a> {
    Folder(&'a str),
    Archive(&'a str),
    Git { url: &'a str, rev: &'a str },
}

/// A source's files, and what identifies them.
#[derive(Clone, Debug, Default)]
pub struct Fetched {
    pub tree: Tree,
    pub commit: Option<ObjectId>,
    /// Of the archive.
    pub sha256: Option<Sha256>,
    /// Why `tree` must not be pinned: it may hold patches that were applied in place.
    pub doubt: Option<Error>,
}

impl Source {
    /// Reads a command line's `B`: a folder, an archive, or `URL#REV`. Relative paths start in
    /// the current folder, and are recorded as seen from `root`.
    pub fn from_argument(text: &str, root: &Path) -> Result<Self> {
        let from_root = |path: &str| -> Result<String> {
            if Path::new(path).is_absolute() || std::env::current_dir()? == root {
                return Ok(if path.len() > 1 {
                    path.trim_end_matches('/')
                } else {
                    path
                }
                .to_owned());
            }
            let path = fs_err::canonicalize(path)?;
            Ok(Path::new(".")
                .join(path.strip_prefix(root).unwrap_or(&path))
                .to_string_lossy()
                .into_owned())
        };
        let (path, blank) = (Path::new(text), Self::default());
        match text.rsplit_once('#') {
            _ if path.is_dir() => Ok(Self {
                path: Some(from_root(text)?),
                ..blank
            }),
            _ if path.is_file() => Ok(Self {
                archive: Some(from_root(text)?),
                ..blank
            }),
            Some((url, rev)) if !url.is_empty() && !rev.is_empty() => {
                let url = if Path::new(url).exists() {
                    from_root(url)?
                } else {
                    url.to_owned()
                };
                Ok(Self {
                    git: Some(url),
                    rev: Some(rev.into()),
                    ..blank
                })
            }
            None if http::is_url(text) && !text.ends_with(".git") => Ok(Self {
                archive: Some(text.into()),
                ..blank
            }),
            _ => Err(Error::invalid(format!(
                "`{}` is not a folder, an archive or URL#REV",
                http::redacted(text)
            )).hint("check the path; a git repository needs a commit, tag or branch after it, as in URL#main")),
        }
    }

    /// Like [`Source::from_argument`], where a file may also be the series itself.
    pub fn series_from_argument(text: &str, root: &Path) -> Result<Self> {
        const ARCHIVES: [&str; 6] = [".tar", ".tar.gz", ".tgz", ".tar.xz", ".txz", ".zip"];
        let source = Self::from_argument(text, root)?;
        match Path::new(text).is_file()
            && !ARCHIVES.iter().any(|extension| text.ends_with(extension))
        {
            true => Ok(Self {
                path: source.archive,
                ..Self::default()
            }),
            false => Ok(source),
        }
    }

    /// Where `--onto` takes this source. It keeps the options that still make sense, and for a
    /// git source the argument may be just a revision.
    pub fn moved_to(&self, text: &str, root: &Path, is_layer: bool) -> Result<Self> {
        if self.git.is_some() && !Path::new(text).exists() && !text.contains(['#', ':']) {
            return Ok(Self {
                rev: Some(text.into()),
                ..self.clone()
            });
        }
        let new = if is_layer {
            Self::series_from_argument(text, root)?
        } else {
            Self::from_argument(text, root)?
        };
        let place = |path: &Option<String>| root.join(path.as_ref()?).canonicalize().ok();
        if place(&new.path).is_some() && place(&new.path) == place(&self.path) {
            return Ok(self.clone());
        }
        Ok(Self {
            exclude: if new.path.is_some() {
                self.exclude.clone()
            } else {
                Vec::new()
            },
            keep_top: self.keep_top && new.archive.is_some(),
            subdir: self.subdir.clone().filter(|_| new.path.is_none()),
            series: self.series.clone(),
            release: self.release.clone(),
            os: self.os,
            ..new
        })
    }

    pub fn origin(&self) -> Origin<'_> {
        match (&self.git, &self.archive) {
            (Some(url), _) => Origin::Git {
                url,
                rev: self.rev.as_deref().unwrap_or_default(),
            },
            (_, Some(location)) => Origin::Archive(location),
            _ => Origin::Folder(self.path.as_deref().unwrap_or_default()),
        }
    }

    pub(crate) fn validate(&self, is_layer: bool) -> Result<(), String> {
        if [&self.path, &self.archive, &self.git]
            .into_iter()
            .flatten()
            .count()
            != 1
        {
            return Err("a source needs exactly one of `path`, `archive` and `git`".into());
        }
        let (folder, for_layers) = (
            self.path.is_some() && !is_layer,
            self.series.is_some() || self.release.is_some() || self.os.is_some(),
        );
        let rules = [
            (
                self.git.is_some() != self.rev.is_some(),
                "`git` and `rev` go together",
            ),
            (
                !folder && (self.tracked || !self.exclude.is_empty()),
                "`tracked` and `exclude` are for a base with `path`",
            ),
            (
                self.keep_top && self.archive.is_none(),
                "`keep-top` is for an `archive`",
            ),
            (
                self.subdir.is_some() && self.path.is_some(),
                "`subdir` is for `archive` and `git`; make it a part of `path`",
            ),
            (
                for_layers && !is_layer,
                "`series`, `release` and `os` are for layers",
            ),
        ];
        rules
            .into_iter()
            .find(|rule| rule.0)
            .map_or(Ok(()), |rule| Err(rule.1.into()))
    }

    /// Gets the files. A `pin` for this same source fixes the commit or the download, and then
    /// the cache serves without a network. The caller compares what is local with the pin.
    pub fn fetch(&self, context: &Context, root: &Path, pin: Option<&Pin>) -> Result<Fetched> {
        let pin = pin.filter(|pin| pin.source.same_origin(self));
        let mut fetched = match self.origin() {
            Origin::Folder(_) => folder::read(context, root, self)?,
            Origin::Archive(location) => {
                self.fetch_archive(context, root, location, pin.and_then(|pin| pin.sha256))?
            }
            Origin::Git { url, rev } => {
                let mirror = Mirror::open(context, root, url)?;
                let commit = match pin.and_then(|pin| pin.commit) {
                    Some(commit) => mirror.require(commit, rev).map(|()| commit)?,
                    None => mirror.resolve(rev)?,
                };
                Fetched {
                    tree: mirror.tree(commit)?,
                    commit: Some(commit),
                    ..Fetched::default()
                }
            }
        };
        fetched.tree = self.root_of(fetched.tree)?;
        Ok(fetched)
    }

    /// This source's files in an archive that was read before.
    pub fn cached_archive(&self, context: &Context, sha256: Sha256) -> Result<Option<Tree>> {
        archive::cached(context, sha256)?
            .map(|tree| self.root_of(tree))
            .transpose()
    }

    fn root_of(&self, tree: Tree) -> Result<Tree> {
        let tree = match tree.entries() {
            [(_, Node::Folder(top))] if self.archive.is_some() && !self.keep_top => top.clone(),
            _ => tree,
        };
        let Some(subdir) = &self.subdir else {
            return Ok(tree);
        };
        let folder = tree.folder(subdir.trim_matches('/')).cloned();
        folder.ok_or_else(|| Error::invalid(format!("{self} has no folder `{subdir}`")))
    }

    pub fn same_origin(&self, other: &Self) -> bool {
        (&self.path, &self.archive, &self.git, &self.rev)
            == (&other.path, &other.archive, &other.git, &other.rev)
    }

    fn fetch_archive(
        &self,
        context: &Context,
        root: &Path,
        location: &str,
        pinned: Option<Sha256>,
    ) -> Result<Fetched> {
        let local =
            (!http::is_url(location)).then(|| root.join(location.trim_start_matches("file://")));
        let cached = pinned.filter(|_| !local.as_ref().is_some_and(|path| path.exists()));
        let cached = cached
            .map(|sha256| archive::cached(context, sha256))
            .transpose()?
            .flatten();
        let (sha256, tree) = match (pinned.zip(cached), local) {
            (Some(found), _) => found,
            (None, Some(path)) => {
                let sha256 = Sha256::of_file(&path)?;
                (sha256, archive::read_cached(context, &path, sha256)?)
            }
            (None, None) => {
                let download = http::download(context, location, pinned)?;
                (
                    download.sha256,
                    archive::read_cached(context, &download.path, download.sha256)
                        .context(|| format!("cannot use {self}"))?,
                )
            }
        };
        Ok(Fetched {
            tree,
            sha256: Some(sha256),
            ..Fetched::default()
        })
    }
}

/// As a command line spells it, without any password or query.
impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.origin() {
            Origin::Folder(path) => f.write_str(path),
            Origin::Archive(location) => f.write_str(&http::redacted(location)),
            Origin::Git { url, rev } => write!(f, "{}#{rev}", http::redacted(url)),
        }
    }
}
