//! One value head of one span: where its state lies, and what happens to a row before and after the recurrence.
//!
//! Unless a function names a channel, each of a row's `SIZE / 4` neighbouring lanes takes four.

use core::f32::consts::LOG2_E;
use core::hint::select_unpredictable;

use crate::Ptr;
use crate::attention::Span;
use crate::intrinsics::{computed, exp2, fma, pack_halves, reciprocal, rsqrt, shuffle_xor, sigmoid, thread};
use crate::memory::load_floats;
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
    pub mixed: Ptr<f32>,
    pub taps: Ptr<f32>,
    pub decay: Ptr<f32>,
    pub decay_bias: Ptr<f32>,
    pub decay_rate: Ptr<f32>,
    pub strength: Ptr<f32>,
    pub gate: Ptr<f32>,
    pub gain: Ptr<f32>,
    pub scratch: Ptr<f32>,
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

    pub fn planes(self) -> u32 {
        self.args.rings.planes
    }

    pub fn epsilon(self) -> f32 {
        self.args.epsilon
    }

    pub fn decays_per_channel(self) -> bool {
        self.args.per_channel != 0
    }

    /// Which plane has the state after `rows` rows. Before position 0 it holds anything.
    pub fn plane_after(self, rows: u32) -> u32 {
        wrap(self.position + rows, self.args.rings.planes)
    }

    pub unsafe fn plane(self, plane: u32) -> *mut f32 {
        self.rings.at(plane as usize * SIZE * SIZE)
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

    /// The convolution's channels.
    pub fn width(self) -> u32 {
        (2 * self.args.key_heads + self.args.value_heads) * SIZE as u32
    }

    /// A part of the convolution's input, in the batch.
    pub fn fresh(self, row: u32, part: usize) -> Ptr<f32> {
        self.args.mixed.skip(self.batch_row(row) * self.width() as usize + self.column(part))
    }

    /// The same, `back` positions before `row`. It has no branch, so that many loads go out together.
    fn earlier(self, row: u32, back: u32, part: usize) -> Ptr<f32> {
        let ring_row = self.oldest_input + row + (TAPS as u32 - 1 - back);
        let in_ring = self.remembered(ring_row.min(ring_row.wrapping_sub(self.args.rings.history)), part);
        select_unpredictable(row < back, in_ring, self.fresh(row.saturating_sub(back), part))
    }

    /// The convolution's input, `back` positions before `row`.
    pub unsafe fn input(self, row: u32, back: u32, part: usize) -> Four {
        let values = load_floats(self.earlier(row, back, part).at(Self::channel()));
        registers(|i| if self.position + row < back { 0.0 } else { values[i] })
    }

    pub unsafe fn channel_input(self, row: u32, back: u32, part: usize, channel: usize) -> f32 {
        let value = *self.earlier(row, back, part).at(channel);
        if self.position + row < back { 0.0 } else { value }
    }

    /// Where this lane keeps a row's inputs for later spans, a part after another. It is null unless the row is among the last.
    pub fn place_in_ring(self, row: u32) -> Ptr<f32> {
        let place = self.remembered(wrap(self.position + row, self.args.rings.history), 0).skip(Self::channel());
        select_unpredictable((row < self.rows) & (row + self.args.rings.history >= self.rows), place, Ptr::NULL)
    }

    pub unsafe fn taps(self, part: usize) -> [[f32; TAPS]; 4] {
        registers(|i| self.channel_taps(part, Self::channel() + i))
    }

    pub unsafe fn channel_taps(self, part: usize, channel: usize) -> [f32; TAPS] {
        load_floats(self.args.taps.at(TAPS * (self.column(part) + channel)))
    }

    /// A part as the recurrence takes it, though queries keep a length of 1. The whole warp must call this together.
    pub fn convolve(self, part: usize, taps: [[f32; TAPS]; 4], window: [Four; TAPS]) -> Four {
        let values = registers(|i| silu(dot(taps[i], registers(|tap| window[tap][i]))));
        let scale = if part == VALUE { 1.0 } else { rsqrt(self.squares_for_norm(values)) };
        registers(|i| values[i] * scale)
    }

    fn squares(values: Four) -> f32 {
        sums_over(SIZE / 4, [dot(values, values)])[0]
    }

    /// The square of what a query or a key is divided by. The whole warp must call this together.
    pub fn squares_for_norm(self, values: Four) -> f32 {
        Self::squares(values) + self.args.epsilon
    }

    /// It reads only weights.
    pub unsafe fn decay(self, key_channel: usize) -> Decay {
        let (count, channel) = if self.decays_per_channel() { (SIZE, key_channel) } else { (1, 0) };
        Decay {
            first: self.args.decay.skip(self.cell(0) * count + channel),
            stride: self.args.value_heads as usize * count,
            bias: *self.args.decay_bias.at(self.index * count + channel),
            rate: *self.args.decay_rate.at(self.index) * LOG2_E,
        }
    }

    /// The strength, before its sigmoid.
    pub fn strength_input(self, row: u32) -> Ptr<f32> {
        self.args.strength.skip(self.cell(row))
    }

    pub unsafe fn gain(self) -> Four {
        load_floats(self.args.gain.at(Self::channel()))
    }

    pub unsafe fn gate(self, row: u32) -> Four {
        load_floats(self.args.gate.at(self.cell(row) * SIZE + Self::channel()))
    }

    /// `query_squares` is from [`Self::squares_for_norm`], or 1 if the query was normalized.
    pub fn outlet(self, row: u32, gate: Four, gain: Four, query_squares: f32) -> Outlet<SIZE> {
        let column = self.index * SIZE + Self::channel();
        Outlet {
            pairs: registers(|pair| self.args.output.pair(self.batch_row(row), column + 2 * pair)),
            factors: registers(|i| gain[i] * silu(gate[i])),
            // The query's factor of 1 / sqrt(SIZE · query_squares) is taken into the norm.
            epsilon: self.args.epsilon * SIZE as f32 * query_squares,
        }
    }
}

