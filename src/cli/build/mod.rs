//! Commands that build, test and release a set.

mod ci;
mod clean;
mod compile;
mod completions;
mod doctor;
mod man;
mod package;
mod run;
mod test;
mod verify;

use std::path::Path;

use clap::Subcommand;
use lfpatch::Result;
use lfpatch::build::{Artifact, Builder};
use lfpatch::recipe::Recipe;
use lfpatch::set::Set;

use super::{App, SelectionArgs};

#[derive(Debug, Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Apply the patches and build a target into build/TARGET/bin
    Build(compile::Args),
    /// Run the patched tree's tests, or another task of a recipe
    Test(test::Args),
    /// Build a target and run its binary
    Run(run::Args),
    /// Remove the trees and builds under build/
    Clean(clean::Args),
    /// Report GPUs, drivers, toolchains and the set's state, for a bug report
    Doctor,
    /// Make reproducible release archives in dist/
    Package(package::Args),
    /// Check release archives, or rebuild them and compare
    Verify(verify::Args),
    /// Print the GitHub Actions matrix, or write the workflow
    Ci(ci::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
    /// Print the manual page, or write one for each command
    Man(man::Args),
}

impl Command {
    pub fn run(self, app: &App) -> Result<()> {
        match self {
            Self::Build(args) => args.run(app),
            Self::Test(args) => args.run(app),
            Self::Run(args) => args.run(app),
            Self::Clean(args) => args.run(app),
            Self::Doctor => doctor::run(app),
            Self::Package(args) => args.run(app),
            Self::Verify(args) => args.run(app),
            Self::Ci(args) => args.run(app),
            Self::Completions(args) => args.run(app),
            Self::Man(args) => args.run(app),
        }
    }
}

#[derive(Debug, clap::Args)]
struct BuilderArgs {
    #[command(flatten)]
    selection: SelectionArgs,
    /// Overwrite hand edits in the trees under build/
    #[arg(long)]
    force: bool,
    /// Show the compilers' output as well as logging it
    #[arg(short, long)]
    verbose: bool,
}

impl BuilderArgs {
    fn builder<'a>(&self, set: &'a Set) -> Builder<'a> {
        Builder {
            force: self.force,
            verbose: self.verbose,
            ..Builder::new(set)
        }
    }
}

#[derive(Debug, clap::Args)]
struct TargetsArgs {
    /// A recipe's name; repeat it for several [default: the recipe marked `default`]
    #[arg(short, long)]
    target: Vec<String>,
    /// Every target, going on past one that fails
    #[arg(long, conflicts_with = "target")]
    all: bool,
}

impl TargetsArgs {
    fn recipes(&self, set: &Set) -> Result<Vec<Recipe>> {
        if !self.target.is_empty() {
            return self
                .target
                .iter()
                .map(|target| Recipe::find(&set.root, Some(target)))
                .collect();
        }
        let all = if self.all {
            Recipe::all(&set.root)?
        } else {
            Vec::new()
        };
        if all.is_empty() {
            Ok(vec![Recipe::find(&set.root, None)?])
        } else {
            Ok(all)
        }
    }
}

/// Does `work` for every recipe, whatever fails. Returns each outcome, and the error to end with.
fn for_each_target<T>(
    app: &App,
    recipes: &[Recipe],
    work: impl Fn(&Recipe) -> Result<T>,
) -> (Vec<Result<T>>, Result<()>) {
    let several = recipes.len() > 1;
    let attempt = |(index, recipe): (usize, &Recipe)| {
        if several {
            app.context.progress.note(&format!(
                "[{}/{}] {}",
                index + 1,
                recipes.len(),
                recipe.target
            ));
        }
        work(recipe).inspect_err(|error| {
            if several {
                app.warn(
                    [error.to_string().as_str()]
                        .into_iter()
                        .chain(error.detail())
                        .chain(error.hints().iter().map(String::as_str))
                        .collect::<Vec<_>>()
                        .join("\n"),
                );
            }
        })
    };
    let outcomes: Vec<_> = recipes.iter().enumerate().map(attempt).collect();
    let failed: Vec<_> = recipes
        .iter()
        .zip(&outcomes)
        .filter_map(|(recipe, outcome)| Some((recipe.target.as_str(), outcome.as_ref().err()?)))
        .collect();
    let ending = match failed.first() {
        None => Ok(()),
        Some((_, error)) if !several => Err((*error).clone()),
        Some((_, error)) => {
            let names: Vec<_> = failed.iter().map(|(name, _)| *name).collect();
            Err(lfpatch::Error::new(
                error.category(),
                format!(
                    "{} of {} targets failed: {}",
                    names.len(),
                    recipes.len(),
                    names.join(", ")
                ),
            ))
        }
    };
    (outcomes, ending)
}

/// `path` from the current folder, if it is inside it.
fn shown(path: &Path) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    path.strip_prefix(here)
        .unwrap_or(path)
        .display()
        .to_string()
}

/// One line for each artifact, as `sha256sum` prints it.
fn artifact_lines<'a>(artifacts: impl IntoIterator<Item = &'a Artifact>) -> String {
    artifacts
        .into_iter()
        .map(|artifact| format!("{}  {}\n", artifact.sha256, shown(&artifact.path)))
        .collect()
}
