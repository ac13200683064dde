//! Kernels as an image holds them, and the rules that say what each must contain.

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::Command;

use lf_kernels::Entry;

/// Modules under `matmul` and `attention` whose kernels only move data.
const DATA_MOVERS: [&str; 3] = ["merge", "pack", "prepare"];

pub struct Kernel {
    pub target: &'static str,
    /// The host's declaration.
    pub entry: &'static Entry,
    /// What the image says about the kernel, under the vendor's own keys.
    pub properties: HashMap<String, String>,
    pub instructions: Vec<String>,
}

impl Kernel {
    pub fn new(target: &'static str, symbol: &str) -> Self {
        let entry = Entry::all().find(|entry| entry.symbol == symbol);
        let entry = entry.unwrap_or_else(|| panic!("{target} has {symbol}, which the host does not declare"));
        Self { target, entry, properties: HashMap::new(), instructions: Vec::new() }
    }

    pub fn is_under(&self, module: &str) -> bool {
        self.entry.module.split("::").any(|part| part == module)
    }

    pub fn multiplies(&self) -> bool {
        (self.is_under("matmul") || self.is_under("attention")) && !DATA_MOVERS.iter().any(|name| self.is_under(name))
    }

    pub fn is_barrier_probe(&self) -> bool {
        self.entry.symbol == lf_kernels::probe::BARRIER_PROBE.entry.symbol
    }

    /// How many instructions start with one of `prefixes`.
    pub fn count(&self, prefixes: &[&str]) -> usize {
        self.instructions.iter().filter(|line| prefixes.iter().any(|prefix| line.starts_with(prefix))).count()
    }

    pub fn has_one_of(&self, prefixes: &[&str]) -> Option<String> {
        (self.count(prefixes) == 0).then(|| format!("has no {}", prefixes.join(" or ")))
    }

    pub fn has_exactly(&self, wanted: usize, prefix: &str) -> Option<String> {
        let count = self.count(&[prefix]);
        (count != wanted).then(|| format!("has {count} of {prefix}, not {wanted}"))
    }

    pub fn states(&self, key: &str, wanted: impl ToString) -> Option<String> {
        let (found, wanted) = (self.properties.get(key).map_or("missing", String::as_str), wanted.to_string());
        (found != wanted).then(|| format!("{key} is {found}, not {wanted}"))
    }
}

/// Fails with all the faults that `inspect` finds, or if there is no kernel to inspect.
#[track_caller]
pub fn check<'a, Faults: IntoIterator<Item = Option<String>>>(
    kernels: impl IntoIterator<Item = &'a Kernel>,
    inspect: impl Fn(&Kernel) -> Faults,
) {
    let (mut count, mut report) = (0, String::new());
    for kernel in kernels {
        count += 1;
        let faults: Vec<_> = inspect(kernel).into_iter().flatten().collect();
        if !faults.is_empty() {
            report += &format!("\n{} {}: {}", kernel.target, kernel.entry.symbol, faults.join("; "));
        }
    }
    assert!(count > 0, "no kernel is of this kind");
    assert!(report.is_empty(), "of {count} kernels, these failed:{report}");
}

/// Runs a tool to its end, and returns what it printed.
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The compiler that built the tests.
pub fn rustc() -> Command {
    Command::new(PathBuf::from(env!("CARGO")).with_file_name("rustc"))
}

pub fn scratch(name: &str) -> PathBuf {
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR"));
    std::fs::create_dir_all(&folder).unwrap();
    folder.join(name)
}
