//! File systems that take `readme` for `README`, as those of Windows and macOS do, also under Linux,
//! or one Unicode spelling of `é` for the other, as those of macOS do.

use bstr::{BString, ByteSlice};
use rustc_hash::FxHashMap;
use unicode_normalization::UnicodeNormalization;

use super::state::State;
use super::would_overwrite;
use crate::Result;
use crate::tree::path;

/// On such a file system, refuses `paths` that would lead to one file or folder.
pub fn refuse_clashes(state: &State, paths: impl FnOnce() -> Vec<BString>) -> Result<()> {
    let (case, normalization) = (state.ignores_case(), state.ignores_normalization());
    let ignored = match (case, normalization) {
        (false, false) => return Ok(()),
        (true, false) => "letter case",
        (false, true) => "Unicode normalization",
        (true, true) => "letter case and Unicode normalization",
    };
    let folded = |path: &[u8]| {
        let name = path.to_str_lossy();
        let name = if case {
            name.to_lowercase()
        } else {
            name.into()
        };
        if normalization {
            name.nfd().collect()
        } else {
            name
        }
    };
    let (paths, mut spellings, mut clashes) = (paths(), FxHashMap::default(), Vec::new());
    for whole in &paths {
        let clash = path::parents(whole).chain([&whole[..]]).find_map(|path| {
            let first = *spellings.entry(folded(path)).or_insert(path);
            (first != path).then(|| format!("{} and {}", first.as_bstr(), path.as_bstr()))
        });
        clashes.extend(clash);
    }
    clashes.dedup();
    if clashes.is_empty() {
        return Ok(());
    }
    let why = format!("is on a file system that ignores {ignored}, and so cannot tell these apart");
    Err(would_overwrite(&state.folder, &why, &clashes).hint(
        "write the tree to another file system; where a patch renames one to the other, --out will do",
    ))
}
