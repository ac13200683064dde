//! Puts a round's rows on the board. A thread takes one channel of each part, so it reads each input once.
//!
//! Queries and keys keep their length: their norms would take a reduction here, and cost nothing extra later.

use core::hint::select_unpredictable;

use super::board::{Board, DECAYS, Gates, ROWS};
use super::head::{Decay, Head, PARTS, TAPS, dot, silu};
use crate::intrinsics::{sigmoid, thread, wait_for_inputs};
use crate::registers::registers;

const EARLIER: usize = TAPS - 1;
/// Rows that are convolved side by side. A short round leaves out the later groups.
const GROUPS: [usize; 4] = [0, 1, 4, ROWS as usize];

pub struct Intake<const SIZE: usize, const SLICES: usize> {
    taps: [[f32; TAPS]; PARTS],
    /// The inputs before the next round.
    earlier: [[f32; PARTS]; EARLIER],
    decay: Decay,
}

impl<const SIZE: usize, const SLICES: usize> Intake<SIZE, SLICES> {
    /// At the span's first row, it reads nothing that the batch writes.
    pub unsafe fn new(head: Head<SIZE>, first: u32) -> Self {
        let channel = thread() % SIZE;
        Self {
            taps: registers(|part| head.channel_taps(part, channel)),
            earlier: registers(|i| registers(|part| head.channel_input(first, (EARLIER - i) as u32, part, channel))),
            decay: head.decay(channel),
        }
    }

    /// Waits for the inputs, and takes `count` rows from `first` on. Only the last round may be short.
    pub unsafe fn take(&mut self, head: Head<SIZE>, first: u32, count: u32) {
        let clamped = |row: usize| (row as u32).min(count - 1);
        let own_row = thread() % ROWS as usize;
        let gate_row = first + clamped(own_row);
        let gates = [self.decay.input(gate_row).computed(), head.strength_input(gate_row).computed()];
        let parts: [_; PARTS] = registers(|part| head.fresh(first, part).skip(thread()).computed());
        wait_for_inputs();
        if thread() >= SIZE {
            return;
        }
        let mut inputs = [[0.0; PARTS]; EARLIER + ROWS as usize];
        inputs[..EARLIER].copy_from_slice(&self.earlier);
        // All the loads go out before the first is waited for.
        let raw_gates = [*gates[0].at(0), *gates[1].at(0)];
        for_rows(count, |row| {
            inputs[EARLIER + row] = registers(|part| *parts[part].at((clamped(row) * head.width()) as usize));
        });
        let gates = Gates {
            decay: select_unpredictable(head.decays_per_channel(), 1.0, self.decay.of(raw_gates[0])),
            strength: sigmoid(raw_gates[1]),
        };
        if thread() >= SIZE - ROWS as usize {
            *Board::<SIZE, SLICES>::gates(own_row as u32) = gates;
        }
        for_rows(count, |row| {
            for part in 0..PARTS {
                let sum = dot(self.taps[part], registers(|tap| inputs[row + tap][part]));
                *Board::<SIZE, SLICES>::line(row as u32, part).add(thread()) = silu(sum);
            }
        });
        if head.decays_per_channel() {
            let decays: [f32; ROWS as usize] = registers(|row| self.decay.at(first + clamped(row)));
            for row in 0..ROWS {
                *Board::<SIZE, SLICES>::line(row, DECAYS).add(thread()) = decays[row as usize];
            }
        }
        self.earlier = registers(|i| inputs[ROWS as usize + i]);
    }
}

/// Each row in the groups that the first `count` reach.
fn for_rows(count: u32, mut take: impl FnMut(usize)) {
    for group in 0..GROUPS.len() - 1 {
        if group == 0 || count > GROUPS[group] as u32 {
            for row in 0..ROWS as usize {
                if (GROUPS[group]..GROUPS[group + 1]).contains(&row) {
                    take(row);
                }
            }
        }
    }
}
