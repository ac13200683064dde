//! File systems that take `readme` for `README`, as those of Windows and macOS do, also under Linux.

use bstr::{BString, ByteSlice};
use rustc_hash::FxHashMap;

use super::state::State;
use super::would_overwrite;
use crate::Result;
use crate::tree::path;

/// On such a file system, refuses `paths` that would lead to one file or folder.
pub fn refuse_clashes(state: &State, paths: impl FnOnce() -> Vec<BString>) -> Result<()> {
    if !state.ignores_case() {
        return Ok(());
    }
    let (paths, mut spellings, mut clashes) = (paths(), FxHashMap::default(), Vec::new());
    for whole in &paths {
        let clash = path::parents(whole).chain([&whole[..]]).find_map(|path| {
            let first = *spellings
                .entry(path.to_str_lossy().to_lowercase())
                .or_insert(path);
            (first != path).then(|| format!("{} and {}", first.as_bstr(), path.as_bstr()))
        });
        clashes.extend(clash);
    }
    clashes.dedup();
    if clashes.is_empty() {
        return Ok(());
    }
    let why = "is on a file system that ignores letter case, and so cannot tell these apart";
    Err(would_overwrite(&state.folder, why, &clashes).hint(
        "write the tree to another file system; where a patch renames one to the other, --out will do",
    ))
}
