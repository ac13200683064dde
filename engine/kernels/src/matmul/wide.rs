//! The matmul for many tokens, whose speed is that of the matrix units.
//!
//! Block (x, y) takes token group x and row group y. Each warp holds the sums of one row tile for all the group's
//! tokens, and unpacks its own weights in registers. The tokens pass through shared memory, a chunk to a stage. While
//! one chunk is multiplied, the next is unpacked and later ones are on their way.
//!
//! The input has as many tiles in a row as every part, and each output has room for all the input's tokens. Warps past
//! the end repeat the last one, and the input's memory reaches to the end of the last group; neither is stored.

use super::packed::{CHUNK_COLUMNS, CHUNKS, for_packed_format, tile_bytes};
use super::unpack::{Codes, Header, unpack};
use super::{Finish, MatmulArgs, Part, silu};
use crate::format::Format;
use crate::intrinsics::{
    add_to, barrier, block, copy_async, f16_to_f32, f32_to_f16, init_signal, layout, load_once, prefetch, shared,
    start_next, thread, wait_for_copy, wait_for_inputs,
};
use crate::operand::Operand;
use crate::registers::registers;
use crate::stage::{self, LINE_BYTES, swizzled};
use crate::tile::{Layout, Sums, TILE, side_row, sum_column, sum_side};
use crate::warp::{WARP, lane, warp};

/// Outputs that a thread has in flight.
const BURST: usize = 32;

kernel!(
    /// 64 rows by 64 tokens.
    WIDE_64: MatmulArgs, 128 x 3 = wide::<4, 4>
);
kernel!(
    /// 128 rows by 128 tokens.
    WIDE_128: MatmulArgs, 256 x 1 = wide::<8, 8>
);
#[cfg(any(not(on_gpu), gpu = "sm_90"))]
kernel!(
    /// 128 rows by 256 tokens, on NVIDIA only: RDNA has too little shared memory.
    WIDE_256: MatmulArgs, 256 x 1 = wide::<8, 16>
);

/// The stages in the ring. Small blocks finish a chunk sooner than the next can arrive, and need a longer one.
fn stages(layout: Layout, tokens: usize) -> usize {
    if layout == Layout::Nvidia && tokens <= 128 { 2 * CHUNKS } else { CHUNKS }
}

/// The stages, and on NVIDIA their signals.
pub fn shared_bytes(layout: Layout, tokens: usize) -> usize {
    stages(layout, tokens) * (tokens * LINE_BYTES + if layout == Layout::Nvidia { size_of::<u64>() } else { 0 })
}

/// The block's tokens on their way through shared memory. Chunks are counted from the start of the row.
struct Ring<const WARPS: usize, const TILES: usize>(Operand);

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
        if chunk < (self.0.tiles() * CHUNKS) as u32 {
            let lines = self.0.lines(chunk as usize, block()[0] * TILES * TILE);
            copy_async(self.stage(chunk), lines.cast(), Self::STAGE_BYTES, WARPS * WARP, self.signal(chunk));
        }
    }

    /// It also waits for the inputs.
    unsafe fn start(&self) {
        if thread() < self.len() as usize {
            init_signal(self.signal(thread() as u32));
        }
        barrier();
        wait_for_inputs();
        (0..self.len() - 2).for_each(|chunk| self.fill(chunk));
    }

    /// The stage of `chunk`, once it has arrived.
    unsafe fn take(&self, chunk: u32) -> *const u8 {
        wait_for_copy(self.signal(chunk), (chunk / self.len()) as usize);
        // Past this barrier every warp has finished with the stage of two chunks ago.
        barrier();
        self.fill(chunk + self.len() - 2);
        self.stage(chunk)
    }
}

unsafe fn wide<const WARPS: usize, const TILES: usize>(args: &MatmulArgs) {
    start_next();
    let part = args.part_of(block()[1]);
    let first_tile = (block()[1] - part.first_block as usize) * WARPS;
    let row_tile = (first_tile + warp()).min(part.weights.row_tiles() - 1);
    let ring = Ring::<WARPS, TILES>(args.input);
    ring.start();
    let first = row_tile * args.input.tiles();
    let sums =
        for_packed_format!(part.weights.format, |format| multiply_row(format, part.weights.tile(format, first), &ring));
    finish::<WARPS, TILES>(args, &part, first_tile * TILE, &sums);
}

