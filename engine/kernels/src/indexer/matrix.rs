//! Scores on the matrix units.
//!
//! A block keeps its tokens' queries in shared memory, two stages for each. A team of four warps loads a run of keys
//! into its registers, and multiplies it by one token after another. A lane's sums then belong to at most two
//! positions, so adding up the heads takes few shuffles. While one team does that, the others keep the units busy.
//!
//! Keys past a token's position are multiplied too, and their scores dropped. No score depends on the grid.

use super::{HEAD_SIZE, HEADS, RUN, ScoreArgs, WIDTH, twice_relu};
use crate::intrinsics::{
    barrier, block, copy_async, fma, init_signal, layout, load_vector, prefetch, shared, start_next, thread,
    wait_for_copy, wait_for_inputs,
};
use crate::registers::registers;
use crate::stage::{self, LINE, STEPS};
use crate::tile::{Fragment, Layout, TILE, reduce_rows, side_row, sum_column, sum_side, word_pair};
use crate::warp::{WARP, lane, warp};

pub const THREADS: usize = 512;
/// One token's queries, in f16.
pub const TOKEN_BYTES: usize = WIDTH * size_of::<u16>();

const TEAM: usize = RUN / TILE;
const TEAMS: usize = THREADS / WARP / TEAM;
const HEAD_TILES: usize = HEADS / TILE;

/// A lane's share of 16 keys, or of 16 heads.
type Rows = [[Fragment; STEPS]; HEAD_SIZE / LINE];

kernel!(INDEX_MATRIX: ScoreArgs, 512 x 1 = score);

/// The most tokens that a block's shared memory holds.
pub fn most_tokens(layout: Layout) -> usize {
    if layout == Layout::Nvidia { 13 } else { 3 }
}

/// All the queries, then all the weights, then a signal for each token.
pub fn shared_bytes(tokens: usize) -> usize {
    tokens * (TOKEN_BYTES + HEADS * size_of::<f32>() + size_of::<u64>())
}

/// Gathers 16 rows from `load(row, column)`, which gives eight neighbouring values. That shuffles the columns, and does
/// no harm to a product whose other side came the same way.
pub(super) fn fragments(load: impl Fn(usize, usize) -> [u32; 4]) -> Rows {
    registers(|line| {
        let pair = |column: usize| match layout() {
            Layout::Nvidia => {
                let [a, b] = registers(|side| load(side_row(side), column + 8 * word_pair(0)));
                [[a[0], b[0], a[1], b[1]], [a[2], b[2], a[3], b[3]]]
            }
            Layout::Rdna4 | Layout::Rdna3 => registers(|i| load(side_row(0), column + i * TILE + 2 * word_pair(0))),
        };
        let ([a, b], [c, d]) = (pair(line * LINE), pair(line * LINE + 2 * TILE));
        [a, b, c, d]
    })
}

unsafe fn score(args: &ScoreArgs) {
    start_next();
    let ([x, y, z], warp) = (block(), warp());
    let (span, first_token) = (*args.spans.at(z), x as u32 * args.tokens);
    let tokens = span.rows.saturating_sub(first_token).min(args.tokens);
    let (first_row, first_position) = ((span.first_row + first_token) as usize, span.position + first_token);
    let runs = (first_position + tokens).div_ceil(RUN as u32);
    if tokens == 0 || y as u32 >= runs {
        return wait_for_inputs();
    }
    let queries = |token: u32| shared().add(token as usize * TOKEN_BYTES);
    let weights = |token: u32| queries(args.tokens).cast::<f32>().add(token as usize * HEADS);
    let signal = |token: u32| weights(args.tokens).cast::<u64>().add(token as usize);
    let position = |run: u32| run * RUN as u32 + (warp % TEAM * TILE) as u32;
    let fetch = |run: u32| {
        if lane() == 0 && run < runs {
            prefetch(args.keys.at(span.slot, position(run)).cast(), TILE * HEAD_SIZE * size_of::<u16>());
        }
    };
    let (first_run, stride) = ((warp / TEAM) as u32 * args.splits + y as u32, TEAMS as u32 * args.splits);
    fetch(first_run);
    if (thread() as u32) < tokens {
        init_signal(signal(thread() as u32));
    }
    barrier();

    wait_for_inputs();
    for token in 0..tokens {
        let stages = args.stages.at((first_row + token as usize) * TOKEN_BYTES);
        copy_async(queries(token), stages, TOKEN_BYTES, THREADS, signal(token));
    }
    let mut index = thread();
    while index < tokens as usize * HEADS {
        *weights(0).add(index) = 0.5 * *args.weights.at(first_row * HEADS + index);
        index += THREADS;
    }

    // Every team takes the first turn, even with no run, since that is where the block meets each token's queries.
    let mut run = first_run;
    loop {
        let from = args.keys.at(span.slot, position(run.min(runs - 1)));
        let keys = fragments(|row, column| load_vector(from.add(row * HEAD_SIZE + column).cast()));
        fetch(run + stride);
        for token in 0..tokens {
            if run == first_run {
                wait_for_copy(signal(token), 0);
                barrier();
            }
            if run < runs {
                let scores = weigh(keys, queries(token), weights(token));
                for side in 0..2 {
                    let position = position(run) + side_row(side) as u32;
                    if word_pair(0) == 0 && position <= first_position + token {
                        let row = first_row + token as usize;
                        *args.scores.at(row * args.width as usize + position as usize) = scores[side];
                    }
                }
            }
        }
        run += stride;
        if run >= runs {
            return;
        }
    }
}

/// One token's score for the key of each side. The `weights` are halved.
unsafe fn weigh(keys: Rows, queries: *const u8, weights: *const f32) -> [f32; 2] {
    let mut sums = [[0.0; 8]; HEAD_TILES];
    stage::start_product(&mut sums, keys, queries);
    let weights: [[f32; 8]; HEAD_TILES] = registers(|tile| registers(|i| *weights.add(tile * TILE + sum_column(i))));
    stage::finish::<0>(&mut sums);
    let mut totals = [[0.0; 2]; 2];
    for tile in 0..HEAD_TILES {
        for i in 0..8 {
            let total = &mut totals[sum_side(i)][i % 2];
            *total = fma(weights[tile][i], twice_relu(sums[tile][i]), *total);
        }
    }
    reduce_rows(registers(|side| totals[side][0] + totals[side][1]), |a, b| a + b)
}
