//! Attention: store the batch's keys and values, then attend with a few queries of one key head at a time.

use std::mem::take;

use rayon::prelude::*;

use super::cache::{QUERIES, SIDE, Tiles};
use super::grid::Grid;
use super::simd::{Kernel, Simd};
use super::{Memory, math};
use crate::device::{Attention, CacheFormat, CacheShape, Rope, RopeStyle, Span, Vector};

const MAX_HEAD_SIZE: usize = 256;

/// 32 values for each of the queries that share a pass.
type Band = [[f32; SIDE]; QUERIES];

/// The keys and the values of a cache.
pub fn halves(shape: CacheShape) -> [Tiles; 2] {
    [(shape.keys, true), (shape.values, false)].map(|(format, are_keys)| Tiles {
        format,
        are_keys,
        head_size: shape.head_size,
    })
}

/// The sine and cosine of each pair of each row of a batch. Layers share them.
#[derive(Default)]
pub struct Angles {
    frequencies: Option<Vector>,
    turns: Vec<(f32, f32)>,
}

impl Angles {
    fn update(&mut self, spans: &[Span], handle: Vector, frequencies: &[f32]) {
        if self.frequencies.replace(handle) == Some(handle) {
            return;
        }
        self.turns.clear();
        for position in spans.iter().flat_map(|it| it.position..it.position + it.rows) {
            self.turns.extend(frequencies.iter().map(|&frequency| {
                let (sin, cos) = (position as f64 * f64::from(frequency)).sin_cos();
                (sin as f32, cos as f32)
            }));
        }
    }

    #[inline(always)]
    fn rotate(&self, rope: Rope, row: usize, head: &mut [f32]) {
        let pairs = rope.frequencies.len;
        let turns = &self.turns[row * pairs..][..pairs];
        let turned = |a: f32, b: f32, (sin, cos): (f32, f32)| (a * cos - b * sin, a * sin + b * cos);
        match rope.style {
            RopeStyle::Adjacent => {
                for ([a, b], &turn) in head.as_chunks_mut().0.iter_mut().zip(turns) {
                    (*a, *b) = turned(*a, *b, turn);
                }
            }
            RopeStyle::Halves => {
                let (first, second) = head.split_at_mut(pairs);
                for ((a, b), &turn) in first.iter_mut().zip(second).zip(turns) {
                    (*a, *b) = turned(*a, *b, turn);
                }
            }
        }
    }
}

/// One attention op over one batch.
#[derive(Clone, Copy)]
struct Job<'a> {
    memory: &'a Memory,
    op: &'a Attention,
    angles: &'a Angles,
}

/// A query head of a row of the batch.
#[derive(Clone, Copy)]
struct Query {
    row: usize,
    head: usize,
    position: usize,
}

impl Memory {
    pub(super) fn attention(&mut self, spans: &[Span], op: &Attention, angles: &mut Angles) {
        let frequencies = op.rope.frequencies;
        angles.update(spans, frequencies, &self.vectors[frequencies.id]);
        let mut cache = take(&mut self.caches[op.cache.id]);
        self.write_operand(op.output, |memory, output| {
            let job = Job { memory, op, angles };
            let output = Grid::new(output, op.output.width);
            let shape = op.cache.shape;
            let sizes = halves(shape).map(|tiles| tiles.head_bytes(shape.positions));
            let slots = cache.par_chunks_mut(shape.kv_heads * (sizes[0] + sizes[1]));
            slots.enumerate().for_each(|(slot, heads)| {
                let Some((first_row, span)) = super::find_span(spans, slot) else {
                    return;
                };
                let heads = heads.par_chunks_mut(sizes[0] + sizes[1]).enumerate();
                heads.for_each(|(kv_head, bytes)| {
                    let (keys, values) = bytes.split_at_mut(sizes[0]);
                    job.store(span, first_row, kv_head, [keys, values]);
                    job.attend(span, first_row, kv_head, [keys, values], &output);
                });
            });
        });
        self.caches[op.cache.id] = cache;
    }
}

impl Job<'_> {
    fn store(self, span: Span, first_row: usize, kv_head: usize, [keys, values]: [&mut [u8]; 2]) {
        let [key_tiles, value_tiles] = halves(self.op.cache.shape);
        let (memory, size) = (self.memory, key_tiles.head_size);
        memory.isa.vectorize(
            #[inline(always)]
            || {
                let key = &mut [0.0; MAX_HEAD_SIZE][..size];
                for (row, position) in (first_row..).zip(span.position..span.position + span.rows) {
                    key.copy_from_slice(memory.head(self.op.keys, row, kv_head, size));
                    self.prepare(key, self.op.norm.map(|norm| norm.key_gain), row);
                    key_tiles.store(keys, position, key);
                    let value = memory.head(self.op.values, row, kv_head, size);
                    value_tiles.store(values, position, value);
                }
            },
        );
    }

    #[inline(always)]
    fn prepare(self, head: &mut [f32], gain: Option<Vector>, row: usize) {
        if let (Some(norm), Some(gain)) = (self.op.norm, gain) {
            math::rms_norm(head, &self.memory.vectors[gain.id], norm.epsilon);
        }
        self.angles.rotate(self.op.rope, row, head);
    }

    fn attend(self, span: Span, first_row: usize, kv_head: usize, cache: [&[u8]; 2], output: &Grid) {
        let group = self.op.queries.width / self.op.keys.width;
        let count = span.rows * group;
        let passes = (0..count.div_ceil(QUERIES)).into_par_iter();
        passes.for_each_init(Vec::new, |scores, pass| {
            let first = pass * QUERIES;
            // A short pass repeats its last query.
            let query = |i: usize| {
                let index = (first + i).min(count - 1);
                Query {
                    row: first_row + index / group,
                    head: kv_head * group + index % group,
                    position: span.position + index / group,
                }
            };
            self.memory.isa.run(Pass { job: self, queries: std::array::from_fn(query), cache, scores, output });
        });
    }
}

