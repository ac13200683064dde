//! Small trees, patches and sets to test with.

use lfpatch::tree::{File, Mode, Tree};

use super::Sandbox;

/// `line 1` to `line N`.
pub fn numbered(count: usize) -> String {
    (1..=count)
        .map(|number| format!("line {number}\n"))
        .collect()
}

/// `text` with the whole line `old` replaced.
#[track_caller]
pub fn with_line(text: &str, old: &str, new: &str) -> String {
    assert!(
        text.lines().any(|line| line == old),
        "no line {old:?} in:\n{text}"
    );
    text.lines()
        .map(|line| format!("{}\n", if line == old { new } else { line }))
        .collect()
}

pub fn tree(files: &[(&str, &str)]) -> Tree {
    let mut tree = Tree::default();
    for (path, text) in files {
        tree.insert(path, File::new(Mode::Regular, *text)).unwrap();
    }
    tree
}

/// The patch that turns `old` into `new` at `path`. An empty text is no file.
pub fn diff(path: &str, old: &str, new: &str) -> String {
    let side = |text: &str| {
        if text.is_empty() {
            Tree::default()
        } else {
            tree(&[(path, text)])
        }
    };
    String::from_utf8(lfpatch::patch::write::diff(&side(old), &side(new)).unwrap()).unwrap()
}

/// The patch that changes one line of `text`.
#[track_caller]
pub fn line_patch(path: &str, text: &str, old: &str, new: &str) -> String {
    diff(path, text, &with_line(text, old, new))
}

impl Sandbox {
    /// An empty set over `base/`, which has `f.c` and `g.c` of 40 numbered lines.
    pub fn with_empty_set() -> Self {
        let sandbox = Self::new();
        sandbox.write("base/f.c", numbered(40));
        sandbox.write("base/g.c", numbered(40));
        sandbox.ok(&["init", "--base", "base", "--name", "demo"]);
        sandbox
    }

    /// That set, locked with three patches: `1` and `2` change lines 5 and 6 of `f.c`, so that
    /// `2` leans on `1`, and `3` changes line 30 of `g.c`.
    pub fn with_set() -> Self {
        let (sandbox, text) = (Self::with_empty_set(), numbered(40));
        let first = line_patch("f.c", &text, "line 5", "five");
        sandbox.add_patch(
            "1",
            format!("Subject: Spell five\n\nIt reads better.\n\n{first}"),
            "",
        );
        let second = line_patch("f.c", &with_line(&text, "line 5", "five"), "line 6", "six");
        sandbox.add_patch("2", second, "context = [\"1\"] # shares lines\n");
        sandbox.add_patch("3", line_patch("g.c", &text, "line 30", "thirty"), "");
        sandbox.ok(&["lock"]);
        sandbox
    }

    /// Writes `patches/ID.patch` and lists it, with `keys` as further lines of its table.
    pub fn add_patch(&self, id: &str, text: impl AsRef<[u8]>, keys: &str) {
        self.write(&format!("patches/{id}.patch"), text);
        self.extend_manifest(&format!(
            "[[patch]]\nid = \"{id}\"\nfile = \"{id}.patch\"\n{keys}"
        ));
    }

    pub fn manifest(&self) -> String {
        self.read("patches/manifest.toml")
    }

    pub fn extend_manifest(&self, text: &str) {
        self.write(
            "patches/manifest.toml",
            format!("{}\n{text}", self.manifest()),
        );
    }

    #[track_caller]
    pub fn edit_manifest(&self, old: &str, new: &str) {
        self.replace("patches/manifest.toml", old, new);
    }

    /// Commits everything in `folder`, making it a repository if need be. Returns the commit.
    pub fn commit(&self, folder: &str, message: &str) -> String {
        self.git(folder, &["init", "-q", "-b", "main"]);
        self.git(folder, &["add", "-A"]);
        self.git(folder, &["commit", "-q", "--allow-empty", "-m", message]);
        self.git(folder, &["rev-parse", "HEAD"])
    }

    /// The id that git gives the files in `folder`.
    pub fn git_tree_id(&self, folder: &str) -> String {
        let store = tempfile::tempdir().unwrap();
        let store = format!("--git-dir={}", store.path().display());
        self.git(folder, &[&store, "init", "-q", "--bare"]);
        self.git(folder, &[&store, "--work-tree=.", "add", "-Af"]);
        self.git(folder, &[&store, "write-tree"])
    }
}
