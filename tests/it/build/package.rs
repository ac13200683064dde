use lfpatch::digest::Sha256;
use serde_json::Value;

use super::{after, append, script_set, set_over};
use crate::common::Sandbox;

const ARCHIVE: &str = "dist/demo-1.2.0-cpu.tar.gz";

fn shell(sandbox: &Sandbox, script: &str) -> String {
    sandbox
        .output(sandbox.program("sh").args(["-ec", script]))
        .exits(0)
        .stdout
}

fn document(sandbox: &Sandbox, path: &str) -> Value {
    serde_json::from_str(&sandbox.read(path)).unwrap()
}

#[test]
fn a_release_holds_what_users_need() {
    let sandbox = script_set();
    sandbox.write("LICENSE", "Ours.");
    sandbox.write(".gitignore", "NOTICE.private");
    for stray in ["license.key", "LICENSE~", "NOTICE.private"] {
        sandbox.write(stray, "");
    }
    sandbox.write("base/license.key", "");
    sandbox.ok(&["lock"]);
    sandbox.ok(&["apply"]);
    sandbox.write("build/tree/LICENSE.orig", "No part of the tree.");
    sandbox.ok(&["package"]);
    let listing = shell(
        &sandbox,
        &format!("TZ=UTC tar -tvf {ARCHIVE} | awk '{{print $1, $2, $4, $6}}'"),
    );
    insta::assert_snapshot!(listing + &shell(&sandbox, "cd dist; sha256sum -c SHA256SUMS"), @r"
    -rw-r--r-- 0/0 1980-01-01 demo-1.2.0-cpu/LICENSE
    -rw-r--r-- 0/0 1980-01-01 demo-1.2.0-cpu/PATCHES.md
    -rw-r--r-- 0/0 1980-01-01 demo-1.2.0-cpu/SWITCHES.md
    -rwxr-xr-x 0/0 1980-01-01 demo-1.2.0-cpu/bin/hello
    -rw-r--r-- 0/0 1980-01-01 demo-1.2.0-cpu/build-info.json
    -rw-r--r-- 0/0 1980-01-01 demo-1.2.0-cpu/licenses/LICENSE
    demo-1.2.0-cpu.cdx.json: OK
    demo-1.2.0-cpu.intoto.json: OK
    demo-1.2.0-cpu.tar.gz: OK
    demo-1.2.0-patches.tar.gz: OK
    ");
    let digest = Sha256::of_file(&sandbox.path(ARCHIVE)).unwrap().to_string();
    assert_eq!(
        document(&sandbox, "dist/demo-1.2.0-cpu.intoto.json")["subject"][0]["digest"]["sha256"],
        digest
    );
    let sbom = document(&sandbox, "dist/demo-1.2.0-cpu.cdx.json");
    assert_eq!(
        sbom["metadata"]["component"]["pedigree"]["patches"][0]["resolves"][0]["id"],
        "0001"
    );
}

#[test]
fn the_patches_archive_gives_the_same_tree_without_lfpatch() {
    let sandbox = script_set();
    sandbox.ok(&["package", "--patches-only"]);
    let script = "tar -xf dist/demo-1.2.0-patches.tar.gz; patches=$PWD/demo-1.2.0-patches/patches; cp -r base ../copy; cd ../copy; git init -q
        while read -r file options; do git apply $options $patches/$file; done < $patches/series; git add -A; git write-tree";
    assert_eq!(
        shell(&sandbox, script).trim(),
        sandbox.ok(&["apply", "--json"]).json()["tree"]
    );
    sandbox.ok(&["verify", "--rebuild", "dist/demo-1.2.0-patches.tar.gz"]);
}

#[test]
fn quilt_is_recommended_only_where_it_can_apply_the_patches() {
    let sandbox = script_set();
    let readme = || {
        sandbox.ok(&["package", "--patches-only"]);
        shell(
            &sandbox,
            "tar -xOf dist/*.tar.gz demo-1.2.0-patches/README.md",
        )
    };
    assert!(readme().contains("quilt push -a"));
    sandbox.add_patch("0002", crate::common::diff("data", "", "\0\x01"), "");
    sandbox.ok(&["lock"]);
    let readme = readme();
    assert!(!readme.contains("quilt push") && readme.contains("git apply"));
}

#[test]
fn a_release_never_mixes_archives_of_different_patches() {
    let sandbox = script_set();
    sandbox.ok(&["package"]);
    let before = sandbox.files("dist");
    sandbox.replace("patches/0001.patch", "+patched", "+edited");
    sandbox.replace("recipes/cpu.toml", "make.sh", "none.sh");
    sandbox.ok(&["lock"]);
    sandbox.run(&["package"]).exits(1);
    assert_eq!(sandbox.files("dist"), before);

    sandbox
        .ok(&["package", "--patches-only"])
        .says("demo-1.2.0-cpu.tar.gz is from other patches");
    assert_eq!(sandbox.read("dist/SHA256SUMS").lines().count(), 1);
    sandbox
        .run(&["verify", ARCHIVE])
        .exits(1)
        .says("is not in SHA256SUMS");
    sandbox.replace("recipes/cpu.toml", "none.sh", "make.sh");
    sandbox.ok(&["package", "--no-patches"]);
    sandbox.ok(&["verify", ARCHIVE, "dist/demo-1.2.0-patches.tar.gz"]);
}

#[test]
fn folder_umask_time_zone_and_locale_leave_no_trace() {
    let package = |setup| {
        let sandbox = script_set();
        sandbox.write(
            "recipes/windows.toml",
            "extends = \"cpu.toml\"\ntriple = \"x86_64-pc-windows-gnu\"",
        );
        sandbox
            .output(&mut after(&sandbox, setup, &["package", "--all"]))
            .exits(0)
            .says("windows was not smoke-tested");
        sandbox.ok(&["verify", "--rebuild", "dist/demo-1.2.0-windows.zip"]);
        sandbox.files("dist")
    };
    assert_eq!(
        package("umask 022; export TZ=UTC LC_ALL=C"),
        package("umask 077; export TZ=Asia/Tokyo LC_ALL=C.UTF-8")
    );
}

#[test]
fn a_tag_must_be_the_version() {
    let sandbox = script_set();
    sandbox
        .run(&["package", "--tag", "v1.2.1"])
        .exits(2)
        .says("the tag v1.2.1 is not the manifest's version, 1.2.0");
    sandbox.git(".", &["init", "-q"]);
    sandbox.git(".", &["commit", "-q", "--allow-empty", "-m", "release"]);
    sandbox.git(".", &["tag", "-am", "release", "v2.0.0"]);
    sandbox.run(&["package"]).exits(2).says("v2.0.0");
    assert!(!sandbox.path("dist").exists());
    sandbox.ok(&["package", "--tag", "v1.2.0"]);
}

#[test]
fn a_binary_that_names_the_builder_or_fails_its_smoke_test_is_refused() {
    let sandbox = set_over(
        &[("word", "plain\n")],
        "outputs = [\"x\"]\ncommands.build = [[\"sh\", \"-c\", \"pwd > x\"]]",
    );
    sandbox
        .run(&["package", "--no-patches"])
        .exits(1)
        .says("x holds the builder's path $TOP/work/build/.work");
    sandbox.replace(
        "recipes/cpu.toml",
        "pwd > x",
        "(echo '#!/bin/sh'; echo 'echo ouch; exit 3') > x",
    );
    append(&sandbox, "recipes/cpu.toml", "\npackage.smoke = [[\"x\"]]");
    sandbox
        .run(&["package", "--no-patches"])
        .exits(1)
        .says("the smoke test `x` ended")
        .says("ouch");
    assert!(!sandbox.path("dist").exists());
}

#[test]
fn a_missing_library_is_refused_unless_the_recipe_expects_it() {
    let recipe = r#"
        outputs = ["x"]
        commands.build = [["cc", "-shared", "-o", "libhelp.so", "help.c"], ["cc", "-o", "x", "main.c", "-L.", "-lhelp"]]
    "#;
    let sandbox = set_over(
        &[
            ("help.c", "int help(void) { return 0; } // plain\n"),
            (
                "main.c",
                "int help(void); int main(void) { return help(); }\n",
            ),
        ],
        recipe,
    );
    sandbox
        .run(&["package"])
        .exits(1)
        .says("x needs libhelp.so, which is not in the archive");
    append(
        &sandbox,
        "recipes/cpu.toml",
        "package.system-libraries = [\"libhelp.so\"]",
    );
    sandbox.ok(&["package"]);
}

#[test]
fn verify_names_the_files_that_differ() {
    let sandbox = script_set();
    sandbox.ok(&["package"]);
    sandbox
        .ok(&["verify", "--rebuild", ARCHIVE])
        .says("agrees with build-info.json, SHA256SUMS, a rebuild");
    shell(
        &sandbox,
        &format!(
            "tar -xf {ARCHIVE}; tar -czf repacked.tar.gz demo-1.2.0-cpu; echo >> demo-1.2.0-cpu/bin/hello; tar -czf {ARCHIVE} demo-1.2.0-cpu"
        ),
    );
    sandbox
        .run(&["verify", ARCHIVE])
        .exits(1)
        .says("bin/hello differs from build-info.json")
        .says("tar.gz differs from SHA256SUMS");
    sandbox.ok(&["verify", "repacked.tar.gz"]);
    sandbox
        .run(&["verify", "--rebuild", "repacked.tar.gz"])
        .exits(1)
        .says("modes, times or compression differ");

    append(&sandbox, "base/make.sh", "echo \"# $$\" >> \"$1\"\n");
    sandbox.ok(&["lock"]);
    sandbox
        .run(&["verify", "--rebuild", "repacked.tar.gz"])
        .exits(1)
        .says("check out version 1.2.0 of demo");
    sandbox.ok(&["package"]);
    sandbox
        .run(&["verify", "--rebuild", ARCHIVE])
        .exits(1)
        .says("bin/hello differs from the rebuild");
}

#[test]
fn verify_refuses_archives_that_are_not_ours() {
    let sandbox = script_set();
    shell(
        &sandbox,
        "tar -czf other.tar.gz base; cd base; tar -Pczf ../outside.tar.gz ../recipes/cpu.toml",
    );
    sandbox
        .run(&["verify", "other.tar.gz"])
        .exits(2)
        .says("has no build-info.json");
    sandbox
        .run(&["verify", "outside.tar.gz"])
        .exits(2)
        .says("../recipes/cpu.toml");
}

#[test]
fn releases_and_selections_get_archives_of_their_own() {
    let sandbox = script_set();
    append(
        &sandbox,
        "patches/manifest.toml",
        "[[release]]\nname = \"r2\"\nbase = { path = \"base\" }\n",
    );
    sandbox.ok(&["lock"]);
    sandbox
        .ok(&["package", "--patches-only"])
        .says("demo-1.2.0-r1-patches.tar.gz")
        .says("demo-1.2.0-r2-patches.tar.gz");
    sandbox
        .ok(&["package", "--no-patches"])
        .says("demo-1.2.0-r2-cpu.tar.gz");
    let other = sandbox
        .ok(&["package", "--no-patches", "--unpatched", "--json"])
        .json();
    let path = other["artifacts"][0]["path"]
        .as_str()
        .unwrap()
        .replace("$TOP/work/", "");
    sandbox.ok(&["verify", "--rebuild", &path]);
    assert_eq!(sandbox.read("dist/SHA256SUMS").lines().count(), 8);
}

#[test]
fn a_patch_saved_with_crlf_for_files_with_crlf_is_never_stored_as_lf() {
    let sandbox = Sandbox::new();
    sandbox.write("base/f", "a\r\n");
    let crlf = |new| crate::common::diff("f", "a\n", new).replace('\n', "\r\n");
    sandbox.write("in/1-f-v1.patch", crlf("b\n"));
    sandbox.ok(&["import", "in", "--base", "base", "--name", "demo"]);
    sandbox.ok(&["package", "--patches-only"]);
    let script =
        "tar -xf dist/*.tar.gz; cp -r base copy; cd copy; git apply ../demo-*/patches/*.patch";
    shell(&sandbox, script);
    assert_eq!(sandbox.read("copy/f"), "b\r\n");

    sandbox.ok(&["edit", "1"]);
    sandbox.git(
        ".lfpatch/edit",
        &["commit", "-q", "--amend", "-m", "Reworded"],
    );
    sandbox.ok(&["export"]);
    sandbox.commit(".", "one");
    sandbox.write("patches/1-f-v1.patch", crlf("c\n"));
    sandbox.edit_manifest("version = \"1\"", "version = \"2\"");
    sandbox.ok(&["lock"]);
    sandbox.ok(&["increment", "1"]);
}

#[test]
fn another_releases_archive_stays_listed_without_its_base() {
    let sandbox = script_set();
    sandbox.ok(&["package", "--no-patches"]);
    sandbox.ok(&["apply", "--unpatched", "--out", "next"]);
    sandbox.ok(&["rebase", "--onto", "next", "--as", "r2"]);
    let first = ["package", "--no-patches", "--release", "r1"];
    sandbox.ok(&first);
    sandbox.ok(&first[..2]);
    let sums = sandbox.read("dist/SHA256SUMS");
    fs_err::remove_dir_all(sandbox.path("base")).unwrap();
    sandbox.ok(&first[..2]);
    assert_eq!(sandbox.read("dist/SHA256SUMS"), sums);
}

#[test]
fn git_apply_takes_archived_patches_to_the_lines_that_lfpatch_does() {
    let function = |name| format!("void {name}(void)\n{{\n a;\n b;\n c;\n step;\n d;\n e;\n\n}}\n");
    let sandbox = Sandbox::new();
    sandbox.write("base/twin.c", function("q4") + &function("q8"));
    sandbox.write("base/f.c", function("f"));
    let header = "--- a/f.c\n+++ b/f.c\n";
    let moved = crate::common::line_patch("twin.c", &function("q8"), " step;", " fast;");
    sandbox.write("in/1.patch", format!("Subject: Faster\n\n{moved}"));
    let no_blank_end = "@@ -6,4 +6,5 @@\n  step;\n  d;\n+ more;\n  e;\n";
    sandbox.write("in/2.patch", format!("{header}{no_blank_end}"));
    sandbox.write("in/3.patch", format!("{header}@@ -3,0 +4 @@\n+ new;\n"));
    sandbox.write("in/4.patch", "");
    sandbox.ok(&["import", "in", "--base=base", "--name=demo", "--as-quilt"]);
    sandbox.ok(&["package", "--patches-only"]);
    let script = "tar -xf dist/*.tar.gz; cd demo-*/patches; grep -q Faster 1.patch; patches=$PWD; cp -r ../../base ../../copy; cd ../../copy
        while read -r file; do git apply $patches/$file; done < $patches/series";
    shell(&sandbox, script);
    sandbox.ok(&["apply"]);
    assert_eq!(sandbox.files("copy"), sandbox.files("build/tree"));
}

#[test]
fn each_system_with_patches_of_its_own_gets_an_archive_of_them() {
    let sandbox = script_set();
    let patch = crate::common::diff("win", "", "x\n");
    sandbox.add_patch("0002", patch, "os = \"windows\"\n");
    sandbox.ok(&["lock"]);
    sandbox.ok(&["package", "--patches-only"]);
    let series = shell(
        &sandbox,
        "cd dist; for a in *.gz; do echo $a $(tar -xOf $a ${a%.tar.gz}/patches/series); done",
    );
    insta::assert_snapshot!(series, @r"
    demo-1.2.0-patches.tar.gz 0001.patch
    demo-1.2.0-windows-patches.tar.gz 0001.patch 0002.patch
    ");
    sandbox.ok(&[
        "verify",
        "--rebuild",
        "dist/demo-1.2.0-windows-patches.tar.gz",
    ]);
}

#[test]
fn the_sums_leave_out_a_damaged_archive_of_ours() {
    let sandbox = script_set();
    sandbox.write("dist/demo-1.2.0-notes.zip", "The maintainer's own.");
    shell(
        &sandbox,
        "tar -czf dist/demo-1.2.0-debian-patches.tar.gz patches",
    );
    sandbox.ok(&["package"]);
    let whole = fs_err::read(sandbox.path(ARCHIVE)).unwrap();
    for length in [100, whole.len() - 4] {
        sandbox.write(ARCHIVE, &whole[..length]);
        sandbox.ok(&["package", "--patches-only"]).says("damaged");
        let sums = sandbox.read("dist/SHA256SUMS");
        assert!(sums.contains("notes.zip") && !sums.contains("cpu"));
        assert!(sums.contains("debian"));
    }
    sandbox.write("dist/demo-1.2.0-patches.tar.gz", &whole[..100]);
    sandbox.ok(&["package", "--no-patches"]).says("damaged");
}

#[test]
fn a_release_names_its_sources_exactly_and_keeps_private_places_out() {
    let sandbox = script_set();
    let commit = sandbox.commit(".", "upstream");
    sandbox.write("../layer/1.patch", crate::common::diff("l", "", "x\n"));
    let sources = format!(
        "{{ git = {:?}, rev = 'main', subdir = 'base' }}\nlayers = [{{ path = {:?} }}]",
        sandbox.path(""),
        sandbox.top.join("layer")
    );
    sandbox.edit_manifest("{ path = \"base\" }", &sources);
    fs_err::remove_file(sandbox.path("patches/manifest.lock")).unwrap();
    sandbox.ok(&["lock"]);
    sandbox.ok(&["package"]);
    let all = shell(
        &sandbox,
        "cat dist/*.json; for a in dist/*.gz; do tar -xOf $a; done",
    );
    assert!(!all.contains("$TOP"), "{all}");
    assert!(all.contains(&format!("main (commit {commit}, folder base), then layer.")));
    let provenance = document(&sandbox, "dist/demo-1.2.0-cpu.intoto.json");
    let inputs = &provenance["predicate"]["buildDefinition"]["resolvedDependencies"];
    assert_eq!(inputs[0]["digest"]["gitCommit"], commit);
    assert_eq!(inputs[1]["name"], "layer");
    assert_eq!(
        lfpatch::http::redacted("https://me:word@example.org/a.tar?token=x"),
        "https://example.org/a.tar"
    );
}

#[cfg(unix)]
#[test]
fn a_linked_build_folder_leaves_no_trace() {
    let recipe = r#"outputs = ["x"]
        commands.build = [["sh", "-c", "cc $CFLAGS -g -c -o x main.c"]]"#;
    let sandbox = set_over(&[("main.c", "int plain;\n")], recipe);
    std::os::unix::fs::symlink("../home", sandbox.path("build")).unwrap();
    sandbox.ok(&["package", "--no-patches"]);
    sandbox.ok(&["verify", "--rebuild", ARCHIVE]);
}

#[test]
fn a_name_with_a_space_is_quoted_where_gnu_patch_would_split_it() {
    let [old, new] = ["a b", "c d"].map(|path| crate::common::tree(&[(path, "text\n")]));
    let patch = lfpatch::patch::write::diff(&old, &new).unwrap();
    assert!(patch.starts_with(b"diff --git \"a/a b\" \"b/c d\"\nrename from a b\n"));
}
