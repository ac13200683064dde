//! Flash attention, for decode and prefill alike.
//!
//! A span's *queries* for one key head are its rows times the query heads that share that key head. A warp holds 16 of
//! them and walks over tiles of the cache. Block (x, y, z) works on span z, and on key head y; heads of 256 take two
//! values of y, each making half of the result. What x means depends on `splits`:
//!
//! - With none, each warp has its own queries and walks over all positions. The warps share the cache lines.
//! - Otherwise the block's warps have the same queries, and `splits` blocks take runs of 128 positions in turn. The last
//!   block to finish joins their results, from `partials`. Who takes which position never depends on the batch, and a
//!   masked position changes no bit, so neither does a query's result.
//!
//! `partials` has [`shared_bytes`] / [`WARPS`] for each block of a split launch, and `arrivals` a zero word.

use core::f32::consts::LOG2_E;

use super::Span;
use super::cache::{Cache, GROUP, Loaded, Role, tile_bytes};
use super::merge::{NO_SCORE, Partial, TRAILER};
use crate::Ptr;
use crate::intrinsics::{
    any, arrive, barrier, block, exp2, keep_order, layout, multiply, pack_halves, prefetch, reciprocal, rsqrt, shared, sigmoid, start_next,
    thread, wait_for_inputs,
};
use crate::operand::Operand;
use crate::tile::{Fragment, Layout, Sums, TILE, reduce_rows, side_row, sum_column, sum_side, word_pair};
use crate::warp::{WARP, lane, warp};

pub const WARPS: usize = 4;
/// The most dimensions of a result that a warp has registers for.
pub const MAX_WIDTH: usize = 128;
/// Tiles that a block of a split launch takes at a time.
const RUN: usize = 2 * WARPS;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct AttendArgs {
    pub spans: Ptr<Span>,
    pub queries: Ptr<f32>,
    /// May be null.
    pub output_gate: Ptr<f32>,
    pub partials: Ptr<f32>,
    pub arrivals: Ptr<u32>,
    pub keys: Cache,
    pub values: Cache,
    pub output: Operand,
    /// Query heads for each key head.
    pub sharers: u32,
    pub splits: u32,
    /// The launch's size along x and y.
    pub grid: [u32; 2],
}

macro_rules! kernels {
    ($($name:ident: $groups:literal, $kept:literal, $keys_q8:literal, $values_q8:literal;)*) => {
        $(kernel!($name: AttendArgs, 128 x 2 = attend::<$groups, $kept, $keys_q8, $values_q8>);)*

        /// The kernel for a head size, and for keys and values that are quantized or not.
        #[cfg(not(on_gpu))]
        pub fn kernel(head_size: usize, keys_q8: bool, values_q8: bool) -> Option<crate::Kernel<AttendArgs>> {
            $(if (head_size, keys_q8, values_q8) == ($groups * GROUP, $keys_q8, $values_q8) {
                return Some($name);
            })*
            None
        }
    };
}

kernels! {
    ATTEND_64_F16_F16: 2, 2, false, false;
    ATTEND_64_F16_Q8: 2, 2, false, true;
    ATTEND_64_Q8_F16: 2, 2, true, false;
    ATTEND_64_Q8_Q8: 2, 2, true, true;
    ATTEND_128_F16_F16: 4, 4, false, false;
    ATTEND_128_F16_Q8: 4, 4, false, true;
    ATTEND_128_Q8_F16: 4, 4, true, false;
    ATTEND_128_Q8_Q8: 4, 4, true, true;
    ATTEND_256_F16_F16: 8, 4, false, false;
    ATTEND_256_F16_Q8: 8, 4, false, true;
    ATTEND_256_Q8_F16: 8, 4, true, false;
    ATTEND_256_Q8_Q8: 8, 4, true, true;
}

