//! `lfpatch test`

use lfpatch::Result;
use lfpatch::recipe::Recipe;
use serde_json::json;

use super::BuilderArgs;
use crate::cli::App;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A recipe's name [default: the recipe marked `default`]
    #[arg(short, long)]
    target: Option<String>,
    /// The task to run, from the recipe's [tasks]
    #[arg(long, default_value = "test")]
    task: String,
    #[command(flatten)]
    build: BuilderArgs,
    /// Added to the task's last command
    #[arg(last = true)]
    arguments: Vec<String>,
}

impl Args {
    pub fn run(self, app: &App) -> Result<()> {
        let set = app.set()?;
        let recipe = Recipe::find(&set.root, self.target.as_deref())?;
        let tree = self.build.builder(&set).run_task(
            &recipe,
            &self.build.selection.request(),
            &self.task,
            &self.arguments,
            !app.json,
        )?;
        app.report(
            &json!({ "target": recipe.target, "task": self.task, "tree": tree }),
            || format!("task `{}` passed on tree {tree}", self.task),
        )
    }
}
