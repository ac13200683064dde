//! Joins the results that several warps, or blocks, have for the same query over different positions.

use super::softmax::NO_SCORE;
use crate::intrinsics::{exp2, fma};
use crate::memory::{load_floats, store_floats};
use crate::registers::registers;

/// In memory a result is its dimensions, then its largest score and its total weight, padded to a vector.
pub const TRAILER: usize = 4;

/// Four dimensions of a query's result, not yet divided by `total`.
#[derive(Clone, Copy)]
pub struct Partial {
    pub largest: f32,
    pub total: f32,
    pub values: [f32; 4],
}

impl Partial {
    /// Joins `count` results of `width` dimensions that lie `stride` floats apart, loading `BURST` at a time.
    /// A result that saw no position changes no bit.
    pub unsafe fn merge<const BURST: usize>(
        first: *const f32,
        width: usize,
        stride: usize,
        count: u32,
        dimension: usize,
    ) -> Self {
        let mut merged = Self { largest: NO_SCORE, total: 0.0, values: [0.0; 4] };
        for burst in 0..count.div_ceil(BURST as u32) {
            let index = |i: usize| burst * BURST as u32 + i as u32;
            let parts: [Self; BURST] = registers(|i| {
                let from = first.add(index(i).min(count - 1) as usize * stride);
                let [largest, total, ..] = load_floats(from.add(width));
                Self { largest, total, values: load_floats(from.add(dimension)) }
            });
            let largest = parts.iter().fold(merged.largest, |largest, part| largest.max(part.largest));
            let kept = exp2(merged.largest - largest);
            merged = Self { largest, total: merged.total * kept, values: merged.values.map(|value| value * kept) };
            for i in 0..BURST {
                let weight = if index(i) < count { exp2(parts[i].largest - largest) } else { 0.0 };
                merged.total = fma(weight, parts[i].total, merged.total);
                merged.values = registers(|j| fma(weight, parts[i].values[j], merged.values[j]));
            }
        }
        merged
    }

    pub unsafe fn store(self, to: *mut f32, width: usize, dimension: usize) {
        store_floats(to.add(dimension), self.values);
        if dimension == 0 {
            store_floats(to.add(width), [self.largest, self.total, 0.0, 0.0]);
        }
    }
}
