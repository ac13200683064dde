//! The matmul kernels: a few panels of weights times a tile of up to eight tokens.

use bytemuck::{Pod, Zeroable};

use super::math;
use super::panel::{Factors, GROUP, HALVES_BYTES, Layout, PANEL_ROWS, PLANE_BYTES, QUADS, for_format};
use super::simd::{Isa, Kernel, Simd};
use crate::Format;

pub const TILE_TOKENS: usize = 8;
pub const STRIP_ROWS: usize = 4 * PANEL_ROWS;

/// How far ahead of the weights being read the next ones are asked for.
const PREFETCH_BYTES: usize = 4096;

/// MXFP4's values, raised by [`MXFP4_ZERO`] to be unsigned.
const MXFP4_CODES: [u8; 16] = [12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0];
const MXFP4_ZERO: u8 = 12;

/// One token's activations for a group of columns, rounded to eight bits.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Group {
    quads: [u32; QUADS],
    step: f32,
    /// Of the rounded values: all of them, and each half.
    sum: f32,
    half_sums: [f32; 2],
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
        let size = Self::LAYOUT.panel_bytes(self.tile.columns);
        for (index, panel) in self.panels.chunks_exact(size).enumerate() {
            for part in 0..PANEL_ROWS / S::LANES {
                let lane = part * S::LANES;
                let sums = if const { Self::LAYOUT.format.is_float() } {
                    self.floats::<S, T>(simd, panel, lane, first)
                } else {
                    self.quantized::<S, T>(simd, panel, lane, first)
                };
                for (row, sum) in self.sums[first..].iter_mut().zip(sums) {
                    simd.store(sum, &mut row[index * PANEL_ROWS + lane..]);
                }
            }
        }
        T
    }

    #[inline(always)]
    fn floats<S: Simd, const T: usize>(&self, simd: S, panel: &[u8], lane: usize, first: usize) -> [S::Floats; T] {
        let (format, column_bytes) = (Self::LAYOUT.format, Self::LAYOUT.block_bytes());
        let pairs = self.tile.columns / 2;
        let mut inputs = [&[[0.0; 2]][..]; T];
        for (token, input) in inputs.iter_mut().enumerate() {
            *input = &self.tile.floats.as_chunks().0[(first + token) * pairs..][..pairs];
        }
        // Even and odd columns add up apart, which halves the chain of dependent additions.
        let (mut even, mut odd) = ([simd.splat(0.0); T], [simd.splat(0.0); T]);
        for (pair, columns) in (0..pairs).zip(panel.chunks_exact(2 * column_bytes)) {
            prefetch_after(simd, columns);
            let at = lane * format.block_bytes();
            let weights = [load(simd, format, &columns[at..]), load(simd, format, &columns[column_bytes + at..])];
            for token in 0..T {
                even[token] = simd.mul_add(weights[0], simd.splat(inputs[token][pair][0]), even[token]);
                odd[token] = simd.mul_add(weights[1], simd.splat(inputs[token][pair][1]), odd[token]);
            }
        }
        for (even, odd) in even.iter_mut().zip(odd) {
            *even = simd.add(*even, odd);
        }
        even
    }

    #[inline(always)]
    fn quantized<S: Simd, const T: usize>(&self, simd: S, panel: &[u8], lane: usize, first: usize) -> [S::Floats; T] {
        let layout = Self::LAYOUT;
        let mut sums = [simd.splat(0.0); T];
        let mut at = first;
        for block in panel.chunks_exact(layout.block_bytes()) {
            let (header, groups) = block.split_at(layout.header_bytes());
            let d = match layout.format {
                Format::Mxfp4 => simd.load_bf16(&header[2 * lane..]),
                _ => simd.load_f16(&header[2 * lane..]),
            };
            let last_field = &header[header.len() - HALVES_BYTES + 2 * lane..];
            let minus_dmin = simd.mul(simd.load_f16(last_field), simd.splat(-1.0));
            for group in groups.chunks_exact(layout.group_bytes()) {
                prefetch_after(simd, group);
                let weights = Weights::unpack(simd, layout, [d, minus_dmin], group, lane);
                weights.accumulate(simd, layout, &self.tile.groups[at..][..T], &mut sums);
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
        simd.prefetch(bytes.as_ptr().wrapping_add(PREFETCH_BYTES + 64 * line));
    }
}

/// A group of columns of one vector of rows, as `weight = step · code + offset`.
struct Weights<S: Simd> {
    codes: [S::Ints; QUADS],
    /// For each half of the group. They differ only with [`Factors::TwoScales`].
    steps: [S::Floats; 2],
    offsets: [S::Floats; 2],
}

impl<S: Simd> Weights<S> {
    #[inline(always)]
    fn unpack(simd: S, layout: Layout, [d, minus_dmin]: [S::Floats; 2], group: &[u8], lane: usize) -> Self {
        let steps = match layout.factors {
            Factors::None | Factors::Offset => [d; 2],
            Factors::ScaleAndMin => [simd.mul(d, simd.load_i8(&group[lane..])); 2],
            Factors::TwoScales => {
                [simd.mul(d, simd.load_i8(&group[lane..])), simd.mul(d, simd.load_i8(&group[PANEL_ROWS + lane..]))]
            }
        };
        let zero = match layout.format {
            Format::Mxfp4 => MXFP4_ZERO,
            Format::Q8_0 => Format::Q8_0.zero_code() - S::BYTE_BIAS,
            format => format.zero_code(),
        };
        let minus_zero = simd.splat(-f32::from(zero));
        let offsets = match layout.factors {
            Factors::None | Factors::TwoScales => [simd.mul(steps[0], minus_zero), simd.mul(steps[1], minus_zero)],
            Factors::Offset => [minus_dmin; 2],
            Factors::ScaleAndMin => [simd.mul(minus_dmin, simd.load_i8(&group[PANEL_ROWS + lane..])); 2],
        };
        let planes = &group[layout.planes_at() + 4 * lane..];
        let mut codes = [simd.splat_int(0); QUADS];
        for (quad, codes) in codes.iter_mut().enumerate() {
            *codes = Self::unpack_quad(simd, layout, planes, quad);
        }
        Self { codes, steps, offsets }
    }

    #[inline(always)]
    fn unpack_quad(simd: S, layout: Layout, planes: &[u8], quad: usize) -> S::Ints {
        if layout.bits == 8 {
            return simd.load_ints(&planes[quad * PLANE_BYTES..]);
        }
        let nibbles = simd.load_ints(&planes[quad % 4 * PLANE_BYTES..]);
        let low = simd.bits(nibbles, (quad / 4 * 4) as i32, 0x0f);
        match (layout.format, layout.bits) {
            (Format::Mxfp4, _) => simd.look_up(&MXFP4_CODES, low),
            (_, 4) => low,
            (_, bits) => {
                let (plane, shift) = layout.high_bits(quad);
                let high = simd.load_ints(&planes[plane * PLANE_BYTES..]);
                simd.or(low, simd.bits(high, shift as i32 - 4, (1 << bits) - 16))
            }
        }
    }

    #[inline(always)]
    fn accumulate<const T: usize>(&self, simd: S, layout: Layout, inputs: &[Group], sums: &mut [S::Floats; T]) {
        let halved = layout.factors == Factors::TwoScales;
        let parts = if halved { 2 } else { 1 };
        for part in 0..parts {
            let mut dots = [simd.splat_int(0); T];
            for quad in part * QUADS / parts..(part + 1) * QUADS / parts {
                for token in 0..T {
                    let values = simd.splat_int(inputs[token].quads[quad]);
                    dots[token] = match layout.bits {
                        8 => simd.dot_bytes(dots[token], self.codes[quad], values),
                        _ => simd.dot(dots[token], self.codes[quad], values),
                    };
                }
            }
            for token in 0..T {
                let input = &inputs[token];
                let total = if halved { input.half_sums[part] } else { input.sum };
                let offset = simd.mul_add(self.offsets[part], simd.splat(total), sums[token]);
                let step = simd.mul(self.steps[part], simd.splat(input.step));
                sums[token] = simd.mul_add(simd.convert(dots[token]), step, offset);
            }
        }
    }
}
