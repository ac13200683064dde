//! Comparing the speed of two switch settings or two builds.

mod chart;
mod report;
mod sample;
pub mod stats;

use serde::Serialize;

use crate::{Error, Result};
pub use report::{Report, Subject};
pub use sample::{Sample, Test};
use stats::{Estimate, geometric_mean};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    A,
    B,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Plan {
    /// Rounds that run first and do not count.
    pub warm_up: usize,
    pub rounds: usize,
    /// The chance that two equal sides show no difference in any test.
    pub confidence: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    #[serde(flatten)]
    pub test: Test,
    /// Geometric means.
    pub a: f64,
    pub b: f64,
    #[serde(flatten)]
    pub estimate: Estimate,
    pub verdict: Verdict,
    /// Each side's speed in each round.
    pub samples: [Vec<f64>; 2],
}

/// B against A.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Faster,
    Slower,
    #[serde(rename = "no difference")]
    NoDifference,
}

impl Plan {
    pub fn validate(&self) -> Result<()> {
        if self.rounds < 2 {
            return Err(Error::invalid(
                "it takes at least 2 rounds to tell a change from noise",
            ));
        }
        if !(0.5..1.0).contains(&self.confidence) {
            return Err(Error::invalid(
                "the confidence must be at least 0.5 and below 1, such as 0.95",
            ));
        }
        Ok(())
    }

    /// Each round measures both sides, and they take turns to go first, so that neither drift nor
    /// a warm cache favours one.
    pub fn run(&self, mut measure: impl FnMut(Side) -> Result<Sample>) -> Result<Vec<Comparison>> {
        self.validate()?;
        let mut samples = [Vec::new(), Vec::new()];
        for round in 0..self.warm_up + self.rounds {
            for side in if round % 2 == 0 {
                [Side::A, Side::B]
            } else {
                [Side::B, Side::A]
            } {
                samples[side as usize].push(measure(side)?);
                same_tests(
                    &samples[0][0],
                    samples[side as usize].last().expect("it was just added"),
                )?;
            }
        }
        let tests = &samples[0][0].speeds;
        // Bonferroni's correction: the tests share the allowed chance of a false alarm.
        let confidence = 1.0 - (1.0 - self.confidence) / tests.len() as f64;
        let compare = |(index, (test, _)): (usize, &(Test, f64))| {
            let [a, b] = samples.each_ref().map(|side| {
                side[self.warm_up..]
                    .iter()
                    .map(|sample| sample.speeds[index].1)
                    .collect::<Vec<_>>()
            });
            let estimate = Estimate::new(&a, &b, confidence);
            let verdict = match estimate {
                Estimate { low, .. } if low > 0.0 => Verdict::Faster,
                Estimate { high, .. } if high < 0.0 => Verdict::Slower,
                _ => Verdict::NoDifference,
            };
            Comparison {
                test: test.clone(),
                a: geometric_mean(&a),
                b: geometric_mean(&b),
                estimate,
                verdict,
                samples: [a, b],
            }
        };
        Ok(tests.iter().enumerate().map(compare).collect())
    }
}

fn same_tests(first: &Sample, later: &Sample) -> Result<()> {
    let [first, later] = [first, later].map(|sample| {
        sample
            .speeds
            .iter()
            .map(|(test, _)| &*test.name)
            .collect::<Vec<_>>()
            .join(", ")
    });
    if first == later {
        Ok(())
    } else {
        Err(Error::failed(format!(
            "one run reported {first}, and another {later}"
        )))
    }
}
