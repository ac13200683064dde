//! The launches of an attention op.

use lf_kernels::attention::{AttendArgs, Cache as Tiles, deep, direct, merge, prepare, staged};
use lf_kernels::{Layout, Ptr, TILE, WARP};

use super::plan::Plan;
use super::runtime::Launch;
use crate::device::{Attention, Cache, CacheFormat, CacheShape, Floats, RopeStyle};
use crate::{Error, Result};

/// Up to this many rows, the work is split in one fixed way, so that a row's result is the same in any batch.
const INVARIANT_ROWS: usize = 8;
const MAX_SPLITS: usize = 32;
/// With this many positions in each split, [`deep`] is faster than [`direct`].
const DEEP_POSITIONS: usize = 512;

/// Of one slot's keys, and of its values.
pub fn slot_bytes(shape: CacheShape) -> [usize; 2] {
    [shape.keys, shape.values]
        .map(|format| Tiles::slot_bytes(shape.positions, shape.kv_heads, shape.head_size, format == CacheFormat::Q8_0))
}

/// The addresses of a slot's keys and of its values. A cache has the keys of all slots first.
pub fn slot_starts(Cache { id, shape }: Cache, slot: usize) -> [u64; 2] {
    let [keys, values] = slot_bytes(shape);
    [slot * keys, shape.slots * keys + slot * values].map(|offset| (id + offset) as u64)
}

fn tiles(cache: Cache) -> [Tiles; 2] {
    let (shape, [keys, values]) = (cache.shape, slot_starts(cache, 0));
    [(keys, shape.keys), (values, shape.values)].map(|(address, format)| {
        Tiles::new(address, shape.positions, shape.kv_heads, shape.head_size, format == CacheFormat::Q8_0)
    })
}

fn unsupported(head_size: usize) -> Error {
    Error::Unsupported(format!("a head size of {head_size}"))
}

