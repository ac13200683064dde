//! `lfpatch clean`

use lfpatch::Result;
use lfpatch::build::clean;
use serde_json::json;

use super::shown;
use crate::cli::App;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Empty the user's cache instead: toolchains, downloads, git objects and gate results
    #[arg(long)]
    cache: bool,
    /// Remove trees that have hand edits too; with --cache, the copies of locked folders and archives that `rebase` may need
    #[arg(long)]
    force: bool,
}

impl Args {
    pub fn run(self, app: &App) -> Result<()> {
        let removed = match self.cache {
            true => app.context.cache.clean(self.force)?,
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
