//! Joins the results that several warps, or blocks, have for the same query over different positions.
//!
//! [`MERGE`] follows a launch with several splits, and has its y and z. Block x takes
//! [`queries_in_block`] queries. `partials` has [`partial_bytes`] for each split of each query of the launch.

use super::direct::{MAX_WIDTH, RUN_POSITIONS};
use super::job::{AttendArgs, Job};
use super::softmax::NO_SCORE;
use crate::intrinsics::{block, exp2, fma, reciprocal, start_next, thread, wait_for_inputs};
use crate::memory::{load_floats, store_floats};
use crate::registers::registers;

pub const THREADS: usize = 128;

kernel!(MERGE: AttendArgs, 128 x 1 = merge);

/// A thread has four dimensions of a query.
pub fn queries_in_block(head_size: usize) -> usize {
    THREADS * 4 / head_size.min(MAX_WIDTH)
}

pub fn partial_bytes(head_size: usize) -> usize {
    (head_size.min(MAX_WIDTH) + TRAILER) * size_of::<f32>()
}

unsafe fn merge(args: &AttendArgs) {
    start_next();
    let ([x, y, z], size) = (block(), args.keys.head_size());
    // Both divisors are powers of two.
    let (width, parts) = (size.min(MAX_WIDTH), size.div_ceil(MAX_WIDTH));
    let job = Job::new(args, z, y >> parts.ilog2(), size, (THREADS * 4) >> width.ilog2(), x);
    let query = (thread() * 4) >> width.ilog2();
    if query >= job.count {
        return;
    }
    let target = Target::new(&job, query, width, parts);
    wait_for_inputs();
    if target.busy_splits > 1 {
        let stride = width + TRAILER;
        target.write(Partial::merge::<16>(target.partial(0), width, stride, target.busy_splits, target.dimension));
    }
}

/// Where a thread's four dimensions of a query go.
pub(super) struct Target<'a> {
    job: &'a Job<'a>,
    query: usize,
    width: usize,
    parts: usize,
    pub dimension: usize,
    /// Splits that have any position for the query.
    busy_splits: u32,
}

impl<'a> Target<'a> {
    /// A head has `parts` blocks along y, each with `width` dimensions of the result.
    pub fn new(job: &'a Job, query: usize, width: usize, parts: usize) -> Self {
        let busy_splits = (job.position(query) / RUN_POSITIONS as u32 + 1).min(job.args.splits.max(1));
        Self { job, query, width, parts, dimension: (thread() * 4) & (width - 1), busy_splits }
    }

    unsafe fn partial(&self, split: u32) -> *mut f32 {
        let args = self.job.args;
        let number = self.job.number(self.query, args.keys.heads() * self.parts);
        args.partials.at((number * args.splits as usize + split as usize) * (self.width + TRAILER))
    }

    unsafe fn write(&self, result: Partial) {
        let (scale, first) = (reciprocal(result.total), (block()[1] & (self.parts - 1)) * self.width + self.dimension);
        let results = [0, 2].map(|i| (first + i, [i, i + 1].map(|i| result.values[i] * scale)));
        self.job.write(self.job.place(self.query), results);
    }

    /// Takes the result of `split`. That of a query's only split is its output.
    pub unsafe fn take(&self, split: u32, result: Partial) {
        match self.busy_splits {
            busy if split >= busy => {}
            1 => self.write(result),
            _ => result.store(self.partial(split), self.width, self.dimension),
        }
    }

    /// The same for a whole head, which lies in one `side` of a warp's `results`, as NVIDIA lays them out.
    #[cfg(any(not(on_gpu), gpu = "sm_90"))]
    pub unsafe fn take_side<const TILES: usize>(
        &self,
        split: u32,
        side: usize,
        results: &[crate::tile::Sums; TILES],
        [largest, total]: [f32; 2],
    ) {
        use crate::tile::{TILE, sum_column, word_pair};
        match self.busy_splits {
            busy if split >= busy => {}
            1 => self.job.write_side(self.job.place(self.query), side, results, total),
            _ => {
                let to = self.partial(split);
                for tile in 0..TILES {
                    for i in [2 * side, 2 * side + 4] {
                        let [low, high] = [i, i + 1].map(|i| u64::from(results[tile][i].to_bits()));
                        *to.add(tile * TILE + sum_column(i)).cast() = low | high << 32;
                    }
                }
                if word_pair(0) == 0 {
                    Partial::store_trailer(to.add(self.width), largest, total);
                }
            }
        }
    }
}

/// In memory a result is its dimensions, then its largest score and its total weight, padded to a vector.
pub(super) const TRAILER: usize = 4;

/// Four dimensions of a query's result, not yet divided by `total`.
#[derive(Clone, Copy)]
pub(super) struct Partial {
    pub largest: f32,
    pub total: f32,
    pub values: [f32; 4],
}

impl Partial {
    /// Joins `count` results of `width` dimensions that lie `stride` floats apart, loading `BURST` at a time.
    /// A result that saw no position changes no bit.
    pub unsafe fn merge<const BURST: usize>(
        first: *const f32,
        width: usize,
        stride: usize,
        count: u32,
        dimension: usize,
    ) -> Self {
        let mut merged = Self { largest: NO_SCORE, total: 0.0, values: [0.0; 4] };
        for burst in 0..count.div_ceil(BURST as u32) {
            let index = |i: usize| burst * BURST as u32 + i as u32;
            let parts: [Self; BURST] = registers(|i| {
                let from = first.add(index(i).min(count - 1) as usize * stride);
                let [largest, total, ..] = load_floats(from.add(width));
                Self { largest, total, values: load_floats(from.add(dimension)) }
            });
            let largest = parts.iter().fold(merged.largest, |largest, part| largest.max(part.largest));
            let kept = exp2(merged.largest - largest);
            merged = Self { largest, total: merged.total * kept, values: merged.values.map(|value| value * kept) };
            for i in 0..BURST {
                let weight = if index(i) < count { exp2(parts[i].largest - largest) } else { 0.0 };
                merged.total = fma(weight, parts[i].total, merged.total);
                merged.values = registers(|j| fma(weight, parts[i].values[j], merged.values[j]));
            }
        }
        merged
    }

    unsafe fn store(self, to: *mut f32, width: usize, dimension: usize) {
        store_floats(to.add(dimension), self.values);
        if dimension == 0 {
            Self::store_trailer(to.add(width), self.largest, self.total);
        }
    }

    unsafe fn store_trailer(to: *mut f32, largest: f32, total: f32) {
        store_floats(to, [largest, total, 0.0, 0.0]);
    }
}
