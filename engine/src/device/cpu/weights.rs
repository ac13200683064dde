//! A panel's quantized weights as vectors, and their products with rounded activations.
//!
//! Codes and factors are unpacked only where they are used, so that the registers can hold the sums.

use super::panel::{Factors, HALVES_BYTES, Layout, PANEL_ROWS, PLANE_BYTES, QUADS};
use super::product::Group;
use super::simd::Simd;
use crate::Format;

/// MXFP4's values, raised by [`MXFP4_ZERO`] to be unsigned.
const MXFP4_CODES: [u8; 16] = [12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0];
const MXFP4_ZERO: u8 = 12;

/// The start of a panel's block.
pub struct Header<S: Simd, const ID: u32> {
    pub simd: S,
    pub d: S::Floats,
    minus_dmin: S::Floats,
}

impl<S: Simd, const ID: u32> Header<S, ID> {
    pub const FORMAT: Format = Layout::of_id(ID).format;

    #[inline(always)]
    pub fn load(simd: S, bytes: &[u8]) -> Self {
        let d = match Self::FORMAT {
            Format::Mxfp4 => simd.load_bf16(bytes),
            _ => simd.load_f16(bytes),
        };
        let last_field = &bytes[bytes.len() - HALVES_BYTES..];
        Self { simd, d, minus_dmin: simd.mul(simd.load_f16(last_field), simd.splat(-1.0)) }
    }
}

/// The block's group of columns whose bytes are `group`.
pub struct Weights<'a, S: Simd, const ID: u32> {
    pub header: &'a Header<S, ID>,
    pub group: &'a [u8],
}

impl<S: Simd, const ID: u32> Weights<'_, S, ID> {
    const LAYOUT: Layout = Layout::of_id(ID);
    const LARGEST_CODE: usize = match Self::LAYOUT.format {
        Format::Mxfp4 => 2 * MXFP4_ZERO as usize,
        Format::Q4_0 | Format::Q4K => 15,
        Format::Q5_0 | Format::Q5_1 | Format::Q5K => 31,
        Format::Q6K => 63,
        _ => 128,
    };
    /// The quads that share a step and an offset.
    const PART: usize = if matches!(Self::LAYOUT.factors, Factors::TwoScales) { QUADS / 2 } else { QUADS };
    /// The most quads, as a power of two, whose products one partial sum can hold.
    const RUN: usize = 1 << (S::DOT_ROOM / Self::LARGEST_CODE).ilog2();

    /// The step and the offset of `weight = step · code + offset`. Only with [`Factors::TwoScales`] is there a second `part`.
    #[inline(always)]
    fn line(&self, part: usize) -> (S::Floats, S::Floats) {
        let (layout, &Header { simd, d, minus_dmin, .. }) = (Self::LAYOUT, self.header);
        let step = match layout.factors {
            Factors::None | Factors::Offset => d,
            Factors::ScaleAndMin | Factors::TwoScales => simd.mul(d, simd.load_i8(&self.group[part * PANEL_ROWS..])),
        };
        let zero = match layout.format {
            Format::Mxfp4 => MXFP4_ZERO,
            Format::Q8_0 => Format::Q8_0.zero_code() - S::BYTE_BIAS,
            format => format.zero_code(),
        };
        let offset = match layout.factors {
            Factors::None | Factors::TwoScales => simd.mul(step, simd.splat(-f32::from(zero))),
            Factors::Offset => minus_dmin,
            Factors::ScaleAndMin => simd.mul(minus_dmin, simd.load_i8(&self.group[PANEL_ROWS..])),
        };
        (step, offset)
    }

    #[inline(always)]
    fn codes(&self, quad: usize) -> S::Ints {
        let (layout, simd) = (Self::LAYOUT, self.header.simd);
        let planes = &self.group[layout.planes_at()..];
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
    pub fn accumulate<const T: usize>(&self, inputs: &[Group], sums: &mut [S::Floats; T]) {
        let zeros = [self.header.simd.splat_int(0); T];
        let (mut partial, mut dots) = (zeros, zeros);
        // The compiler would not unroll a loop here, and the shifts would not be constants.
        macro_rules! quads {
            ($($quad:literal)*) => {$(self.take($quad, inputs, &mut partial, &mut dots, sums);)*};
        }
        quads!(0 1 2 3 4 5 6 7);
    }

    /// Adds a quad's products to `partial`, which goes into `dots` after each run, and those into `sums` after each part.
    #[inline(always)]
    fn take<const T: usize>(
        &self,
        quad: usize,
        inputs: &[Group],
        partial: &mut [S::Ints; T],
        dots: &mut [S::Ints; T],
        sums: &mut [S::Floats; T],
    ) {
        let simd = self.header.simd;
        let codes = self.codes(quad);
        for token in 0..T {
            let values = simd.splat_int(inputs[token].quads[quad]);
            partial[token] = match Self::LAYOUT.bits {
                8 => simd.dot_bytes(partial[token], codes, values),
                _ => simd.dot(partial[token], codes, values),
            };
            if (quad + 1).is_multiple_of(Self::RUN.min(Self::PART)) {
                (dots[token], partial[token]) = (simd.widen(dots[token], partial[token]), simd.splat_int(0));
            }
        }
        if (quad + 1).is_multiple_of(Self::PART) {
            let (step, offset) = self.line(quad / Self::PART);
            for token in 0..T {
                let input = &inputs[token];
                let total = if Self::PART < QUADS { input.half_sums[quad / Self::PART] } else { input.sum };
                let offset = simd.mul_add(offset, simd.splat(total), sums[token]);
                let step = simd.mul(step, simd.splat(input.step));
                (sums[token], dots[token]) = (simd.mul_add(simd.convert(dots[token]), step, offset), simd.splat_int(0));
            }
        }
    }
}
