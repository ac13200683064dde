//! The `lf-engine` command.

mod cli;

fn main() -> std::process::ExitCode {
    cli::main()
}
