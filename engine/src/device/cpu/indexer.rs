//! The Lightning Indexer's ops. A slot's keys lie as one head's do in attention's cache.

use std::array::from_fn;
use std::mem::take;

use lf_kernels::indexer::select::rank;
use rayon::prelude::*;

use super::Memory;
use super::cache::{QUERIES, SIDE, Tiles};
use super::simd::{Kernel, Simd};
use crate::device::indexer::{HEAD_SIZE, HEADS, Index, Scoring, TopK, WIDTH};
use crate::device::{CacheFormat, Span};

pub const KEYS: Tiles = Tiles { format: CacheFormat::F16, are_keys: true, head_size: HEAD_SIZE };

/// The positions in one task.
const STRETCH: usize = 16 * SIDE;

/// A few heads' values for each tile of a key.
type Heads = [[[f32; SIDE]; QUERIES]; HEAD_SIZE / SIDE];

/// Each row's slot and position.
fn places(spans: &[Span]) -> Vec<(usize, usize)> {
    spans.iter().flat_map(|span| (span.position..).take(span.rows).map(|position| (span.slot, position))).collect()
}

impl Memory {
    pub(super) fn index(&mut self, spans: &[Span], op: &Index) {
        let (places, slot_bytes) = (places(spans), KEYS.head_bytes(op.cache.positions));
        for (&(slot, position), key) in places.iter().zip(self.floats[op.keys.id].chunks(HEAD_SIZE)) {
            KEYS.store(&mut self.caches[op.cache.id][slot * slot_bytes..], position, key);
        }
        let Some(Scoring { queries, weights, scores }) = op.scoring else { return };
        let mut values = take(&mut self.floats[scores.id]);
        values.par_chunks_mut(scores.width).zip(places).enumerate().for_each(|(row, (scores, (slot, position)))| {
            let (query, weights) = (self.head(queries, row, 0, WIDTH).as_chunks().0, self.head(weights, row, 0, HEADS));
            let heads = |group| from_fn(|tile| from_fn(|i| query[(group * QUERIES + i) * (HEAD_SIZE / SIDE) + tile]));
            let queries: Vec<Heads> = (0..HEADS / QUERIES).map(heads).collect();
            scores[..=position].par_chunks_mut(STRETCH).enumerate().for_each(|(stretch, scores)| {
                let keys = &self.caches[op.cache.id][slot * slot_bytes + KEYS.head_bytes(stretch * STRETCH)..];
                self.isa.run(Stretch { queries: &queries, weights, keys, scores });
            });
        });
        self.floats[scores.id] = values;
    }

    pub(super) fn top_k(&mut self, spans: &[Span], op: &TopK) {
        let mut values = take(&mut self.floats[op.picks.id]);
        let rows = values.par_chunks_mut(op.picks.width).zip(self.floats[op.scores.id].par_chunks(op.scores.width));
        rows.zip(places(spans)).for_each(|((picks, scores), (_, position))| pick(&scores[..=position], picks));
        self.floats[op.picks.id] = values;
    }
}

/// One row's scores for some neighbouring keys.
struct Stretch<'a> {
    queries: &'a [Heads],
    weights: &'a [f32],
    keys: &'a [u8],
    scores: &'a mut [f32],
}

impl Kernel for Stretch<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        for (scores, keys) in self.scores.chunks_mut(SIDE).zip(self.keys.chunks(KEYS.head_bytes(SIDE))) {
            let mut totals = [0.0; SIDE];
            for (heads, weights) in self.queries.iter().zip(self.weights.chunks(QUERIES)) {
                let mut sums = [[0.0; SIDE]; QUERIES];
                for (heads, tile) in heads.iter().zip(keys.chunks(KEYS.tile_bytes())) {
                    KEYS.accumulate(simd, tile, SIDE, heads, &mut sums);
                }
                for (sums, weight) in sums.iter().zip(weights) {
                    for (total, &sum) in totals.iter_mut().zip(sums) {
                        *total += weight * if sum < 0.0 { 0.0 } else { sum };
                    }
                }
            }
            scores.copy_from_slice(&totals[..scores.len()]);
        }
    }
}

/// It keeps only candidates that beat the k-th best so far, which soon are few.
fn pick(scores: &[f32], picks: &mut [f32]) {
    let (mut best, mut bar) = (Vec::with_capacity(2 * picks.len()), u64::MAX);
    let thin = |best: &mut Vec<u64>| {
        let kept = picks.len().min(best.len());
        let worst = *best.select_nth_unstable(kept - 1).1;
        best.truncate(kept);
        worst
    };
    for (position, &score) in (0..).zip(scores) {
        let candidate = u64::from(rank(score)) << 32 | position;
        if candidate < bar {
            best.push(candidate);
            if best.len() == 2 * picks.len() {
                bar = thin(&mut best);
            }
        }
    }
    thin(&mut best);
    best.sort_unstable_by_key(|&candidate| candidate as u32);
    picks.fill(-1.0);
    picks.iter_mut().zip(best).for_each(|(pick, candidate)| *pick = candidate as u32 as f32);
}
