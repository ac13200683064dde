//! The command line. Each command is one file: its arguments, and a function that runs it.

mod bench;
mod dashes;
mod device;
mod generate;
mod model;
mod perplexity;
mod run;
mod serve;
mod switches;
mod test_ops;

use std::io::ErrorKind;
use std::path::Path;
use std::process::ExitCode;

use clap::builder::RangedU64ValueParser;
use clap::{CommandFactory, Parser};
use lf_engine::{Error, Result, note};

#[derive(Parser)]
#[command(version, about, mut_subcommands = |command| command.allow_negative_numbers(true))]
enum Command {
    /// Answer a prompt, or chat
    Run(run::Args),
    /// Serve an OpenAI-compatible API
    Serve(serve::Args),
    /// Score a text, or compare with saved logits
    Perplexity(perplexity::Args),
    /// Time prompt processing and generation
    Bench(bench::Args),
    /// Check each op against a reference, or time it
    TestOps(test_ops::Args),
    /// List the switches, with their values
    Switches(device::DeviceArgs),
}

pub fn main() -> ExitCode {
    let words = dashes::double(Command::command(), std::env::args_os().collect());
    let command = Command::parse_from(words.unwrap_or_else(|error| error.exit()));
    match run(command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(Error::Output(error)) if error.kind() == ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(error) => {
            note!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<()> {
    lf_engine::switches::load()?;
    match command {
        Command::Run(args) => run::run(&args),
        Command::Serve(args) => serve::run(&args),
        Command::Perplexity(args) => perplexity::run(&args),
        Command::Bench(args) => bench::run(&args),
        Command::TestOps(args) => test_ops::run(&args),
        Command::Switches(device) => switches::run(&device),
    }
}

/// The largest count that an option takes. Sums and products of a few cannot overflow.
const MAX_COUNT: u64 = 1 << 24;

fn count() -> RangedU64ValueParser<usize> {
    (0..=MAX_COUNT).into()
}

fn positive() -> RangedU64ValueParser<usize> {
    (1..=MAX_COUNT).into()
}

/// A text file, without the byte-order mark, carriage returns and last line break that editors add.
fn read_text(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path).map_err(|error| Error::file(path, error))?;
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    Ok(text.strip_suffix('\n').unwrap_or(&text).into())
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Output {
    /// A Markdown table
    Md,
    Json,
}
