//! The [`Device`] that all GPUs share: it owns the memory, and replays batches that it has seen before.

use std::ops::Range;

use lf_kernels::attention::Span as KernelSpan;
use lf_kernels::indexer::Keys;
use lf_kernels::matmul::{Packed, pack};
use lf_kernels::operand::Operand as KernelOperand;
use lf_kernels::{Ptr, TILE, rows};

use super::attention;
use super::plan::{Plan, Workspace};
use super::runtime::{Launch, Runtime};
use crate::device::{
    Cache, CacheFormat, CacheShape, Checkpoint, Device, Floats, HostMatrix, Matrix, Op, Operand, Span, State,
    StateShape, Transfer, Vector, check, check_cache, check_matrix, check_state,
};
use crate::{Error, Result};

/// How much of a matrix is uploaded and packed at a time.
const STAGING_BYTES: usize = 8 << 20;
/// Batches whose graphs are kept.
const REMEMBERED_BATCHES: usize = 64;
/// A launch has at most 65,535 blocks along y, and a block of the narrow matmul takes 16 rows of up to three matrices.
const MAX_MATRIX_ROWS: usize = 65_535 / 3 * TILE;

/// A batch's ops and the length of its spans decide its launches, within a range of depths.
struct Batch<Graph> {
    ops: Vec<Op>,
    span_rows: Vec<usize>,
    depths: Range<usize>,
    /// Made when the batch comes a second time.
    graph: Option<Graph>,
}

/// Memory that is replaced when it proves too small. The old stays, since graphs point to it.
#[derive(Clone, Copy, Default)]
struct Growing {
    address: u64,
    bytes: usize,
}

pub struct Gpu<R: Runtime> {
    /// The latest first. It is dropped before the runtime.
    batches: Vec<Batch<R::Graph>>,
    runtime: R,
    used: usize,
    /// Spans and scratch, as in [`Workspace`].
    workspace: [Growing; 2],
}

const SPANS: usize = 0;
const SCRATCH: usize = 1;

impl<R: Runtime> Gpu<R> {
    pub fn boxed(runtime: R) -> Result<Box<dyn Device>> {
        let mut gpu = Self { batches: Vec::new(), runtime, used: 0, workspace: Default::default() };
        gpu.reserve(SPANS, 4096)?;
        Ok(Box::new(gpu))
    }

    /// A handle's id is its address.
    fn allocate(&mut self, count: usize, bytes_each: usize) -> Result<usize> {
        let bytes = count.saturating_mul(bytes_each);
        let Some(address) = self.runtime.allocate(bytes.min(isize::MAX as usize))? else {
            let (device, free) = (self.name(), self.runtime.free_memory()?);
            return Err(Error::OutOfMemory {
                device,
                wanted: bytes.div_ceil(1 << 20),
                used: self.used >> 20,
                free: free >> 20,
            });
        };
        self.used += bytes;
        Ok(address as usize)
    }

    fn reserve(&mut self, which: usize, bytes: usize) -> Result<u64> {
        if self.workspace[which].bytes < bytes {
            let bytes = bytes.next_power_of_two();
            self.workspace[which] = Growing { address: self.allocate(1, bytes)? as u64, bytes };
            // Graphs would read their spans from the old place.
            self.runtime.finish()?;
            self.batches.clear();
        }
        Ok(self.workspace[which].address)
    }

    fn plan(&mut self, spans: &[Span], ops: &[Op]) -> Result<(Vec<Launch>, Range<usize>)> {
        loop {
            let [spans_at, scratch] = self.workspace.map(|part| part.address);
            let workspace = Workspace { spans: Ptr::new(spans_at), scratch: Ptr::new(scratch) };
            let plan = Plan::new(self.runtime.properties(), workspace, spans, ops)?;
            let scratch_bytes = plan.scratch_bytes;
            let (launches, depths) = (plan.launches, plan.depths);
            if self.reserve(SCRATCH, scratch_bytes)? == scratch {
                return Ok((launches, depths));
            }
        }
    }

