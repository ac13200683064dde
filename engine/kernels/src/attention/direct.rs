//! Flash attention that loads the cache straight into registers: for decode, and wherever `staged` does not serve.
//!
//! A warp holds 16 queries and walks over tiles of the cache. Block (x, y, z) works on span z, and on key head y; heads
//! of 256 take two values of y, each making half of the result. What x means depends on `splits`:
//!
//! - With none, each warp has its own queries and walks over all positions. The warps share the cache lines.
//! - Otherwise the block's warps have the same queries, and `splits` blocks take runs of 128 positions in turn.
//!   [`merge`](super::merge) joins their results. Who takes which position never depends on the batch, and a masked
//!   position changes no bit, so neither does a query's result.

use super::cache::{GROUP, Loaded, Role, tile_bytes};
use super::job::{AttendArgs, Job};
use super::merge::{Partial, TRAILER, Target};
use super::softmax::{Softmax, as_fragment, rescale};
use crate::intrinsics::{
    barrier, block, keep_order, layout, multiply, prefetch, reload_vector, shared, start_next, store_vector, thread,
    wait_for_inputs,
};
use crate::memory::VECTOR_BYTES;
use crate::registers::registers;
use crate::tile::{Fragment, Layout, TILE, side_row, sum_column, sum_side, word_pair};
use crate::warp::{WARP, lane, warp};

pub const WARPS: usize = 4;
/// The most dimensions of a result that a warp has registers for.
pub const MAX_WIDTH: usize = 128;
/// Tiles that a block of a split launch takes at a time.
const RUN: u32 = 2 * WARPS as u32;
pub const RUN_POSITIONS: usize = RUN as usize * TILE;

kernel_for_caches! {
    128 x 2 = attend;
    64: [DIRECT_64_F16_F16, DIRECT_64_F16_Q8, DIRECT_64_Q8_F16, DIRECT_64_Q8_Q8] <2, 2>;
    128: [DIRECT_128_F16_F16, DIRECT_128_F16_Q8, DIRECT_128_Q8_F16, DIRECT_128_Q8_Q8] <4, 4>;
    256: [DIRECT_256_F16_F16, DIRECT_256_F16_Q8, DIRECT_256_Q8_F16, DIRECT_256_Q8_Q8] <8, 4>;
}

/// Room for each warp's results. Its queries may lie in the same place first.
pub fn shared_bytes(head_size: usize) -> usize {
    WARPS * TILE * (head_size.min(MAX_WIDTH) + TRAILER) * size_of::<f32>()
}

/// A block's part of its queries' work.
struct Share<'a> {
    job: Job<'a>,
    first_dimension: usize,
    split: u32,
    warp: usize,
}

impl Share<'_> {
    fn is_split(&self) -> bool {
        self.job.args.splits > 0
    }

    /// The tile that this warp visits on its `turn`.
    fn tile(&self, turn: u32) -> u32 {
        let (run, within) = (turn / (RUN / WARPS as u32), turn % (RUN / WARPS as u32));
        let in_split = (run * self.job.args.splits + self.split) * RUN + within * WARPS as u32 + self.warp as u32;
        if self.is_split() { in_split } else { turn }
    }
}

/// `GROUPS` is the head's size, and `KEPT` the width of this block's result, both in groups of 32.
unsafe fn attend<const GROUPS: usize, const KEPT: usize, const KEYS_Q8: bool, const VALUES_Q8: bool>(
    args: &AttendArgs,
) {
    start_next();
    let ([x, y, z], parts) = (block(), GROUPS / KEPT);
    let (size, splits) = if args.splits > 0 { (TILE, args.splits) } else { (WARPS * TILE, 1) };
    let job = Job::new(args, z, y / parts, GROUPS * GROUP, size, (x as u32 / splits) as usize);
    if job.count == 0 {
        return;
    }
    let share = Share { job, first_dimension: y % parts * KEPT * GROUP, split: x as u32 % splits, warp: warp() };
    if share.split * RUN_POSITIONS as u32 <= share.job.position(share.job.count) {
        walk::<GROUPS, KEPT, KEYS_Q8, VALUES_Q8>(&share);
        barrier();
        join(&share, KEPT * GROUP, parts);
    }
}

