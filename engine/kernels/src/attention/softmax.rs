//! A softmax that sees a warp's scores a few tiles at a time.

use core::f32::consts::LOG2_E;

use crate::intrinsics::{any, exp2, fma, pack_halves, rsqrt};
use crate::registers::registers;
use crate::tile::{Fragment, Sums, TILE, reduce_rows, sum_column, sum_side};

/// The largest score before any position is seen. It is finite, so that differences of it are 0.
pub const NO_SCORE: f32 = -1e30;

/// The state of each side's query.
pub struct Softmax {
    /// In units of log 2.
    pub largest: [f32; 2],
    /// This lane's share of the total weight.
    totals: [f32; 2],
    /// The last position that the query may see.
    limits: [u32; 2],
    scale: f32,
}

impl Softmax {
    pub fn new(head_size: usize, limits: [u32; 2]) -> Self {
        Self { largest: [NO_SCORE; 2], totals: [0.0; 2], limits, scale: rsqrt(head_size as f32) * LOG2_E }
    }

    /// Hides the positions that lie in a query's future. The scores start at position `first`.
    pub fn mask(&self, scores: &mut [Sums], first: u32) {
        for tile in 0..scores.len() {
            for i in 0..8 {
                let visible = first + (tile * TILE + sum_column(i)) as u32 <= self.limits[sum_side(i)];
                scores[tile][i] = if visible { scores[tile][i] } else { f32::NEG_INFINITY };
            }
        }
    }

    /// Turns scores into weights. If a largest score grew, it returns what earlier results must be multiplied by.
    pub fn weigh(&mut self, scores: &mut [Sums]) -> Option<[f32; 2]> {
        let mut own = [f32::NEG_INFINITY; 2];
        for scores in &*scores {
            (0..8).for_each(|i| own[sum_side(i)] = own[sum_side(i)].max(scores[i]));
        }
        let own = [0, 1].map(|side| self.largest[side].max(own[side] * self.scale));
        let kept = any((own[0] > self.largest[0]) | (own[1] > self.largest[1])).then(|| {
            let largest = reduce_rows(own, f32::max);
            let kept = [0, 1].map(|side| exp2(self.largest[side] - largest[side]));
            self.totals = [0, 1].map(|side| self.totals[side] * kept[side]);
            self.largest = largest;
            kept
        });
        for scores in scores {
            *scores = registers(|i| exp2(fma(scores[i], self.scale, -self.largest[sum_side(i)])));
            (0..8).for_each(|i| self.totals[sum_side(i)] += scores[i]);
        }
        kept
    }

    /// Each side's total weight. The warp meets here.
    pub fn totals(&self) -> [f32; 2] {
        reduce_rows(self.totals, |a, b| a + b)
    }
}

pub fn rescale(results: &mut [Sums], kept: Option<[f32; 2]>) {
    if let Some(kept) = kept {
        for sums in results {
            *sums = registers(|i| sums[i] * kept[sum_side(i)]);
        }
    }
}

pub fn as_fragment(weights: Sums) -> Fragment {
    registers(|word| pack_halves(weights[2 * word], weights[2 * word + 1]))
}
