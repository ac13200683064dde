//! The op suite's small tier, on the CPU.

use lf_engine::device::cpu::{self, Isa};
use lf_engine::optest::{Open, Suite, Tier, Tolerance};

/// Runs a tier of the op suite, and fails with the list of failed cases.
pub fn passes(open: Open, tier: Tier, tolerance: Tolerance) {
    let (mut count, mut failures) = (0, Vec::new());
    let suite = Suite { open, tier, tolerance, filters: &[] };
    let finished = suite.run(|name, result| {
        count += 1;
        match result {
            Ok(outcome) if outcome.passed() => {}
            Ok(outcome) => failures.push(format!("{name}: {outcome}")),
            Err(error) => failures.push(format!("{name}: {error}")),
        }
        Ok(())
    });
    finished.unwrap();
    assert!(count > 0 && failures.is_empty(), "of {count} cases, these failed:\n{}", failures.join("\n"));
}

#[test]
fn every_instruction_set_matches_the_reference() {
    for isa in Isa::available() {
        println!("{}", isa.name());
        passes(&|| cpu::open_with(isa, Some(3)), Tier::Small, Tolerance::CPU);
    }
}
