//! The CPU as a device. Ops run at once, on a pool of threads, with the widest vectors that the processor has.
//!
//! Quantized weights meet activations rounded to eight bits in groups of 32; everything else is f32. A row's result
//! is the same in a batch of any size, and with any number of threads.

mod arena;
mod attention;
mod cache;
mod checkpoint;
mod delta;
mod dequantize;
mod grid;
mod indexer;
mod math;
mod matmul;
mod panel;
mod product;
mod simd;
mod weights;

use std::mem::take;

use bytemuck::Zeroable;
use rayon::prelude::*;

use super::indexer::IndexCache;
use super::{
    Cache, CacheShape, Checkpoint, Device, Floats, HostMatrix, Matrix, Op, Operand, Span, State, StateShape, Transfer,
    Vector, check, check_cache, check_index_cache, check_matrix, check_state,
};
use crate::{Error, Result};
pub use dequantize::dequantize;
use matmul::Activations;
pub use simd::Isa;

pub struct Cpu {
    pool: rayon::ThreadPool,
    memory: Memory,
    used: usize,
}

/// Everything that handles name, by their ids.
struct Memory {
    isa: Isa,
    matrices: arena::Arena,
    vectors: Vec<Vec<f32>>,
    floats: Vec<Vec<f32>>,
    operands: Vec<Activations>,
    caches: Vec<Vec<u8>>,
    states: Vec<delta::Rings>,
}

/// The CPU at its fastest. With no `threads`, it takes one for each processor.
pub fn open(threads: Option<usize>) -> Result<Box<dyn Device>> {
    open_with(Isa::default(), threads)
}

pub fn open_with(isa: Isa, threads: Option<usize>) -> Result<Box<dyn Device>> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads.unwrap_or(0));
    let failed = |error| Error::Device(format!("cannot start the CPU's threads: {error}"));
    Ok(Box::new(Cpu {
        pool: pool.build().map_err(failed)?,
        memory: Memory {
            isa,
            matrices: arena::Arena::default(),
            vectors: Vec::new(),
            floats: Vec::new(),
            operands: Vec::new(),
            caches: Vec::new(),
            states: Vec::new(),
        },
        used: 0,
    }))
}

impl Cpu {
    fn zeros<T: Zeroable>(&mut self, rows: usize, width: usize) -> Result<Vec<T>> {
        let len = rows.saturating_mul(width);
        let bytes = len.saturating_mul(size_of::<T>());
        self.count(bytes, bytemuck::try_zeroed_vec(len).ok())
    }

    /// Records an allocation of `bytes`, or reports that it failed.
    fn count<T>(&mut self, bytes: usize, allocation: Option<T>) -> Result<T> {
        let (wanted, used) = (bytes >> 20, self.used >> 20);
        let problem = || format!("the CPU is out of memory: {wanted} MiB more were needed, with {used} MiB in use");
        allocation.inspect(|_| self.used += bytes).ok_or_else(|| Error::Device(problem()))
    }
}

/// Appends `item`, and returns its id.
fn push<T>(items: &mut Vec<T>, item: T) -> usize {
    items.push(item);
    items.len() - 1
}

/// The span of `slot`, and its first row in the batch.
fn find_span(spans: &[Span], slot: usize) -> Option<(usize, Span)> {
    let index = spans.iter().position(|span| span.slot == slot)?;
    Some((spans[..index].iter().map(|it| it.rows).sum(), spans[index]))
}

impl Device for Cpu {
    fn name(&self) -> String {
        let threads = self.pool.current_num_threads();
        format!("CPU ({}, {threads} threads)", self.memory.isa.name())
    }

    fn memory_used(&self) -> usize {
        self.used
    }

    fn matrix(&mut self, weights: &HostMatrix) -> Result<Matrix> {
        check_matrix(weights)?;
        let bytes = panel::packed_bytes(weights);
        let allocation = self.pool.install(|| self.memory.matrices.allocate(bytes).ok());
        let id = self.count(bytes, allocation)?;
        self.pool.install(|| panel::pack(weights, &mut self.memory.matrices[id]));
        Ok(Matrix { id, format: weights.format, rows: weights.rows, columns: weights.columns })
    }

    fn vector(&mut self, values: &[f32]) -> Result<Vector> {
        self.used += size_of_val(values);
        Ok(Vector { id: push(&mut self.memory.vectors, values.to_vec()), len: values.len() })
    }

    fn floats(&mut self, rows: usize, width: usize) -> Result<Floats> {
        let values = self.zeros(rows, width)?;
        let id = push(&mut self.memory.floats, values);
        Ok(Floats { id, rows, width })
    }

    fn operand(&mut self, rows: usize, width: usize) -> Result<Operand> {
        let activations = Activations {
            floats: self.zeros(rows, width)?,
            groups: self.zeros(rows, width / panel::GROUP)?,
            rounded: 0,
        };
        let id = push(&mut self.memory.operands, activations);
        Ok(Operand { id, rows, width })
    }

