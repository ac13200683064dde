//! Spreading a set's builds and gates over GitHub Actions jobs.
//!
//! The workflow is the same text for every set, but for its folder. Names reach it only at run time, as values of
//! the matrix, and reach its commands only as environment variables, so they stay text.

use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::git::Enclosing;
use crate::recipe::Recipe;
use crate::set::Set;
use crate::toml_file::TomlFile;
use crate::{Error, Result};

pub const WORKFLOW_PATH: &str = ".github/workflows/lfpatch.yml";
/// GitHub's limit on one matrix.
const MAX_JOBS: usize = 256;

/// The value of `strategy.matrix`.
#[derive(Debug, Serialize)]
pub struct Matrix {
    pub include: Vec<Job>,
}

#[derive(Debug, Serialize)]
pub struct Job {
    pub release: String,
    pub target: String,
    pub runner: String,
    /// `I/N`, counting from 1.
    pub shard: String,
    pub gate: bool,
    /// Whether this is the first shard, which alone runs the tasks and packages.
    pub package: bool,
    /// Names of the recipe's tasks, one a line.
    pub tasks: String,
}

/// A job for each release, target and shard. Shards shrink until the jobs fit one matrix.
pub fn matrix(releases: &[&str], recipes: &[Recipe]) -> Result<Matrix> {
    let pairs = releases.len() * recipes.len();
    let shards = |recipe: &Recipe, most: usize| {
        if gated(recipe) {
            usize::from(recipe.ci.shards.get()).min(most)
        } else {
            1
        }
    };
    let fits = |most: &usize| {
        releases.len()
            * recipes
                .iter()
                .map(|recipe| shards(recipe, *most))
                .sum::<usize>()
            <= MAX_JOBS
    };
    let most = (1..=MAX_JOBS).rev().find(fits).ok_or_else(|| {
        Error::invalid(format!(
            "{} releases of {} targets need {pairs} jobs, and a matrix holds {MAX_JOBS}",
            releases.len(),
            recipes.len()
        ))
        .hint("choose with --release or --target, or retire old releases")
    })?;
    let mut include = Vec::new();
    for release in releases {
        for recipe in recipes {
            let count = shards(recipe, most);
            include.extend((1..=count).map(|shard| Job {
                release: release.to_string(),
                target: recipe.target.clone(),
                runner: recipe.ci.runs_on.clone(),
                shard: format!("{shard}/{count}"),
                gate: gated(recipe),
                package: shard == 1,
                tasks: recipe.ci.tasks.join("\n"),
            }));
        }
    }
    Ok(Matrix { include })
}

fn gated(recipe: &Recipe) -> bool {
    !recipe.gates.is_empty()
        && recipe
            .ci
            .gates
            .unwrap_or(recipe.gpu.is_none() && recipe.triple.is_none())
}

/// Whether `lfpatch ci --write` wrote this text.
pub fn is_generated(workflow: &str) -> bool {
    workflow.contains("# Written by `lfpatch ci --write`")
}

/// The workflow that checks, builds, gates and publishes `set`, after its path from the set's root.
/// GitHub reads workflows only at the top of a repository.
pub fn workflow(set: &Set) -> Result<(PathBuf, String)> {
    let source = match holds_lfpatch(&set.root) {
        true => "--path .",
        false => {
            r#"--git "${LFPATCH_GIT:?set this repository variable to the URL of lfpatch}" --rev "${LFPATCH_REV:?set this repository variable to a commit of lfpatch}" lfpatch"#
        }
    };
    let text = include_str!("workflow.yml").replace("LFPATCH_SOURCE", source);
    let folder =
        Enclosing::holding(&set.root)?.map_or_else(String::new, |it| it.prefix.to_string());
    if folder.is_empty() {
        return Ok((WORKFLOW_PATH.into(), text.replace("SET_FOLDER/", "")));
    }
    let is_plain = |sign: char| sign.is_alphanumeric() || "/._-".contains(sign);
    if !folder.chars().all(is_plain) {
        return Err(
            Error::invalid(format!("a workflow cannot name the folder `{folder}`"))
                .hint("give it a name of letters, digits, `.`, `_` and `-`"),
        );
    }
    // No folder has a `+`, so no two get one name.
    let name = format!("lfpatch-{}", folder.replace('/', "+"));
    let top = "../".repeat(folder.split('/').count());
    let defaults = format!("shell: bash\n    working-directory: ./{folder}");
    let text = text.replace("\nname: lfpatch", &format!("\nname: {name}"));
    let text = text
        .replace("shell: bash", &defaults)
        .replace("SET_FOLDER", &folder);
    Ok((
        (top + &WORKFLOW_PATH.replace("lfpatch", &name)).into(),
        text,
    ))
}

fn holds_lfpatch(root: &Path) -> bool {
    let manifest = TomlFile::read(&root.join("Cargo.toml"), "Cargo.toml")
        .and_then(|file| file.parse::<toml::Table>());
    manifest.is_ok_and(|manifest| {
        manifest
            .get("package")
            .and_then(|package| package.get("name")?.as_str())
            == Some(env!("CARGO_PKG_NAME"))
    })
}
