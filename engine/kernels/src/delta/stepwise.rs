//! The whole op in f32, a row at a time, with the state in registers. A row's result is the same in any batch.
//!
//! Block (x, y, z) takes slice x of the value channels of value head y of span z, from the first row that did not go in
//! chunks. It has two threads for each channel of a head. It prepares [`ROWS`] rows side by side, and steps through
//! them. The outputs go to the scratch memory, in rows of the op's width, and a head's last block to arrive finishes
//! them. Spans have slots of their own, inside the rings.

use super::head::{Decay, DeltaArgs, Four, Head, KEY, PARTS, QUERY, VALUE, dot, sum_over};
use crate::intrinsics::{arrive, barrier, block, fma, shared, start_next, thread, wait_for_inputs};
use crate::memory::{load_floats, store_floats};
use crate::registers::registers;
use crate::warp::{WARP, warp};

const ROWS: u32 = 8;
/// The groups of lanes in a block. Each has value channels of its own, and spreads the key channels over its lanes.
const GROUPS: usize = 16;
/// The vectors of key channels in a lane.
const VECTORS: usize = 2;

/// A row's lines in shared memory, after its parts. Its output is still spread over the lanes of each group.
const DECAY: usize = PARTS;
const STRENGTH: usize = PARTS + 1;
const OUTPUT: usize = PARTS + 2;
/// The output takes up to four lines. The taps follow the last row.
const LINES: usize = OUTPUT + 4;

kernel!(STEPWISE_16: DeltaArgs, 32 x 1 = stepwise::<16, { columns(16) }>);
kernel!(STEPWISE_32: DeltaArgs, 64 x 1 = stepwise::<32, { columns(32) }>);
kernel!(STEPWISE_64: DeltaArgs, 128 x 1 = stepwise::<64, { columns(64) }>);
kernel!(STEPWISE_128: DeltaArgs, 256 x 2 = stepwise::<128, { columns(128) }>);

/// The kernel for a head size, if there is one.
#[cfg(not(on_gpu))]
pub fn kernel(head_size: usize) -> Option<crate::Kernel<DeltaArgs>> {
    match head_size {
        16 => Some(STEPWISE_16),
        32 => Some(STEPWISE_32),
        64 => Some(STEPWISE_64),
        128 => Some(STEPWISE_128),
        _ => None,
    }
}

/// A group's value channels.
const fn columns(head_size: usize) -> usize {
    if head_size > GROUPS { 2 } else { 1 }
}

/// The blocks that share a head.
pub fn slices(head_size: usize) -> usize {
    head_size / (GROUPS * columns(head_size))
}

pub fn shared_bytes(head_size: usize) -> usize {
    (ROWS as usize * LINES + 4 * PARTS) * head_size * size_of::<f32>()
}

unsafe fn line<const SIZE: usize>(row: u32, which: usize) -> *mut f32 {
    shared().cast::<f32>().add((row as usize * LINES + which) * SIZE)
}

/// This lane's channels of a line.
unsafe fn own<const SIZE: usize>(row: u32, which: usize) -> *mut f32 {
    line::<SIZE>(row, which).add(Head::<SIZE>::channel())
}

/// Which of the rows that lie side by side is `thread`'s.
fn row_of<const SIZE: usize>(thread: usize) -> u32 {
    (thread / (SIZE / 4)) as u32
}

unsafe fn stepwise<const SIZE: usize, const COLUMNS: usize>(args: &DeltaArgs) {
    start_next();
    let [_, value_head, span] = block();
    let head = Head::<SIZE>::new(args, span, value_head);
    let (start, rows) = (super::chunked::rows(args, SIZE, head.rows), head.rows);
    let (own_row, warp_row) = (row_of::<SIZE>(thread()), row_of::<SIZE>(warp() * WARP));
    let mut state = Share::<SIZE, COLUMNS>([[[0.0; 4]; VECTORS]; COLUMNS]);
    let (planes, mut plane) = (args.rings.planes, head.plane_after(start));
    if thread() == 0 {
        head.prefetch(head.plane(plane), Share::<SIZE, COLUMNS>::value_channel(0), GROUPS * COLUMNS);
    }
    let (decays, gain) = (registers(|i| head.decay(Head::<SIZE>::channel() + i)), head.gain());
    if own_row < PARTS as u32 {
        let taps = head.taps(own_row as usize);
        for i in 0..4 {
            store_floats(own::<SIZE>(ROWS, 4 * own_row as usize + i), taps[i]);
        }
    }
    barrier();

    wait_for_inputs();
    if head.position + start > 0 {
        state.load(head.plane(plane));
    }
    let mut done = start;
    while done < rows {
        let first = done;
        if first + warp_row < rows {
            prepare(head, (first + own_row).min(rows - 1), decays);
        }
        barrier();
        let end = rows.min(first + ROWS);
        while done < end {
            state.step(done - first);
            (done, plane) = (done + 1, if plane + 1 == planes { 0 } else { plane + 1 });
            if done < rows && done + planes > rows {
                state.store(head.plane(plane));
            }
        }
        barrier();
        if first + own_row < end {
            Share::<SIZE, COLUMNS>::join(own_row, head.raw_output(first + own_row));
        }
    }
    barrier();

    let (earlier, last) = (shared().cast::<u32>(), slices(SIZE) as u32 - 1);
    // The last thread is the least likely to have a row.
    if thread() == 2 * SIZE - 1 {
        *earlier = arrive(args.arrivals.at(span * args.value_heads as usize + value_head), last);
    }
    let mut ending = Ending::new(head, start + own_row, gain);
    barrier();
    // Stored any sooner, it would hold up the arrival.
    if rows > 0 {
        state.store(head.plane(plane));
    }
    if *earlier == last {
        let mut first = start;
        while first + warp_row < rows {
            let next = Ending::new(head, first + ROWS + own_row, gain);
            ending.finish(head, first + own_row);
            (first, ending) = (first + ROWS, next);
        }
    }
}

