//! A thread's place in its warp, and reductions across it.

use crate::intrinsics::{shuffle_xor, thread, uniform};

/// Threads that run in step. RDNA runs in wave32.
pub const WARP: usize = 32;

pub fn lane() -> usize {
    thread() % WARP
}

/// The whole warp must call this together.
pub fn warp() -> usize {
    uniform((thread() / WARP) as u32) as usize
}

/// Combines `value` over each aligned group of `LANES` lanes. All of them get the result.
pub fn reduce<const LANES: usize>(mut value: f32, combine: impl Fn(f32, f32) -> f32) -> f32 {
    for bit in 0..LANES.ilog2() {
        value = combine(value, shuffle_xor(value, 1 << bit));
    }
    value
}

pub fn warp_sum(value: f32) -> f32 {
    reduce::<WARP>(value, |a, b| a + b)
}
