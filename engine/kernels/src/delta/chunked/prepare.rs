//! Fills a chunk's records: all of the work that does not depend on the state.
//!
//! Block (x, y, z) takes chunk x of span z, for key head y and the value heads that share it. It leaves the rings and
//! the op's inputs as they are.

use super::record::{GAMMA, Keyed, LINE, READ, Records, WRITE};
use super::split::{Split, gather, scatter};
use super::{CHUNK, DeltaArgs, Head, MAX_SHARERS, SIZE, TILES, WARPS};
use crate::delta::head::{Four, KEY, QUERY, TAPS, VALUE};
use crate::intrinsics::{barrier, block, fma, keep_order, shared, start_next, thread, wait_for_inputs};
use crate::memory::{load_floats, store_floats};
use crate::registers::registers;
use crate::tile::TILE;
use crate::warp::warp;

/// Rows that a warp convolves.
const ROWS: usize = CHUNK / WARPS;
/// Padded to spread the rows over the banks.
const STRIDE: usize = SIZE + 8;

#[repr(C)]
struct Shared {
    /// The queries and the keys.
    parts: [[[f32; STRIDE]; CHUNK]; 2],
    /// Their products with the keys.
    products: [[[f32; CHUNK]; CHUNK]; 2],
    decays: [[f32; CHUNK]; MAX_SHARERS],
    strengths: [[f32; CHUNK]; MAX_SHARERS],
}

pub const SHARED_BYTES: usize = size_of::<Shared>();

unsafe fn part_row(part: usize, row: usize) -> *mut f32 {
    (&raw mut (*shared().cast::<Shared>()).parts).cast::<f32>().add((part * CHUNK + row) * STRIDE)
}

unsafe fn product_row(part: usize, row: usize) -> *mut f32 {
    (&raw mut (*shared().cast::<Shared>()).products).cast::<f32>().add((part * CHUNK + row) * CHUNK)
}

/// A sharer's decays and strengths.
unsafe fn gates(sharer: usize) -> [*mut f32; 2] {
    let all = shared().cast::<Shared>();
    let own = |first: *mut f32| first.add(sharer * CHUNK);
    [own((&raw mut (*all).decays).cast()), own((&raw mut (*all).strengths).cast())]
}

kernel!(DELTA_PREPARE: DeltaArgs, 128 x 4 = prepare);

unsafe fn prepare(args: &DeltaArgs) {
    start_next();
    let ([chunk, key_head, span], warp) = (block(), warp());
    let head = Head::new(args, span, key_head);
    let (first, rows) = ((chunk * CHUNK) as u32, super::rows(args, SIZE, head.rows));
    if first >= rows {
        return;
    }
    let records = Records::new(args, head.first_row, span, chunk);
    let (key_heads, value_heads) = (args.key_heads as usize, args.value_heads as usize);
    let (sharer, column) = (thread() / CHUNK, thread() % CHUNK);
    let own_head = key_head + sharer * key_heads;

    wait_for_inputs();
    let (own, row) = (Head::new(args, span, own_head.min(value_heads - 1)), first + column as u32);
    let (decay, strength) = (own.decay(0).at(row.min(rows)), own.strength(row.min(rows)));
    let first_own = first + (warp * ROWS) as u32;
    let parts: [_; 2] = registers(|part| convolve(head, part, first_own));
    for i in 0..ROWS {
        store_floats(part_row(QUERY, warp * ROWS + i).add(Head::channel()), parts[QUERY][i]);
        store_floats(part_row(KEY, warp * ROWS + i).add(Head::channel()), parts[KEY][i]);
    }
    *gates(sharer)[0].add(column) = if row < rows { decay } else { 1.0 };
    *gates(sharer)[1].add(column) = if row < rows { strength } else { 0.0 };
    barrier();
    match warp {
        QUERY | KEY => pack_and_multiply(records.keys(key_head), warp),
        _ => pack_turned(records.keys(key_head), warp % 2 * TILES / 2),
    }
    barrier();
    if own_head < value_heads {
        solve(sharer, column, [records.half(own_head, 0), records.half(own_head, 1)]);
    }

    let mut value_head = key_head;
    while value_head < value_heads {
        let values = convolve(Head::new(args, span, value_head), VALUE, first_own);
        for i in 0..ROWS {
            store_floats(records.value(value_head, warp * ROWS + i, Head::channel()), values[i]);
        }
        value_head += key_heads;
    }
}

