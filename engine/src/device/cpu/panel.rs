//! How the CPU stores weights: in panels of 16 rows, interleaved so that each vector lane serves one row. No sum ever
//! crosses lanes, and a token's result does not depend on its batch.
//!
//! A float panel holds, for each column, its 16 weights. A quantized panel holds, for each block: 16 `d`, and 16 `dmin`
//! if the format has them; then for each group of 32 columns, two rows of 16 small factors if it is a K-quant, and the
//! planes of its codes. A plane has four bytes for each row, which belong to a quad: four neighbouring columns.

use half::f16;
use rayon::prelude::*;

use crate::Format;
use crate::device::HostMatrix;

pub const PANEL_ROWS: usize = 16;
pub const GROUP: usize = 32;
pub const QUADS: usize = GROUP / 4;
pub const PLANE_BYTES: usize = 4 * PANEL_ROWS;
/// The size of one 16-bit factor for every row.
pub const HALVES_BYTES: usize = 2 * PANEL_ROWS;

/// Calls `function::<ID>(…)` with the format's GGUF id, so that it is compiled for each format.
macro_rules! for_format {
    ($format:expr, $function:ident $arguments:tt) => {
        for_format!($format, $function $arguments, F32 F16 Bf16 Q8_0 Q4_0 Q5_0 Q5_1 Q4K Q5K Q6K Mxfp4)
    };
    ($format:expr, $function:ident $arguments:tt, $($name:ident)*) => {
        match $format {
            $(Format::$name => $function::<{ Format::$name as u32 }> $arguments,)*
        }
    };
}
pub(super) use for_format;

/// What a group's factors are, beside the block's `d`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Factors {
    None,
    /// The block's `dmin` is its offset.
    Offset,
    /// A scale for `d` and a min for `dmin`.
    ScaleAndMin,
    /// A scale for each half of the group.
    TwoScales,
}

#[derive(Clone, Copy)]
pub struct Layout {
    pub format: Format,
    /// Bits in a code, and so planes in a group. Eight bits take a plane for each quad. Otherwise plane `q` has the low
    /// nibbles of quads `q` and `q + 4`, and the planes after the fourth have the higher bits, quad after quad.
    pub bits: usize,
    pub factors: Factors,
}

impl Layout {
    pub const fn of_id(id: u32) -> Self {
        let mut i = 0;
        while Format::ALL[i] as u32 != id {
            i += 1;
        }
        Self::of(Format::ALL[i])
    }

    pub const fn of(format: Format) -> Self {
        let (bits, factors) = match format {
            Format::F32 | Format::F16 | Format::Bf16 => (0, Factors::None),
            Format::Q8_0 => (8, Factors::None),
            Format::Q4_0 | Format::Mxfp4 => (4, Factors::None),
            Format::Q5_0 => (5, Factors::None),
            Format::Q5_1 => (5, Factors::Offset),
            Format::Q4K => (4, Factors::ScaleAndMin),
            Format::Q5K => (5, Factors::ScaleAndMin),
            Format::Q6K => (6, Factors::TwoScales),
        };
        Self { format, bits, factors }
    }

    #[inline(always)]
    pub const fn header_bytes(self) -> usize {
        match self.factors {
            Factors::None | Factors::TwoScales => HALVES_BYTES,
            Factors::Offset | Factors::ScaleAndMin => 2 * HALVES_BYTES,
        }
    }

    /// Where a group's planes start.
    #[inline(always)]
    pub const fn planes_at(self) -> usize {
        match self.factors {
            Factors::None | Factors::Offset => 0,
            Factors::ScaleAndMin | Factors::TwoScales => 2 * PANEL_ROWS,
        }
    }

    #[inline(always)]
    pub const fn group_bytes(self) -> usize {
        self.planes_at() + self.bits * PLANE_BYTES
    }

