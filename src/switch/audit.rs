//! The declared switches against the variables that the patches read.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use bstr::ByteSlice;
use regex::Regex;

use crate::Result;
use crate::manifest::Manifest;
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
    literals(&without_comment_lines(code))
        .into_iter()
        .filter(|(caller, name)| is_reader(caller) && is_upper(name))
        .map(|(_, name)| name.to_owned())
        .collect()
}

fn without_comment_lines(code: &[u8]) -> String {
    let is_comment = |line: &&[u8]| {
        [&b"//"[..], b"/*", b"* ", b"# "]
            .iter()
            .any(|start| line.trim_ascii_start().starts_with(start))
    };
    bstr::join("\n", code.lines().filter(|line| !is_comment(line)))
        .to_str_lossy()
        .into_owned()
}

/// Each quoted name, after the name of what it is passed to.
fn literals(code: &str) -> Vec<(&str, &str)> {
    let found = LITERAL.captures_iter(code);
    found
        .map(|groups| {
            [1, 2]
                .map(|index| groups.get(index).map_or("", |group| group.as_str()))
                .into()
        })
        .collect()
}

/// Whether code names a variable other than to set it. Any way of reading it will do.
fn mentions(code: &str, literals: &[(&str, &str)], variable: &str) -> bool {
    let words = code.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    let writes = literals
        .iter()
        .filter(|(caller, name)| *name == variable && is_writer(caller));
    words.filter(|word| *word == variable).count() > writes.count()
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

/// The lines of code that a patch adds, or removes.
fn code(diff: &Diff, sign: Sign) -> String {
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
    let lines = hunks
        .flat_map(|hunk| diff.lines(hunk))
        .filter(|line| line.sign == sign);
    without_comment_lines(&bstr::join("\n", lines.map(|line| line.text)))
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
        .flat_map(|(chosen, step)| compare(manifest, chosen, &step.diff))
        .collect())
}

fn compare(
    manifest: &Manifest,
    Selected { patch, variant }: &Selected,
    diff: &Diff,
) -> Vec<String> {
    let (added, removed) = (code(diff, Sign::Added), code(diff, Sign::Removed));
    let (quoted, id, file) = (literals(&added), &patch.id, &variant.file);
    let mut undeclared = undeclared(manifest, &quoted);
    for (_, moved) in literals(&removed) {
        undeclared.remove(moved);
    }
    let releases = || {
        manifest
            .releases
            .iter()
            .filter(|release| variant.serves(&release.name))
    };
    let unread = manifest.switches.iter().filter(|switch| {
        switch.patch.as_ref() == Some(id)
            && !switch.layer
            && releases().any(|release| switch.exists_in(&release.name))
            && !mentions(&added, &quoted, &switch.name)
    });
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

/// A name from a declared switch's family counts as read whatever it is passed to.
fn undeclared<'a>(manifest: &Manifest, quoted: &[(&str, &'a str)]) -> BTreeSet<&'a str> {
    let known: BTreeSet<&str> = super::names(manifest).collect();
    let families: BTreeSet<&str> = known.iter().filter_map(|name| family(name)).collect();
    let in_family = |caller: &str, name: &str| {
        !caller.is_empty()
            && !is_writer(caller)
            && family(name).is_some_and(|family| families.contains(family))
    };
    let read = quoted
        .iter()
        .filter(|(caller, name)| is_upper(name) && (is_reader(caller) || in_family(caller, name)));
    read.map(|(_, name)| *name)
        .filter(|name| {
            !known.contains(name) && !manifest.other_variables.iter().any(|other| other == name)
        })
        .collect()
}
