//! The small series under `tests/cases`: each gives its `expected` tree, or is refused for its cause.

use std::path::Path;

use crate::common::Sandbox;

/// `cause` is what the refusal must say.
fn run_case(name: &str, cause: Option<&str>) {
    let case = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/cases")
        .join(name.replace('_', "-"));
    let sandbox = Sandbox::new();
    let base = sandbox.files(case.join("base"));
    for (path, bytes) in &base {
        sandbox.write(&format!("base/{}", path.display()), bytes);
    }
    let series = case.join("patches/series");
    let import = sandbox.run(&["import", series.to_str().unwrap(), "--base", "base"]);
    assert_eq!(cause.is_some(), case.join("refused").exists());
    let Some(cause) = cause else {
        import.exits(0);
        sandbox.ok(&["apply"]);
        sandbox.ok(&["apply", "--in-place", "base"]);
        for folder in ["build/tree", "base"] {
            assert_eq!(sandbox.files(folder), sandbox.files(case.join("expected")));
        }
        return;
    };
    import.exits(3).says(cause);
    assert_eq!(
        sandbox.files("").len(),
        base.len(),
        "a refused import writes nothing"
    );

    // The same patches, listed by hand, are refused by both ways of applying.
    sandbox.ok(&["init", "--base", "base"]);
    for file in fs_err::read_to_string(series).unwrap().lines() {
        sandbox.add_patch(
            file,
            fs_err::read(case.join("patches").join(file)).unwrap(),
            "",
        );
    }
    sandbox.run(&["apply", "--unlocked"]).exits(3).says(cause);
    sandbox
        .run(&["apply", "--unlocked", "--in-place", "base"])
        .exits(3)
        .says(cause);
    assert!(!sandbox.path("build").exists());
    assert_eq!(sandbox.files("base"), base);
}

macro_rules! cases {
    ($($name:ident: $cause:expr,)*) => {
        $(#[test] fn $name() { run_case(stringify!($name), $cause); })*

        #[test]
        fn every_case_is_a_test() {
            let folders = fs_err::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases"));
            assert_eq!(folders.unwrap().count(), [$(stringify!($name)),*].len());
        }
    };
}

cases! {
    already_applied: Some("f.c: hunk 1 is already applied"),
    already_applied_shifted: Some("is already applied"),
    bom_in_patch: None,
    bom_in_source: Some("line 1 differs by a byte order mark"),
    crlf_content: None,
    crlf_patch_lf_tree: None,
    dotdot_path: Some("leaves the tree"),
    dup_context_already_applied: Some("is already applied"),
    dup_context_heading: None,
    dup_context_in_place: None,
    dup_context_shifted: Some("is ambiguous: it matches in 2 places"),
    fail_mid_series: Some("h.c: hunk 1 does not match"),
    fuzz_wrong_function: Some("hunk 1 does not match"),
    hunk_count_too_small: Some("more lines than its @@ header counts"),
    lf_patch_crlf_tree: Some("line endings differ: the file has CRLF"),
    sole_match_in_other_function: Some("matches only under another heading"),
    stripped_blank_context: None,
    stripped_blank_last_context: None,
    truncated_at_hunk_boundary: None,
    truncated_in_context: Some("truncated: it ends in the trailing context"),
    truncated_mid_hunk: Some("truncated: it ends inside hunk 2"),
    truncated_to_zero: Some("the patch is empty"),
}
