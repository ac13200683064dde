//! Cases for the Lightning Indexer, and the ops that time it.

use std::ops::RangeInclusive;

use half::f16;
use rayon::prelude::*;

use super::attention::spans;
use super::rig::Rows;
use super::timing::random_floats;
use super::{Case, Judge, Outcome, Rig, Tier, reference};
use crate::Result;
use crate::device::indexer::{HEAD_SIZE, HEADS, Index, IndexCache, Scoring, TopK, WIDTH};
use crate::device::{Op, Span};

const SLOTS: usize = 3;
/// The scores that the reference works out for a batch. Past them it checks a sample, and that the rest are finite.
const REFERENCE_BUDGET: usize = 1 << 14;
/// What a score is before the op. No sum gives it, and it would win any top k that looked at it.
const UNTOUCHED: f32 = f32::MAX;

/// Spans, each as (slot, position, rows).
type Batch = &'static [(usize, usize, usize)];

/// Batches that end on either side of a run of keys, go back over stale positions, and mix sequences.
const DECODE: &[Batch] = &[&[(1, 0, 1)], &[(1, 1, 3)], &[(2, 31, 2)], &[(0, 600, 1)], &[(2, 63, 1), (0, 64, 1)]];
const VERIFY: &[Batch] = &[&[(1, 0, 4)], &[(1, 59, 8)], &[(2, 20, 15)], &[(2, 2, 1), (0, 130, 2), (1, 5, 5)]];
const PREFILL: &[Batch] = &[&[(0, 0, 16)], &[(1, 50, 29)], &[(2, 600, 2), (0, 9, 14), (1, 3, 1)]];
const LONG: &[Batch] =
    &[&[(1, 140_000, 1)], &[(1, 139_990, 4)], &[(0, 131_071, 8)], &[(2, 70_001, 15)], &[(0, 100_000, 16)]];
const PROMPTS: &[Batch] = &[&[(0, 0, 700), (1, 9000, 1), (2, 4000, 130)]];

pub(super) fn cases(tier: Tier) -> Vec<Case> {
    let mut scripts = vec![("decode", DECODE), ("verify", VERIFY), ("prefill", PREFILL)];
    // Each is a batch, and a k. They take one round on a GPU, then two, then three.
    let mut selections: Vec<(Batch, usize)> = vec![
        (&[(0, 0, 2), (1, 1500, 1)], 1),
        (&[(0, 510, 3)], 512),
        (&[(0, 32_767, 2), (1, 7, 1)], 2048),
        (&[(0, 270_000, 1)], 4096),
    ];
    if tier == Tier::Full {
        scripts.extend([("long", LONG), ("prompts", PROMPTS)]);
        selections.extend([(&[(0, 491_519, 8)][..], 2048), (&[(0, 400, 200), (2, 40_000, 99)], 512)]);
    }
    let mut cases = Vec::new();
    for (name, script) in scripts {
        cases.push(Case::new(format!("indexer scores {name}"), move |rig| scores(rig, script)));
    }
    for sizes in [1..=3, 4..=8, 3..=4] {
        cases.push(Case::new(format!("indexer invariance rows={sizes:?}"), move |rig| invariance(rig, sizes.clone())));
    }
    for (batch, picks) in selections {
        let name = format!("indexer top-k k={picks} positions={}", positions(&[batch]));
        cases.push(Case::new(name, move |rig| top_k(rig, &spans(batch), positions(&[batch]), picks)));
    }
    cases
}

fn positions(script: &[Batch]) -> usize {
    script.concat().iter().map(|(_, position, rows)| position + rows).max().unwrap_or(0)
}

/// Each row's slot and position.
fn places(spans: &[Span]) -> impl Iterator<Item = (usize, usize)> {
    spans.iter().flat_map(|span| (0..span.rows).map(|row| (span.slot, span.position + row)))
}

/// What the op is given for some rows.
struct Tokens {
    keys: Rows,
    queries: Rows,
    weights: Rows,
}

impl Tokens {
    fn new(rig: &mut Rig, rows: usize) -> Self {
        let [keys, queries, weights] =
            [(HEAD_SIZE, 2.0), (WIDTH, 0.5), (HEADS, 0.1)].map(|(width, reach)| rig.rows(rows, width, reach));
        Self { keys, queries, weights }
    }

    /// The scores of as many of the first rows as `spans` have.
    fn score(&self, rig: &mut Rig, cache: IndexCache, spans: &[Span], judge: &mut Judge) -> Result<Rows> {
        let rows = places(spans).count();
        let scores = rig.floats(&vec![vec![UNTOUCHED; cache.positions]; rows])?;
        let (queries, weights) = (rig.floats(&self.queries[..rows])?, rig.floats(&self.weights[..rows])?);
        let keys = rig.floats(&self.keys[..rows])?;
        rig.device
            .run(spans, &[Op::Index(Index { keys, cache, scoring: Some(Scoring { queries, weights, scores }) })])?;
        rig.read(scores, judge)
    }
}

/// A cache whose every position has a random key, and each slot's keys.
fn full_cache(rig: &mut Rig, positions: usize) -> Result<(IndexCache, Vec<Rows>)> {
    let cache = rig.device.index_cache(SLOTS, positions)?;
    let mut slots = Vec::new();
    for slot in 0..SLOTS {
        slots.push(rig.rows(positions, HEAD_SIZE, 2.0));
        let keys = rig.floats(&slots[slot])?;
        rig.device.run(&spans(&[(slot, 0, positions)]), &[Op::Index(Index { keys, cache, scoring: None })])?;
    }
    Ok((cache, slots))
}

