//! Bases from folders, archives and git, and the kinds of series that `import` reads.

use std::io::Write;
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use insta::assert_snapshot;
use lfpatch::digest::Sha256;

use crate::common::{Reply, Sandbox, diff, line_patch, numbered, serve, with_line};

fn upstream() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("up/f.c", numbered(40));
    sandbox.write("up/sub/g.c", "g\n");
    sandbox
}

fn tar(sandbox: &Sandbox, name: &str) -> Vec<u8> {
    sandbox
        .output(sandbox.program("tar").args(["-caf", name, "up"]))
        .exits(0);
    fs_err::read(sandbox.path(name)).unwrap()
}

fn applied_tree(sandbox: &Sandbox) -> String {
    sandbox.ok(&["apply", "--json"]).json()["tree"]
        .as_str()
        .unwrap()
        .into()
}

fn forget_cache(sandbox: &Sandbox) {
    fs_err::remove_dir_all(sandbox.top.join("cache")).unwrap();
}

#[test]
fn every_kind_of_archive_gives_the_folders_tree() {
    for name in ["up.tar", "up.tar.gz", "up.tar.xz", "up.zip"] {
        let sandbox = upstream();
        if name.ends_with("zip") {
            let mut zip = zip::ZipWriter::new(std::fs::File::create(sandbox.path(name)).unwrap());
            for (path, bytes) in sandbox.files("up") {
                zip.start_file(
                    format!("up/{}", path.display()),
                    zip::write::SimpleFileOptions::default(),
                )
                .unwrap();
                zip.write_all(&bytes).unwrap();
            }
            zip.finish().unwrap();
        } else {
            fs_err::hard_link(sandbox.path("up/f.c"), sandbox.path("up/hard")).unwrap();
            sandbox
                .output(
                    sandbox
                        .program("sh")
                        .args(["-c", "ln -s f.c up/soft; chmod +x up/sub/g.c"]),
                )
                .exits(0);
            tar(&sandbox, name);
        }
        sandbox.ok(&["init", "--base", name]);
        assert_eq!(applied_tree(&sandbox), sandbox.git_tree_id("up"), "{name}");
        assert_eq!(sandbox.git_tree_id("build/tree"), sandbox.git_tree_id("up"));
    }
}

#[test]
fn an_archive_that_changed_is_not_pinned_anew() {
    let sandbox = upstream();
    tar(&sandbox, "up.tar.gz");
    sandbox.ok(&["init", "--base", "up.tar.gz"]);
    sandbox.write("up/f.c", "other\n");
    tar(&sandbox, "up.tar.gz");
    sandbox
        .run(&["apply"])
        .exits(2)
        .says("f.c changed in the base");
    sandbox
        .run(&["lock"])
        .exits(2)
        .says("only a rebase moves a pin");
}

#[test]
fn archive_entries_stay_inside_the_tree() {
    for (entries, cause) in [
        (&["../x"][..], "leaves the tree"),
        (&["/x"], "leaves the tree"),
        (&["link", "link/x"], "link is a symlink"),
    ] {
        let (sandbox, mut archive) = (Sandbox::new(), tar::Builder::new(Vec::new()));
        for name in entries {
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_size(0);
            header.set_mode(0o644);
            if *name == "link" {
                header.set_entry_type(tar::EntryType::Symlink);
                header.set_link_name("..").unwrap();
            }
            header.set_cksum();
            archive.append(&header, &[][..]).unwrap();
        }
        sandbox.write("bad.tar", archive.into_inner().unwrap());
        sandbox
            .run(&["init", "--base", "bad.tar"])
            .exits(2)
            .says(cause);
    }
}

#[test]
fn an_archive_is_refused_by_the_size_that_it_states() {
    for (size, cause) in [(5 << 30, "a file over 4 GiB"), (3 << 30, "truncated")] {
        let (sandbox, mut header) = (Sandbox::new(), tar::Header::new_gnu());
        header.set_path("large").unwrap();
        header.set_mode(0o644);
        header.set_size(size);
        header.set_cksum();
        sandbox.write("large.tar", header.as_bytes());
        sandbox
            .run(&["init", "--base", "large.tar"])
            .exits(2)
            .says(cause);
    }
}

