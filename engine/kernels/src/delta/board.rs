//! A stepwise block's shared memory: the rows of a round, and the outputs of those that the block finishes.
//!
//! Row `r` of a round is finished by slice `r % SLICES`, to which all slices send their outputs. Rounds take turns at
//! two places for these. That is enough: a slice that sends round `n + 2` has received round `n + 1` from every other,
//! so they are all done with round `n`.

use super::head::PARTS;
use crate::intrinsics::{barrier, block, shared};
#[cfg(any(gpu = "sm_90", not(on_gpu)))]
use crate::intrinsics::{cluster, init_signal, thread};

/// The rows in a round.
pub const ROWS: u32 = 8;
/// Each row has a line for each part, and this one if each key channel has a decay of its own.
pub const DECAYS: usize = PARTS;

const SIGNAL_BYTES: usize = 2 * ROWS as usize * size_of::<u64>();
const HEADER_BYTES: usize = SIGNAL_BYTES + ROWS as usize * size_of::<Gates>();

/// What a row has one of.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub struct Gates {
    /// The share of the state that it keeps, apart from its line of [`DECAYS`].
    pub decay: f32,
    pub strength: f32,
}

/// The values of two neighbouring channels.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub struct Pair(pub [f32; 2]);

pub fn shared_bytes(head_size: usize, slices: usize, per_channel: bool) -> usize {
    let lines = 2 * ROWS as usize / slices + (PARTS + usize::from(per_channel)) * ROWS as usize;
    HEADER_BYTES + lines * head_size * size_of::<f32>()
}

pub struct Board<const SIZE: usize, const SLICES: usize>;

impl<const SIZE: usize, const SLICES: usize> Board<SIZE, SLICES> {
    const PLACES: usize = 2 * ROWS as usize / SLICES;

    pub unsafe fn gates(row: u32) -> *mut Gates {
        shared().add(SIGNAL_BYTES).cast::<Gates>().add(row as usize)
    }

    pub unsafe fn line(row: u32, which: usize) -> *mut f32 {
        Self::outputs(Self::PLACES + which * ROWS as usize + row as usize)
    }

    fn place(round: u32, row: u32) -> usize {
        (row / SLICES as u32 * 2 + round % 2) as usize
    }

    unsafe fn outputs(place: usize) -> *mut f32 {
        shared().add(HEADER_BYTES).cast::<f32>().add(place * SIZE)
    }

    unsafe fn signal(place: usize) -> *mut u64 {
        shared().cast::<u64>().add(place)
    }

    /// All threads call this before anything is sent.
    pub unsafe fn open() {
        #[cfg(any(gpu = "sm_90", not(on_gpu)))]
        if SLICES > 1 {
            if thread() < Self::PLACES {
                init_signal(Self::signal(thread()));
            }
            cluster::meet();
        }
    }

    /// Gives the outputs of two channels to the slice that finishes `row`.
    pub unsafe fn send(round: u32, row: u32, channel: usize, outputs: [f32; 2]) {
        let to = Self::outputs(Self::place(round, row)).add(channel);
        #[cfg(any(gpu = "sm_90", not(on_gpu)))]
        if SLICES > 1 {
            return cluster::send(row as usize % SLICES, to, outputs, Self::signal(Self::place(round, row)));
        }
        *to.cast() = Pair(outputs);
    }

    /// All threads call this. A warp that `finishes` its `row` gets the line of that row's outputs.
    pub unsafe fn receive(round: u32, row: u32, finishes: bool) -> *const f32 {
        let place = if finishes { Self::place(round, row) } else { 0 };
        #[cfg(any(gpu = "sm_90", not(on_gpu)))]
        if SLICES > 1 {
            let bytes = if finishes { SIZE * size_of::<f32>() } else { 0 };
            cluster::receive(bytes, Self::signal(place), round as usize / 2);
            return Self::outputs(place);
        }
        barrier();
        Self::outputs(place)
    }

    pub fn slice() -> usize {
        if SLICES > 1 { block()[0] } else { 0 }
    }
}
