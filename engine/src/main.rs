//! The `lf-engine` command.

// These panic when the stream fails, so `streams` has others.
#![warn(clippy::print_stdout, clippy::print_stderr)]

mod cli;

fn main() -> std::process::ExitCode {
    cli::main()
}