/// Room for each warp's results. Its queries pass through the same place first.
pub fn shared_bytes(head_size: usize) -> usize {
    WARPS * TILE * (head_size.min(MAX_WIDTH) + TRAILER) * size_of::<f32>()
}

/// What a block works on.
struct Job<'a> {
    args: &'a AttendArgs,
    span: Span,
    head_size: usize,
    key_head: usize,
    first_dimension: usize,
    first_query: usize,
    /// The block's queries.
    count: usize,
    split: usize,
    warp: usize,
    /// Splits that have any position to visit.
    busy_splits: usize,
}

impl Job<'_> {
    /// The row in the span, and the query head, of one of the block's queries. Those past the end repeat the last.
    fn row_and_head(&self, query: usize) -> (usize, usize) {
        let (query, sharers) = ((self.first_query + query.min(self.count - 1)) as u32, self.args.sharers);
        ((query / sharers) as usize, self.key_head * sharers as usize + (query % sharers) as usize)
    }

    fn position(&self, query: usize) -> usize {
        self.span.position as usize + self.row_and_head(query).0
    }

    /// The batch row of a query, and the column at which its head starts.
    fn place(&self, query: usize) -> (usize, usize) {
        let (row, head) = self.row_and_head(query);
        (self.span.first_row as usize + row, head * self.head_size)
    }

    fn row_width(&self) -> usize {
        self.args.keys.heads() * self.args.sharers as usize * self.head_size
    }

    fn is_split(&self) -> bool {
        self.args.splits > 0
    }

    /// The tile that this warp visits on its `turn`.
    fn tile(&self, turn: usize) -> usize {
        let (run, within) = (turn / (RUN / WARPS), turn % (RUN / WARPS));
        if self.is_split() {
            (run * self.args.splits as usize + self.split) * RUN + within * WARPS + self.warp
        } else {
            turn
        }
    }

    unsafe fn write(&self, query: usize, dimension: usize, result: Partial) {
        let ((row, column), scale) = (self.place(query), reciprocal(result.total));
        for i in 0..4 {
            let (column, gate) = (column + self.first_dimension + dimension + i, self.args.output_gate);
            let gate = if gate.is_null() { 1.0 } else { sigmoid(*gate.at(row * self.row_width() + column)) };
            self.args.output.store(row, column, result.values[i] * scale * gate);
        }
    }
}

/// `GROUPS` is the head's size, and `KEPT` the width of this block's result, both in groups of 32.
unsafe fn attend<const GROUPS: usize, const KEPT: usize, const KEYS_Q8: bool, const VALUES_Q8: bool>(
    args: &AttendArgs,
) {
    start_next();
    let span = *args.spans.at(block()[2]);
    let queries = (span.rows * args.sharers) as usize;
    let (per_block, splits) = if args.splits > 0 { (TILE, args.splits) } else { (WARPS * TILE, 1) };
    let (order, split) = ((block()[0] as u32 / splits) as usize, (block()[0] as u32 % splits) as usize);
    // Later queries have more to do, so they go first.
    let Some(group) = queries.div_ceil(per_block).checked_sub(order + 1) else { return };
    let mut job = Job {
        args,
        span,
        head_size: GROUPS * GROUP,
        key_head: block()[1] / (GROUPS / KEPT),
        first_dimension: block()[1] % (GROUPS / KEPT) * KEPT * GROUP,
        first_query: group * per_block,
        count: (queries - group * per_block).min(per_block),
        split,
        warp: warp(),
        busy_splits: 0,
    };
    job.busy_splits = (job.position(job.count) / (RUN * TILE) + 1).min(splits as usize);
    if split < job.busy_splits {
        walk::<GROUPS, KEPT, KEYS_Q8, VALUES_Q8>(&job);
        barrier();
        join(&job, KEPT * GROUP);
    }
}

