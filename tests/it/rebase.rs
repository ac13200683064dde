//! `rebase`, and the rules about pins.

use std::process::Stdio;
use std::time::Instant;

use insta::assert_snapshot;

use crate::common::{Sandbox, diff, line_patch, numbered, with_line};

const TREE: &str = ".lfpatch/rebase";

/// Writes `next/` as a copy of `base/`.
fn copy_base(sandbox: &Sandbox) {
    for (path, bytes) in sandbox.files("base") {
        sandbox.write(&format!("next/{}", path.display()), bytes);
    }
}

/// A set whose first patch also adds a line at the end of `f.c`, and conflicts with `next/`.
fn conflicting() -> Sandbox {
    let sandbox = Sandbox::with_set();
    let patched = with_line(&numbered(40), "line 5", "five") + "getenv(\"LF_FAST\");\n";
    sandbox.write(
        "patches/1.patch",
        format!(
            "Subject: Spell five\n\n{}",
            diff("f.c", &numbered(40), &patched)
        ),
    );
    sandbox.extend_manifest("[[switch]]\nname = \"LF_FAST\"\npatch = \"1\"\nsummary = \"Fast\"\nkind = \"bool\"\noff = \"0\"\ndefault = \"1\"\n");
    sandbox.ok(&["lock"]);
    copy_base(&sandbox);
    sandbox.replace("next/f.c", "line 4\n", "four\n");
    sandbox
}

fn resolved() -> String {
    numbered(40).replace("line 4\nline 5\n", "four\nfive\n") + "getenv(\"LF_FAST\");\n"
}

