//! The whole op in f32, a row at a time, with the state in registers. A row's result is the same in any batch.
//!
//! Block (x, y, z) takes slice x of the value channels of value head y of span z, from the first row that did not go in
//! chunks. A head's slices form a cluster. In each round, every slice convolves [`ROWS`] rows and steps through them, and
//! then each row is finished by `SIZE / 4` lanes of one slice. How a head is sliced does not change any sum.
//!
//! Spans have slots of their own, inside the rings. No other op of the batch has this state, so it is read while the
//! inputs are still being made.

use super::board::{self, Board, DECAYS, Gates, Pair, ROWS};
use super::head::{DeltaArgs, Four, Head, KEY, Outlet, PARTS, QUERY, VALUE, sums_over};
use super::intake::Intake;
use super::share::{COLUMNS, Share, lanes};
use super::snapshots::Snapshots;
use crate::Ptr;
use crate::intrinsics::{barrier, block, fma, rsqrt, start_next, thread, wait_for_inputs};
use crate::memory::{load_floats, store_floats};
use crate::registers::registers;
use crate::warp::{WARP, warp};

/// The blocks that share a head of 128, where blocks can form clusters.
pub const CLUSTER: usize = 4;

kernel!(STEPWISE_16: DeltaArgs, 32 x 1 = stepwise::<16, 1>);
kernel!(STEPWISE_32: DeltaArgs, 64 x 1 = stepwise::<32, 1>);
kernel!(STEPWISE_64: DeltaArgs, 128 x 1 = stepwise::<64, 1>);
kernel!(STEPWISE_128: DeltaArgs, 512 x 1 = stepwise::<128, 1>);
#[cfg(any(gpu = "sm_90", not(on_gpu)))]
kernel!(STEPWISE_SLICED: DeltaArgs, 128 x 4 = stepwise::<128, CLUSTER>);

/// The kernel for a head size, if there is one.
#[cfg(not(on_gpu))]
pub fn kernel(head_size: usize, slices: usize) -> Option<crate::Kernel<DeltaArgs>> {
    match (head_size, slices) {
        (16, 1) => Some(STEPWISE_16),
        (32, 1) => Some(STEPWISE_32),
        (64, 1) => Some(STEPWISE_64),
        (128, 1) => Some(STEPWISE_128),
        (128, CLUSTER) => Some(STEPWISE_SLICED),
        _ => None,
    }
}

pub fn threads(head_size: usize, slices: usize) -> usize {
    head_size / slices / COLUMNS * lanes(head_size)
}

pub use board::shared_bytes;

/// Up to [`ROWS`] rows of a span.
#[derive(Clone, Copy)]
struct Round {
    index: u32,
    first: u32,
    count: u32,
}

unsafe fn stepwise<const SIZE: usize, const SLICES: usize>(args: &DeltaArgs) {
    start_next();
    let [_, value_head, span] = block();
    let head = Head::<SIZE>::new(args, span, value_head);
    let start = super::chunked::rows(args, SIZE, head.rows);
    if start > 0 {
        wait_for_inputs();
    }
    let (mut intake, gain) = (Intake::<SIZE, SLICES>::new(head, start), head.gain());
    let (mut snapshots, mut state) = Snapshots::restore::<SIZE, SLICES>(head, start);
    Board::<SIZE, SLICES>::open();

    let mut round = Round { index: 0, first: start, count: (head.rows - start).min(ROWS) };
    loop {
        intake.take(head, round.first, round.count);
        let ending = Ending::<SIZE, SLICES>::new(head, round);
        barrier();
        state = steps(head, round, state, &mut snapshots);
        ending.finish(head, round, gain);
        let first = round.first + round.count;
        if first == head.rows {
            return;
        }
        round = Round { index: round.index + 1, first, count: (head.rows - first).min(ROWS) };
        barrier();
    }
}

