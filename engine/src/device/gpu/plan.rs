//! Turns a batch's ops into launches.

use std::ops::Range;

use lf_kernels::attention::Span as KernelSpan;
use lf_kernels::matmul::Finish;
use lf_kernels::operand::Operand as KernelOperand;
use lf_kernels::{Ptr, rows};

use super::runtime::{Launch, Properties};
use crate::Result;
use crate::device::{Floats, Op, Operand, Projection, Span, Vector};

/// Device memory that belongs to no op.
#[derive(Clone, Copy)]
pub struct Workspace {
    pub spans: Ptr<KernelSpan>,
    /// Holds nothing from one op to the next.
    pub scratch: Ptr<f32>,
}

pub struct Plan<'a> {
    pub gpu: &'a Properties,
    pub workspace: Workspace,
    pub spans: &'a [Span],
    pub launches: Vec<Launch>,
    /// The depths of the batches for which these launches would be the same.
    pub depths: Range<usize>,
    /// What the launches need of the workspace.
    pub scratch_bytes: usize,
}

impl<'a> Plan<'a> {
    pub fn new(gpu: &'a Properties, workspace: Workspace, spans: &'a [Span], ops: &[Op]) -> Result<Self> {
        let mut plan = Self { gpu, workspace, spans, launches: Vec::new(), depths: 0..usize::MAX, scratch_bytes: 0 };
        for op in ops {
            plan.add(op)?;
        }
        plan.launches.retain(|launch| !launch.grid.contains(&0));
        Ok(plan)
    }

    fn add(&mut self, op: &Op) -> Result<()> {
        match *op {
            Op::Norm { input, gain, epsilon, output, rows } => {
                let (output, width) = (output.on_gpu(rows), input.width as u32);
                let args = rows::NormArgs { input: input.on_gpu(), gain: gain.on_gpu(), output, width, epsilon };
                self.launches.push(Launch::new(rows::NORM, args, [rows, 1, 1], rows::THREADS, rows::NORM_SHARED_BYTES));
            }
            Op::Project { input, ref projections, rows } => {
                self.project(input.on_gpu(rows), projections, Finish::Store)
            }
            Op::Accumulate { input, matrix, output, rows } => {
                self.project(input.on_gpu(rows), &[Projection { matrix, bias: None, output }], Finish::Add);
            }
            Op::Gate { input, gate, up, output, rows } => self.gate(input.on_gpu(rows), gate, up, output.on_gpu(rows)),
            Op::Attention(ref attention) => self.attention(attention)?,
            Op::Delta(ref delta) => self.delta(delta)?,
            Op::Index(ref index) => self.index(index),
            Op::TopK(ref top_k) => self.top_k(top_k),
            Op::Gather { input, ref picks, output } => self.gather(input, picks, output),
        }
        Ok(())
    }

    /// Whether a sequence is `positions` long or more. Graphs are replayed at other depths, so launches may ask only this way.
    pub fn reaches(&mut self, positions: usize) -> bool {
        let (reached, Range { start, end }) = (depth(self.spans) >= positions, self.depths.clone());
        self.depths = if reached { start.max(positions)..end } else { start..end.min(positions) };
        reached
    }

    /// A copy for each run of neighbouring rows.
    fn gather(&mut self, input: Floats, picks: &[usize], output: Floats) {
        let (mut target, width) = (output.on_gpu(), input.width);
        for run in picks.chunk_by(|a, b| a + 1 == *b) {
            let (input, strides) = (input.on_gpu().skip(run[0] * width), [width as u64; 2]);
            let args = rows::CopyArgs { input, output: target, width: width as u64, strides };
            self.launches.push(Launch::new(rows::COPY, args, [run.len(), 1, 1], rows::THREADS, 0));
            target = target.skip(run.len() * width);
        }
    }
}

/// The length of a batch's longest sequence, with its new rows.
pub fn depth(spans: &[Span]) -> usize {
    spans.iter().map(|span| span.position + span.rows).max().unwrap_or(0)
}

impl Floats {
    pub(super) fn on_gpu(self) -> Ptr<f32> {
        Ptr::new(self.id as u64)
    }
}

impl Vector {
    pub(super) fn on_gpu(self) -> Ptr<f32> {
        Ptr::new(self.id as u64)
    }
}

impl Operand {
    pub(super) fn on_gpu(self, rows: usize) -> KernelOperand {
        KernelOperand::new(Ptr::new(self.id as u64), self.rows, rows, self.width)
    }
}
