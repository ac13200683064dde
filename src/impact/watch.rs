//! Which files are reported on.

use bstr::ByteSlice;
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use super::language::{Language, is_header};
use crate::tree::Tree;
use crate::{Result, ResultExt};

/// Globs over paths. A folder's name stands for all that is in it.
pub struct Globs(GlobSet);

impl Globs {
    pub fn new(patterns: &[String]) -> Result<Self> {
        let mut set = GlobSetBuilder::new();
        for pattern in patterns {
            let plain = pattern.trim_start_matches("./").trim_end_matches('/');
            for text in [plain, &format!("{plain}/**")] {
                set.add(
                    GlobBuilder::new(text)
                        .literal_separator(true)
                        .build()
                        .context(|| "cannot read a glob")?,
                );
            }
        }
        set.build().map(Self).context(|| "cannot compile the globs")
    }

    /// The indices of the patterns that match, in order.
    pub fn matches(&self, path: &[u8]) -> impl Iterator<Item = usize> + use<> {
        let found = self.0.matches(path.to_path_lossy());
        found.into_iter().map(|index| index / 2)
    }
}

/// With no patterns, every file in a known language is watched.
pub struct Watch<'a> {
    patterns: &'a [String],
    globs: Globs,
}

impl<'a> Watch<'a> {
    pub fn new(patterns: &'a [String]) -> Result<Self> {
        let globs = Globs::new(patterns)?;
        Ok(Self { patterns, globs })
    }

    pub fn covers(&self, path: &[u8]) -> bool {
        match self.patterns {
            [] => Language::of(&path.to_str_lossy()).is_some(),
            _ => self.globs.0.is_match(path.to_path_lossy()),
        }
    }

    /// Whether a file is read, for its own sake or for its macros.
    pub fn needs(&self, path: &[u8]) -> bool {
        is_header(path) || self.covers(path)
    }

    /// Lower is riskier.
    pub fn rank(&self, path: &[u8]) -> Option<usize> {
        self.globs.matches(path).next()
    }

    /// The patterns that match no file of `trees`.
    pub fn unmatched(&self, trees: [&Tree; 2]) -> Vec<String> {
        let mut patterns: Vec<_> = self.patterns.iter().map(Some).collect();
        for (path, _) in trees.into_iter().flat_map(Tree::files) {
            (self.globs.matches(&path)).for_each(|index| patterns[index] = None);
        }
        patterns.into_iter().flatten().cloned().collect()
    }
}
