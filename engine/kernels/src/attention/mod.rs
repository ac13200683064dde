//! Attention over a key and value cache: [`prepare`] fills the cache, and [`attend`] reads it.

pub mod attend;
mod cache;
mod merge;
pub mod prepare;

pub use cache::Cache;

/// Consecutive rows of a batch that are consecutive positions of one sequence. Blocks pick theirs by z.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(16))]
pub struct Span {
    pub first_row: u32,
    pub rows: u32,
    pub slot: u32,
    pub position: u32,
}
