//! Reading, placing and writing patches, through the library.

use lfpatch::digest::Sha256;
use lfpatch::disk;
use lfpatch::patch::header::Header;
use lfpatch::patch::{Diff, Guesses, PatchText, write};
use lfpatch::progress::Silent;
use lfpatch::tree::{File, Mode, Tree};
use proptest::prelude::*;

use crate::common::{Sandbox, diff, line_patch, numbered, seeded, tree, with_line};

pub fn apply_at(base: &Tree, patch: impl AsRef<[u8]>, strip: usize) -> lfpatch::Result<Tree> {
    let mut tree = base.clone();
    let diff = Diff::parse(PatchText::new(patch.as_ref().into()), strip)?;
    diff.refuse_quote()?;
    diff.apply(&mut tree, Guesses::NONE)?;
    Ok(tree)
}

#[track_caller]
fn gives(base: &[(&str, &str)], patch: &str, result: &[(&str, &str)]) {
    let found = apply_at(&tree(base), patch, 1).unwrap();
    assert_eq!(
        String::from_utf8(write::diff(&tree(result), &found).unwrap()).unwrap(),
        ""
    );
}

#[track_caller]
fn refuses(base: &[(&str, &str)], patch: impl AsRef<[u8]>, cause: &str) {
    let error = apply_at(&tree(base), patch, 1).unwrap_err();
    assert!(error.to_string().contains(cause), "{error}");
    assert_eq!(error.category().exit_code(), 3);
}

/// Few names and few distinct lines, so that paths collide and context repeats.
fn any_tree() -> impl Strategy<Value = Tree> {
    let name = prop::sample::select(vec!["a", "b.c", "a.b", "two words", "é\t\"", "d"]);
    let path = prop::collection::vec(name, 1..3).prop_map(|names| names.join("/"));
    let line = prop::sample::select(vec![
        "\n",
        "x\n",
        "x\n",
        "void f()\n",
        "  y\n",
        "-- \n",
        "++ z\n",
        "\\ z\n",
        "w\r\n",
        "end",
        "@@ -1 +1 @@\n",
    ]);
    let text = prop::collection::vec(line, 0..40).prop_map(|lines| lines.concat().into_bytes());
    let file = prop_oneof![
        6 => text.clone().prop_map(|text| File::new(Mode::Regular, text)),
        1 => text.prop_map(|text| File::new(Mode::Executable, text)),
        1 => prop::collection::vec(0_u8..4, 1..200).prop_map(|bytes| File::new(Mode::Regular, bytes)),
        1 => path.clone().prop_map(|target| File::new(Mode::Symlink, target)),
    ];
    prop::collection::vec((path, file), 0..8).prop_map(|files| {
        let mut tree = Tree::default();
        for (path, file) in files {
            // A path that is blocked by an earlier one is just left out.
            let _ = tree.insert(path, file);
        }
        tree
    })
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn the_diff_of_two_trees_turns_the_first_into_the_second(old in any_tree(), new in any_tree()) {
        let patch = write::diff(&old, &new).unwrap();
        let result = if patch.is_empty() { old } else { apply_at(&old, patch, 1).unwrap() };
        prop_assert_eq!(result.id().unwrap(), new.id().unwrap());
    }

    #[test]
    fn a_damaged_patch_never_panics(old in any_tree(), new in any_tree(), at: prop::sample::Index, byte: u8, cut: bool) {
        let mut patch = write::diff(&old, &new).unwrap();
        patch.push(b'\n');
        let at = at.index(patch.len());
        patch[at] = byte;
        patch.truncate(if cut { at } else { usize::MAX });
        if let Err(error) = apply_at(&old, patch, 1) {
            prop_assert_eq!(error.category().exit_code(), 3);
        }
    }
}