#[test]
fn cleaning_the_cache_spares_old_bases_and_other_peoples_files() {
    let sandbox = Sandbox::with_set();
    sandbox.write("../cache/downloads/holiday.jpg", "mine");
    sandbox.ok(&["clean", "--cache"]);
    assert!(!sandbox.path("../cache/scans").exists());
    sandbox.replace("base/f.c", "line 20\n", "twenty\n");
    sandbox.ok(&["rebase", "--onto", "base"]);
    sandbox.ok(&["clean", "--cache", "--force"]);
    assert_eq!(
        sandbox.files("../cache").into_values().collect::<Vec<_>>(),
        [b"mine"]
    );
}

#[test]
fn a_download_is_verified_and_then_works_offline() {
    let sandbox = upstream();
    let archive = tar(&sandbox, "up.tar.gz");
    let replies = Arc::new(Mutex::new(vec![
        Reply::Body(archive.clone()),
        Reply::Body(b"something else".into()),
        Reply::Interrupted(archive.clone()),
        Reply::Body(archive),
    ]));
    let url = serve(move |_, _| replies.lock().unwrap().pop().unwrap_or(Reply::NotFound));
    sandbox.ok(&["init", "--base", &format!("{url}/up.tar.gz")]);
    forget_cache(&sandbox);
    sandbox.run(&["apply"]).exits(2).says("cannot download");
    sandbox.run(&["apply"]).exits(2).says("was expected");
    // The second of these finds the server with nothing left to give.
    for _ in 0..2 {
        assert_eq!(applied_tree(&sandbox), sandbox.git_tree_id("up"));
    }
}

/// Serves `up` through git's smart HTTP protocol.
fn serve_git(sandbox: &Sandbox) -> String {
    let repository = sandbox.path("up");
    serve(move |target, request| {
        let listing = target.ends_with("/info/refs?service=git-upload-pack");
        let mut git = std::process::Command::new("git");
        git.args(["upload-pack", "--stateless-rpc"])
            .args(listing.then_some("--advertise-refs"))
            .arg(&repository);
        let mut git = git
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        git.stdin.take().unwrap().write_all(request).unwrap();
        let output = git.wait_with_output().unwrap();
        let banner = if listing {
            "001e# service=git-upload-pack\n0000"
        } else {
            ""
        };
        if output.status.success() {
            Reply::Body([banner.as_bytes(), &output.stdout].concat())
        } else {
            Reply::NotFound
        }
    })
}

#[test]
fn a_git_base_stays_at_its_commit_and_works_offline() {
    for (over_http, rev) in [
        (true, "main"),
        (true, "v1"),
        (true, "short"),
        (false, "HEAD"),
        (false, "v1"),
    ] {
        let sandbox = upstream();
        let commit = sandbox.commit("up", "one");
        sandbox.git("up", &["tag", "-am", "first", "v1"]);
        let tree = sandbox.git("up", &["rev-parse", "HEAD^{tree}"]);
        let url = if over_http {
            serve_git(&sandbox)
        } else {
            "up".into()
        };
        sandbox.ok(&[
            "init",
            "--base",
            &format!("{url}#{}", rev.replace("short", &commit[..9])),
        ]);
        assert!(sandbox.read("patches/manifest.lock").contains(&commit));

        sandbox.write("up/f.c", "moved on\n");
        sandbox.commit("up", "two");
        forget_cache(&sandbox);
        sandbox.ok(&["lock"]).says("up to date");
        fs_err::remove_dir_all(sandbox.path("up")).unwrap();
        assert_eq!(applied_tree(&sandbox), tree);
        assert_eq!(sandbox.read("build/tree/f.c"), numbered(40));
    }
}

#[test]
fn a_submodule_counts_towards_the_id() {
    let sandbox = upstream();
    let commit = sandbox.commit("up", "one");
    sandbox.git(
        "up",
        &[
            "update-index",
            "--add",
            "--cacheinfo",
            &format!("160000,{commit},module"),
        ],
    );
    sandbox.git("up", &["commit", "-qm", "two"]);
    sandbox.ok(&["init", "--base", "up#main"]);
    assert_eq!(
        applied_tree(&sandbox),
        sandbox.git("up", &["rev-parse", "HEAD^{tree}"])
    );
}

