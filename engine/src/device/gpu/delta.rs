//! The launches of a Gated DeltaNet op.

use lf_kernels::Ptr;
use lf_kernels::delta::chunked::{self, CHUNK, THREADS, finish, prepare, scan};
use lf_kernels::delta::{DeltaArgs, Rings, stepwise};

use super::plan::Plan;
use super::runtime::Launch;
use crate::device::{Delta, StateShape};
use crate::{Error, Result};

/// The memory that one slot of a state takes.
pub fn slot_bytes(shape: StateShape) -> usize {
    shape.value_heads * head_floats(shape) * size_of::<f32>()
}

pub fn head_floats(shape: StateShape) -> usize {
    Rings::head_floats(shape.planes, shape.history(), shape.head_size)
}

impl Plan<'_> {
    pub fn delta(&mut self, op: &Delta) -> Result<()> {
        let StateShape { planes, key_heads, value_heads, head_size, .. } = op.state.shape;
        let history = op.state.shape.history() as u32;
        let rows = self.spans.iter().map(|span| span.rows).sum();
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
            scratch: self.workspace.scratch,
            rings: Rings { first: Ptr::new(op.state.id as u64), planes: planes as u32, history },
            output: op.output.on_gpu(rows),
            key_heads: key_heads as u32,
            value_heads: value_heads as u32,
            per_channel: op.decays_per_channel().into(),
            epsilon: op.epsilon,
        };
        let unsupported = || Error::Unsupported(format!("Gated DeltaNet with a head size of {head_size}"));
        let kernel = stepwise::kernel(head_size).ok_or_else(unsupported)?;
        self.delta_chunks(args, head_size);
        let grid = [1, value_heads, self.spans.len()];
        self.launches.push(Launch::new(kernel, args, grid, 2 * head_size, stepwise::shared_bytes(head_size)));
        Ok(())
    }

    fn delta_chunks(&mut self, args: DeltaArgs, head_size: usize) {
        let (mut first_row, mut longest) = (0, 0);
        for (index, span) in self.spans.iter().enumerate() {
            let chunks = (chunked::rows(&args, head_size, span.rows as u32) as usize).div_ceil(CHUNK);
            if chunks > 0 {
                let end = chunked::first_chunk(first_row, index) + chunks;
                self.scratch_bytes = self.scratch_bytes.max(end * chunked::chunk_bytes(&args));
            }
            (first_row, longest) = (first_row + span.rows, longest.max(chunks));
        }
        if longest == 0 {
            return;
        }
        let (key_heads, value_heads, spans) = (args.key_heads as usize, args.value_heads as usize, self.spans.len());
        self.launches.extend([
            Launch::new(prepare::DELTA_PREPARE, args, [longest, key_heads, spans], THREADS, prepare::SHARED_BYTES),
            Launch::new(scan::DELTA_SCAN, args, [2, value_heads, spans], THREADS, scan::shared_bytes(self.gpu.layout)),
            Launch::new(finish::DELTA_FINISH, args, [longest, value_heads, spans], THREADS, 0),
        ]);
    }
}
