//! Cases for attention. Each runs a few batches over one cache, which the reference mirrors.

use rayon::prelude::*;

use super::rig::Rows;
use super::{Case, Judge, Outcome, Rig, Tier, reference};
use crate::Result;
use crate::device::CacheFormat::{self, F16, Q8_0};
use crate::device::{Attention, Cache, CacheShape, HeadNorm, Op, Rope, RopeStyle, Span};

const EPSILON: f32 = 0.05;
const SLOTS: usize = 3;
const FORMATS: [[CacheFormat; 2]; 4] = [[F16, F16], [Q8_0, Q8_0], [Q8_0, F16], [F16, Q8_0]];

/// The multiply-adds that the reference spends on a batch. Past them it checks a sample of rows, and that the rest are finite.
const REFERENCE_BUDGET: usize = 1 << 27;

/// Batches of spans, each span as (slot, position, rows).
type Script = &'static [&'static [(usize, usize, usize)]];

/// A prompt, decoding, a rollback over stale positions, and several sequences at once.
const SHORT: Script = &[
    &[(1, 0, 17)],
    &[(1, 17, 1)],
    &[(1, 11, 4)],
    &[(2, 0, 1), (1, 15, 2), (0, 0, 5)],
    &[(0, 5, 9), (2, 1, 20), (1, 17, 1)],
];
/// Positions that were never written hold zeros, so a deep cache need not be filled first.
const PAST_256: Script = &[&[(0, 0, 3), (1, 120, 13)], &[(1, 250, 9)], &[(1, 259, 1)], &[(1, 254, 3), (0, 3, 1)]];
const PAST_9000: Script = &[&[(2, 4090, 9)], &[(2, 9001, 2)], &[(2, 9003, 1), (0, 0, 1)]];
/// Enough for the emulator to split a few rows' positions as Hopper does in a long sequence. Rows cross a step and a
/// run, and a short sequence leaves splits idle.
const PAST_2048: Script = &[
    &[(1, 120, 13), (0, 0, 2)],
    &[(1, 1085, 20)],
    &[(1, 2170, 9)],
    &[(1, 2235, 6), (0, 2, 5)],
    &[(0, 125, 5), (1, 2241, 6)],
];
/// The same for Hopper itself.
const PAST_16384: Script = &[&[(1, 120, 13), (0, 0, 2)], &[(1, 16379, 20)], &[(1, 16399, 6), (0, 2, 5)]];
const PREFILL: Script = &[&[(0, 0, 65)], &[(0, 65, 33), (1, 0, 49)]];
const EVERY_BATCH: Script = &[
    &[(0, 0, 257)],
    &[(0, 257, 100), (2, 0, 64)],
    &[(0, 357, 48)],
    &[(0, 405, 16)],
    &[(0, 421, 13)],
    &[(0, 434, 8)],
    &[(0, 442, 7)],
    &[(0, 449, 3), (1, 0, 2), (2, 64, 3)],
    &[(0, 300, 1)],
];
const LONG: Script = &[
    &[(1, 0, 2048)],
    &[(1, 2048, 3000), (0, 0, 700)],
    &[(1, 5048, 4000)],
    &[(1, 9048, 1)],
    &[(1, 9049, 8)],
    &[(1, 9050, 16)],
    &[(0, 700, 1), (1, 9066, 1), (2, 0, 1)],
    &[(1, 9067, 100)],
    &[(1, 9167, 13), (2, 1, 9)],
    &[(1, 16380, 16)],
];

#[derive(Clone, Copy, Debug)]
struct Shape {
    head_size: usize,
    kv_heads: usize,
    group: usize,
    formats: [CacheFormat; 2],
    style: RopeStyle,
    pairs: usize,
    norm: bool,
    gate: bool,
}

/// The `i`-th shape. Over any twelve, each head size meets each group and each pair of formats.
fn shape(i: usize) -> Shape {
    let head_size = [64, 128, 256][i % 3];
    Shape {
        head_size,
        kv_heads: if head_size == 64 { 2 } else { 1 },
        group: [1, 3, 4, 7][i % 4],
        formats: FORMATS[(i + i / 4 + i / 12) % 4],
        style: [RopeStyle::Adjacent, RopeStyle::Halves][i / 2 % 2],
        pairs: head_size / if i % 5 == 2 { 8 } else { 2 },
        norm: i % 5 < 3,
        gate: i % 7 % 3 == 1,
    }
}