unsafe fn multiply_row<const WARPS: usize, const TILES: usize>(
    format: Format,
    mut tile: *const u8,
    ring: &Ring<WARPS, TILES>,
) -> [Sums; TILES] {
    let tiles = ring.0.tiles() as u32;
    let once = |from| load_once(from);
    let mut header = Header::load(format, tile, once);
    let held = if ring.len() as usize > CHUNKS && format != Format::F16 { CHUNKS } else { 2 };
    let mut codes = Codes::first(format, tile, held);
    let mut sums = [[0.0; 8]; TILES];
    for index in 0..tiles {
        let next = if index + 1 < tiles { tile.add(tile_bytes(format)) } else { tile };
        if lane() == 0 && index + 2 < tiles {
            prefetch(tile.add(2 * tile_bytes(format)), tile_bytes(format));
        }
        let own = header;
        for chunk in 0..CHUNKS {
            let fragments = unpack(format, &own, &codes[chunk % held], chunk);
            let from = if chunk + held < CHUNKS { tile } else { next };
            codes[chunk % held] = Codes::load(format, from, (chunk + held) % CHUNKS, once);
            if chunk + held == CHUNKS {
                header = Header::load(format, next, once);
            }
            stage::start_product(&mut sums, [fragments], ring.take(index * CHUNKS as u32 + chunk as u32));
            stage::finish::<1>(&mut []);
        }
        tile = next;
    }
    stage::finish::<0>(&mut sums);
    sums
}

/// Turns the block's sums through shared memory, so that a warp writes neighbouring outputs of one token.
unsafe fn finish<const WARPS: usize, const TILES: usize>(
    args: &MatmulArgs,
    part: &Part,
    first_row: usize,
    sums: &[Sums; TILES],
) {
    let rows = WARPS * TILE;
    let cell = |token: usize, row: usize| shared().cast::<f32>().add(token * rows + (row ^ (token / 2 % 4 * 8)));
    barrier();
    let first_own = warp() * TILE;
    for i in 0..8 {
        let first = cell(sum_column(i), first_own + side_row(sum_side(i)));
        for tile in 0..TILES {
            *first.add(tile * TILE * rows) = sums[tile][i];
        }
    }
    barrier();

    // Two threads share a row, and take its bursts in turn.
    let (row, first_token) = (first_row + thread() % rows, block()[0] * TILES * TILE);
    if row >= part.weights.rows() {
        return;
    }
    let (scale, bias) = (*part.weights.row_scale(row), part.bias(row));
    let tokens = (args.input.rows() - first_token).min(TILES * TILE);
    for burst in (thread() / rows * BURST..tokens).step_by(2 * BURST) {
        let products: [f32; BURST] = registers(|i| *cell(i, thread() % rows).add(burst * rows) * scale);
        let (output, lines) =
            (part.output(first_token + burst, row), args.gated.lines(row / CHUNK_COLUMNS, first_token + burst));
        let output = |i: usize| output.add(i * part.weights.rows());
        let gated = |i: usize| lines.add(swizzled(i, row % CHUNK_COLUMNS));
        let real = || (0..BURST).filter(|&i| (i as u32) < (tokens - burst) as u32);
        match args.finish {
            Finish::Store => real().for_each(|i| *output(i) = products[i] + bias),
            Finish::Add => real().for_each(|i| add_to(output(i), products[i])),
            // A wide operand has room for the whole group.
            Finish::Gate => (0..BURST).for_each(|i| *gated(i) = f32_to_f16(silu(products[i]))),
            Finish::Up => {
                let gates: [u16; BURST] = registers(|i| *gated(i));
                (0..BURST).for_each(|i| *gated(i) = f32_to_f16(f16_to_f32(gates[i]) * products[i]));
            }
        }
    }
}