proptest! {
    #![proptest_config(seeded(25))]

    #[test]
    fn git_and_lfpatch_read_each_others_patches_and_agree_on_ids(old in any_tree(), new in any_tree()) {
        let sandbox = Sandbox::new();
        sandbox.git(".", &["init", "-q", "repo"]);
        let ids = [&old, &new].map(|tree| {
            disk::write(tree, &sandbox.path("repo"), false, &Silent).unwrap();
            sandbox.git("repo", &["add", "-A"]);
            sandbox.git("repo", &["write-tree"])
        });
        prop_assert_eq!(&ids, &[&old, &new].map(|tree| tree.id().unwrap().to_string()));
        if ids[0] != ids[1] {
            sandbox.git("repo", &["diff", "--binary", "-C", "--find-copies-harder", "--output=../git.patch", &ids[0], &ids[1]]);
            let result = apply_at(&old, fs_err::read(sandbox.path("git.patch")).unwrap(), 1).unwrap();
            prop_assert_eq!(result.id().unwrap(), new.id().unwrap());

            sandbox.write("our.patch", write::diff(&old, &new).unwrap());
            sandbox.git("repo", &["read-tree", &ids[0]]);
            sandbox.git("repo", &["apply", "--cached", "../our.patch"]);
            prop_assert_eq!(&sandbox.git("repo", &["write-tree"]), &ids[1]);
        }
    }
}

#[test]
fn a_binary_delta_applies_only_to_its_own_file() {
    let (sandbox, text) = (Sandbox::new(), format!("\0{}", numbered(500)));
    let changed = with_line(&text, "line 250", "middle");
    sandbox.write("f", &text);
    sandbox.commit(".", "old");
    sandbox.write("f", &changed);
    let patch = sandbox.git(".", &["diff", "--binary"]) + "\n\n";
    assert!(patch.contains("\ndelta "));
    gives(&[("f", &text)], &patch, &[("f", &changed)]);
    refuses(&[("f", &changed)], &patch, "already applied");
    refuses(&[("f", "\0other")], &patch, "another version");
}

#[test]
fn a_binary_payload_cannot_claim_any_size() {
    let head = "diff --git a/f b/f\nnew file mode 100644\nindex 0..1\nGIT binary patch\nliteral";
    refuses(
        &[],
        format!("{head} 99999999999\nHcmV?d00001\n\n"),
        "the limit is 1 GiB",
    );
    refuses(&[], format!("{head} 999999999\nHcmV?d00001\n\n"), "damaged");
}

#[test]
fn plain_diffs_find_their_file() {
    let hunk = "@@ -1 +1 @@\n-a\n+b\n";
    gives(
        &[("f", "a\n")],
        &format!("--- x/f.orig\t2020-01-01\n+++ x/f\t2020-01-01\n{hunk}"),
        &[("f", "b\n")],
    );
    gives(
        &[("f", "a\n")],
        &format!("--- x/f\n+++ x/f.new\n{hunk}"),
        &[("f", "b\n")],
    );
    gives(
        &[("f g", "a\n")],
        &format!("--- x/f g  2020-01-01 10:00:00\n+++ x/f g  Mon Jan  1\n{hunk}"),
        &[("f g", "b\n")],
    );
    gives(
        &[("d/f", "a\n")],
        "--- x/d/f\n+++ y/d/f\t1970-01-01 00:00:00\n@@ -1 +0,0 @@\n-a\n",
        &[],
    );
    refuses(
        &[("f", "a\n"), ("g", "a\n")],
        format!("--- x/f\n+++ x/g\n{hunk}"),
        "names both f and g",
    );
    refuses(
        &[("f", "a\n")],
        format!("--- f\n+++ f\n{hunk}"),
        "no file name is left after -p1",
    );
    for (strip, name) in [(0, "./f"), (3, "/a//b/f")] {
        let result = apply_at(
            &tree(&[("f", "a\n")]),
            format!("--- {name}\n+++ {name}\n{hunk}"),
            strip,
        )
        .unwrap();
        assert_eq!(result.id().unwrap(), tree(&[("f", "b\n")]).id().unwrap());
    }
}

