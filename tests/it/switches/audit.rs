//! Declared switches against the variables that patches read.

use lfpatch::set::Set;
use lfpatch::switch::audit::{findings, variables_read};

use crate::common::{Sandbox, diff};

#[test]
fn reads_are_told_from_writes_and_comments() {
    let code = br#"
        const char * a = std::getenv("A");
        let b = std::env::var_os(
            "B");
        c = os.environ['C']
        pub const D: Switch = Switch { name: "D", off: "0" };
        // getenv("COMMENT")
        setenv("WRITTEN", "1", 1); command.env("PASSED", "1"); env!("BUILT_IN"); printf("TEXT");
    "#;
    assert_eq!(Vec::from_iter(variables_read(code)), ["A", "B", "C", "D"]);
}

#[test]
fn the_comparison_goes_both_ways() {
    let sandbox = Sandbox::with_empty_set();
    sandbox.edit_manifest("format = 1\n", "format = 1\nother-variables = [\"HOME\"]\n");
    let code = "getenv(\"X_LF_READ\"); getenv(\"HOME\"); getenv(\"SECRET\"); flag(\"X_LF_HELPED\");\n// X_LF_UNREAD\nsetenv(\"X_LF_UNREAD\");\n";
    sandbox.add_patch(
        "1",
        diff("new.c", "", code) + &diff("notes.md", "", "getenv(\"PROSE\") X_LF_UNREAD\n"),
        "",
    );
    for name in ["X_LF_READ", "X_LF_UNREAD"] {
        sandbox.extend_manifest(&format!(
            "[[switch]]\nname = \"{name}\"\npatch = \"1\"\noff = 0\n"
        ));
    }
    let set = Set::open(&sandbox.path(""), &sandbox.context()).unwrap();
    insta::assert_snapshot!(findings(&set).unwrap().join("\n"), @r"
    patch 1 (1.patch) reads SECRET, which is neither a [[switch]] nor in `other-variables`
    patch 1 (1.patch) reads X_LF_HELPED, which is neither a [[switch]] nor in `other-variables`
    switch X_LF_UNREAD belongs to patch 1, but 1.patch never reads it
    ");
}
