//! Blocks with the same lines, which no heading tells apart. A change must not go to the wrong one.

use bstr::ByteSlice;
use lfpatch::git::merge_text;
use lfpatch::patch::scope;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::common::{Sandbox, diff, line_patch, numbered, seeded, tree};
use crate::patches::apply_at;

/// One arm of a `switch`. Arms of one `kind` differ only in their first line.
fn lines_of(name: &str, kind: usize) -> Vec<String> {
    let step = |step| format!("    step {};\n", if step == 5 { 50 + kind } else { step });
    let first = std::iter::once(format!("  case {name}:\n"));
    first.chain((0..10).map(step)).collect()
}

/// Arms of one kind.
fn arms(names: &[&str]) -> String {
    names.iter().flat_map(|name| lines_of(name, 0)).collect()
}

proptest! {
    #![proptest_config(seeded(600))]

    /// Upstream changes some lines, and adds others.
    #[test]
    fn a_written_hunk_never_lands_in_its_twin(
        arms in prop::collection::vec(0_usize..2, 2..6),
        meant: Index,
        edits in prop::collection::vec(any::<(Index, bool)>(), 1..5),
    ) {
        let arms = arms.iter().enumerate().flat_map(|(number, kind)| lines_of(&number.to_string(), *kind));
        let mut old: Vec<_> = std::iter::once("impl Kernel {\n".into()).chain(arms).collect();
        let mut new = old.clone();
        new[meant.index(old.len())].insert_str(0, "  tuned");
        let patch = diff("f", &old.concat(), &new.concat());
        for (at, inserts) in edits {
            let at = at.index(old.len());
            for text in [&mut old, &mut new] {
                text[at].insert_str(0, if inserts { "  added\n" } else { "  changed" });
            }
        }
        if let Ok(result) = apply_at(&tree(&[("f", &old.concat())]), patch, 1) {
            let tuned = |text: &[u8]| text.lines().position(|line| line.contains_str("tuned"));
            let result = result.get(b"f").unwrap().blob.bytes().unwrap();
            prop_assert_eq!(tuned(&result), tuned(new.concat().as_bytes()));
        }
    }

    /// Upstream adds, moves or removes whole arms.
    #[test]
    fn a_merge_is_right_or_stops(
        kinds in prop::collection::vec(0_usize..2, 4..7),
        (meant, line) in (any::<Index>(), 2_usize..10),
        edits in prop::collection::vec((0..3, any::<Index>(), any::<Index>()), 1..4),
    ) {
        let arms = kinds.iter().enumerate().map(|(number, kind)| lines_of(&number.to_string(), *kind));
        let mut arms: Vec<_> = arms.collect();
        let meant = arms[meant.index(arms.len())][0].clone();
        let texts = |arms: &[Vec<String>]| {
            let mut tuned = arms.to_vec();
            for arm in tuned.iter_mut().filter(|arm| arm[0] == meant) {
                arm[line] = "    tuned;\n".into();
            }
            [arms, &tuned].map(|arms| format!("void f() {{\n{}}}\n", arms.concat().concat()))
        };
        let [old, patched] = texts(&arms);
        // An arm that goes where another comes was renamed, for all that anyone can tell.
        let adds = edits.iter().any(|(edit, ..)| *edit == 0);
        for (number, (edit, from, to)) in edits.into_iter().enumerate() {
            let arm = match edit {
                0 => lines_of(&format!("new{number}"), from.index(2)),
                _ => arms.remove(from.index(arms.len())),
            };
            if edit < 2 || adds {
                arms.insert(to.index(arms.len() + 1), arm);
            }
        }
        let [upstream, wanted] = texts(&arms);
        let versions = [&old, &upstream, &patched].map(String::as_bytes);
        if let (merged, true) = merge_text(versions, Some(["", ""])).unwrap() {
            let [old, upstream, patched] = versions;
            let stops = scope::stray([old, patched], [upstream, &merged], scope::Way::Merged).is_some();
            prop_assert_eq!(stops, merged != wanted.as_bytes());
        }
    }
}