#[test]
fn renames_and_copies_read_the_tree_before_their_mail() {
    let moved = |verb, from, to| {
        format!("diff --git a/{from} b/{to}\n{verb} from {from}\n{verb} to {to}\n")
    };
    let base = [("x", "1\n"), ("y", "2\n")];
    gives(
        &base,
        &(moved("rename", "x", "y") + &moved("rename", "y", "x")),
        &[("x", "2\n"), ("y", "1\n")],
    );
    let (change, copy) = (diff("x", "1\n", "3\n"), moved("copy", "x", "z"));
    gives(
        &base,
        &format!("{change}{copy}"),
        &[("x", "3\n"), ("y", "2\n"), ("z", "1\n")],
    );
    let next_mail =
        "-- \n2.47\n\nFrom 0123 Mon Sep 17 00:00:00 2001\nSubject: two\n\n- a list\n---\n";
    gives(
        &base,
        &format!("{change}{next_mail}{copy}"),
        &[("x", "3\n"), ("y", "2\n"), ("z", "3\n")],
    );
    refuses(&base, moved("rename", "x", "y"), "exists already");
    gives(
        &[("sub/x", "1\n")],
        "diff --git a/sub/x b/sub/y\nrename from x\nrename to y\n",
        &[("sub/y", "1\n")],
    );
}

#[test]
fn other_formats_are_refused_by_name() {
    let good = diff("f", "a\n", "b\n");
    for (text, name) in [
        (
            "*** a/f\n--- b/f\n***************\n*** 1 ****\n! a\n--- 1 ----\n! b\n",
            "a context diff",
        ),
        ("1c1\n< a\n---\n> b\n", "a normal diff"),
        ("1c\nb\n.\n", "an ed script"),
        ("diff --cc f\n", "a combined diff"),
        (
            "Content-Transfer-Encoding: quoted-printable\n\nx =3D 1\n",
            "a quoted-printable mail",
        ),
        (
            "diff --git a/m b/m\nindex 1234567..89abcde 160000\n",
            "a submodule",
        ),
        (
            "diff --git a/m b/m\nindex 1234567..89abcde 100644\n",
            "truncated",
        ),
        ("Binary files a/x and b/x differ\n", "holds no data"),
        ("text\n@@ -5 +5 @@\n-x\n+y\n", "no file header"),
    ] {
        refuses(&[("f", "a\n")], format!("{good}{text}"), name);
    }
    refuses(&[], b"\xff\xfed\0i\0", "UTF-16");
    refuses(&[], good.replace('\n', "\r"), "a bare CR");
    refuses(&[("f", "a \n")], &good, "only whitespace");
    refuses(
        &[("f", "a\n")],
        good.trim_end(),
        "in the middle of an added line",
    );
}

#[test]
fn only_a_diff_in_a_mails_message_is_refused() {
    let base = [("f", "a\n"), ("g", "a\n")];
    let plain = "--- a/f\n+++ b/f\n@@ -1 +1 @@\n-a\n+b\n";
    let (f, g) = (diff("f", "a\n", "b\n"), diff("g", "a\n", "b\n"));
    let mail = "From 01 Mon Sep 17 00:00:00 2001\nSubject: One\n\n";
    let stat = "---\n g | 2 +-\n 1 file changed\n\n";
    for quote in [plain.into(), f.clone(), format!("---\n{f}")] {
        refuses(&base, format!("{mail}{quote}{stat}{g}"), "quotes a diff");
    }
    for patch in [
        format!("{mail}{stat}{plain}{g}"),
        format!("{mail}{f}{mail}{stat}{g}"),
        format!("{mail}{f}Subject: Two\n{stat}{g}"),
        format!("{plain}{stat}{g}"),
    ] {
        gives(&base, &patch, &[("f", "b\n"), ("g", "b\n")]);
    }
}

#[test]
fn a_quoted_diff_is_refused_unless_it_is_locked_already() {
    let (sandbox, text) = (Sandbox::with_empty_set(), numbered(40));
    let [f, g] = ["f.c", "g.c"].map(|path| line_patch(path, &text, "line 5", "five"));
    let mail = |stat| format!("From 01 Mon Sep 17 00:00:00 2001\nSubject: One\n\n{f}{stat}{g}");
    let (plain, quoting) = (mail(""), mail(" 1 file changed\n"));
    sandbox.add_patch("1", &plain, "");
    sandbox.ok(&["lock"]);
    sandbox.write("patches/1.patch", &quoting);
    sandbox.run(&["lock"]).exits(3).says("quotes a diff");

    let [old, new] = [plain, quoting].map(|text| Sha256::of(text).to_string());
    sandbox.replace(lfpatch::lock::PATH, &old, &new);
    sandbox.ok(&["lock"]);
    sandbox.ok(&["apply"]);
}

