//! The declared switches against the variables that the patches read.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use bstr::ByteSlice;
use regex::Regex;

use crate::Result;
use crate::manifest::{Manifest, Patch, Variant};
use crate::patch::{Diff, Sign};
use crate::selection::Selected;
use crate::set::Set;

/// A quoted name, and the call, index or `Switch { name: …` that it opens.
static LITERAL: LazyLock<Regex> = LazyLock::new(|| {
    let opener = r"([0-9A-Za-z_:.]+)\s*(?:[(\[]|\{\s*name\s*:)\s*";
    Regex::new(&format!(r#"(?:{opener})?["']([A-Za-z_][0-9A-Za-z_]*)["']"#))
        .expect("the pattern is valid")
});

/// The environment variables that code reads by a literal name: through `getenv`, `env::var`,
/// `os.environ`, or a helper with `env` or `switch` in its name.
pub fn variables_read(code: &[u8]) -> BTreeSet<String> {
    literals(code)
        .into_iter()
        .filter(|(caller, name)| is_reader(caller) && is_upper(name))
        .map(|(_, name)| name)
        .collect()
}

/// Each quoted name outside comment lines, after the name of what it is passed to.
fn literals(code: &[u8]) -> Vec<(String, String)> {
    let is_comment = |line: &&[u8]| {
        [&b"//"[..], b"/*", b"* ", b"# "]
            .iter()
            .any(|start| line.trim_ascii_start().starts_with(start))
    };
    let code = bstr::join("\n", code.lines().filter(|line| !is_comment(line)));
    let text = |group: Option<regex::Match>| group.map_or("", |found| found.as_str()).to_owned();
    LITERAL
        .captures_iter(&code.to_str_lossy())
        .map(|groups| (text(groups.get(1)), text(groups.get(2))))
        .collect()
}

fn is_upper(name: &str) -> bool {
    !name.bytes().any(|letter| letter.is_ascii_lowercase())
}

fn is_reader(caller: &str) -> bool {
    let caller = caller.to_ascii_lowercase();
    (caller.contains("env") || caller.contains("switch")) && !is_writer(&caller)
}

fn is_writer(caller: &str) -> bool {
    caller.ends_with(".env")
        || ["setenv", "putenv", "set_var", "set_env", "remove"]
            .iter()
            .any(|word| caller.contains(word))
}

/// `GGML_LF` of `GGML_LF_FA_FP8`.
fn family(name: &str) -> Option<&str> {
    name.match_indices('_').nth(1).map(|(end, _)| &name[..end])
}

/// The lines of code that a patch adds, removes or shows as context.
fn code(diff: &Diff, sign: Sign) -> Vec<u8> {
    let is_prose = |path: &[u8]| {
        [".md", ".txt", ".rst"]
            .iter()
            .any(|end| path.ends_with_str(end))
    };
    let hunks = diff
        .sections
        .iter()
        .filter(|section| !is_prose(&section.path))
        .flat_map(|section| &section.hunks);
    bstr::join(
        "\n",
        hunks
            .flat_map(|hunk| diff.lines(hunk))
            .filter(|line| line.sign == sign)
            .map(|line| line.text),
    )
}

/// One sentence for each disagreement. A set that declares no switch at all, such as a
/// distribution's, is not held to this.
pub fn findings(set: &Set) -> Result<Vec<String>> {
    let manifest = &set.manifest;
    if manifest.switches.is_empty() && manifest.master_switch.is_none() {
        return Ok(Vec::new());
    }
    let variants = manifest
        .variants()
        .filter(|(_, variant)| !variant.superseded);
    let variants: Vec<Selected> = variants
        .map(|(patch, variant)| Selected { patch, variant })
        .collect();
    let steps = set.steps(&variants)?;
    Ok(variants
        .iter()
        .zip(steps)
        .flat_map(|(chosen, step)| compare(manifest, chosen.patch, chosen.variant, &step.diff))
        .collect())
}

fn compare(manifest: &Manifest, patch: &Patch, variant: &Variant, diff: &Diff) -> Vec<String> {
    let added = literals(&code(diff, Sign::Added));
    let moved: BTreeSet<String> = literals(&code(diff, Sign::Removed))
        .into_iter()
        .map(|(_, name)| name)
        .collect();
    let declared = || {
        manifest
            .switches
            .iter()
            .map(|switch| &switch.name)
            .chain(&manifest.master_switch)
    };
    let families: BTreeSet<&str> = declared().filter_map(|name| family(name)).collect();
    let in_family = |caller: &str, name: &str| {
        !caller.is_empty()
            && !is_writer(caller)
            && family(name).is_some_and(|family| families.contains(family))
    };
    let read = added
        .iter()
        .filter(|(caller, name)| is_upper(name) && (is_reader(caller) || in_family(caller, name)));
    let old_names = manifest
        .switches
        .iter()
        .flat_map(|switch| &switch.renamed_from)
        .chain(manifest.removed_switches.keys());
    let known: BTreeSet<&String> = declared()
        .chain(old_names)
        .chain(&manifest.other_variables)
        .chain(&moved)
        .collect();
    let undeclared: BTreeSet<&String> = read
        .map(|(_, name)| name)
        .filter(|name| !known.contains(name))
        .collect();

    let releases = || {
        manifest
            .releases
            .iter()
            .filter(|release| variant.serves(&release.name))
    };
    let unread = manifest.switches.iter().filter(|switch| {
        switch.patch.as_ref() == Some(&patch.id)
            && !switch.layer
            && releases().any(|release| switch.exists_in(&release.name))
            && !added
                .iter()
                .any(|(caller, name)| *name == switch.name && !is_writer(caller))
    });
    let (id, file) = (&patch.id, &variant.file);
    let undeclared = undeclared.iter().map(|name| format!("patch {id} ({file}) reads {name}, which is neither a [[switch]] nor in `other-variables`"));
    undeclared
        .chain(unread.map(|switch| {
            format!(
                "switch {} belongs to patch {id}, but {file} never reads it",
                switch.name
            )
        }))
        .collect()
}