pub(super) fn cases(tier: Tier) -> Vec<Case> {
    let mut cases = Vec::new();
    for i in 0..12 {
        let shape = shape(i);
        if tier == Tier::Full || shape.width() <= 896 {
            cases.push(shape.case("short", SHORT));
        }
        if tier == Tier::Full || shape.width() <= 512 {
            cases.push(shape.case("past-256", PAST_256));
        }
    }
    for i in [0, 4, 9] {
        cases.push(shape(i).case("prefill", PREFILL));
        cases.push(shape(i).invariance_case(253));
    }
    // GPUs have a kernel of its own for long spans, where the key heads come in fours.
    cases.extend([0, 4].map(|i| Shape { kv_heads: 4, ..shape(i) }.case("prefill", PREFILL)));
    cases.extend([0, 12].map(|i| shape(i).case("past-9000", PAST_9000)));
    let four_sharers = |i: usize| Shape { kv_heads: 1, group: 4, ..shape(i) };
    cases.extend([1, 6].map(|i| four_sharers(i).case("past-2048", PAST_2048)));
    if tier == Tier::Full {
        cases.extend((0..24).map(|i| four_sharers(i).case("past-16384", PAST_16384)));
        for i in 0..48 {
            let kv_heads = [1, 2, 4, 1, 4][i % 5];
            let shape = Shape { kv_heads, ..shape(i) };
            cases.push(shape.case("every-batch", EVERY_BATCH));
            cases.push(shape.invariance_case([0, 61, 253, 1020, 2045][i % 5]));
        }
        for (i, kv_heads, group) in [(1, 8, 4), (7, 8, 2), (0, 3, 3), (2, 2, 4), (10, 2, 7)] {
            let shape = Shape { kv_heads, group, ..shape(i) };
            cases.push(shape.case("long", LONG));
            cases.push(shape.invariance_case(8188));
        }
    }
    cases
}

impl Shape {
    fn width(self) -> usize {
        self.group * self.kv_heads * self.head_size
    }

    fn name(self) -> String {
        let [keys, values] = self.formats;
        format!(
            "attention head={} heads={}x{} k={keys:?} v={values:?} rope={:?}:{}{}{}",
            self.head_size,
            self.kv_heads,
            self.group,
            self.style,
            self.pairs,
            if self.norm { " norm" } else { "" },
            if self.gate { " gate" } else { "" },
        )
    }

    fn case(self, title: &str, script: Script) -> Case {
        Case::new(format!("{} {title}", self.name()), move |rig| self.test(rig, script))
    }

    fn invariance_case(self, depth: usize) -> Case {
        let name = format!("{} depth={depth} invariance", self.name());
        Case::new(name, move |rig| self.test_invariance(rig, depth))
    }

    fn test(self, rig: &mut Rig, script: Script) -> Result<Outcome> {
        let ends = script.iter().copied().flatten().map(|&(_, at, n)| at + n);
        let layer = Layer::new(rig, self, ends.max().unwrap_or(0))?;
        let mut mirror = Mirror::new(layer.cache.shape);
        // The reference keeps keys exact. Values are chosen so that either format holds them exactly.
        let rounding = match self.formats[0] {
            CacheFormat::F32 | F16 => 6e-3,
            Q8_0 => 1e-1,
        };
        let mut judge = Judge::new(rig.tolerance.float + rounding);
        let mut first_row = 0;
        for batch in script {
            let spans = spans(batch);
            let tokens = layer.tokens(rig, spans.iter().map(|span| span.rows).sum());
            let found = layer.apply(rig, &spans, &tokens, &mut judge)?;
            let expected = mirror.apply(&layer, &spans, &tokens);
            for (row, (found, expected)) in (first_row..).zip(found.iter().zip(expected)) {
                match expected {
                    Some(expected) => judge.close(row, found, &expected),
                    None => judge.all(row, found.iter().map(|value| value.is_finite())),
                }
            }
            first_row += tokens.len();
        }
        Ok(judge.0)
    }

