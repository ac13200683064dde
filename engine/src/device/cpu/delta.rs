//! Gated DeltaNet: convolve the batch, then walk each value head through its span.

use std::mem::take;

use rayon::prelude::*;

use super::grid::Grid;
use super::{Memory, find_span, math};
use crate::device::{Delta, Span, StateShape, TAPS};

const MAX_HEAD_SIZE: usize = 128;

/// One layer's state. Each slot has its history, and for each value head its planes, key channel after key channel.
#[derive(Default)]
pub struct Rings {
    pub history: Vec<f32>,
    pub planes: Vec<f32>,
}

/// One op over one span.
#[derive(Clone, Copy)]
struct Job<'a> {
    memory: &'a Memory,
    op: &'a Delta,
    shape: StateShape,
    span: Span,
    first_row: usize,
}

/// What one token does to one head's state.
struct Update<'a> {
    query: &'a [f32],
    key: &'a [f32],
    value: &'a [f32],
    decays: [f32; MAX_HEAD_SIZE],
    strength: f32,
}

impl Memory {
    pub(super) fn delta(&mut self, spans: &[Span], op: &Delta) {
        let shape = op.state.shape;
        let mut rings = take(&mut self.states[op.state.id]);
        self.write_operand(op.output, |memory, output| {
            let output = Grid::new(output, op.output.width);
            let ring = shape.head_floats();
            let histories = rings.history.par_chunks_mut(shape.history() * shape.channels());
            let slots = histories.zip(rings.planes.par_chunks_mut(shape.value_heads * ring));
            slots.enumerate().for_each(|(slot, (history, planes))| {
                let Some((first_row, span)) = find_span(spans, slot) else { return };
                let job = Job { memory, op, shape, span, first_row };
                let convolved = job.convolve(history);
                planes.par_chunks_mut(ring).enumerate().for_each(|(head, planes)| {
                    memory.isa.vectorize(
                        #[inline(always)]
                        || job.walk(head, &convolved, planes, &output),
                    );
                });
            });
        });
        self.states[op.state.id] = rings;
    }
}

impl<'a> Job<'a> {
    /// The span's queries, keys and values, ready for the recurrence. Its last inputs go to `history`.
    fn convolve(self, history: &mut [f32]) -> Vec<f32> {
        let (span, channels, kept) = (self.span, self.shape.channels(), self.shape.history());
        let fresh =
            |position: usize| self.memory.head(self.op.mixed, self.first_row + position - span.position, 0, channels);
        let zeros = vec![0.0; channels];
        let mut convolved = vec![0.0; span.rows * channels];
        convolved.par_chunks_mut(channels).enumerate().for_each(|(row, values)| {
            let inputs = std::array::from_fn(|tap| match (span.position + row + tap).checked_sub(TAPS - 1) {
                None => &zeros[..],
                Some(position) if position < span.position => &history[position % kept * channels..][..channels],
                Some(position) => fresh(position),
            });
            self.memory.isa.vectorize(
                #[inline(always)]
                || self.convolve_row(inputs, values),
            );
        });
        for position in (span.position..span.position + span.rows).rev().take(kept) {
            history[position % kept * channels..][..channels].copy_from_slice(fresh(position));
        }
        convolved
    }

    #[inline(always)]
    fn convolve_row(self, [a, b, c, d]: [&[f32]; TAPS], values: &mut [f32]) {
        let taps = self.memory.vectors[self.op.taps.id].as_chunks::<TAPS>().0;
        let inputs = a.iter().zip(b).zip(c.iter().zip(d));
        for ((value, taps), ((a, b), (c, d))) in values.iter_mut().zip(taps).zip(inputs) {
            *value = math::silu(taps[0] * a + taps[1] * b + taps[2] * c + taps[3] * d);
        }
        let StateShape { key_heads, head_size, .. } = self.shape;
        for (index, head) in values.chunks_mut(head_size).take(2 * key_heads).enumerate() {
            let squares = math::sum_of_squares(head) + self.op.epsilon;
            let scale = (if index < key_heads { squares * head_size as f32 } else { squares }).sqrt().recip();
            for value in head {
                *value *= scale;
            }
        }
    }