/// A part of the rows from `first` on. Rows of padding get finite values.
unsafe fn convolve(head: Head, part: usize, first: u32) -> [Four; ROWS] {
    let inputs: [Four; ROWS + TAPS - 1] =
        registers(|i| head.input((first + i as u32).min(head.rows - 1), TAPS as u32 - 1, part));
    let taps = head.taps(part);
    registers(|i| head.convolve(part, taps, registers(|tap| inputs[i + tap])))
}

/// Records the queries or the keys, and leaves their products with the keys in shared memory.
unsafe fn pack_and_multiply(record: *mut u8, part: usize) {
    let mut products = [0.0; 8];
    for tile in 0..TILES {
        let split = |part: usize| Split::new(gather(part_row(part, 0).add(tile * TILE), STRIDE, 1));
        let own = split(part);
        if part == KEY {
            Keyed::Keys.store(record, tile, own.high);
        } else {
            Keyed::QueriesHigh.store(record, tile, own.high);
            Keyed::QueriesLow.store(record, tile, own.low);
        }
        products = own.times(split(KEY), products);
        keep_order();
    }
    scatter(product_row(part, 0), CHUNK, 1, products);
}

/// Records half of the turned keys.
unsafe fn pack_turned(record: *mut u8, first_tile: usize) {
    for i in 0..TILES / 2 {
        let tile = first_tile + i;
        let turned = Split::new(gather(part_row(KEY, 0).add(tile * TILE), 1, STRIDE));
        Keyed::TurnedHigh.store(record, tile, turned.high);
        Keyed::TurnedLow.store(record, tile, turned.low);
    }
}

unsafe fn load_row(from: *const f32) -> [f32; CHUNK] {
    let vectors: [Four; CHUNK / 4] = registers(|i| load_floats(from.add(4 * i)));
    registers(|i| vectors[i / 4][i % 4])
}

/// One column of `READ` and of `WRITE`, by forward substitution: the changes that an error in row `column` causes.
///
/// Decays factor out of the system, and come back as products, so nothing is divided by a small number.
unsafe fn solve(sharer: usize, column: usize, halves: [*mut f32; 2]) {
    let store = |row: usize, at: usize, value: f32| {
        *halves[0].add(row * LINE + at) = value;
        *halves[1].add(row * LINE + at) = value;
    };
    let (decays, strengths) = (load_row(gates(sharer)[0]), load_row(gates(sharer)[1]));
    let mut changes = [0.0; CHUNK];
    // The products of the decays up to row `column`, and after it.
    let (mut before, mut after) = (1.0, 1.0);
    for row in 0..CHUNK {
        let weigh = |part: usize, changes: &[f32; CHUNK], count: usize| {
            let (products, mut sum) = (load_row(product_row(part, row)), 0.0);
            for earlier in 0..CHUNK {
                if earlier < count {
                    sum = fma(products[earlier], changes[earlier], sum);
                }
            }
            sum
        };
        changes[row] = strengths[row] * (f32::from(row == column) - weigh(KEY, &changes, row));
        before *= if row <= column { decays[row] } else { 1.0 };
        after *= if row <= column { 1.0 } else { decays[row] };
        store(row, READ + column, after * weigh(QUERY, &changes, row + 1));
        keep_order();
    }
    for row in 0..CHUNK {
        store(row, WRITE + column, after * changes[row]);
    }
    store(column, GAMMA, before);
}