    /// Eight rows at `depth` give the same bits together, in parts, and beside other sequences.
    fn test_invariance(self, rig: &mut Rig, depth: usize) -> Result<Outcome> {
        let layer = Layer::new(rig, self, 2 * depth + 9)?;
        let mut judge = Judge::new(0.0);
        let mut apply =
            |rig: &mut Rig, batch: &[_], tokens: &[Token]| layer.apply(rig, &spans(batch), tokens, &mut judge);
        let filled = if depth > 256 { depth } else { depth.min(9) };
        if filled > 0 {
            let past = layer.tokens(rig, filled);
            apply(rig, &[(1, depth - filled, filled)], &past)?;
        }
        let tokens = layer.tokens(rig, 8);
        let together = apply(rig, &[(1, depth, 8)], &tokens)?;
        let mut apart = apply(rig, &[(1, depth, 1)], &tokens[..1])?;
        apart.extend(apply(rig, &[(1, depth + 1, 3)], &tokens[1..4])?);
        let crowd = [(2, 2 * depth, 1), (1, depth + 4, 2), (0, 0, 2)];
        apart.extend_from_slice(&apply(rig, &crowd, &tokens[3..])?[1..3]);
        apart.extend(apply(rig, &[(1, depth + 6, 2)], &tokens[6..])?);
        for (row, found) in apart.iter().enumerate() {
            judge.identical(row, found, &together[row]);
        }
        Ok(judge.0)
    }
}

pub(super) fn spans(batch: &[(usize, usize, usize)]) -> Vec<Span> {
    let span = |&(slot, position, rows)| Span { slot, position, rows };
    batch.iter().map(span).collect()
}

/// One row of the op's inputs.
struct Token {
    queries: Vec<f32>,
    keys: Vec<f32>,
    values: Vec<f32>,
    gate: Vec<f32>,
}

struct Layer {
    shape: Shape,
    frequencies: Vec<f32>,
    query_gain: Vec<f32>,
    key_gain: Vec<f32>,
    cache: Cache,
}

impl Layer {
    fn new(rig: &mut Rig, shape: Shape, positions: usize) -> Result<Self> {
        let frequency = |i| 10_000_f32.powf(-(i as f32) / shape.pairs as f32);
        Ok(Self {
            shape,
            frequencies: (0..shape.pairs).map(frequency).collect(),
            query_gain: rig.values(shape.head_size, 1.5, 0.5),
            key_gain: rig.values(shape.head_size, 1.0, 0.5),
            cache: rig.device.cache(CacheShape {
                slots: SLOTS,
                positions,
                kv_heads: shape.kv_heads,
                head_size: shape.head_size,
                keys: shape.formats[0],
                values: shape.formats[1],
            })?,
        })
    }

    fn tokens(&self, rig: &mut Rig, count: usize) -> Vec<Token> {
        let width = self.shape.width();
        let kv_width = width / self.shape.group;
        let token = |_| Token {
            queries: rig.values(width, 0.0, 2.5),
            keys: rig.values(kv_width, 0.0, 1.8),
            values: (0..kv_width / 32).flat_map(|_| exact_block(rig)).collect(),
            gate: rig.values(if self.shape.gate { width } else { 0 }, 0.0, 2.0),
        };
        (0..count).map(token).collect()
    }

