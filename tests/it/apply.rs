//! `apply`, `lock`, `status` and `list`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Instant, SystemTime};

use insta::assert_snapshot;

use crate::common::{Sandbox, diff, line_patch, numbered, with_line};

const TARGETS: [[&str; 2]; 2] = [["--out", "out"], ["--in-place", "copy"]];

fn copy_base(sandbox: &Sandbox) {
    for (path, bytes) in sandbox.files("base") {
        sandbox.write(&format!("copy/{}", path.display()), bytes);
    }
}

fn stamps(sandbox: &Sandbox, folder: &str) -> BTreeMap<PathBuf, SystemTime> {
    let stamp = |path: PathBuf| {
        let modified = sandbox
            .path(folder)
            .join(&path)
            .metadata()
            .unwrap()
            .modified();
        (path, modified.unwrap())
    };
    sandbox.files(folder).into_keys().map(stamp).collect()
}

#[test]
fn apply_prints_the_id_that_git_computes() {
    let sandbox = Sandbox::with_set();
    let applied = sandbox.ok(&["apply", "--json"]).json();
    assert_eq!(applied["tree"], sandbox.git_tree_id("build/tree"));
    assert_eq!(applied["patches"][1]["file"], "2.patch");
    assert!(
        sandbox
            .read("build/tree/f.c")
            .contains("line 4\nfive\nsix\nline 7\n")
    );
    assert_snapshot!(sandbox.ok(&["-C", "base", "status"]), @r"
    demo 0.1.0: 3 patches
    release r1: base, tree 3df201a6220ce4680be8e3325a48d1a9f0e7a140
    lock: current
    build/tree: current
    ");
    assert_snapshot!(sandbox.ok(&["list", "--without", "3"]), @r"
    id  name  version  type  state     summary
    1                        applied
    2                        applied
    3                        left out
    ");
}

#[test]
fn only_files_whose_bytes_change_are_written() {
    for [option, folder] in TARGETS {
        let sandbox = Sandbox::with_set();
        copy_base(&sandbox);
        sandbox.ok(&["apply", option, folder]);
        let (everything, before) = (stamps(&sandbox, ""), stamps(&sandbox, folder));
        sandbox
            .ok(&["apply", option, folder])
            .says("nothing to write");
        assert_eq!(stamps(&sandbox, ""), everything);

        sandbox.replace("patches/3.patch", "+thirty", "+30");
        sandbox
            .run(&["apply", option, folder])
            .exits(2)
            .says("stale: patches/3.patch changed");
        sandbox.ok(&["lock"]);
        let tree = sandbox.ok(&["apply", option, folder, "--json"]).json()["tree"].clone();
        assert_eq!(tree, sandbox.git_tree_id(folder));
        let mut changed = stamps(&sandbox, folder);
        changed.retain(|path, stamp| before[path] != *stamp);
        assert_eq!(
            changed.into_keys().collect::<Vec<_>>(),
            [PathBuf::from("g.c")]
        );

        sandbox.ok(&["apply", option, folder, "--unpatched"]);
        assert_eq!(sandbox.files(folder), sandbox.files("base"));
    }
}

#[test]
fn hand_edits_are_kept_unless_forced() {
    for [option, folder] in TARGETS {
        let sandbox = Sandbox::with_set();
        copy_base(&sandbox);
        sandbox.ok(&["apply", option, folder]);
        let file = format!("{folder}/f.c");
        // The same size, and very likely the same clock tick.
        sandbox.replace(&file, "five", "FIVE");
        sandbox.write(&format!("{folder}/notes"), "mine");
        sandbox
            .run(&["apply", option, folder, "--without", "3"])
            .exits(2)
            .says("f.c");
        assert!(sandbox.read(&file).contains("FIVE"));
        assert!(sandbox.read(&format!("{folder}/g.c")).contains("thirty"));
        sandbox.ok(&["apply", option, folder, "--force"]);
        assert!(sandbox.read(&file).contains("five"));
        assert_eq!(sandbox.read(&format!("{folder}/notes")), "mine");
        assert_eq!(sandbox.read("base/f.c"), numbered(40));
    }
}

#[test]
fn files_and_folders_trade_places() {
    for [option, folder] in TARGETS {
        let sandbox = Sandbox::with_empty_set();
        sandbox.write("base/d/e/x", "x\n");
        copy_base(&sandbox);
        let changes = [
            diff("d", "", "file\n"),
            diff("d/e/x", "x\n", ""),
            diff("f.c", &numbered(40), ""),
            diff("f.c/y", "", "y\n"),
        ];
        sandbox.add_patch(
            "1",
            changes.concat() + "diff --git a/g.c b/g.c\nold mode 100644\nnew mode 100755\n",
            "",
        );
        sandbox.ok(&["lock"]);
        for flags in [&[][..], &["--unpatched"], &[]] {
            let applied = sandbox
                .ok(&[&["apply", option, folder, "--json"], flags].concat())
                .json();
            assert_eq!(applied["tree"], sandbox.git_tree_id(folder));
        }
    }
}

#[test]
fn a_file_does_not_take_the_place_of_a_repository() {
    let sandbox = Sandbox::with_empty_set();
    sandbox.add_patch("1", diff("d", "", "file\n"), "");
    sandbox.ok(&["lock"]);
    for [option, folder] in TARGETS {
        sandbox.write(&format!("{folder}/d/.git/HEAD"), "mine");
        sandbox.run(&["apply", option, folder]).exits(2);
        assert_eq!(sandbox.read(&format!("{folder}/d/.git/HEAD")), "mine");
    }
}

#[test]
fn a_base_that_was_patched_in_place_can_still_be_locked() {
    let sandbox = Sandbox::with_set();
    sandbox.ok(&["apply", "--in-place", "base"]);
    sandbox.replace("patches/2.patch", "+six", "+6");
    sandbox.ok(&["lock"]).says("patched in place");
    sandbox
        .ok(&["apply", "--in-place", "base"])
        .says("wrote 1 file");
    assert!(sandbox.read("base/f.c").contains("five\n6\n"));
}

/// The usual set on `clone/`, a checkout of `base/` that is patched in place.
fn on_patched_checkout() -> Sandbox {
    let sandbox = Sandbox::with_set();
    sandbox.commit("base", "one");
    sandbox.git(".", &["clone", "-q", "base", "clone"]);
    sandbox.edit_manifest("\"base\"", "\"clone\"");
    sandbox.ok(&["lock"]);
    sandbox.ok(&["apply", "--in-place", "clone"]);
    sandbox
}

fn pull(sandbox: &Sandbox, file: &str, old: &str, new: &str) {
    sandbox.replace(&format!("base/{file}"), old, new);
    sandbox.commit("base", "more");
    sandbox.git("clone", &["pull", "-q", "--autostash"]);
}

#[test]
fn patches_in_a_base_that_has_changed_are_not_taken_for_upstreams() {
    let sandbox = on_patched_checkout();
    pull(&sandbox, "g.c", "line 1\n", "one\n");
    for command in [&["lock"][..], &["rebase", "--onto", "clone"]] {
        sandbox.run(command).exits(2).says("g.c").says("git stash");
    }
    sandbox.ok(&["rebase", "--onto", "base", "--dry-run"]);
    sandbox.git("clone", &["stash", "-q"]);
    sandbox.ok(&["rebase", "--onto", "clone"]);
    sandbox.git("clone", &["stash", "pop", "-q"]);
    sandbox
        .ok(&["apply", "--in-place", "clone"])
        .says("with 3 patches");
    // Nor does a commit that was made there hand them to upstream.
    sandbox.commit("clone", "ours");
    sandbox.ok(&["lock"]).says("up to date");
}

#[test]
fn what_a_patched_checkout_gets_from_upstream_is_the_bases() {
    let sandbox = on_patched_checkout();
    sandbox.add_patch("4", line_patch("g.c", &numbered(40), "line 9", "nine"), "");
    sandbox.ok(&["lock"]);
    sandbox.ok(&["apply", "--in-place", "clone"]);
    // One of a file's two patches, and then the other.
    for (old, new, left) in [("line 30", "thirty", 3), ("line 9", "nine", 2)] {
        pull(&sandbox, "g.c", old, new);
        sandbox.ok(&["rebase", "--onto", "clone"]);
        assert_eq!(sandbox.manifest().matches("[[patch]]").count(), left);
    }
    sandbox.ok(&["apply", "--in-place", "clone"]);
    sandbox.ok(&["apply", "--in-place", "clone", "--unpatched"]);
    assert_eq!(sandbox.git("clone", &["status", "-s"]), "");
}

#[test]
fn in_place_waits_for_the_folder_to_follow_a_rebase() {
    let sandbox = on_patched_checkout();
    sandbox.replace("base/g.c", "line 1\n", "one\n");
    sandbox.ok(&["rebase", "--onto", "base"]);
    for flags in [&[][..], &["--unpatched"]] {
        sandbox
            .run(&[&["apply", "--in-place", "clone"], flags].concat())
            .exits(2)
            .says("g.c was patched on another base");
    }
    pull(&sandbox, "g.c", "one", "one");
    sandbox
        .ok(&["apply", "--in-place", "clone"])
        .says("nothing to write");
    sandbox.ok(&["apply", "--in-place", "clone", "--unpatched"]);
    assert_eq!(sandbox.git("clone", &["status", "-s"]), "");
}

#[test]
fn in_place_lets_go_of_a_file_that_it_has_restored() {
    let sandbox = Sandbox::with_set();
    copy_base(&sandbox);
    let without = ["apply", "--in-place", "copy", "--without", "3", "--force"];
    sandbox.ok(&without[..3]);
    sandbox.ok(&without[..5]);
    sandbox.write("copy/g.c", "mine");
    sandbox.ok(&without[..5]);
    sandbox.ok(&without);
    assert_eq!(sandbox.read("copy/g.c"), "mine");
}

#[test]
fn in_place_names_other_line_endings() {
    let sandbox = Sandbox::with_set();
    copy_base(&sandbox);
    sandbox.write("copy/g.c", numbered(40).replace('\n', "\r\n"));
    sandbox
        .run(&["apply", "--in-place", "copy"])
        .exits(2)
        .says("g.c differs only in line endings: the base has LF");
}

#[test]
fn in_place_needs_only_the_touched_files() {
    let sandbox = Sandbox::with_set();
    fs_err::rename(sandbox.path("base"), sandbox.path("copy")).unwrap();
    sandbox.replace("copy/g.c", "line 1\n", "moved on\n");
    sandbox
        .run(&["apply", "--in-place", "copy"])
        .exits(2)
        .says("g.c is blob");
    assert_eq!(sandbox.read("copy/f.c"), numbered(40));
    sandbox.write("copy/g.c", numbered(40));
    sandbox
        .ok(&["apply", "--in-place", "copy"])
        .says("wrote 2 files");
}

#[test]
fn in_place_follows_renames_and_copies_across_patches() {
    let sandbox = Sandbox::with_set();
    sandbox.add_patch(
        "4",
        "diff --git a/f.c b/d/h.c\nrename from f.c\nrename to d/h.c\n",
        "",
    );
    sandbox.add_patch(
        "5",
        "diff --git a/d/h.c b/i.c\ncopy from d/h.c\ncopy to i.c\n",
        "",
    );
    sandbox.add_patch(
        "6",
        line_patch("i.c", &numbered(40), "line 20", "twenty"),
        "",
    );
    sandbox.ok(&["lock"]);
    copy_base(&sandbox);
    let applied = sandbox
        .ok(&["apply", "--in-place", "copy", "--json"])
        .json();
    assert_eq!(applied["tree"], sandbox.git_tree_id("copy"));
}

#[test]
fn a_lock_that_a_merge_mixed_is_refused() {
    let sandbox = Sandbox::with_set();
    let tree = |sandbox: &Sandbox| {
        sandbox.ok(&["lock", "--json"]).json()["releases"][0]["tree"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let theirs = tree(&sandbox);
    sandbox.replace("patches/3.patch", "+thirty", "+30");
    sandbox.replace("patches/manifest.lock", &tree(&sandbox), &theirs);
    copy_base(&sandbox);
    for [option, folder] in TARGETS {
        sandbox
            .run(&["apply", option, folder])
            .exits(2)
            .says("stale");
    }
}

#[cfg(unix)]
#[test]
fn nothing_is_written_through_a_symlink() {
    let sandbox = Sandbox::with_empty_set();
    sandbox.add_patch("1", diff("d/new", "", "x\n"), "");
    sandbox.ok(&["lock"]);
    fs_err::create_dir(sandbox.path("elsewhere")).unwrap();
    for [option, folder] in TARGETS {
        fs_err::create_dir(sandbox.path(folder)).unwrap();
        std::os::unix::fs::symlink("../elsewhere", sandbox.path(folder).join("d")).unwrap();
        sandbox.run(&["apply", option, folder]).exits(2);
        assert!(sandbox.files("elsewhere").is_empty());
    }
}

#[test]
fn names_that_a_file_system_cannot_tell_apart_are_refused() {
    let rename = "diff --git a/f.c b/F.c\nsimilarity index 100%\nrename from f.c\nrename to F.c\n";
    let new = |path| diff(path, "", "x\n");
    // What a file system ignores, and the name that it therefore finds in the state folder.
    let case = ("ignores letter case", ".GITIGNORE");
    let form = ("ignores Unicode normalization", "e\u{301}");
    let spellings = new("e\u{301}") + &new("\u{e9}");
    // Whether `--out` and `--in-place` are refused. Both folders hold the user's own `Notes/1`.
    for ((ignores, alias), patch, clash, refused) in [
        (case, new("F.c"), "F.c", [true; 2]),
        (case, new("É") + &new("é"), "É and é", [true; 2]),
        (case, new("D/1") + &new("d/2"), "D and d", [true; 2]),
        (case, new("notes/1"), "Notes and notes", [true; 2]),
        (case, rename.into(), "f.c and F.c", [false, true]),
        (case, new("Notes/2") + &spellings, "", [false; 2]),
        (form, spellings.clone(), "e\u{301} and \u{e9}", [true; 2]),
        (form, new("F.c"), "", [false; 2]),
    ] {
        let sandbox = Sandbox::with_empty_set();
        sandbox.add_patch("1", patch, "");
        sandbox.ok(&["lock"]);
        copy_base(&sandbox);
        for ([option, folder], refused) in TARGETS.into_iter().zip(refused) {
            sandbox.ok(&["apply", "--unpatched", option, folder]);
            sandbox.write(&format!("{folder}/Notes/1"), "mine");
            sandbox.write(&format!(".{folder}.lfpatch/{alias}"), "*\n");
            let before = sandbox.files(folder);
            let output = sandbox.run(&["apply", option, folder]);
            if refused {
                output.exits(2).says(ignores).says(clash);
            } else {
                output.exits(0);
            }
            assert_eq!(sandbox.files(folder) == before, refused, "{option} {clash}");
        }
    }
}

#[test]
fn output_stays_off_the_set_the_base_and_other_peoples_files() {
    let sandbox = Sandbox::with_set();
    sandbox.write("documents/letter", "x");
    for (folder, why) in [
        (".", "the set is in it"),
        ("base", "the base is in it"),
        ("base/out", "inside the base"),
        ("documents", "did not write"),
    ] {
        sandbox.run(&["apply", "--out", folder]).exits(2).says(why);
    }
}

#[test]
fn a_stale_lock_names_what_changed() {
    let sandbox = Sandbox::with_set();
    sandbox.write("base/f.c", format!("new\n{}", numbered(40)));
    sandbox
        .run(&["apply"])
        .exits(2)
        .says("f.c changed in the base");
    sandbox
        .ok(&["apply", "--unlocked"])
        .says("1: f.c: hunk 1 landed at offset +1");
    sandbox.ok(&["lock"]).says("pinned anew");
    sandbox.edit_manifest("id = \"3\"", "id = \"3\"\noptional = true");
    sandbox
        .run(&["apply"])
        .exits(2)
        .says("choice, order or options");
    sandbox.ok(&["status"]).says("lock: stale");

    let lock = sandbox.read("patches/manifest.lock");
    sandbox.replace("base/f.c", "line 4\n", "four\n");
    assert_snapshot!(sandbox.run(&["lock"]).exits(3), @r"
    error: patch 1 (1.patch) does not apply
      because: f.c: hunk 1 does not match at line 2, or anywhere else
      nearest text, at line 3 (- the patch expects, + the file has):
           3  line 2
           4  line 3
             -line 4
           5 +four
           6  line 5
           7  line 6
           8  line 7
           9  line 8
    hint: if the base moved, `lfpatch rebase --onto BASE` merges the patch; if it leans on a patch that is left out, `lfpatch check` names that
    ");
    assert_eq!(sandbox.read("patches/manifest.lock"), lock);
}

#[test]
fn dependencies_and_conflicts_are_enforced() {
    let sandbox = Sandbox::with_set();
    sandbox.add_patch("4", diff("h.c", "", "4\n"), "requires = [\"2\"]\n");
    sandbox.add_patch(
        "5",
        diff("i.c", "", "5\n"),
        "optional = true\nconflicts = [\"3\"]\n",
    );
    sandbox.ok(&["lock"]);
    assert_snapshot!(sandbox.run(&["apply", "--without", "1"]).exits(2), @r"
    error: patch 2 needs the context of 1, which is left out
    hint: leave out the patches that depend on it too: --without 2,4
    ");
    sandbox
        .run(&["apply", "--without", "2"])
        .exits(2)
        .says("patch 4 requires 2");
    sandbox
        .run(&["apply", "--with", "5"])
        .exits(2)
        .says("patch 5 conflicts with 3");
    sandbox
        .run(&["apply", "--with", "9"])
        .exits(2)
        .says("there is no patch `9`");
    sandbox
        .ok(&["apply", "--with", "5", "--without", "3"])
        .says("with 4 patches");
}

#[test]
fn manifest_errors_point_at_the_line() {
    let sandbox = Sandbox::with_set();
    let manifest = sandbox.manifest();
    assert_snapshot!({
        sandbox.edit_manifest("context = [\"1\"]", "context = [\"7\"]");
        sandbox.run(&["list"]).exits(2)
    }, @r#"
    error: patches/manifest.toml:16: patch 2 names `7`, and no patch has that id
         |
      16 | context = ["7"] # shares lines
         |           ^^^^^
    "#);
    for (line, message) in [
        ("colour = 1", "unknown field `colour`"),
        ("id = \"x\"", "duplicate key"),
        ("type = \"fast\"", "`speed/diff`"),
        ("releases = \"r9..r2\"", "ends before"),
    ] {
        sandbox.write("patches/manifest.toml", format!("{manifest}{line}\n"));
        let place = format!("manifest.toml:{}:", manifest.lines().count() + 1);
        let error = sandbox
            .run(&["list", "--json"])
            .exits(2)
            .says(message)
            .says(&place)
            .json();
        assert_eq!(error["error"]["category"], "invalid");
    }
    assert!(sandbox.run(&["--json", "nonsense"]).exits(2).json()["error"].is_object());
}

#[test]
fn files_saved_on_windows_give_the_same_tree() {
    let sandbox = Sandbox::with_set();
    let tree = sandbox.ok(&["apply", "--json"]).json()["tree"].clone();
    for path in sandbox.files("patches").into_keys() {
        let path = format!("patches/{}", path.display());
        sandbox.write(
            &path,
            format!("\u{feff}{}", sandbox.read(&path).replace('\n', "\r\n")),
        );
    }
    copy_base(&sandbox);
    for [option, folder] in TARGETS {
        assert_eq!(
            sandbox.ok(&["apply", option, folder, "--json"]).json()["tree"],
            tree
        );
    }
    sandbox.ok(&["lock"]).says("the lock is up to date");
    sandbox.edit_manifest("file = \"3.patch\"", "file = \"../3.patch\"");
    let line = sandbox.manifest().lines().count();
    sandbox
        .run(&["lock"])
        .exits(2)
        .says(&format!("manifest.toml:{line}:"));
}

/// `apply`'s flags, and the files that they give.
type Selection = (&'static [&'static str], BTreeMap<PathBuf, Vec<u8>>);

/// A set with three selections that differ in many files.
fn busy_set() -> (Sandbox, [Selection; 3]) {
    let (sandbox, text) = (Sandbox::with_empty_set(), numbered(40));
    let (mut first, mut second) = (String::new(), String::new());
    for number in 0..20 {
        let path = format!("d{}/{number}.c", number % 4);
        sandbox.write(&format!("base/{path}"), &text);
        first += &line_patch(&path, &text, "line 5", "five");
        first += &diff(
            &format!("new{}/{number}.c", number % 2),
            "",
            &format!("{number}\n"),
        );
        let patched = with_line(&text, "line 5", "five");
        second += &if number % 4 == 0 {
            diff(&path, &patched, "")
        } else {
            line_patch(&path, &patched, "line 6", "six")
        };
    }
    sandbox.add_patch("1", first, "");
    sandbox.add_patch("2", second, "");
    sandbox.ok(&["lock"]);
    copy_base(&sandbox);
    let selections = [&[][..], &["--without", "2"], &["--unpatched"]].map(|flags| {
        sandbox.ok(&[&["apply"], flags].concat());
        (flags, sandbox.files("build/tree"))
    });
    (sandbox, selections)
}

#[test]
fn a_killed_run_tears_no_file_and_the_next_run_completes_it() {
    let (sandbox, selections) = busy_set();
    for [option, folder] in TARGETS {
        let command = |selection: usize| {
            sandbox.command(&[&["apply", option, folder], selections[selection % 3].0].concat())
        };
        let start = Instant::now();
        sandbox.output(&mut command(0)).exits(0);
        let (mut longest, mut kills, mut round) = (start.elapsed(), 0, 0);
        while kills < 100 {
            round += 1;
            let mut child = command(round).stdout(Stdio::null()).spawn().unwrap();
            // Steps of the golden ratio spread the moments evenly.
            std::thread::sleep(longest.mul_f64((round as f64 * 0.618_034).fract()));
            child.kill().unwrap();
            let status = child.wait().unwrap();
            assert!(
                status.success() || status.code().is_none() || cfg!(windows),
                "{status}"
            );
            kills += usize::from(!status.success());
            longest = longest.mul_f64(if status.success() { 0.9 } else { 1.03 });
            for (path, bytes) in sandbox.files(folder) {
                assert!(
                    selections
                        .iter()
                        .any(|(_, files)| files.get(&path) == Some(&bytes)),
                    "{} is torn",
                    path.display()
                );
            }
            // Sometimes the next run is killed too, and sometimes it wants another tree.
            if round % 4 != 0 {
                let next = round + round % 5 / 4;
                sandbox.output(&mut command(next)).exits(0);
                assert!(
                    sandbox.files(folder) == selections[next % 3].1,
                    "round {round}"
                );
            }
        }
    }
}

#[test]
fn runs_at_the_same_time_take_turns() {
    let (sandbox, selections) = busy_set();
    for [option, folder] in TARGETS {
        for _ in 0..5 {
            std::thread::scope(|scope| {
                for (flags, _) in &selections {
                    scope.spawn(|| sandbox.ok(&[&["apply", option, folder], *flags].concat()));
                }
            });
            let found = sandbox.files(folder);
            assert!(selections.iter().any(|(_, files)| *files == found));
        }
    }
}
