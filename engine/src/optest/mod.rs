//! The op suite: every op against a scalar f64 reference, with one body for all devices.

mod attention;
mod delta;
mod indexer;
mod matmul;
mod reference;
mod rig;
pub mod timing;

use crate::Result;
use crate::device::Device;
pub use rig::{Rig, random_matrix};

/// Memory is only freed with its device, so the suite takes a fresh one past this many bytes.
const MEMORY_PER_DEVICE: usize = 2 << 30;

/// The cases' results are near 1 in size. A row far below that is what is left of terms that cancel, and has their error.
const SMALLEST_RMS: f64 = 1e-3;

/// Makes the device under test.
pub type Open<'a> = &'a dyn Fn() -> Result<Box<dyn Device>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Tier {
    /// Small enough for the emulator.
    Small,
    /// Adds every combination, and the shapes of real models.
    Full,
}

/// The largest error allowed in any value, as a share of its row's RMS plus its own size.
#[derive(Clone, Copy, Debug)]
pub struct Tolerance {
    /// For matmuls with quantized weights.
    pub quantized: f64,
    /// For everything else.
    pub float: f64,
}

impl Tolerance {
    /// The CPU rounds activations to eight bits for quantized weights, and keeps f32 otherwise.
    pub const CPU: Self = Self { quantized: 4e-2, float: 1e-4 };
    /// GPUs multiply in f16 and sum in f32.
    pub const GPU: Self = Self { quantized: 6e-3, float: 4e-3 };
}

/// How far a case was from the reference.
#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    /// Infinite for a value that is not finite, a stray write or a broken batch invariance.
    pub error: f64,
    pub limit: f64,
    /// The row and column of the worst value.
    pub at: (usize, usize),
}

impl Outcome {
    pub fn passed(self) -> bool {
        self.error <= self.limit
    }
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { error, limit, at: (row, column) } = self;
        write!(formatter, "error {error:.1e} (limit {limit:.1e}) at row {row}, column {column}")
    }
}

type Body = Box<dyn Fn(&mut Rig) -> Result<Outcome>>;

struct Case {
    name: String,
    body: Body,
}

impl Case {
    fn new(name: String, body: impl Fn(&mut Rig) -> Result<Outcome> + 'static) -> Self {
        let body = Box::new(body);
        Self { name, body }
    }
}

pub struct Suite<'a> {
    pub open: Open<'a>,
    pub tier: Tier,
    pub tolerance: Tolerance,
    /// Only cases whose names contain one of these run. With none, all do.
    pub filters: &'a [String],
}

impl Suite<'_> {
    /// Runs the cases, and hands each one's name and result to `report`.
    pub fn run(&self, mut report: impl FnMut(&str, Result<Outcome>) -> Result<()>) -> Result<()> {
        let cases = [matmul::cases, attention::cases, delta::cases, indexer::cases];
        let cases = cases.into_iter().flat_map(|cases| cases(self.tier));
        let mut rig = Rig::new((self.open)()?, self.tolerance);
        for (seed, case) in (0..).zip(cases) {
            if !selected(&case.name, self.filters) {
                continue;
            }
            if rig.device.memory_used() > MEMORY_PER_DEVICE {
                drop(rig);
                rig = Rig::new((self.open)()?, self.tolerance);
            }
            rig.random.seed(seed);
            report(&case.name, (case.body)(&mut rig))?;
        }
        Ok(())
    }
}

fn selected(name: &str, filters: &[String]) -> bool {
    filters.is_empty() || filters.iter().any(|filter| name.contains(filter))
}

/// The worst of many comparisons.
struct Judge(Outcome);

impl Judge {
    fn new(limit: f64) -> Self {
        Self(Outcome { error: 0.0, limit, at: (0, 0) })
    }

    fn note(&mut self, error: f64, at: (usize, usize)) {
        let error = if error.is_nan() { f64::INFINITY } else { error };
        if error > self.0.error {
            (self.0.error, self.0.at) = (error, at);
        }
    }

    fn close(&mut self, row: usize, found: &[f32], expected: &[f64]) {
        assert_eq!(found.len(), expected.len());
        let rms = reference::rms(expected).max(SMALLEST_RMS);
        for (column, (&found, expected)) in found.iter().zip(expected).enumerate() {
            let error = (f64::from(found) - expected).abs() / (rms + expected.abs());
            self.note(error, (row, column));
        }
    }

    fn all(&mut self, row: usize, mut verdicts: impl Iterator<Item = bool>) {
        if let Some(column) = verdicts.position(|good| !good) {
            self.note(f64::INFINITY, (row, column));
        }
    }

    fn identical(&mut self, row: usize, found: &[f32], expected: &[f32]) {
        assert_eq!(found.len(), expected.len());
        let pairs = found.iter().zip(expected);
        self.all(row, pairs.map(|(a, b)| a.is_finite() && a.to_bits() == b.to_bits()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_judge_fails_wrong_and_poisoned_values() {
        let passes = |found: [f32; 2]| {
            let mut judge = Judge::new(1e-3);
            judge.close(0, &found, &[1.0, -1.0]);
            judge.0.passed()
        };
        assert!(passes([1.0005, -1.0]));
        assert!(!passes([1.0, -1.01]));
        assert!(!passes([f32::NAN, -1.0]));
    }
}
