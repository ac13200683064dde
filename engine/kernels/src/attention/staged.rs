//! Flash attention for prefill on Hopper, whose fastest products take their second operand from shared memory.
//!
//! Block (x, y, z) takes key head x and the y-th 128 queries of span z, 16 to a warp. It walks over the cache 64
//! positions at a time. While the matrix units make one step's scores and the previous step's results, the warps turn
//! the next tiles into f16 stages, and load the ones after those.
//!
//! [`deep`](super::deep) runs the same code with half the warps, over a split of the positions.

use super::cache::{GROUP, Loaded, Role, tile_bytes};
use super::direct::RUN_POSITIONS;
use super::job::{AttendArgs, Job};
use super::merge::Target;
use super::softmax::{Softmax, as_fragment, rescale};
use crate::intrinsics::{barrier, block, prefetch, shared, start_next, wait_for_inputs};
use crate::registers::registers;
use crate::stage::{self, LINE, LINE_BYTES, STEPS};
use crate::tile::{Fragment, Sums, TILE, side_row};
use crate::warp::{lane, warp};

pub const WARPS: usize = 8;
/// The steps in a run of positions.
const RUN: u32 = (RUN_POSITIONS / LINE) as u32;
/// How many steps before their loads a split's tiles are asked for. No other block brings them into the cache.
const AHEAD: u32 = 1;

kernel_for_caches! {
    256 x 1 = attend;
    64: [STAGED_64_F16_F16, STAGED_64_F16_Q8, STAGED_64_Q8_F16, STAGED_64_Q8_Q8] <1, 4, 1>;
    128: [STAGED_128_F16_F16, STAGED_128_F16_Q8, STAGED_128_Q8_F16, STAGED_128_Q8_Q8] <2, 8, 2>;
}

/// Two stages of keys, and two of values.
pub fn shared_bytes(head_size: usize) -> usize {
    4 * head_size * LINE_BYTES
}

/// The steps that a block takes: it has every `splits`-th run.
#[derive(Clone, Copy)]
struct Walk {
    split: u32,
    splits: u32,
    last_position: u32,
}

impl Walk {
    fn first_position(self, step: u32) -> u32 {
        ((step / RUN * self.splits + self.split) * RUN + step % RUN) * LINE as u32
    }

    /// The split must have a position.
    fn last_step(self) -> u32 {
        let first = (self.last_position / RUN_POSITIONS as u32 - self.split) / self.splits * RUN;
        first + ((self.last_position - self.first_position(first)) / LINE as u32).min(RUN - 1)
    }
}

/// A warp's part in staging keys or values: `GROUPS` groups of one of a step's four tiles, whose head has `LINES` times
/// 64 dimensions.
struct Feeder<const LINES: usize, const GROUPS: usize, const QUANTIZED: bool> {
    role: Role,
    head: *const u8,
    walk: Walk,
    warp: usize,
}

impl<const LINES: usize, const GROUPS: usize, const QUANTIZED: bool> Feeder<LINES, GROUPS, QUANTIZED> {
    const HEAD_SIZE: usize = LINES * LINE;

    unsafe fn stage(&self, step: u32) -> *mut u8 {
        shared().add((step as usize % 2 + if self.role == Role::Keys { 0 } else { 2 }) * Self::HEAD_SIZE * LINE_BYTES)
    }

    /// Tiles past the last repeat it, and are masked.
    unsafe fn tile(&self, step: u32) -> *const u8 {
        let tile = self.walk.first_position(step) / TILE as u32 + (self.warp % STEPS) as u32;
        self.head.add(tile.min(self.walk.last_position / TILE as u32) as usize * tile_bytes(Self::HEAD_SIZE, QUANTIZED))
    }

    unsafe fn load(&self, step: u32) -> Loaded<GROUPS, QUANTIZED> {
        Loaded::new(self.role, self.tile(step), Self::HEAD_SIZE, self.warp / STEPS * GROUPS)
    }

    unsafe fn prefetch(&self, step: u32) {
        prefetch(self.tile(step), tile_bytes(Self::HEAD_SIZE, QUANTIZED));
    }

