//! Turns rows as GGUF stores them into [`Packed`] tiles, once, when a model loads.
//!
//! A block takes 16 rows: it finds the power of two for each, then each warp packs one chunk of every tile. `source` holds the rows
//! of all the launch's blocks, as far as the matrix goes.

use super::packed::{
    CHUNK_COLUMNS, CHUNKS, HEADER_WORDS, PLANE_BYTES, Packed, STEPS, TILE_COLUMNS, code_bits, header_at, header_words,
    high_place, low_place, q6k_d_at,
};
use crate::Ptr;
use crate::format::{Factors, Format, for_any_format};
use crate::intrinsics::{barrier, block, f32_to_f16, pack_halves, shared, thread};
use crate::memory::VECTOR_BYTES;
use crate::tile::{TILE, side_row, word_pair};
use crate::warp::{WARP, lane, reduce, warp};

pub const THREADS: usize = CHUNKS * WARP;
pub const SHARED_BYTES: usize = TILE * size_of::<f32>();
const LANES_PER_ROW: usize = THREADS / TILE;
/// The smallest subnormal f16, which is what a code of 1 reads as.
const CODE_UNIT: f32 = 1.0 / (1 << 24) as f32;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct PackArgs {
    pub source: Ptr<u8>,
    pub target: Packed,
    pub format: Format,
    pub columns: u32,
    /// The row of the matrix that `source` starts with: a multiple of 16.
    pub first_row: u64,
}

kernel!(PACK: PackArgs, 128 x 1 = pack);

unsafe fn pack(args: &PackArgs) {
    for_any_format!(args.format, |format| {
        pack_rows(&Rows { args, format, first: args.first_row as usize + block()[0] * TILE })
    })
}

/// The 16 rows of a block.
struct Rows<'a> {
    args: &'a PackArgs,
    format: Format,
    first: usize,
}

impl Rows<'_> {
    /// The block that holds a weight, the weight's index in it, and whether it is real. Padding reads some other block.
    unsafe fn locate(&self, row: usize, column: usize) -> (&[u8], usize, bool) {
        let (format, columns) = (self.format, self.args.columns as usize);
        let last_row = self.args.target.rows() - 1 - self.first;
        let (weights, size) = (format.block_weights(), format.block_bytes());
        let start = if column < columns { column / weights * size } else { 0 };
        let block = self.args.source.at((block()[0] * TILE + row.min(last_row)) * format.row_bytes(columns) + start);
        (core::slice::from_raw_parts(block, size), column % weights, row <= last_row && column < columns)
    }

    unsafe fn multiplier(&self, row: usize) -> *mut f32 {
        shared().cast::<f32>().add(row)
    }

    unsafe fn factors(&self, row: usize, column: usize) -> Factors {
        let (block, i, real) = self.locate(row, column);
        let factors = self.format.factors(block, i);
        if real { factors } else { Factors { d: 0.0, dmin: 0.0, ..factors } }
    }

    unsafe fn float(&self, row: usize, column: usize) -> f32 {
        let (block, _, real) = self.locate(row, column);
        let weight = self.format.weight(block, 0);
        if real { weight } else { 0.0 }
    }

    unsafe fn code(&self, row: usize, column: usize) -> u32 {
        if self.format.is_float() {
            return f32_to_f16(self.float(row, column) * *self.multiplier(row)).into();
        }
        let (block, i, _) = self.locate(row, column);
        self.format.code(block, i).into()
    }

    /// The largest f16 that unpacking the block at `column` would meet, were the row's multiplier 1.
    unsafe fn magnitude(&self, row: usize, column: usize) -> f32 {
        let Factors { d, dmin, .. } = self.factors(row, column);
        match self.format {
            Format::F32 | Format::F16 | Format::Bf16 => self.float(row, column).abs(),
            Format::Q4K | Format::Q5K => (64.0 * d).abs().max((dmin / 16.0).abs()),
            Format::Q6K => (128.0 * d).abs(),
            _ => d.abs().max((CODE_UNIT * dmin).abs()),
        }
    }
}

unsafe fn pack_rows(rows: &Rows) {
    choose_multipliers(rows);
    barrier();
    let tiles = (rows.args.columns as usize).div_ceil(TILE_COLUMNS);
    for index in 0..tiles {
        let tile = rows.args.target.tile(rows.format, rows.first / TILE * tiles + index);
        pack_codes(rows, index * TILE_COLUMNS, warp() % CHUNKS, tile);
        if thread() < TILE {
            pack_header(rows, lane(), index * TILE_COLUMNS, tile);
        }
    }
}

