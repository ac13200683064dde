//! What Ninja knows of the objects in a build folder, and the changes to them that it misses.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::SystemTime;

use bstr::ByteSlice;
use regex::bytes::Regex;
use serde::Deserialize;

use crate::build::workshop::Workshop;
use crate::{Result, files};

/// The endings of what compilers make. Custom commands can have dependency files too.
const ENDINGS: [&str; 4] = ["o", "obj", "gch", "pch"];

struct Object {
    path: PathBuf,
    made: SystemTime,
    command: String,
    /// The files that the compiler said it read.
    inputs: Vec<PathBuf>,
    /// Their names. An `#include` that found one of them may find another file of that name.
    names: HashSet<String>,
}

impl Object {
    /// Whether an `#include` that found one of the inputs could find `file`.
    fn may_include(&self, file: &Path) -> bool {
        let mut folders = file.ancestors().skip(1);
        folders.any(|folder| {
            let rest = file.strip_prefix(folder).unwrap_or(file);
            let is_input = |it: &PathBuf| rest.iter().count() == 1 || it.ends_with(rest);
            self.searches(folder) && self.inputs.iter().any(is_input)
        })
    }

    /// Whether the compiler may look for headers in `folder`. A relative path or a response file
    /// among its options could name any.
    fn searches(&self, folder: &Path) -> bool {
        static HIDDEN: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#" (@|--options-file|(-I|-isystem|-iquote) ?"?[\w.]([^:]|$))|/\.\./"#)
                .expect("the pattern is well formed")
        });
        let name = folder.to_string_lossy().replace('\\', "/");
        let command = self.command.replace('\\', "/");
        let mut rests = command.split(&*name).skip(1);
        rests.any(|rest| {
            rest.trim_start_matches(['/', '.'])
                .chars()
                .next()
                .is_none_or(|it| " \"'".contains(it))
        }) || self.inputs.iter().any(|it| it.parent() == Some(folder))
            || HIDDEN.is_match(command.as_bytes())
    }
}

/// The objects that can be used again, as far as is known.
#[derive(Default)]
pub(super) struct Objects {
    list: Vec<Object>,
    /// For each input that may use files without including them, the names that it quotes.
    probes: HashMap<PathBuf, HashSet<String>>,
}

/// An entry of `ninja -t compdb`.
#[derive(Deserialize)]
struct Edge {
    output: PathBuf,
    command: String,
}

impl Objects {
    /// Has none if `ninja` cannot say, as before the first build.
    pub fn read(workshop: &Workshop, ninja: &str) -> Result<Self> {
        let out = &workshop.out;
        let ask = |tool: &str| {
            let mut command = workshop.command(&[ninja, "-t", tool].map(String::from));
            let output = command.current_dir(out).output().ok()?;
            let text = || output.stdout.to_str_lossy().into_owned();
            output.status.success().then(text)
        };
        let edges = ask("compdb").and_then(|text| serde_json::from_str::<Vec<Edge>>(&text).ok());
        let (Some(edges), Some(deps)) = (edges, ask("deps")) else {
            return Ok(Self::default());
        };
        let mut commands: HashMap<_, _> = edges
            .into_iter()
            .map(|edge| (out.join(edge.output), edge.command))
            .collect();
        let mut objects = Self::default();
        for record in deps.replace('\r', "").split("\n\n") {
            let mut lines = record.lines();
            let Some((name, _)) = lines.next().and_then(|line| line.rsplit_once(": #deps")) else {
                continue;
            };
            let path = out.join(name);
            let ending = path.extension().unwrap_or_default();
            if ENDINGS.iter().any(|known| ending == *known)
                && let Some(command) = commands.remove(&path)
                && let Some(metadata) = files::optional(fs_err::metadata(&path))?
            {
                let inputs: Vec<_> = lines.map(|line| out.join(line.trim_start())).collect();
                objects.list.push(Object {
                    path,
                    made: metadata.modified()?,
                    command,
                    names: inputs.iter().map(|input| name_of(input)).collect(),
                    inputs,
                });
            }
        }
        let probe = |input: &Path| Some((input.to_owned(), probed_names(input)?));
        objects.probes = objects.inputs().into_iter().filter_map(probe).collect();
        Ok(objects)
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.list.iter().map(|object| &*object.path)
    }

