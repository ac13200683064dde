//! Cases for Gated DeltaNet. The reference keeps every slot's whole past, so it shares no ring logic with a device.

use rayon::prelude::*;

use super::attention::spans;
use super::reference::{dot, norm, sigmoid, widen};
use super::rig::Rows;
use super::{Case, Judge, Outcome, Rig, Tier};
use crate::Result;
use crate::device::{Delta, Op, Span, State, StateShape, TAPS};

const EPSILON: f32 = 1e-3;
const SLOTS: usize = 4;

/// Batches of spans, each span as (slot, position, rows).
type Script = Vec<Vec<(usize, usize, usize)>>;

#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub state: StateShape,
    pub per_channel: bool,
}

pub(super) fn shape(head_size: usize, [key_heads, value_heads]: [usize; 2], planes: usize, per_channel: bool) -> Shape {
    Shape { state: StateShape { slots: SLOTS, planes, key_heads, value_heads, head_size }, per_channel }
}

pub(super) fn cases(tier: Tier) -> Vec<Case> {
    let mut shapes = vec![
        shape(16, [2, 6], 4, false),
        shape(16, [2, 2], 1, true),
        shape(32, [1, 3], 8, true),
        shape(64, [1, 2], 2, false),
        shape(128, [1, 1], 3, false),
    ];
    if tier == Tier::Full {
        shapes.extend([
            shape(32, [3, 3], 1, false),
            shape(64, [2, 4], 16, true),
            shape(128, [4, 4], 5, true),
            shape(128, [16, 16], 1, false),
            shape(128, [16, 48], 4, false),
        ]);
    }
    let mut cases = Vec::new();
    for shape in shapes {
        let few = shape.state.head_size > 16 && tier == Tier::Small || shape.state.value_heads > 16;
        let counts: &[usize] = if few { &[1, 65] } else { &[1, 4, 33, 64, 65, 127, 256] };
        for &count in counts {
            let script = vec![vec![(1, 0, count)], vec![(1, count, 1), (0, 0, 2)]];
            cases.push(shape.case(&format!("tokens={count}"), script));
        }
        cases.push(shape.case("rollback", rollbacks(shape.state.planes, 7)));
        cases.push(Case::new(format!("{} invariance", shape.name()), move |rig| shape.test_invariance(rig)));
        cases.push(Case::new(format!("{} permuted", shape.name()), move |rig| shape.test_permuted(rig)));
    }
    if tier == Tier::Full {
        let script = vec![vec![(2, 0, 70)], vec![(0, 0, 300), (2, 70, 700), (3, 0, 1)], vec![(2, 768, 4)]];
        cases.push(shape(128, [2, 4], 4, false).case("long", script));
    }
    // Long spans that go on from a state, beside others, with value heads that share a key head.
    let script = vec![vec![(2, 0, 5)], vec![(0, 0, 1), (2, 5, 130), (3, 0, 9)], vec![(2, 134, 2), (3, 9, 1)]];
    cases.push(shape(128, [2, 4], 2, false).case("prompts", script));
    cases
}

/// Slots that come and go in any order, step back as far as the planes allow, and start again.
fn rollbacks(planes: usize, batches: usize) -> Script {
    let mut random = fastrand::Rng::with_seed(planes as u64);
    let (mut ends, mut oldest) = ([0_usize; SLOTS], [0; SLOTS]);
    let batch = |step: usize| {
        let mut slots: [usize; SLOTS] = std::array::from_fn(|slot| slot);
        random.shuffle(&mut slots);
        let span = |&slot: &usize| {
            let position = match random.usize(..8) {
                0 => 0,
                1..4 => oldest[slot],
                _ => random.usize(oldest[slot]..=ends[slot]),
            };
            let rows = random.usize(1..=planes + 2);
            ends[slot] = position + rows;
            oldest[slot] = oldest[slot].min(position).max((ends[slot] + 1).saturating_sub(planes));
            (slot, position, rows)
        };
        slots[..SLOTS - step % SLOTS].iter().map(span).collect()
    };
    (0..batches).map(batch).collect()
}

impl Shape {
    fn name(self) -> String {
        let StateShape { planes, key_heads, value_heads, head_size, .. } = self.state;
        let decay = if self.per_channel { "channel" } else { "head" };
        format!("delta head={head_size} heads={key_heads}/{value_heads} planes={planes} decay={decay}")
    }

    fn decays(self) -> usize {
        if self.per_channel { self.state.value_width() } else { self.state.value_heads }
    }

    fn case(self, title: &str, script: Script) -> Case {
        Case::new(format!("{} {title}", self.name()), move |rig| self.test(rig, &script))
    }

