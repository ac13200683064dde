//! What the three kernels hand on in the scratch memory: for each chunk, a record for each key head, and then one for
//! each half of each value head. The scan copies records into shared memory as they are.

use super::{CHUNK, DeltaArgs, SIZE, TILES, first_chunk};
use crate::intrinsics::{layout, load_vector, store_vector};
use crate::memory::VECTOR_BYTES;
use crate::tile::{Fragment, Layout};
use crate::warp::{WARP, lane};

/// The operands in a key head's record. Each is a fragment for each tile of channels.
#[derive(Clone, Copy)]
pub enum Keyed {
    QueriesHigh,
    QueriesLow,
    /// Their low part makes little difference to what the state recalls.
    Keys,
    /// The keys with a row for each channel.
    TurnedHigh,
    TurnedLow,
}

pub const KEY_BYTES: usize = 5 * TILES * WARP * VECTOR_BYTES;

/// Value channels in a half.
pub const HALF: usize = SIZE / 2;
/// A half's record has a line of f32 for each row. It starts with the values, which the scan replaces with the outputs.
pub const READ: usize = HALF;
pub const WRITE: usize = READ + CHUNK;
pub const GAMMA: usize = WRITE + CHUNK;
/// Padded to spread the lines over the banks, and so that a warp copies a record in whole vectors.
pub const LINE: usize = GAMMA + 8;
pub const HALF_BYTES: usize = CHUNK * LINE * size_of::<f32>();

pub fn chunk_bytes(args: &DeltaArgs) -> usize {
    args.key_heads as usize * KEY_BYTES + args.value_heads as usize * 2 * HALF_BYTES
}

impl Keyed {
    /// This lane's fragment of `tile` in a key head's record.
    unsafe fn at(self, record: *mut u8, tile: usize) -> *mut u8 {
        record.add(((self as usize * TILES + tile) * WARP + lane()) * VECTOR_BYTES)
    }

    pub unsafe fn store(self, record: *mut u8, tile: usize, fragment: Fragment) {
        store_vector(self.at(record, tile), by_side(fragment));
    }

    pub unsafe fn load(self, record: *mut u8, tile: usize) -> Fragment {
        by_side(load_vector(self.at(record, tile)))
    }
}

/// NVIDIA wants each side of a second operand in neighbouring registers. This is its own inverse.
fn by_side([a, b, c, d]: Fragment) -> Fragment {
    if layout() == Layout::Nvidia { [a, c, b, d] } else { [a, b, c, d] }
}

/// The records of one chunk.
#[derive(Clone, Copy)]
pub struct Records {
    keys: *mut u8,
    halves: *mut u8,
}

impl Records {
    pub unsafe fn new(args: &DeltaArgs, first_row: u32, span: usize, chunk: usize) -> Self {
        let chunk = first_chunk(first_row as usize, span) + chunk;
        let keys = args.scratch.at(0).cast::<u8>().add(chunk * chunk_bytes(args));
        Self { keys, halves: keys.add(args.key_heads as usize * KEY_BYTES) }
    }

    pub unsafe fn keys(self, key_head: usize) -> *mut u8 {
        self.keys.add(key_head * KEY_BYTES)
    }

    pub unsafe fn half(self, head: usize, half: usize) -> *mut f32 {
        self.halves.add((2 * head + half) * HALF_BYTES).cast()
    }

    /// A value, or an output.
    pub unsafe fn value(self, head: usize, row: usize, channel: usize) -> *mut f32 {
        self.half(head, channel / HALF).add(row * LINE + channel % HALF)
    }
}