    /// Every file that a compiler read.
    pub fn inputs(&self) -> HashSet<&Path> {
        let inputs = self.list.iter().flat_map(|object| &object.inputs);
        inputs.map(PathBuf::as_path).collect()
    }

    /// Removes the objects that may use one of `changed` unknown to Ninja, by a flag, `__has_include`
    /// or `.incbin`, and those in which one of `added` may take a header's place.
    pub fn remove_affected(&mut self, changed: &BTreeSet<&str>, added: &[&str]) -> Result<()> {
        let names = |path: &&str| name_of(Path::new(path));
        let (probed, added): (Vec<_>, Vec<_>) = (
            changed.iter().map(names).collect(),
            added.iter().map(names).collect(),
        );
        self.remove(|object, probes| {
            changed.iter().any(|path| object.command.contains(path))
                || probed.iter().any(|name| probes.contains(name))
                || added.iter().any(|name| object.names.contains(name))
        })
        .map(drop)
    }

    /// Removes the objects that include one of `different`, or that looked for one of `gone`.
    pub fn remove_using(&mut self, different: &[PathBuf], gone: &[PathBuf]) -> Result<()> {
        let gone: Vec<_> = gone.iter().map(|path| name_of(path)).collect();
        self.remove(|object, probes| {
            different.iter().any(|path| object.inputs.contains(path))
                || gone.iter().any(|name| probes.contains(name))
        })
        .map(drop)
    }

    /// Removes the objects that one of the `generated` files and links could have been a part of, if
    /// `is_news` says so of its time and the object's. Returns whether there were any.
    pub fn remove_shadowed(
        &mut self,
        generated: &[PathBuf],
        is_news: impl Fn(SystemTime, SystemTime) -> bool,
    ) -> Result<bool> {
        let mut found = Vec::new();
        for path in generated {
            let metadata = fs_err::symlink_metadata(path)?;
            let leads_to_folder = metadata.is_symlink() && path.is_dir();
            found.push((path, name_of(path), metadata.modified()?, leads_to_folder));
        }
        self.remove(|object, probes| {
            let mut news = found.iter().filter(|it| is_news(it.2, object.made));
            news.any(|(path, name, _, leads_to_folder)| match leads_to_folder {
                true => {
                    object.command.contains(&*path.to_string_lossy())
                        || path.ancestors().any(|folder| object.searches(folder))
                }
                false if probes.contains(name) => true,
                false => object.names.contains(name) && object.may_include(path),
            })
        })
    }

    fn remove(&mut self, is_stale: impl Fn(&Object, &HashSet<&String>) -> bool) -> Result<bool> {
        let stale = self.list.extract_if(.., |object| {
            let probes = object.inputs.iter().filter_map(|it| self.probes.get(it));
            is_stale(object, &probes.flatten().collect())
        });
        let stale: Vec<_> = stale.collect();
        stale.iter().try_for_each(|it| files::remove(&it.path))?;
        Ok(!stale.is_empty())
    }
}

/// In lower case, since a file system may ignore the difference.
fn name_of(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default();
    name.to_string_lossy().to_lowercase()
}

/// The file names in quotes or angle brackets, if `source` has a way to use a file that dependency
/// files leave out.
fn probed_names(source: &Path) -> Option<HashSet<String>> {
    static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        [
            r"(?-u)__has_include|__has_embed|(?i:incbin)|\.include\b",
            r#"(?-u)["</]([^"<>/\\\n]+)\\?[">]"#,
        ]
        .map(|pattern| Regex::new(pattern).expect("the pattern is well formed"))
    });
    let [keyword, quoted] = &*PATTERNS;
    let text = files::read(source).ok()??;
    let lines = keyword.is_match(&text).then(|| text.lines())?;
    let mut names = HashSet::new();
    for line in lines {
        // A closing quote may open a false match, which must not hide the next name.
        let mut start = 0;
        while let Some(name) = quoted.captures_at(line, start).and_then(|it| it.get(1)) {
            names.insert(name.as_bytes().to_str_lossy().to_lowercase());
            start = name.end();
        }
    }
    Some(names)
}
