//! Matrix products of packed weights and f16 activations, on the matrix units, with f32 sums.

pub mod narrow;
mod output;
pub mod pack;
mod packed;
mod ring;
mod unpack;
pub mod wide;

pub use packed::{CHUNK_COLUMNS, Packed, TILE_COLUMNS};
pub(crate) use unpack::signed_bytes;

use crate::Ptr;
use crate::format::Format;
use crate::intrinsics::{add_to, sigmoid};
use crate::operand::Operand;

/// The most matrices that one launch takes.
pub const PARTS: usize = 3;

/// Products of up to [`PARTS`] matrices with one input.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct MatmulArgs {
    pub input: Operand,
    pub parts: [Part; PARTS],
    /// Where [`Finish::Gate`] and [`Finish::Up`] write.
    pub gated: Operand,
    pub finish: Finish,
    /// Warps in a block of the narrow kernel.
    pub warps: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Part {
    pub weights: Packed,
    /// May be null.
    pub bias: Ptr<f32>,
    /// A row of `weights.rows` values for each token.
    pub output: Ptr<f32>,
    /// The first block, along y, that works on this part. An unused part's lies past the grid.
    pub first_block: u64,
}

/// What becomes of a product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Finish {
    /// `output = product + bias`.
    Store,
    /// `output += product`.
    Add,
    /// `gated = silu(product)`. The narrow kernel also multiplies that by the second part's product.
    Gate,
    /// `gated *= product`, in the wide kernel.
    Up,
}

impl MatmulArgs {
    /// Finishes one product of a narrow launch. `up` gives the second part's, for [`Finish::Gate`].
    unsafe fn store(&self, part: &Part, token: usize, row: usize, product: f32, up: impl Fn() -> f32) {
        match self.finish {
            Finish::Store => *part.output(token, row) = product,
            Finish::Add => add_to(part.output(token, row), product),
            Finish::Gate | Finish::Up => self.gated.store(token, row, silu(product) * up()),
        }
    }

    pub fn formats(&self) -> [Format; PARTS] {
        self.parts.map(|part| part.weights.format)
    }

    /// The part that `block` works on.
    fn part_of(&self, block: usize) -> Part {
        let [first, second, third] = self.parts;
        match block as u64 {
            block if block >= third.first_block => third,
            block if block >= second.first_block => second,
            _ => first,
        }
    }
}

impl Part {
    /// The bias of `row`, which may lie in the padding.
    unsafe fn bias(&self, row: usize) -> f32 {
        if self.bias.is_null() || row >= self.weights.rows() { 0.0 } else { *self.bias.at(row) }
    }

    unsafe fn output(&self, token: usize, row: usize) -> *mut f32 {
        self.output.at(token * self.weights.rows() + row)
    }
}

fn silu(value: f32) -> f32 {
    value * sigmoid(value)
}
