//! The whole op in f32, a row at a time, with the state in registers. A row's result is the same in any batch.
//!
//! Block (0, y, z) takes value head y of span z, from the first row that did not go in chunks. It has two threads for
//! each channel of a head. It prepares [`ROWS`] rows side by side, steps through them, and finishes them side by side.
//! Spans have slots of their own, inside the rings. No launch before it in a batch touches those, but the chunked ones.

use super::head::{Decay, DeltaArgs, Four, Head, KEY, PARTS, QUERY, VALUE, sum_over};
use crate::intrinsics::{barrier, block, fma, shared, shuffle_xor, start_next, thread, wait_for_inputs};
use crate::memory::{load_floats, store_floats};
use crate::registers::registers;
use crate::warp::{WARP, warp};

const ROWS: u32 = 8;
/// The sums that a step leaves of each output. Adding them up there would hold up the next step.
const ADDENDS: usize = 4;

/// A row's lines in shared memory, after its parts.
const DECAY: usize = PARTS;
const STRENGTH: usize = PARTS + 1;
const OUTPUT: usize = PARTS + 2;
/// The taps follow the last row.
const LINES: usize = OUTPUT + ADDENDS;

kernel!(STEPWISE_16: DeltaArgs, 32 x 1 = stepwise::<16, 1>);
kernel!(STEPWISE_32: DeltaArgs, 64 x 1 = stepwise::<32, 1>);
kernel!(STEPWISE_64: DeltaArgs, 128 x 1 = stepwise::<64, 2>);
// With registers for two blocks on a multiprocessor, it spills, and takes up to twice as long.
kernel!(STEPWISE_128: DeltaArgs, 256 x 1 = stepwise::<128, 4>);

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

unsafe fn stepwise<const SIZE: usize, const VECTORS: usize>(args: &DeltaArgs) {
    start_next();
    let [_, value_head, span] = block();
    let head = Head::<SIZE>::new(args, span, value_head);
    let (start, rows) = (super::chunked::rows(args, SIZE, head.rows), head.rows);
    let (own_row, warp_row) = (row_of::<SIZE>(thread()), row_of::<SIZE>(warp() * WARP));
    let mut state = Share::<SIZE, VECTORS>([[[0.0; 4]; VECTORS]; 4]);
    let (planes, mut plane) = (args.rings.planes, head.plane_after(start));
    if thread() == 0 {
        head.prefetch_inputs();
    }
    let (decays, gain) = (registers(|i| head.decay(Head::<SIZE>::channel() + i)), head.gain());
    if own_row < PARTS as u32 {
        let taps = head.taps(own_row as usize);
        for i in 0..4 {
            store_floats(own::<SIZE>(ROWS, 4 * own_row as usize + i), taps[i]);
        }
    }
    if start > 0 {
        wait_for_inputs();
    }
    if head.position + start > 0 {
        state.load(head.plane(plane));
    }
    barrier();

    wait_for_inputs();
    let mut done = start;
    while done < rows {
        let (first, mut gate) = (done, [0.0; 4]);
        let (row, is_busy) = ((first + own_row).min(rows - 1), first + warp_row < rows);
        if is_busy {
            gate = head.gate(row, gain);
            prepare(head, row, decays);
        }
        barrier();
        let end = rows.min(first + ROWS);
        while done < end {
            state.step(done - first);
            (done, plane) = (done + 1, if plane + 1 == planes { 0 } else { plane + 1 });
            if done + planes > rows {
                state.store(head.plane(plane));
            }
        }
        barrier();
        if is_busy {
            let inputs = registers(|part| head.input(row, 0, part));
            head.finish(first + own_row, rows, output::<SIZE>(own_row), gate);
            head.remember(first + own_row, inputs);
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

/// Where one of the sums for the four outputs from `channel` on lies. Those of a group are side by side.
unsafe fn addend<const SIZE: usize>(row: u32, channel: usize, index: usize) -> *mut f32 {
    line::<SIZE>(row, OUTPUT).add(channel * ADDENDS + index % ADDENDS * 4)
}

/// This lane's channels of a row's output.
unsafe fn output<const SIZE: usize>(row: u32) -> Four {
    let channel = Head::<SIZE>::channel();
    // Neighbours start in different banks.
    let addends: [Four; ADDENDS] = registers(|index| load_floats(addend::<SIZE>(row, channel, index + channel / 8)));
    registers(|i| (addends[0][i] + addends[1][i]) + (addends[2][i] + addends[3][i]))
}

/// A thread's share of the state. A group of lanes has four value channels, and each of its lanes has `VECTORS` vectors
/// of their key channels. Where a block has more groups than it needs, the later ones repeat the earlier.
struct Share<const SIZE: usize, const VECTORS: usize>([[Four; VECTORS]; 4]);

impl<const SIZE: usize, const VECTORS: usize> Share<SIZE, VECTORS> {
    /// In a group: [`ADDENDS`], or twice as many.
    const LANES: usize = SIZE / (4 * VECTORS);

    fn key_channel(vector: usize) -> usize {
        (vector * Self::LANES + thread() % Self::LANES) * 4
    }

    /// The first of the four.
    fn value_channel() -> usize {
        thread() / Self::LANES * 4 % SIZE
    }

    fn offset(column: usize, vector: usize) -> usize {
        (Self::value_channel() + column) * SIZE + Self::key_channel(vector)
    }

    unsafe fn load(&mut self, plane: *const f32) {
        self.0 = registers(|column| registers(|vector| load_floats(plane.add(Self::offset(column, vector)))));
    }

    unsafe fn store(&self, plane: *mut f32) {
        for column in 0..4 {
            for vector in 0..VECTORS {
                store_floats(plane.add(Self::offset(column, vector)), self.0[column][vector]);
            }
        }
    }

    /// This lane's part of the state's product with a vector over the key channels.
    fn times(&self, keys: [Four; VECTORS]) -> Four {
        let cells = |column: usize| self.0[column].as_flattened().iter().zip(keys.as_flattened());
        registers(|column| cells(column).fold(0.0, |sum, (&cell, &key)| fma(cell, key, sum)))
    }

    /// Takes in a row from shared memory, and leaves its output there.
    unsafe fn step(&mut self, row: u32) {
        let line = |which: usize| line::<SIZE>(row, which);
        let keyed = |which: usize| -> [Four; VECTORS] {
            registers(|vector| load_floats(line(which).add(Self::key_channel(vector))))
        };
        let (decays, key, query, strength) = (keyed(DECAY), keyed(KEY), keyed(QUERY), *line(STRENGTH));
        let values = load_floats(line(VALUE).add(Self::value_channel()));
        self.change(|cell, _, vector, i| cell * decays[vector][i]);
        let recalled = self.times(key);
        let changes: Four = registers(|column| strength * (values[column] - sum_over(Self::LANES, recalled[column])));
        self.change(|cell, column, vector, i| fma(key[vector][i], changes[column], cell));
        let output = self.times(query);
        let output = output.map(|own| if Self::LANES > ADDENDS { own + shuffle_xor(own, ADDENDS) } else { own });
        if thread() % Self::LANES < ADDENDS && thread() < SIZE / 4 * Self::LANES {
            store_floats(addend::<SIZE>(row, Self::value_channel(), thread()), output);
        }
    }

    fn change(&mut self, new: impl Fn(f32, usize, usize, usize) -> f32) {
        self.0 =
            registers(|column| registers(|vector| registers(|i| new(self.0[column][vector][i], column, vector, i))));
    }
}