/// Brings each row's largest magnitude into the top octave of f16.
unsafe fn choose_multipliers(rows: &Rows) {
    let (row, step) = (thread() / LANES_PER_ROW, rows.format.block_weights());
    let columns = (thread() % LANES_PER_ROW * step..rows.args.columns as usize).step_by(LANES_PER_ROW * step);
    let own = columns.fold(0.0, |largest: f32, column| largest.max(rows.magnitude(row, column)));
    let largest = reduce::<LANES_PER_ROW>(own, f32::max);
    let exponent = (largest.to_bits() >> 23).clamp(32, 240);
    let multiplier = f32::from_bits((2 * 127 + 15 - exponent) << 23);
    let unit = match rows.format {
        Format::F32 | Format::F16 | Format::Bf16 => 1.0,
        Format::Mxfp4 => 1.0 / (1 << 15) as f32,
        _ => CODE_UNIT,
    };
    if thread().is_multiple_of(LANES_PER_ROW) {
        *rows.multiplier(row) = multiplier;
        // Conversions saturate, which would hide a corrupt row.
        let representable = largest * multiplier < 65536.0;
        *rows.args.target.row_scale(rows.first + row) = if representable { 1.0 / unit / multiplier } else { f32::NAN };
    }
}

unsafe fn pack_codes(rows: &Rows, first_column: usize, chunk: usize, tile: *mut u8) {
    let (low_bits, high_bits) = code_bits(rows.format);
    let (mut low, mut high) = ([0; 16], [0; 2]);
    for step in 0..STEPS {
        for word in 0..4 {
            let column = first_column + chunk * CHUNK_COLUMNS + step * TILE + 2 * word_pair(word);
            let codes = rows.code(side_row(word % 2), column) | rows.code(side_row(word % 2), column + 1) << 16;
            let high_codes = if high_bits > 0 { (codes >> 4) & 0x000f_000f } else { 0 };
            let (index, bit) = low_place(rows.format, step, word);
            low[index] |= (codes ^ (high_codes << 4)) << bit;
            let (index, bit) = high_place(rows.format, step, word);
            high[index] |= high_codes << bit;
        }
    }
    // A lane's words are numbered through the planes.
    let word_at = |index: usize| tile.add(index / 4 * PLANE_BYTES + lane() * VECTOR_BYTES).cast::<u32>().add(index % 4);
    (0..low_bits).for_each(|i| *word_at(chunk * low_bits + i) = low[i]);
    (0..high_bits).for_each(|i| *word_at(CHUNKS * low_bits + chunk * high_bits + i) = high[i]);
}

unsafe fn pack_header(rows: &Rows, row: usize, first_column: usize, tile: *mut u8) {
    let multiplier = *rows.multiplier(row);
    let mut words = [0; HEADER_WORDS];
    for chunk in 0..CHUNKS {
        let at_step = |step: usize| rows.factors(row, first_column + chunk * CHUNK_COLUMNS + step * TILE);
        let (a, b) = (at_step(0), at_step(2));
        let both_d = pack_halves(a.d * multiplier, b.d * multiplier);
        match rows.format {
            Format::F32 | Format::F16 | Format::Bf16 => {}
            Format::Q8_0 | Format::Q4_0 | Format::Q5_0 | Format::Q5_1 => {
                words[chunk] = both_d;
                let to_half = -multiplier * CODE_UNIT;
                words[CHUNKS + chunk] = pack_halves(a.dmin * to_half, b.dmin * to_half);
            }
            Format::Mxfp4 => words[chunk / 2] |= (both_d & 0xff00_ff00) >> (chunk % 2 * 8),
            Format::Q4K | Format::Q5K => {
                words[0] = pack_halves(a.d * multiplier, -a.dmin * multiplier / 16.0);
                let fields = (a.scale | b.scale << 6 | a.min << 16 | b.min << 22) as u32;
                if chunk < 3 {
                    words[1 + chunk] = fields << 4;
                } else {
                    (0..3).for_each(|i| words[1 + i] |= (fields >> (4 * i)) & 0x000f_000f);
                }
            }
            Format::Q6K => {
                words[chunk] = u32::from_le_bytes([0, 2, 1, 3].map(|step| (at_step(step).scale + 128) as u8));
                *tile.add(q6k_d_at(row)).cast() = both_d as u16;
            }
        }
    }
    for i in 0..header_words(rows.format) {
        *tile.add(header_at(rows.format, row)).cast::<u32>().add(i) = words[i];
    }
}
