//! A thread's share of a head's state: two value channels, by the key channels of one lane in a group.

use super::board::Board;
use super::head::Four;
use crate::intrinsics::{fma, thread};
use crate::memory::{load_floats, store_floats};
use crate::registers::registers;

/// Small heads use only the first few.
const MOST_VECTORS: usize = 4;
pub const COLUMNS: usize = 2;

/// A lane's key channels.
pub type Keyed = [Four; MOST_VECTORS];

/// The lanes in a group.
pub const fn lanes(head_size: usize) -> usize {
    if head_size > 64 { 8 } else { 4 }
}

#[derive(Clone, Copy, Default)]
pub struct Share<const SIZE: usize, const SLICES: usize>([Keyed; COLUMNS]);

impl<const SIZE: usize, const SLICES: usize> Share<SIZE, SLICES> {
    pub const LANES: usize = lanes(SIZE);
    const VECTORS: usize = SIZE / Self::LANES / 4;

    /// The first of this thread's.
    pub fn value_channel() -> usize {
        Board::<SIZE, SLICES>::slice() * (SIZE / SLICES) + thread() / Self::LANES * COLUMNS
    }

    fn key_channel(vector: usize) -> usize {
        (vector * Self::LANES + thread() % Self::LANES) * 4
    }

    fn offset(column: usize, vector: usize) -> usize {
        (Self::value_channel() + column) * SIZE + Self::key_channel(vector)
    }

    fn vectors(vector: impl Fn(usize) -> Four) -> Keyed {
        registers(|index| if index < Self::VECTORS { vector(index) } else { [0.0; 4] })
    }

    /// This lane's channels of a line.
    pub unsafe fn keyed(line: *const f32) -> Keyed {
        Self::vectors(|vector| load_floats(line.add(Self::key_channel(vector))))
    }

    pub unsafe fn load(plane: *const f32) -> Self {
        Self(registers(|column| Self::vectors(|vector| load_floats(plane.add(Self::offset(column, vector))))))
    }

    pub unsafe fn store(self, plane: *mut f32) {
        for column in 0..COLUMNS {
            for vector in 0..Self::VECTORS {
                store_floats(plane.add(Self::offset(column, vector)), self.0[column][vector]);
            }
        }
    }

    /// This lane's part of a dot product, in two chains.
    pub fn dot(a: Keyed, b: Keyed) -> f32 {
        let mut sums: [f32; 2] = registers(|i| a[0][i] * b[0][i]);
        for i in 2..4 * Self::VECTORS {
            sums[i % 2] = fma(a[i / 4][i % 4], b[i / 4][i % 4], sums[i % 2]);
        }
        sums[0] + sums[1]
    }

    /// This lane's part of the state's product with a vector over the key channels.
    pub fn times(self, keyed: Keyed) -> [f32; COLUMNS] {
        registers(|column| Self::dot(self.0[column], keyed))
    }

    /// With a decay for each key channel.
    pub fn faded(self, decays: Keyed) -> Self {
        self.map(|cell, _, vector, i| cell * decays[vector][i])
    }

    pub fn updated(self, decay: f32, key: Keyed, changes: [f32; COLUMNS]) -> Self {
        self.map(|cell, column, vector, i| fma(key[vector][i], changes[column], cell * decay))
    }

    fn map(self, new: impl Fn(f32, usize, usize, usize) -> f32) -> Self {
        Self(registers(|column| {
            Self::vectors(|vector| registers(|i| new(self.0[column][vector][i], column, vector, i)))
        }))
    }
}