    fn upload_spans(&mut self, spans: &[Span]) -> Result<()> {
        let mut first_row = 0;
        let table: Vec<_> = spans
            .iter()
            .map(|span| {
                let [rows, slot, position] = [span.rows, span.slot, span.position].map(|value| value as u32);
                first_row += rows;
                KernelSpan { first_row: first_row - rows, rows, slot, position }
            })
            .collect();
        let address = self.reserve(SPANS, size_of_val(table.as_slice()))?;
        // SAFETY: a span is four words, with no padding.
        let bytes = unsafe { std::slice::from_raw_parts(table.as_ptr().cast(), size_of_val(table.as_slice())) };
        if bytes.is_empty() { Ok(()) } else { self.runtime.upload(address, bytes) }
    }
}

impl<R: Runtime> Drop for Gpu<R> {
    /// Graphs are destroyed next. They must have ended, and the device must be this thread's.
    fn drop(&mut self) {
        let _ = self.runtime.finish();
    }
}

impl<R: Runtime> Device for Gpu<R> {
    fn name(&self) -> String {
        self.runtime.properties().name.clone()
    }

    fn memory_used(&self) -> usize {
        self.used
    }

    fn matrix(&mut self, weights: &HostMatrix) -> Result<Matrix> {
        check_matrix(weights)?;
        let &HostMatrix { format, rows, columns, .. } = weights;
        if rows > MAX_MATRIX_ROWS {
            return Err(Error::Unsupported(format!("on a GPU, a matrix of {rows} rows (more than {MAX_MATRIX_ROWS})")));
        }
        let id = self.allocate(1, Packed::bytes(format, rows, columns))?;
        let target = Packed::new(id as u64, format, rows, columns);
        let row_bytes = format.row_bytes(columns);
        let rows_at_once = (STAGING_BYTES / row_bytes / TILE).max(1) * TILE;
        let staging = self.reserve(SCRATCH, rows_at_once.min(rows) * row_bytes)?;
        for (turn, bytes) in weights.bytes.chunks(rows_at_once * row_bytes).enumerate() {
            self.runtime.upload(staging, bytes)?;
            let first_row = (turn * rows_at_once) as u64;
            let args = pack::PackArgs { source: Ptr::new(staging), target, format, columns: columns as u32, first_row };
            let grid = [(bytes.len() / row_bytes).div_ceil(TILE), 1, 1];
            let launch = Launch::new(pack::PACK, args, grid, pack::THREADS, pack::SHARED_BYTES);
            self.runtime.launch(&[launch.only([format])])?;
        }
        Ok(Matrix { id, format, rows, columns })
    }

    fn vector(&mut self, values: &[f32]) -> Result<Vector> {
        let buffer = self.floats(1, values.len())?;
        self.write(buffer, values)?;
        Ok(Vector { id: buffer.id, len: values.len() })
    }

    fn floats(&mut self, rows: usize, width: usize) -> Result<Floats> {
        Ok(Floats { id: self.allocate(rows, width * size_of::<f32>())?, rows, width })
    }

    fn operand(&mut self, rows: usize, width: usize) -> Result<Operand> {
        Ok(Operand { id: self.allocate(1, KernelOperand::bytes(rows, width))?, rows, width })
    }

    fn cache(&mut self, shape: CacheShape) -> Result<Cache> {
        check_cache(shape)?;
        if [shape.keys, shape.values].contains(&CacheFormat::F32) {
            return Err(Error::Device(
                "an f32 cache needs --device cpu; on a GPU, -ctk and -ctv take f16 or q8_0".into(),
            ));
        }
        let [keys, values] = attention::slot_bytes(shape);
        Ok(Cache { id: self.allocate(shape.slots, keys + values)?, shape })
    }

    fn state(&mut self, shape: StateShape) -> Result<State> {
        check_state(shape)?;
        Ok(State { id: self.allocate(shape.slots, super::delta::slot_bytes(shape))?, shape })
    }

