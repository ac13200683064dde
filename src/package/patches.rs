//! The patch list that every archive carries, and the archive of patches alone.

use bstr::ByteSlice;

use super::contents::Contents;
use super::file_name;
use crate::Result;
use crate::digest::TreeId;
use crate::markup::{escape, markdown_table};
use crate::patch::{PatchText, write};
use crate::selection::{Selected, Selection};
use crate::set::{Set, Step};
use crate::tree::Tree;

/// The base, then each layer.
pub(super) fn sources(selection: &Selection) -> Vec<String> {
    let layers = selection.release.layers.iter().map(ToString::to_string);
    std::iter::once(selection.release.base.to_string())
        .chain(layers)
        .collect()
}

pub(super) fn list(set: &Set, selection: &Selection) -> String {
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
    format!(
        "# {} {}\n\nRelease {}: {}.\n\n{}",
        escape(&set.manifest.name),
        escape(&set.manifest.version),
        escape(&selection.release.name),
        escape(&sources(selection).join(", then ")),
        markdown_table(
            &["id", "name", "version", "type", "summary"],
            selection.patches.iter().map(row)
        )
    )
}

pub(super) fn add_series(
    contents: &mut Contents,
    set: &Set,
    selection: &Selection,
    tree: TreeId,
) -> Result<()> {
    let mut series = String::new();
    let mut taken = std::collections::BTreeSet::new();
    let (ground, steps) = set.prepare(selection)?;
    let (mut before, mut has_binary) = (ground.tree, false);
    for (Selected { variant, .. }, step) in selection.patches.iter().zip(&steps) {
        let (bytes, strip) = portable(step, variant.strip, &mut before)?;
        has_binary |= bytes.contains_str("\nGIT binary patch");
        // A series cannot quote, so a name with a space or `#` would be misread.
        let mut name = file_name(&[variant.file.rsplit('/').next().unwrap_or_default()]);
        while name == "series" || !taken.insert(name.clone()) {
            name.insert(0, '_');
        }
        series += &match strip {
            1 => format!("{name}\n"),
            strip => format!("{name} -p{strip}\n"),
        };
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
         give each file of `patches/series` to `git apply`, in order and with the options on its line.\n\
         The result is the git tree {tree}.\n",
        escape(&sources(selection).join(", then "))
    );
    contents.add("README.md", readme);
    Ok(())
}

/// Applies `step`, and returns a text and a `-p` level with which other tools do the same. They
/// do not fit a patch to its files' line endings, so one that needs that is made again.
fn portable(step: &Step, strip: usize, tree: &mut Tree) -> Result<(Vec<u8>, usize)> {
    let (before, text) = (tree.clone(), step.diff.text().bytes());
    step.apply(tree)?;
    let literal = Step::new(
        String::new(),
        PatchText::new(text.into()),
        strip,
        step.as_quilt.clone(),
    )?;
    let mut result = before.clone();
    if literal.apply(&mut result).is_ok() && result.diff(tree)?.is_empty() {
        return Ok((text.into(), strip));
    }
    Ok((
        [step.diff.preamble(), &write::diff(&before, tree)?].concat(),
        1,
    ))
}
