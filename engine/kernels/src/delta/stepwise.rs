//! The whole op in f32, a row at a time, with the state in registers. A row's result is the same in any batch.
//!
//! Block (x, 0, z) takes value head x of span z, and has two threads for each channel of a head. It prepares [`ROWS`]
//! rows side by side, steps through them, and finishes them side by side. Spans have slots of their own, inside the rings.

use super::head::{DeltaArgs, Four, Head, KEY, PARTS, QUERY, VALUE, dot};
use crate::intrinsics::{barrier, block, exp2, fma, shared, start_next, thread, wait_for_inputs};
use crate::memory::{load_floats, store_floats};
use crate::registers::registers;
use crate::warp::reduce;

const ROWS: usize = 8;

/// A row's lines in shared memory, after its parts.
const DECAY: usize = PARTS;
const STRENGTH: usize = PARTS + 1;
const OUTPUT: usize = PARTS + 2;
const LINES: usize = PARTS + 3;

kernel!(STEPWISE_16: DeltaArgs, 32 x 1 = stepwise::<16, 4, 1, 2>);
kernel!(STEPWISE_32: DeltaArgs, 64 x 1 = stepwise::<32, 8, 1, 4>);
kernel!(STEPWISE_64: DeltaArgs, 128 x 1 = stepwise::<64, 8, 2, 4>);
kernel!(STEPWISE_128: DeltaArgs, 256 x 1 = stepwise::<128, 8, 4, 4>);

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
    ROWS * LINES * head_size * size_of::<f32>()
}

unsafe fn line<const SIZE: usize>(row: u32, which: usize) -> *mut f32 {
    shared().cast::<f32>().add((row as usize * LINES + which) * SIZE)
}

unsafe fn stepwise<const SIZE: usize, const LANES: usize, const VECTORS: usize, const COLUMNS: usize>(
    args: &DeltaArgs,
) {
    start_next();
    let head = Head::<SIZE>::new(args, block()[2], block()[0]);
    let (rows, own) = (head.span.rows, (thread() / (SIZE / 4)) as u32);
    let own_line = |which: usize| line::<SIZE>(own, which).add(Head::<SIZE>::channel());
    head.prefetch();
    wait_for_inputs();

    let mut first = 0;
    let mut state = Share::<SIZE, LANES, VECTORS, COLUMNS>([[[0.0; 4]; VECTORS]; COLUMNS]);
    if head.span.position + first > 0 {
        state.load(head.plane(first));
    }
    while first < rows {
        let row = (first + own).min(rows - 1);
        // All the loads come before the first store, which they could not pass.
        let windows: [_; PARTS] = registers(|part| head.window(row, part));
        let taps: [_; PARTS] = registers(|part| head.taps(part));
        let decays = registers(|i| exp2(head.log_decay(row, Head::<SIZE>::channel() + i)));
        let (strength, gate) = (head.strength(row), head.gate(row));
        for part in 0..PARTS {
            store_floats(own_line(part), head.convolve(part, taps[part], windows[part]));
        }
        store_floats(own_line(DECAY), decays);
        store_floats(own_line(STRENGTH), [strength; 4]);
        barrier();

        if first + own < rows {
            for part in 0..PARTS {
                let [.., newest] = windows[part];
                head.remember(row, part, newest);
            }
        }
        let mut done = first;
        while done < rows.min(first + ROWS as u32) {
            state.step(done - first);
            done += 1;
            if done + args.rings.planes > rows {
                state.store(head.plane(done));
            }
        }
        barrier();
        head.finish(first + own, rows, load_floats(own_line(OUTPUT)), gate);
        first += ROWS as u32;
    }
}

/// A thread's share of the state: `4·VECTORS` key channels of `COLUMNS` value channels, which it shares among `LANES`.
struct Share<const SIZE: usize, const LANES: usize, const VECTORS: usize, const COLUMNS: usize>(
    [[Four; VECTORS]; COLUMNS],
);

impl<const SIZE: usize, const LANES: usize, const VECTORS: usize, const COLUMNS: usize>
    Share<SIZE, LANES, VECTORS, COLUMNS>
{
    fn key_channel(vector: usize) -> usize {
        thread() % LANES * 4 + vector * LANES * 4
    }

    fn value_channel(column: usize) -> usize {
        thread() / LANES * COLUMNS + column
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

    /// The state's product with a vector over the key channels.
    fn times(&self, keys: [Four; VECTORS]) -> [f32; COLUMNS] {
        registers(|column| {
            let mut sum = 0.0;
            for vector in 0..VECTORS {
                sum = dot(self.0[column][vector], keys[vector], sum);
            }
            reduce::<LANES>(sum, |a, b| a + b)
        })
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
        let changes: [f32; COLUMNS] = registers(|column| strength * (values[column] - recalled[column]));
        self.change(|cell, column, vector, i| fma(key[vector][i], changes[column], cell));
        let output = self.times(query);
        if thread().is_multiple_of(LANES) {
            for column in 0..COLUMNS {
                *line(OUTPUT).add(Self::value_channel(column)) = output[column];
            }
        }
    }

    fn change(&mut self, new: impl Fn(f32, usize, usize, usize) -> f32) {
        self.0 =
            registers(|column| registers(|vector| registers(|i| new(self.0[column][vector][i], column, vector, i))));
    }
}
