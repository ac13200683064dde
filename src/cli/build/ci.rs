//! `lfpatch ci`

use lfpatch::package::ci;
use lfpatch::recipe::Recipe;
use lfpatch::selection::Request;
use lfpatch::set::Set;
use lfpatch::{Error, Result, files};
use serde_json::json;

use super::TargetsArgs;
use crate::cli::App;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Write .github/workflows/lfpatch.yml
    #[arg(long, conflicts_with_all = ["check", "release", "target"])]
    write: bool,
    /// Fail if that file is not what --write would write
    #[arg(long, conflicts_with_all = ["release", "target"])]
    check: bool,
    /// Only this release's jobs; repeat it for several
    #[arg(long)]
    release: Vec<String>,
    /// Only this target's jobs; repeat it for several
    #[arg(short, long)]
    target: Vec<String>,
}

impl Args {
    pub fn run(self, app: &App) -> Result<()> {
        let set = app.set()?;
        let recipes = TargetsArgs {
            target: self.target.clone(),
            all: true,
        }
        .recipes(&set)?;
        let matrix = self.matrix(&set, &recipes)?;
        if !self.write && !self.check {
            return app.report(&matrix, || json!(matrix).to_string());
        }
        let (name, workflow) = ci::workflow(&set)?;
        let (path, name) = (set.root.join(&name), name.display());
        let found = files::optional(fs_err::read_to_string(&path))?;
        if found.as_ref().is_some_and(|text| !ci::is_generated(text)) && self.write {
            return Err(Error::invalid(format!(
                "{name} was not written by lfpatch, and would be overwritten"
            ))
            .hint("give it another name"));
        }
        let current = found.is_some_and(|text| text.lines().eq(workflow.lines()));
        if !current && self.check {
            return Err(Error::failed(format!("{name} is missing or out of date"))
                .hint("run `lfpatch ci --write`"));
        }
        let written = !current && files::write_if_changed(&path, workflow)?;
        app.report(&json!({ "path": path, "written": written }), || {
            format!(
                "{name} {}",
                if written { "written" } else { "is up to date" }
            )
        })
    }

    fn matrix(&self, set: &Set, recipes: &[Recipe]) -> Result<ci::Matrix> {
        for release in &self.release {
            set.select(&Request {
                release: Some(release.clone()),
                unlocked: true,
                ..Request::default()
            })?;
        }
        let mut releases: Vec<_> = set
            .manifest
            .releases
            .iter()
            .map(|release| release.name.as_str())
            .collect();
        releases.retain(|name| {
            self.release.is_empty() || self.release.iter().any(|wanted| wanted == name)
        });
        ci::matrix(&releases, recipes)
    }
}
