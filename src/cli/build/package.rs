//! `lfpatch package`

use std::path::PathBuf;

use lfpatch::Result;
use lfpatch::package::{self, Packager};
use serde_json::json;

use super::{BuilderArgs, TargetsArgs, artifact_lines, for_each_target};
use crate::cli::App;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    targets: TargetsArgs,
    /// Make only the archive of patches; this builds nothing
    #[arg(long, conflicts_with_all = ["target", "all", "no_patches"])]
    patches_only: bool,
    /// Leave out the archive of patches
    #[arg(long)]
    no_patches: bool,
    /// The release's tag, which must be the manifest's version [default: the commit's version tags]
    #[arg(long)]
    tag: Option<String>,
    /// Where to put the files [default: dist]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    build: BuilderArgs,
}

impl Args {
    pub fn run(self, app: &App) -> Result<()> {
        let set = app.set()?;
        package::check_tag(&set, self.tag.as_deref())?;
        let recipes = if self.patches_only {
            Vec::new()
        } else {
            self.targets.recipes(&set)?
        };
        let folder = self
            .out
            .map_or(Ok(set.root.join(package::FOLDER)), std::path::absolute)?;
        let (packager, request) = (
            Packager {
                builder: self.build.builder(&set),
                folder,
            },
            self.build.selection.request(),
        );
        let patches = (!self.no_patches)
            .then(|| packager.patches(&request))
            .transpose()?;
        let (outcomes, ending) =
            for_each_target(app, &recipes, |recipe| packager.target(recipe, &request));
        let (mut artifacts, mut targets) = (Vec::new(), Vec::new());
        for (recipe, outcome) in recipes.iter().zip(outcomes) {
            let skipped = outcome
                .as_ref()
                .ok()
                .and_then(|packaged| packaged.smoke_skipped.as_ref());
            if let Some(reason) = skipped {
                app.warn(format!("{} was not smoke-tested: {reason}", recipe.target));
            }
            targets.push(json!({ "target": recipe.target, "smoke_skipped": skipped, "error": outcome.as_ref().err() }));
            artifacts.extend(outcome.into_iter().flat_map(|packaged| packaged.artifacts));
        }
        artifacts.extend(patches);
        if !artifacts.is_empty() {
            artifacts.push(packager.sums()?);
        }
        app.report(
            &json!({ "artifacts": artifacts, "targets": targets }),
            || artifact_lines(&artifacts),
        )?;
        ending
    }
}
