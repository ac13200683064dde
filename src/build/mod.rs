//! From a selection and a recipe to binaries.
//!
//! ```text
//! build/tree, build/trees/SELECTION    each selection's tree
//! build/.work/KEY/{src,out}            where compilers run: see `workshop`
//! build/.cache/KEY/                    finished builds, by tree, recipe and toolchain: see `store`
//! build/TARGET[/SELECTION]/bin         copies for the user, and `build.log`
//! ```

mod cargo;
mod clean;
mod cmake;
pub mod doctor;
mod environment;
mod identity;
mod log;
mod outputs;
mod rustup;
mod store;
mod workshop;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::Serialize;

pub use clean::clean;
pub use store::{Component, Record};

use self::environment::Tools;
use self::store::Store;
use self::workshop::Workshop;
use crate::digest::{Sha256, TreeId};
use crate::recipe::{Recipe, Variables};
use crate::selection::{Request, Selection};
use crate::set::{Applied, Set};
use crate::toolchain::{Pin, Pins};
use crate::{Error, Result, ResultExt};

/// The set's folder for everything that builds write.
pub const FOLDER: &str = "build";
const DEFAULT_TREE: &str = "tree";
const OTHER_TREES: &str = "trees";
const LOG: &str = "build.log";

/// Builds a set's targets.
#[derive(Clone)]
pub struct Builder<'a> {
    pub set: &'a Set,
    /// The set's `build/`, or another folder for a build that must share nothing with it.
    pub folder: PathBuf,
    /// Overwrites hand edits in the trees.
    pub force: bool,
    /// Reports every line of the compilers' output as a note.
    pub verbose: bool,
    /// Uses sccache if the caller's environment asks for it.
    pub sccache: bool,
}

/// A file that a command made.
#[derive(Clone, Debug, Serialize)]
pub struct Artifact {
    pub path: PathBuf,
    pub sha256: Sha256,
}

/// A finished build.
#[derive(Clone, Debug, Serialize)]
pub struct Built {
    pub target: String,
    pub selection: String,
    pub tree: TreeId,
    pub base_tree: TreeId,
    /// Whether nothing had to be compiled.
    pub cached: bool,
    /// In the order of the recipe's `outputs`.
    pub artifacts: Vec<Artifact>,
    pub log: PathBuf,
    #[serde(skip)]
    pub record: Record,
    /// The selection's tree on disk.
    #[serde(skip)]
    pub source: PathBuf,
    /// The files there that are no part of the tree.
    #[serde(skip)]
    pub strays: Vec<String>,
    /// The licences of [`Record::components`], a folder for each.
    #[serde(skip)]
    pub licenses: PathBuf,
    #[serde(skip)]
    pub toolchain: Option<Pin>,
    /// What goes before a binary on the command line, or `None` if this machine cannot run it.
    #[serde(skip)]
    runner: Option<Vec<String>>,
}

/// A recipe with everything that it leaves open settled.
struct Job<'a> {
    builder: &'a Builder<'a>,
    recipe: &'a Recipe,
    selection: Selection<'a>,
    tools: Tools,
    /// The release's facts that a recipe can pass to the build.
    release: ReleaseFacts,
    base_tree: TreeId,
    /// Holds `bin/` and the log.
    folder: PathBuf,
}

#[derive(Serialize)]
struct ReleaseFacts {
    name: String,
    version: String,
    commit: Option<String>,
    number: Option<u64>,
}

impl<'a> Builder<'a> {
    pub fn new(set: &'a Set) -> Self {
        Self {
            set,
            folder: set.root.join(FOLDER),
            force: false,
            verbose: false,
            sccache: true,
        }
    }

    /// Applies the selection and builds it, or takes the same build from the cache.
    pub fn build(&self, recipe: &Recipe, request: &Request) -> Result<Built> {
        self.try_build(recipe, request)
            .context(|| format!("cannot build {}", recipe.target))
    }