#[test]
fn written_context_grows_only_as_far_as_tells_twins_apart() {
    let arm =
        |name: &str| format!(" case {name}:\n a;\n b;\n c;\n d;\n e;\n f;\n g;\n h;\n i;\n j;\n");
    let header = |old: &str| {
        let patch = diff("f", old, &old.replacen(" e;", " tuned;", 1));
        patch
            .lines()
            .find(|line| line.starts_with("@@"))
            .unwrap()
            .to_owned()
    };
    assert_eq!(header(&(arm("1") + " k;\n")), "@@ -3,7 +3,7 @@");
    assert_eq!(header(&(arm("1") + &arm("2"))), "@@ -1,11 +1,11 @@");
    // More context would not help here.
    let rows = " e;\n".repeat(200);
    let patch = diff("f", &rows.repeat(2), &format!("{rows} new;\n{rows}"));
    assert!(patch.contains("@@ -198,6 +198,7 @@"), "{patch}");
}

#[test]
fn leaving_a_patch_out_does_not_send_another_to_a_twin() {
    let arm = |name: &str, step: &str| format!(" case {name}:\n a;\n {step};\n b;\n");
    let (base, sandbox) = (arm("q4", "old") + " end;\n", Sandbox::with_empty_set());
    let both = |step| arm("q4", "old") + &arm("q8", step) + " end;\n";
    sandbox.write("base/k.c", &base);
    sandbox.add_patch("adds", diff("k.c", &base, &both("old")), "");
    let tunes = "--- a/k.c\n+++ b/k.c\n@@ -6,3 +6,3 @@\n  a;\n- old;\n+ new;\n  b;\n";
    sandbox.add_patch("tunes", tunes, "");
    sandbox.add_patch(
        "other",
        line_patch("f.c", &numbered(40), "line 5", "five"),
        "",
    );
    sandbox.ok(&["lock"]);
    for command in ["apply", "edit"] {
        sandbox
            .run(&[command, "--without", "adds"])
            .exits(3)
            .says("patch tunes (tunes.patch) lands on other lines");
    }
    sandbox.ok(&["apply", "--without", "other"]);
    assert_eq!(sandbox.read("build/tree/k.c"), both("new"));
    // What is left out need not be readable, and one that conflicts is no part of the series.
    sandbox.write(
        "patches/other.patch",
        "--- a/f.c\n+++ b/f.c\n@@ -1,9 +1,9 @@\n",
    );
    sandbox.ok(&["apply", "--unlocked", "--without", "other"]);
    sandbox.edit_manifest(
        "file = \"tunes.patch\"",
        "file = \"tunes.patch\"\nconflicts = [\"adds\"]",
    );
    sandbox.ok(&["apply", "--unlocked", "--without", "adds,other"]);
    assert_eq!(sandbox.read("build/tree/k.c"), arm("q4", "new") + " end;\n");
}

#[test]
fn an_optional_patch_does_not_send_another_to_a_twin() {
    let sandbox = Sandbox::with_empty_set();
    sandbox.write("base/k.c", arms(&["q4"]));
    let optional = "optional = true";
    sandbox.add_patch(
        "above",
        diff("k.c", &arms(&["q4"]), &arms(&["q2", "q4"])),
        optional,
    );
    sandbox.add_patch(
        "below",
        diff("k.c", &arms(&["q4"]), &arms(&["q4", "q8"])),
        optional,
    );
    sandbox.add_patch(
        "tunes",
        line_patch("k.c", &arms(&["q4"]), "    step 4;", "    tuned;"),
        "",
    );
    sandbox.ok(&["lock"]);
    sandbox
        .run(&["apply", "--with", "above"])
        .exits(3)
        .says("k.c: a change went from `case q4:` to similar lines in `case q2:`");
    sandbox.ok(&["apply", "--with", "below"]);
    assert_eq!(
        sandbox.read("build/tree/k.c"),
        arms(&["q4", "q8"]).replacen("step 4;", "tuned;", 1)
    );
}