#[test]
fn a_dry_run_gives_every_patch_its_status_and_writes_nothing() {
    let (sandbox, text) = (Sandbox::with_set(), numbered(40));
    let of = |name: &str| text.replace("line", name);
    for name in [
        "moved", "merged", "absorbed", "partly", "renamed", "deleted",
    ] {
        sandbox.write(&format!("base/{name}.c"), of(name));
        let changed = of(name)
            .replace(" 10\n", " ten\n")
            .replace(" 30\n", " thirty\n");
        sandbox.add_patch(name, diff(&format!("{name}.c"), &of(name), &changed), "");
    }
    sandbox.ok(&["lock"]);
    copy_base(&sandbox);
    sandbox.replace("next/f.c", "line 5\n", "V\n");
    sandbox.write("next/moved.c", format!("top\n{}", of("moved")));
    sandbox.replace("next/merged.c", " 12\n", " twelve\n");
    sandbox.write(
        "next/absorbed.c",
        of("absorbed")
            .replace(" 10\n", " ten\n")
            .replace(" 30\n", " thirty\n"),
    );
    sandbox.replace("next/partly.c", " 10\n", " ten\n");
    sandbox.write(
        "next/sub/other.c",
        of("renamed").replace(" 20\n", " twenty\n"),
    );
    for gone in ["next/renamed.c", "next/deleted.c"] {
        fs_err::remove_file(sandbox.path(gone)).unwrap();
    }
    let before = sandbox.files("");
    assert_snapshot!(sandbox.run(&["rebase", "--onto", "next", "--dry-run"]).exits(3), @r"
    the base moves from tree c63888df9388 to tree 21e1f78e01d2; without git history, its ancestry cannot be known
    1         conflicted  1.patch
        f.c: both changed the same lines
    2         blocked     2.patch
        waits for 1
    3         clean       3.patch
    moved     moved       moved.patch
    merged    merged      merged.patch
    absorbed  absorbed    absorbed.patch
    partly    merged      partly.patch
    renamed   moved       renamed.patch
    deleted   conflicted  deleted.patch
        deleted.c: upstream deleted it, and the patch changes it
    error: 2 patches would conflict; nothing was written
    ");
    assert_eq!(sandbox.files(""), before);

    sandbox.write("next/f.c", &text);
    sandbox.write("next/deleted.c", of("deleted"));
    let report = sandbox.ok(&["rebase", "--onto", "next", "--json"]).json();
    let changed = [
        "absorbed.patch",
        "manifest.lock",
        "manifest.toml",
        "merged.patch",
        "partly.patch",
        "renamed.patch",
    ];
    assert_eq!(
        report["changed"],
        serde_json::json!(changed.map(|file| format!("patches/{file}")))
    );
    assert_eq!(
        sandbox.ok(&["apply", "--json"]).json()["tree"],
        report["tree"]
    );
    assert_eq!(
        sandbox.read("build/tree/sub/other.c"),
        of("renamed")
            .replace(" 10\n", " ten\n")
            .replace(" 20\n", " twenty\n")
            .replace(" 30\n", " thirty\n")
    );
    assert!(sandbox.read("build/tree/partly.c").contains("thirty"));
    sandbox.ok(&["check"]);
}

#[test]
fn a_conflict_stops_the_rebase_and_leaves_the_set_alone() {
    let sandbox = conflicting();
    let before = sandbox.files("patches");
    assert_snapshot!(sandbox.run(&["rebase", "--onto", "next"]).exits(3), @r"
    the base moves from tree bde685c68a06 to tree a7a6ffdcc505; without git history, its ancestry cannot be known
    1  conflicted  1.patch
        f.c: both changed the same lines
    error: the rebase stopped at patch 1; the set is unchanged
    hint: mend the files in $TOP/work/.lfpatch/rebase, and run `lfpatch rebase --continue`; `--abort` gives up
    ");
    assert!(
        sandbox
            .read(&format!("{TREE}/f.c"))
            .contains("<<<<<<< upstream\nfour\nline 5\n=======\nline 4\nfive\n>>>>>>> patch 1\n")
    );
    sandbox
        .run(&["rebase", "--continue"])
        .exits(3)
        .says("still has conflict markers");
    sandbox
        .run(&["rebase", "--onto", "next"])
        .exits(2)
        .says("in progress");
    sandbox.ok(&["rebase", "--abort"]);
    assert_eq!(sandbox.files("patches"), before);

    sandbox.run(&["rebase", "--onto", "next"]).exits(3);
    sandbox.write(&format!("{TREE}/f.c"), resolved());
    sandbox.write(&format!("{TREE}/f.c.orig"), "left by a merge tool");
    sandbox.write(&format!("{TREE}/helper.c"), "needed now\n");
    assert_eq!(sandbox.files("patches"), before);
    sandbox.ok(&["rebase", "--continue"]);
    sandbox.ok(&["apply"]);
    assert_eq!(
        sandbox.read("build/tree/f.c"),
        with_line(&resolved(), "line 6", "six")
    );
    assert_eq!(sandbox.files("build/tree").len(), 3);
    assert!(
        sandbox
            .read("patches/1.patch")
            .starts_with("Subject: Spell five\n")
    );
    sandbox.ok(&["check"]);
}

#[test]
fn a_resolution_that_drops_a_hunk_needs_a_reason() {
    let sandbox = conflicting();
    sandbox.run(&["rebase", "--onto", "next"]).exits(3);
    sandbox.write(
        &format!("{TREE}/f.c"),
        resolved().replace("getenv(\"LF_FAST\");\n", ""),
    );
    assert_snapshot!(sandbox.run(&["rebase", "--continue"]).exits(1), @r#"
    error: the resolution of patch 1 loses something that upstream does not have
      the switch LF_FAST
      f.c: the line `getenv("LF_FAST");`
    hint: restore it in $TOP/work/.lfpatch/rebase, or give it up with `lfpatch rebase --continue --retire REASON`
    "#);
    sandbox
        .ok(&["rebase", "--continue", "--retire", "always fast now"])
        .says("retired the switch LF_FAST");
    assert!(sandbox.manifest().contains("reason = \"always fast now\""));
}

#[test]
fn a_dropped_removal_file_or_mode_is_a_loss_and_an_adapted_line_is_not() {
    let (sandbox, text) = (Sandbox::with_empty_set(), numbered(40));
    let calling = |call: &str| with_line(&text, "line 5", call);
    sandbox.write("base/f.c", calling("run(old_ctx, 1);"));
    let changes = [
        diff(
            "f.c",
            &calling("run(old_ctx, 1);"),
            &calling("run(old_ctx, 2);").replace("line 30\n", ""),
        ),
        diff("new.c", "", "new\n"),
        "diff --git a/g.c b/g.c\nold mode 100644\nnew mode 100755\n".into(),
    ];
    sandbox.add_patch("1", changes.concat(), "");
    sandbox.ok(&["lock"]);
    copy_base(&sandbox);
    sandbox.write("next/f.c", calling("run(new_ctx, 1, flags);"));
    sandbox.run(&["rebase", "--onto", "next"]).exits(3);
    sandbox.write(&format!("{TREE}/f.c"), calling("run(new_ctx, 2, flags);"));
    for file in ["new.c", "g.c"] {
        fs_err::remove_file(sandbox.path(TREE).join(file)).unwrap();
    }
    sandbox.write(&format!("{TREE}/g.c"), &text);
    assert_snapshot!(sandbox.run(&["rebase", "--continue"]).exits(1), @r"
    error: the resolution of patch 1 loses something that upstream does not have
      mode 100755 of g.c
      the file new.c
      new.c: the line `new`
      f.c: the removal of `line 30`
    hint: restore it in $TOP/work/.lfpatch/rebase, or give it up with `lfpatch rebase --continue --retire REASON`
    ");
    // Taking upstream's side loses the patch's argument.
    sandbox.write(&format!("{TREE}/f.c"), calling("run(new_ctx, 1, flags);"));
    sandbox
        .run(&["rebase", "--continue"])
        .exits(1)
        .says("the line `run(old_ctx, 2);`");
}

#[test]
fn a_new_release_gets_variants_only_where_the_text_had_to_change() {
    let sandbox = Sandbox::with_set();
    sandbox.add_patch(
        "4",
        line_patch("g.c", &numbered(40), "line 10", "ten"),
        "optional = true\nreleases = \"r1\"\n",
    );
    sandbox.add_patch(
        "5",
        line_patch("g.c", &numbered(40), "line 20", "twenty"),
        "os = \"windows\"\nrequires = [\"3\"]\n",
    );
    sandbox.ok(&["lock"]);
    let old_tree = sandbox.ok(&["apply", "--json"]).json()["tree"].clone();
    copy_base(&sandbox);
    sandbox.replace("next/f.c", "line 9\n", "nine\n");
    sandbox.write(
        "next/g.c",
        numbered(40)
            .replace("line 30\n", "thirty\n")
            .replace("line 18\n", "eighteen\n"),
    );
    sandbox.ok(&["rebase", "--onto", "next", "--as", "r2"]);
    assert_snapshot!(sandbox.manifest(), @r#"
    format = 1
    name = "demo"
    version = "0.1.0"

    [[release]]
    name = "r1"
    base = { path = "base" }

    [[release]]
    name = "r2"
    base = { path = "next" }

    [[patch]]
    id = "1"
    file = "1.patch"

    [[patch]]
    id = "2"
    context = ["1"] # shares lines
    variants = [
      { file = "2.patch", releases = "r1" },
      { file = "r2/2.patch", releases = "r2.." },
    ]

    [[patch]]
    id = "3"
    file = "3.patch"
    upstream = "r2.."
    releases = "r1"

    [[patch]]
    id = "4"
    file = "4.patch"
    optional = true
    releases = "r1.."

    [[patch]]
    id = "5"
    requires = ["3"]
    variants = [
      { file = "5.patch", os = "windows", releases = "r1" },
      { file = "r2/5.patch", os = "windows", releases = "r2.." },
    ]
    "#);
    assert_eq!(
        sandbox.ok(&["apply", "--release", "r1", "--json"]).json()["tree"],
        old_tree
    );
    sandbox
        .ok(&["apply", "--os", "windows", "--with", "4"])
        .says("left out 3: release r2 has it already");
    sandbox.ok(&["check"]);
}

#[test]
fn a_base_that_was_edited_in_place_comes_from_the_cache_or_from_history() {
    for in_clone in [false, true] {
        let sandbox = Sandbox::with_set();
        if in_clone {
            sandbox.edit_manifest("path = \"base\"", "path = \"base\", tracked = true");
            sandbox.commit(".", "start");
            sandbox.ok(&["lock"]);
            sandbox.commit(".", "lock");
        }
        sandbox.replace("base/f.c", "line 3\n", "three\n");
        if in_clone {
            sandbox.commit(".", "edit the base");
            sandbox.git(".", &["clone", "-q", "--no-local", ".", "../clone"]);
            fs_err::remove_dir_all(sandbox.top.join("cache")).unwrap();
        }
        let root = if in_clone { "../clone" } else { "." };
        sandbox.run(&["-C", root, "lock"]).exits(3);
        sandbox
            .ok(&["-C", root, "rebase", "--onto", "base"])
            .says("merged");
        sandbox.ok(&["-C", root, "apply"]);
        assert!(
            sandbox
                .read(&format!("{root}/build/tree/f.c"))
                .contains("three\nline 4\nfive\nsix\n")
        );
    }
}

/// A set on the second of three commits in `../up`, which also has a branch `side` off the first.
fn on_git() -> (Sandbox, [String; 3]) {
    let sandbox = Sandbox::new();
    let commits = [38, 39, 40].map(|count| {
        sandbox.write("../up/f.c", numbered(count));
        sandbox.commit("../up", "grow")
    });
    sandbox.git("../up", &["checkout", "-qb", "side", &commits[0]]);
    sandbox.commit("../up", "aside");
    sandbox.ok(&["init", "--base", &format!("../up#{}", commits[1])]);
    sandbox.add_patch("1", line_patch("f.c", &numbered(39), "line 5", "five"), "");
    sandbox.ok(&["lock"]);
    (sandbox, commits)
}

#[test]
fn a_pin_moves_backward_only_with_a_reason() {
    let (sandbox, commits) = on_git();
    sandbox.commit(".", "start");
    sandbox
        .run(&["rebase", "--onto", &commits[0]])
        .exits(1)
        .says("moves backward");
    sandbox
        .run(&["rebase", "--onto", "../up#side"])
        .exits(1)
        .says("does not descend");
    sandbox.edit_manifest(&commits[1], &commits[2]);
    sandbox
        .run(&["lock"])
        .exits(2)
        .says("only a rebase moves a pin");
    sandbox
        .ok(&["rebase", "--onto", "main"])
        .says("moves forward");
    sandbox.ok(&["check", "--against", "HEAD"]);

    sandbox.ok(&["rebase", "--onto", &commits[0], "--reason", "a regression"]);
    sandbox
        .ok(&["check", "--against", "HEAD"])
        .says("because: a regression");
    sandbox.edit_manifest("pin-reason = \"a regression\"\n", "");
    sandbox
        .run(&["check", "--against", "HEAD"])
        .exits(1)
        .says("pin: release r1: the base moves backward");

    sandbox.write("../folder/f.c", numbered(30));
    sandbox
        .ok(&["rebase", "--onto", "../folder"])
        .says("cannot be known");
    sandbox
        .ok(&["check", "--against", "HEAD"])
        .says("cannot be known");
}

#[test]
fn a_merge_does_not_undo_the_move_of_a_branch() {
    let (sandbox, _) = on_git();
    sandbox.ok(&["rebase", "--onto", "main"]);
    sandbox.commit(".", "start");
    sandbox.git(".", &["checkout", "-qb", "bump"]);
    sandbox.git("../up", &["checkout", "-q", "main"]);
    sandbox.write("../up/f.c", numbered(41));
    sandbox.commit("../up", "grow");
    sandbox.ok(&["rebase", "--onto", "main"]);
    let bump = sandbox.commit(".", "bump");
    let moved = format!("commit {bump:.9} moved the base");
    sandbox.git(".", &["checkout", "-q", "main"]);
    sandbox.commit(".", "other");
    sandbox.git(".", &["merge", "-q", "--no-commit", "-sours", "bump"]);
    sandbox.run(&["lock"]).exits(2).says(&moved);
    sandbox.commit(".", "merge");
    sandbox.run(&["lock"]).exits(2).says(&moved);
    let check = ["check", "--against", "HEAD~"];
    sandbox.run(&check).exits(1).says(&moved);
    sandbox.edit_manifest("[[release]]", "[[release]]\npin-reason = \"too slow\"");
    sandbox.ok(&check);
    sandbox.git(".", &["checkout", "bump", "--", "patches"]);
    sandbox.ok(&["lock"]);
    sandbox.ok(&check);
}

#[test]
fn text_that_only_looks_like_the_pin_is_not_overwritten() {
    let (sandbox, commits) = on_git();
    let cmake = |commit: &str| format!("up TAG {commit}\njson TAG 0123456789\nup TAG {commit}\n");
    sandbox.write("pins", cmake(&commits[1]));
    sandbox.extend_manifest("[[pin-file]]\npath = \"pins\"\ntext = \"TAG {commit}\"\n");
    for command in [&["lock"][..], &["rebase", "--onto", "main"]] {
        let output = sandbox.run(command).exits(2);
        output.says("not be the pin: `TAG 0123456789` on line 2\n");
    }
    sandbox.edit_manifest("\"TAG", "\"up TAG");
    sandbox.replace("pins", &commits[1], &commits[2]);
    sandbox.ok(&["rebase", "--onto", "main"]);
    assert_eq!(sandbox.read("pins"), cmake(&commits[2]));
}

#[test]
fn files_that_repeat_the_pin_follow_it() {
    let (sandbox, commits) = on_git();
    let cmake = |commit: &str| format!("FetchContent_Declare(up\r\n  GIT_TAG {commit})\r\n");
    sandbox.write("CMakeLists.txt", cmake(&commits[1]));
    sandbox.write(
        "pin.h.in",
        "struct {int a;} ${release} \"{release} {short}\"\n",
    );
    sandbox.extend_manifest("[[pin-file]]\npath = \"CMakeLists.txt\"\ntext = \"GIT_TAG {commit}\"\n\n[[pin-file]]\npath = \"pin.h\"\ntemplate = \"pin.h.in\"\n");
    sandbox
        .run(&["check"])
        .exits(1)
        .says("pin.h does not have the locked pin");
    sandbox.ok(&["rebase", "--onto", "main", "--as", "r2"]);
    assert_eq!(sandbox.read("CMakeLists.txt"), cmake(&commits[2]));
    assert_eq!(
        sandbox.read("pin.h"),
        format!("struct {{int a;}} ${{release}} \"r2 {:.9}\"\n", commits[2])
    );
    sandbox.ok(&["check"]);
    sandbox.write("CMakeLists.txt", cmake(&commits[0]));
    sandbox
        .run(&["check"])
        .exits(1)
        .says("CMakeLists.txt does not have");
    sandbox
        .ok(&["lock"])
        .says(&format!("replaces `GIT_TAG {}` on line 2", commits[0]))
        .says("updated the pin in CMakeLists.txt");
    sandbox.write("CMakeLists.txt", "reworded");
    sandbox.run(&["check"]).exits(1).says("holds nothing like");
}

#[test]
fn a_layer_moves_too() {
    let sandbox = Sandbox::new();
    sandbox.write("base/f.c", numbered(40));
    for word in ["three", "III"] {
        sandbox.write(
            "boosts/0001.patch",
            line_patch("f.c", &numbered(40), "line 3", word),
        );
        sandbox.commit("boosts", word);
        sandbox.git("boosts", &["tag", word]);
    }
    sandbox.ok(&["init", "--base", "base", "--layer", "boosts#three"]);
    sandbox.add_patch(
        "1",
        line_patch(
            "f.c",
            &with_line(&numbered(40), "line 3", "three"),
            "line 5",
            "five",
        ),
        "",
    );
    sandbox.ok(&["lock"]);
    sandbox
        .ok(&["rebase", "--layer", "--onto", "III"])
        .says("layer 1 moves forward")
        .says("merged");
    sandbox.ok(&["apply"]);
    assert!(
        sandbox
            .read("build/tree/f.c")
            .contains("III\nline 4\nfive\n")
    );
}

#[test]
fn after_a_kill_continue_and_abort_both_work() {
    let sandbox = conflicting();
    let before = sandbox.files("patches");
    let reach_conflict = || {
        for (path, bytes) in &before {
            sandbox.write(&format!("patches/{}", path.display()), bytes);
        }
        sandbox.run(&["rebase", "--onto", "next"]).exits(3);
        sandbox.write(&format!("{TREE}/f.c"), resolved());
    };
    reach_conflict();
    let start = Instant::now();
    sandbox.ok(&["rebase", "--continue"]);
    let (mut longest, after) = (start.elapsed(), sandbox.files("patches"));
    let (mut interrupted, mut round) = (0, 0);
    while interrupted < 24 {
        round += 1;
        reach_conflict();
        let mut child = sandbox
            .command(&["rebase", "--continue"])
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        std::thread::sleep(longest.mul_f64((f64::from(round) * 0.618_034).fract()));
        child.kill().unwrap();
        child.wait().unwrap();
        if sandbox.path(".lfpatch/rebase.json").exists() {
            interrupted += 1;
            longest = longest.mul_f64(1.05);
            let (flag, wanted) = if interrupted % 2 == 0 {
                ("--abort", &before)
            } else {
                ("--continue", &after)
            };
            sandbox.ok(&["rebase", flag]);
            assert!(
                sandbox.files("patches") == *wanted,
                "{flag} in round {round}"
            );
        } else {
            longest = longest.mul_f64(0.8);
            assert!(sandbox.files("patches") == after);
        }
    }
}

/// The moment that a kill is least likely to hit: some of the set's files are written, and some not.
#[cfg(unix)]
#[test]
fn a_rebase_that_stopped_while_writing_goes_either_way() {
    for flag in ["--abort", "--continue"] {
        let sandbox = Sandbox::with_set();
        copy_base(&sandbox);
        sandbox.replace("next/f.c", "line 3\n", "three\n");
        // The new variants go into `patches/r2/`, which a dangling link keeps from being made.
        std::os::unix::fs::symlink("nowhere", sandbox.path("patches/r2")).unwrap();
        sandbox.write("a.in", "{release}\n");
        sandbox.extend_manifest("[[pin-file]]\npath = \"a.txt\"\ntemplate = \"a.in\"\n");
        sandbox.ok(&["lock"]);
        sandbox
            .run(&["rebase", "--onto", "next", "--as", "r2"])
            .exits(2);
        // Nothing is replaced until all is staged, so the file that a kill would leave is put there.
        assert_eq!(sandbox.read("a.txt"), "r1\n");
        fs_err::remove_file(sandbox.path("patches/r2")).unwrap();
        sandbox.write("a.txt", "my edit\n");
        let refused = sandbox.run(&["rebase", flag]).exits(2);
        refused.says("a.txt was edited");
        sandbox.write("a.txt", "r2\n");
        sandbox.ok(&["rebase", flag]);
        assert_eq!(
            sandbox.read("a.txt"),
            if flag == "--abort" { "r1\n" } else { "r2\n" }
        );
        sandbox.ok(&["check"]);
    }
}

#[test]
fn an_unrelated_upstream_change_never_reports_a_loss() {
    let mut seed = 7_u32;
    let mut text = || -> String {
        let mut line = |_| {
            seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            format!("word {}\n", (seed >> 16) % 5)
        };
        (0..6).map(&mut line).collect()
    };
    // Few distinct lines, so that each patch removes and adds the same ones in several files.
    let sandbox = Sandbox::with_empty_set();
    for number in 0..30 {
        let merged = format!("{number}.c");
        sandbox.write(&format!("base/{merged}"), numbered(9));
        let mut patch = line_patch(&merged, &numbered(9), "line 5", "five");
        for name in ["a", "b", "c"] {
            let (path, old) = (format!("{number}{name}.c"), text());
            sandbox.write(&format!("base/{path}"), &old);
            patch += &diff(&path, &old, &text());
        }
        sandbox.add_patch(&number.to_string(), patch, "");
    }
    sandbox.ok(&["lock"]);
    copy_base(&sandbox);
    for number in 0..30 {
        sandbox.replace(&format!("next/{number}.c"), "line 3\n", "three\n");
    }
    let report = sandbox.ok(&["rebase", "--onto", "next", "--dry-run"]);
    assert_eq!(report.stdout.matches("merged").count(), 30, "{report}");
}

#[test]
fn a_merge_that_takes_a_copy_of_a_function_for_the_original_stops() {
    let function = |name: &str, fifth: &str| {
        let body = with_line(&numbered(9), "line 5", fifth).replace('\n', "\n ");
        format!("void {name}() {{\n {body}}}\n")
    };
    let sandbox = Sandbox::with_empty_set();
    let old = function("q4", "line 5");
    sandbox.write("base/g.c", &old);
    sandbox.add_patch("1", diff("g.c", &old, &function("q4", "five")), "");
    sandbox.ok(&["lock"]);
    copy_base(&sandbox);
    // Upstream changes q4 and keeps its old text as q8, which a diff takes for the rest of q4.
    let changed = |text: &str| text.replace("line 1", "one");
    let copy = function("q8", "line 5");
    sandbox.write("next/g.c", changed(&old) + &copy);
    sandbox
        .run(&["rebase", "--onto", "next"])
        .exits(3)
        .says("g.c: a change went from `void q4() {` to similar lines in `void q8() {`");

    let mended = changed(&function("q4", "five")) + &copy;
    sandbox.write(&format!("{TREE}/g.c"), &mended);
    sandbox.ok(&["rebase", "--continue"]);
    sandbox.ok(&["apply"]);
    assert_eq!(sandbox.read("build/tree/g.c"), mended);
}

/// A set over `f.c` as `old`, with one patch that gives `patched`, and `next/` with `upstream`.
fn merging([old, patched, upstream]: [&str; 3]) -> Sandbox {
    let sandbox = Sandbox::with_empty_set();
    sandbox.write("base/f.c", old);
    sandbox.add_patch("1", diff("f.c", old, patched), "");
    sandbox.ok(&["lock"]);
    copy_base(&sandbox);
    sandbox.write("next/f.c", upstream);
    sandbox
}

#[test]
fn a_line_that_upstream_adds_elsewhere_or_an_undone_move_is_a_loss() {
    let file = |f: &str, g: &str| format!("f() {{\n{f}}}\n{}g() {{\n{g}}}\n", numbered(4));
    let cases = [
        ([" a;\n", " a;\n free;\n", " a(0);\n"], "the line `free;`"),
        (
            [" a;\n b;\n c;\n", " a;\n c;\n b;\n", " a(0);\n b;\n c;\n"],
            "the move of",
        ),
        (
            [
                " if\n  a;\n  b;\n",
                " if\n  a;\n b;\n",
                " if\n  a(0);\n  b;\n end\n",
            ],
            "the move of `b;`",
        ),
    ];
    for ([old, patched, upstream], loss) in cases {
        let (old, patched) = (file(old, " z;\n"), file(patched, " z;\n"));
        let upstream = file(upstream, " z;\n free;\n");
        let sandbox = merging([&old, &patched, &upstream]);
        sandbox.run(&["rebase", "--onto", "next"]).exits(3);
        sandbox.write(&format!("{TREE}/f.c"), &upstream);
        sandbox.run(&["rebase", "--continue"]).exits(1).says(loss);
    }
}

#[test]
fn a_change_that_upstream_took_is_no_loss_beside_its_opposite() {
    let old = with_line(&numbered(40), "line 30", "return;");
    let taken = |text: &str| with_line(text, "line 10", "line 10\nreturn;");
    let patched = with_line(&taken(&old), "line 5", "five");
    let upstream = taken(&numbered(40));
    let sandbox = merging([&old, &patched, &upstream]);
    sandbox.ok(&["rebase", "--onto", "next"]).says("merged");

    let upstream = with_line(&upstream, "line 4", "four");
    let sandbox = merging([&old, &patched, &upstream]);
    sandbox.run(&["rebase", "--onto", "next"]).exits(3);
    sandbox.write(
        &format!("{TREE}/f.c"),
        with_line(&upstream, "line 5", "five"),
    );
    sandbox.ok(&["rebase", "--continue"]);
}

#[test]
fn upstream_can_take_a_rename_or_a_mode() {
    let sandbox = Sandbox::with_empty_set();
    let rename = "diff --git a/g.c b/h.c\nrename from g.c\nrename to h.c\n";
    sandbox.add_patch(
        "1",
        line_patch("f.c", &numbered(40), "line 5", "five") + rename,
        "",
    );
    let mode = "diff --git a/f.c b/f.c\nold mode 100644\nnew mode 100755\n";
    sandbox.add_patch("2", mode, "");
    sandbox.ok(&["lock"]);
    sandbox.ok(&["apply", "--out", "next"]);
    sandbox.replace("next/f.c", "five", "line 5");
    let report = sandbox.ok(&["rebase", "--onto", "next", "--json"]).json();
    let statuses = [0, 1].map(|at| report["patches"][at]["status"].clone());
    assert_eq!(statuses, ["merged", "absorbed"]);
}

#[test]
fn what_a_build_left_does_not_join_the_patch() {
    let sandbox = conflicting();
    sandbox.run(&["rebase", "--onto", "next"]).exits(3);
    sandbox.write(&format!("{TREE}/f.c"), resolved());
    sandbox.write(&format!("{TREE}/f.o"), b"\0object");
    sandbox.run(&["rebase", "--continue"]).exits(2).says("f.o");
}

#[test]
fn a_release_moves_though_a_later_one_shares_its_variant() {
    let sandbox = Sandbox::with_empty_set();
    sandbox.add_patch("1", line_patch("f.c", &numbered(40), "line 5", "five"), "");
    sandbox.ok(&["lock"]);
    let second = with_line(&numbered(40), "line 7", "seven");
    let moved = with_line(&second, "line 3", "three");
    for (folder, text) in [("r2", &second), ("r3", &second), ("moved", &moved)] {
        sandbox.write(&format!("{folder}/f.c"), text);
    }
    for name in ["r2", "r3"] {
        sandbox.ok(&["rebase", "--onto", name, "--as", name]);
    }
    sandbox.ok(&["rebase", "--release", "r2", "--onto", "moved"]);
    for (name, text) in [("r2", &moved), ("r3", &second)] {
        sandbox.ok(&["apply", "--release", name, "--out", "out"]);
        assert_eq!(sandbox.read("out/f.c"), with_line(text, "line 5", "five"));
    }
}

#[test]
fn the_loss_check_follows_a_line_through_edits_on_both_sides() {
    let old = "run(ctx *c) {\n rows = n / 4;\n sync(c);\n if (n > 8 && c->slow)\n  launch(c, rows, 128);\n done(c);\n}\n";
    type Edits<'a> = &'a [(&'a str, &'a str)];
    let edit = |text: &str, edits: Edits| {
        let step = |text: String, (old, new): &(&str, &str)| text.replace(old, new);
        edits.iter().fold(text.to_owned(), step)
    };
    let (unsync, flag) = ((" sync(c);\n", ""), ("sync(c)", "sync(c, 0)"));
    let (four, tile) = (("> 8", "> 4"), ("128", "tile()"));
    // The patch, upstream, what the resolution makes of upstream's file, and whether that loses.
    let cases: [(Edits, Edits, Edits, bool); 10] = [
        (&[unsync], &[flag], &[], true),
        (&[unsync], &[flag], &[(" sync(c, 0);\n", "")], false),
        (&[unsync, (" done", " sync(c);\n done")], &[flag], &[], true),
        (
            &[("sync", "fence")],
            &[flag],
            &[(" if", " fence(c);\n if")],
            true,
        ),
        (&[four], &[("c->", "c.")], &[four], false),
        (&[("> 8", ">= 4")], &[("c->", "c.")], &[four], true),
        (
            &[tile],
            &[("launch(c,", "launch(c, stream,\n  ")],
            &[tile],
            false,
        ),
        (&[tile], &[("c, rows,", "c,")], &[tile], false),
        (&[tile], &[("c, rows,", "c,")], &[], true),
        (
            &[(" if", " warm(c);\n if")],
            &[(" if", " warm(c); // why\n if")],
            &[],
            false,
        ),
    ];
    for (patch, upstream, resolution, loses) in cases {
        let upstream = edit(old, upstream);
        let sandbox = merging([old, &edit(old, patch), &upstream]);
        sandbox.run(&["rebase", "--onto", "next"]).exits(3);
        sandbox.write(&format!("{TREE}/f.c"), edit(&upstream, resolution));
        sandbox.run(&["rebase", "--continue"]).exits(loses.into());
    }
    // Upstream takes the function to another file.
    let rest = numbered(40);
    let sandbox = merging([
        &(rest.clone() + old),
        &(rest.clone() + &edit(old, &[unsync])),
        &rest,
    ]);
    sandbox.write("next/run.c", old);
    sandbox.run(&["rebase", "--onto", "next"]).exits(3);
    sandbox.write(&format!("{TREE}/f.c"), &rest);
    let refusal = sandbox.run(&["rebase", "--continue"]).exits(1);
    refusal.says("run.c: the removal of `sync(c);`");
}

#[test]
fn a_layer_that_was_edited_in_place_comes_from_the_cache() {
    let (sandbox, text) = (Sandbox::with_empty_set(), numbered(40));
    sandbox.edit_manifest("base = {", "layers = [{ path = \"layer\" }]\nbase = {");
    sandbox.write(
        "layer/1.patch",
        line_patch("f.c", &text, "line 20", "twenty"),
    );
    sandbox.add_patch("1", line_patch("f.c", &text, "line 5", "five"), "");
    sandbox.ok(&["lock"]);
    sandbox.write("layer/2.patch", line_patch("f.c", &text, "line 7", "seven"));
    sandbox.run(&["lock"]).exits(3);
    sandbox
        .ok(&["rebase", "--layer", "--onto", "layer"])
        .says("merged");
}

/// Each patch changes `f.c` from one of `states` to the next, and upstream goes to `upstream`.
/// A state is the words for lines 5, 20 and 35.
fn chained(states: &[&str], upstream: &str, last_keys: &str) -> Sandbox {
    let sandbox = Sandbox::with_empty_set();
    sandbox.write("base/f.c", with_words(states[0]));
    for (number, pair) in (1..).zip(states.windows(2)) {
        let patch = diff("f.c", &with_words(pair[0]), &with_words(pair[1]));
        let keys = if number + 1 == states.len() {
            last_keys
        } else {
            ""
        };
        sandbox.add_patch(&number.to_string(), patch, keys);
    }
    sandbox.ok(&["lock"]);
    sandbox.write("next/f.c", with_words(upstream));
    sandbox
}

fn with_words(state: &str) -> String {
    let lines = ["line 5", "line 20", "line 35"]
        .into_iter()
        .zip(state.chars());
    lines.fold(numbered(40), |text, (line, word)| {
        with_line(&text, line, &format!("{line}{word}"))
    })
}

#[test]
fn patches_that_upstream_took_at_once_are_absorbed_and_no_others() {
    let windows = "os = \"windows\"\n";
    for (states, upstream, keys, statuses, result) in [
        (
            &["aaa", "baa", "caa", "daa"][..],
            "daa",
            "",
            "absorbed absorbed absorbed",
            "daa",
        ),
        (
            &["aaa", "baa", "bba", "cba", "dba"],
            "caz",
            "",
            "absorbed clean absorbed clean",
            "dbz",
        ),
        // The last also takes out a part of one that upstream did not take.
        (
            &["aaa", "baa", "bbb", "cab"],
            "caa",
            "",
            "absorbed clean merged",
            "cab",
        ),
        (&["aaa", "baa", "caa"], "zaa", "", "conflicted blocked", ""),
        (&["aaa", "bba", "cba"], "caa", "", "conflicted absorbed", ""),
        // The first would merge, and put back what the second takes out.
        (
            &["aaa", "bba", "baa"],
            "baa",
            "",
            "absorbed absorbed",
            "baa",
        ),
        (&["aaa", "baa", "aaa"], "aaz", "", "clean clean", "aaz"),
        // The second only undoes the first, which upstream never had.
        (&["aaa", "baa", "aba"], "zba", "", "conflicted blocked", ""),
        // Other systems would lose line 20.
        (
            &["aaa", "bba", "caa"],
            "caa",
            windows,
            "conflicted absorbed",
            "",
        ),
    ] {
        let sandbox = chained(states, upstream, keys);
        let report = sandbox
            .run(&["rebase", "--onto", "next", "--dry-run", "--json"])
            .json();
        let patches = report["patches"].as_array().unwrap().iter();
        let found: Vec<_> = patches.map(|it| it["status"].as_str().unwrap()).collect();
        assert_eq!(found.join(" "), statuses, "{states:?}");
        if !result.is_empty() {
            sandbox.ok(&["rebase", "--onto", "next"]);
            sandbox.ok(&["apply"]);
            assert_eq!(sandbox.read("build/tree/f.c"), with_words(result));
        }
    }
}

#[test]
fn a_chain_that_upstream_has_does_not_go_to_other_lines_or_another_file() {
    let (old, new) = ("o p q r 1 2 3 x 4 5 6", "s t u v 1 2 3 x 4 5 6");
    // Each state has the lines of `f` and `g`. Upstream has the last, and then its own.
    for (states, own) in [
        (
            &[
                [old, new],
                ["o p q r 1 2 3 4 5 6", new],
                ["", new],
                [new, ""],
            ][..],
            " y",
        ),
        (
            &[
                ["} a b } x d", ""],
                ["} a b N } x d", ""],
                ["} a b } N } x d", ""],
            ],
            " y",
        ),
        (
            &[
                ["2 3 4 5 6 x x 7", ""],
                ["2 3 4 5 6 8 x x 7", ""],
                ["3 2 4 5 6 x x x 7", ""],
            ],
            "",
        ),
    ] {
        let lines =
            |words: &str| String::from_iter(words.split_whitespace().map(|it| format!("{it}\n")));
        let tree_of = |[f, g]: [&str; 2]| {
            let (f, g) = (lines(f), lines(g));
            let files = [("f", &*f), ("g", &*g)].into_iter();
            crate::common::tree(&Vec::from_iter(files.filter(|it| !it.1.is_empty())))
        };
        let sandbox = Sandbox::with_empty_set();
        copy_base(&sandbox);
        for (path, file) in tree_of(states[0]).files() {
            sandbox.write(&format!("base/{path}"), file.blob.bytes().unwrap());
        }
        for (number, pair) in (1..).zip(states.windows(2)) {
            let patch = lfpatch::patch::write::diff(&tree_of(pair[0]), &tree_of(pair[1]));
            sandbox.add_patch(&number.to_string(), patch.unwrap(), "");
        }
        sandbox.ok(&["lock"]);
        sandbox.write(
            "next/f",
            lines(&[states[states.len() - 1][0], own].concat()),
        );
        sandbox.ok(&["rebase", "--onto", "next"]);
        sandbox.ok(&["apply"]);
        assert_eq!(
            sandbox.files("build/tree"),
            sandbox.files("next"),
            "{states:?}"
        );
    }
}
