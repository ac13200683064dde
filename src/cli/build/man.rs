//! `lfpatch man`

use std::path::PathBuf;

use clap::CommandFactory;
use lfpatch::{Result, ResultExt};
use serde_json::json;

use crate::cli::{App, Cli};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Write lfpatch.1 and a page for each command into DIR
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl Args {
    pub fn run(self, app: &App) -> Result<()> {
        if let Some(folder) = self.out {
            fs_err::create_dir_all(&folder)?;
            clap_mangen::generate_to(Cli::command(), &folder)
                .context(|| format!("cannot write into {}", folder.display()))?;
            return app.report(&json!({ "folder": folder }), || {
                format!("wrote the manual pages into {}", folder.display())
            });
        }
        let mut page = Vec::new();
        clap_mangen::Man::new(Cli::command()).render(&mut page)?;
        let page = String::from_utf8_lossy(&page).into_owned();
        app.report(&json!({ "page": page }), || page.clone())
    }
}
