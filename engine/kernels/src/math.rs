//! Maths from IEEE's basic operations alone, which gives the same bits on every processor and with every C library.

/// Added to a small number, this leaves it rounded to an integer in the low bits of the sum.
pub const ROUNDER: f32 = 12_582_912.0;

/// `e^x` within 3e-7, with `x` held to ±87.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    let x = x.clamp(-87.0, 87.0);
    let shifted = x * core::f32::consts::LOG2_E + ROUNDER;
    let power = shifted - ROUNDER;
    // ln 2 in two parts, the first exact in a product with `power`.
    let r = x - power * 0.693_359_4 + power * 2.121_944_4e-4;
    let tail = 1.0 / 6.0 + r * (1.0 / 24.0 + r * (1.0 / 120.0 + r * (1.0 / 720.0)));
    let series = 1.0 + r * (1.0 + r * (0.5 + r * tail));
    series * f32::from_bits(shifted.to_bits().wrapping_add(127) << 23)
}

/// A softmax weight, from a score's distance to the top one. Far below it the weight is zero, which keeps products
/// clear of slow denormals.
#[inline(always)]
pub fn weight(distance: f32) -> f32 {
    let weight = exp(distance);
    if distance < -60.0 { 0.0 } else { weight }
}

/// No penalty makes a smaller logit infinite.
pub const LOGIT_LIMIT: f32 = 1e30;

/// The logit of a token that has come before: worse by a factor, and then by `loss`.
#[inline(always)]
pub fn penalize(logit: f32, factor: f32, loss: f32) -> f32 {
    (if logit > 0.0 { logit / factor } else { logit * factor }) - loss
}
