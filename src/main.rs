//! The `lfpatch` command.

mod cli;

/// A run is short and touches most of its memory once, so page faults are much of its time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main()
}
