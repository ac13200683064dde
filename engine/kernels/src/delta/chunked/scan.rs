//! Carries the state through a span's chunks, and replaces the values in their records with the outputs.
//!
//! Block (x, y, z) takes half x of value head y of span z. Each warp keeps 16 value channels of the state as sums, and
//! needs nothing from the others. The state ends in the plane where the stepwise kernel looks for it.

use super::record::{GAMMA, HALF, HALF_BYTES, KEY_BYTES, Keyed, LINE, READ, Records, WRITE};
use super::split::{Split, gather, scatter};
use super::{CHUNK, DeltaArgs, Head, SIZE, THREADS, TILES};
use crate::intrinsics::{
    barrier, block, copy_async, fma, init_signal, layout, multiply, pin, shared, start_next, thread, wait_for_copy,
    wait_for_inputs,
};
use crate::registers::registers;
use crate::tile::{Layout, Sums, TILE};
use crate::warp::{WARP, warp};

/// A key head's record, a half's record, and a signal for each.
const STAGE_BYTES: usize = KEY_BYTES + HALF_BYTES + 128;

/// Chunks in shared memory. Only NVIDIA copies in the background. There, five also leave no room for a second
/// block: blocks that start early would crowd onto the first multiprocessors that come free.
fn stages(layout: Layout) -> u32 {
    if layout == Layout::Nvidia { 5 } else { 2 }
}

pub fn shared_bytes(layout: Layout) -> usize {
    stages(layout) as usize * STAGE_BYTES
}

struct Stage {
    keys: *mut u8,
    half: *mut f32,
    signals: *mut u64,
}

impl Stage {
    unsafe fn of(chunk: u32) -> Self {
        let keys = shared().add((chunk % stages(layout())) as usize * STAGE_BYTES);
        Self { keys, half: keys.add(KEY_BYTES).cast(), signals: keys.add(KEY_BYTES + HALF_BYTES).cast() }
    }
}

kernel!(DELTA_SCAN: DeltaArgs, 128 x 1 = scan);

unsafe fn scan(args: &DeltaArgs) {
    start_next();
    let ([half, value_head, span], warp, stages) = (block(), warp(), stages(layout()));
    let head = Head::new(args, span, value_head);
    let rows = super::rows(args, SIZE, head.rows);
    let chunks = rows.div_ceil(CHUNK as u32);
    if chunks == 0 {
        return;
    }
    let records = |chunk: u32| Records::new(args, head.first_row, span, chunk as usize);
    let fetch = |chunk: u32| {
        let (stage, from) = (Stage::of(chunk), records(chunk));
        copy_async(stage.keys, from.keys(head.key_index), KEY_BYTES, THREADS, stage.signals);
        if warp == 1 {
            copy_async(stage.half.cast(), from.half(value_head, half).cast(), HALF_BYTES, WARP, stage.signals.add(1));
        }
    };
    if thread() < 2 * stages as usize {
        init_signal(Stage::of(thread() as u32 / 2).signals.add(thread() % 2));
    }
    barrier();

    wait_for_inputs();
    for chunk in 0..chunks.min(stages - 1) {
        fetch(chunk);
    }
    let own_lines = |rows: u32| head.plane(head.plane_after(rows)).add((half * HALF + warp * TILE) * SIZE);
    let mut state = [[0.0; 8]; TILES];
    if head.position > 0 {
        let lines = own_lines(0);
        state = registers(|tile| gather(lines.add(tile * TILE), SIZE, 1));
    }
    for chunk in 0..chunks {
        let stage = Stage::of(chunk);
        wait_for_copy(stage.signals, (chunk / stages) as usize);
        wait_for_copy(stage.signals.add(1), (chunk / stages) as usize);
        barrier();
        if chunk + stages - 1 < chunks {
            fetch(chunk + stages - 1);
        }
        let outputs = advance(&mut state, &stage, warp * TILE);
        scatter(records(chunk).half(value_head, half).add(warp * TILE), 1, LINE, outputs);
    }
    let lines = own_lines(rows);
    for tile in 0..TILES {
        scatter(lines.add(tile * TILE), SIZE, 1, state[tile]);
    }
}

/// Takes in a chunk, and returns its outputs, with a row for each value channel from `channel` on.
unsafe fn advance(state: &mut [Sums; TILES], stage: &Stage, channel: usize) -> Sums {
    let keyed = |operand: Keyed, tile: usize| operand.load(stage.keys, tile);
    // Each product has sums of its own, so that none waits for another.
    let mut products = [[0.0; 8]; 4];
    for tile in 0..TILES {
        let (Split { high, low }, queries) = (Split::new(state[tile]), keyed(Keyed::QueriesHigh, tile));
        let pairs =
            [(high, keyed(Keyed::Keys, tile)), (high, queries), (high, keyed(Keyed::QueriesLow, tile)), (low, queries)];
        products = registers(|i| multiply::<TILE>(pairs[i].0, pairs[i].1, products[i]));
        pin(&mut products);
    }
    let (recalled, read): (Sums, Sums) = (products[0], registers(|i| products[1][i] + products[2][i] + products[3][i]));
    let (values, gammas) = (gather(stage.half.add(channel), 1, LINE), gather(stage.half.add(GAMMA), 0, LINE));
    let errors = Split::new(registers(|i| fma(-gammas[i], recalled[i], values[i])));
    let matrix = |at: usize| Split::new(gather(stage.half.add(at), LINE, 1));
    let changes = Split::new(errors.times(matrix(WRITE), [0.0; 8]));
    let outputs = errors.times(matrix(READ), registers(|i| gammas[i] * read[i]));

    let kept = *stage.half.add((CHUNK - 1) * LINE + GAMMA);
    for tile in 0..TILES {
        let keys = Split { high: keyed(Keyed::TurnedHigh, tile), low: keyed(Keyed::TurnedLow, tile) };
        let mut sums = [changes.times(keys, registers(|i| kept * state[tile][i]))];
        pin(&mut sums);
        state[tile] = sums[0];
    }
    outputs
}
