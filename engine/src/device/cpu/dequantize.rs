//! Whole rows of weights as floats, for token embeddings and small tensors.

use super::panel::{GROUP, Layout, for_format};
use crate::Format;

/// Fills `weights` from a `row` in `format`, with what [`Format::weight`] gives for each.
pub fn dequantize(format: Format, row: &[u8], weights: &mut [f32]) {
    for_format!(format, dequantize_as(row, weights));
}

fn dequantize_as<const ID: u32>(row: &[u8], weights: &mut [f32]) {
    /// No format changes its factors within this many weights.
    const RUN: usize = GROUP / 2;
    let format = const { Layout::of_id(ID).format };
    let blocks = row.chunks_exact(format.block_bytes());
    for (block, weights) in blocks.zip(weights.chunks_exact_mut(format.block_weights())) {
        if format.is_float() {
            weights[0] = format.weight(block, 0);
        }
        for (run, weights) in weights.as_chunks_mut::<RUN>().0.iter_mut().enumerate() {
            let factors = format.factors(block, run * RUN);
            for (i, weight) in weights.iter_mut().enumerate() {
                *weight = factors.step() * format.value(format.code(block, run * RUN + i)) as f32 - factors.offset();
            }
        }
    }
}
