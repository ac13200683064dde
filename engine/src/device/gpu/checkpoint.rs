//! The launches that copy a slot's recurrent state to its checkpoint and back.

use lf_kernels::{Ptr, rows};

use super::delta::head_floats;
use super::runtime::Launch;
use crate::device::{Checkpoint, StateShape, Transfer};

pub fn slot_bytes(shape: StateShape) -> usize {
    shape.value_heads * shape.needed_floats(head_floats(shape)) * size_of::<f32>()
}

pub fn launches(checkpoint: Checkpoint, slot: usize, position: usize, transfer: Transfer) -> [Launch; 2] {
    let shape = checkpoint.state.shape;
    let ring_floats = head_floats(shape);
    let saved_floats = shape.needed_floats(ring_floats);
    let side = |id: usize, floats: usize, first: usize| {
        (Ptr::new(id as u64).skip(slot * shape.value_heads * floats + first), floats as u64)
    };
    let [plane, rest] = shape.needed(position, ring_floats);
    [(plane.len(), rest), (0, plane)].map(|(saved_at, part)| {
        let ring = side(checkpoint.state.id, ring_floats, part.start);
        let [(input, from), (output, to)] = transfer.order(ring, side(checkpoint.id, saved_floats, saved_at));
        let args = rows::CopyArgs { input, output, width: part.len() as u64, strides: [from, to] };
        Launch::new(rows::COPY, args, [shape.value_heads, 1, 1], rows::THREADS, 0)
    })
}
