//! The launches of a Gated DeltaNet op.

use lf_kernels::Ptr;
use lf_kernels::delta::{DeltaArgs, Rings, stepwise};

use super::plan::Plan;
use super::runtime::Launch;
use crate::device::{Delta, StateShape};
use crate::{Error, Result};

/// The memory that one slot of a state takes.
pub fn slot_bytes(shape: StateShape) -> usize {
    shape.value_heads * Rings::head_floats(shape.planes, shape.history(), shape.head_size) * size_of::<f32>()
}

impl Plan<'_> {
    pub fn delta(&mut self, op: &Delta) -> Result<()> {
        let StateShape { planes, key_heads, value_heads, head_size, .. } = op.state.shape;
        let history = op.state.shape.history() as u32;
        let args = DeltaArgs {
            spans: self.workspace.spans,
            mixed: op.mixed.on_gpu(),
            taps: op.taps.on_gpu(),
            decay: op.decay.on_gpu(),
            decay_bias: op.decay_bias.on_gpu(),
            decay_rate: op.decay_rate.on_gpu(),
            strength: op.strength.on_gpu(),
            gate: op.gate.on_gpu(),
            gain: op.gain.on_gpu(),
            rings: Rings { first: Ptr::new(op.state.id as u64), planes: planes as u32, history },
            output: op.output.on_gpu(self.spans.iter().map(|span| span.rows).sum()),
            key_heads: key_heads as u32,
            value_heads: value_heads as u32,
            per_channel: op.decays_per_channel().into(),
            epsilon: op.epsilon,
        };
        let unsupported = || Error::Unsupported(format!("Gated DeltaNet with a head size of {head_size}"));
        let kernel = stepwise::kernel(head_size).ok_or_else(unsupported)?;
        let grid = [value_heads, 1, self.spans.len()];
        self.launches.push(Launch::new(kernel, args, grid, 2 * head_size, stepwise::shared_bytes(head_size)));
        Ok(())
    }
}
