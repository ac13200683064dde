//! Reads a series' files alike from a folder, an archive or a commit.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use walkdir::WalkDir;

use crate::tree::Tree;
use crate::{Error, Result, files};

/// Where a series' files are.
pub enum Shelf {
    Disk(PathBuf),
    Tree(Tree),
}

impl Shelf {
    pub fn read(&self, path: &str) -> Result<Option<Vec<u8>>> {
        match self {
            Self::Disk(root) => {
                let path = root.join(path);
                Ok(if path.is_dir() {
                    None
                } else {
                    files::read(&path)?
                })
            }
            Self::Tree(tree) => tree
                .get(resolve(path))
                .map(|file| Ok(file.blob.bytes()?.into_owned()))
                .transpose(),
        }
    }

    pub(super) fn require(&self, path: &str) -> Result<Vec<u8>> {
        self.read(path)?
            .ok_or_else(|| Error::invalid(format!("{path} is listed, and does not exist")))
    }

    /// The paths of all files under `folder`; none if that is a file.
    pub(super) fn files_under(&self, folder: &str) -> Vec<String> {
        let inner: Vec<_> = match self {
            Self::Disk(root) => {
                let top = root.join(folder);
                let entries = WalkDir::new(&top).min_depth(1).sort_by_file_name();
                let files = entries.into_iter().flatten();
                let files = files.filter(|entry| !entry.file_type().is_dir());
                let inner = |path: &Path| Some(path.strip_prefix(&top).ok()?.display().to_string());
                files.filter_map(|entry| inner(entry.path())).collect()
            }
            Self::Tree(tree) => {
                let files = tree
                    .folder(resolve(folder))
                    .into_iter()
                    .flat_map(Tree::files);
                files.map(|(path, _)| path.to_string()).collect()
            }
        };
        inner.iter().map(|path| super::join(folder, path)).collect()
    }

    pub(super) fn names(&self, folder: &str) -> Result<Vec<String>> {
        match self {
            Self::Disk(root) => {
                let entries = files::optional(fs_err::read_dir(root.join(folder)))?
                    .into_iter()
                    .flatten();
                entries
                    .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
                    .collect()
            }
            Self::Tree(tree) => {
                let folder = resolve(folder);
                let folder = if folder.is_empty() {
                    Some(tree)
                } else {
                    tree.folder(folder)
                };
                Ok(folder
                    .iter()
                    .flat_map(|folder| folder.entries())
                    .map(|entry| entry.0.to_str_lossy().into_owned())
                    .collect())
            }
        }
    }
}

/// `path` without its `.` and `..`.
fn resolve(path: &str) -> String {
    let mut names = Vec::new();
    for name in path.split('/').filter(|name| !matches!(*name, "" | ".")) {
        if name != ".." || names.pop().is_none() {
            names.push(name);
        }
    }
    names.join("/")
}
