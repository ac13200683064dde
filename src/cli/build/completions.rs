//! `lfpatch completions`

use clap::CommandFactory;
use clap_complete::Shell;
use lfpatch::Result;
use serde_json::json;

use crate::cli::{App, Cli};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The shell to complete for
    shell: Shell,
}

impl Args {
    pub fn run(self, app: &App) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(
            self.shell,
            &mut Cli::command(),
            env!("CARGO_BIN_NAME"),
            &mut script,
        );
        let script = String::from_utf8_lossy(&script).into_owned();
        app.report(&json!({ "script": script }), || script.clone())
    }
}
