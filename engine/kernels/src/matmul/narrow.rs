//! The matmul for few tokens, whose speed is that of reading the weights.
//!
//! Block (x, y) makes 16 outputs, row tile y, for the 16 tokens from 16x on. Its warps share the row's tiles, and add up
//! their sums through shared memory; with [`Finish::Gate`], half of them take the second part's row. The order of a
//! token's additions depends on the matrix alone, so its result is the same in any batch.
//!
//! The first weights are loaded before the wait for the previous kernel, which keeps the memory busy between kernels.
//! The input has as many tiles in a row as every part, and each output has room for all the input's tokens.

use super::packed::{CHUNKS, TILE_COLUMNS, for_packed_format, tile_bytes};
use super::unpack::{Codes, Header, unpack};
use super::{Finish, MatmulArgs};
use crate::format::Format;
use crate::intrinsics::{
    barrier, block, load_once, multiply, pin, prefetch, shared, start_next, thread, wait_for_inputs,
};
use crate::operand::Reader;
use crate::registers::registers;
use crate::tile::{Fragment, Sums, TILE, side_row, sum_column, sum_side};
use crate::warp::{WARP, lane, warp};

pub const MAX_WARPS: usize = 8;
/// Warps with this many tiles are too few to keep the memory busy with their loads alone.
const LONG_RUN: u32 = 5;

kernel!(
    /// For up to 8 tokens.
    NARROW_8: MatmulArgs, 256 x 2 = narrow::<8, 8>
);
kernel!(NARROW_16: MatmulArgs, 256 x 2 = narrow::<16, 4>);

pub fn shared_bytes(warps: usize) -> usize {
    warps * TILE * TILE * size_of::<f32>()
}

unsafe fn narrow<const TOKENS: usize, const AHEAD: usize>(args: &MatmulArgs) {
    start_next();
    let (part, warp) = (args.part_of(block()[1]), warp() as u32);
    let (first_token, row_tile) = (block()[0] * TILE, block()[1] - part.first_block as usize);
    let sharers = if args.finish == Finish::Gate { args.warps / 2 } else { args.warps };
    let (weights, share) = if warp < sharers { (part.weights, warp) } else { (args.parts[1].weights, warp - sharers) };
    let [first, end] = [share, share + 1].map(|share| args.input.tiles() as u32 * share / sharers);
    let row = row_tile * TILE + thread() % TILE;
    let (bias, scales) = (part.bias(row), [0, 1].map(|side| *weights.row_scale(row_tile * TILE + side_row(side))));
    let input = args.input.reader(first_token, first as usize * TILE_COLUMNS);
    let sums = for_packed_format!(weights.format, |format| {
        let start = weights.tile(format, row_tile * args.input.tiles() + first as usize);
        multiply_tiles::<TOKENS, AHEAD>(format, start, end - first, input)
    });

    let partial =
        |warp: u32, token: usize, row: usize| shared().cast::<f32>().add((warp as usize * TOKENS + token) * TILE + row);
    for i in 0..8 {
        if sum_column(i) < TOKENS {
            *partial(warp, sum_column(i), side_row(sum_side(i))) = sums[i] * scales[sum_side(i)];
        }
    }
    barrier();
    let tokens = if row < part.weights.rows() { (args.input.rows() - first_token).min(TOKENS) } else { 0 };
    let mut token = thread() / TILE;
    while token < tokens {
        let total = |first: u32| {
            let real = |i: u32| if i < sharers { *partial(first + i, token, row % TILE) } else { 0.0 };
            (0..MAX_WARPS as u32).map(real).sum::<f32>()
        };
        args.store(&part, first_token + token, row, total(0) + bias, || total(sharers));
        token += args.warps as usize * WARP / TILE;
    }
}

/// The sums of `count` tiles, one at least, from `tile` on. It also waits for the inputs.
///
/// Each register is loaded again as soon as it has been used: weights a tile ahead, and tokens `AHEAD` times 32 columns.
unsafe fn multiply_tiles<const TOKENS: usize, const AHEAD: usize>(
    format: Format,
    mut tile: *const u8,
    count: u32,
    mut input: Reader,
) -> Sums {
    // A whole tile of f16 would not fit in the registers.
    let held = if format == Format::F16 { CHUNKS / 2 } else { CHUNKS };
    let once = |from| load_once(from);
    let mut header = Header::load(format, tile, once);
    let mut codes = Codes::first(format, tile, held);
    // One tile ahead and no more: a longer queue at the memory delays the loads that others are waiting for.
    let prefetch_after = |tile: *const u8, wanted: bool| {
        if lane() == 0 && wanted {
            prefetch(tile.add(tile_bytes(format)), tile_bytes(format));
        }
    };
    prefetch_after(tile, count > 1);
    wait_for_inputs();
    let mut tokens: [[Fragment; 2]; AHEAD] = registers(|_| input.next::<TOKENS>());

    // Two sets of sums halve the chain of dependent products.
    let mut sums = [[0.0; 8]; 2];
    let mut take_tile = |more: bool, left: u32| {
        let (own, next) = (header, tile.add(tile_bytes(format)));
        prefetch_after(next, left > 1 && count >= LONG_RUN);
        if more {
            header = Header::load(format, next, once);
        }
        for chunk in 0..CHUNKS {
            let weights = unpack(format, &own, &codes[chunk % held], chunk);
            if chunk + held < CHUNKS || more {
                let from = if chunk + held < CHUNKS { tile } else { next };
                codes[chunk % held] = Codes::load(format, from, (chunk + held) % CHUNKS, once);
            }
            for half in 0..2 {
                let at = 2 * chunk + half;
                for step in 0..2 {
                    sums[step] = multiply::<TOKENS>(weights[2 * half + step], tokens[at % AHEAD][step], sums[step]);
                }
                if at + AHEAD < 2 * CHUNKS || more {
                    tokens[at % AHEAD] = input.next::<TOKENS>();
                }
            }
            pin(&mut sums);
        }
        tile = next;
    };
    (1..count).rev().for_each(|left| take_tile(true, left));
    take_tile(false, 0);
    registers(|i| sums[0][i] + sums[1][i])
}
