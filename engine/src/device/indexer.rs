//! The Lightning Indexer, which chooses the positions that sparse attention looks at.

pub use lf_kernels::indexer::select::MOST_PICKS;
pub use lf_kernels::indexer::{HEAD_SIZE, HEADS, WIDTH};

use super::Floats;

/// Positions are given back as floats, which count exactly this far.
pub const MOST_POSITIONS: usize = 1 << f32::MANTISSA_DIGITS;

/// One layer's indexer keys: [`HEAD_SIZE`] values in f16 for each position of each slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IndexCache {
    pub(super) id: usize,
    pub slots: usize,
    pub positions: usize,
}

/// Stores the keys of all the batch's spans, and then scores the cache for each row. Keys and queries come already
/// normalized and rotated.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Index {
    /// [`HEAD_SIZE`] wide.
    pub keys: Floats,
    pub cache: IndexCache,
    /// Rows that will keep every position need none.
    pub scoring: Option<Scoring>,
}

/// `scores[s] = Σₕ weights[h] · max(0, queries[h] · key[s])` for each row, and each `s` up to the row's own position. Later
/// scores stay as they were. Constant factors, such as `1 / sqrt(HEAD_SIZE)`, belong in the weights.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scoring {
    /// [`WIDTH`] wide: [`HEADS`] heads, one after another.
    pub queries: Floats,
    /// [`HEADS`] wide.
    pub weights: Floats,
    /// As wide as the cache has positions.
    pub scores: Floats,
}

/// Fills each row of `picks` with the positions of the row's highest scores, among those up to its own position.
///
/// They are in ascending order, followed by −1 where there are too few. Of equal scores the earlier wins, and a NaN is
/// lower than any number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TopK {
    pub scores: Floats,
    /// Its width is the k, up to [`MOST_PICKS`].
    pub picks: Floats,
}