    #[inline(always)]
    pub const fn block_bytes(self) -> usize {
        match self.format.is_float() {
            true => PANEL_ROWS * self.format.block_bytes(),
            false => self.header_bytes() + self.format.block_weights() / GROUP * self.group_bytes(),
        }
    }

    #[inline(always)]
    pub const fn panel_bytes(self, columns: usize) -> usize {
        columns / self.format.block_weights() * self.block_bytes()
    }

    /// The plane that has the bits above a quad's low nibbles, and their shift in it.
    #[inline(always)]
    pub const fn high_bits(self, quad: usize) -> (usize, usize) {
        let at = quad * (self.bits - 4);
        (4 + at / 8, at % 8)
    }
}

/// The size of `weights` as panels. Rows that pad the last panel are zeros.
pub fn packed_bytes(weights: &HostMatrix) -> usize {
    weights.rows.div_ceil(PANEL_ROWS) * Layout::of(weights.format).panel_bytes(weights.columns)
}

/// Writes `weights` to `panels`, which start as zeros.
pub fn pack(weights: &HostMatrix, panels: &mut [u8]) {
    let size = Layout::of(weights.format).panel_bytes(weights.columns);
    let each_panel = panels.par_chunks_mut(size).enumerate();
    each_panel.for_each(|(index, panel)| {
        for (lane, row) in (index * PANEL_ROWS..weights.rows).take(PANEL_ROWS).enumerate() {
            for_format!(weights.format, pack_row(weights.row(row), lane, panel));
        }
    });
}

fn pack_row<const ID: u32>(row: &[u8], lane: usize, panel: &mut [u8]) {
    let layout = const { Layout::of_id(ID) };
    let size = layout.format.block_bytes();
    let packed_blocks = panel.chunks_exact_mut(layout.block_bytes());
    for (block, packed) in row.chunks_exact(size).zip(packed_blocks) {
        if layout.format.is_float() {
            packed[lane * size..][..size].copy_from_slice(block);
            continue;
        }
        let (header, groups) = packed.split_at_mut(layout.header_bytes());
        let factors = layout.format.factors(block, 0);
        for (field, value) in header.chunks_mut(HALVES_BYTES).zip([factors.d, factors.dmin]) {
            // Both conversions are exact: MXFP4's factor is a power of two that only bf16 can hold.
            let bits = match layout.format {
                Format::Mxfp4 => (value.to_bits() >> 16) as u16,
                _ => f16::from_f32(value).to_bits(),
            };
            field[2 * lane..][..2].copy_from_slice(&bits.to_le_bytes());
        }
        for index in 0..layout.format.block_weights() / GROUP {
            let group = &mut groups[index * layout.group_bytes()..][..layout.group_bytes()];
            pack_group(layout, block, index * GROUP, lane, group);
        }
    }
}

#[inline(always)]
fn pack_group(layout: Layout, block: &[u8], first: usize, lane: usize, group: &mut [u8]) {
    let format = layout.format;
    let (small, planes) = group.split_at_mut(layout.planes_at());
    if !small.is_empty() {
        let factors = format.factors(block, first);
        small[lane] = factors.scale as u8;
        small[PANEL_ROWS + lane] = match layout.factors {
            Factors::TwoScales => format.factors(block, first + GROUP / 2).scale as u8,
            _ => factors.min as u8,
        };
    }
    let mut words = [0_u32; QUADS];
    for quad in 0..QUADS {
        let four = format.codes::<4>(block, first + 4 * quad);
        if layout.bits == 8 {
            words[quad] = four;
            continue;
        }
        words[quad % 4] |= (four & 0x0f0f_0f0f) << (quad / 4 * 4);
        let (plane, shift) = layout.high_bits(quad);
        words[plane] |= (four >> 4 & 0x0f0f_0f0f) << shift;
    }
    for (plane, word) in planes.chunks_exact_mut(PLANE_BYTES).zip(words) {
        plane[4 * lane..][..4].copy_from_slice(&word.to_le_bytes());
    }
}
