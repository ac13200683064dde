//! The folder where compilers run.
//!
//! Selections share a workshop, and cargo targets share one too, so that what they have in common
//! is compiled once. One process holds the workshop at a time, and on entering it rewrites exactly the
//! sources whose bytes differ, which makes them newer than anything compiled from another tree.
//! Times show no other kind of change, so each kind of recipe also drops what those could affect.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::environment::{self, Environment};
use super::log::Log;
use super::store::{Dependency, Products};
use super::{Job, cargo, cmake, outputs};
use crate::digest::{Sha256, TreeId};
use crate::files::{self, Guard, remove};
use crate::recipe::{Arguments, Kind, Recipe, Variables};
use crate::tree::{Mode, Node, Tree};
use crate::{Error, Result};

pub(super) const FOLDER: &str = ".work";
pub(super) const SOURCE: &str = "src";
/// Marks a workshop whose builds leave their sources as they are.
const READ_ONLY: &str = "read-only-sources";
/// Holds the [`layout`] of the tree that plain commands last built.
const LAYOUT: &str = "layout";

/// The sources of the workshop in `folder`, if any change to them is a person's.
pub(super) fn read_only_sources(folder: &Path) -> Option<PathBuf> {
    folder.join(READ_ONLY).exists().then(|| folder.join(SOURCE))
}

pub(super) struct Workshop<'a> {
    pub job: &'a Job<'a>,
    /// The tree in `source`.
    pub files: Tree,
    /// Whether something that the last build wrote among the sources may have been undone.
    pub was_tidied: bool,
    pub folder: PathBuf,
    pub source: PathBuf,
    pub out: PathBuf,
    pub variables: Variables,
    pub environment: Environment,
    guard: Guard,
}

impl<'a> Workshop<'a> {
    /// Waits for the job's workshop, and brings its sources to `tree`.
    pub fn enter(job: &'a Job<'a>, tree: TreeId) -> Result<Self> {
        let (recipe, set) = (job.recipe, job.builder.set);
        let workshops = job.builder.folder.join(FOLDER);
        fs_err::create_dir_all(&workshops)?;
        // Compilers ask the system where they are, and `build/` may be a link to another disk.
        let folder = files::real(&workshops).join(name(job)?);
        let guard = Guard::acquire(&folder.with_extension("lock"), &*set.context.progress)?;
        let (source, out) = (folder.join(SOURCE), folder.join("out"));
        let files = set.tree(&job.selection)?;
        if recipe.kind == Kind::Commands {
            let layout = layout(&files)?.to_string();
            if !recipe.commands.incremental
                || !files::holds(&folder.join(LAYOUT), layout.as_bytes())?
            {
                remove(&out)?;
                remove_strays(&source, &files)?;
            }
            files::write_if_changed(&folder.join(LAYOUT), layout)?;
        }
        fs_err::create_dir_all(&out)?;
        let writes = recipe.writes_to_source || recipe.kind == Kind::Commands;
        let applied = set.apply(&job.selection, &source, job.builder.force || writes)?;
        match writes {
            true => remove(&folder.join(READ_ONLY))?,
            false => fs_err::write(folder.join(READ_ONLY), "")?,
        }
        if applied.tree != tree || files.id()? != tree {
            return Err(
                Error::failed("the base or a patch changed while the build was starting")
                    .hint("run the command again"),
            );
        }
        // Not sooner, since hand edits to the last tree's files must be refused first.
        let had_strays = recipe.kind != Kind::Commands && remove_strays(&source, &files)?;
        let jobs = std::thread::available_parallelism().map_or(1, usize::from);
        let variables = job
            .variables(tree)
            .with("source", source.display())
            .with("build", out.display())
            .with("jobs", jobs);
        let mut workshop = Self {
            job,
            files,
            was_tidied: had_strays || recipe.writes_to_source,
            folder,
            source,
            out,
            variables,
            environment: job.tools.environment.clone(),
            guard,
        };
        workshop.complete_environment()?;
        Ok(workshop)
    }

