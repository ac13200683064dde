//! Who holds what in a 16×16 matrix product, `D[i][j] += Σ X[i][k]·Y[j][k]`.
//!
//! On every GPU a lane holds four words (pairs of f16) of each operand and eight sums. A lane's words have two *sides*,
//! even and odd, and each side lies in one row. Sums `2w` and `2w + 1` lie in the same row of `X` as word `w`. So a
//! result can become the next `X` without leaving its lane.

use crate::intrinsics::{layout, shuffle_xor};
use crate::warp::lane;

/// The side of a matrix tile.
pub const TILE: usize = 16;

/// How a family of GPUs spreads a tile over the lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    Nvidia,
    Rdna4,
    Rdna3,
}

/// A lane's share of an operand.
pub type Fragment = [u32; 4];
/// A lane's share of a result.
pub type Sums = [f32; 8];

/// The operand row that this lane's words of `side` lie in.
pub fn side_row(side: usize) -> usize {
    match layout() {
        Layout::Nvidia => lane() / 4 + 8 * side,
        Layout::Rdna4 | Layout::Rdna3 => lane() % TILE,
    }
}

/// Which pair of its row this lane's `word` holds.
pub fn word_pair(word: usize) -> usize {
    match layout() {
        Layout::Nvidia => lane() % 4 + 4 * (word / 2),
        Layout::Rdna4 | Layout::Rdna3 => lane() / TILE * 4 + word,
    }
}

/// The lane and word that hold `pair` of `row`.
pub fn holder(row: usize, pair: usize) -> (usize, usize) {
    match layout() {
        Layout::Nvidia => (row % 8 * 4 + pair % 4, row / 8 + pair / 4 * 2),
        Layout::Rdna4 | Layout::Rdna3 => (row + pair / 4 * TILE, pair % 4),
    }
}

/// The side whose row this lane's `sum` lies in.
pub fn sum_side(sum: usize) -> usize {
    sum / 2 % 2
}

/// The column of this lane's `sum`: a row of `Y`.
pub fn sum_column(sum: usize) -> usize {
    match layout() {
        Layout::Nvidia | Layout::Rdna4 => 2 * word_pair(sum / 2) + sum % 2,
        Layout::Rdna3 => 2 * sum + lane() / TILE,
    }
}

/// The `k` that a result's `column` becomes when sums are packed, in order, into a fragment.
pub fn column_as_k(column: usize) -> usize {
    match layout() {
        Layout::Nvidia | Layout::Rdna4 => column,
        Layout::Rdna3 => column % 2 * 8 + column / 2,
    }
}

/// Combines a value for each side over all the lanes and sides that share its row.
pub fn reduce_rows(sides: [f32; 2], combine: impl Fn(f32, f32) -> f32) -> [f32; 2] {
    let across = |value: f32, mask: usize| combine(value, shuffle_xor(value, mask));
    match layout() {
        Layout::Nvidia => sides.map(|value| across(across(value, 1), 2)),
        Layout::Rdna4 | Layout::Rdna3 => [across(combine(sides[0], sides[1]), TILE); 2],
    }
}
