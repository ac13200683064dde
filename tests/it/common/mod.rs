//! A folder and cache of its own for each test, and commands run in a cleared environment.

mod server;
mod sets;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;

use lfpatch::Context;
use lfpatch::cache::Cache;
use proptest::test_runner::{Config, RngSeed};

pub use server::{Reply, serve};
pub use sets::{diff, line_patch, numbered, tree, with_line};

pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    }
}

pub struct Sandbox {
    _folder: tempfile::TempDir,
    /// Holds `work` (where commands run), `cache` and `home`.
    pub top: PathBuf,
}

impl Sandbox {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        for name in ["work", "home"] {
            fs_err::create_dir(top.join(name)).unwrap();
        }
        Self {
            _folder: folder,
            top,
        }
    }

    /// `relative`, from the folder where commands run.
    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.top.join("work").join(relative)
    }

    /// For calling the library directly.
    pub fn context(&self) -> Context {
        Context::silent(Cache::at(self.top.join("cache")).unwrap())
    }

    pub fn write(&self, relative: &str, bytes: impl AsRef<[u8]>) {
        let path = self.path(relative);
        fs_err::create_dir_all(path.parent().unwrap()).unwrap();
        fs_err::write(path, bytes).unwrap();
    }

    pub fn read(&self, relative: &str) -> String {
        fs_err::read_to_string(self.path(relative)).unwrap()
    }

    /// Replaces the first `old` in a file, which must hold it.
    #[track_caller]
    pub fn replace(&self, relative: &str, old: &str, new: &str) {
        let text = self.read(relative);
        assert!(text.contains(old), "{relative} lacks {old:?}:\n{text}");
        self.write(relative, text.replacen(old, new, 1));
    }

    /// Every file and link under a folder, with its bytes or target.
    pub fn files(&self, relative: impl AsRef<Path>) -> BTreeMap<PathBuf, Vec<u8>> {
        let root = self.path(relative);
        let entries = walkdir::WalkDir::new(&root).into_iter().map(Result::unwrap);
        let content = |entry: walkdir::DirEntry| {
            let bytes = match fs_err::read_link(entry.path()) {
                Ok(target) => target.into_os_string().into_encoded_bytes(),
                Err(_) => fs_err::read(entry.path()).unwrap(),
            };
            (entry.path().strip_prefix(&root).unwrap().to_owned(), bytes)
        };
        entries
            .filter(|entry| !entry.file_type().is_dir())
            .map(content)
            .collect()
    }

    /// Any program, with only `PATH` kept from the caller's environment.
    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path("")).env_clear();
        command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command
            .env("HOME", self.top.join("home"))
            .env("LFPATCH_CACHE", self.top.join("cache"));
        command
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_EDITOR", "true");
        for role in ["AUTHOR", "COMMITTER"] {
            command.env(format!("GIT_{role}_NAME"), "Test");
            command.env(format!("GIT_{role}_EMAIL"), "test@example.org");
            command.env(format!("GIT_{role}_DATE"), "2026-01-01T00:00:00Z");
        }
        command
    }

    /// `lfpatch`, not yet started.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_lfpatch"));
        command.args(arguments);
        command
    }

    /// Runs `lfpatch`.
    pub fn run(&self, arguments: &[&str]) -> Output {
        self.output(&mut self.command(arguments))
    }

    /// Runs `lfpatch`, which must succeed.
    #[track_caller]
    pub fn ok(&self, arguments: &[&str]) -> Output {
        self.run(arguments).exits(0)
    }

    /// Runs git in `folder`, which must succeed, and returns its trimmed output.
    #[track_caller]
    pub fn git(&self, folder: &str, arguments: &[&str]) -> String {
        let output = self.output(self.program("git").args(["-C", folder]).args(arguments));
        output.exits(0).stdout.trim_end().to_owned()
    }

    /// Runs `command`. The sandbox's own path reads `$TOP` in the output.
    pub fn output(&self, command: &mut Command) -> Output {
        let output = command.output().unwrap();
        let text = |bytes: &[u8]| {
            String::from_utf8_lossy(bytes).replace(self.top.to_str().unwrap(), "$TOP")
        };
        Output {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

/// What a command did. Its `Display` form suits `insta::assert_snapshot!`.
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self}");
        self
    }

    /// Asserts that stdout or stderr holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.to_string().contains(text), "no {text:?} in:\n{self}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}:\n{self}"))
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.stdout, self.stderr)
    }
}