    fn complete_environment(&mut self) -> Result<()> {
        // Stops git's search for a repository before it finds the one that holds the set.
        self.set("GIT_CEILING_DIRECTORIES", self.folder.clone());
        let sccache = self
            .job
            .builder
            .sccache
            .then(environment::sccache)
            .flatten();
        match sccache {
            Some(variables) => self.environment.extend(variables),
            // Compilers that outlive a killed run must keep the next one out. sccache's server would too, for as long as it idles.
            None => self.guard.share_with_children()?,
        }
        for (name, value) in &self.job.recipe.env {
            self.set(name, self.variables.expand(value)?);
        }
        let remap = self.c_remap_flags();
        for name in ["CFLAGS", "CXXFLAGS", "HIPFLAGS", "ASMFLAGS"] {
            let flags = self.environment.entry(name.to_owned()).or_default();
            flags.push(if flags.is_empty() {
                remap.clone()
            } else {
                format!(" {remap}")
            });
        }
        if self.job.recipe.kind == Kind::Cargo {
            cargo::prepare(self)?;
        }
        Ok(())
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.environment.insert(name.to_owned(), value.into());
    }

    /// The recipe's `env`, with its placeholders filled in.
    pub fn recipe_env(&self) -> Vec<(&String, &OsString)> {
        let is_stated = |(name, _): &(&String, _)| self.job.recipe.env.contains_key(*name);
        self.environment.iter().filter(is_stated).collect()
    }

    /// `FROM=TO` for each of the builder's folders. Compilers let the last match win.
    pub fn remapped_folders(&self) -> Vec<String> {
        let rustup = self
            .environment
            .get("RUSTUP_HOME")
            .map(|home| (Path::new(home), "rustup"));
        let ours = [
            (self.job.builder.set.context.cache.root(), "cache"),
            (&self.folder, "work"),
        ];
        let mut pairs = Vec::new();
        for (folder, name) in rustup.into_iter().chain(ours) {
            let spellings = [folder.into(), files::real(folder)];
            pairs.extend(spellings.map(|path| format!("{}=/lfpatch-{name}", path.display())));
        }
        pairs.dedup();
        pairs
    }

    /// The same, as C compiler flags that a shell reads. They have quotes only where a path needs
    /// them, since a script's `$CFLAGS`, as in `configure`, keeps those.
    pub fn c_remap_flags(&self) -> String {
        let flag = |pair: &String| {
            let parts = pair.split('=').map(|part| super::log::quoted(&[part]));
            format!("-ffile-prefix-map={}", Vec::from_iter(parts).join("="))
        };
        Vec::from_iter(self.remapped_folders().iter().map(flag)).join(" ")
    }

    /// A command that runs among the sources, in the scrubbed environment.
    pub fn command(&self, words: &[String]) -> Command {
        let program = Path::new(&words[0]);
        // Whether a relative program is looked up before or after changing folder depends on the system.
        let mut command = Command::new(if program.components().count() > 1 {
            self.source.join(program)
        } else {
            program.to_owned()
        });
        command
            .args(&words[1..])
            .current_dir(&self.source)
            .env_clear()
            .envs(&self.environment);
        command
    }

    pub fn compile(&self) -> Result<Products> {
        let (job, recipe) = (self.job, self.job.recipe);
        let mut log = Log::create(job)?;
        let products = match recipe.kind {
            Kind::Cargo => cargo::products(self),
            Kind::Cmake => self.out.clone(),
            Kind::Commands => self.source.clone(),
        };
        let patterns = self.variables.expand_all(&recipe.outputs)?;
        outputs::remove_old(&patterns, &products, &self.out)?;
        let dependencies = match recipe.kind {
            Kind::Cargo => cargo::build(self, &mut log)?,
            Kind::Cmake => cmake::build(self, &mut log)?,
            Kind::Commands => self.run_commands(&mut log)?,
        };
        Ok(Products {
            outputs: outputs::collect(&patterns, &products)?,
            dependencies,
        })
    }

