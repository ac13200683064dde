//! A folder as a base.

use std::path::Path;

use bstr::ByteSlice;
use globset::{GlobBuilder, GlobSet};

use super::Source;
use crate::disk::{Filter, Index};
use crate::git::Tracked;
use crate::tree::Tree;
use crate::{Context, Result, ResultExt, disk};

pub fn read(context: &Context, root: &Path, source: &Source) -> Result<Tree> {
    read_by(context, root, source, |folder, takes| {
        disk::scan_cached(context, folder, takes)
    })
}

/// At least the files that are `needed`. None is opened before its bytes or its id are asked for.
pub fn read_part(
    context: &Context,
    root: &Path,
    source: &Source,
    needed: &(impl Fn(&[u8]) -> bool + Sync),
) -> Result<Tree> {
    read_by(context, root, source, |folder, takes| {
        disk::scan(folder, &Index::default(), &|path, is_folder| {
            Ok((is_folder || needed(path)) && takes(path, is_folder)?)
        })
    })
}

fn read_by(
    context: &Context,
    root: &Path,
    source: &Source,
    scan: impl FnOnce(&Path, Filter<'_>) -> Result<Tree>,
) -> Result<Tree> {
    let path = source.path.as_deref().unwrap_or_default();
    let folder =
        fs_err::canonicalize(root.join(path)).context(|| format!("cannot read the base {path}"))?;
    let tracked = source
        .tracked
        .then(|| Tracked::of(context, root, &folder))
        .transpose()?;
    let exclusions = Exclusions::new(&source.exclude)?;
    let takes = |path: &[u8], is_folder| match &tracked {
        _ if exclusions.cover(path, is_folder) => Ok(false),
        Some(tracked) => tracked.takes(path, is_folder),
        None => Ok(true),
    };
    let mut tree = scan(&folder, &takes)?;
    if source.tracked {
        // A clone would not have them.
        tree = tree.only(&|_| true);
    }
    if disk::undo_in_place(&folder, &mut tree)? > 0 {
        context.progress.note(&format!(
            "{path} was patched in place; the base is what it held before"
        ));
    }
    Ok(tree)
}

/// As in `.gitignore`: a glob with no slash matches at any depth, and one that ends in a slash
/// only folders.
struct Exclusions {
    any: GlobSet,
    folders: GlobSet,
}

impl Exclusions {
    fn new(patterns: &[String]) -> Result<Self> {
        let compile = |for_folders: bool| {
            let mut set = GlobSet::builder();
            for pattern in patterns
                .iter()
                .filter(|pattern| pattern.ends_with('/') == for_folders)
            {
                let glob = pattern.trim_end_matches('/');
                let glob = if glob.contains('/') {
                    glob.trim_start_matches("./")
                        .trim_start_matches('/')
                        .to_owned()
                } else {
                    format!("**/{glob}")
                };
                set.add(
                    GlobBuilder::new(&glob)
                        .literal_separator(true)
                        .build()
                        .context(|| "cannot read `exclude`")?,
                );
            }
            set.build().context(|| "cannot read `exclude`")
        };
        Ok(Self {
            any: compile(false)?,
            folders: compile(true)?,
        })
    }

    fn cover(&self, path: &[u8], is_folder: bool) -> bool {
        let matches = |set: &GlobSet| !set.is_empty() && set.is_match(path.to_path_lossy());
        matches(&self.any) || (is_folder && matches(&self.folders))
    }
}
