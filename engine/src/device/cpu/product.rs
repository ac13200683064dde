//! The matmul kernels: a few panels of weights times a tile of up to eight tokens.

use bytemuck::{Pod, Zeroable};

use super::math;
use super::panel::{GROUP, Layout, PANEL_ROWS, QUADS, for_format};
use super::simd::{Isa, Kernel, Simd, Twice};
use super::weights::{Header, Weights};
use crate::Format;

pub const TILE_TOKENS: usize = 8;
pub const STRIP_ROWS: usize = 4 * PANEL_ROWS;

/// One token's activations for a group of columns, rounded to eight bits.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Group {
    pub quads: [u32; QUADS],
    pub step: f32,
    /// Of the rounded values: all of them, and each half.
    pub sum: f32,
    pub half_sums: [f32; 2],
}

impl Group {
    #[inline(always)]
    pub fn new(values: &[f32; GROUP]) -> Self {
        let (steps, step) = math::quantize(values);
        let (mut low, mut high) = (0, 0);
        for i in 0..GROUP / 2 {
            low += i32::from(steps[i]);
            high += i32::from(steps[GROUP / 2 + i]);
        }
        Self {
            quads: bytemuck::cast(steps),
            step,
            sum: (low + high) as f32 * step,
            half_sums: [low as f32 * step, high as f32 * step],
        }
    }
}

/// The activations of up to [`TILE_TOKENS`] tokens.
#[derive(Clone, Copy)]
pub struct Tile<'a> {
    pub tokens: usize,
    pub columns: usize,
    /// Token after token, for float weights.
    pub floats: &'a [f32],
    /// Each group of all the tokens, then the next group, for quantized weights.
    pub groups: &'a [Group],
}

/// Each token's products with the rows of a strip.
pub type Sums = [[f32; STRIP_ROWS]; TILE_TOKENS];

/// Multiplies `tile` by `panels`, which have at most [`STRIP_ROWS`] rows.
pub fn multiply(isa: Isa, format: Format, panels: &[u8], tile: Tile, sums: &mut Sums) {
    fn launch<const ID: u32>(isa: Isa, panels: &[u8], tile: Tile, sums: &mut Sums) {
        isa.run(Product::<ID> { panels, tile, sums });
    }
    for_format!(format, launch(isa, panels, tile, sums));
}

struct Product<'a, const ID: u32> {
    panels: &'a [u8],
    tile: Tile<'a>,
    sums: &'a mut Sums,
}

impl<const ID: u32> Kernel for Product<'_, ID> {
    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        let mut first = 0;
        while first < self.tile.tokens {
            first += match self.tile.tokens - first {
                8.. if const { S::TOKENS >= 8 } => self.tokens::<S, 8>(simd, first),
                4.. if const { S::TOKENS >= 4 } => self.tokens::<S, 4>(simd, first),
                3 if const { S::TOKENS == 4 } => self.tokens::<S, 3>(simd, first),
                2.. => self.tokens::<S, 2>(simd, first),
                _ => self.tokens::<S, 1>(simd, first),
            };
        }
    }
}

impl<const ID: u32> Product<'_, ID> {
    const LAYOUT: Layout = Layout::of_id(ID);

    /// Finishes `T` tokens, from `first` on, and returns `T`.
    #[inline(always)]
    fn tokens<S: Simd, const T: usize>(&mut self, simd: S, first: usize) -> usize {
        if const { S::LANES == PANEL_ROWS } {
            self.panels::<_, T>(simd, first);
        } else if const { 2 * S::LANES == PANEL_ROWS } {
            self.panels::<_, T>(Twice(simd), first);
        } else {
            self.panels::<_, T>(Twice(Twice(simd)), first);
        }
        T
    }

    /// A vector of `S` has a lane for each row of a panel.
    #[inline(always)]
    fn panels<S: Simd, const T: usize>(&mut self, simd: S, first: usize) {
        let size = Self::LAYOUT.panel_bytes(self.tile.columns);
        for (index, panel) in self.panels.chunks_exact(size).enumerate() {
            let sums = if const { Self::LAYOUT.format.is_float() } {
                self.floats::<S, T>(simd, panel, first)
            } else {
                self.quantized::<S, T>(simd, panel, first)
            };
            for (row, sum) in self.sums[first..].iter_mut().zip(sums) {
                simd.store(sum, &mut row[index * PANEL_ROWS..]);
            }
        }
    }

    #[inline(always)]
    fn floats<S: Simd, const T: usize>(&self, simd: S, panel: &[u8], first: usize) -> [S::Floats; T] {
        let (format, column_bytes) = (Self::LAYOUT.format, Self::LAYOUT.block_bytes());
        let pairs = self.tile.columns / 2;
        let mut inputs = [&[[0.0; 2]][..]; T];
        for (token, input) in inputs.iter_mut().enumerate() {
            *input = &self.tile.floats.as_chunks().0[(first + token) * pairs..][..pairs];
        }
        // Even and odd columns add up apart, which halves the chain of dependent additions. The widest tile has
        // chains enough, and registers for only one set of sums, so there they take turns.
        let mut sums = [[simd.splat(0.0); T]; 2];
        let together = if const { T == S::TOKENS && T > 2 } { 1 } else { 2 };
        for turn in 0..2 / together {
            for (pair, columns) in (0..pairs).zip(panel.chunks_exact(2 * column_bytes)) {
                prefetch_after(simd, columns);
                for parity in turn..turn + together {
                    let weights = load(simd, format, &columns[parity * column_bytes..]);
                    for token in 0..T {
                        let input = simd.splat(inputs[token][pair][parity]);
                        sums[parity][token] = simd.mul_add(weights, input, sums[parity][token]);
                    }
                }
            }
        }
        let [mut even, odd] = sums;
        for (even, odd) in even.iter_mut().zip(odd) {
            *even = simd.add(*even, odd);
        }
        even
    }

    #[inline(always)]
    fn quantized<S: Simd, const T: usize>(&self, simd: S, panel: &[u8], first: usize) -> [S::Floats; T] {
        let layout = Self::LAYOUT;
        let mut sums = [simd.splat(0.0); T];
        let mut at = first;
        for block in panel.chunks_exact(layout.block_bytes()) {
            let (header, groups) = block.split_at(layout.header_bytes());
            let header = Header::<S, ID>::load(simd, header);
            for group in groups.chunks_exact(layout.group_bytes()) {
                prefetch_after(simd, group);
                let weights = Weights { header: &header, group };
                weights.accumulate(&self.tile.groups[at..][..T], &mut sums);
                at += self.tile.tokens;
            }
        }
        sums
    }
}

#[inline(always)]
fn load<S: Simd>(simd: S, format: Format, bytes: &[u8]) -> S::Floats {
    match format {
        Format::F16 => simd.load_f16(bytes),
        Format::Bf16 => simd.load_bf16(bytes),
        _ => simd.reinterpret(simd.load_ints(bytes)),
    }
}

#[inline(always)]
fn prefetch_after<S: Simd>(simd: S, bytes: &[u8]) {
    for line in 0..bytes.len().div_ceil(64) {
        simd.prefetch(bytes.as_ptr().wrapping_add(S::PREFETCH_BYTES + 64 * line));
    }
}