    fn apply(&self, rig: &mut Rig, spans: &[Span], tokens: &[Token], judge: &mut Judge) -> Result<Rows> {
        let output = rig.poisoned_operand(tokens.len(), self.shape.width())?;
        let norm = HeadNorm {
            query_gain: rig.device.vector(&self.query_gain)?,
            key_gain: rig.device.vector(&self.key_gain)?,
            epsilon: EPSILON,
        };
        let rope = Rope { frequencies: rig.device.vector(&self.frequencies)?, style: self.shape.style };
        let mut upload =
            |field: fn(&Token) -> &Vec<f32>| rig.floats(&tokens.iter().map(field).cloned().collect::<Rows>());
        let op = Op::Attention(Attention {
            queries: upload(|token| &token.queries)?,
            keys: upload(|token| &token.keys)?,
            values: upload(|token| &token.values)?,
            norm: self.shape.norm.then_some(norm),
            rope,
            cache: self.cache,
            output_gate: (self.shape.gate.then(|| upload(|token| &token.gate))).transpose()?,
            output,
        });
        rig.device.run(spans, &[op])?;
        rig.read_operand(output, judge)
    }

    /// A query or key head, normalized and rotated.
    fn prepared(&self, head: &[f32], gain: &[f32], position: usize) -> Vec<f64> {
        let mut head = reference::widen(head);
        if self.shape.norm {
            head = reference::norm(&head, gain, EPSILON);
        }
        reference::rotate(&mut head, position, &self.frequencies, self.shape.style);
        head
    }
}

/// 32 values that both cache formats hold exactly: whole steps of a power of two, the largest being 127 steps.
fn exact_block(rig: &mut Rig) -> [f32; 32] {
    let step = [1.0 / 64.0, 1.0 / 128.0][rig.random.usize(..2)];
    let mut block = [0; 32].map(|_| f32::from(rig.random.i8(-127..=127)) * step);
    block[rig.random.usize(..32)] = if rig.random.bool() { 127.0 } else { -127.0 } * step;
    block
}

/// The reference's cache: the keys and the values of each key head of each slot.
struct Mirror(Vec<[Vec<f64>; 2]>);

impl Mirror {
    fn new(shape: CacheShape) -> Self {
        let zeros = || vec![0.0; shape.positions * shape.head_size];
        let heads = 0..shape.slots * shape.kv_heads;
        Self(heads.map(|_| [zeros(), zeros()]).collect())
    }

    /// The expected output of each row that the budget covers.
    fn apply(&mut self, layer: &Layer, spans: &[Span], tokens: &[Token]) -> Vec<Option<Vec<f64>>> {
        let (size, kv_heads) = (layer.shape.head_size, layer.shape.kv_heads);
        let places_of = |span: &Span| {
            let slot = span.slot;
            (span.position..span.position + span.rows).map(move |position| (slot, position))
        };
        let places: Vec<_> = spans.iter().flat_map(places_of).collect();
        for (token, &(slot, position)) in tokens.iter().zip(&places) {
            let heads = token.keys.chunks(size).zip(token.values.chunks(size));
            for ([keys, values], (key, value)) in self.0[slot * kv_heads..].iter_mut().zip(heads) {
                let key = layer.prepared(key, &layer.key_gain, position);
                keys[position * size..][..size].copy_from_slice(&key);
                values[position * size..][..size].copy_from_slice(&reference::widen(value));
            }
        }
        let work = places.iter().map(|(_, at)| at + 1).sum::<usize>() * layer.shape.width();
        let stride = (work / REFERENCE_BUDGET) | 1;
        let row = |(row, (token, place)): (usize, _)| {
            let sampled = (tokens.len() - 1 - row).is_multiple_of(stride);
            sampled.then(|| self.row(layer, token, place))
        };
        let rows = tokens.par_iter().zip(places).enumerate();
        rows.map(row).collect()
    }

    fn row(&self, layer: &Layer, token: &Token, (slot, position): (usize, usize)) -> Vec<f64> {
        let shape = layer.shape;
        let seen = (position + 1) * shape.head_size;
        let head = |(head, query): (usize, &[f32])| {
            let [keys, values] = &self.0[slot * shape.kv_heads + head / shape.group];
            let query = layer.prepared(query, &layer.query_gain, position);
            reference::attend(&query, &keys[..seen], &values[..seen])
        };
        let heads = token.queries.par_chunks(shape.head_size).enumerate();
        let mut output: Vec<f64> = heads.flat_map_iter(head).collect();
        for (value, &gate) in output.iter_mut().zip(&token.gate) {
            *value *= reference::sigmoid(gate.into());
        }
        output
    }
}
