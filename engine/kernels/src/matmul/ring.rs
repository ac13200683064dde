//! The ring of stages through which a block of the wide matmul gets its tokens.

use super::packed::CHUNKS;
use crate::intrinsics::{
    barrier, block, copy_async, init_signal, layout, shared, thread, wait_for_copy, wait_for_inputs,
};
use crate::operand::Operand;
use crate::stage::LINE_BYTES;
use crate::tile::{Layout, TILE};
use crate::warp::WARP;

/// The stages in the ring. Small blocks finish a chunk sooner than the next can arrive, and need a longer one.
fn stages(layout: Layout, tokens: usize) -> usize {
    if layout == Layout::Nvidia && tokens <= 128 { 2 * CHUNKS } else { CHUNKS }
}

/// The stages, and on NVIDIA their signals.
pub fn shared_bytes(layout: Layout, tokens: usize) -> usize {
    stages(layout, tokens) * (tokens * LINE_BYTES + if layout == Layout::Nvidia { size_of::<u64>() } else { 0 })
}

/// The block's tokens on their way through shared memory. Chunks are counted from the start of the row.
pub struct Ring<const WARPS: usize, const TILES: usize> {
    pub input: Operand,
    pub chunks: u32,
}

impl<const WARPS: usize, const TILES: usize> Ring<WARPS, TILES> {
    const STAGE_BYTES: usize = TILES * TILE * LINE_BYTES;

    fn len(&self) -> u32 {
        stages(layout(), TILES * TILE) as u32
    }

    unsafe fn stage(&self, chunk: u32) -> *mut u8 {
        shared().add((chunk % self.len()) as usize * Self::STAGE_BYTES)
    }

    fn signal(&self, chunk: u32) -> *mut u64 {
        shared()
            .wrapping_add(self.len() as usize * Self::STAGE_BYTES)
            .cast::<u64>()
            .wrapping_add((chunk % self.len()) as usize)
    }

    unsafe fn fill(&self, chunk: u32) {
        if chunk < self.chunks {
            let lines = self.input.lines(chunk as usize, block()[0] * TILES * TILE);
            copy_async(self.stage(chunk), lines.cast(), Self::STAGE_BYTES, WARPS * WARP, self.signal(chunk));
        }
    }

    /// It also waits for the inputs.
    pub unsafe fn start(&self) {
        if thread() < self.len() as usize {
            init_signal(self.signal(thread() as u32));
        }
        barrier();
        wait_for_inputs();
        (0..self.len() - 2).for_each(|chunk| self.fill(chunk));
    }

    /// The stage of `chunk`, once it has arrived.
    pub unsafe fn take(&self, chunk: u32) -> *const u8 {
        wait_for_copy(self.signal(chunk), (chunk / self.len()) as usize);
        // Past this barrier every warp has finished with the stage of two chunks ago.
        barrier();
        self.fill(chunk + self.len() - 2);
        self.stage(chunk)
    }
}
