//! The one boundary between models and hardware. A model uploads its weights, then describes each batch as a list of
//! [`Op`]s; it never names a vendor.

mod check;
pub mod cpu;
pub mod gpu;
mod handle;
pub mod indexer;
mod op;
mod recurrent;

pub use check::{COLUMN_STEP, MAX_PROJECTIONS, check, check_cache, check_index_cache, check_matrix, check_state};
pub use handle::{Cache, CacheFormat, CacheShape, Floats, HostMatrix, Matrix, Operand, Vector};
pub use op::{Attention, HeadNorm, Op, Projection, Rope, RopeStyle, Span};
pub use recurrent::{Checkpoint, Delta, State, StateShape, TAPS, Transfer};

use crate::Result;
pub use crate::bytes::Bytes;

/// A processor with its own memory. What it allocates lives until it is dropped, and starts as zeros.
///
/// Work may run in the background, in the order it was given; [`Device::read`] and [`Device::finish`] wait for it.
pub trait Device: Send {
    /// The hardware's name, for people.
    fn name(&self) -> String;

    /// Bytes allocated so far.
    fn memory_used(&self) -> usize;

    fn matrix(&mut self, weights: &HostMatrix) -> Result<Matrix>;

    fn vector(&mut self, values: &[f32]) -> Result<Vector>;

    fn floats(&mut self, rows: usize, width: usize) -> Result<Floats>;

    fn operand(&mut self, rows: usize, width: usize) -> Result<Operand>;

    fn cache(&mut self, shape: CacheShape) -> Result<Cache>;

    fn state(&mut self, shape: StateShape) -> Result<State>;

    fn checkpoint(&mut self, state: State) -> Result<Checkpoint>;

    /// Copies what `slot` needs to go on from `position`, to its place in `checkpoint` or back.
    fn copy_state(&mut self, checkpoint: Checkpoint, slot: usize, position: usize, transfer: Transfer) -> Result<()>;

    fn index_cache(&mut self, slots: usize, positions: usize) -> Result<indexer::IndexCache>;

    /// Makes harmless whatever `slot` of `cache` holds. It is needed after values that are not finite, on a device that
    /// masks the positions past a sequence's end by multiplying them by zero.
    fn wipe(&mut self, _cache: Cache, _slot: usize) -> Result<()> {
        Ok(())
    }

    /// Overwrites the first rows of `buffer`.
    fn write(&mut self, buffer: Floats, values: &[f32]) -> Result<()>;

    /// Overwrites the first rows of `buffer` with the rows `picks` of `table`, which is as wide.
    fn write_rows(&mut self, buffer: Floats, table: &HostMatrix, picks: &[u32]) -> Result<()> {
        self.write(buffer, &table.dequantize(picks))
    }

    /// The first `rows` rows of `buffer`.
    fn read(&mut self, buffer: Floats, rows: usize) -> Result<&[f32]>;

    /// Runs `ops` over a batch whose rows are those of `spans`, in order.
    ///
    /// Whatever changes from token to token belongs in `spans`: a GPU replays equal `ops` as one graph.
    /// A row's result is the same, bit for bit, in any batch of up to eight rows.
    fn run(&mut self, spans: &[Span], ops: &[Op]) -> Result<()>;

    /// Waits for all work.
    fn finish(&mut self) -> Result<()>;
}
