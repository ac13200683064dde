//! The Lightning Indexer: [`prepare`] stores the keys, [`scalar`] or [`matrix`] scores them, and [`select`] keeps the best.

pub mod matrix;
pub mod prepare;
pub mod scalar;
pub mod select;

use crate::Ptr;
use crate::attention::Span;

pub const HEADS: usize = 64;
pub const HEAD_SIZE: usize = 128;
/// The values of one token's queries.
pub const WIDTH: usize = HEADS * HEAD_SIZE;

/// The most keys that a kernel reads at once. A slot has a multiple of it, so that none reads past the end.
const RUN: usize = 64;

/// The cache: slot after slot, each with a row of f16 for every position.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Keys {
    values: Ptr<u16>,
    slot_values: u64,
}

impl Keys {
    pub fn new(address: u64, positions: usize) -> Self {
        Self { values: Ptr::new(address), slot_values: (Self::slot_bytes(positions) / size_of::<u16>()) as u64 }
    }

    pub fn slot_bytes(positions: usize) -> usize {
        positions.next_multiple_of(RUN) * HEAD_SIZE * size_of::<u16>()
    }

    unsafe fn at(self, slot: u32, position: u32) -> *mut u16 {
        self.values.at(slot as usize * self.slot_values as usize + position as usize * HEAD_SIZE)
    }
}

/// Block (x, y, z) scores the x-th `tokens` rows of span z, and takes every `splits`-th run of keys from the y-th on.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ScoreArgs {
    pub spans: Ptr<Span>,
    pub keys: Keys,
    pub queries: Ptr<f32>,
    /// What [`prepare`] made of the queries, for [`matrix`].
    pub stages: Ptr<u8>,
    pub weights: Ptr<f32>,
    pub scores: Ptr<f32>,
    /// Of a row of scores.
    pub width: u32,
    pub tokens: u32,
    pub splits: u32,
    /// [`HEAD_SIZE`], where the compiler cannot see it and unroll the loop over it.
    pub head_size: u32,
}

/// Twice the ReLU, exactly. An addition runs at twice the rate of a maximum, and lets a NaN through.
fn twice_relu(value: f32) -> f32 {
    value + value.abs()
}
