//! The end of a block of the wide matmul.

use super::{CHUNK_COLUMNS, Finish, MatmulArgs, Part, silu};
use crate::intrinsics::{add_to, barrier, block, f16_to_f32, f32_to_f16, shared, thread};
use crate::registers::registers;
use crate::stage::swizzled;
use crate::tile::{Sums, TILE, side_row, sum_column, sum_side};
use crate::warp::warp;

/// Outputs that a thread has in flight.
const BURST: usize = 32;

/// Turns the sums through shared memory, so that a warp writes neighbouring outputs of one token.
pub unsafe fn write_sums<const WARPS: usize, const TILES: usize>(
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
