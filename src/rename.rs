//! Tells renamed files from removed and added ones, by their content.

use bstr::{BString, ByteSlice};
use rayon::prelude::*;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use std::hash::BuildHasher;

use crate::Result;
use crate::tree::{Change, File, Mode};

/// The share of bytes that two files must have in common, as in git.
const THRESHOLD: f64 = 0.5;
/// From this share on, a file that keeps its name in another folder comes before more similar ones, as in git.
const SAME_NAME_THRESHOLD: f64 = 0.75;
/// Past this many pairs of files, only exact copies and files of the same name are compared.
const MAX_PAIRS: usize = 4_000_000;

/// Pairs the removed paths that are `wanted` with the added paths that they became.
pub fn find(
    changes: &[Change],
    wanted: impl Fn(&BString) -> bool,
) -> Result<Vec<(BString, BString)>> {
    let removed = changes.iter().filter(|change| change.new.is_none());
    let removed = removed.filter_map(|change| Some((&change.path, change.old.as_ref()?)));
    let (removed, others): (Vec<_>, Vec<_>) = removed.partition(|(path, _)| wanted(path));
    let added = changes.iter().filter(|change| change.old.is_none());
    let added: Vec<_> = added
        .filter_map(|change| Some((&change.path, change.new.as_ref()?)))
        .collect();
    if removed.is_empty() || added.is_empty() {
        return Ok(Vec::new());
    }
    let (sources, targets) = (sketches(&removed), sketches(&added));
    let sources = sources.into_iter().collect::<Result<Vec<_>>>()?;
    let targets = targets.into_iter().collect::<Result<Vec<_>>>()?;
    let mut pairs = similar_pairs(&sources, &targets);
    // A wanted file may be gone for good, and its twin be the one that was renamed. Of an edited
    // folder, such a rival may no longer be there to read.
    if !pairs.is_empty() {
        let claimed: FxHashSet<_> = pairs.iter().map(|pair| pair.to).collect();
        let claimed = targets
            .iter()
            .filter(|target| claimed.contains(target.path));
        let mut rivals: Vec<_> = sketches(&others).into_iter().flatten().collect();
        let claims = similar_pairs(&rivals, claimed);
        let claimants: FxHashSet<_> = claims.iter().map(|pair| pair.from).collect();
        rivals.retain(|rival| claimants.contains(rival.path));
        pairs.extend(similar_pairs(&rivals, &targets));
    }
    pairs.sort_by(|a, b| {
        b.rank()
            .partial_cmp(&a.rank())
            .expect("a share is a number")
    });
    let (mut renames, mut taken) = (Vec::new(), FxHashSet::default());
    for Pair { from, to, .. } in pairs {
        if !taken.contains(from) && !taken.contains(to) {
            taken.extend([from, to]);
            renames.extend(wanted(from).then(|| (from.clone(), to.clone())));
        }
    }
    Ok(renames)
}

struct Pair<'a> {
    from: &'a BString,
    to: &'a BString,
    similarity: f64,
    same_name: bool,
}

impl Pair<'_> {
    /// The higher one is the likelier rename.
    fn rank(&self) -> (bool, bool, f64, bool) {
        let keeps_name = self.same_name && self.similarity >= SAME_NAME_THRESHOLD;
        (
            self.similarity == 1.0,
            keeps_name,
            self.similarity,
            self.same_name,
        )
    }
}

fn sketches<'a>(files: &[(&'a BString, &File)]) -> Vec<Result<Sketch<'a>>> {
    let sketch = |(path, file): &(&'a BString, &File)| Sketch::of(path, file);
    files.par_iter().map(sketch).collect()
}

fn similar_pairs<'a: 'b, 'b>(
    sources: &[Sketch<'a>],
    targets: impl IntoIterator<Item = &'b Sketch<'a>>,
) -> Vec<Pair<'a>> {
    let targets: Vec<_> = targets.into_iter().collect();
    let exhaustive = sources.len() * targets.len() <= MAX_PAIRS;
    let pairs = |source: &Sketch<'a>| {
        let compared = targets.iter().filter(|target| {
            exhaustive || source.name == target.name || source.lines == target.lines
        });
        let pairs = compared.map(|target| Pair {
            from: source.path,
            to: target.path,
            similarity: source.similarity(target),
            same_name: source.name == target.name,
        });
        pairs
            .filter(|pair| pair.similarity >= THRESHOLD)
            .collect::<Vec<_>>()
    };
    sources.par_iter().flat_map_iter(pairs).collect()
}

/// A file reduced to how many bytes each distinct line takes up.
struct Sketch<'a> {
    path: &'a BString,
    name: &'a [u8],
    size: usize,
    lines: FxHashMap<u64, usize>,
}

impl<'a> Sketch<'a> {
    /// A link gets an empty sketch, which resembles nothing.
    fn of(path: &'a BString, file: &File) -> Result<Self> {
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
            path,
            name: path.rsplit_str("/").next().unwrap_or_default(),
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tree::Tree;

    #[test]
    fn a_rival_takes_its_own_best_match_first() {
        let tree = |files: [(&str, std::ops::Range<usize>); 2]| {
            let mut tree = Tree::default();
            for (path, lines) in files {
                let text: String = lines.map(|line| format!("{line:03}\n")).collect();
                tree.insert(path, File::new(Mode::Regular, text)).unwrap();
            }
            tree
        };
        let old = tree([("wanted", 0..100), ("rival", 70..170)]);
        let new = tree([("a", 40..140), ("b", 70..170)]);
        let found = find(&old.diff(&new).unwrap(), |path| path == "wanted").unwrap();
        assert_eq!(found, [("wanted".into(), "a".into())]);
    }
}