    fn test(self, rig: &mut Rig, script: &Script) -> Result<Outcome> {
        let layer = Layer::new(rig, self)?;
        let mut judge = Judge::new(rig.tolerance.float);
        let mut pasts: [Vec<Token>; SLOTS] = Default::default();
        let mut rows = 0..;
        for batch in script {
            let spans = spans(batch);
            let tokens = layer.tokens(rig, spans.iter().map(|span| span.rows).sum());
            let mut found = layer.apply(rig, &spans, &tokens, &mut judge)?.into_iter();
            let mut tokens = tokens.into_iter();
            for span in spans {
                let past = &mut pasts[span.slot];
                past.truncate(span.position);
                past.extend(tokens.by_ref().take(span.rows));
                for ((expected, found), row) in
                    layer.expected(past)[span.position..].iter().zip(&mut found).zip(&mut rows)
                {
                    judge.close(row, &found, expected);
                }
            }
        }
        Ok(judge.0)
    }

    /// Eight rows give the same bits together, in parts, and beside other sequences.
    fn test_invariance(self, rig: &mut Rig) -> Result<Outcome> {
        let layer = Layer::new(rig, self)?;
        let tokens = layer.tokens(rig, 8);
        let mut judge = Judge::new(0.0);
        let mut apply = |batch: &[_], tokens| layer.apply(rig, &spans(batch), tokens, &mut judge);
        let together = apply(&[(0, 0, 8)], &tokens)?;
        let mut apart = apply(&[(1, 0, 1)], &tokens[..1])?;
        apart.extend(apply(&[(1, 1, 3)], &tokens[1..4])?);
        apart.extend_from_slice(&apply(&[(0, 8, 1), (1, 4, 2), (3, 0, 2)], &tokens[3..])?[1..3]);
        apart.extend(apply(&[(1, 6, 2)], &tokens[6..])?);
        for (row, found) in apart.iter().enumerate() {
            judge.identical(row, found, &together[row]);
        }
        Ok(judge.0)
    }

    /// Inputs whose sequences, slots and heads are all in another order give the same bits, in that order.
    fn test_permuted(self, rig: &mut Rig) -> Result<Outcome> {
        let layer = Layer::new(rig, self)?;
        let permuted = layer.with_heads_reversed(rig)?;
        let mut judge = Judge::new(0.0);
        for turn in 0..2 {
            let tokens = layer.tokens(rig, 6);
            let batch = spans(&[(0, turn, 1), (1, 2 * turn, 2), (2, 3 * turn, 3)]);
            let expected = layer.apply(rig, &batch, &tokens, &mut judge)?;
            let (order, batch) = ([3, 4, 5, 0, 1, 2], spans(&[(1, 3 * turn, 3), (3, turn, 1), (0, 2 * turn, 2)]));
            let tokens = order.map(|row| tokens[row].with_heads_reversed(self.state));
            for (found, row) in permuted.apply(rig, &batch, &tokens, &mut judge)?.iter().zip(order) {
                judge.identical(row, &reversed(found, self.state.value_heads), &expected[row]);
            }
        }
        Ok(judge.0)
    }
}

fn reversed(values: &[f32], heads: usize) -> Vec<f32> {
    values.rchunks(values.len() / heads).flatten().copied().collect()
}

/// The same for the convolution's queries, keys and values. Each value head keeps its key head.
fn parts_reversed(values: &[f32], StateShape { key_heads, value_heads, .. }: StateShape) -> Vec<f32> {
    let (keyed, rest) = values.split_at(values.len() / (2 * key_heads + value_heads) * 2 * key_heads);
    let (queries, keys) = keyed.split_at(keyed.len() / 2);
    [reversed(queries, key_heads), reversed(keys, key_heads), reversed(rest, value_heads)].concat()
}

/// One row of the op's inputs.
pub(super) struct Token {
    mixed: Vec<f32>,
    decay: Vec<f32>,
    strength: Vec<f32>,
    gate: Vec<f32>,
}

impl Token {
    fn with_heads_reversed(&self, shape: StateShape) -> Self {
        let [decay, strength, gate] =
            [&self.decay, &self.strength, &self.gate].map(|it| reversed(it, shape.value_heads));
        Self { mixed: parts_reversed(&self.mixed, shape), decay, strength, gate }
    }
}

#[derive(Clone)]
pub(super) struct Layer {
    shape: Shape,
    taps: Vec<f32>,
    decay_bias: Vec<f32>,
    decay_rate: Vec<f32>,
    gain: Vec<f32>,
    state: State,
}

impl Layer {
    pub fn new(rig: &mut Rig, shape: Shape) -> Result<Self> {
        // From heads that remember hundreds of tokens to heads that forget at once.
        let rates = [-0.02, -0.3, -0.003, -12.0].into_iter().cycle();
        Ok(Self {
            shape,
            taps: rig.values(TAPS * shape.state.channels(), 0.0, 1.0),
            decay_bias: rig.values(shape.decays(), 0.0, 1.0),
            decay_rate: rates.take(shape.state.value_heads).collect(),
            gain: rig.values(shape.state.head_size, 1.0, 0.5),
            state: rig.device.state(shape.state)?,
        })
    }

