//! `edit`, `new`, `export` and `increment`.

use insta::assert_snapshot;

use crate::common::{Sandbox, diff, line_patch, numbered};

const WORK: &str = ".lfpatch/edit";

/// Changes a file in the work tree, and commits it with these further arguments.
fn commit(sandbox: &Sandbox, file: &str, old: &str, new: &str, arguments: &[&str]) {
    sandbox.replace(&format!("{WORK}/{file}"), old, new);
    sandbox.git(WORK, &[&["commit", "-qa"], arguments].concat());
}

/// Runs `git rebase -i` with a `sed` script as the editor.
fn rebase(sandbox: &Sandbox, script: &str) {
    sandbox.git(
        WORK,
        &[
            "-c",
            &format!("sequence.editor=sed -i.bak '{script}'"),
            "rebase",
            "-qi",
            "base",
        ],
    );
}

/// The files under `patches/` that `action` changes, adds or removes.
fn touched(sandbox: &Sandbox, action: impl FnOnce()) -> Vec<String> {
    let before = sandbox.files("patches");
    action();
    let after = sandbox.files("patches");
    let paths: std::collections::BTreeSet<_> = before.keys().chain(after.keys()).collect();
    paths
        .into_iter()
        .filter(|path| before.get(*path) != after.get(*path))
        .map(|path| path.display().to_string())
        .collect()
}

fn export(sandbox: &Sandbox, arguments: &[&str]) -> Vec<String> {
    let files = touched(sandbox, || {
        drop(sandbox.ok(&[&["export"], arguments].concat()))
    });
    assert_eq!(
        sandbox.ok(&["apply", "--json"]).json()["tree"],
        sandbox.git(WORK, &["rev-parse", "HEAD^{tree}"])
    );
    files
}

#[test]
fn edit_and_export_change_no_byte() {
    let sandbox = Sandbox::with_set();
    sandbox.write("../home/.gitconfig", "[core]\nautocrlf = true\n");
    sandbox.write(
        "patches/3.patch",
        sandbox.read("patches/3.patch").replace('\n', "\r\n"),
    );
    sandbox.ok(&["edit"]);
    sandbox.git(WORK, &["fsck", "--strict"]);
    assert_eq!(sandbox.git(WORK, &["status", "--porcelain"]), "");
    assert_eq!(
        sandbox.git(WORK, &["log", "--format=%s"]),
        "3\n2\nSpell five\nRelease r1"
    );
    assert!(export(&sandbox, &[]).is_empty());
    sandbox.ok(&["edit", "1"]);
    assert!(export(&sandbox, &[]).is_empty());
}

#[test]
fn only_the_patches_whose_text_must_change_are_rewritten() {
    let sandbox = Sandbox::with_set();
    // Patch 2 moves down a line, and still applies.
    sandbox.ok(&["edit", "1"]);
    assert!(!sandbox.read(&format!("{WORK}/f.c")).contains("six"));
    commit(
        &sandbox,
        "f.c",
        "line 1\n",
        "top\nline 1\n",
        &["--amend", "--no-edit"],
    );
    assert_eq!(export(&sandbox, &[]), ["1.patch", "manifest.lock"]);
    assert!(
        sandbox
            .read("patches/1.patch")
            .starts_with("Subject: Spell five\n\nIt reads better.\n\ndiff --git")
    );
    // Now a line in its context changes.
    sandbox.ok(&["edit", "1"]);
    commit(
        &sandbox,
        "f.c",
        "line 3\n",
        "three\n",
        &["--amend", "--no-edit"],
    );
    assert_eq!(
        export(&sandbox, &[]),
        ["1.patch", "2.patch", "manifest.lock"]
    );
    commit(
        &sandbox,
        "f.c",
        "line 20\n",
        "twenty\n",
        &["--fixup", "HEAD~1"],
    );
    assert_eq!(export(&sandbox, &[]), ["2.patch", "manifest.lock"]);
}