/// Leaves this warp's results in shared memory.
unsafe fn walk<const GROUPS: usize, const KEPT: usize, const KEYS_Q8: bool, const VALUES_Q8: bool>(share: &Share) {
    let (job, size) = (&share.job, GROUPS * GROUP);
    let first_query = if share.is_split() { 0 } else { share.warp * TILE };
    let last_tile = job.position(first_query + TILE - 1) / TILE as u32;
    let (key_head, value_head) = (job.head_in(job.args.keys), job.head_in(job.args.values));
    let (key_bytes, value_bytes) = (tile_bytes(size, KEYS_Q8), tile_bytes(size, VALUES_Q8));
    let key_tile = |turn: u32| key_head.add(share.tile(turn).min(last_tile) as usize * key_bytes);
    let value_tile = |turn: u32| value_head.add(share.tile(turn).min(last_tile) as usize * value_bytes);
    let prefetch_turn = |turn: u32| {
        if lane() == 0 && share.is_split() && share.tile(turn) <= last_tile {
            prefetch(key_tile(turn), key_bytes);
            prefetch(value_tile(turn), value_bytes);
        }
    };
    let load_keys = |turn: u32| Loaded::<GROUPS, KEYS_Q8>::new(Role::Keys, key_tile(turn), size, 0);
    let load_values =
        |turn: u32| Loaded::<KEPT, VALUES_Q8>::new(Role::Values, value_tile(turn), size, share.first_dimension / GROUP);
    prefetch_turn(0);
    let sides = job.sides(first_query);
    let mut softmax = Softmax::new(size, [0, 1].map(|side| job.position(first_query + side_row(side))));
    let stride = KEPT * GROUP + TRAILER;
    let results = shared().cast::<f32>().add(share.warp * TILE * stride);

    wait_for_inputs();
    // NVIDIA has the registers to load a tile while the one before is in use.
    let early = layout() == Layout::Nvidia;
    let mut keys = load_keys(0);
    let queries = Queries::<GROUPS>::new(results.cast(), |tile| job.fragment(sides, tile * TILE));
    let mut sums = [[[0.0; 8]; 2]; KEPT];
    let mut turn = 0;
    while share.tile(turn) <= last_tile {
        if !early {
            keys = load_keys(turn);
        }
        let values = early.then(|| load_values(turn));
        prefetch_turn(turn + 1);
        let mut scores = [[0.0; 8]; 2];
        for group in 0..GROUPS {
            for half in 0..2 {
                scores[half] =
                    multiply::<TILE>(queries.fragment(group, half), keys.fragment(group, half), scores[half]);
            }
            keep_order();
        }
        if early {
            keys = load_keys(turn + 1);
        }
        let values = values.unwrap_or_else(|| load_values(turn));
        let mut scores = [registers(|i| scores[0][i] + scores[1][i])];
        softmax.mask(&mut scores, share.tile(turn) * TILE as u32);
        rescale(sums.as_flattened_mut(), softmax.weigh(&mut scores));
        let weights = as_fragment(scores[0]);
        for group in 0..KEPT {
            for half in 0..2 {
                sums[group][half] = multiply::<TILE>(weights, values.fragment(group, half), sums[group][half]);
            }
            keep_order();
        }
        turn += 1;
    }
    // The results will take the queries' place, and a shuffle would not order the two.
    if !Queries::<GROUPS>::fit_in_registers() {
        barrier();
    }

    let totals = softmax.totals();
    let result = |side: usize| results.add(side_row(side) * stride);
    for tile in 0..2 * KEPT {
        for i in 0..8 {
            *result(sum_side(i)).add(tile * TILE + sum_column(i)) = sums[tile / 2][tile % 2][i];
        }
    }
    if word_pair(0) == 0 {
        for side in 0..2 {
            *result(side).add(KEPT * GROUP) = softmax.largest[side];
            *result(side).add(KEPT * GROUP + 1) = totals[side];
        }
    }
}

/// A warp's queries, in registers where there is room and otherwise in shared memory.
struct Queries<const GROUPS: usize> {
    registers: [[Fragment; 2]; GROUPS],
    spare: *mut u8,
}

impl<const GROUPS: usize> Queries<GROUPS> {
    fn fit_in_registers() -> bool {
        GROUPS * GROUP <= if layout() == Layout::Nvidia { MAX_WIDTH } else { MAX_WIDTH / 2 }
    }

    unsafe fn spare_at(&self, tile: usize) -> *mut u8 {
        self.spare.add((tile * WARP + lane()) * VECTOR_BYTES)
    }

    unsafe fn new(spare: *mut u8, load: impl Fn(usize) -> Fragment) -> Self {
        let queries = Self { registers: registers(|group| [load(2 * group), load(2 * group + 1)]), spare };
        if !Self::fit_in_registers() {
            (0..2 * GROUPS)
                .for_each(|tile| store_vector(queries.spare_at(tile), queries.registers[tile / 2][tile % 2]));
        }
        queries
    }

    unsafe fn fragment(&self, group: usize, half: usize) -> Fragment {
        if Self::fit_in_registers() {
            self.registers[group][half]
        } else {
            reload_vector(self.spare_at(2 * group + half))
        }
    }
}

/// Joins the warps' results, and passes them on.
unsafe fn join(share: &Share, width: usize, parts: usize) {
    let (stride, warps) = (width + TRAILER, if share.is_split() { WARPS as u32 } else { 1 });
    for query in (thread() / (width / 4)..share.job.count).step_by(WARPS * WARP / (width / 4)) {
        let (from, target) = (shared().cast::<f32>().add(query * stride), Target::new(&share.job, query, width, parts));
        target.take(share.split, Partial::merge::<WARPS>(from, width, TILE * stride, warps, target.dimension));
    }
}