#[test]
fn no_path_leaves_the_tree() {
    for (path, cause) in [
        ("a/../../x", "leaves the tree"),
        (".git/config", "enters .git"),
        ("a/.GIT./x", "enters .git"),
    ] {
        refuses(
            &[],
            format!("--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+x\n"),
            cause,
        );
    }
    let link = "diff --git a/l b/l\nnew file mode 120000\n--- /dev/null\n+++ b/l\n@@ -0,0 +1 @@\n+..\n\\ No newline at end of file\n";
    refuses(
        &[],
        format!("{link}{}", diff("l/x", "", "x\n")),
        "l is a symlink",
    );
}

#[test]
fn a_converted_patch_follows_the_files_line_endings() {
    let (text, crlf) = (numbered(9), |text: &str| text.replace('\n', "\r\n"));
    let patch = line_patch("f", &text, "line 5", "five");
    gives(
        &[("f", &crlf(&text))],
        &crlf(&patch),
        &[("f", &crlf(&with_line(&text, "line 5", "five")))],
    );
    let digest = |text: String| PatchText::new(text.into()).digest();
    assert_eq!(digest(format!("\u{feff}{}", crlf(&patch))), digest(patch));
}

#[test]
fn short_context_ties_a_hunk_to_its_end_of_the_file() {
    let text = numbered(9);
    refuses(
        &[("f", &format!("new\n{text}"))],
        line_patch("f", &text, "line 1", "one"),
        "start of the file",
    );
    refuses(
        &[("f", &format!("{text}new\n"))],
        line_patch("f", &text, "line 9", "nine"),
        "end of the file",
    );
    let appended = format!("{text}ten\n");
    refuses(
        &[("f", &appended)],
        diff("f", &text, &appended),
        "already applied",
    );
}

#[test]
fn a_heading_decides_between_twin_functions() {
    let function = |name: &str, step: &str| {
        format!("void {name}() {{\n a;\n b;\n c;\n d;\n {step};\n e;\n f;\n g;\n}}\n")
    };
    let patch = diff("f", &function("q4", "old"), &function("q4", "new"));
    let twins = |first, second| function("q40", first) + &function("q4", second);
    gives(
        &[("f", &twins("old", "old"))],
        &patch,
        &[("f", &twins("old", "new"))],
    );
    // The twin now sits on the stated line, and the named function has the change.
    refuses(&[("f", &twins("old", "new"))], &patch, "already applied");
    // The named function was rewritten, and the only match is in one after it.
    refuses(
        &[("f", &(function("q4", "other") + &function("q8", "old")))],
        &patch,
        "another heading",
    );
    // The named function is gone. Other parameters would not make it another one.
    let moved = |text: String| format!("\n{text}");
    let other = moved(function("q8", "old"));
    refuses(&[("f", &other)], &patch, "another function");
    let [old, new] = ["old", "new"].map(|step| moved(function("q4", step).replace("()", "(n)")));
    gives(&[("f", &old)], &patch, &[("f", &new)]);
    let [old, new] = [old, new].map(|text| function("q8", "old") + &text);
    gives(&[("f", &old)], &patch, &[("f", &new)]);
    let as_type = |text: &str| text.replace("void", "impl").replace("()", "");
    refuses(&[("f", &as_type(&other))], as_type(&patch), "or type");
}

/// What git writes, with `options`, for a change of the file `name`.
fn git_diff(name: &str, old: &str, new: &str, options: &[&str]) -> String {
    let sandbox = Sandbox::new();
    sandbox.write(name, old);
    sandbox.commit(".", "old");
    sandbox.write(name, new);
    sandbox.commit(".", "new");
    sandbox.git(
        ".",
        &[&["format-patch", "-1", "--stdout"], options].concat(),
    ) + "\n"
}

