//! Commands of the `build` group.

use clap::Subcommand;
use lfpatch::Result;

use super::App;

#[derive(Debug, Subcommand)]
#[command(defer = true)]
pub enum Command {}

impl Command {
    pub fn run(self, _app: &App) -> Result<()> {
        match self {}
    }
}
