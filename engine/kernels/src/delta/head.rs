//! One value head of one span: where its state lies, and what happens to a row before and after the recurrence.
//!
//! Each of a row's `SIZE / 4` neighbouring lanes takes four channels.

use core::f32::consts::LOG2_E;
use core::hint::select_unpredictable;

use crate::Ptr;
use crate::attention::Span;
use crate::intrinsics::{exp2, fma, prefetch, reciprocal, rsqrt, shuffle_xor, sigmoid, thread};
use crate::memory::{load_floats, store_floats};
use crate::operand::Operand;
use crate::registers::registers;

/// The positions that the convolution spans.
pub const TAPS: usize = 4;
/// A head's query, key and value, in that order.
pub const PARTS: usize = 3;
pub const QUERY: usize = 0;
pub const KEY: usize = 1;
pub const VALUE: usize = 2;

/// A lane's channels.
pub type Four = [f32; 4];

/// One layer's state. Each value head of each slot has a ring of planes, and then a ring of the convolution's inputs.
///
/// A plane has a line of key channels for each value channel. Heads that share a query and a key each keep a copy of
/// their inputs, so that no block overwrites what another has yet to read.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Rings {
    pub first: Ptr<f32>,
    pub planes: u32,
    pub history: u32,
}

impl Rings {
    pub fn head_floats(planes: usize, history: usize, head_size: usize) -> usize {
        (planes * head_size + history * PARTS) * head_size
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct DeltaArgs {
    pub spans: Ptr<Span>,
    pub scratch: Ptr<f32>,
    pub mixed: Ptr<f32>,
    pub taps: Ptr<f32>,
    pub decay: Ptr<f32>,
    pub decay_bias: Ptr<f32>,
    pub decay_rate: Ptr<f32>,
    pub strength: Ptr<f32>,
    pub gate: Ptr<f32>,
    pub gain: Ptr<f32>,
    pub rings: Rings,
    pub output: Operand,
    pub key_heads: u32,
    pub value_heads: u32,
    /// 1 where each key channel has a decay of its own, 0 where a head has one.
    pub per_channel: u32,
    pub epsilon: f32,
}

/// Rows count from the span's first.
#[derive(Clone, Copy)]
pub struct Head<'a, const SIZE: usize> {
    args: &'a DeltaArgs,
    pub first_row: u32,
    pub rows: u32,
    pub position: u32,
    index: usize,
    pub key_index: usize,
    rings: Ptr<f32>,
    /// The ring's row for the first input that the span convolves.
    oldest_input: u32,
}

impl<'a, const SIZE: usize> Head<'a, SIZE> {
    pub unsafe fn new(args: &'a DeltaArgs, span: usize, index: usize) -> Self {
        let Span { first_row, rows, slot, position } = *args.spans.at(span);
        let floats = Rings::head_floats(args.rings.planes as usize, args.rings.history as usize, SIZE);
        let rings = args.rings.first.skip((slot as usize * args.value_heads as usize + index) * floats);
        let oldest_input = wrap(position + args.rings.history - (TAPS as u32 - 1), args.rings.history);
        let key_index = wrap(index as u32, args.key_heads) as usize;
        Self { args, first_row, rows, position, index, key_index, rings, oldest_input }
    }

    /// The first of this lane's channels.
    pub fn channel() -> usize {
        thread() % (SIZE / 4) * 4
    }

    /// Which plane has the state after `rows` rows. Before position 0 it holds anything.
    pub fn plane_after(self, rows: u32) -> u32 {
        wrap(self.position + rows, self.args.rings.planes)
    }

    pub unsafe fn plane(self, plane: u32) -> *mut f32 {
        self.rings.at(plane as usize * SIZE * SIZE)
    }

    /// Hints at the ring of inputs.
    pub unsafe fn prefetch_inputs(self) {
        let floats = self.args.rings.history as usize * PARTS * SIZE;
        prefetch(self.remembered(0, 0).at(0).cast(), floats * size_of::<f32>());
    }

    /// Where a part starts among the convolution's channels.
    fn column(self, part: usize) -> usize {
        (part * self.args.key_heads as usize + if part == VALUE { self.index } else { self.key_index }) * SIZE
    }

    fn batch_row(self, row: u32) -> usize {
        (self.first_row + row) as usize
    }

    /// The head's place in a buffer with a value for each head of each row.
    fn cell(self, row: u32) -> usize {
        self.batch_row(row) * self.args.value_heads as usize + self.index
    }

    fn remembered(self, ring_row: u32, part: usize) -> Ptr<f32> {
        self.rings.skip((self.args.rings.planes as usize * SIZE + ring_row as usize * PARTS + part) * SIZE)
    }

    /// The convolution's input, `back` positions before `row`. It has no branch, so that many loads go out together.
    pub unsafe fn input(self, row: u32, back: u32, part: usize) -> Four {
        let width = (2 * self.args.key_heads + self.args.value_heads) as usize * SIZE;
        let in_batch = self.args.mixed.skip(self.batch_row(row.saturating_sub(back)) * width + self.column(part));
        let ring_row = self.oldest_input + row + (TAPS as u32 - 1 - back);
        let in_ring = self.remembered(ring_row.min(ring_row.wrapping_sub(self.args.rings.history)), part);
        let values = load_floats(select_unpredictable(row < back, in_ring, in_batch).at(Self::channel()));
        registers(|i| if self.position + row < back { 0.0 } else { values[i] })
    }