/// Leaves what a step needs of `row` in shared memory.
unsafe fn prepare<const SIZE: usize>(head: Head<SIZE>, row: u32, decays: [Decay; 4]) {
    let own_line = |which: usize| own::<SIZE>(row_of::<SIZE>(thread()), which);
    // All the loads come before the first store, which they could not pass.
    let windows: [_; PARTS] = registers(|part| head.window(row, part));
    let (kept, strength) = (registers(|i| decays[i].at(row)), head.strength(row));
    let parts: [_; PARTS] = registers(|part| {
        head.convolve(part, registers(|i| load_floats(own::<SIZE>(ROWS, 4 * part + i))), windows[part])
    });
    for part in 0..PARTS {
        store_floats(own_line(part), parts[part]);
    }
    store_floats(own_line(DECAY), kept);
    store_floats(own_line(STRENGTH), [strength; 4]);
}

/// What it takes to finish a row, apart from its output. It is loaded ahead.
#[derive(Clone, Copy, Default)]
struct Ending {
    inputs: [Four; PARTS],
    gate: Four,
}

impl Ending {
    unsafe fn new<const SIZE: usize>(head: Head<SIZE>, row: u32, gain: Four) -> Self {
        if row >= head.rows {
            return Self::default();
        }
        Self { inputs: registers(|part| head.input(row, 0, part)), gate: head.gate(row, gain) }
    }

    /// Stores the row's output, and remembers its inputs. All the head's blocks have read the ring by now.
    unsafe fn finish<const SIZE: usize>(self, head: Head<SIZE>, row: u32) {
        let output = load_floats(head.raw_output(row.min(head.rows - 1)).add(Head::<SIZE>::channel()));
        head.remember(row, self.inputs);
        head.finish(row, head.rows, output, self.gate);
    }
}

/// A thread's share of the state.
struct Share<const SIZE: usize, const COLUMNS: usize>([[Four; VECTORS]; COLUMNS]);

impl<const SIZE: usize, const COLUMNS: usize> Share<SIZE, COLUMNS> {
    /// In a group.
    const LANES: usize = SIZE / (4 * VECTORS);

    fn key_channel(vector: usize) -> usize {
        (vector * Self::LANES + thread() % Self::LANES) * 4
    }

    fn value_channel(column: usize) -> usize {
        (block()[0] * GROUPS + thread() / Self::LANES) * COLUMNS + column
    }

    fn offset(column: usize, vector: usize) -> usize {
        Self::value_channel(column) * SIZE + Self::key_channel(vector)
    }

    unsafe fn load(&mut self, plane: *const f32) {
        self.0 = registers(|column| registers(|vector| load_floats(plane.add(Self::offset(column, vector)))));
    }

    unsafe fn store(&self, plane: *mut f32) {
        for column in 0..COLUMNS {
            for vector in 0..VECTORS {
                store_floats(plane.add(Self::offset(column, vector)), self.0[column][vector]);
            }
        }
    }

    /// This lane's part of the state's product with a vector over the key channels.
    fn times(&self, keys: [Four; VECTORS]) -> [f32; COLUMNS] {
        registers(|column| dot(self.0[column][0], keys[0]) + dot(self.0[column][1], keys[1]))
    }

    /// Takes in a row from shared memory, and leaves its output there.
    unsafe fn step(&mut self, row: u32) {
        let line = |which: usize| line::<SIZE>(row, which);
        let keyed = |which: usize| -> [Four; VECTORS] {
            registers(|vector| load_floats(line(which).add(Self::key_channel(vector))))
        };
        let (decays, key, query, strength) = (keyed(DECAY), keyed(KEY), keyed(QUERY), *line(STRENGTH));
        let values: [f32; COLUMNS] = registers(|column| *line(VALUE).add(Self::value_channel(column)));
        self.change(|cell, _, vector, i| cell * decays[vector][i]);
        let recalled = self.times(key);
        let changes: [f32; COLUMNS] =
            registers(|column| strength * (values[column] - sum_over(Self::LANES, recalled[column])));
        self.change(|cell, column, vector, i| fma(key[vector][i], changes[column], cell));
        let output = self.times(query);
        for column in 0..COLUMNS {
            *line(OUTPUT).add(column * GROUPS * Self::LANES + thread()) = output[column];
        }
    }

    /// Adds up the slice's outputs for `row`, with that row's lanes. Within a step, this would hold up the next.
    unsafe fn join(row: u32, outputs: *mut f32) {
        let row_lanes = SIZE / 4;
        for turn in 0..GROUPS * COLUMNS / row_lanes {
            let channel = turn * row_lanes + thread() % row_lanes;
            let parts = line::<SIZE>(row, OUTPUT).add((channel % COLUMNS * GROUPS + channel / COLUMNS) * Self::LANES);
            let mut sum = 0.0;
            for lane in 0..Self::LANES {
                // Each channel starts in another bank.
                sum += *parts.add((lane + channel) % Self::LANES);
            }
            *outputs.add(block()[0] * GROUPS * COLUMNS + channel) = sum;
        }
    }

    fn change(&mut self, new: impl Fn(f32, usize, usize, usize) -> f32) {
        self.0 =
            registers(|column| registers(|vector| registers(|i| new(self.0[column][vector][i], column, vector, i))));
    }
}
