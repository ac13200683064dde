//! Recipes, toolchains, builds and releases, on projects of a few lines.

mod cargo;
mod ci;
mod cmake;
mod commands;
mod package;
mod recipes;
#[cfg(unix)]
mod toolchain;

use std::process::Command;

use crate::common::{Output, Sandbox};

/// Joins two files into a script that prints them.
const SCRIPT_RECIPE: &str = r#"
outputs = ["{build}/hello"]

[commands]
build = [["sh", "make.sh", "{build}/hello"]]

[package]
smoke = [["hello"]]
"#;

/// A locked set over `files`, whose patch `0001` changes the word `plain` to `patched` in the first.
fn set_over(files: &[(&str, &str)], recipe: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    for (path, text) in files {
        sandbox.write(&format!("base/{path}"), text);
    }
    let (path, text) = files[0];
    sandbox.write(
        "patches/0001.patch",
        diff(path, text, &text.replace("plain", "patched")),
    );
    sandbox.write(
        "patches/manifest.toml",
        "format = 1\nname = \"demo\"\nversion = \"1.2.0\"\n\n\
         [[release]]\nname = \"r1\"\nbase = { path = \"base\" }\n\n\
         [[patch]]\nid = \"0001\"\nfile = \"0001.patch\"\n",
    );
    sandbox.write("recipes/cpu.toml", recipe);
    sandbox.ok(&["lock"]);
    sandbox
}

fn script_set() -> Sandbox {
    let make = "printf '#!/bin/sh\\necho %s \"$@\"\\n' \"$(cat word)\" > \"$1\"\nchmod +x \"$1\"\n";
    set_over(
        &[
            ("word", "plain\n"),
            ("make.sh", make),
            ("LICENSE", "Do as you like.\n"),
        ],
        SCRIPT_RECIPE,
    )
}

fn diff(path: &str, old: &str, new: &str) -> String {
    let old_name = if old.is_empty() {
        "/dev/null".into()
    } else {
        format!("a/{path}")
    };
    similar::TextDiff::from_lines(old, new)
        .unified_diff()
        .header(&old_name, &format!("b/{path}"))
        .to_string()
}

/// Adds the optional patch `id`, which makes `changes`: path, old text and new text.
fn add_optional_patch(sandbox: &Sandbox, id: &str, changes: &[(&str, &str, &str)]) {
    let patch: String = changes
        .iter()
        .map(|(path, old, new)| diff(path, old, new))
        .collect();
    add_optional_text(sandbox, id, &patch);
}

/// Adds the optional patch `id`, which points the link at `path` from `old` to `new`.
#[cfg(unix)]
fn add_relinking_patch(sandbox: &Sandbox, id: &str, path: &str, old: &str, new: &str) {
    use lfpatch::tree::{File, Mode, Tree};
    std::os::unix::fs::symlink(old, sandbox.path("base").join(path)).unwrap();
    let [old, new] = [old, new].map(|target| {
        let mut tree = Tree::default();
        tree.insert(path, File::new(Mode::Symlink, target)).unwrap();
        tree
    });
    let patch = lfpatch::patch::write::diff(&old, &new).unwrap();
    add_optional_text(sandbox, id, str::from_utf8(&patch).unwrap());
}

fn add_optional_text(sandbox: &Sandbox, id: &str, patch: &str) {
    sandbox.write(&format!("patches/{id}.patch"), patch);
    append(
        sandbox,
        "patches/manifest.toml",
        &format!("\n[[patch]]\nid = \"{id}\"\nfile = \"{id}.patch\"\noptional = true\n"),
    );
    sandbox.ok(&["lock"]);
}

fn append(sandbox: &Sandbox, path: &str, text: &str) {
    sandbox.write(path, sandbox.read(path) + text);
}

/// `lfpatch`, started by a shell after `setup`.
fn after(sandbox: &Sandbox, setup: &str, arguments: &[&str]) -> Command {
    let mut command = sandbox.program("sh");
    command
        .args([
            "-c",
            &format!("{setup}; exec \"$0\" \"$@\""),
            env!("CARGO_BIN_EXE_lfpatch"),
        ])
        .args(arguments);
    command
}

fn was_cached(build: &Output) -> bool {
    build.json()["targets"][0]["cached"].as_bool().unwrap()
}