/// Leaves this warp's results in shared memory.
unsafe fn walk<const GROUPS: usize, const KEPT: usize, const KEYS_Q8: bool, const VALUES_Q8: bool>(job: &Job) {
    let (args, size, slot) = (job.args, GROUPS * GROUP, job.span.slot as usize);
    let first_query = if job.is_split() { 0 } else { job.warp * TILE };
    let limits = [0, 1].map(|side| job.position(first_query + side_row(side)) as u32);
    let last_tile = job.position(first_query + TILE - 1) / TILE;
    let (key_head, value_head) = (args.keys.head(slot, job.key_head), args.values.head(slot, job.key_head));
    let key_tile = |turn: usize| key_head.add(job.tile(turn).min(last_tile) * tile_bytes(size, KEYS_Q8));
    let value_tile = |turn: usize| value_head.add(job.tile(turn).min(last_tile) * tile_bytes(size, VALUES_Q8));
    let prefetch_turn = |turn: usize| {
        if lane() == 0 && job.is_split() && job.tile(turn) <= last_tile {
            prefetch(key_tile(turn), tile_bytes(size, KEYS_Q8));
            prefetch(value_tile(turn), tile_bytes(size, VALUES_Q8));
        }
    };
    let load_keys = |turn: usize| Loaded::<GROUPS, KEYS_Q8>::new(Role::Keys, key_tile(turn), size, 0);
    let load_values =
        |turn: usize| Loaded::<KEPT, VALUES_Q8>::new(Role::Values, value_tile(turn), size, job.first_dimension / GROUP);
    const AHEAD: usize = 3;
    (0..AHEAD).for_each(prefetch_turn);
    let sources = [0, 1].map(|side| {
        let (row, column) = job.place(first_query + side_row(side));
        args.queries.at(row * job.row_width() + column)
    });

    wait_for_inputs();
    let mut keys = load_keys(0);
    let stride = KEPT * GROUP + TRAILER;
    let results = shared().cast::<f32>().add(job.warp * TILE * stride);
    let queries = Queries::<GROUPS>::load(sources, results.cast());
    let mut softmax = Softmax { largest: [NO_SCORE; 2], totals: [0.0; 2], scale: rsqrt(size as f32) * LOG2_E };
    let mut sums = [[[0.0; 8]; 2]; KEPT];
    // NVIDIA has the registers to load a tile while the one before is in use.
    let early = layout() == Layout::Nvidia;
    let mut turn = 0;
    while job.tile(turn) <= last_tile {
        if !early {
            keys = load_keys(turn);
        }
        let mut values = load_values(turn);
        prefetch_turn(turn + AHEAD);
        let mut scores = [[0.0; 8]; 2];
        for group in 0..GROUPS {
            for half in 0..2 {
                scores[half] =
                    multiply::<TILE>(queries.fragment(group, half), keys.fragment(group, half), scores[half]);
            }
        }
        keep_order();
        if early {
            keys = load_keys(turn + 1);
        } else {
            values = load_values(turn);
        }
        let scores = core::array::from_fn(|i| {
            let visible = (job.tile(turn) * TILE + sum_column(i)) as u32 <= limits[sum_side(i)];
            if visible { scores[0][i] + scores[1][i] } else { f32::NEG_INFINITY }
        });
        let weights = softmax.weigh(scores, sums.as_flattened_mut());
        for group in 0..KEPT {
            for half in 0..2 {
                sums[group][half] = multiply::<TILE>(weights, values.fragment(group, half), sums[group][half]);
            }
        }
        turn += 1;
    }

    // The warp meets here, and so is done with its queries.
    let totals = reduce_rows(softmax.totals, |a, b| a + b);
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
        let doubled = layout() == Layout::Rdna3;
        GROUPS * GROUP * (1 + usize::from(doubled)) <= MAX_WIDTH
    }

    unsafe fn spare_at(&self, group: usize, half: usize) -> *mut u8 {
        self.spare.add(((2 * group + half) * WARP + lane()) * crate::memory::VECTOR_BYTES)
    }

    unsafe fn load(sources: [*mut f32; 2], spare: *mut u8) -> Self {
        let mut queries = Self { registers: [[[0; 4]; 2]; GROUPS], spare };
        for group in 0..GROUPS {
            for half in 0..2 {
                queries.registers[group][half] = core::array::from_fn(|word| {
                    let pair = sources[word % 2].add(group * GROUP + half * TILE + 2 * word_pair(word));
                    let pair = pair.cast::<u64>().read();
                    pack_halves(f32::from_bits(pair as u32), f32::from_bits((pair >> 32) as u32))
                });
            }
        }
        if !Self::fit_in_registers() {
            for i in 0..2 * GROUPS {
                crate::intrinsics::store_vector(queries.spare_at(i / 2, i % 2), queries.registers[i / 2][i % 2]);
            }
        }
        queries
    }

    unsafe fn fragment(&self, group: usize, half: usize) -> Fragment {
        if Self::fit_in_registers() {
            self.registers[group][half]
        } else {
            crate::intrinsics::reload_vector(self.spare_at(group, half))
        }
    }
}

