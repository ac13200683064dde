//! A binary under test, and commands that run it.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Serialize;

use crate::build::Built;
use crate::digest::{Sha256, TreeId};
use crate::recipe::Variables;
use crate::{Error, Result, ResultExt};

#[derive(Clone, Debug, Serialize)]
pub struct Engine {
    pub binary: PathBuf,
    /// Of the binary alone.
    pub sha256: Sha256,
    /// Known only if lfpatch built it.
    pub tree: Option<TreeId>,
    /// The emulator that it needs here, with its arguments.
    #[serde(skip)]
    runner: Vec<OsString>,
}

impl Engine {
    pub fn prebuilt(binary: &Path) -> Result<Self> {
        let sha256 = Sha256::of_file(binary)
            .context(|| format!("cannot use {} as the binary", binary.display()))?;
        Ok(Self {
            binary: std::path::absolute(binary)?,
            sha256,
            tree: None,
            runner: Vec::new(),
        })
    }

    pub fn built(built: &Built) -> Result<Self> {
        let binary = built.binary(None)?;
        let command = built.command(binary)?;
        let words = std::iter::once(command.get_program()).chain(command.get_args());
        let runner = words
            .take_while(|&word| word != binary)
            .map(OsString::from)
            .collect();
        Ok(Self {
            tree: Some(built.tree),
            runner,
            ..Self::prebuilt(binary)?
        })
    }

    /// What tells this build from any other.
    pub fn identity(&self) -> String {
        let origin = self
            .tree
            .map_or("prebuilt".into(), |tree| format!("tree {tree}"));
        format!("{origin}, sha256 {}", self.sha256.short())
    }

    pub fn folder(&self) -> &Path {
        self.binary
            .parent()
            .expect("the path is absolute and names a file")
    }

    /// The files that a command which names these paths may run or load, each after its name.
    /// Those are the shared libraries beside the binary, where llama.cpp keeps nearly all of its
    /// code, and everything else there if lfpatch built it or the command is given the folder.
    pub fn files(&self, named: &[PathBuf]) -> Result<BTreeSet<(String, PathBuf)>> {
        let takes_all = self.tree.is_some() || named.iter().any(|path| path == self.folder());
        let is_library = |name: &str| {
            name.split('.')
                .skip(1)
                .any(|part| matches!(part, "so" | "dll" | "dylib"))
        };
        let binary = fs_err::canonicalize(&self.binary)?;
        let mut files = BTreeSet::new();
        for folder in [self.folder(), &binary.with_file_name("")] {
            for entry in fs_err::read_dir(folder)? {
                let entry = entry?;
                let name = entry.file_name().to_string_lossy().into_owned();
                if (takes_all || is_library(&name)) && entry.path().is_file() {
                    files.insert((name, fs_err::canonicalize(entry.path())?));
                }
            }
        }
        Ok(files)
    }

    /// Adds `{binary}` and `{bin}`, its folder.
    pub fn variables(&self, variables: Variables) -> Variables {
        variables
            .with("binary", self.binary.display())
            .with("bin", self.folder().display())
    }

    /// Whether a command has one of those placeholders.
    pub fn is_named_in(words: &[String]) -> bool {
        words
            .iter()
            .any(|word| word.contains("{binary}") || word.contains("{bin}"))
    }
}

/// `words` with their placeholders filled in. If the program is the engine's, its emulator goes first.
pub fn command(words: &[String], engine: Option<&Engine>, variables: Variables) -> Result<Command> {
    let variables = match engine {
        Some(engine) => engine.variables(variables),
        None => variables,
    };
    let runner = engine
        .filter(|_| Engine::is_named_in(words.get(..1).unwrap_or_default()))
        .map_or(&[][..], |engine| &engine.runner);
    let mut words = runner.iter().cloned().chain(
        variables
            .expand_command(words)?
            .into_iter()
            .map(OsString::from),
    );
    let mut command = Command::new(
        words
            .next()
            .ok_or_else(|| Error::invalid("the command is empty"))?,
    );
    command.args(words);
    Ok(command)
}