    fn run_commands(&self, log: &mut Log) -> Result<Vec<Dependency>> {
        let commands = &self.job.recipe.commands;
        let mut configured = String::new();
        for words in &commands.configure {
            configured += &log.capture(self.command(&self.variables.expand_command(words)?))?;
        }
        self.check_configure_log(&configured)?;
        for words in &commands.build {
            log.run(
                self.command(&self.variables.expand_command(words)?),
                |_, _| true,
            )?;
        }
        Ok(Vec::new())
    }

    /// A library that was not found is often compiled out without an error.
    pub fn check_configure_log(&self, shown: &str) -> Result<()> {
        let mut missing = self
            .variables
            .expand_all(&self.job.recipe.configure_must_show)?;
        missing.retain(|line| !shown.contains(line));
        if missing.is_empty() {
            return Ok(());
        }
        Err(Error::failed(format!(
            "the configure log does not show `{}`",
            missing.join("`, `")
        ))
        .hint(format!(
            "a library or feature was probably left out; see {}",
            self.job.log_path().display()
        )))
    }

    /// cargo's commands compile what they need. Other tasks find the build done.
    pub fn prepare_for_tasks(&self) -> Result<()> {
        match self.job.recipe.kind {
            Kind::Cargo => Ok(()),
            Kind::Cmake | Kind::Commands => self.compile().map(drop),
        }
    }
}

/// Removes all in `folder` that `tree` lacks, folders and repositories too. Returns whether there was any.
fn remove_strays(folder: &Path, tree: &Tree) -> Result<bool> {
    let mut found = false;
    for entry in files::optional(fs_err::read_dir(folder))?
        .into_iter()
        .flatten()
    {
        let entry = entry?;
        let is_folder = entry.file_type()?.is_dir();
        found |= match tree.child(entry.file_name().as_encoded_bytes()) {
            Some(Node::Folder(inner)) if is_folder => remove_strays(&entry.path(), inner)?,
            Some(Node::File(_)) if !is_folder => false,
            _ => remove(&entry.path()).map(|()| true)?,
        };
    }
    Ok(found)
}

/// Covers the tree's paths, modes and links: all that can change with no file getting a newer time.
pub(super) fn layout(tree: &Tree) -> Result<Sha256> {
    let mut listing = String::new();
    for (path, file) in tree.files() {
        let target = (file.mode == Mode::Symlink)
            .then(|| file.blob.id())
            .transpose()?;
        listing += &format!("{path:?} {} {target:?}\n", file.mode.octal());
    }
    Ok(Sha256::of(listing))
}

/// Whatever the build tool would not notice a change in gets a workshop of its own.
fn name(job: &Job) -> Result<String> {
    let recipe = job.recipe;
    let own = match recipe.kind {
        Kind::Cargo => serde_json::to_value((&recipe.cargo.rustflags, &recipe.cargo.build_std))?,
        Kind::Cmake => serde_json::to_value(&recipe.target)?,
        Kind::Commands => serde_json::to_value((&recipe.target, &recipe.commands))?,
    };
    let passed = format!("{:?}", environment::passed(&recipe.pass_env));
    let inputs = (
        recipe.kind,
        own,
        &job.tools.identity,
        &recipe.triple,
        &recipe.env,
        passed,
        recipe.epoch(),
    );
    Ok(Sha256::of(serde_json::to_vec(&inputs)?).short())
}

/// The commands of a task. cargo and CMake recipes have a `test` task unless they state their own.
pub(super) fn task_commands(recipe: &Recipe, task: &str) -> Result<Vec<Arguments>> {
    match (recipe.tasks.get(task), task, recipe.kind) {
        (Some(commands), ..) => Ok(commands.clone()),
        (None, "test", Kind::Cargo) => Ok(vec![cargo::arguments("test", recipe)]),
        (None, "test", Kind::Cmake) => Ok(vec![cmake::TEST.map(String::from).into()]),
        (None, ..) => Err(Error::invalid(format!(
            "the recipe for {} has no task `{task}`",
            recipe.target
        ))
        .hint(format!(
            "add `{task} = [[\"program\", \"argument\"]]` under [tasks]"
        ))),
    }
}