struct Pass<'a> {
    job: Job<'a>,
    /// In order of position.
    queries: [Query; QUERIES],
    cache: [&'a [u8]; 2],
    scores: &'a mut Vec<Band>,
    output: &'a Grid<'a>,
}

impl Kernel for Pass<'_> {
    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        let [keys, values] = halves(self.job.op.cache.shape);
        let bands = keys.head_size / SIDE;
        let seen = self.queries[QUERIES - 1].position + 1;
        let queries = self.prepared_queries();
        self.scores.clear();
        self.scores.resize(seen.div_ceil(SIDE), [[0.0; SIDE]; QUERIES]);
        let mut tiles = self.cache[0].chunks_exact(keys.tile_bytes());
        for scores in &mut *self.scores {
            for (query, tile) in queries[..bands].iter().zip(&mut tiles) {
                accumulate(simd, keys, tile, SIDE, query, scores);
            }
        }
        let totals = self.exponentiate();
        let mut sums = [[[0.0; SIDE]; QUERIES]; MAX_HEAD_SIZE / SIDE];
        let mut tiles = self.cache[1].chunks_exact(values.tile_bytes());
        for (index, weights) in self.scores.iter().enumerate() {
            for (sums, tile) in sums[..bands].iter_mut().zip(&mut tiles) {
                accumulate(simd, values, tile, seen - index * SIDE, weights, sums);
            }
        }
        self.finish(&sums[..bands], totals);
    }
}

/// [`Tiles::accumulate`], with the format known to the compiler.
#[inline(always)]
fn accumulate<S: Simd>(simd: S, tiles: Tiles, tile: &[u8], lines: usize, weights: &Band, sums: &mut Band) {
    macro_rules! known {
        ($($format:path),*) => {
            match tiles.format {
                $($format => {
                    let tiles = Tiles { format: $format, ..tiles };
                    tiles.accumulate(simd, &tile[..tiles.tile_bytes()], lines, weights, sums);
                })*
            }
        };
    }
    known!(CacheFormat::F32, CacheFormat::F16, CacheFormat::Q8_0);
}

impl Pass<'_> {
    #[inline(always)]
    fn prepared_queries(&self) -> [Band; MAX_HEAD_SIZE / SIDE] {
        let Job { memory, op, .. } = self.job;
        let size = op.cache.shape.head_size;
        let scale = (size as f32).sqrt().recip();
        let mut bands = [[[0.0; SIDE]; QUERIES]; MAX_HEAD_SIZE / SIDE];
        let head = &mut [0.0; MAX_HEAD_SIZE][..size];
        for (i, query) in self.queries.iter().enumerate() {
            head.copy_from_slice(memory.head(op.queries, query.row, query.head, size));
            self.job.prepare(head, op.norm.map(|norm| norm.query_gain), query.row);
            for (band, values) in bands.iter_mut().zip(head.as_chunks::<SIDE>().0) {
                for lane in 0..SIDE {
                    band[i][lane] = values[lane] * scale;
                }
            }
        }
        bands
    }

    /// Turns each query's scores into weights, zero past its position, and returns their sums.
    #[inline(always)]
    fn exponentiate(&mut self) -> [f32; QUERIES] {
        let mut totals = [0.0; QUERIES];
        for (i, query) in self.queries.iter().enumerate() {
            let seen = query.position + 1;
            for (index, band) in self.scores.iter_mut().enumerate().skip(seen / SIDE) {
                band[i][seen.saturating_sub(index * SIDE)..].fill(f32::NEG_INFINITY);
            }
            let mut lanes = [f32::NEG_INFINITY; SIDE];
            for band in &*self.scores {
                for (top, &score) in lanes.iter_mut().zip(&band[i]) {
                    *top = math::larger(*top, score);
                }
            }
            let top = math::reduce(&lanes, f32::NEG_INFINITY, |x| x, math::larger);
            let mut lanes = [0.0; SIDE];
            for band in &mut *self.scores {
                for (total, score) in lanes.iter_mut().zip(&mut band[i]) {
                    *score = math::weight(*score - top);
                    *total += *score;
                }
            }
            totals[i] = math::reduce(&lanes, 0.0, |x| x, |a, b| a + b);
        }
        totals
    }

    #[inline(always)]
    fn finish(&self, sums: &[Band], totals: [f32; QUERIES]) {
        let Job { memory, op, .. } = self.job;
        let size = op.cache.shape.head_size;
        for (i, query) in self.queries.iter().enumerate() {
            let columns = query.head * size..(query.head + 1) * size;
            // SAFETY: each head of each row is in one pass.
            let output = unsafe { self.output.part(query.row, columns) };
            let scale = totals[i].recip();
            for (output, band) in output.as_chunks_mut::<SIDE>().0.iter_mut().zip(sums) {
                for lane in 0..SIDE {
                    output[lane] = band[i][lane] * scale;
                }
            }
            if let Some(gates) = op.output_gate {
                let gates = memory.head(gates, query.row, query.head, size);
                for (value, &gate) in output.iter_mut().zip(gates) {
                    *value *= math::sigmoid(gate);
                }
            }
        }
    }
}
