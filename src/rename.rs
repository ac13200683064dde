//! Tells renamed files from removed and added ones, by their content.

use bstr::{BString, ByteSlice};
use rayon::prelude::*;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use std::hash::BuildHasher;

use crate::Result;
use crate::tree::{Change, File, Mode};

/// The share of bytes that two files must have in common, as in git.
const THRESHOLD: f64 = 0.5;
/// Past this many pairs of files, only exact copies and files of the same name are compared.
const MAX_PAIRS: usize = 4_000_000;

/// Pairs the removed paths that are `wanted` with the added paths that they became.
pub fn find(
    changes: &[Change],
    wanted: impl Fn(&BString) -> bool,
) -> Result<Vec<(BString, BString)>> {
    let removed = changes
        .iter()
        .filter(|change| change.new.is_none() && wanted(&change.path));
    let removed: Vec<_> = removed
        .filter_map(|change| Some((&change.path, change.old.as_ref()?)))
        .collect();
    let added = changes.iter().filter(|change| change.old.is_none());
    let added: Vec<_> = added
        .filter_map(|change| Some((&change.path, change.new.as_ref()?)))
        .collect();
    if removed.is_empty() || added.is_empty() {
        return Ok(Vec::new());
    }
    let exhaustive = removed.len() * added.len() <= MAX_PAIRS;
    let sketch = |files: &[(&BString, &File)]| {
        files
            .par_iter()
            .map(|(path, file)| Sketch::of(path, file))
            .collect::<Result<Vec<_>>>()
    };
    let (sources, targets) = (sketch(&removed)?, sketch(&added)?);
    let candidates = |(from, source): (usize, &Sketch)| {
        let scored = targets.iter().enumerate().filter(|(_, target)| {
            exhaustive || source.name == target.name || source.lines == target.lines
        });
        let scored = scored.map(|(to, target)| {
            (
                source.similarity(target),
                source.name == target.name,
                from,
                to,
            )
        });
        scored
            .filter(|pair| pair.0 >= THRESHOLD)
            .collect::<Vec<_>>()
    };
    let mut pairs: Vec<_> = sources
        .par_iter()
        .enumerate()
        .flat_map_iter(candidates)
        .collect();
    pairs.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1.cmp(&a.1)));
    let (mut renames, mut taken) = (Vec::new(), FxHashSet::default());
    for (_, _, from, to) in pairs {
        let (from, to) = (removed[from].0, added[to].0);
        if !taken.contains(from) && !taken.contains(to) {
            taken.extend([from, to]);
            renames.push((from.clone(), to.clone()));
        }
    }
    Ok(renames)
}

/// A file reduced to how many bytes each distinct line takes up.
struct Sketch {
    name: BString,
    size: usize,
    lines: FxHashMap<u64, usize>,
}

impl Sketch {
    /// A link gets an empty sketch, which resembles nothing.
    fn of(path: &BString, file: &File) -> Result<Self> {
        let bytes = if file.mode == Mode::Symlink {
            Default::default()
        } else {
            file.blob.bytes()?
        };
        let mut lines = FxHashMap::default();
        for line in bytes.lines_with_terminator() {
            *lines.entry(FxBuildHasher.hash_one(line)).or_default() += line.len();
        }
        Ok(Self {
            name: path.rsplit_str("/").next().unwrap_or_default().into(),
            size: bytes.len(),
            lines,
        })
    }

    fn similarity(&self, other: &Self) -> f64 {
        let larger = self.size.max(other.size).max(1) as f64;
        if (self.size.min(other.size) as f64) < larger * THRESHOLD {
            return 0.0;
        }
        let shared = self
            .lines
            .iter()
            .filter_map(|(line, bytes)| Some(other.lines.get(line)?.min(bytes)));
        shared.sum::<usize>() as f64 / larger
    }
}