#[test]
fn a_release_added_by_hand_does_not_send_a_patch_to_a_twin() {
    let sandbox = Sandbox::with_empty_set();
    sandbox.write("base/k.c", arms(&["q4"]));
    sandbox.add_patch(
        "1",
        line_patch("k.c", &arms(&["q4"]), "    step 4;", "    tuned;"),
        "",
    );
    sandbox.ok(&["lock"]);
    sandbox.extend_manifest("[[release]]\nname = \"next\"\nbase = { path = \"next\" }\n");
    sandbox.write("next/k.c", arms(&["q2", "q4"]));
    sandbox
        .run(&["lock"])
        .exits(3)
        .says("a change went from `case q4:` to similar lines in `case q2:`")
        .says("--as next --onto next");
    sandbox.write("next/k.c", arms(&["q4", "q8"]));
    sandbox.ok(&["lock"]);
}

#[test]
fn lock_does_not_follow_a_patch_to_its_twin_in_an_edited_base() {
    let arm = |name: &str, step: &str| format!("case {name}:\n a;\n {step};\n b;\n");
    let file = |q4, q8| format!("{}{}{}", arm("q4", q4), arm("q8", q8), numbered(9));
    let sandbox = Sandbox::with_empty_set();
    sandbox.write("base/k.c", file("old", "old"));
    let patch = "--- a/k.c\n+++ b/k.c\n@@ -6,3 +6,3 @@\n  a;\n- old;\n+ new;\n  b;\n";
    sandbox.add_patch("1", patch, "");
    sandbox.ok(&["lock"]);
    let lock = sandbox.read(lfpatch::lock::PATH);
    // The meant lines change; or a third twin takes their number.
    let pushed_down = arm("q2", "old") + &file("old", "old");
    for edited in [file("old", "upstream"), pushed_down] {
        sandbox.write("base/k.c", edited);
        sandbox
            .run(&["lock"])
            .exits(3)
            .says("a change went from `case q8:`")
            .says("--onto base");
        assert_eq!(sandbox.read(lfpatch::lock::PATH), lock);
    }
    sandbox.ok(&["rebase", "--onto", "base"]);
    // An edit elsewhere in the file needs no rebase.
    let result = |step| arm("q2", "old") + &file("old", step) + "more\n";
    sandbox.write("base/k.c", result("old"));
    sandbox.ok(&["lock"]);
    sandbox.ok(&["apply"]);
    assert_eq!(sandbox.read("build/tree/k.c"), result("new"));
}

#[test]
fn a_patch_does_not_follow_the_twin_of_its_file() {
    let kernel = |name: &str| format!("// {name}\n{}", numbered(30));
    let edited = |text: String| text.replace("line 25\n", "other\n");
    let sandbox = Sandbox::with_empty_set();
    for name in ["q4", "q8"] {
        sandbox.write(&format!("base/{name}.c"), kernel(name));
    }
    sandbox.add_patch("1", line_patch("q4.c", &kernel("q4"), "line 9", "nine"), "");
    sandbox.ok(&["lock"]);
    sandbox.write("next/gpu/q8.c", edited(kernel("q8")));
    sandbox
        .run(&["rebase", "--onto", "next", "--dry-run"])
        .says("q4.c: upstream deleted it");
    // It keeps its name, though a new twin is more like what it was.
    sandbox.write("next/gpu/q4.c", edited(kernel("q4")));
    sandbox.write("next/gpu/q2.c", kernel("q2"));
    sandbox.write("next/gpu/q8.c", kernel("q8"));
    sandbox.ok(&["rebase", "--onto", "next"]);
    sandbox.ok(&["apply"]);
    assert!(sandbox.read("build/tree/gpu/q4.c").contains("nine"));
}