fn scores(rig: &mut Rig, script: &[Batch]) -> Result<Outcome> {
    let mut judge = Judge::new(rig.tolerance.float);
    let (cache, mut keys) = full_cache(rig, positions(script))?;
    for batch in script {
        let spans = spans(batch);
        let tokens = Tokens::new(rig, places(&spans).count());
        places(&spans).zip(&tokens.keys).for_each(|((slot, position), key)| keys[slot][position].clone_from(key));
        // An odd step reaches every lane.
        let step = places(&spans).map(|(_, position)| position + 1).sum::<usize>().div_ceil(REFERENCE_BUDGET) | 1;
        let found = tokens.score(rig, cache, &spans, &mut judge)?;
        for (row, (slot, position)) in places(&spans).enumerate() {
            let (seen, later) = found[row].split_at(position + 1);
            judge.all(row, seen.iter().map(|score| score.abs() < UNTOUCHED));
            judge.all(row, later.iter().map(|&score| score == UNTOUCHED));
            let (queries, weights) = (reference::widen(&tokens.queries[row]), reference::widen(&tokens.weights[row]));
            // The last 16 hold the batch's own keys.
            let sample: Vec<usize> = (0..=position).filter(|at| (at + row) % step == 0 || at + 16 > position).collect();
            let expected = sample.par_iter().map(|&at| {
                let key: Vec<f64> = keys[slot][at].iter().map(|&value| f16::from_f32(value).to_f64()).collect();
                reference::index_score(&queries, &weights, &key)
            });
            // A score is a sum of terms near 1 that may cancel, and the first rows have too few for an RMS to show that.
            let expected: Vec<f64> = expected.collect();
            for (&at, expected) in sample.iter().zip(expected) {
                judge.note((f64::from(seen[at]) - expected).abs() / (1.0 + expected.abs()), (row, at));
            }
        }
    }
    Ok(judge.0)
}

/// A row has the same bits in a batch of each of these sizes.
fn invariance(rig: &mut Rig, sizes: RangeInclusive<usize>) -> Result<Outcome> {
    const POSITION: usize = 30;
    let (mut judge, most) = (Judge::new(0.0), *sizes.end());
    let ((cache, _), tokens) = (full_cache(rig, POSITION + most)?, Tokens::new(rig, most));
    let expected = tokens.score(rig, cache, &spans(&[(1, POSITION, most)]), &mut judge)?;
    for rows in *sizes.start()..most {
        for (row, found) in tokens.score(rig, cache, &spans(&[(1, POSITION, rows)]), &mut judge)?.iter().enumerate() {
            judge.identical(row, found, &expected[row]);
        }
    }
    Ok(judge.0)
}

/// Scores that are spread out, that differ only in their last bits, that often tie, and that are no plain numbers.
fn top_k(rig: &mut Rig, spans: &[Span], positions: usize, picks: usize) -> Result<Outcome> {
    const ODD: [f32; 6] = [0.0, -0.0, f32::NAN, -f32::NAN, f32::NEG_INFINITY, f32::MIN];
    let kinds: [fn(f32) -> f32; 4] =
        [|x| x, |x| x * 1e-4 - 1.0, |x| (x * 40.0).round(), |x| ODD[(x.abs() * 600.0) as usize % ODD.len()]];
    let mut judge = Judge::new(0.0);
    for kind in kinds {
        let row = |(_, position): (usize, usize)| {
            let mut scores: Vec<f32> = rig.values(position + 1, 0.0, 1.0).into_iter().map(kind).collect();
            scores.resize(positions, UNTOUCHED);
            scores
        };
        let rows: Rows = places(spans).map(row).collect();
        let op = TopK { scores: rig.floats(&rows)?, picks: rig.poisoned(rows.len(), picks)? };
        rig.device.run(spans, &[Op::TopK(op)])?;
        for (row, (found, (_, position))) in rig.read(op.picks, &mut judge)?.iter().zip(places(spans)).enumerate() {
            judge.identical(row, found, &reference::top_k(&rows[row][..=position], picks));
        }
    }
    Ok(judge.0)
}

/// Ops that score up to `rows` tokens, each over its own cache with `depth` random keys, and their scores' top `picks`.
/// A GPU multiplies zeros faster than real keys, since they draw less power.
pub(super) fn timed_ops(
    rig: &mut Rig,
    depth: usize,
    rows: usize,
    copies: usize,
    picks: usize,
) -> Result<(Vec<Op>, Op)> {
    const KEYS_AT_ONCE: usize = 1 << 14;
    let caches = (0..copies).map(|_| rig.device.index_cache(1, depth + rows)).collect::<Result<Vec<_>>>()?;
    let ops = |keys, scoring| caches.iter().map(|&cache| Op::Index(Index { keys, cache, scoring })).collect::<Vec<_>>();
    let past = rig.device.floats(KEYS_AT_ONCE, HEAD_SIZE)?;
    for position in (0..depth).step_by(KEYS_AT_ONCE) {
        let count = KEYS_AT_ONCE.min(depth - position);
        let values = rig.values(count * HEAD_SIZE, 0.0, 1.0);
        rig.device.write(past, &values)?;
        rig.device.run(&spans(&[(0, position, count)]), &ops(past, None))?;
    }
    let scores = rig.device.floats(rows, depth + rows)?;
    let scoring =
        Scoring { queries: random_floats(rig, rows, WIDTH)?, weights: random_floats(rig, rows, HEADS)?, scores };
    let top_k = Op::TopK(TopK { scores, picks: rig.device.floats(rows, picks)? });
    Ok((ops(random_floats(rig, rows, HEAD_SIZE)?, Some(scoring)), top_k))
}
