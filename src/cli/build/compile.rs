//! `lfpatch build`

use lfpatch::Result;
use lfpatch::build::Built;
use lfpatch::recipe::Recipe;
use serde_json::json;

use super::{BuilderArgs, TargetsArgs, artifact_lines, for_each_target};
use crate::cli::{App, table};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    targets: TargetsArgs,
    #[command(flatten)]
    build: BuilderArgs,
}

impl Args {
    pub fn run(self, app: &App) -> Result<()> {
        let set = app.set()?;
        let recipes = self.targets.recipes(&set)?;
        let (builder, request) = (self.build.builder(&set), self.build.selection.request());
        let (outcomes, ending) =
            for_each_target(app, &recipes, |recipe| builder.build(recipe, &request));
        let artifacts: Vec<_> = outcomes
            .iter()
            .flatten()
            .flat_map(|built| &built.artifacts)
            .collect();
        let entry = |(recipe, outcome): (&Recipe, &Result<Built>)| match outcome {
            Ok(built) => json!(built),
            Err(error) => json!({ "target": recipe.target, "error": error }),
        };
        let targets: Vec<_> = recipes.iter().zip(&outcomes).map(entry).collect();
        app.report(
            &json!({ "artifacts": artifacts, "targets": targets }),
            || {
                table(recipes.iter().zip(&outcomes).map(summary))
                    + &artifact_lines(artifacts.iter().copied())
            },
        )?;
        ending
    }
}

fn summary((recipe, outcome): (&Recipe, &Result<Built>)) -> [String; 3] {
    let (state, tree) = match outcome {
        Ok(built) => (
            if built.cached { "up to date" } else { "built" },
            format!("tree {}", built.tree),
        ),
        Err(_) => ("failed", String::new()),
    };
    [recipe.target.clone(), state.into(), tree]
}