    #[inline(always)]
    fn walk(self, head: usize, convolved: &[f32], planes: &mut [f32], output: &Grid) {
        let StateShape { head_size: size, planes: count, .. } = self.shape;
        let (span, area) = (self.span, size * size);
        let mut current = span.position % count;
        if span.position == 0 {
            planes[..area].fill(0.0);
        }
        for (index, values) in convolved.chunks(self.shape.channels()).enumerate() {
            // Rows that need no snapshot work in place; the planes that they spoil are all written again.
            let target = (span.position + index + 1) % count;
            if span.rows - index <= count && target != current {
                planes.copy_within(current * area..(current + 1) * area, target * area);
                current = target;
            }
            let row = self.first_row + index;
            self.step(row, head, &self.update(row, head, values), &mut planes[current * area..][..area], output);
        }
    }

    #[inline(always)]
    fn step(self, row: usize, head: usize, update: &Update, state: &mut [f32], output: &Grid) {
        let size = self.shape.head_size;
        // SAFETY: each head of each row is in one walk.
        let output = unsafe { output.part(row, head * size..(head + 1) * size) };
        if size >= 64 {
            update.apply::<64>(state, output)
        } else {
            update.apply::<16>(state, output)
        }
        math::rms_norm(output, &self.memory.vectors[self.op.gain.id], self.op.epsilon);
        for (value, &gate) in output.iter_mut().zip(self.memory.head(self.op.gate, row, head, size)) {
            *value *= math::silu(gate);
        }
    }

    #[inline(always)]
    fn update(self, row: usize, head: usize, values: &'a [f32]) -> Update<'a> {
        let Self { memory, op, shape: StateShape { key_heads, head_size: size, .. }, .. } = self;
        let count = if op.decays_per_channel() { size } else { 1 };
        let inputs =
            memory.head(op.decay, row, head, count).iter().zip(&memory.vectors[op.decay_bias.id][head * count..]);
        let mut decays = [0.0; MAX_HEAD_SIZE];
        for (decay, (input, bias)) in decays.iter_mut().zip(inputs) {
            *decay = math::weight(memory.vectors[op.decay_rate.id][head] * math::softplus(input + bias));
        }
        if count == 1 {
            decays = [decays[0]; MAX_HEAD_SIZE];
        }
        Update {
            query: &values[head % key_heads * size..][..size],
            key: &values[(key_heads + head % key_heads) * size..][..size],
            value: &values[(2 * key_heads + head) * size..][..size],
            decays,
            strength: math::sigmoid(memory.head(op.strength, row, head, 1)[0]),
        }
    }
}

impl Update<'_> {
    /// Value channels do not affect each other, so `WIDTH` of them at a time stay in registers.
    #[inline(always)]
    fn apply<const WIDTH: usize>(&self, state: &mut [f32], output: &mut [f32]) {
        let parts = self.key.len() / WIDTH;
        let lines = state.as_chunks_mut::<WIDTH>().0;
        for (part, output) in output.as_chunks_mut::<WIDTH>().0.iter_mut().enumerate() {
            let mut recalled = [0.0; WIDTH];
            for (i, (key, decay)) in self.key.iter().zip(&self.decays).enumerate() {
                for (sum, cell) in recalled.iter_mut().zip(&lines[i * parts + part]) {
                    *sum += cell * (key * decay);
                }
            }
            let mut changes = [0.0; WIDTH];
            for (j, value) in self.value[part * WIDTH..][..WIDTH].iter().enumerate() {
                changes[j] = self.strength * (value - recalled[j]);
            }
            let mut sums = [0.0; WIDTH];
            for (i, ((&key, &query), &decay)) in self.key.iter().zip(self.query).zip(&self.decays).enumerate() {
                let line = &mut lines[i * parts + part];
                for j in 0..WIDTH {
                    line[j] = line[j] * decay + key * changes[j];
                    sums[j] += line[j] * query;
                }
            }
            *output = sums;
        }
    }
}
