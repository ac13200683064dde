//! Scores for small batches, in f32 multiply-adds.
//!
//! A block takes one token, and keeps its queries in shared memory. A warp takes 32 keys at a time, and each lane has the
//! sums of four of them for 16 heads, so that nine in ten instructions multiply. Queries are rounded to f16 as for the
//! matrix units: the two kernels then differ only in how they add. No score depends on the grid.

use super::{HEAD_SIZE, HEADS, ScoreArgs, WIDTH, twice_relu};
use crate::intrinsics::{
    barrier, block, f16_to_f32, f32_to_f16, fma, load_vector, pin, prefetch, shared, start_next, thread,
    wait_for_inputs,
};
use crate::memory::{load_floats, store_floats};
use crate::registers::registers;
use crate::tile::Sums;
use crate::warp::{WARP, lane, reduce, warp};

pub const THREADS: usize = 256;
/// Blocks that fit on a multiprocessor.
pub const RESIDENT: usize = 2;
/// The queries, then the weights.
pub const SHARED_BYTES: usize = HEADS * (PITCH + 1) * size_of::<f32>();

/// From one head to the next. The padding puts neighbours in different banks.
const PITCH: usize = HEAD_SIZE + 4;
/// Lanes that share keys. Each has every fourth head.
const SHARERS: usize = 4;
const OWN_HEADS: usize = HEADS / SHARERS;
const OWN_KEYS: usize = 4;
const RUN: usize = WARP / SHARERS * OWN_KEYS;
/// Values of a key in one load.
const STEP: usize = 8;

kernel!(INDEX_SCALAR: ScoreArgs, 256 x 2 = score);

unsafe fn score(args: &ScoreArgs) {
    start_next();
    let ([x, y, z], warp) = (block(), warp());
    let span = *args.spans.at(z);
    let (row, last) = (span.first_row as usize + x, span.position + x as u32);
    let runs = last / RUN as u32 + 1;
    if x as u32 >= span.rows || y as u32 >= runs {
        return wait_for_inputs();
    }
    let fetch = |run: u32| {
        if lane() == 0 && run < runs {
            prefetch(args.keys.at(span.slot, run * RUN as u32).cast(), RUN * HEAD_SIZE * size_of::<u16>());
        }
    };
    let (mut run, stride) = (warp as u32 * args.splits + y as u32, (THREADS / WARP) as u32 * args.splits);
    fetch(run);
    wait_for_inputs();
    let first = |run: u32| run * RUN as u32 + (lane() / SHARERS * OWN_KEYS) as u32;
    let keys = |run: u32| args.keys.at(span.slot, first(run.min(runs - 1))).cast_const();
    let mut next = load(keys(run));
    let (queries, weights) = share(args, row);
    barrier();

    while run < runs {
        fetch(run + stride);
        let mut sums = [[0.0; 8]; OWN_HEADS / 2];
        let steps = args.head_size / STEP as u32;
        for step in 0..steps {
            let (column, words) = (step as usize * STEP, next);
            next = load(if step + 1 < steps { keys(run).add(column + STEP) } else { keys(run + stride) });
            multiply(&mut sums, words, queries.add(lane() % SHARERS * PITCH + column));
        }
        for key in 0..OWN_KEYS {
            let term = |total, head: usize| {
                let weight = *weights.add(head * SHARERS + lane() % SHARERS);
                fma(weight, twice_relu(sums[head / 2][head % 2 * OWN_KEYS + key]), total)
            };
            let score = reduce::<SHARERS>((0..OWN_HEADS).fold(0.0, term), |a, b| a + b);
            if lane() % SHARERS == key && first(run) + key as u32 <= last {
                *args.scores.at(row * args.width as usize + first(run) as usize + key) = score;
            }
        }
        run += stride;
    }
}

/// Puts a row's queries and its halved weights in shared memory.
unsafe fn share(args: &ScoreArgs, row: usize) -> (*const f32, *const f32) {
    let queries = shared().cast::<f32>();
    let weights = queries.add(HEADS * PITCH);
    let index = |turn: usize| 4 * (turn * THREADS + thread());
    let loaded: [_; WIDTH / 4 / THREADS] = registers(|turn| load_floats(args.queries.at(row * WIDTH + index(turn))));
    if thread() < HEADS {
        *weights.add(thread()) = 0.5 * *args.weights.at(row * HEADS + thread());
    }
    for turn in 0..loaded.len() {
        let to = queries.add(index(turn) / HEAD_SIZE * PITCH + index(turn) % HEAD_SIZE);
        store_floats(to, registers(|i| f16_to_f32(f32_to_f16(loaded[turn][i]))));
    }
    (queries, weights)
}

/// A step of each of a lane's keys.
unsafe fn load(keys: *const u16) -> [[u32; 4]; OWN_KEYS] {
    registers(|key| load_vector(keys.add(key * HEAD_SIZE).cast()))
}

/// Adds a step of each of a lane's heads times each of its keys. An entry of `sums` has two heads.
unsafe fn multiply(sums: &mut [Sums; OWN_HEADS / 2], words: [[u32; 4]; OWN_KEYS], queries: *const f32) {
    for half in 0..2 {
        let value = |key: usize, i: usize| f16_to_f32((words[key][2 * half + i / 2] >> (i % 2 * 16)) as u16);
        let values: [[f32; 4]; OWN_KEYS] = registers(|key| registers(|i| value(key, i)));
        for pair in 0..sums.len() {
            let query = |head: usize| load_floats(queries.add(head * SHARERS * PITCH + 4 * half));
            let both = [query(2 * pair), query(2 * pair + 1)];
            for i in 0..4 {
                sums[pair] = registers(|j| fma(both[j / OWN_KEYS][i], values[j % OWN_KEYS][i], sums[pair][j]));
            }
        }
        pin(sums);
    }
}
