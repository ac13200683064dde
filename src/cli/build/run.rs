//! `lfpatch run`

use std::ffi::OsString;
use std::process::Command;

use lfpatch::recipe::Recipe;
use lfpatch::{Error, Result, ResultExt};
use serde_json::json;

use super::BuilderArgs;
use crate::cli::App;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A recipe's name [default: the recipe marked `default`]
    #[arg(short, long)]
    target: Option<String>,
    /// Which of the recipe's outputs to run [default: the first]
    #[arg(long, value_name = "NAME")]
    bin: Option<String>,
    #[command(flatten)]
    build: BuilderArgs,
    /// The binary's arguments
    #[arg(trailing_var_arg = true)]
    arguments: Vec<OsString>,
}

impl Args {
    pub fn run(self, app: &App) -> Result<()> {
        let set = app.set()?;
        let recipe = Recipe::find(&set.root, self.target.as_deref())?;
        let built = self
            .build
            .builder(&set)
            .build(&recipe, &self.build.selection.request())?;
        let binary = built.binary(self.bin.as_deref())?;
        let mut command = built.command(binary)?;
        command.args(&self.arguments);
        let failure = || format!("cannot start {}", binary.display());
        if !app.json {
            return become_command(command).context(failure);
        }
        let status = command
            .stdout(std::io::stderr())
            .status()
            .context(failure)?;
        app.report(
            &json!({ "binary": binary, "tree": built.tree, "code": status.code() }),
            String::new,
        )?;
        if status.success() {
            Ok(())
        } else {
            Err(Error::failed(format!(
                "{} ended with {status}",
                binary.display()
            )))
        }
    }
}

/// Hands over the terminal, signals and exit code. Returns only if the command cannot start.
fn become_command(mut command: Command) -> std::io::Result<()> {
    #[cfg(unix)]
    return Err(std::os::unix::process::CommandExt::exec(&mut command));
    #[cfg(not(unix))]
    std::process::exit(command.status()?.code().unwrap_or(1))
}