/// A running softmax for each side's query. Scores are kept in units of log 2.
struct Softmax {
    largest: [f32; 2],
    /// This lane's share of the total weight.
    totals: [f32; 2],
    scale: f32,
}

impl Softmax {
    /// Turns a tile's scores into weights, and rescales `sums` if the largest score grew.
    fn weigh(&mut self, scores: Sums, sums: &mut [Sums]) -> Fragment {
        let scores = scores.map(|score| score * self.scale);
        let mut own = self.largest;
        for i in 0..8 {
            own[sum_side(i)] = own[sum_side(i)].max(scores[i]);
        }
        if any(own != self.largest) {
            let largest = reduce_rows(own, f32::max);
            let kept = [0, 1].map(|side| exp2(self.largest[side] - largest[side]));
            for sums in sums {
                *sums = core::array::from_fn(|i| sums[i] * kept[sum_side(i)]);
            }
            self.totals = [0, 1].map(|side| self.totals[side] * kept[side]);
            self.largest = largest;
        }
        let weights: Sums = core::array::from_fn(|i| exp2(scores[i] - self.largest[sum_side(i)]));
        for i in 0..8 {
            self.totals[sum_side(i)] += weights[i];
        }
        core::array::from_fn(|word| pack_halves(weights[2 * word], weights[2 * word + 1]))
    }
}

/// Joins the warps' results, and then the splits', and writes the output.
unsafe fn join(job: &Job, width: usize) {
    let (args, stride) = (job.args, width + TRAILER);
    let dimension = thread() % (width / 4) * 4;
    let queries = (thread() / (width / 4)..job.count).step_by(WARPS * WARP / (width / 4));
    let [x, y, z] = block();
    let first_split = (z * args.grid[1] as usize + y) * args.grid[0] as usize + x - job.split;
    let partial = |split: usize, query: usize| args.partials.at(((first_split + split) * TILE + query) * stride);

    let warps = if job.is_split() { WARPS } else { 1 };
    for query in queries.clone() {
        let from = shared().cast::<f32>().add(query * stride);
        let result = Partial::merge::<WARPS>(from, width, TILE * stride, warps, dimension);
        if job.busy_splits == 1 {
            job.write(query, dimension, result);
        } else {
            result.store(partial(job.split, query), width, dimension);
        }
    }
    if job.busy_splits == 1 {
        return;
    }

    barrier();
    let (earlier, last) = (shared().cast::<u32>(), job.busy_splits as u32 - 1);
    if thread() == 0 {
        *earlier = arrive(args.arrivals.at(first_split), last);
    }
    barrier();
    if *earlier == last {
        for query in queries {
            let result = Partial::merge::<16>(partial(0, query), width, TILE * stride, job.busy_splits, dimension);
            job.write(query, dimension, result);
        }
    }
}
