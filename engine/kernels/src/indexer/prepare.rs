//! Stores a batch's keys, and lays its queries out as [`matrix`](super::matrix) wants them in shared memory.
//!
//! Block (x, 0, z) takes row x of span z. A thread stores one value of the key, and a warp converts 16 heads.

use super::matrix::{TOKEN_BYTES, fragments};
use super::{HEAD_SIZE, HEADS, Keys, WIDTH};
use crate::Ptr;
use crate::attention::Span;
use crate::intrinsics::{block, f32_to_f16, pack_halves, start_next, thread, wait_for_inputs};
use crate::memory::load_floats;
use crate::stage::{self, LINE_BYTES};
use crate::tile::TILE;
use crate::warp::warp;

pub const THREADS: usize = HEAD_SIZE;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct PrepareArgs {
    pub spans: Ptr<Span>,
    pub new_keys: Ptr<f32>,
    pub keys: Keys,
    /// Null where only the keys are wanted.
    pub queries: Ptr<f32>,
    pub stages: Ptr<u8>,
}

kernel!(INDEX_PREPARE: PrepareArgs, 128 x 4 = prepare);

unsafe fn prepare(args: &PrepareArgs) {
    start_next();
    let ([x, _, z], first_head) = (block(), warp() * TILE);
    let span = *args.spans.at(z);
    wait_for_inputs();
    if x as u32 >= span.rows {
        return;
    }
    let row = span.first_row as usize + x;
    let key = *args.new_keys.at(row * HEAD_SIZE + thread());
    if !args.queries.is_null() {
        let queries = fragments(|head, column| {
            let from = args.queries.at(row * WIDTH + (first_head + head) * HEAD_SIZE + column);
            let ([a, b, c, d], [e, f, g, h]) = (load_floats(from), load_floats(from.add(4)));
            [pack_halves(a, b), pack_halves(c, d), pack_halves(e, f), pack_halves(g, h)]
        });
        for half in 0..queries.len() {
            let lines = args.stages.at(row * TOKEN_BYTES + (half * HEADS + first_head) * LINE_BYTES);
            (0..stage::STEPS).for_each(|step| stage::store(lines, step * TILE, queries[half][step]));
        }
    }
    *args.keys.at(span.slot, span.position + x as u32).add(thread()) = f32_to_f16(key);
}
