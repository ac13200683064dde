//! What the attention kernels are given, and which queries a block takes.
//!
//! A span's *queries* for one key head are its rows times the query heads that share that key head.

use super::Span;
use super::cache::Cache;
use crate::Ptr;
use crate::intrinsics::{block, pack_halves, reciprocal, sigmoid};
use crate::operand::Operand;
use crate::registers::registers;
use crate::tile::{Fragment, Sums, TILE, side_row, sum_column, word_pair};

#[derive(Clone, Copy)]
#[repr(C)]
pub struct AttendArgs {
    pub spans: Ptr<Span>,
    pub queries: Ptr<f32>,
    /// May be null.
    pub output_gate: Ptr<f32>,
    pub keys: Cache,
    pub values: Cache,
    pub output: Operand,
    /// Query heads for each key head.
    pub sharers: u32,
    /// The rest concerns only launches that split the positions, and [`merge`](super::merge).
    pub splits: u32,
    pub partials: Ptr<f32>,
    /// The most queries that a span has for a key head.
    pub longest: u64,
}

/// A block's queries.
pub struct Job<'a> {
    pub args: &'a AttendArgs,
    pub span: Span,
    pub key_head: usize,
    pub count: usize,
    head_size: usize,
    first: usize,
}

impl<'a> Job<'a> {
    /// One of a span's groups of `size` queries, which is empty past the last. Later queries have more to do, so they go first.
    pub unsafe fn new(
        args: &'a AttendArgs,
        span: usize,
        key_head: usize,
        head_size: usize,
        size: usize,
        order: usize,
    ) -> Self {
        let span = *args.spans.at(span);
        let queries = (span.rows * args.sharers) as usize;
        let groups = queries.div_ceil(size);
        let first = if order < groups { (groups - 1 - order) * size } else { queries };
        Self { args, span, key_head, count: (queries - first).min(size), head_size, first }
    }

    /// The row in the span, and the query head, of one of the block's queries. Those past the end repeat the last.
    fn row_and_head(&self, query: usize) -> (usize, usize) {
        let (query, sharers) = (self.first as u32 + (query as u32).min(self.count as u32 - 1), self.args.sharers);
        ((query / sharers) as usize, self.key_head * sharers as usize + (query % sharers) as usize)
    }

    pub fn position(&self, query: usize) -> u32 {
        self.span.position + self.row_and_head(query).0 as u32
    }

    /// A query's number among all those of the launch, which has `heads` blocks along y.
    pub fn number(&self, query: usize, heads: usize) -> usize {
        (block()[2] * heads + block()[1]) * self.args.longest as usize + self.first + query
    }

    /// The first tile of this block's head in `cache`.
    pub unsafe fn head_in(&self, cache: Cache) -> *const u8 {
        cache.head(self.span.slot as usize, self.key_head)
    }

    pub fn place(&self, query: usize) -> Place {
        let (row, head) = self.row_and_head(query);
        let (row, column) = (self.span.first_row as usize + row, head * self.head_size);
        Place { row, column, at: row * self.args.keys.heads() * self.args.sharers as usize * self.head_size + column }
    }

    /// The places of this lane's sides, in the tile of queries that starts with `first`.
    pub fn sides(&self, first: usize) -> [Place; 2] {
        [0, 1].map(|side| self.place(first + side_row(side)))
    }

    /// The queries' fragment for the 16 dimensions from `dimension` on.
    pub unsafe fn fragment(&self, sides: [Place; 2], dimension: usize) -> Fragment {
        registers(|word| {
            let pair = self.args.queries.at(sides[word % 2].at + dimension + 2 * word_pair(word)).cast::<u64>().read();
            pack_halves(f32::from_bits(pair as u32), f32::from_bits((pair >> 32) as u32))
        })
    }

    /// Stores `N` pairs of a query's results, each with its first dimension, which is even.
    pub unsafe fn write<const N: usize>(&self, place: Place, mut pairs: [(usize, [f32; 2]); N]) {
        if !self.args.output_gate.is_null() {
            let gate = |dimension: usize| sigmoid(*self.args.output_gate.at(place.at + dimension));
            pairs = pairs.map(|(dimension, [a, b])| (dimension, [a * gate(dimension), b * gate(dimension + 1)]));
        }
        for (dimension, [a, b]) in pairs {
            *self.args.output.at(place.row, place.column + dimension).cast() = pack_halves(a, b);
        }
    }

    /// Stores the `results` of the tile of queries that starts with `first`, divided by each side's total weight.
    pub unsafe fn write_tile<const TILES: usize>(
        &self,
        first: usize,
        sides: [Place; 2],
        results: &[Sums; TILES],
        totals: [f32; 2],
    ) {
        for side in 0..2 {
            if first + side_row(side) < self.count {
                self.write_side(sides[side], side, results, totals[side]);
            }
        }
    }

    /// The same for the query of one `side`.
    pub unsafe fn write_side<const TILES: usize>(
        &self,
        place: Place,
        side: usize,
        results: &[Sums; TILES],
        total: f32,
    ) {
        let scale = reciprocal(total);
        let pair = |tile: usize, i: usize| (tile * TILE + sum_column(i), [i, i + 1].map(|i| results[tile][i] * scale));
        for half in 0..2 {
            self.write::<TILES>(place, registers(|tile| pair(tile, 4 * half + 2 * side)));
        }
    }
}

/// Where a query's head starts.
#[derive(Clone, Copy)]
pub struct Place {
    row: usize,
    column: usize,
    /// The same, as an index into a buffer of floats.
    at: usize,
}