#[test]
fn a_change_that_only_a_twin_has_is_not_absorbed() {
    let tune = |text: String| text.replacen("step 4;", "tuned;", 1);
    let sandbox = Sandbox::with_empty_set();
    let old = arms(&["q4", "q5", "q6"]);
    sandbox.write("base/k.c", &old);
    sandbox.add_patch("1", diff("k.c", &old, &tune(old.clone())), "");
    sandbox.ok(&["lock"]);
    sandbox.write("next/k.c", tune(arms(&["q2", "q5", "q6", "q4"])));
    sandbox
        .run(&["rebase", "--onto", "next"])
        .exits(3)
        .says("k.c: a change in `case q4:` was dropped");
    let mended = tune(arms(&["q2", "q5", "q6"])) + &tune(arms(&["q4"]));
    sandbox.write(".lfpatch/rebase/k.c", &mended);
    sandbox.ok(&["rebase", "--continue"]);
    sandbox.ok(&["apply"]);
    assert_eq!(sandbox.read("build/tree/k.c"), mended);
}

#[test]
fn export_stops_where_git_took_a_later_patch_to_a_twin() {
    let file = |arms: &[&[String]]| format!("void f() {{\n{}}}\n", arms.concat().concat());
    let (q4, q8) = (lines_of("q4", 0), lines_of("q8", 0));
    let tune = |text: &str| text.replacen("step 7;", "tuned;", 1);
    let sandbox = Sandbox::with_empty_set();
    let old = file(&[&q4]);
    sandbox.write("base/k.c", &old);
    sandbox.add_patch("1", line_patch("f.c", &numbered(40), "line 5", "five"), "");
    sandbox.add_patch("2", diff("k.c", &old, &tune(&old)), "");
    sandbox.ok(&["lock"]);
    sandbox.ok(&["edit", "1"]);
    let work = ".lfpatch/edit";
    let mut changed = q4.clone();
    changed[2] = "    changed;\n".into();
    let new = file(&[&changed, &q8]);
    sandbox.write(&format!("{work}/k.c"), &new);
    sandbox.git(work, &["commit", "-qa", "--amend", "--no-edit"]);
    sandbox
        .run(&["export"])
        .exits(3)
        .says("k.c: a change went from `case q4:` to similar lines in `case q8:`");

    sandbox.write(&format!("{work}/k.c"), tune(&new));
    sandbox.git(work, &["commit", "-qa", "--fixup=HEAD"]);
    sandbox.ok(&["export"]);
    sandbox.ok(&["apply"]);
    assert_eq!(sandbox.read("build/tree/k.c"), tune(&new));
}

#[test]
fn export_stops_where_git_took_a_broken_optional_patch_to_a_twin() {
    let file = |arms: &str| format!("void f() {{\n{arms}}}\n");
    let (sandbox, old) = (Sandbox::with_empty_set(), file(&arms(&["q4"])));
    sandbox.write("base/k.c", &old);
    sandbox.add_patch("1", line_patch("f.c", &numbered(40), "line 5", "five"), "");
    let tuned = old.replace("step 7;", "tuned;");
    sandbox.add_patch("2", diff("k.c", &old, &tuned), "optional = true\n");
    sandbox.ok(&["lock"]);
    let new = arms(&["q4", "q8"]).replacen("step 1;", "changed;", 1);
    let new = file(&new.replace("step 9;", "last;"));
    sandbox.write("patches/1.patch", diff("k.c", &old, &new));
    sandbox.ok(&["lock"]);
    sandbox.ok(&["edit", "--with", "2"]);
    let refusal = sandbox.run(&["export"]).exits(3);
    refusal.says("a change went from `case q4:` to similar lines in `case q8:`");
}

/// `tunes` changes the arm `q4`, and `grows` comes before it and adds one below.
fn grown_set(as_layer: bool) -> (Sandbox, &'static str) {
    let sandbox = Sandbox::with_empty_set();
    sandbox.write("base/k.c", arms(&["q4"]));
    let grows = if as_layer {
        sandbox.edit_manifest("base = {", "layers = [{ path = \"layer\" }]\nbase = {");
        sandbox.write("layer/grows.patch", grow(&["q4", "q8"]));
        "layer/grows.patch"
    } else {
        sandbox.add_patch("grows", grow(&["q4", "q8"]), "");
        "patches/grows.patch"
    };
    let tunes = line_patch("k.c", &arms(&["q4"]), "    step 4;", "    tuned;");
    sandbox.add_patch("tunes", tunes, "");
    sandbox.ok(&["lock"]);
    (sandbox, grows)
}