    fn checkpoint(&mut self, state: State) -> Result<Checkpoint> {
        Ok(Checkpoint { id: self.allocate(state.shape.slots, super::checkpoint::slot_bytes(state.shape))?, state })
    }

    fn copy_state(&mut self, checkpoint: Checkpoint, slot: usize, position: usize, transfer: Transfer) -> Result<()> {
        checkpoint.check_slot(slot)?;
        self.runtime.launch(&super::checkpoint::launches(checkpoint, slot, position, transfer))
    }

    fn index_cache(&mut self, slots: usize, positions: usize) -> Result<crate::device::indexer::IndexCache> {
        crate::device::check_index_cache(slots, positions)?;
        let id = self.allocate(slots, Keys::slot_bytes(positions))?;
        Ok(crate::device::indexer::IndexCache { id, slots, positions })
    }

    fn wipe(&mut self, cache: Cache, slot: usize) -> Result<()> {
        assert!(slot < cache.shape.slots);
        let mut parts = attention::slot_starts(cache, slot).into_iter().zip(attention::slot_bytes(cache.shape));
        parts.try_for_each(|(start, bytes)| self.runtime.upload(start, &vec![0; bytes]))
    }

    fn write(&mut self, buffer: Floats, values: &[f32]) -> Result<()> {
        buffer.check_transfer("write", values.len())?;
        if values.is_empty() { Ok(()) } else { self.runtime.upload(buffer.id as u64, bytemuck::cast_slice(values)) }
    }

    /// Quantized rows are a fraction of the bytes to send, which is worth a launch for all but a few.
    fn write_rows(&mut self, buffer: Floats, table: &HostMatrix, picks: &[u32]) -> Result<()> {
        if picks.len() < 4 {
            return self.write(buffer, &table.dequantize(picks));
        }
        buffer.check_transfer("write", picks.len() * table.columns)?;
        let bytes = picks.iter().map(|&pick| table.row(pick as usize)).collect::<Vec<_>>().concat();
        let staging = self.reserve(SCRATCH, bytes.len())?;
        self.runtime.upload(staging, &bytes)?;
        let (format, width) = (table.format, table.columns as u32);
        let args = rows::DequantizeArgs { input: Ptr::new(staging), output: buffer.on_gpu(), format, width };
        self.runtime.launch(&[Launch::new(rows::DEQUANTIZE, args, [picks.len(), 1, 1], rows::THREADS, 0)])
    }

    fn read(&mut self, buffer: Floats, rows: usize) -> Result<&[f32]> {
        buffer.check_transfer("read", rows.saturating_mul(buffer.width))?;
        self.runtime.download(buffer.id as u64, rows * buffer.width)
    }

    fn run(&mut self, spans: &[Span], ops: &[Op]) -> Result<()> {
        check(spans, ops)?;
        self.upload_spans(spans)?;
        let span_rows = || spans.iter().map(|span| span.rows);
        let depth = super::plan::depth(spans);
        let same = |batch: &Batch<_>| {
            batch.depths.contains(&depth) && span_rows().eq(batch.span_rows.iter().copied()) && batch.ops == ops
        };
        let Some(index) = self.batches.iter().position(same) else {
            let (launches, depths) = self.plan(spans, ops)?;
            if self.batches.len() == REMEMBERED_BATCHES {
                // The oldest graph may still be running.
                self.runtime.finish()?;
                self.batches.pop();
            }
            self.batches.insert(0, Batch { ops: ops.to_vec(), span_rows: span_rows().collect(), depths, graph: None });
            return self.runtime.launch(&launches);
        };
        let mut batch = self.batches.remove(index);
        let graph = match batch.graph.take() {
            Some(graph) => graph,
            None => {
                let (launches, _) = self.plan(spans, ops)?;
                self.runtime.record(launches)?
            }
        };
        self.runtime.replay(&graph)?;
        self.batches.insert(0, Batch { graph: Some(graph), ..batch });
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.runtime.finish()
    }
}
