//! The matmul for few tokens, whose speed is that of reading the weights.
//!
//! Block (x, y) makes 16 outputs, row tile y, for the 16 tokens from 16x on. Its warps share the row's tiles, and
//! add up their sums through shared memory; with [`Finish::Gate`], half of them take the second part's row. The order
//! of a token's additions depends on the matrix alone, so its result is the same in any batch.
//!
//! Weights are prefetched before the wait for the previous kernel, which keeps the memory busy between kernels.
//! The input has as many tiles in a row as every part, and each output has room for all the input's tokens.

use super::packed::{CHUNKS, TILE_COLUMNS, for_packed_format, tile_bytes};
use super::unpack::{Codes, Header, unpack};
use super::{Finish, MatmulArgs, silu};
use crate::format::Format;
use crate::intrinsics::{add_to, barrier, block, keep_order, multiply, prefetch, shared, start_next, thread, wait_for_inputs};
use crate::operand::Reader;
use crate::tile::{Sums, TILE, side_row, sum_column, sum_side};
use crate::warp::{WARP, lane, warp};

pub const MAX_WARPS: usize = 8;

kernel!(
    /// For up to 8 tokens.
    NARROW_8: MatmulArgs, 256 x 3 = narrow::<8>
);
kernel!(NARROW_16: MatmulArgs, 256 x 2 = narrow::<16>);

pub fn shared_bytes(warps: usize) -> usize {
    warps * TILE * TILE * size_of::<f32>()
}

unsafe fn narrow<const TOKENS: usize>(args: &MatmulArgs) {
    start_next();
    let (part, warp) = (args.part_of(block()[1]), warp() as u32);
    let row_tile = block()[1] - part.first_block as usize;
    let sharers = if args.finish == Finish::Gate { args.warps / 2 } else { args.warps };
    let (weights, share) = if warp < sharers { (part.weights, warp) } else { (args.parts[1].weights, warp - sharers) };
    let tiles = args.input.tiles() as u32;
    let first = tiles * share / sharers;
    let count = tiles * (share + 1) / sharers - first;
    let start = weights.tile(weights.format, row_tile * tiles as usize + first as usize);
    let prefetch_tiles = |from: u32, to: u32| {
        let size = tile_bytes(weights.format);
        if lane() == 0 && from < to {
            prefetch(start.add(from as usize * size), (to - from) as usize * size);
        }
    };
    prefetch_tiles(0, count.min(args.early_tiles));
    let row = row_tile * TILE + thread() % TILE;
    let bias = part.bias(row);
    let scales = [0, 1].map(|side| *weights.row_scale(row_tile * TILE + side_row(side)));
    let first_token = block()[0] * TILE;
    let input = args.input.reader(first_token, first as usize * TILE_COLUMNS);

    wait_for_inputs();
    prefetch_tiles(args.early_tiles.max(1), count.min(args.tune));
    let sums = for_packed_format!(weights.format, |format| multiply_tiles::<TOKENS>(format, start, count, input));

    let (warp, sharers) = (warp as usize, sharers as usize);
    let partial =
        |warp: usize, token: usize, row: usize| shared().cast::<f32>().add((warp * TILE + token) * TILE + row);
    let tokens = (args.input.rows() - first_token).min(TOKENS);
    for i in 0..8 {
        if sum_column(i) < TOKENS {
            *partial(warp, sum_column(i), side_row(sum_side(i))) = sums[i] * scales[sum_side(i)];
        }
    }
    barrier();
    if row >= part.weights.rows() {
        return;
    }
    let mut token = thread() / TILE;
    while token < tokens {
        let total = |first: usize| {
            let real = |i: usize| if i < sharers { *partial(first + i, token, row % TILE) } else { 0.0 };
            (0..MAX_WARPS).map(real).sum::<f32>()
        };
        let (product, at) = (total(0), first_token + token);
        match args.finish {
            Finish::Store => *part.output(at, row) = product + bias,
            Finish::Add => add_to(part.output(at, row), product),
            Finish::Gate | Finish::Up => args.gated.store(at, row, silu(product) * total(sharers)),
        }
        token += args.warps as usize * WARP / TILE;
    }
}

unsafe fn multiply_tiles<const TOKENS: usize>(
    format: Format,
    mut tile: *const u8,
    count: u32,
    mut input: Reader,
) -> Sums {
    // Two sets of sums halve the chain of dependent products.
    let mut sums = [[0.0; 8]; 2];
    // A whole tile of f16 would not fit in the registers.
    let burst = if format == Format::F16 { 1 } else { CHUNKS };
    for _ in 0..count {
        let header = Header::load(format, tile);
        for first in (0..CHUNKS).step_by(burst) {
            let codes: [Codes; CHUNKS] = core::array::from_fn(|i| Codes::load(format, tile, first + i % burst));
            for i in 0..burst {
                let weights = unpack(format, &header, &codes[i], first + i);
                for half in 0..2 {
                    let tokens = input.next::<TOKENS>();
                    for step in 0..2 {
                        sums[step] = multiply::<TOKENS>(weights[2 * half + step], tokens[step], sums[step]);
                    }
                    keep_order();
                }
            }
        }
        tile = tile.add(tile_bytes(format));
    }
    core::array::from_fn(|i| sums[0][i] + sums[1][i])
}
