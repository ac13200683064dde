//! `lfpatch clean`

use lfpatch::Result;
use lfpatch::build::{clean, clean_cache};
use serde_json::json;

use super::shown;
use crate::cli::App;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Remove the toolchains and downloads in the user's cache instead
    #[arg(long)]
    cache: bool,
    /// Remove trees that have hand edits too
    #[arg(long, conflicts_with = "cache")]
    force: bool,
}

impl Args {
    pub fn run(self, app: &App) -> Result<()> {
        let removed = match self.cache {
            true => clean_cache(&app.context.cache)?,
            false => clean(&app.set()?.root, self.force, &app.context)?,
        };
        app.report(&json!({ "removed": removed }), || {
            match removed.as_slice() {
                [] => "nothing to remove".into(),
                paths => paths
                    .iter()
                    .map(|path| format!("removed {}\n", shown(path)))
                    .collect(),
            }
        })
    }
}
