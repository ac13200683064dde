//! A folder as a base.

use std::path::Path;

use bstr::ByteSlice;
use globset::{GlobBuilder, GlobSet};

use super::{Fetched, Source};
use crate::disk::{Filter, Index};
use crate::git::Tracked;
use crate::tree::Tree;
use crate::{Context, Result, ResultExt, disk};

pub fn read(context: &Context, root: &Path, source: &Source) -> Result<Fetched> {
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
    .map(|fetched| fetched.tree)
}

fn read_by(
    context: &Context,
    root: &Path,
    source: &Source,
    scan: impl FnOnce(&Path, Filter<'_>) -> Result<Tree>,
) -> Result<Fetched> {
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
    let undone = disk::undo_in_place(&folder, &mut tree)?;
    if undone.files > 0 && undone.doubt.is_none() {
        context.progress.note(&format!(
            "{path} was patched in place; the base is what it held before"
        ));
    }
    Ok(Fetched {
        tree,
        doubt: undone.doubt,
        ..Fetched::default()
    })
}

/// As in `.gitignore`: a glob with no slash matches at any depth, one that ends in a slash only
/// folders, and one that starts with `!` takes back what those before it leave out.
struct Exclusions<'a> {
    patterns: &'a [String],
    globs: GlobSet,
}

impl<'a> Exclusions<'a> {
    fn new(patterns: &'a [String]) -> Result<Self> {
        let mut set = GlobSet::builder();
        for pattern in patterns {
            let glob = pattern.strip_prefix('!').unwrap_or(pattern);
            let glob = glob.trim_end_matches('/');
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
        let globs = set.build().context(|| "cannot read `exclude`")?;
        Ok(Self { patterns, globs })
    }

    fn cover(&self, path: &[u8], is_folder: bool) -> bool {
        if self.globs.is_empty() {
            return false;
        }
        let matches = self.globs.matches(path.to_path_lossy()).into_iter();
        let last = matches
            .map(|index| &self.patterns[index])
            .rfind(|pattern| is_folder || !pattern.ends_with('/'));
        last.is_some_and(|pattern| !pattern.starts_with('!'))
    }
}
