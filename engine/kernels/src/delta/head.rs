//! One value head of one span: where its state lies, and what happens to a row before and after the recurrence.
//!
//! Each of a row's `SIZE / 4` neighbouring lanes takes four channels.

use core::f32::consts::LOG2_E;

use crate::Ptr;
use crate::attention::Span;
use crate::intrinsics::{exp2, fma, prefetch, reciprocal, rsqrt, sigmoid, thread};
use crate::memory::{load_floats, store_floats};
use crate::operand::Operand;
use crate::registers::registers;
use crate::warp::reduce;

/// The positions that the convolution spans.
const TAPS: usize = 4;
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
    pub span: Span,
    index: usize,
    key_index: usize,
    rings: Ptr<f32>,
}

impl<'a, const SIZE: usize> Head<'a, SIZE> {
    pub unsafe fn new(args: &'a DeltaArgs, span: usize, index: usize) -> Self {
        let span = *args.spans.at(span);
        let floats = Rings::head_floats(args.rings.planes as usize, args.rings.history as usize, SIZE);
        let rings = args.rings.first.skip((span.slot as usize * args.value_heads as usize + index) * floats);
        Self { args, span, index, key_index: (index as u32 % args.key_heads) as usize, rings }
    }

    /// The first of this lane's channels.
    pub fn channel() -> usize {
        thread() % (SIZE / 4) * 4
    }

    /// The state after `rows` rows. Before position 0 it holds anything.
    pub unsafe fn plane(self, rows: u32) -> *mut f32 {
        self.rings.at(((self.span.position + rows) % self.args.rings.planes) as usize * SIZE * SIZE)
    }

    /// Hints at what the span reads first, apart from its inputs.
    pub unsafe fn prefetch(self) {
        match thread() {
            part @ ..PARTS => prefetch(self.args.taps.at(TAPS * self.column(part)).cast(), 4 * TAPS * SIZE),
            PARTS => prefetch(self.plane(0).cast(), 4 * SIZE * SIZE),
            4 => prefetch(self.remembered(0, 0).cast(), 4 * self.args.rings.history as usize * PARTS * SIZE),
            _ => {}
        }
    }

    /// Where a part starts among the convolution's channels.
    fn column(self, part: usize) -> usize {
        (part * self.args.key_heads as usize + if part == VALUE { self.index } else { self.key_index }) * SIZE
    }

    fn batch_row(self, row: u32) -> usize {
        (self.span.first_row + row) as usize
    }

    /// The head's place in a buffer with a value for each head of each row.
    fn cell(self, row: u32) -> usize {
        self.batch_row(row) * self.args.value_heads as usize + self.index
    }

    unsafe fn remembered(self, position: u32, part: usize) -> *mut f32 {
        let Rings { planes, history, .. } = self.args.rings;
        self.rings.at((planes as usize * SIZE + (position % history) as usize * PARTS + part) * SIZE)
    }

    /// The convolution's input, `back` positions before `row`.
    pub unsafe fn input(self, row: u32, back: u32, part: usize) -> Four {
        let position = self.span.position + row;
        let width = (2 * self.args.key_heads + self.args.value_heads) as usize * SIZE;
        let from = match row.checked_sub(back) {
            Some(row) => self.args.mixed.at(self.batch_row(row) * width + self.column(part)),
            None => self.remembered(position.saturating_sub(back), part),
        };
        let values = load_floats(from.add(Self::channel()));
        registers(|i| if position < back { 0.0 } else { values[i] })
    }

    /// The inputs that `row` convolves, oldest first.
    pub unsafe fn window(self, row: u32, part: usize) -> [Four; TAPS] {
        registers(|tap| self.input(row, (TAPS - 1 - tap) as u32, part))
    }

    /// Keeps a row's input for later spans, if it is among the last. All rows must have read the ring by now.
    pub unsafe fn remember(self, row: u32, part: usize, input: Four) {
        if row + self.args.rings.history >= self.span.rows {
            store_floats(self.remembered(self.span.position + row, part).add(Self::channel()), input);
        }
    }

    pub unsafe fn taps(self, part: usize) -> [[f32; TAPS]; 4] {
        registers(|i| load_floats(self.args.taps.at(TAPS * (self.column(part) + Self::channel() + i))))
    }

    /// A part as the recurrence takes it, though queries keep a length of 1. The whole warp must call this together.
    pub fn convolve(self, part: usize, taps: [[f32; TAPS]; 4], window: [Four; TAPS]) -> Four {
        let values = registers(|i| silu(dot(taps[i], registers(|tap| window[tap][i]), 0.0)));
        let scale = if part == VALUE { 1.0 } else { rsqrt(Self::squares(values) + self.args.epsilon) };
        registers(|i| values[i] * scale)
    }

    fn squares(values: Four) -> f32 {
        let (own, add) = (dot(values, values, 0.0), |a, b| a + b);
        match SIZE {
            16 => reduce::<4>(own, add),
            32 => reduce::<8>(own, add),
            64 => reduce::<16>(own, add),
            _ => reduce::<32>(own, add),
        }
    }

    /// The base-2 logarithm of what `row` keeps of a key channel.
    pub unsafe fn log_decay(self, row: u32, channel: usize) -> f32 {
        let (count, channel) = if self.args.per_channel != 0 { (SIZE, channel) } else { (1, 0) };
        let bias = *self.args.decay_bias.at(self.index * count + channel);
        let decay = *self.args.decay.at(self.cell(row) * count + channel);
        *self.args.decay_rate.at(self.index) * LOG2_E * softplus(decay + bias)
    }

    pub unsafe fn strength(self, row: u32) -> f32 {
        sigmoid(*self.args.strength.at(self.cell(row)))
    }

    /// What [`Self::finish`] multiplies the normalized output by.
    pub unsafe fn gate(self, row: u32) -> Four {
        let gate = load_floats(self.args.gate.at(self.cell(row) * SIZE + Self::channel()));
        let gain = load_floats(self.args.gain.at(Self::channel()));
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

/// `sum + a · b`.
pub fn dot(a: Four, b: Four, sum: f32) -> f32 {
    fma(a[3], b[3], fma(a[2], b[2], fma(a[1], b[1], fma(a[0], b[0], sum))))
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
