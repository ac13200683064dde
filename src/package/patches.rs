//! The patch list that every archive carries, and the archive of patches alone.

use bstr::ByteSlice;

use super::contents::Contents;
use super::file_name;
use crate::Result;
use crate::digest::TreeId;
use crate::lock::Pin;
use crate::markup::{escape, markdown_table};
use crate::patch::write;
use crate::selection::{Selected, Selection};
use crate::set::Set;

/// The locked base, then each layer.
pub(super) fn pins<'a>(set: &'a Set, selection: &Selection) -> Result<Vec<&'a Pin>> {
    Ok(set
        .locked_release(&selection.release.name)?
        .pins()
        .collect())
}

/// What the patches stand on, in Markdown.
fn ground(set: &Set, selection: &Selection) -> Result<String> {
    let names = pins(set, selection)?.into_iter().map(Pin::public_name);
    Ok(escape(&Vec::from_iter(names).join(", then ")))
}

pub(super) fn list(set: &Set, selection: &Selection) -> Result<String> {
    let row = |Selected { patch, variant, .. }: &Selected| {
        let types: Vec<_> = patch.types.iter().map(ToString::to_string).collect();
        let cells = [
            Some(&patch.id),
            patch.name.as_ref(),
            variant.version.as_ref(),
            Some(&types.join(", ")),
            patch.summary.as_ref(),
        ];
        cells.map(|text| escape(text.map_or("", String::as_str)))
    };
    Ok(format!(
        "# {} {}\n\nRelease {}: {}.\n\n{}",
        escape(&set.manifest.name),
        escape(&set.manifest.version),
        escape(&selection.release.name),
        ground(set, selection)?,
        markdown_table(
            &["id", "name", "version", "type", "summary"],
            selection.patches.iter().map(row)
        )
    ))
}

pub(super) fn add_series(
    contents: &mut Contents,
    set: &Set,
    selection: &Selection,
    tree: TreeId,
) -> Result<()> {
    let mut series = String::new();
    let mut taken = std::collections::BTreeSet::new();
    let (start, steps) = set.prepare(selection)?;
    let (mut after, mut has_binary) = (start.tree, false);
    for (Selected { variant, .. }, step) in selection.patches.iter().zip(&steps) {
        let before = after.clone();
        step.apply(&mut after)?;
        // Other tools read no headings, fit no line endings and mend no damage. They agree with
        // us on hunks that are at their lines and have their context, so each is written again.
        let changes = write::diff(&before, &after)?;
        if changes.is_empty() {
            continue;
        }
        let bytes = step.diff.with_changes(&changes);
        has_binary |= bytes.contains_str("\nGIT binary patch");
        // A series cannot quote, so a name with a space or `#` would be misread.
        let mut name = file_name(&[variant.file.rsplit('/').next().unwrap_or_default()]);
        while name == "series" || !taken.insert(name.clone()) {
            name.insert(0, '_');
        }
        series += &format!("{name}\n");
        contents.add(format!("patches/{name}"), bytes);
    }
    contents.add("patches/series", series);
    let how = match has_binary {
        true => "since quilt and `patch` cannot change binary files,\n",
        false => "run\n\n    QUILT_PATCHES=PATH/TO/patches quilt push -a\n\nor ",
    };
    let readme = format!(
        "# Applying these patches\n\n\
         Start from {}. At the top of that tree, {how}\
         give each file of `patches/series` to `git apply`, in order.\n\
         The result is the git tree {tree}.\n",
        ground(set, selection)?
    );
    contents.add("README.md", readme);
    Ok(())
}