#[test]
fn an_insertion_with_no_context_needs_its_own_file() {
    let old = "int a() {\n x;\n}\nint b() {\n y;\n}\n";
    let new = old.replace(" y;\n", " y;\n z;\n");
    let patch = git_diff("f", old, &new, &["-U0"]);
    gives(&[("f", old)], &patch, &[("f", &new)]);
    for other in [format!("// more\n{old}"), new.clone()] {
        refuses(&[("f", &other)], &patch, "has no context");
    }
    let (moved, key) = (format!("{old}// more\n"), ["f: hunk 1".to_owned()]);
    let mut guessed = tree(&[("f", &moved)]);
    let diff = Diff::parse(PatchText::new(patch.into()), 1).unwrap();
    diff.apply(&mut guessed, Guesses::Only(&key)).unwrap();
    assert_eq!(
        guessed.id().unwrap(),
        tree(&[("f", &format!("{new}// more\n"))]).id().unwrap()
    );

    // With no `index` line, only the heading can tell.
    let plain = "--- a/f\n+++ b/f\n@@ -5,0 +6 @@ int b() {\n+ z;\n";
    gives(&[("f", old)], plain, &[("f", &new)]);
    refuses(&[("f", &format!("\n\n\n{old}"))], plain, "has no context");
}

#[test]
fn a_line_number_alone_does_not_choose_in_another_file() {
    let old = "int a() {\n x;\n\n y;\n\n z;\n}\n";
    let patch = git_diff("f", old, &old.replace("y;\n\n", "y;\n w;\n"), &["-U0"]);
    // The first blank line now has the second one's number.
    let moved = format!("// 1\n// 2\n{old}");
    refuses(&[("f", &moved)], &patch, "has no context");
    let (sole, result) = (
        "int a() {\n x;\n v;\n y;\n\n}\n",
        "int a() {\n x;\n v;\n y;\n w;\n}\n",
    );
    gives(&[("f", sole)], &patch, &[("f", result)]);
}

#[test]
fn a_whole_function_is_not_tied_to_the_end_of_the_file() {
    let body = numbered(12).replace("line", " line");
    let old = format!("int z;\nint a() {{\n{body}}}\nint b() {{\n}}\n");
    let new = old.replace("line 11", "eleven");
    let moved = |text| format!("// more\n{text}// more\n");
    let patch = git_diff("f", &old, &new, &["-W"]);
    gives(&[("f", &moved(&old))], &patch, &[("f", &moved(&new))]);
    // Here the file's end did cut the context short.
    let patch = git_diff("f", &old, &old.replace("b() {\n", "b() {\n x;\n"), &["-W"]);
    refuses(&[("f", &moved(&old))], &patch, "end of the file");
}

#[test]
fn whole_functions_attachments_and_odd_names_are_read_as_git_writes_them() {
    let body = numbered(12).replace("line", " line");
    let old = format!("int a() {{\n{body}}}\nint b() {{\n{body}}}\n");
    let new = old.replacen("line 11", "eleven", 1);
    for (name, option) in [
        ("f", "-W"),
        ("f", "--attach"),
        ("f", "--inline"),
        ("f ", "-U3"),
    ] {
        let patch = git_diff(name, &old, &new, &[option]);
        gives(&[(name, &old)], &patch, &[(name, &new)]);
    }
    let rename = "diff --git a/f b/g \nrename from f\nrename to g \n";
    gives(&[("f", "a\n")], rename, &[("g ", "a\n")]);
    let coloured = git_diff("f", &old, &new, &["--color=always"]);
    refuses(&[("f", &old)], coloured, "colour codes");
}

#[test]
fn subversion_deletes_a_file_by_calling_it_nonexistent() {
    let patch =
        "Index: x/f\n====\n--- x/f\t(revision 4)\n+++ x/f\t(nonexistent)\n@@ -1 +0,0 @@\n-a\n";
    gives(&[("f", "a\n")], patch, &[]);
}

#[test]
fn a_commits_own_lines_are_not_its_subject() {
    for preamble in [
        "commit 0123abcd (HEAD -> main)\nAuthor: A <a@example.org>\nDate:   today\n\n    Be quick\n",
        "# HG changeset patch\n# User A\n# Parent  0123abcd\nBe quick\n",
    ] {
        assert_eq!(
            Header::parse(preamble.as_bytes()).subject.unwrap(),
            "Be quick"
        );
    }
}
