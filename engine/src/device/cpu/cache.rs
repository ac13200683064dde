//! How the CPU stores keys and values: in tiles of 32 positions by 32 values of a head.
//!
//! A tile is 32 lines of 32 lanes, and a product sums over lines. So in keys a lane is a position, and in values a line
//! is. A Q8_0 tile ends with an f16 step for each position. A head's tiles lie in order of position, then of value.

use half::f16;

use super::math;
use super::simd::Simd;
use crate::device::CacheFormat;

pub const SIDE: usize = 32;

/// The queries that share one pass over a tile.
pub const QUERIES: usize = 4;

/// One half of a cache.
#[derive(Clone, Copy)]
pub struct Tiles {
    pub format: CacheFormat,
    pub are_keys: bool,
    pub head_size: usize,
}

impl Tiles {
    #[inline(always)]
    pub fn tile_bytes(self) -> usize {
        match self.format {
            CacheFormat::F32 => 4 * SIDE * SIDE,
            CacheFormat::F16 => 2 * SIDE * SIDE,
            CacheFormat::Q8_0 => SIDE * SIDE + 2 * SIDE,
        }
    }

    /// The size of one head of one slot.
    pub fn head_bytes(self, positions: usize) -> usize {
        positions.div_ceil(SIDE) * (self.head_size / SIDE) * self.tile_bytes()
    }

    #[inline(always)]
    pub fn store(self, head: &mut [u8], position: usize, values: &[f32]) {
        let place = position % SIDE;
        let tiles = head[self.head_bytes(position - place)..].chunks_mut(self.tile_bytes());
        let (first, stride) = if self.are_keys { (place, SIDE) } else { (place * SIDE, 1) };
        for (tile, values) in tiles.zip(values.as_chunks::<SIDE>().0) {
            match self.format {
                CacheFormat::F32 => {
                    let cells = tile.as_chunks_mut::<4>().0;
                    for (i, value) in values.iter().enumerate() {
                        cells[first + i * stride] = value.to_le_bytes();
                    }
                }
                CacheFormat::F16 => {
                    let mut halves = [f16::ZERO; SIDE];
                    half::slice::HalfFloatSliceExt::convert_from_f32_slice(&mut halves[..], values);
                    let cells = tile.as_chunks_mut::<2>().0;
                    for (i, half) in halves.into_iter().enumerate() {
                        cells[first + i * stride] = half.to_le_bytes();
                    }
                }
                CacheFormat::Q8_0 => {
                    let (steps, step) = math::quantize(values);
                    for (i, steps) in steps.into_iter().enumerate() {
                        tile[first + i * stride] = steps as u8;
                    }
                    let field = &mut tile[SIDE * SIDE + 2 * place..][..2];
                    field.copy_from_slice(&f16::from_f32(step).to_le_bytes());
                }
            }
        }
    }

    /// Adds to each query's `sums` the tile's first `lines` lines, each times the query's weight for it.
    #[inline(always)]
    pub fn accumulate<S: Simd>(
        self,
        simd: S,
        tile: &[u8],
        lines: usize,
        weights: &[[f32; SIDE]; QUERIES],
        sums: &mut [[f32; SIDE]; QUERIES],
    ) {
        let mut steps = [0.0; SIDE];
        if self.format == CacheFormat::Q8_0 {
            for lane in (0..SIDE).step_by(S::LANES) {
                let fields = &tile[SIDE * SIDE + 2 * lane..];
                simd.store(simd.load_f16(fields), &mut steps[lane..]);
            }
        }
        for lane in (0..SIDE).step_by(2 * S::LANES) {
            let lanes = [lane, lane + S::LANES];
            let mut totals = [[simd.splat(0.0); 2]; QUERIES];
            for (totals, sums) in totals.iter_mut().zip(&*sums) {
                *totals = [simd.load(&sums[lanes[0]..]), simd.load(&sums[lanes[1]..])];
            }
            for line in 0..lines.min(SIDE) {
                simd.prefetch(tile.as_ptr().wrapping_add(4096 + 64 * line));
                let first = self.load(simd, tile, &steps, line, lanes[0]);
                let second = self.load(simd, tile, &steps, line, lanes[1]);
                for (totals, weights) in totals.iter_mut().zip(weights) {
                    let weight = simd.splat(weights[line]);
                    totals[0] = simd.mul_add(first, weight, totals[0]);
                    totals[1] = simd.mul_add(second, weight, totals[1]);
                }
            }
            for (totals, sums) in totals.iter().zip(&mut *sums) {
                simd.store(totals[0], &mut sums[lanes[0]..]);
                simd.store(totals[1], &mut sums[lanes[1]..]);
            }
        }
    }

    #[inline(always)]
    fn load<S: Simd>(self, simd: S, tile: &[u8], steps: &[f32; SIDE], line: usize, lane: usize) -> S::Floats {
        let at = line * SIDE + lane;
        let steps = match (self.format, self.are_keys) {
            (CacheFormat::F32, _) => return simd.reinterpret(simd.load_ints(&tile[4 * at..])),
            (CacheFormat::F16, _) => return simd.load_f16(&tile[2 * at..]),
            (CacheFormat::Q8_0, true) => simd.load(&steps[lane..]),
            (CacheFormat::Q8_0, false) => simd.splat(steps[line]),
        };
        simd.mul(simd.load_i8(&tile[at..]), steps)
    }
}
