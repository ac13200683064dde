//! The recurrence on the matrix units, 16 rows at a time, for heads of 128 with one decay each.
//!
//! With `S` the state before a chunk, and `γ[t]` the product of the decays up to its row `t`:
//!
//! ```text
//! e[t] = v[t] − γ[t] · Sᵀk[t]                     what S fails to recall
//! o[t] = γ[t] · Sᵀq[t] + Σₛ READ[t][s] · e[s]
//! S    ← γ[15] · S + Σₜ k[t] · (Σₛ WRITE[t][s] · e[s])ᵀ
//! ```
//!
//! `READ` and `WRITE` do not depend on `S`. So [`prepare`] makes them for all chunks at once, [`scan`] carries the state
//! through the chunks, and [`finish`] normalizes and gates. The last chunk is padded with rows that change nothing.

pub mod finish;
pub mod prepare;
mod record;
pub mod scan;
mod split;

use super::DeltaArgs;
use crate::tile::TILE;
use crate::warp::WARP;

pub use record::chunk_bytes;

/// Rows in a chunk.
pub const CHUNK: usize = TILE;
const SIZE: usize = 128;
/// Tiles along a head.
const TILES: usize = SIZE / TILE;
const WARPS: usize = 4;
pub const THREADS: usize = WARPS * WARP;
/// The most value heads that may share a key head.
const MAX_SHARERS: usize = THREADS / CHUNK;
/// Fewer rows are faster stepwise.
const LEAST_ROWS: u32 = 30;

type Head<'a> = super::head::Head<'a, SIZE>;

/// How many of a span's first rows go in chunks. Those that write to the rings are left to the stepwise kernel.
pub fn rows(args: &DeltaArgs, head_size: usize, span_rows: u32) -> u32 {
    let fits = head_size == SIZE && args.per_channel == 0 && args.value_heads <= args.key_heads * MAX_SHARERS as u32;
    if fits && span_rows >= args.rings.history + LEAST_ROWS { span_rows - args.rings.history } else { 0 }
}

/// Where a span's chunks start in the scratch memory. No two spans overlap there.
pub fn first_chunk(first_row: usize, span: usize) -> usize {
    first_row / CHUNK + span
}
