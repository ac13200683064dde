//! The command line: arguments in, text or JSON out. The work itself is the library's.

mod app;
mod apply;
mod build;
mod check;
mod docs;
mod edit;
mod import;
mod list;
mod lock;
mod progress;
mod rebase;
mod selection;
mod status;
mod switches;
mod table;
mod workers;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use lfpatch::{Error, Result};

pub use app::App;
pub use selection::SelectionArgs;
pub use table::{count, table};

/// A patch-set manager and reproducible build tool.
#[derive(Debug, Parser)]
#[command(name = "lfpatch", version)]
pub struct Cli {
    /// Run as if started in DIR
    #[arg(short = 'C', global = true, value_name = "DIR")]
    directory: Option<PathBuf>,
    /// Print one JSON document on stdout, failures included
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
#[command(defer = true)]
enum Command {
    /// Start an empty set in the current folder
    Init(import::InitArgs),
    /// Start a set in the current folder from an existing series
    Import(import::ImportArgs),
    /// Write the patched tree
    Apply(apply::ApplyArgs),
    /// Record the inputs and the trees that they give
    Lock(lock::LockArgs),
    /// Report on the releases, the lock and unfinished work
    Status,
    /// List the patches, and which of them a selection applies
    List(list::ListArgs),
    /// Prove that every release, variant and dependency holds
    Check(check::CheckArgs),
    /// Open the patches as commits in a git work tree
    Edit(edit::EditArgs),
    /// Start a new patch in that work tree
    New(edit::NewArgs),
    /// Write the work tree's commits back as patches
    Export(edit::ExportArgs),
    /// Write a patch from a patch's older version to its present one
    Increment(edit::IncrementArgs),
    /// Generate the patch table and SWITCHES.md
    Docs(docs::DocsArgs),
    /// Move the pin of the base or a layer, merging each patch
    Rebase(rebase::RebaseArgs),
    #[command(flatten)]
    Build(build::Command),
    #[command(flatten)]
    Switches(switches::Command),
}

impl Command {
    fn run(self, app: &App) -> Result<()> {
        match self {
            Self::Init(args) => import::init(app, args),
            Self::Import(args) => import::import(app, args),
            Self::Apply(args) => apply::run(app, args),
            Self::Lock(args) => lock::run(app, &args),
            Self::Check(args) => check::run(app, args),
            Self::Edit(args) => edit::edit(app, &args),
            Self::New(args) => edit::new(app, &args),
            Self::Export(args) => edit::export(app, &args),
            Self::Increment(args) => edit::increment(app, &args),
            Self::Docs(args) => docs::run(app, &args),
            Self::Rebase(args) => rebase::run(app, args),
            Self::Status => status::run(app),
            Self::List(args) => list::run(app, &args),
            Self::Build(command) => command.run(app),
            Self::Switches(command) => command.run(app),
        }
    }
}

pub fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return usage_error(&error),
    };
    match App::new(cli.directory.as_deref(), cli.json) {
        Ok(app) => {
            let outcome = cli.command.run(&app);
            app.finish(outcome)
        }
        Err(error) => app::conclude(cli.json, None, Err(error)),
    }
}

/// `--json` promises a document even when the rest of the command line cannot be read.
fn usage_error(error: &clap::Error) -> ExitCode {
    let mut options = std::env::args_os().take_while(|argument| argument != "--");
    if !(error.use_stderr() && options.any(|argument| argument == "--json")) {
        error.exit();
    }
    let text = error.to_string();
    let (message, usage) = text.split_once("\n\n").unwrap_or((&text, ""));
    let error = Error::invalid(message.trim_start_matches("error: ")).with_detail(usage);
    app::conclude(true, None, Err(error))
}