    /// Keys have a line for each position and 64 dimensions; values a line for each dimension.
    unsafe fn store(&self, step: u32, loaded: &Loaded<GROUPS, QUANTIZED>) {
        let position = self.warp % STEPS * TILE;
        for tile in 0..2 * GROUPS {
            let dimension = self.warp / STEPS * GROUPS * GROUP + tile * TILE;
            let (line, column) = match self.role {
                Role::Keys => (dimension / LINE * LINE + position, dimension % LINE),
                Role::Values => (dimension, position),
            };
            stage::store(self.stage(step).add(line * LINE_BYTES), column, loaded.fragment(tile / 2, tile % 2));
        }
    }
}

/// The head has `LINES` times 64 dimensions, which is `TILES` times 16. A warp stages `GROUPS` groups of a tile: half of
/// them, or in a split launch all.
pub(super) unsafe fn attend<
    const LINES: usize,
    const TILES: usize,
    const GROUPS: usize,
    const KEYS_Q8: bool,
    const VALUES_Q8: bool,
>(
    args: &AttendArgs,
) {
    start_next();
    let ([x, y, z], warp, is_split) = (block(), warp(), GROUPS * GROUP == LINES * LINE);
    let (key_head, order, splits) = if is_split { (y, x as u32, args.splits.max(1)) } else { (x, y as u32, 1) };
    let queries = TILE * if is_split { super::deep::WARPS } else { WARPS };
    let job = Job::new(args, z, key_head, LINES * LINE, queries, (order / splits) as usize);
    if job.count == 0 {
        return;
    }
    let (first_position, last_position) = (job.position(0), job.position(job.count));
    let walk = Walk { split: order % splits, splits, last_position };
    if walk.first_position(0) > last_position {
        return;
    }
    let keys = Feeder::<LINES, GROUPS, KEYS_Q8> { role: Role::Keys, head: job.head_in(args.keys), walk, warp };
    let values = Feeder::<LINES, GROUPS, VALUES_Q8> { role: Role::Values, head: job.head_in(args.values), walk, warp };
    let ask_for = |step: u32| {
        if is_split && lane() == 0 {
            keys.prefetch(step);
            values.prefetch(step);
        }
    };
    (0..2 + AHEAD).for_each(ask_for);
    let sides = job.sides(warp * TILE);
    let mut softmax = Softmax::new(LINES * LINE, [0, 1].map(|side| job.position(warp * TILE + side_row(side))));

    wait_for_inputs();
    let first_keys = keys.load(0);
    let (mut next_keys, mut next_values) = (keys.load(1), values.load(0));
    let queries: [[Fragment; STEPS]; LINES] =
        registers(|line| registers(|tile| job.fragment(sides, line * LINE + tile * TILE)));
    keys.store(0, &first_keys);

    let mut results: [Sums; TILES] = [[0.0; 8]; TILES];
    let mut weights = [[0; 4]; STEPS];
    let mut take_step = |step: u32, first: bool| {
        stage::publish();
        barrier();
        let mut scores = [[0.0; 8]; STEPS];
        stage::start_product(&mut scores, queries, keys.stage(step));
        if !first {
            stage::start_product(&mut results, [weights], values.stage(step - 1));
        }
        keys.store(step + 1, &next_keys);
        values.store(step, &next_values);
        (next_keys, next_values) = (keys.load(step + 2), values.load(step + 1));
        ask_for(step + 2 + AHEAD);

        if first {
            stage::finish::<0>(&mut scores)
        } else {
            stage::finish::<1>(&mut scores)
        }
        if walk.first_position(step) + LINE as u32 > first_position {
            softmax.mask(&mut scores, walk.first_position(step));
        }
        let kept = softmax.weigh(&mut scores);
        stage::finish::<0>(&mut results);
        rescale(&mut results, kept);
        weights = scores.map(as_fragment);
    };
    let last_step = if is_split { walk.last_step() } else { last_position / LINE as u32 };
    take_step(0, true);
    (1..last_step + 1).for_each(|step| take_step(step, false));
    stage::publish();
    barrier();
    stage::start_product(&mut results, [weights], values.stage(last_step));
    stage::finish::<0>(&mut results);

    let totals = softmax.totals();
    if !is_split {
        return job.write_tile(warp * TILE, sides, &results, totals);
    }
    for side in 0..2 {
        if warp * TILE + side_row(side) < job.count {
            let target = Target::new(&job, warp * TILE + side_row(side), LINES * LINE, 1);
            target.take_side(walk.split, side, &results, [softmax.largest[side], totals[side]]);
        }
    }
}
