//! The documentation says what the program does.

use std::path::{Path, PathBuf};

use lfpatch::manifest::Manifest;
use lfpatch::toml_file::TomlFile;

use crate::common::{Sandbox, line_patch, numbered, with_line};

fn in_repository(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

/// A page's fenced blocks in one language.
fn blocks(page: impl AsRef<Path>, language: &str) -> Vec<String> {
    let text = fs_err::read_to_string(page.as_ref()).unwrap();
    let fenced = text.split("```").skip(1).step_by(2);
    let wanted = fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'));
    wanted.map(Into::into).collect()
}

#[test]
fn the_guide_can_be_followed() {
    let (sandbox, text) = (Sandbox::new(), numbered(40));
    sandbox.write("llama.cpp/src/norm.c", &text);
    let five = with_line(&text, "line 5", "five");
    for (name, patch) in [
        (
            "0001-605-blas-v3",
            line_patch("src/norm.c", &text, "line 5", "five"),
        ),
        (
            "0003-605-fused-norm-v2",
            line_patch("src/norm.c", &five, "line 6", "six"),
        ),
    ] {
        sandbox.write(&format!("old/patches/{name}.patch"), patch);
    }
    // What the guide leaves to the reader: an editor, and a server to push to.
    let start = r#"
        lfpatch() { "$0" "$@"; }
        append() { echo edited >>"$1"; }
        EDITOR=append
        git init -q --bare server
        git config --global init.defaultBranch main
        git config --global remote.origin.url "$PWD/server"
        git config --global remote.origin.fetch '+refs/heads/*:refs/remotes/origin/*'
    "#;
    let script = start.to_owned() + &blocks(in_repository("docs/guide.md"), "sh").concat();
    let arguments = ["-exc", &script, env!("CARGO_BIN_EXE_lfpatch")];
    sandbox
        .output(sandbox.program("sh").args(arguments))
        .exits(0)
        .says("Revised 0003");
    let patched = with_line(&five, "line 6", "six");
    for folder in ["my-set/build/tree", "tree", "llama.cpp"] {
        assert_eq!(sandbox.read(&format!("{folder}/src/norm.c")), patched);
    }
    assert!(
        sandbox
            .read("my-set/patches/manifest.toml")
            .contains("context = [\"0001\"]")
    );
    assert!(
        sandbox
            .read("my-set/patches/0003-605-fused-norm-v2.patch")
            .contains("\n+edited\n")
    );
    assert!(sandbox.read("my-set/PATCHES.md").contains("fused-norm"));
}

#[test]
fn the_guides_manifest_is_valid() {
    let start = "format = 1\nname = 's'\nversion = '1'\n[[patch]]\nid = '0001'\nfile = '1.patch'\n";
    let text = start.to_owned() + &blocks(in_repository("docs/guide.md"), "toml").concat();
    let name = "docs/guide.md".into();
    assert_eq!(
        Manifest::parse(&TomlFile { name, text })
            .unwrap()
            .patches
            .len(),
        4
    );
}

#[test]
fn every_command_in_the_docs_has_only_options_that_exist() {
    let (sandbox, mut count) = (Sandbox::new(), 0);
    let pages = fs_err::read_dir(in_repository("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    for page in pages.chain([in_repository("README.md")]) {
        let text = ["sh", "console"]
            .map(|language| blocks(&page, language).concat())
            .concat();
        for line in text
            .lines()
            .filter_map(|line| line.trim_start_matches("$ ").strip_prefix("lfpatch "))
        {
            // Arguments are read in order, so a wrong one is refused before `--help` is seen.
            let words = line
                .split(' ')
                .take_while(|word| !["--", "#", "\\", ""].contains(word));
            sandbox.ok(&words.chain(["--help"]).collect::<Vec<_>>());
            count += 1;
        }
    }
    assert!(count > 20, "only {count} commands were found");
}

#[test]
fn the_reference_of_commands_is_current() {
    let sandbox = Sandbox::new();
    let overview = sandbox.ok(&["--help"]).stdout;
    let mut page = format!(
        "<!-- Generated from `--help` by tests/it/docs.rs. Do not edit. -->\n\n# Commands\n\n```text\n{overview}```\n"
    );
    let listed = overview
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let shared: Vec<_> = overview
        .lines()
        .filter_map(|line| line.trim().split_once("  "))
        .filter(|(option, _)| option.starts_with('-'))
        .collect();
    for name in listed
        .filter_map(|line| line.split(' ').nth(2))
        .filter(|name| !["", "help"].contains(name))
    {
        let help = sandbox.ok(&[name, "-h"]).stdout;
        let own = help
            .lines()
            .filter(|line| !shared.iter().any(|(_, text)| line.ends_with(text.trim())));
        let own = own.map(str::trim_end).collect::<Vec<_>>().join("\n");
        page += &format!(
            "\n## `{name}`\n\n```text\n{}\n```\n",
            own.trim_end_matches("Options:").trim_end()
        );
    }
    let path = in_repository("docs/commands.md");
    if fs_err::read_to_string(&path)
        .unwrap_or_default()
        .replace("\r\n", "\n")
        != page
    {
        fs_err::write(path, page).unwrap();
        panic!("docs/commands.md was out of date, and has been written again");
    }
}

#[test]
fn only_markers_on_lines_of_their_own_and_outside_code_get_the_table() {
    let sandbox = Sandbox::with_set();
    let (open, close) = ("<!-- lfpatch:patches -->", "<!-- /lfpatch:patches -->");
    for before in [
        format!("It starts at {open}\nkeep\n{close} ends it.\n"),
        format!("    {open}\n    keep\n    {close}\n"),
        format!("````\n```\n~~~\n{open}\nkeep\n{close}\n````\n"),
        format!("- ```md\n  {open}\n  keep\n  {close}\n  ```\n"),
        "```x``` is inline.\n".into(),
    ] {
        sandbox.write("README.md", format!("{before}\n{open}\n{close}\n"));
        sandbox.ok(&["docs"]);
        let readme = sandbox.read("README.md");
        assert!(
            readme.starts_with(&format!("{before}\n{open}\n| patch")),
            "{readme}"
        );
    }
}
