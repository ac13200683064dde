//! What the attention kernels are given, and which queries a block takes.
//!
//! A span's *queries* for one key head are its rows times the query heads that share that key head.

use super::Span;
use super::cache::Cache;
use crate::Ptr;
use crate::intrinsics::{pack_halves, sigmoid};
use crate::operand::Operand;
use crate::registers::registers;
use crate::tile::{Fragment, side_row, word_pair};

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
    /// The rest concerns [`direct`](super::direct) alone.
    pub splits: u32,
    pub partials: Ptr<f32>,
    pub arrivals: Ptr<u32>,
    /// The launch's size along x and y.
    pub grid: [u32; 2],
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
}

/// Where a query's head starts.
#[derive(Clone, Copy)]
pub struct Place {
    row: usize,
    column: usize,
    /// The same, as an index into a buffer of floats.
    at: usize,
}