#[test]
fn a_new_message_keeps_the_patch_and_rewrites_its_header() {
    let sandbox = Sandbox::with_set();
    let diff = sandbox.read("patches/3.patch");
    sandbox.ok(&["edit"]);
    sandbox.git(
        WORK,
        &[
            "commit",
            "-q",
            "--amend",
            "-m",
            "Spell thirty\n\n--- a/quoted\n+++ b/diff",
        ],
    );
    assert_eq!(
        export(&sandbox, &[]),
        ["3.patch", "manifest.lock", "manifest.toml"]
    );
    let patch = sandbox.read("patches/3.patch");
    assert!(patch.contains("Subject: [PATCH] Spell thirty\n") && patch.ends_with(&diff));
}

#[test]
fn commits_can_be_added_reordered_and_dropped() {
    let sandbox = Sandbox::with_set();
    sandbox.edit_manifest(
        "[[patch]]\nid = \"3\"",
        "# About three.\n[[patch]]\nid = \"3\"",
    );
    sandbox.extend_manifest("# The end.\n");
    sandbox.ok(&["new", "ten", "--id", "06"]).says("patch 06");
    sandbox.run(&["export"]).exits(2).says("changes nothing");
    commit(
        &sandbox,
        "g.c",
        "line 10\n",
        "ten\n",
        &["--amend", "-m", "Write ten out"],
    );
    sandbox.ok(&["new", "twenty"]);
    commit(
        &sandbox,
        "g.c",
        "line 20\n",
        "twenty\n",
        &["-m", "Spell twenty"],
    );
    commit(
        &sandbox,
        "f.c",
        "line 40\n",
        "forty\n",
        &["-m", "Spell forty, too"],
    );
    assert_eq!(export(&sandbox, &[]).len(), 5);
    assert!(export(&sandbox, &[]).is_empty());
    // Drops patch 2, and moves patch 1 after patch 3.
    rebase(&sandbox, "1{h;d;};2d;3G");
    assert_eq!(
        export(&sandbox, &[]),
        ["2.patch", "manifest.lock", "manifest.toml"]
    );
    assert_snapshot!(sandbox.manifest(), @r#"
    format = 1
    name = "demo"
    version = "0.1.0"

    [[release]]
    name = "r1"
    base = { path = "base" }

    # About three.
    [[patch]]
    id = "3"
    file = "3.patch"

    [[patch]]
    id = "1"
    file = "1.patch"

    [[patch]]
    id = "06"
    name = "ten"
    summary = "Write ten out"
    version = "1"
    file = "06-r1-ten-v1.patch"

    [[patch]]
    id = "07"
    name = "twenty"
    summary = "Spell twenty"
    version = "1"
    file = "07-r1-twenty-v1.patch"

    [[patch]]
    id = "08"
    name = "spell-forty-too"
    summary = "Spell forty, too"
    version = "1"
    file = "08-r1-spell-forty-too-v1.patch"

    # The end.
    "#);
    sandbox.ok(&["check"]);
}

#[test]
fn work_is_never_dropped() {
    let sandbox = Sandbox::with_set();
    sandbox.ok(&["edit"]);
    sandbox.replace(&format!("{WORK}/g.c"), "thirty", "mine");
    sandbox.write(&format!("{WORK}/notes"), "mine");
    sandbox
        .run(&["export"])
        .exits(2)
        .says("uncommitted changes");
    sandbox
        .run(&["edit", "--without", "3"])
        .exits(2)
        .says("uncommitted changes");
    sandbox.ok(&["edit"]);
    sandbox.git(WORK, &["commit", "-qa", "--amend", "--no-edit"]);
    sandbox
        .run(&["edit", "--without", "3"])
        .exits(2)
        .says("not exported");
    sandbox.ok(&["status"]).says("not exported");

    sandbox.replace("patches/3.patch", "+thirty", "+theirs");
    sandbox.run(&["export"]).exits(2).says("changed in the set");
    sandbox.ok(&["export", "--force"]).says("notes");
    sandbox.ok(&["edit", "--without", "3"]);
    assert_eq!(sandbox.read(&format!("{WORK}/g.c")), numbered(40));
    assert_eq!(sandbox.read(&format!("{WORK}/notes")), "mine");
    sandbox.ok(&["export"]);
    assert!(
        sandbox.manifest().contains("3.patch") && sandbox.read("patches/3.patch").contains("+mine")
    );
}

#[test]
fn checking_out_an_earlier_commit_drops_no_patch() {
    let sandbox = Sandbox::with_set();
    sandbox.ok(&["edit"]);
    sandbox.git(WORK, &["checkout", "-q", "HEAD^"]);
    let refused = || drop(sandbox.run(&["export"]).exits(2).says("for patch 3"));
    assert!(touched(&sandbox, refused).is_empty());
    sandbox.git(WORK, &["switch", "-qC", "patches"]);
    assert!(export(&sandbox, &[]).contains(&"3.patch".into()));
}

#[test]
fn a_conflict_with_a_later_patch_is_resolved_in_git() {
    let sandbox = Sandbox::with_set();
    sandbox.ok(&["edit", "1"]);
    commit(&sandbox, "f.c", "five", "FIVE", &["--amend", "--no-edit"]);
    sandbox
        .run(&["export"])
        .exits(3)
        .says("git rebase --continue");
    sandbox.write(
        &format!("{WORK}/f.c"),
        numbered(40).replace("line 5\nline 6\n", "FIVE\nsix\n"),
    );
    sandbox.git(WORK, &["add", "f.c"]);
    assert_eq!(
        touched(&sandbox, || {
            sandbox.git(WORK, &["rebase", "--continue"]);
            sandbox.ok(&["export"]);
        }),
        ["1.patch", "2.patch", "manifest.lock"]
    );
}

#[test]
fn a_bump_keeps_the_old_version_for_older_releases() {
    let sandbox = Sandbox::with_set();
    sandbox.write("next/f.c", numbered(40));
    sandbox.write("next/g.c", numbered(40));
    sandbox.write("next/h.c", "h\n");
    sandbox.edit_manifest(
        "[[patch]]",
        "[[release]]\nname = \"r2\"\nbase = { path = \"next\" }\n\n[[patch]]",
    );
    sandbox.edit_manifest(
        "file = \"3.patch\"",
        "version = \"4\" # measured\nfile = \"3.patch\"",
    );
    sandbox.ok(&["lock"]);
    sandbox.ok(&["edit"]);
    commit(&sandbox, "h.c", "h", "H", &["--amend", "--no-edit"]);
    commit(&sandbox, "h.c", "H", "HH", &["-m", "Only here"]);
    assert!(
        touched(&sandbox, || drop(
            sandbox.run(&["export"]).exits(3).says("--keep-old")
        ))
        .is_empty()
    );
    export(&sandbox, &["--bump", "3", "--keep-old"]);
    assert_snapshot!(sandbox.manifest().split_once("id = \"3\"\n").unwrap().1, @r#"
    # measured
    variants = [
      { version = "4", file = "3.patch", releases = "r1" },
      { version = "5", file = "3-v5.patch", releases = "r2.." },
    ]

    [[patch]]
    id = "4"
    name = "only-here"
    summary = "Only here"
    version = "1"
    file = "4-r2-only-here-v1.patch"
    releases = "r2.."
    "#);
    sandbox
        .ok(&["increment", "3"])
        .says("patches/increments/3-v4-to-v5.patch");
    sandbox.ok(&["check", "--fix"]);
}

#[test]
fn an_increment_takes_the_old_tree_to_the_new_and_check_proves_it() {
    for keep_old in [&["--keep-old"][..], &[]] {
        let sandbox = Sandbox::with_set();
        sandbox.add_patch("4", diff("h.c", "", "h\n"), "");
        sandbox.ok(&["lock"]);
        sandbox.commit(".", "the old version");
        sandbox.ok(&["apply", "--out", "../user"]);
        sandbox.ok(&["edit", "3"]);
        commit(&sandbox, "g.c", "thirty", "30", &["--amend", "--no-edit"]);
        export(&sandbox, &[&["--bump", "3=1b"], keep_old].concat());
        let increment = sandbox.ok(&["increment", "3", "--json"]).json()["path"]
            .as_str()
            .unwrap()
            .to_owned();
        assert_eq!(increment, "patches/increments/3-v1-to-v1b.patch");
        sandbox.git("../user", &["apply", &format!("../work/{increment}")]);
        assert_eq!(sandbox.files("../user"), sandbox.files("build/tree"));
        sandbox.ok(&["check"]);
        sandbox.replace(&increment, "+30", "+31");
        sandbox
            .run(&["check"])
            .exits(1)
            .says("gives another g.c than the new version");
    }
}

/// Kills an export while git runs `script`.
#[cfg(unix)]
fn kill_export(sandbox: &Sandbox, script: &str) {
    use std::os::unix::fs::PermissionsExt;

    let path = std::env::var("PATH").unwrap();
    sandbox.write(
        "bin/git",
        format!("#!/bin/sh\nPATH=$REAL_PATH\n{script}\nkill -9 $PPID\n"),
    );
    fs_err::set_permissions(sandbox.path("bin/git"), PermissionsExt::from_mode(0o755)).unwrap();
    let mut command = sandbox.command(&["export"]);
    command
        .env("PATH", sandbox.path("bin"))
        .env("REAL_PATH", path);
    assert_eq!(sandbox.output(&mut command).code, None);
}

#[cfg(unix)]
fn refuses_for_a_lost_commit(sandbox: &Sandbox, subject: &str) {
    let refused = touched(sandbox, || {
        let run = sandbox.run(&["export"]).exits(2);
        drop(run.says("a rebase was killed").says(subject))
    });
    assert!(refused.is_empty());
}

#[cfg(unix)]
#[test]
fn a_commit_that_a_killed_git_forgot_does_not_drop_its_patch() {
    let sandbox = Sandbox::with_set();
    sandbox.ok(&["edit", "2"]);
    kill_export(&sandbox, ": >.git/rebase-merge/git-rebase-todo");
    refuses_for_a_lost_commit(&sandbox, "git cherry-pick");
    assert!(export(&sandbox, &["--force"]).contains(&"3.patch".into()));
}

#[cfg(unix)]
#[test]
fn work_that_was_never_exported_outlives_a_killed_git() {
    for subject in ["More", "fixup! HEAD"] {
        let sandbox = Sandbox::with_set();
        sandbox.ok(&["edit"]);
        let last = sandbox.git(WORK, &["rev-parse", "HEAD"]);
        let subject = subject.replace("HEAD", &last);
        sandbox.write(&format!("{WORK}/more.c"), "more\n");
        sandbox.git(WORK, &["add", "more.c"]);
        sandbox.git(WORK, &["commit", "-qm", &subject]);
        let work = sandbox.git(WORK, &["rev-parse", "HEAD"]);
        if subject == "More" {
            sandbox.ok(&["edit", "2"]);
            kill_export(
                &sandbox,
                "sed -i.bak \"/^pick $(git rev-parse --short patches)/d\" .git/rebase-merge/git-rebase-todo",
            );
        } else {
            kill_export(&sandbox, "git reset -q --hard HEAD^");
        }
        refuses_for_a_lost_commit(&sandbox, &subject);
        sandbox.git(WORK, &["cherry-pick", &work]);
        // A git that ends its work after lfpatch's death loses nothing.
        if subject != "More" {
            kill_export(&sandbox, r#"git "$@""#);
        }
        assert!(!export(&sandbox, &[]).is_empty());
        assert_eq!(sandbox.git(WORK, &["show", "HEAD:more.c"]), "more");
    }
}

fn set_key(sandbox: &Sandbox, id: &str, key: &str) {
    let file = format!("file = \"{id}.patch\"");
    sandbox.edit_manifest(&file, &format!("{file}\n{key}"));
    sandbox.ok(&["lock"]);
}

#[test]
fn commits_on_the_branch_are_kept_while_another_is_checked_out() {
    let sandbox = Sandbox::with_set();
    sandbox.ok(&["edit"]);
    commit(&sandbox, "g.c", "line 9", "nine", &["-m", "Nine"]);
    sandbox.git(WORK, &["checkout", "-q", "HEAD~1"]);
    let other = ["edit", "--without", "3"];
    sandbox.run(&other).exits(2).says("not exported");

    // A branch that an export from elsewhere has passed holds no work.
    sandbox.git(WORK, &["switch", "-q", "patches"]);
    sandbox.ok(&["export"]);
    sandbox.git(WORK, &["switch", "-qc", "mine"]);
    commit(&sandbox, "g.c", "line 2\n", "two\n", &["-m", "Two"]);
    sandbox.ok(&["export"]);
    sandbox.ok(&other);
}

#[test]
fn a_patch_can_become_optional_or_get_a_system_under_the_work_tree() {
    for key in ["optional = true", "os = \"windows\""] {
        let sandbox = Sandbox::with_set();
        sandbox.ok(&["edit"]);
        set_key(&sandbox, "3", key);
        commit(&sandbox, "g.c", "line 9", "nine", &["--amend", "--no-edit"]);
        let written = touched(&sandbox, || drop(sandbox.ok(&["export"])));
        assert!(written.contains(&"3.patch".into()), "{written:?}");
        assert!(!written.contains(&"manifest.toml".into()), "{written:?}");
    }
}

#[test]
fn a_new_patch_is_confined_only_as_far_as_it_must_be() {
    for (key, flags, word) in [
        ("optional = true", ["--with", "3"], "optional"),
        ("os = \"windows\"", ["--os", "windows"], "windows"),
    ] {
        let sandbox = Sandbox::with_set();
        set_key(&sandbox, "3", key);
        sandbox.ok(&[&["edit"][..], &flags].concat());
        commit(&sandbox, "g.c", "thirty", "THIRTY", &["-m", "Leans"]);
        commit(&sandbox, "f.c", "line 20", "twenty", &["-m", "Free"]);
        sandbox
            .ok(&["export"])
            .says(&format!("leans-v1.patch, {word})"));
        sandbox.ok(&["apply", "--os", "linux"]);
        assert!(sandbox.read("build/tree/f.c").contains("twenty"));
        assert_eq!(sandbox.read("build/tree/g.c"), numbered(40));
        assert_eq!(touched(&sandbox, || drop(sandbox.ok(&["export"]))), [""; 0]);
        sandbox.ok(&["check", "--fix"]);
    }
}

#[test]
fn the_id_of_a_patch_that_was_dropped_or_absorbed_is_not_given_out_again() {
    let sandbox = Sandbox::with_set();
    sandbox.ok(&["edit"]);
    rebase(&sandbox, "3d");
    sandbox.ok(&["export"]).says("removed 3");
    commit(&sandbox, "g.c", "line 9", "nine", &["-m", "Nine"]);
    sandbox.ok(&["export"]).says("added 4");
    sandbox.replace("base/g.c", "line 9", "nine");
    sandbox.ok(&["rebase", "--onto", "base"]).says("absorbed");
    sandbox.write("copy/.keep", "");
    sandbox.ok(&["-C", "copy", "import", "../patches", "--base", "../base"]);
    assert!(
        sandbox
            .read("copy/patches/manifest.toml")
            .contains("ids-after = \"4\"")
    );
    sandbox.ok(&["new", "more"]).says("patch 5 is");
    sandbox.ok(&["new", "back", "--id", "3"]);
    sandbox.edit_manifest("ids-after = \"4\"", "ids-after = \"four\"");
    sandbox.run(&["list"]).exits(2).says("is not a number");
}

#[test]
fn a_nul_in_a_description_does_not_cut_it_short() {
    for subject in ["a\0b", "=?UTF-8?q?a=00b?="] {
        let sandbox = Sandbox::with_set();
        sandbox.replace("patches/1.patch", "Spell five", subject);
        sandbox.ok(&["lock"]);
        sandbox.ok(&["edit"]);
        assert_eq!(export(&sandbox, &[]), [""; 0]);
    }
}

#[test]
fn a_reorder_drops_the_context_that_it_turns_round() {
    let sandbox = Sandbox::with_set();
    sandbox.ok(&["edit"]);
    commit(&sandbox, "f.c", "line 8", "eight", &["-m", "Eight"]);
    export(&sandbox, &[]);
    sandbox.ok(&["check", "--fix"]);
    rebase(&sandbox, "2{h;d};4G");
    export(&sandbox, &[]);
    sandbox.ok(&["check", "--fix"]);
}

#[test]
fn an_optional_patch_that_an_export_would_break_is_merged_in() {
    let sandbox = Sandbox::with_set();
    set_key(&sandbox, "2", "optional = true");
    sandbox.ok(&["edit", "1"]);
    commit(&sandbox, "f.c", "five", "FIVE", &["--amend", "--no-edit"]);
    let is_refused = || {
        let refusal = sandbox.run(&["export"]).exits(3);
        refusal.says("`lfpatch edit --with 2` merges it");
    };
    is_refused();
    let merge = ["edit", "--with", "2"];
    sandbox
        .run(&merge)
        .exits(3)
        .says("git cherry-pick --continue");
    // Giving the merge up does not drop the patch.
    sandbox.git(WORK, &["cherry-pick", "--abort"]);
    is_refused();

    sandbox.run(&merge).exits(3);
    let mended = numbered(40).replace("line 5\nline 6\n", "FIVE\nsix\n");
    sandbox.write(&format!("{WORK}/f.c"), &mended);
    sandbox.git(WORK, &["commit", "-qa", "--no-edit"]);
    sandbox.ok(&["export"]);
    sandbox.ok(&["apply", "--with", "2"]);
    assert_eq!(sandbox.read("build/tree/f.c"), mended);
    sandbox.ok(&["check"]);
}

#[test]
fn optional_patches_that_a_hand_edit_broke_are_merged_from_where_they_last_applied() {
    for memory in ["lock", "cache", "history"] {
        let sandbox = Sandbox::with_set();
        set_key(&sandbox, "2", "optional = true");
        let rival = line_patch(
            "f.c",
            &numbered(40).replace("line 5", "five"),
            "line 7",
            "seven",
        );
        sandbox.add_patch("4", rival, "optional = true\nconflicts = [\"2\", \"3\"]\n");
        sandbox.ok(&["lock"]);
        let mut merge = vec!["edit", "--with", "2"];
        if memory == "history" {
            sandbox.commit(".", "before");
        }
        sandbox.replace("patches/1.patch", "+five", "+V");
        sandbox.ok(&["lock"]);
        sandbox.replace("patches/1.patch", "+V", "+FIVE");
        match memory {
            "lock" => merge.push("--unlocked"),
            _ => drop(sandbox.ok(&["lock"])),
        }
        if memory == "history" {
            sandbox.ok(&["clean", "--cache"]);
        }
        let refusal = sandbox.run(&["apply", "--unlocked", "--with", "2"]);
        refusal.exits(3).says("`lfpatch edit --with 2` merges");
        sandbox.run(&merge).exits(3).says("cherry-pick --continue");
        // Giving the merge up does not drop the patch.
        sandbox.git(WORK, &["cherry-pick", "--abort"]);
        sandbox.ok(&["export"]).says("2 patches unchanged");

        sandbox.run(&merge).exits(3);
        let edited = numbered(40).replace("line 5", "FIVE");
        sandbox.write(&format!("{WORK}/f.c"), edited.replace("line 6", "six"));
        sandbox.git(WORK, &["commit", "-qa", "--no-edit"]);
        sandbox.ok(&["export"]).says("changed 2");
        sandbox.ok(&["edit", "4"]);
        sandbox.ok(&["export"]).says("changed 4");
        for (flags, old, new) in [
            (["--with=2", "--os=linux"], "line 6", "six"),
            (["--with=4", "--without=3"], "line 7", "seven"),
        ] {
            sandbox.ok(&[&["apply"][..], &flags].concat());
            assert_eq!(sandbox.read("build/tree/f.c"), edited.replace(old, new));
        }
        sandbox.ok(&["check", "--fix"]);
    }
}

#[test]
fn a_fixup_does_not_go_to_another_commit_of_the_same_subject() {
    let sandbox = Sandbox::with_set();
    sandbox.ok(&["edit"]);
    commit(&sandbox, "g.c", "line 9", "nine", &["-m", "Spell five"]);
    commit(&sandbox, "g.c", "line 20", "twenty", &["--fixup=HEAD"]);
    let refusal = sandbox.run(&["export"]).exits(2);
    refusal.says("fixup of `Spell five`, and several commits");
}

#[test]
fn a_patch_that_was_left_out_is_merged_in_below_those_that_need_it() {
    for (key, leaves, takes) in [
        ("optional = true", "--os=linux", "--with=4"),
        ("os = \"windows\"", "--os=linux", "--os=windows"),
        ("", "--without=4", "--os=linux"),
    ] {
        let (sandbox, text) = (Sandbox::with_empty_set(), numbered(40));
        sandbox.add_patch("4", line_patch("f.c", &text, "line 7", "seven"), key);
        let needs = "optional = true\nrequires = [\"4\"]";
        sandbox.add_patch("5", diff("new.c", "", "new\n"), needs);
        sandbox.add_patch("6", line_patch("g.c", &text, "line 7", "seven"), "");
        sandbox.ok(&["lock"]);
        sandbox.ok(&["edit", leaves]);
        commit(&sandbox, "f.c", "line 9", "nine", &["--amend", "--no-edit"]);
        sandbox.ok(&["edit", takes]);
        sandbox.ok(&["export"]);
        sandbox.ok(&["apply", "--with", "4,5", "--os", "windows"]);
        let both = text.replace("line 7", "seven").replace("line 9", "nine");
        assert_eq!(sandbox.read("build/tree/f.c"), both);
    }
}

#[test]
fn a_new_patch_spares_only_the_system_that_it_clashes_with() {
    let sandbox = Sandbox::with_set();
    set_key(&sandbox, "3", "os = \"windows\"");
    sandbox.ok(&["edit", "--os", "linux"]);
    commit(&sandbox, "g.c", "line 31", "other", &["-m", "Clashes"]);
    sandbox.ok(&["export"]).says("-v1.patch, linux, macos)");
}

#[test]
fn an_increment_starts_from_its_own_system_and_release() {
    let (sandbox, text) = (Sandbox::with_empty_set(), numbered(40));
    let later = crate::common::with_line(&text, "line 7", "seven");
    sandbox.write("next/f.c", &later);
    let mut variants = String::new();
    for (file, base, keys) in [
        ("meant", &text, "version = '1', superseded = true"),
        ("was-r2", &later, "version = '1', superseded = true"),
        (
            "windows",
            &text,
            "version = '2', os = 'windows', releases = 'r1'",
        ),
        ("r2", &later, "version = '2', releases = 'r2'"),
        ("new", &text, "version = '3', os = 'linux', releases = 'r1'"),
    ] {
        let patch = line_patch("f.c", base, "line 5", file);
        sandbox.write(&format!("patches/{file}.patch"), patch);
        variants += &format!("{{ file = '{file}.patch', {keys} }},");
    }
    sandbox.extend_manifest("[[release]]\nname = 'r2'\nbase = { path = 'next' }\n");
    sandbox.extend_manifest(&format!("[[patch]]\nid = '1'\nvariants = [{variants}]\n"));
    sandbox.ok(&["lock"]);
    sandbox.ok(&["increment", "1", "--release=r1", "--os=linux"]);
    let increment = sandbox.read("patches/increments/new-v1-to-v3.patch");
    assert!(increment.contains("-meant\n+new\n"), "{increment}");
    sandbox.ok(&["check"]);

    // Each of these is true to its header, but starts from a tree that nobody there had.
    for (old, finding) in [
        ("windows", "windows.patch, which is not for linux"),
        ("r2", "r2.patch, which is for a release after r1"),
    ] {
        let other = increment.replace("meant", old);
        sandbox.write("patches/increments/new-v1-to-v3.patch", other);
        sandbox.run(&["check"]).exits(1).says(finding);
    }
}