    fn with_heads_reversed(&self, rig: &mut Rig) -> Result<Self> {
        let shape = self.shape.state;
        Ok(Self {
            shape: self.shape,
            taps: parts_reversed(&self.taps, shape),
            decay_bias: reversed(&self.decay_bias, shape.value_heads),
            decay_rate: reversed(&self.decay_rate, shape.value_heads),
            gain: self.gain.clone(),
            state: rig.device.state(shape)?,
        })
    }

    pub fn tokens(&self, rig: &mut Rig, count: usize) -> Vec<Token> {
        let state = self.shape.state;
        let token = |_| Token {
            mixed: rig.values(state.channels(), 0.0, 2.0),
            decay: rig.values(self.shape.decays(), 0.0, 3.0),
            strength: rig.values(state.value_heads, 0.0, 3.0),
            gate: rig.values(state.value_width(), 0.0, 2.0),
        };
        (0..count).map(token).collect()
    }

    pub fn op(&self, rig: &mut Rig, tokens: &[Token]) -> Result<Delta> {
        let mut upload =
            |field: fn(&Token) -> &Vec<f32>| rig.floats(&tokens.iter().map(field).cloned().collect::<Rows>());
        Ok(Delta {
            mixed: upload(|token| &token.mixed)?,
            decay: upload(|token| &token.decay)?,
            strength: upload(|token| &token.strength)?,
            gate: upload(|token| &token.gate)?,
            taps: rig.device.vector(&self.taps)?,
            decay_bias: rig.device.vector(&self.decay_bias)?,
            decay_rate: rig.device.vector(&self.decay_rate)?,
            gain: rig.device.vector(&self.gain)?,
            epsilon: EPSILON,
            state: self.state,
            output: rig.poisoned_operand(tokens.len(), self.shape.state.value_width())?,
        })
    }

    fn apply(&self, rig: &mut Rig, spans: &[Span], tokens: &[Token], judge: &mut Judge) -> Result<Rows> {
        let op = self.op(rig, tokens)?;
        rig.device.run(spans, &[Op::Delta(op)])?;
        rig.read_operand(op.output, judge)
    }

    /// The output for each token of a whole sequence.
    fn expected(&self, tokens: &[Token]) -> Vec<Vec<f64>> {
        let heads = (0..self.shape.state.value_heads).into_par_iter();
        super::matmul::side_by_side(heads.map(|head| self.expected_head(tokens, head)).collect())
    }

    /// The `index`-th head of the convolution at the last of `tokens`.
    fn convolved(&self, tokens: &[Token], index: usize) -> Vec<f64> {
        let size = self.shape.state.head_size;
        let channel = |c: usize| {
            let pairs = self.taps[TAPS * c..][..TAPS].iter().rev().zip(tokens.iter().rev());
            let sum: f64 = pairs.map(|(&tap, token)| f64::from(tap) * f64::from(token.mixed[c])).sum();
            sum * sigmoid(sum)
        };
        (index * size..(index + 1) * size).map(channel).collect()
    }

    fn expected_head(&self, tokens: &[Token], head: usize) -> Vec<Vec<f64>> {
        let StateShape { key_heads, head_size: size, .. } = self.shape.state;
        let unit = |x: Vec<f64>| -> Vec<f64> {
            let length = (dot(&x, &x) + f64::from(EPSILON)).sqrt();
            x.iter().map(|x| x / length).collect()
        };
        // One vector over the key channels for each value channel.
        let mut state = vec![vec![0.0; size]; size];
        let step = |(position, token): (usize, &Token)| {
            let query = unit(self.convolved(&tokens[..=position], head % key_heads));
            let key = unit(self.convolved(&tokens[..=position], key_heads + head % key_heads));
            let value = self.convolved(&tokens[..=position], 2 * key_heads + head);
            let decay = |i: usize| {
                let d = if self.shape.per_channel { head * size + i } else { head };
                let softplus = (f64::from(token.decay[d]) + f64::from(self.decay_bias[d])).exp().ln_1p();
                (f64::from(self.decay_rate[head]) * softplus).exp()
            };
            let decays: Vec<f64> = (0..size).map(decay).collect();
            let mut output = Vec::new();
            for (column, value) in state.iter_mut().zip(value) {
                column.iter_mut().zip(&decays).for_each(|(cell, decay)| *cell *= decay);
                let change = sigmoid(token.strength[head].into()) * (value - dot(column, &key));
                column.iter_mut().zip(&key).for_each(|(cell, key)| *cell += key * change);
                output.push(dot(column, &query) / (size as f64).sqrt());
            }
            let gated = norm(&output, &self.gain, EPSILON).into_iter().zip(widen(&token.gate[head * size..][..size]));
            gated.map(|(value, gate)| value * gate * sigmoid(gate)).collect()
        };
        tokens.iter().enumerate().map(step).collect()
    }
}