/// Takes in the rows on the board, and sends their outputs.
///
/// A row's outputs are added up together with what the next row recalls, so that a step waits for one reduction.
unsafe fn steps<const SIZE: usize, const SLICES: usize>(
    head: Head<SIZE>,
    round: Round,
    mut state: Share<SIZE, SLICES>,
    snapshots: &mut Snapshots,
) -> Share<SIZE, SLICES> {
    let (lanes, channel) = (Share::<SIZE, SLICES>::LANES, Share::<SIZE, SLICES>::value_channel());
    let keyed = |row: u32, which: usize| Share::<SIZE, SLICES>::keyed(Board::<SIZE, SLICES>::line(row, which));
    let send = |row: u32, outputs: [f32; COLUMNS], wanted: bool| {
        if wanted & thread().is_multiple_of(lanes) {
            Board::<SIZE, SLICES>::send(round.index, row, channel, outputs);
        }
    };
    let (mut row, mut key, mut outputs) = (0, keyed(0, KEY), [0.0; COLUMNS]);
    loop {
        if head.decays_per_channel() {
            state = state.faded(keyed(row, DECAYS));
        }
        let Gates { decay, strength } = *Board::<SIZE, SLICES>::gates(row);
        let Pair(values) = *Board::<SIZE, SLICES>::line(row, VALUE).add(channel).cast();
        let (squares, recalled) = (Share::<SIZE, SLICES>::dot(key, key), state.times(key));
        let sums = sums_over(lanes, [squares, recalled[0], recalled[1], outputs[0], outputs[1]]);
        // The key's norm goes into the changes.
        let scale = rsqrt(sums[0] + head.epsilon());
        let changes = registers(|column| strength * scale * fma(-decay * sums[1 + column], scale, values[column]));
        state = state.updated(decay, key, changes);
        outputs = state.times(keyed(row, QUERY));
        key = keyed((row + 1) % ROWS, KEY);
        send(row.wrapping_sub(1), [sums[3], sums[4]], row > 0);
        if row + 1 == round.count {
            break;
        }
        snapshots.keep(head, round.first + row, state);
        row += 1;
    }
    send(row, sums_over(lanes, outputs), true);
    snapshots.keep(head, round.first + row, state);
    state
}

/// What it takes to finish a row, apart from its output. It is loaded ahead.
struct Ending<const SIZE: usize, const SLICES: usize> {
    /// Whether any lane of the warp has a row.
    wanted: bool,
    inputs: [Four; PARTS],
    gate: Four,
}

impl<const SIZE: usize, const SLICES: usize> Ending<SIZE, SLICES> {
    /// The row of a round that `thread` finishes, if the round has it.
    fn row_of(thread: usize) -> u32 {
        (thread / (SIZE / 4) * SLICES + Board::<SIZE, SLICES>::slice()) as u32
    }

    unsafe fn new(head: Head<SIZE>, round: Round) -> Self {
        if Self::row_of(warp() * WARP) >= round.count {
            return Self { wanted: false, inputs: Default::default(), gate: Default::default() };
        }
        let row = round.first + Self::row_of(thread()).min(round.count - 1);
        let inputs = registers(|part| load_floats(head.fresh(row, part).at(Head::<SIZE>::channel())));
        Self { wanted: true, inputs, gate: head.gate(row) }
    }

    /// Stores the row's output, and remembers its inputs: once the outputs are here, every slice has read the ring.
    unsafe fn finish(self, head: Head<SIZE>, round: Round, gain: Four) {
        let (row, channel) = (Self::row_of(thread()), Head::<SIZE>::channel());
        let (mut outlet, mut in_ring) = (Outlet::NONE, Ptr::NULL);
        if self.wanted {
            let query = load_floats(Board::<SIZE, SLICES>::line(row, QUERY).add(channel));
            outlet = head.outlet(round.first + row, self.gate, gain, head.squares_for_norm(query)).computed();
            in_ring = head.place_in_ring(round.first + row).computed();
        }
        let outputs = Board::<SIZE, SLICES>::receive(round.index, row, self.wanted);
        if self.wanted {
            let outputs = load_floats(outputs.add(channel));
            if !in_ring.is_null() {
                for part in 0..PARTS {
                    store_floats(in_ring.at(part * SIZE), self.inputs[part]);
                }
            }
            outlet.finish(outputs, row < round.count);
        }
    }
}