    fn try_build(&self, recipe: &Recipe, request: &Request) -> Result<Built> {
        let (job, source, Applied { tree, strays, .. }) = self.prepare(recipe, request)?;
        let store = Store::new(&self.folder);
        let key = job.key(tree)?;
        let (entry, cached) = match store.find(key) {
            Some(entry) => (entry, true),
            None => {
                let workshop = Workshop::enter(&job, tree)?;
                // Whoever held the workshop before may have been building the same thing.
                match store.find(key) {
                    Some(entry) => (entry, true),
                    None => (
                        store.insert(
                            key,
                            tree,
                            &job.tools.identity.versions,
                            workshop.compile()?,
                        )?,
                        false,
                    ),
                }
            }
        };
        Ok(Built {
            target: recipe.target.clone(),
            selection: job.selection.name(),
            tree,
            base_tree: job.base_tree,
            cached,
            artifacts: entry.publish(&job.folder, &*self.set.context.progress)?,
            log: job.log_path(),
            licenses: entry.licenses(),
            record: entry.record,
            source,
            strays,
            runner: job.runner()?,
            toolchain: job.tools.pin,
        })
    }

    /// Runs one of the recipe's tasks on the selection's tree, with `arguments` added to its last
    /// command. The task writes to the caller's stderr, and to its stdout if `use_stdout`.
    pub fn run_task(
        &self,
        recipe: &Recipe,
        request: &Request,
        task: &str,
        arguments: &[String],
        use_stdout: bool,
    ) -> Result<TreeId> {
        let mut commands = workshop::task_commands(recipe, task)?;
        let (job, _, Applied { tree, .. }) = self.prepare(recipe, request)?;
        let workshop = Workshop::enter(&job, tree)?;
        workshop.prepare_for_tasks()?;
        for command in &mut commands {
            *command = workshop.variables.expand_command(command)?;
        }
        commands
            .last_mut()
            .expect("a task has a command")
            .extend_from_slice(arguments);
        for words in &commands {
            self.set
                .context
                .progress
                .note(&format!("running {}", log::quoted(words)));
            let mut command = workshop.command(words);
            command.envs(environment::passed(&recipe.task_env));
            command.stdout(if use_stdout {
                Stdio::inherit()
            } else {
                std::io::stderr().into()
            });
            let status = command
                .status()
                .context(|| format!("cannot start {}", words[0]))?;
            if !status.success() {
                return Err(Error::failed(format!(
                    "task `{task}` failed: {} ended with {status}",
                    log::quoted(words)
                )));
            }
        }
        Ok(tree)
    }

    /// The patches that `request` selects for the recipe's operating system.
    pub fn select(&self, recipe: &Recipe, request: &Request) -> Result<Selection<'a>> {
        let os = request.os.or(Some(recipe.platform().os()));
        self.set.select(&Request {
            os,
            ..request.clone()
        })
    }

    /// A temporary folder, which `clean` removes if a killed run leaves it behind.
    pub fn scratch(&self) -> Result<tempfile::TempDir> {
        let parent = self.folder.join(workshop::FOLDER);
        fs_err::create_dir_all(&parent)?;
        Ok(tempfile::tempdir_in(parent)?)
    }

    /// The folders of this machine that a build reads, and that no binary should name.
    pub fn private_folders(&self) -> Vec<PathBuf> {
        let ours = [
            self.folder.join(workshop::FOLDER),
            self.set.context.cache.root().join("toolchains"),
        ];
        let rustup = environment::rustup_home().map(|home| home.join("toolchains"));
        let both_spellings = |folder: PathBuf| [crate::files::real(&folder), folder];
        let mut folders = Vec::from_iter(ours.into_iter().chain(rustup).flat_map(both_spellings));
        folders.dedup();
        folders
    }

    /// Writes the selection's tree and installs the toolchain.
    fn prepare(
        &'a self,
        recipe: &'a Recipe,
        request: &Request,
    ) -> Result<(Job<'a>, PathBuf, Applied)> {
        let selection = self.select(recipe, request)?;
        let name = selection.name();
        let source = match name.as_str() {
            "default" => self.folder.join(DEFAULT_TREE),
            name => self.folder.join(OTHER_TREES).join(name),
        };
        let applied = self.set.apply(&selection, &source, self.force)?;
        if let Some(stray) = applied.strays.first() {
            let count = applied.strays.len();
            self.set.context.progress.note(&format!(
                "not built, since no patch adds them: {count} files in {}, such as {stray}",
                source.display()
            ));
        }
        let mut folder = self.folder.join(&recipe.target);
        if !self
            .select(recipe, &Request::default())
            .is_ok_and(|default| default.name() == name)
        {
            folder.push(name);
        }
        let release = ReleaseFacts {
            name: selection.release.name.clone(),
            version: self.set.manifest.version.clone(),
            commit: applied
                .commit
                .map(|commit| commit.to_string())
                .or_else(|| selection.release.commit.clone()),
            number: selection.release.number,
        };
        let tools = Tools::prepare(
            recipe,
            self.pin(recipe, request.unlocked)?,
            &self.set.context,
        )?;
        Ok((
            Job {
                builder: self,
                recipe,
                selection,
                tools,
                release,
                base_tree: applied.base_tree,
                folder,
            },
            source,
            applied,
        ))
    }

    fn pin(&self, recipe: &Recipe, unlocked: bool) -> Result<Option<Pin>> {
        if !unlocked {
            return self.set.lock()?.toolchain.for_recipe(recipe);
        }
        let none = Pins::default();
        self.set
            .lock()
            .map_or(&none, |lock| &lock.toolchain)
            .for_recipe_unlocked(recipe, &self.set.context)
    }
}

