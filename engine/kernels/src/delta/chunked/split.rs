//! Products that come close to f32, from operands in two f16 parts. Plain f16 leaves too large an error in the outputs.

use crate::intrinsics::{f16_to_f32, multiply, pack_halves};
use crate::registers::registers;
use crate::tile::{Fragment, Sums, TILE, side_row, sum_column, sum_side};

/// The row and column of this lane's `sum`.
pub fn place(sum: usize) -> (usize, usize) {
    (side_row(sum_side(sum)), sum_column(sum))
}

/// A tile whose cells lie the given steps apart, as if a product had made it.
pub unsafe fn gather(first: *const f32, row_step: usize, column_step: usize) -> Sums {
    registers(|sum| *first.add(place(sum).0 * row_step + place(sum).1 * column_step))
}

pub unsafe fn scatter(first: *mut f32, row_step: usize, column_step: usize, sums: Sums) {
    for sum in 0..sums.len() {
        *first.add(place(sum).0 * row_step + place(sum).1 * column_step) = sums[sum];
    }
}

/// An operand, and what rounding took from it. All are made from sums, so they agree on the order of `k`.
#[derive(Clone, Copy)]
pub struct Split {
    pub high: Fragment,
    pub low: Fragment,
}

impl Split {
    pub fn new(sums: Sums) -> Self {
        let high: Fragment = registers(|word| pack_halves(sums[2 * word], sums[2 * word + 1]));
        let rest = |sum: usize| sums[sum] - f16_to_f32((high[sum / 2] >> (sum % 2 * 16)) as u16);
        Self { high, low: registers(|word| pack_halves(rest(2 * word), rest(2 * word + 1))) }
    }

    /// `sums + self × y`.
    pub fn times(self, y: Self, sums: Sums) -> Sums {
        let small = multiply::<TILE>(self.low, y.high, multiply::<TILE>(self.high, y.low, sums));
        multiply::<TILE>(self.high, y.high, small)
    }
}
