//! The files that a gate reads, as far as its declaration shows them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::{Bench, Gate};
use crate::Result;
use crate::digest::Sha256;
use crate::recipe::{Variables, parts};
use crate::trial::Engine;

const SHELLS: [&str; 3] = ["sh", "bash", "dash"];
/// Commands that read no file but those that they are given.
const FILTERS: [&str; 16] = [
    "cat",
    "cmp",
    "cp",
    "cut",
    "diff",
    "echo",
    "grep",
    "head",
    "md5sum",
    "sha256sum",
    "sort",
    "tail",
    "test",
    "tr",
    "uniq",
    "wc",
];

/// A name, with its file's digest unless it is a folder.
type Input = (String, Option<Sha256>);

/// The gate's inputs, or `None` if the gate may read files that it does not name.
/// `values` are those of its variables.
pub(super) fn digests(bench: &Bench, gate: &Gate, values: &[&str]) -> Result<Option<Vec<Input>>> {
    let root = &bench.subject.set.root;
    let (Some(command), Some(floor)) = (arguments(&gate.command), arguments(&gate.floor)) else {
        return Ok(None);
    };
    let words = Vec::from_iter(command.iter().chain(&floor).flat_map(|word| names_in(word)));
    let mut paths = Vec::new();
    for input in &gate.inputs {
        let walk = WalkDir::new(root.join(input)).follow_links(true);
        for entry in walk.sort_by_file_name() {
            let path = entry?.into_path();
            let name = path.strip_prefix(root).unwrap_or(&path);
            paths.push((name.display().to_string(), path));
        }
    }
    let is_declared = |path: &Path| {
        let real = |path: &Path| fs_err::canonicalize(root.join(path)).ok();
        let mut inputs = gate.inputs.iter().filter_map(|input| real(input));
        real(path).is_some_and(|path| inputs.any(|input| path.starts_with(input)))
    };
    for engine in std::iter::once(&bench.engine).chain(&bench.base) {
        let variables = engine.variables(Variables::default().with("out", ""));
        let mut named = BTreeMap::new();
        for word in &words {
            named.insert(word.clone(), variables.expand(word)?.into());
        }
        let names = values.iter().flat_map(|value| names_in(value));
        named.extend(names.map(|name| {
            let path = variables.expand(&name).unwrap_or_else(|_| name.clone());
            (name, path.into())
        }));
        named.retain(|_, path| *path != Path::new(""));
        named.values_mut().for_each(|path| *path = root.join(&path));
        let is_unknown =
            |path: &PathBuf| path.is_dir() && path != engine.folder() && !is_declared(path);
        if named.values().any(is_unknown) {
            return Ok(None);
        }
        paths.push((String::new(), engine.binary.clone()));
        paths.extend(engine.files(&Vec::from_iter(named.values().cloned()))?);
        paths.extend(named.into_iter().filter(|(_, path)| path.is_file()));
    }
    let digest = |(name, path): (String, PathBuf)| {
        Ok((
            name,
            path.is_file().then(|| bench.digest(&path)).transpose()?,
        ))
    };
    paths
        .into_iter()
        .map(digest)
        .collect::<Result<_>>()
        .map(Some)
}

/// The words that the command's programs get, if each is the engine's or a filter. Any other
/// program, such as a script, may read anything.
pub(super) fn arguments(command: &[String]) -> Option<Vec<String>> {
    match command {
        [] => Some(Vec::new()),
        [shell, option, line]
            if SHELLS.contains(&&**shell) && matches!(&**option, "-c" | "-ec") =>
        {
            shell_words(line)
        }
        [program, ..] => is_known(program).then(|| command.to_vec()),
    }
}

fn is_known(program: &str) -> bool {
    Engine::is_named_in(&[program.to_owned()]) && !program.contains('=')
        || FILTERS.contains(&program)
}

/// The words of a line of plain commands, pipes and redirections. `None` if the shell would work
/// any out, as from a pattern or a variable.
fn shell_words(line: &str) -> Option<Vec<String>> {
    let placeholders = ["{binary}", "{bin}", "{out}"].iter();
    let literal = placeholders.fold(line.to_owned(), |line, name| line.replace(name, ""));
    if literal.contains(['$', '`', '*', '?', '[', '~', '(', '{', '\\', '#']) {
        return None;
    }
    let mut all = Vec::new();
    for command in line.replace(">&", ">").split(['|', '&', ';', '\n']) {
        // Splitting inside quotes leaves them open, which `shlex` refuses.
        let parts: Option<Vec<_>> = command.split(['<', '>']).map(shlex::split).collect();
        let parts = parts?;
        let program = parts[0].iter().find(|word| *word != "exec");
        if !command.trim().is_empty() && !is_known(program?) {
            return None;
        }
        all.extend(parts.concat());
    }
    Some(all)
}

/// All that may be a path in `word`: itself, the value of `--option=value` or `-fvalue`, each
/// part of a list, and the other parts of a split model.
fn names_in(word: &str) -> Vec<String> {
    let mut names = vec![word];
    names.extend(word.split_once('=').map(|(_, value)| value));
    let short_option = word.strip_prefix('-').filter(|rest| !rest.starts_with('-'));
    names.extend(short_option.and_then(|rest| rest.get(1..)));
    names.extend(word.split(['=', ',', ';', ':', '@']));
    names.extend(parts(word).flat_map(|part| part.split(':')));
    let models = names.iter().filter_map(|name| model_parts(name)).flatten();
    names
        .iter()
        .map(ToString::to_string)
        .chain(models)
        .collect()
}

/// llama.cpp is given `NAME-00001-of-00003.gguf`, and finds the rest.
fn model_parts(name: &str) -> Option<impl Iterator<Item = String>> {
    let (stem, count) = name.strip_suffix(".gguf")?.rsplit_once("-00001-of-")?;
    let others = 2..=count.parse::<u16>().ok()?;
    Some(others.map(move |part| format!("{stem}-{part:05}-of-{count}.gguf")))
}
