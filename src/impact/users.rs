//! Which of our patches and sources name a symbol.

use std::collections::BTreeSet;
use std::path::MAIN_SEPARATOR;

use rustc_hash::FxHashSet;
use walkdir::WalkDir;

use super::Globs;
use super::c::lex;
use super::compare::Change;
use super::language::Language;
use super::symbol::Kind;
use crate::patch::Sign;
use crate::selection::Selected;
use crate::set::Set;
use crate::{Error, Result};

/// A patch or a source file of ours, reduced to the names in it.
pub struct User {
    pub label: String,
    names: FxHashSet<String>,
    /// The names that follow `.`, `->` or `::`.
    members: FxHashSet<String>,
}

/// The patches that serve `release`, optional ones and every system's included, and the files
/// that the manifest's `sources` match.
pub fn users(set: &Set, release: &str) -> Result<Vec<User>> {
    let variants = set
        .manifest
        .variants()
        .filter(|(patch, variant)| variant.serves(release) && !patch.is_upstream_in(release));
    let variants: Vec<Selected> = variants
        .map(|(patch, variant)| Selected { patch, variant })
        .collect();
    let mut users = Vec::new();
    for (selected, step) in variants.iter().zip(set.steps(&variants)?) {
        let mut user = User::new(format!("patch {}", selected.patch.id));
        for section in &step.diff.sections {
            for hunk in &section.hunks {
                // A comment that opens in one run of lines may close in the context after it.
                let lines = Vec::from_iter(step.diff.lines(hunk));
                let runs = lines.chunk_by(|a, b| a.sign == b.sign);
                for run in runs.filter(|run| run[0].sign != Sign::Context) {
                    user.read(
                        &section.path.to_string(),
                        &bstr::join("\n", run.iter().map(|line| line.text)),
                    );
                }
            }
        }
        users.push(user);
    }
    for path in sources(set)? {
        let mut user = User::new(&path);
        user.read(&path, &fs_err::read(set.root.join(&path))?);
        users.push(user);
    }
    Ok(users)
}

/// Walks only from the folder that each glob starts with, and never into our own output.
fn sources(set: &Set) -> Result<BTreeSet<String>> {
    let (globs, mut paths) = (Globs::new(&set.manifest.sources)?, BTreeSet::new());
    let output = [crate::build::FOLDER, ".git", ".lfpatch"].map(|name| set.root.join(name));
    for glob in &set.manifest.sources {
        let fixed = glob
            .split('/')
            .take_while(|part| !part.contains(['*', '?', '[', '{']))
            .filter(|part| *part != ".");
        let start = fixed.fold(set.root.clone(), |path, part| path.join(part));
        let mut found = false;
        let entries = WalkDir::new(&start)
            .into_iter()
            .filter_entry(|entry| !output.iter().any(|folder| folder == entry.path()));
        for entry in entries.filter(|_| start.exists()) {
            let entry = entry?;
            let path = entry
                .path()
                .strip_prefix(&set.root)
                .unwrap_or(entry.path())
                .to_string_lossy()
                .replace(MAIN_SEPARATOR, "/");
            if entry.file_type().is_file() && globs.matches(path.as_bytes()).next().is_some() {
                found = true;
                paths.insert(path);
            }
        }
        if !found {
            return Err(Error::invalid(format!(
                "`{glob}` in the manifest's `sources` matches no file"
            )));
        }
    }
    Ok(paths)
}

impl User {
    pub fn new(label: impl Into<String>) -> Self {
        Self {
            label: label.into(),
            names: FxHashSet::default(),
            members: FxHashSet::default(),
        }
    }

    /// Takes in code from the file `path`. Comments in C and C++ do not count, nor line comments in Rust and CMake.
    pub fn read(&mut self, path: &str, code: &[u8]) {
        let code = String::from_utf8_lossy(code);
        let language = Language::of(path);
        if language.is_some_and(Language::is_c_family) {
            let tokens = lex::tokens(&code);
            self.names.extend(
                tokens
                    .iter()
                    .filter(|token| token.is_word())
                    .map(|token| token.text.to_owned()),
            );
            let accesses = tokens
                .windows(2)
                .filter(|pair| matches!(pair[0].text, "." | "->" | "::"));
            self.members
                .extend(accesses.map(|pair| pair[1].text.to_owned()));
            return;
        }
        let comment = if language == Some(Language::Rust) {
            "//"
        } else {
            "#"
        };
        for line in code.lines().filter_map(|line| line.split(comment).next()) {
            self.read_words(line);
        }
    }

    fn read_words(&mut self, line: &str) {
        let is_name = |letter: char| letter.is_alphanumeric() || letter == '_';
        self.names
            .extend(line.split(|letter| !is_name(letter)).map(str::to_owned));
        // CMake targets have hyphens, and options are set as `-DNAME`.
        let words = line.split(|letter| !is_name(letter) && letter != '-');
        self.names
            .extend(words.map(|word| word.trim_start_matches("-D").to_owned()));
        let accesses = line
            .split(['.', ':'])
            .skip(1)
            .filter_map(|tail| tail.split(|letter| !is_name(letter)).next());
        self.members.extend(accesses.map(str::to_owned));
    }

    /// Names such as `size` are everywhere, so a scoped one must be reached through something,
    /// or be named together with its scope.
    pub fn uses(&self, change: &Change) -> bool {
        match change
            .symbol
            .rsplit_once("::")
            .filter(|_| change.kind != Kind::Target)
        {
            None => self.names.contains(&change.symbol),
            Some((scope, name)) => {
                let owner = scope.rsplit("::").next().unwrap_or(scope);
                self.members.contains(name)
                    || (self.names.contains(name) && self.names.contains(owner))
            }
        }
    }
}
