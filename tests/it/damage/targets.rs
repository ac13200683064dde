// What must hold for any bytes. `fuzz/main.rs` includes this file too, so it uses no crate but lfpatch.

use lfpatch::patch::header::Header;
use lfpatch::patch::{Action, Diff, Guesses, Outcome, PatchText, Sign, write};
use lfpatch::series::{Series, Shelf};
use lfpatch::source::Source;
use lfpatch::tree::{File, Mode, Tree, path};

pub struct Target {
    pub name: &'static str,
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Panics on a fault, and returns whether the input was accepted.
    pub check: fn(&[u8]) -> bool,
}

pub static TARGETS: [Target; 2] = [
    Target {
        name: "patch",
        seeds: patch_seeds,
        check: patch,
    },
    Target {
        name: "series",
        seeds: series_seeds,
        check: series,
    },
];

/// Parts the file `f.c` from the patch for it.
const SEPARATOR: u8 = 1;

fn with_file(text: &[u8]) -> Tree {
    let mut tree = Tree::default();
    for (name, mode, bytes) in [
        ("f.c", Mode::Regular, text),
        ("d/g.c", Mode::Executable, b"a\nb\nc\n"),
        ("link", Mode::Symlink, b"d"),
        ("data", Mode::Regular, b"\0\x02"),
    ] {
        tree.insert(name, File::new(mode, bytes)).unwrap();
    }
    tree
}

