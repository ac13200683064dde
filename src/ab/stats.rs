//! Whether B differs from A, from paired rounds.

use std::f64::consts::FRAC_PI_2;

use serde::Serialize;

/// B against A, as fractions: 0.05 is 5% faster.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Estimate {
    pub change: f64,
    pub low: f64,
    pub high: f64,
}

impl Estimate {
    /// A t interval on the log of each round's ratio. Drift cancels within a round, and noise in
    /// timings is proportional, which the log evens out. Needs two rounds.
    pub fn new(a: &[f64], b: &[f64], confidence: f64) -> Self {
        let logs: Vec<f64> = a.iter().zip(b).map(|(a, b)| (b / a).ln()).collect();
        let count = logs.len() as f64;
        let mean = logs.iter().sum::<f64>() / count;
        let variance = logs.iter().map(|log| (log - mean).powi(2)).sum::<f64>() / (count - 1.0);
        let margin = critical_t(confidence, logs.len() - 1) * (variance / count).sqrt();
        Self {
            change: mean.exp_m1(),
            low: (mean - margin).exp_m1(),
            high: (mean + margin).exp_m1(),
        }
    }
}

pub fn geometric_mean(samples: &[f64]) -> f64 {
    (samples.iter().map(|sample| sample.ln()).sum::<f64>() / samples.len() as f64).exp()
}

/// The t for which Student's distribution has the mass `confidence` between −t and t.
pub fn critical_t(confidence: f64, freedom: usize) -> f64 {
    let (mut low, mut high) = (0.0, FRAC_PI_2);
    for _ in 0..f64::MANTISSA_DIGITS {
        let angle = f64::midpoint(low, high);
        *(if mass(angle, freedom) < confidence {
            &mut low
        } else {
            &mut high
        }) = angle;
    }
    (freedom as f64).sqrt() * high.tan()
}

/// With t = √freedom · tan θ the density is proportional to cos^(freedom − 1) θ, whose integral
/// reduces by two powers at a time.
fn mass(angle: f64, freedom: usize) -> f64 {
    let (sin, cos) = angle.sin_cos();
    let odd = freedom % 2 == 1;
    let (mut mass, mut term) = if odd {
        (angle / FRAC_PI_2, sin * cos / FRAC_PI_2)
    } else {
        (0.0, sin)
    };
    for power in (usize::from(odd) + 2..=freedom).step_by(2) {
        mass += term;
        term *= cos * cos * (power - 1) as f64 / power as f64;
    }
    mass
}