    fn cache(&mut self, shape: CacheShape) -> Result<Cache> {
        check_cache(shape)?;
        let [keys, values] = attention::halves(shape).map(|half| half.head_bytes(shape.positions));
        let bytes = self.zeros(shape.slots * shape.kv_heads, keys + values)?;
        let id = push(&mut self.memory.caches, bytes);
        Ok(Cache { id, shape })
    }

    fn state(&mut self, shape: StateShape) -> Result<State> {
        check_state(shape)?;
        let rings = delta::Rings {
            history: self.zeros(shape.slots * shape.history(), shape.channels())?,
            planes: self.zeros(shape.slots * shape.value_heads, shape.head_floats())?,
        };
        Ok(State { id: push(&mut self.memory.states, rings), shape })
    }

    fn checkpoint(&mut self, state: State) -> Result<Checkpoint> {
        let shape = state.shape;
        let saved = delta::Rings {
            history: self.zeros(shape.slots * shape.history(), shape.channels())?,
            planes: self.zeros(shape.slots * shape.value_heads, shape.needed_floats(shape.head_floats()))?,
        };
        Ok(Checkpoint { id: push(&mut self.memory.states, saved), state })
    }

    fn copy_state(&mut self, checkpoint: Checkpoint, slot: usize, position: usize, transfer: Transfer) -> Result<()> {
        checkpoint.check_slot(slot).map(|()| self.memory.copy_state(checkpoint, slot, position, transfer))
    }

    fn index_cache(&mut self, slots: usize, positions: usize) -> Result<IndexCache> {
        check_index_cache(slots, positions)?;
        let bytes = self.zeros(slots, indexer::KEYS.head_bytes(positions))?;
        Ok(IndexCache { id: push(&mut self.memory.caches, bytes), slots, positions })
    }

    fn write(&mut self, buffer: Floats, values: &[f32]) -> Result<()> {
        buffer.check_transfer("write", values.len())?;
        self.memory.floats[buffer.id][..values.len()].copy_from_slice(values);
        Ok(())
    }

    fn read(&mut self, buffer: Floats, rows: usize) -> Result<&[f32]> {
        let len = rows.saturating_mul(buffer.width);
        buffer.check_transfer("read", len)?;
        Ok(&self.memory.floats[buffer.id][..len])
    }

    fn run(&mut self, spans: &[Span], ops: &[Op]) -> Result<()> {
        check(spans, ops)?;
        // Inside the pool, its threads stay awake from one op to the next.
        self.pool.install(|| self.memory.run(spans, ops));
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

impl Memory {
    fn run(&mut self, spans: &[Span], ops: &[Op]) {
        let mut angles = attention::Angles::default();
        for op in ops {
            match *op {
                Op::Norm { input, gain, epsilon, output, rows } => self.norm(input, gain, epsilon, output, rows),
                Op::Project { input, ref projections, rows } => self.project(input, projections, rows),
                Op::Gate { input, gate, up, output, rows } => self.gate(input, [gate, up], output, rows),
                Op::Accumulate { input, matrix, output, rows } => self.accumulate(input, matrix, output, rows),
                Op::Attention(ref op) => self.attention(spans, op, &mut angles),
                Op::Delta(ref op) => self.delta(spans, op),
                Op::Index(ref op) => self.index(spans, op),
                Op::TopK(ref op) => self.top_k(spans, op),
                Op::Gather { input, ref picks, output } => self.gather(input, picks, output),
            }
        }
    }

    /// The `head`-th run of `size` values in a row of `buffer`.
    #[inline(always)]
    fn head(&self, buffer: Floats, row: usize, head: usize, size: usize) -> &[f32] {
        &self.floats[buffer.id][row * buffer.width + head * size..][..size]
    }

    fn write_operand(&mut self, output: Operand, write: impl FnOnce(&Self, &mut [f32])) {
        let mut operand = take(&mut self.operands[output.id]);
        write(self, &mut operand.floats);
        operand.rounded = 0;
        self.operands[output.id] = operand;
    }

    fn norm(&mut self, input: Floats, gain: Vector, epsilon: f32, output: Operand, rows: usize) {
        self.write_operand(output, |memory, values| {
            let each_row = values[..rows * input.width].par_chunks_mut(input.width);
            each_row.with_min_len(16).enumerate().for_each(|(row, values)| {
                values.copy_from_slice(memory.head(input, row, 0, input.width));
                memory.isa.vectorize(
                    #[inline(always)]
                    || math::rms_norm(values, &memory.vectors[gain.id], epsilon),
                );
            });
        });
    }

    fn gather(&mut self, input: Floats, picks: &[usize], output: Floats) {
        let mut values = take(&mut self.floats[output.id]);
        for (target, &pick) in values.chunks_mut(output.width).zip(picks) {
            target.copy_from_slice(self.head(input, pick, 0, input.width));
        }
        self.floats[output.id] = values;
    }
}