#[test]
fn a_folder_is_everything_in_it_but_git_and_exclusions() {
    let sandbox = upstream();
    sandbox.write("up/.gitignore", "*.c\n");
    sandbox.commit("up", "one");
    sandbox.write("up/sub/keep.o", "kept");
    let wanted = sandbox.git_tree_id("up");
    for junk in ["up/sub/x.o", "up/out/y", "up/out/keep.o"] {
        sandbox.write(junk, "junk");
    }
    sandbox.ok(&[
        "init",
        "--base",
        "up",
        "--exclude",
        "*.o",
        "--exclude",
        "/out/",
        "--exclude",
        "!keep.o",
    ]);
    assert_eq!(applied_tree(&sandbox), wanted);
}

#[test]
fn a_tracked_base_is_the_same_in_a_clone_and_in_a_download() {
    let sandbox = upstream();
    sandbox.write(".gitignore", "/up/target/\n/build/\n/clone/\n");
    sandbox.write("up/target/junk", "junk");
    sandbox.write("../home/.config/git/ignore", "new.c\n");
    sandbox.commit(".", "one");
    sandbox.write("up/new.c", "not added yet\n");
    sandbox.ok(&["init", "--base", "up", "--tracked"]);
    sandbox.git(".", &["add", "-f", "up/new.c"]);
    sandbox.commit(".", "two");
    let wanted = sandbox.git(".", &["rev-parse", "HEAD:up"]);
    sandbox.git(".", &["clone", "-q", ".", "clone"]);
    forget_cache(&sandbox);
    sandbox.ok(&["-C", "clone", "apply"]).says(&wanted);
    fs_err::remove_dir_all(sandbox.path(".git")).unwrap();
    assert_eq!(applied_tree(&sandbox), wanted);
}

#[test]
fn a_quilt_tree_becomes_a_set_where_it_stands() {
    let sandbox = Sandbox::new();
    sandbox.write("f.c", numbered(40));
    sandbox.write(
        "patches/fix.diff",
        line_patch("f.c", &numbered(40), "line 5", "five"),
    );
    sandbox.write("patches/series", "fix.diff\n");
    sandbox.ok(&["import", "patches/series", "--base", "."]);
    sandbox.write(lfpatch::package::ci::WORKFLOW_PATH, "ours");
    assert_eq!(applied_tree(&sandbox), applied_tree(&sandbox));
    assert_eq!(sandbox.files("build/tree").len(), 1);
}

/// Two patches under `in/`, of which the second needs the first.
fn two_patches(sandbox: &Sandbox, first: &str, second: &str) -> [String; 2] {
    let (text, half) = (numbered(40), with_line(&numbered(40), "line 5", "five"));
    let patches = [
        format!(
            "From 01 Mon Sep 17 00:00:00 2001\nSubject: [PATCH 1/2] Spell\n =?UTF-8?q?f=C3=BCnf?=\n\n{}",
            diff("f.c", &text, &half)
        ),
        format!(
            "From 02 Mon Sep 17 00:00:00 2001\nDescription: Spell six\n in full\n\n{}",
            line_patch("f.c", &half, "line 6", "six")
        ),
    ];
    sandbox.write(&format!("in/{first}"), &patches[0]);
    sandbox.write(&format!("in/{second}"), &patches[1]);
    patches
}

