//! Flash attention for prefill on Hopper, whose fastest products take their second operand from shared memory.
//!
//! Block (x, y, z) takes key head x and the y-th 128 queries of span z, 16 to a warp. It walks over the cache 64
//! positions at a time. While the matrix units make one step's scores and the previous step's results, the warps turn
//! the next tiles into f16 stages, and load the ones after those.

use super::cache::{GROUP, Loaded, Role, tile_bytes};
use super::job::{AttendArgs, Job};
use super::softmax::{Softmax, as_fragment, rescale};
use crate::intrinsics::{barrier, block, shared, start_next, wait_for_inputs};
use crate::registers::registers;
use crate::stage::{self, LINE, LINE_BYTES, STEPS};
use crate::tile::{Fragment, Sums, TILE, side_row};
use crate::warp::warp;

pub const WARPS: usize = 8;

kernel_for_caches! {
    256 x 1 = attend;
    64: [STAGED_64_F16_F16, STAGED_64_F16_Q8, STAGED_64_Q8_F16, STAGED_64_Q8_Q8] <1, 4>;
    128: [STAGED_128_F16_F16, STAGED_128_F16_Q8, STAGED_128_Q8_F16, STAGED_128_Q8_Q8] <2, 8>;
}

/// Two stages of keys, and two of values.
pub fn shared_bytes(head_size: usize) -> usize {
    4 * head_size * LINE_BYTES
}

/// A warp's part in staging keys or values: half of the dimensions, `GROUPS` groups, of one of a step's four tiles.
struct Feeder<const GROUPS: usize, const QUANTIZED: bool> {
    role: Role,
    head: *const u8,
    last_tile: u32,
    warp: usize,
}

impl<const GROUPS: usize, const QUANTIZED: bool> Feeder<GROUPS, QUANTIZED> {
    const HEAD_SIZE: usize = 2 * GROUPS * GROUP;

    unsafe fn stage(&self, step: u32) -> *mut u8 {
        shared().add((step as usize % 2 + if self.role == Role::Keys { 0 } else { 2 }) * Self::HEAD_SIZE * LINE_BYTES)
    }

    /// Tiles past the last repeat it, and are masked.
    unsafe fn load(&self, step: u32) -> Loaded<GROUPS, QUANTIZED> {
        let tile = (step * STEPS as u32 + (self.warp % STEPS) as u32).min(self.last_tile) as usize;
        let tile = self.head.add(tile * tile_bytes(Self::HEAD_SIZE, QUANTIZED));
        Loaded::new(self.role, tile, Self::HEAD_SIZE, self.warp / STEPS * GROUPS)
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

/// The head has `LINES` times 64 dimensions, which is `TILES` times 16.
unsafe fn attend<const LINES: usize, const TILES: usize, const KEYS_Q8: bool, const VALUES_Q8: bool>(
    args: &AttendArgs,
) {
    start_next();
    let ([x, y, z], warp) = (block(), warp());
    let job = Job::new(args, z, x, LINES * LINE, WARPS * TILE, y);
    if job.count == 0 {
        return;
    }
    let (first_position, last_position) = (job.position(0), job.position(job.count));
    let last_tile = last_position / TILE as u32;
    let keys = Feeder::<LINES, KEYS_Q8> { role: Role::Keys, head: job.head_in(args.keys), last_tile, warp };
    let values = Feeder::<LINES, VALUES_Q8> { role: Role::Values, head: job.head_in(args.values), last_tile, warp };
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

        if first {
            stage::finish::<0>(&mut scores)
        } else {
            stage::finish::<1>(&mut scores)
        }
        if (step + 1) * LINE as u32 > first_position {
            softmax.mask(&mut scores, step * LINE as u32);
        }
        let kept = softmax.weigh(&mut scores);
        stage::finish::<0>(&mut results);
        rescale(&mut results, kept);
        weights = scores.map(as_fragment);
    };
    let last_step = last_position / LINE as u32;
    take_step(0, true);
    (1..last_step + 1).for_each(|step| take_step(step, false));
    stage::publish();
    barrier();
    stage::start_product(&mut results, [weights], values.stage(last_step));
    stage::finish::<0>(&mut results);

    job.write_tile(warp * TILE, sides, &results, softmax.totals());
}