/// Where a row's output goes, and all that it is scaled by.
#[derive(Clone, Copy)]
pub struct Outlet<const SIZE: usize> {
    pairs: [Ptr<u32>; 2],
    factors: Four,
    epsilon: f32,
}

impl<const SIZE: usize> Outlet<SIZE> {
    pub const NONE: Self = Self { pairs: [Ptr::NULL; 2], factors: [0.0; 4], epsilon: 0.0 };

    pub fn computed(self) -> Self {
        let float = |value: f32| f32::from_bits(computed(value.to_bits().into()) as u32);
        Self {
            pairs: registers(|pair| self.pairs[pair].computed()),
            factors: registers(|i| float(self.factors[i])),
            epsilon: float(self.epsilon),
        }
    }

    /// Normalizes the output, and stores it if it is `wanted`. The whole warp must call this together.
    pub unsafe fn finish(self, output: Four, wanted: bool) {
        let scale = rsqrt(fma(Head::<SIZE>::squares(output), 1.0 / SIZE as f32, self.epsilon));
        let value = |i: usize| output[i] * self.factors[i] * scale;
        if wanted {
            for pair in 0..2 {
                *self.pairs[pair].at(0) = pack_halves(value(2 * pair), value(2 * pair + 1));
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
        self.of(*self.input(row).at(0))
    }

    pub fn input(self, row: u32) -> Ptr<f32> {
        self.first.skip(row as usize * self.stride)
    }

    pub fn of(self, input: f32) -> f32 {
        exp2(self.rate * softplus(input + self.bias))
    }
}

/// A remainder without the test for zero, whose branch would pin it in place.
fn wrap(value: u32, count: u32) -> u32 {
    value % count.max(1)
}

pub fn dot(a: Four, b: Four) -> f32 {
    fma(a[3], b[3], fma(a[2], b[2], fma(a[1], b[1], a[0] * b[0])))
}

/// Each value's sum over each aligned group of `lanes`, which is known at compile time.
pub fn sums_over<const N: usize>(lanes: usize, mut values: [f32; N]) -> [f32; N] {
    for bit in 0..lanes.ilog2() {
        values = registers(|i| values[i] + shuffle_xor(values[i], 1 << bit));
    }
    values
}

pub fn silu(value: f32) -> f32 {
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
