//! `lfpatch package`

use std::path::PathBuf;

use lfpatch::Result;
use lfpatch::package::{self, Packager};
use lfpatch::selection::Request;
use serde_json::json;

use super::{BuilderArgs, TargetsArgs, artifact_lines, for_each_target};
use crate::cli::App;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    targets: TargetsArgs,
    /// Make only the archives of patches, for every release unless one is named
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
        let releases = match self.patches_only && request.release.is_none() {
            true => set
                .manifest
                .releases
                .iter()
                .map(|release| Some(release.name.clone()))
                .collect(),
            false => Vec::from_iter((!self.no_patches).then(|| request.release.clone())),
        };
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
        // A run that packs none of its targets leaves the folder as it was.
        if recipes.is_empty() || !artifacts.is_empty() {
            for release in releases {
                artifacts.extend(packager.patches_of_each_system(&Request {
                    release,
                    ..request.clone()
                })?);
            }
            let (sums, outdated) = packager.sums()?;
            artifacts.push(sums);
            for name in outdated {
                app.warn(format!(
                    "{name} is from other patches or another base, or is damaged, so SHA256SUMS leaves it out; package it again, or delete it"
                ));
            }
        }
        app.report(
            &json!({ "artifacts": artifacts, "targets": targets }),
            || artifact_lines(&artifacts),
        )?;
        ending
    }
}