impl Job<'_> {
    /// Covers everything that can change the binaries.
    fn key(&self, tree: TreeId) -> Result<Sha256> {
        /// Goes up with any fix after which cached binaries cannot be trusted.
        const GENERATION: u32 = 2;
        // Folders stay placeholders, and a fact of the release counts only where the recipe uses it.
        let facts = self.variables(tree);
        let recipe = serde_json::to_string(self.recipe)?;
        let used = ["{release}", "{version}", "{commit}", "{number}"]
            .map(|name| recipe.contains(name).then(|| facts.expand(name).ok()));
        let passed = environment::passed(&self.recipe.pass_env);
        let inputs = (
            (env!("CARGO_PKG_VERSION"), GENERATION),
            tree,
            recipe,
            used,
            &self.tools.identity,
            format!("{passed:?}"),
        );
        Ok(Sha256::of(serde_json::to_vec(&inputs)?))
    }

    fn variables(&self, tree: TreeId) -> Variables {
        let release = &self.release;
        self.tools
            .variables()
            .with("tree", tree)
            .with("release", &release.name)
            .with("version", &release.version)
            .with_optional(
                "commit",
                release.commit.as_ref(),
                "use a git base, or give the release a `commit` in the manifest",
            )
            .with_optional(
                "number",
                release.number,
                "give the release a `number` in the manifest",
            )
    }

    fn runner(&self) -> Result<Option<Vec<String>>> {
        if self.recipe.platform().is_native() {
            return Ok(Some(Vec::new()));
        }
        let mut words = self.tools.variables().expand_command(&self.recipe.runner)?;
        let Some(program) = words
            .first()
            .and_then(|program| self.tools.find_anywhere(program))
        else {
            return Ok(None);
        };
        words[0] = program.display().to_string();
        Ok(Some(words))
    }

    fn log_path(&self) -> PathBuf {
        self.folder.join(LOG)
    }
}

impl Built {
    /// The output called `name`, or the first one.
    pub fn binary(&self, name: Option<&str>) -> Result<&Path> {
        let paths = || {
            self.artifacts
                .iter()
                .map(|artifact| artifact.path.as_path())
        };
        let wanted = |path: &&Path| {
            name.is_none_or(|name| path.ends_with(name) || path.ends_with(format!("{name}.exe")))
        };
        paths().find(wanted).ok_or_else(|| {
            let names: Vec<_> = self
                .record
                .outputs
                .iter()
                .map(|output| output.name.as_str())
                .collect();
            Error::invalid(format!(
                "{} has no output `{}`",
                self.target,
                name.unwrap_or_default()
            ))
            .hint(format!("its outputs are {}", names.join(", ")))
        })
    }

    /// A command that starts `binary`, through the recipe's `runner` if it is for another platform.
    pub fn command(&self, binary: &Path) -> Result<Command> {
        let runner = self.runner.as_deref().ok_or_else(|| {
            Error::invalid(format!(
                "this machine cannot run the binaries of {}",
                self.target
            ))
            .hint("install an emulator, and name it as the recipe's `runner`")
        })?;
        let Some((program, arguments)) = runner.split_first() else {
            return Ok(Command::new(binary));
        };
        let mut command = Command::new(program);
        command.args(arguments).arg(binary);
        Ok(command)
    }
}
