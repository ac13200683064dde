//! The matmul for many tokens, whose speed is that of the matrix units.
//!
//! Block (x, y) takes token group x and row group y. Each warp holds the sums of one row tile for all the group's
//! tokens, and unpacks its own weights in registers. The tokens pass through shared memory, a chunk to a stage. While
//! one chunk is multiplied, the next is unpacked and the one after is on its way.
//!
//! The input has as many tiles in a row as every part, and each output has room for all the input's tokens. Warps past
//! the end repeat the last one, and the input's memory reaches to the end of the last group; neither is stored.

use super::packed::{CHUNK_COLUMNS, CHUNKS, for_packed_format, tile_bytes};
use super::unpack::{Codes, Header, unpack};
use super::{Finish, MatmulArgs, Part, silu};
use crate::format::Format;
#[cfg(gpu = "sm_90")]
use crate::intrinsics::hopper::{finish_stages, multiply_stage};
use crate::intrinsics::{
    add_to, barrier, block, copy_async, f16_to_f32, f32_to_f16, init_signal, prefetch, shared, start_next, thread,
    wait_for_copy, wait_for_inputs,
};
use crate::operand::{Operand, swizzled};
use crate::tile::{Sums, TILE, side_row, sum_column, sum_side};
use crate::warp::{WARP, lane, warp};

/// A token's chunk.
const LINE_BYTES: usize = CHUNK_COLUMNS * size_of::<u16>();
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

/// A stage for each chunk of a tile, and then their signals.
pub fn shared_bytes(tokens: usize) -> usize {
    CHUNKS * (tokens * LINE_BYTES + size_of::<u64>())
}

/// The block's tokens on their way through shared memory.
struct Stages<const WARPS: usize, const TILES: usize>(Operand);

impl<const WARPS: usize, const TILES: usize> Stages<WARPS, TILES> {
    const BYTES: usize = TILES * TILE * LINE_BYTES;

    unsafe fn of(chunk: usize) -> *mut u8 {
        shared().add(chunk % CHUNKS * Self::BYTES)
    }

    unsafe fn signal(chunk: usize) -> *mut u64 {
        shared().add(CHUNKS * Self::BYTES).cast::<u64>().add(chunk % CHUNKS)
    }

    /// Starts the copy of `chunk`, counted from the start of tile `index`, if the row is that long.
    unsafe fn fill(&self, index: usize, chunk: usize) {
        if index + chunk / CHUNKS < self.0.tiles() {
            let lines = self.0.lines(index * CHUNKS + chunk, block()[0] * TILES * TILE);
            copy_async(Self::of(chunk), lines.cast(), Self::BYTES, WARPS * WARP, Self::signal(chunk));
        }
    }
}

unsafe fn wide<const WARPS: usize, const TILES: usize>(args: &MatmulArgs) {
    start_next();
    let part = args.part_of(block()[1]);
    let first_tile = (block()[1] - part.first_block as usize) * WARPS;
    let row_tile = (first_tile + warp()).min(part.weights.row_tiles() - 1);
    let stages = Stages::<WARPS, TILES>(args.input);
    (0..CHUNKS).for_each(|chunk| init_signal(Stages::<WARPS, TILES>::signal(chunk)));
    barrier();
    wait_for_inputs();
    stages.fill(0, 0);
    stages.fill(0, 1);
    let first = row_tile * args.input.tiles();
    let sums = for_packed_format!(part.weights.format, |format| multiply_row(
        format,
        part.weights.tile(format, first),
        &stages
    ));
    finish::<WARPS, TILES>(args, &part, first_tile * TILE, &sums);
}

unsafe fn multiply_row<const WARPS: usize, const TILES: usize>(
    format: Format,
    mut tile: *const u8,
    stages: &Stages<WARPS, TILES>,
) -> [Sums; TILES] {
    let tiles = stages.0.tiles() as u32;
    let mut header = Header::load(format, tile);
    let mut codes = [0, 1].map(|chunk| Codes::load(format, tile, chunk));
    let mut sums = [[0.0; 8]; TILES];
    for index in 0..tiles {
        let next = if index + 1 < tiles { tile.add(tile_bytes(format)) } else { tile };
        if lane() == 0 && index + 2 < tiles {
            prefetch(tile.add(2 * tile_bytes(format)), tile_bytes(format));
        }
        for chunk in 0..CHUNKS {
            let fragments = unpack(format, &header, &codes[chunk % 2], chunk);
            codes[chunk % 2] = Codes::load(format, if chunk + 2 < CHUNKS { tile } else { next }, (chunk + 2) % CHUNKS);
            if chunk == CHUNKS - 1 {
                header = Header::load(format, next);
            }
            wait_for_copy(Stages::<WARPS, TILES>::signal(chunk), index as usize);
            // Past this barrier every warp has finished with the stage of two chunks ago.
            barrier();
            stages.fill(index as usize, chunk + 2);
            multiply_stage(&mut sums, fragments, Stages::<WARPS, TILES>::of(chunk));
        }
        tile = next;
    }
    #[cfg(gpu = "sm_90")]
    finish_stages(&mut sums);
    sums
}

#[cfg(not(gpu = "sm_90"))]
unsafe fn multiply_stage<const TILES: usize>(sums: &mut [Sums; TILES], x: [crate::tile::Fragment; 4], y: *const u8) {
    use crate::intrinsics::{keep_order, layout, load_vector, multiply};
    use crate::tile::{Layout, word_pair};

    for step in 0..4 {
        for tile in 0..TILES {
            let word_at = |word: usize| {
                let at = swizzled(side_row(word % 2), step * TILE + 2 * word_pair(word));
                y.add(tile * TILE * LINE_BYTES + at * size_of::<u16>())
            };
            let tokens = match layout() {
                Layout::Nvidia => core::array::from_fn(|word| *word_at(word).cast()),
                Layout::Rdna4 | Layout::Rdna3 => load_vector(word_at(0)),
            };
            sums[tile] = multiply::<TILE>(x[step], tokens, sums[tile]);
            if tile % 4 == 3 {
                keep_order();
            }
        }
    }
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
        let products: [f32; BURST] = core::array::from_fn(|i| *cell(i, thread() % rows).add(burst * rows) * scale);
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
                let gates: [u16; BURST] = core::array::from_fn(|i| *gated(i));
                (0..BURST).for_each(|i| *gated(i) = f32_to_f16(f16_to_f32(gates[i]) * products[i]));
            }
        }
    }
}