impl Plan<'_> {
    pub fn attention(&mut self, op: &Attention) -> Result<()> {
        self.prepare(op)?;
        self.attend(op)
    }

    pub fn longest_span(&self) -> usize {
        self.spans.iter().map(|span| span.rows).max().unwrap_or(0)
    }

    fn prepare(&mut self, op: &Attention) -> Result<()> {
        let ([key_cache, value_cache], shape) = (tiles(op.cache), op.cache.shape);
        let heads = op.queries.width / shape.head_size;
        let args = prepare::PrepareArgs {
            spans: self.workspace.spans,
            queries: op.queries.on_gpu(),
            keys: op.keys.on_gpu(),
            values: op.values.on_gpu(),
            query_gain: op.norm.map_or(Ptr::NULL, |norm| norm.query_gain.on_gpu()),
            key_gain: op.norm.map_or(Ptr::NULL, |norm| norm.key_gain.on_gpu()),
            frequencies: op.rope.frequencies.on_gpu(),
            key_cache,
            value_cache,
            heads: heads as u32,
            pairs: op.rope.frequencies.len as u32,
            adjacent: (op.rope.style == RopeStyle::Adjacent).into(),
            epsilon: op.norm.map_or(0.0, |norm| norm.epsilon),
        };
        // A long batch is faster where a warp works out its rotation for several heads.
        let in_fours = self.longest_span() >= 64 && shape.kv_heads.is_multiple_of(4);
        let (kernel, each) = match shape.head_size {
            64 if in_fours => (prepare::PREPARE_64_BY_4, 4),
            128 if in_fours => (prepare::PREPARE_128_BY_4, 4),
            64 => (prepare::PREPARE_64, 1),
            128 => (prepare::PREPARE_128, 1),
            256 => (prepare::PREPARE_256, 1),
            size => return Err(unsupported(size)),
        };
        let grid =
            [self.longest_span(), (heads + 2 * shape.kv_heads).div_ceil(each * prepare::WARPS), self.spans.len()];
        self.launches.push(Launch::new(kernel, args, grid, prepare::WARPS * WARP, 0));
        Ok(())
    }

    /// The splits of every batch of up to [`INVARIANT_ROWS`], for `heads` blocks along y.
    fn invariant_splits(&self, heads: usize) -> usize {
        (2 * self.gpu.multiprocessors / heads).clamp(2, MAX_SPLITS)
    }

    /// Over how many blocks the positions are split, if at all.
    fn splits(&mut self, rows: usize, heads: usize, query_tiles: usize) -> usize {
        let room = 2 * self.gpu.multiprocessors;
        let splits = match heads * query_tiles {
            _ if rows <= INVARIANT_ROWS => self.invariant_splits(heads),
            blocks if blocks <= room => (room / blocks).min(MAX_SPLITS),
            _ => 0,
        };
        // Splits with no position to visit change no result, but would keep the next kernel from starting early.
        let enough = |&fewer: &usize| fewer < splits && !self.reaches(fewer * direct::RUN_POSITIONS + 1);
        [1, 4, 16].into_iter().find(enough).unwrap_or(splits)
    }

    /// Adds attention, unless it is not for [`deep`].
    fn attend_deep(&mut self, mut args: AttendArgs, shape: CacheShape) -> bool {
        let [keys_q8, values_q8] = [shape.keys, shape.values].map(|format| format == CacheFormat::Q8_0);
        let Some(kernel) = deep::kernel(shape.head_size, keys_q8, values_q8) else { return false };
        let groups = |rows: usize| (rows * args.sharers as usize).div_ceil(deep::WARPS * TILE);
        let blocks = shape.kv_heads * self.spans.iter().map(|span| groups(span.rows)).sum::<usize>();
        let splits = (2 * self.gpu.multiprocessors / blocks.max(1)).min(MAX_SPLITS);
        let suits = self.gpu.layout == Layout::Nvidia && args.output.rows() > INVARIANT_ROWS;
        if !suits || args.longest as usize <= TILE || splits < 2 || !self.reaches(splits * DEEP_POSITIONS) {
            return false;
        }
        args.splits = splits as u32;
        let grid = [groups(self.longest_span()) * splits, shape.kv_heads, self.spans.len()];
        self.launches.push(Launch::new(kernel, args, grid, deep::WARPS * WARP, staged::shared_bytes(shape.head_size)));
        self.merge(args, shape.head_size, shape.kv_heads);
        true
    }

    fn attend(&mut self, op: &Attention) -> Result<()> {
        let ([keys, values], shape) = (tiles(op.cache), op.cache.shape);
        let rows = self.spans.iter().map(|span| span.rows).sum();
        let sharers = op.queries.width / shape.head_size / shape.kv_heads;
        let heads = shape.kv_heads * shape.head_size.div_ceil(direct::MAX_WIDTH);
        let query_tiles = |rows: usize| (rows * sharers).div_ceil(TILE);
        let splits = self.splits(rows, heads, self.spans.iter().map(|span| query_tiles(span.rows)).sum());
        let longest = query_tiles(self.longest_span());
        let grid =
            [if splits > 0 { longest * splits } else { longest.div_ceil(direct::WARPS) }, heads, self.spans.len()];
        let args = AttendArgs {
            spans: self.workspace.spans,
            queries: op.queries.on_gpu(),
            output_gate: op.output_gate.map_or(Ptr::NULL, Floats::on_gpu),
            partials: self.workspace.scratch,
            keys,
            values,
            output: op.output.on_gpu(rows),
            sharers: sharers as u32,
            splits: splits as u32,
            longest: (self.longest_span() * sharers) as u64,
        };
        let (keys_q8, values_q8) = (shape.keys == CacheFormat::Q8_0, shape.values == CacheFormat::Q8_0);
        let shared_bytes = direct::shared_bytes(shape.head_size);
        if self.attend_deep(args, shape) {
            return Ok(());
        }
        self.launches.push(match staged::kernel(shape.head_size, keys_q8, values_q8) {
            Some(kernel) if splits == 0 && self.gpu.layout == Layout::Nvidia => {
                let grid = [shape.kv_heads, longest.div_ceil(staged::WARPS), self.spans.len()];
                Launch::new(kernel, args, grid, staged::WARPS * WARP, staged::shared_bytes(shape.head_size))
            }
            _ => Launch::new(
                direct::kernel(shape.head_size, keys_q8, values_q8).ok_or_else(|| unsupported(shape.head_size))?,
                args,
                grid,
                direct::WARPS * WARP,
                shared_bytes,
            ),
        });
        self.merge(args, shape.head_size, heads);
        Ok(())
    }

    /// Joins the splits of the launch before, if it has several.
    fn merge(&mut self, args: AttendArgs, head_size: usize, heads: usize) {
        let (splits, longest, spans) = (args.splits as usize, args.longest as usize, self.spans.len());
        if splits > 1 {
            let partials = spans * heads * longest * splits;
            self.scratch_bytes = self.scratch_bytes.max(partials * merge::partial_bytes(head_size));
            let grid = [longest.div_ceil(merge::queries_in_block(head_size)), heads, spans];
            self.launches.push(Launch::new(merge::MERGE, args, grid, merge::THREADS, 0));
        }
    }
}