fn grow(names: &[&str]) -> String {
    diff("k.c", &arms(&["q4"]), &arms(names))
}

fn is_stopped(sandbox: &Sandbox) {
    let lock = sandbox.read(lfpatch::lock::PATH);
    for command in [&["lock"][..], &["apply", "--unlocked"]] {
        sandbox
            .run(command)
            .exits(3)
            .says("k.c: a change went from `case q4:` to similar lines in `case q2:`");
    }
    assert_eq!(sandbox.read(lfpatch::lock::PATH), lock);
}

#[test]
fn a_patch_or_layer_edited_by_hand_does_not_send_a_later_patch_to_a_twin() {
    for as_layer in [false, true] {
        let (sandbox, grows) = grown_set(as_layer);
        sandbox.write(grows, grow(&["q2", "q4"]));
        is_stopped(&sandbox);
        sandbox.write(grows, grow(&["q4", "q5", "q8"]));
        sandbox.ok(&["lock"]);

        sandbox.write(grows, grow(&["q2", "q4"]));
        sandbox.ok(&["lock", "--force"]);
        sandbox.ok(&["apply"]);
        let tuned = arms(&["q2", "q4"]).replacen("step 4;", "tuned;", 1);
        assert_eq!(sandbox.read("build/tree/k.c"), tuned);
    }
}

#[test]
fn a_reworded_and_renamed_patch_is_still_held() {
    let (sandbox, grows) = grown_set(false);
    sandbox.write(grows, grow(&["q2", "q4"]));
    let text = sandbox.read("patches/tunes.patch");
    sandbox.write(
        "patches/3.patch",
        format!("Subject: [PATCH 3/3] Tune\n\n{text}"),
    );
    sandbox.edit_manifest("tunes.patch", "3.patch");
    is_stopped(&sandbox);
    // A hunk that was rewritten is meant for its place.
    let old = arms(&["q2", "q4"]);
    let new = arms(&["q2"]) + &arms(&["q4"]).replace("step 4;", "tuned;");
    sandbox.write("patches/3.patch", diff("k.c", &old, &new));
    sandbox.ok(&["lock"]);
    sandbox.ok(&["apply"]);
    assert_eq!(sandbox.read("build/tree/k.c"), new);
}

#[test]
fn with_an_empty_cache_the_locked_patches_come_from_the_history() {
    let (sandbox, grows) = grown_set(false);
    sandbox.git(".", &["init", "-q"]);
    for edit in [["q4", "q8"], ["q2", "q4"]] {
        sandbox.write(grows, grow(&edit));
        sandbox.git(".", &["add", "patches"]);
        sandbox.git(".", &["commit", "-qm", "Grow"]);
    }
    sandbox.ok(&["clean", "--cache", "--force"]);
    is_stopped(&sandbox);
}

#[test]
fn a_hunk_with_little_context_stays_in_its_block() {
    let arm = |name: &str, last: &str| format!("case {name}:\n a;\n b;\n {last};\n");
    let sandbox = Sandbox::with_empty_set();
    sandbox.write("base/k.c", arm("q4", "c"));
    let patch = "--- a/k.c\n+++ b/k.c\n@@ -2,2 +2,3 @@\n  a;\n+ tuned;\n  b;\n";
    sandbox.add_patch("1", patch, "");
    sandbox.ok(&["lock"]);
    // With the second, the twin is the only match.
    for q4 in [arm("q4", "c"), arm("q4", "c").replace(" b;", " other;")] {
        sandbox.write("base/k.c", arm("q2", "d") + &q4);
        is_stopped(&sandbox);
    }
}
