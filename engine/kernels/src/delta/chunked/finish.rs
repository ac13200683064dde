//! Normalizes and gates the outputs that the scan left in the records.
//!
//! Block (x, y, z) takes chunk x of value head y of span z.

use super::record::Records;
use super::{CHUNK, DeltaArgs, Head, SIZE, WARPS};
use crate::intrinsics::{block, start_next, wait_for_inputs};
use crate::memory::load_floats;
use crate::registers::registers;
use crate::warp::warp;

/// Rows that a warp takes.
const ROWS: usize = CHUNK / WARPS;

kernel!(DELTA_FINISH: DeltaArgs, 128 x 8 = finish);

unsafe fn finish(args: &DeltaArgs) {
    start_next();
    let ([chunk, value_head, span], own) = (block(), warp() * ROWS);
    let head = Head::new(args, span, value_head);
    let (first, rows) = ((chunk * CHUNK + own) as u32, super::rows(args, SIZE, head.rows));
    if first >= rows {
        return;
    }
    let records = Records::new(args, head.first_row, span, chunk);
    wait_for_inputs();
    let outputs: [_; ROWS] = registers(|i| load_floats(records.value(value_head, own + i, Head::channel())));
    let gates: [_; ROWS] = registers(|i| head.gate((first + i as u32).min(rows), head.gain()));
    for i in 0..ROWS {
        head.finish(first + i as u32, rows, outputs[i], gates[i]);
    }
}