fn repository_file(relative: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

fn patch_seeds() -> Vec<Vec<u8>> {
    let cases = std::fs::read_dir(repository_file("tests/cases")).unwrap();
    let mut pairs: Vec<[Vec<u8>; 2]> = cases
        .map(|case| case.unwrap().path())
        .map(|case| {
            ["base/f.c", "patches/0001.patch"].map(|name| std::fs::read(case.join(name)).unwrap())
        })
        .collect();
    pairs.sort();
    let (text, mut moved) = (b"x\n".to_vec(), Tree::default());
    for (name, bytes) in [
        ("é \"", &b"a\nb\nc\n"[..]),
        ("link", b"end"),
        ("data", b"\0\x03"),
    ] {
        moved.insert(name, File::new(Mode::Regular, bytes)).unwrap();
    }
    let mail = b"From 0 Mon Sep 17 00:00:00 2001\nFrom: =?UTF-8?q?=C3=A9?= <a@b>\nSubject: [PATCH] a\n b\n\nc\n---\n";
    let plain = b"Index: f.c\n====\n--- a/f.c.orig\t2020-01-01\n+++ b/f.c 1970-01-01 0\n@@ -1 +0,0 @@\n-x\n";
    let copy =
        b"diff --git a/f.c b/h\nold mode 100644\nnew mode 100755\ncopy from f.c\ncopy to h\n";
    let every_action = write::diff(&with_file(&text), &moved).unwrap();
    for body in [&every_action[..], plain, copy] {
        pairs.push([text.clone(), [mail, body].concat()]);
    }
    pairs.iter().map(|pair| pair.join(&SEPARATOR)).collect()
}

fn parse(bytes: &[u8]) -> lfpatch::Result<Diff> {
    Diff::parse(PatchText::new(bytes.into()), 1)
}

fn patch(input: &[u8]) -> bool {
    let mut parts = input.splitn(2, |byte| *byte == SEPARATOR);
    let [text, bytes] = [(); 2].map(|()| parts.next().unwrap_or_default());
    let old = with_file(text);
    assert_round_trip(&old, &with_file(bytes));
    let applied = parse(bytes).and_then(|diff| {
        assert_description_stays_prose(diff.preamble());
        let mut new = old.clone();
        let outcome = diff.apply(&mut new, Guesses::All)?;
        Ok((diff, new, outcome))
    });
    match applied {
        Ok((diff, new, outcome)) => {
            for (name, _) in new.files() {
                assert_eq!(path::normalize(&name).unwrap(), name);
            }
            assert_round_trip(&old, &new);
            if !bytes.contains(&b'\r') {
                assert_lines_replaced(&diff, &outcome, text, &new);
            }
            let strict = diff.apply(&mut old.clone(), Guesses::NONE);
            assert_eq!(strict.is_ok(), outcome.guesses.is_empty());
            true
        }
        Err(error) => {
            assert_eq!(error.category().exit_code(), 3, "{error}");
            false
        }
    }
}

fn assert_round_trip(old: &Tree, new: &Tree) {
    let (written, mut result) = (write::diff(old, new).unwrap(), old.clone());
    if !written.is_empty() {
        parse(&written)
            .unwrap()
            .apply(&mut result, Guesses::NONE)
            .unwrap();
    }
    assert_eq!(result.id().unwrap(), new.id().unwrap());
}

/// `export` writes a description above a diff, where it must not read as a change or a fault.
fn assert_description_stays_prose(preamble: &[u8]) {
    let mail = Header::parse(preamble).to_mail();
    assert!(parse(mail.as_bytes()).unwrap().sections.is_empty());
}

/// Does a one-file patch again, line by line, at the places that it reported.
fn assert_lines_replaced(diff: &Diff, outcome: &Outcome, text: &[u8], new: &Tree) {
    let [section] = &diff.sections[..] else {
        return;
    };
    if section.path != "f.c"
        || section.action != Action::Modify
        || section.other.is_some()
        || section.hunks.is_empty()
    {
        return;
    }
    let lines: Vec<&[u8]> = text.split_inclusive(|byte| *byte == b'\n').collect();
    let (mut expected, mut next) = (Vec::new(), 0);
    for (hunk, landing) in section.hunks.iter().zip(&outcome.landings) {
        expected.extend(lines[next..landing.line].iter().map(|line| line.to_vec()));
        next = landing.line;
        for line in diff.lines(hunk) {
            let whole = [line.text, if line.newline { b"\n" } else { b"" }].concat();
            if line.sign != Sign::Added {
                assert_eq!(lines[next], whole);
                next += 1;
            }
            expected.extend((line.sign != Sign::Removed).then_some(whole));
        }
    }
    expected.extend(lines[next..].iter().map(|line| line.to_vec()));
    let joined = expected
        .iter()
        .rev()
        .skip(1)
        .find(|line| !line.ends_with(b"\n"));
    assert_eq!(joined, None, "two lines ran into one");
    assert_eq!(
        *new.get("f.c").unwrap().blob.bytes().unwrap(),
        expected.concat()
    );
}

/// An input's first byte chooses among these names, which decide how the rest is read.
const SERIES_FILES: [&str; 3] = ["series", "release.json", "manifest.toml"];
const PATCH: &str = "--- a/f\n+++ b/f\n@@ -1 +1 @@\n-a\n+b\n";

fn series_seeds() -> Vec<Vec<u8>> {
    let (id, digest) = ("0".repeat(40), PatchText::new(PATCH.into()).digest());
    let mail = |subject| format!("From 0 Mon Sep 17 00:00:00 2001\nSubject: {subject}\n\n{PATCH}");
    let manifest = r#"format = 1
name = "s"
version = "1"
master-switch = "ALL"
release = [{ name = "r9", base = { path = "b" } }, { name = "r10", base = { git = "u", rev = "v" } }]
[[patch]]
id = "1"
file = "1.patch"
type = ["speed", "fix"]
[[patch]]
id = "2"
requires = ["1"]
variants = [{ file = "1.patch", releases = "..r9" }, { file = "d/2.diff", releases = "r10..", version = "1b" }]
[[switch]]
name = "S"
patch = "1"
summary = "s"
kind = "int"
min = 0
max = 9
try = [3]
off = "0"
default = [{ when = { gpu = ["g"] }, value = "1" }, { value = "0" }]
"#;
    [
        "\x00# a comment\n1.patch -p0\n\nd/2.diff -p 2 # why\n".into(),
        format!("\x00{}{}", mail("[PATCH 0/1] a"), mail("=?UTF-8?q?=C3=A9_b?=")),
        format!("\x01{{\"base_tree\":\"{id}\",\"tree\":\"{id}\",\"patches\":{{\"1.patch\":\"{digest}\"}}}}"),
        format!("\x02{manifest}"),
    ]
    .map(String::into_bytes)
    .into()
}

fn series(input: &[u8]) -> bool {
    let Some((kind, bytes)) = input.split_first() else {
        return false;
    };
    let read = |bytes: &[u8]| {
        let mut shelf = Tree::default();
        for name in ["1.patch", "d/2.diff", "patches/1.patch"] {
            shelf.insert(name, File::new(Mode::Regular, PATCH)).unwrap();
        }
        let name = SERIES_FILES[usize::from(*kind) % SERIES_FILES.len()];
        shelf.insert(name, File::new(Mode::Regular, bytes)).unwrap();
        let series = Series::read(&Shelf::Tree(shelf), &Source::default()).ok()?;
        let names: Vec<_> = series
            .items
            .iter()
            .map(|item| (item.file.clone(), item.strip))
            .collect();
        // A series may list itself, and then its bytes are those of an item.
        let is_list = series
            .items
            .iter()
            .all(|item| item.bytes == PATCH.as_bytes());
        Some((names, is_list.then(|| series.digest())))
    };
    let plain = read(bytes);
    if let Ok(text) = str::from_utf8(bytes)
        && !text.contains(['\r', '\u{feff}'])
    {
        let saved_on_windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        assert_eq!(read(saved_on_windows.as_bytes()), plain);
    }
    plain.is_some()
}