    /// The inputs that `row` convolves, oldest first.
    pub unsafe fn window(self, row: u32, part: usize) -> [Four; TAPS] {
        registers(|tap| self.input(row, (TAPS - 1 - tap) as u32, part))
    }

    /// Keeps a row's inputs for later spans, if it is among the last.
    pub unsafe fn remember(self, row: u32, inputs: [Four; PARTS]) {
        if row < self.rows && row + self.args.rings.history >= self.rows {
            let ring_row = wrap(self.position + row, self.args.rings.history);
            for part in 0..PARTS {
                store_floats(self.remembered(ring_row, part).at(Self::channel()), inputs[part]);
            }
        }
    }

    pub unsafe fn taps(self, part: usize) -> [[f32; TAPS]; 4] {
        registers(|i| load_floats(self.args.taps.at(TAPS * (self.column(part) + Self::channel() + i))))
    }

    /// A part as the recurrence takes it, though queries keep a length of 1. The whole warp must call this together.
    pub fn convolve(self, part: usize, taps: [[f32; TAPS]; 4], window: [Four; TAPS]) -> Four {
        let values = registers(|i| silu(dot(taps[i], registers(|tap| window[tap][i]))));
        let scale = if part == VALUE { 1.0 } else { rsqrt(Self::squares(values) + self.args.epsilon) };
        registers(|i| values[i] * scale)
    }

    fn squares(values: Four) -> f32 {
        sum_over(SIZE / 4, dot(values, values))
    }

    /// It reads only weights.
    pub unsafe fn decay(self, key_channel: usize) -> Decay {
        let (count, channel) = if self.args.per_channel != 0 { (SIZE, key_channel) } else { (1, 0) };
        Decay {
            first: self.args.decay.skip(self.cell(0) * count + channel),
            stride: self.args.value_heads as usize * count,
            bias: *self.args.decay_bias.at(self.index * count + channel),
            rate: *self.args.decay_rate.at(self.index) * LOG2_E,
        }
    }

    pub unsafe fn strength(self, row: u32) -> f32 {
        sigmoid(*self.args.strength.at(self.cell(row)))
    }

    pub unsafe fn gain(self) -> Four {
        load_floats(self.args.gain.at(Self::channel()))
    }

    /// What [`Self::finish`] multiplies the normalized output by.
    pub unsafe fn gate(self, row: u32, gain: Four) -> Four {
        let gate = load_floats(self.args.gate.at(self.cell(row) * SIZE + Self::channel()));
        registers(|i| gain[i] * silu(gate[i]))
    }

    /// Stores the output of `row`, if that is before `end`. The whole warp must call this together.
    pub unsafe fn finish(self, row: u32, end: u32, output: Four, gate: Four) {
        // The query's factor of 1 / sqrt(SIZE) is taken into the norm.
        let size = SIZE as f32;
        let scale = rsqrt(fma(Self::squares(output), 1.0 / size, self.args.epsilon * size));
        if row < end {
            for i in 0..4 {
                let column = self.index * SIZE + Self::channel() + i;
                self.args.output.store(self.batch_row(row), column, output[i] * scale * gate[i]);
            }
        }
    }
}

/// The decay of one key channel, over a span's rows.
#[derive(Clone, Copy)]
pub struct Decay {
    first: Ptr<f32>,
    stride: usize,
    bias: f32,
    rate: f32,
}

impl Decay {
    /// The share of the state that `row` keeps.
    pub unsafe fn at(self, row: u32) -> f32 {
        exp2(self.rate * softplus(*self.first.at(row as usize * self.stride) + self.bias))
    }
}

/// A remainder without the test for zero, whose branch would pin it in place.
fn wrap(value: u32, count: u32) -> u32 {
    value % count.max(1)
}

pub fn dot(a: Four, b: Four) -> f32 {
    fma(a[3], b[3], fma(a[2], b[2], fma(a[1], b[1], a[0] * b[0])))
}

/// The sum over each aligned group of `lanes`, which is known at compile time.
pub fn sum_over(lanes: usize, mut value: f32) -> f32 {
    for bit in 0..lanes.ilog2() {
        value += shuffle_xor(value, 1 << bit);
    }
    value
}

fn silu(value: f32) -> f32 {
    value * sigmoid(value)
}

/// `ln(1 + x) = 2 artanh(x / (2 + x))`, whose series stays exact for the tiny `x` of heads that remember long.
fn softplus(value: f32) -> f32 {
    let small = exp2(-value.abs() * LOG2_E);
    let ratio = small * reciprocal(2.0 + small);
    let mut series = 0.0;
    for term in 0..7 {
        series = fma(series, ratio * ratio, 2.0 / (13 - 2 * term) as f32);
    }
    fma(series, ratio, value.max(0.0))
}