#[test]
fn import_and_layers_read_every_kind_of_series() {
    for kind in [
        "series",
        ".patches",
        "numbered",
        "mbox",
        "release.json",
        "manifest.toml",
    ] {
        let sandbox = upstream();
        let (first, second) = match kind {
            "numbered" => ("9-z.patch", "10-a.patch"),
            "release.json" => ("patches/z.patch", "patches/a.patch"),
            _ => ("z.patch", "a.patch"),
        };
        let patches = two_patches(&sandbox, first, second);
        sandbox.write(
            "want/f.c",
            with_line(&with_line(&numbered(40), "line 5", "five"), "line 6", "six"),
        );
        sandbox.write("want/sub/g.c", "g\n");
        let (before, after) = (sandbox.git_tree_id("up"), sandbox.git_tree_id("want"));
        let list = match kind {
            "series" => {
                sandbox.write("in/a.patch", patches[1].replace(" a/", " ").replace(" b/", " "));
                "\u{feff}# comment\r\n\r\nz.patch -p1 # why\r\na.patch -p0\r\n".into()
            }
            ".patches" => "z.patch\na.patch".into(),
            "mbox" => patches.concat(),
            "release.json" => {
                let [z, a] = patches.each_ref().map(Sha256::of);
                format!(r#"{{"release": "r1", "base_tree": "{before}", "tree": "{after}", "patches": {{"z.patch": "{z}", "a.patch": "{a}"}}}}"#)
            }
            _ => "format = 1\nname = 'n'\nversion = '1'\nrelease = [{ name = 'r', base = { path = 'x' } }]\n\
                  patch = [{ id = 'z', file = 'z.patch' }, { id = 'a', file = 'a.patch', context = ['z'] }]\n".into(),
        };
        let series = if kind == "numbered" {
            "../in".into()
        } else {
            format!("../in/{kind}")
        };
        if kind != "numbered" {
            sandbox.write(&format!("in/{kind}"), list);
        }
        let layer = if kind == "mbox" { &series } else { "../in" };
        for (folder, command) in [
            ("imported", ["import", &*series, "--release=r1"]),
            ("layered", ["init", "--layer", layer]),
        ] {
            fs_err::create_dir(sandbox.path(folder)).unwrap();
            sandbox.ok(&[&["-C", folder], &command[..], &["--base", "../up"]].concat());
            sandbox.ok(&["-C", folder, "apply"]).says(&after);
        }
        sandbox.ok(&["-C", "layered", "apply", "--in-place", "../up"]);
        assert_eq!(sandbox.git_tree_id("up"), after);
    }
}

#[test]
fn compressed_patches_are_unpacked_or_refused() {
    for series in ["in", "in/list"] {
        let sandbox = upstream();
        let [_, second] = two_patches(&sandbox, "1.patch", "2.patch");
        let mut packer = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        packer.write_all(second.as_bytes()).unwrap();
        let import = ["import", series, "--base", "up", "--as-quilt"];
        sandbox.write("in/list", "1.patch\n2.patch\n");
        sandbox.write("in/2.patch", packer.finish().unwrap());
        sandbox.run(&import).exits(3).says("it is compressed");
        let rename = |old, new| {
            let path = |name| sandbox.path("in").join(name);
            fs_err::rename(path(old), path(new)).unwrap();
            sandbox.replace("in/list", old, new);
        };
        rename("2.patch", "2.patch.bz2");
        sandbox.run(&import).exits(2).says("not by gzip or xz");
        rename("2.patch.bz2", "2.patch.gz");
        sandbox.ok(&import);
        assert_eq!(sandbox.read("patches/2.patch"), second);
    }
}

#[test]
fn a_compressed_patch_that_was_locked_as_empty_is_reported_with_its_remedy() {
    let sandbox = Sandbox::with_empty_set();
    let patch = line_patch("f.c", &numbered(40), "line 5", "five");
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    packer.write_all(patch.as_bytes()).unwrap();
    let (packed, guess) = (packer.finish().unwrap(), "as-quilt = [\"empty\"]\n");
    sandbox.add_patch("1", "", guess);
    sandbox.ok(&["lock"]);
    sandbox.write("patches/1.patch", &packed);
    let [old, new] = [&[][..], &packed].map(|bytes| Sha256::of(bytes).to_string());
    sandbox.replace("patches/manifest.lock", &old, &new);

    let problem = "the locked tree lacks patch 1";
    sandbox.ok(&["status"]).says("lock: stale").says(problem);
    sandbox.run(&["check"]).exits(1).says(problem);
    for command in [&["apply"][..], &["apply", "--in-place", "base"], &["edit"]] {
        let refusal = sandbox.run(command).exits(3).says(problem);
        refusal.says("remove its `as-quilt`, and run `lfpatch lock`");
    }
    sandbox.write("patches/1.patch", patch);
    sandbox.edit_manifest(guess, "");
    sandbox.ok(&["lock"]);
    sandbox.ok(&["apply"]);
    assert!(sandbox.read("build/tree/f.c").contains("five"));
}

#[test]
fn a_patch_beside_the_numbered_ones_is_not_passed_over() {
    for stray in ["2.txt", "more/2.patch"] {
        let sandbox = upstream();
        let [first, _] = two_patches(&sandbox, "1.patch", stray);
        for harmless in ["1.patch.orig", "1.patch.gz", "all.diff.gz", "README"] {
            sandbox.write(&format!("in/{harmless}"), &first);
        }
        sandbox.commit("in", "one");
        for command in [&["import", "in"][..], &["init", "--layer", "in#main"]] {
            let output = sandbox.run(&[command, &["--base", "up"]].concat());
            output.exits(2).says(&format!("series\n  {stray}\nhint"));
        }
        sandbox.ok(&["init", "--base", "up"]);
        let layer = "layers = [{ path = 'in', series = '*.patch' }]\nbase =";
        sandbox.edit_manifest("base =", layer);
        sandbox.ok(&["lock"]);
        sandbox.ok(&["apply"]);
        assert!(sandbox.read("build/tree/f.c").contains("five\nline 6"));
    }
}

#[test]
fn a_diff_in_a_cover_letter_or_a_message_is_not_applied() {
    let sandbox = upstream();
    sandbox.commit("up", "one");
    sandbox.git("up", &["tag", "v1"]);
    sandbox.write("up/sub/g.c", "h\n");
    sandbox.commit(
        "up",
        "Two\n\nNot:\n\n--- /dev/null\n+++ b/x\n@@ -0,0 +1 @@\n+x\n",
    );
    let import = |options: &[&str]| {
        let command = [&["format-patch", "--stdout", "v1"], options].concat();
        sandbox.write("mbox", sandbox.git("up", &command));
        sandbox.run(&["import", "mbox", "--base", "up#v1"])
    };
    for option in ["--stat", "--no-stat"] {
        import(&[option]).exits(3).says("quotes a diff");
    }
    sandbox.git("up", &["commit", "-q", "--amend", "-m", "Two"]);
    import(&["--cover-letter", "--interdiff=v1"])
        .exits(0)
        .says("with 1 patch");
    assert_eq!(applied_tree(&sandbox), sandbox.git_tree_id("up"));
}

#[test]
fn import_reads_names_and_headers() {
    let sandbox = upstream();
    two_patches(
        &sandbox,
        "0002-605-f8-v5.patch",
        "0015-605-spec-align-v3.3.patch",
    );
    sandbox.ok(&["import", "in", "--base", "up", "--name", "demo"]);
    assert_snapshot!(sandbox.manifest(), @r#"
    format = 1
    name = "demo"
    version = "0.1.0"

    [[release]]
    name = "r1"
    base = { path = "up" }

    [[patch]]
    id = "0002"
    name = "f8"
    summary = "Spell fünf"
    version = "5"
    file = "0002-605-f8-v5.patch"

    [[patch]]
    id = "0015"
    name = "spec-align"
    summary = "Spell six"
    version = "3.3"
    file = "0015-605-spec-align-v3.3.patch"
    "#);
    sandbox
        .run(&["import", "in", "--base", "up"])
        .exits(2)
        .says("exists already");
}

#[test]
fn as_quilt_records_each_guess_and_accepts_no_other() {
    let sandbox = Sandbox::new();
    sandbox.write("up/f", "0\n0\na\nx\nb\n0\n0\na\nx\nb\n");
    sandbox.write(
        "in/1.patch",
        "--- a/f\n+++ b/f\n@@ -2,3 +2,3 @@\n a\n-x\n+y\n b\nBinary files a/p and b/p differ\n",
    );
    sandbox.write("in/2.patch", "");
    sandbox
        .run(&["import", "in", "--base", "up"])
        .exits(3)
        .says("ambiguous");
    assert_snapshot!(sandbox.ok(&["import", "in", "--base", "up", "--as-quilt", "--name", "demo"]), @r"
    guessed, in 1 (1.patch): f: hunk 1: took the nearest match, at line 3
    guessed, in 1 (1.patch): p: binary: the patch has no data for this binary file
    guessed, in 2 (2.patch): empty: an empty patch changes nothing
    locked demo with 2 patches
    tree a767096c64c06e4309a87a28c44fb815cdceacfb
    ");
    sandbox.ok(&["apply"]);
    assert_eq!(
        sandbox.read("build/tree/f"),
        "0\n0\na\ny\nb\n0\n0\na\nx\nb\n"
    );
    sandbox.edit_manifest("\"f: hunk 1\", ", "");
    sandbox.run(&["lock"]).exits(3).says("ambiguous");
}

#[test]
fn a_comment_in_a_series_ends_at_any_line_break() {
    for ending in ["\n", "\r\n", "\r"] {
        let sandbox = Sandbox::new();
        sandbox.write("base/f", "a\n");
        sandbox.write("in/1.patch", diff("f", "a\n", "b\n"));
        sandbox.write("in/series", ["# ours", "1.patch", ""].join(ending));
        sandbox
            .ok(&["import", "in", "--base", "base"])
            .says("with 1 patch");
    }
}

#[cfg(unix)]
#[test]
fn a_device_is_not_read_as_a_patch() {
    let sandbox = Sandbox::new();
    let link = |path| std::os::unix::fs::symlink("/dev/null", sandbox.path(path)).unwrap();
    sandbox.write("base/f", "a\n");
    sandbox.write("in/series", "1.patch\n");
    link("in/1.patch");
    let import = ["import", "in", "--base", "base"];
    sandbox.run(&import).exits(2).says("1.patch is not a file");
    fs_err::remove_file(sandbox.path("in/1.patch")).unwrap();
    sandbox.write("in/1.patch", diff("f", "a\n", "b\n"));
    sandbox.ok(&import);
    fs_err::remove_file(sandbox.path("patches/1.patch")).unwrap();
    link("patches/1.patch");
    sandbox
        .run(&["lock"])
        .exits(2)
        .says("1.patch is not a file");
}

#[test]
fn a_layers_new_file_with_no_prefix_keeps_its_folder() {
    let sandbox = upstream();
    let patch = diff("d/new.c", "", "x\n");
    sandbox.write("in/1.patch", patch.replace(" a/", " ").replace(" b/", " "));
    sandbox.ok(&["init", "--layer", "in", "--base", "up"]);
    sandbox.ok(&["apply"]);
    assert_eq!(sandbox.read("build/tree/d/new.c"), "x\n");
}

#[test]
fn import_sees_that_a_patch_has_no_prefix() {
    let new = |name: &str| format!("--- /dev/null\n+++ {name}\n@@ -0,0 +1 @@\n+new\n");
    let sandbox = upstream();
    for (number, patch) in (1..).zip([
        format!(
            "diff --git sub/git.c sub/git.c\nnew file mode 100644\n{}",
            new("sub/git.c")
        ),
        new("sub/svn.c\t(working copy)"),
        "diff --git sub/g.c sub/h.c\nrename from sub/g.c\nrename to sub/h.c\n".into(),
        // Made in the folder above the base.
        "diff --git up/f.c up/f.c\nold mode 100644\nnew mode 100755\n".into(),
        new("b/plain.c"),
    ]) {
        sandbox.write(&format!("in/{number}.patch"), patch);
    }
    sandbox.ok(&["import", "in", "--base", "up"]);
    sandbox.ok(&["apply"]);
    let files: Vec<_> = sandbox.files("build/tree").into_keys().collect();
    assert_eq!(
        files,
        ["f.c", "plain.c", "sub/git.c", "sub/h.c", "sub/svn.c"].map(std::path::PathBuf::from)
    );
}

#[test]
fn import_names_what_a_patch_leaves_out_and_a_checkout_that_has_it() {
    let sandbox = upstream();
    sandbox.commit("up", "one");
    sandbox.write("up/sub/g.c", "h\n");
    sandbox.write(
        "1.patch",
        format!("Only in b: new.c\n{}", diff("sub/g.c", "g\n", "h\n")),
    );
    sandbox
        .run(&["import", "1.patch", "--base", "up"])
        .exits(3)
        .says("--base 'up#REV'");
    sandbox
        .ok(&["import", "1.patch", "--base", "up#HEAD"])
        .says("Only in b: new.c");
}

#[test]
fn a_revision_means_what_it_does_in_a_local_clone() {
    let sandbox = upstream();
    let commits = ["one", "two", "three"].map(|message| sandbox.commit("up", message));
    sandbox.git("up", &["update-ref", "refs/remotes/origin/main", "HEAD"]);
    sandbox.git("up", &["branch", "master"]);
    sandbox.git("up", &["checkout", "-q", "HEAD~"]);
    for (rev, commit) in [("HEAD~1", 0), ("HEAD^", 0), ("HEAD", 1), ("origin/main", 2)] {
        sandbox.ok(&["init", "--base", &format!("up#{rev}")]);
        assert!(
            sandbox
                .read("patches/manifest.lock")
                .contains(&commits[commit]),
            "{rev}"
        );
        fs_err::remove_dir_all(sandbox.path("patches")).unwrap();
    }
    sandbox
        .run(&["init", "--base", "down#HEAD"])
        .exits(2)
        .says("no such folder");
}

#[test]
fn a_shallow_clone_can_move_and_a_partial_one_is_named() {
    let sandbox = upstream();
    let url = format!("file://{}", sandbox.path("up").display());
    sandbox.commit("up", "zero");
    sandbox.commit("up", "one");
    sandbox.git(".", &["clone", "-q", "--depth=1", &url, "shallow"]);
    sandbox.ok(&["init", "--base", "shallow#HEAD"]);
    sandbox.commit("up", "two");
    sandbox.write("up/f.c", "moved on\n");
    sandbox.commit("up", "three");
    sandbox.git("shallow", &["fetch", "-q", "--depth=1"]);
    sandbox
        .ok(&["rebase", "--onto", "origin/main"])
        .says("ancestry cannot be known");

    sandbox.git("up", &["config", "uploadpack.allowFilter", "true"]);
    sandbox.git(".", &["clone", "-q", "--filter=blob:none", &url, "partial"]);
    sandbox
        .run(&["rebase", "--onto", "partial#HEAD"])
        .exits(2)
        .says("a partial clone");
}

#[test]
fn an_edited_base_is_not_pinned_if_an_optional_patch_needs_the_old_one() {
    let sandbox = Sandbox::with_set();
    let patch = line_patch("g.c", &numbered(40), "line 5", "five");
    sandbox.add_patch("4", patch, "optional = true\n");
    sandbox.ok(&["lock"]);
    sandbox.replace("base/g.c", "line 3\n", "three\n");
    sandbox
        .run(&["lock"])
        .exits(3)
        .says("patch 4 (4.patch) does not apply");
    sandbox.ok(&["rebase", "--onto", "base"]);
    sandbox.ok(&["apply", "--with", "4"]);
}

#[test]
fn a_checkouts_ignored_files_are_pointed_out() {
    let sandbox = upstream();
    sandbox.write("up/.gitignore", "/build*\n");
    sandbox.commit("up", "one");
    sandbox.write("up/build/f.o", "object");
    for (path, text) in [
        (".git", "gitdir: ../gone\n"),
        (".gitignore", "*.log\n"),
        ("a.log", ""),
    ] {
        sandbox.write(&format!("copy/{path}"), text);
    }
    assert_eq!(sandbox.ok(&["init", "--base", "copy"]).stderr, "");
    fs_err::remove_dir_all(sandbox.path("patches")).unwrap();
    sandbox
        .ok(&["init", "--base", "up"])
        .says("git ignores, such as build/f.o");
    sandbox.edit_manifest("path = \"up\"", "path = \"up\", tracked = true");
    sandbox.ok(&["lock"]);
    assert_eq!(
        applied_tree(&sandbox),
        sandbox.git("up", &["rev-parse", "HEAD^{tree}"])
    );
}
