//! Element-wise maths in forms that the compiler vectorizes. Sums run in one fixed order on every instruction set.

use lf_kernels::math::ROUNDER;
pub use lf_kernels::math::{exp, weight};

const LANES: usize = 16;

#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

#[inline(always)]
pub fn silu(x: f32) -> f32 {
    x * sigmoid(x)
}

#[inline(always)]
pub fn softplus(x: f32) -> f32 {
    x.max(0.0) + exp(-x.abs()).ln_1p()
}

#[inline(always)]
pub fn larger(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

/// Folds `term` of each value with `join`, lane by lane and then across the lanes.
#[inline(always)]
pub fn reduce(values: &[f32], start: f32, term: impl Fn(f32) -> f32, join: impl Fn(f32, f32) -> f32) -> f32 {
    let mut lanes = [start; LANES];
    let (whole, rest) = values.as_chunks::<LANES>();
    for chunk in whole {
        for i in 0..LANES {
            lanes[i] = join(lanes[i], term(chunk[i]));
        }
    }
    // Kept in memory here, the lanes stay one vector in the loop above.
    let mut lanes = std::hint::black_box(lanes);
    for width in [8, 4, 2, 1] {
        for i in 0..width {
            lanes[i] = join(lanes[i], lanes[i + width]);
        }
    }
    rest.iter().fold(lanes[0], |all, &x| join(all, term(x)))
}

#[inline(always)]
pub fn sum_of_squares(values: &[f32]) -> f32 {
    reduce(values, 0.0, |x| x * x, |a, b| a + b)
}

#[inline(always)]
pub fn rms_norm(values: &mut [f32], gain: &[f32], epsilon: f32) {
    let scale = (sum_of_squares(values) / values.len() as f32 + epsilon).sqrt().recip();
    for (value, gain) in values.iter_mut().zip(gain) {
        *value *= scale * gain;
    }
}

/// Rounds values to whole steps within ±127, and returns those with the step. A NaN makes the step NaN.
#[inline(always)]
pub fn quantize(values: &[f32; 32]) -> ([i8; 32], f32) {
    let mut top = 0;
    for value in values {
        top = top.max(value.abs().to_bits());
    }
    let top = f32::from_bits(top);
    let inverse = if top > 1e-30 { 127.0 / top } else { 0.0 };
    let mut steps = [0; 32];
    for (step, value) in steps.iter_mut().zip(values) {
        *step = (value * inverse + ROUNDER).to_bits() as i8;
    }
    (steps, top / 127.0)
}

#[cfg(test)]
mod tests {
    #[test]
    fn exp_is_accurate_over_its_range() {
        for x in (-8700..8700).map(|i| i as f32 / 100.0) {
            let error = f64::from(super::exp(x)) / f64::from(x).exp() - 1.0;
            assert!(error.abs() < 3e-7, "exp({x}) is off by {error}");
        }
    }
}
