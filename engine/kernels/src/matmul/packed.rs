//! How weights lie in GPU memory: the file's bits, and no more, rearranged so that a warp loads them in whole vectors
//! and each lane finds its own fragment in them.
//!
//! A matrix is cut into tiles of 16 rows by 256 columns, padded with zeros, row tile after row tile. A tile is four
//! *chunks* of 64 columns, and a chunk is four *steps* of one fragment each. In memory a tile is
//!
//! 1. the *codes*, as planes of one vector for each lane: each chunk's low bits, then all the chunks' high bits;
//! 2. the *header*, with the factors of each of the 16 rows.
//!
//! A code is used as a subnormal f16, which makes a weight one mask and one `fma`. To keep that in range, a row's
//! factors are multiplied by a power of two. An f32 for each row, after the last tile, undoes it.

use crate::Ptr;
use crate::format::Format;
use crate::memory::VECTOR_BYTES;
pub use crate::stage::STEPS;
use crate::tile::TILE;
use crate::warp::WARP;

pub const TILE_COLUMNS: usize = 256;
pub const CHUNK_COLUMNS: usize = crate::stage::LINE;
pub const CHUNKS: usize = TILE_COLUMNS / CHUNK_COLUMNS;
pub const PLANE_BYTES: usize = WARP * VECTOR_BYTES;
/// The most words in a row's header.
pub const HEADER_WORDS: usize = 8;

/// A packed matrix.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Packed {
    tiles: Ptr<u8>,
    row_scales: Ptr<f32>,
    /// Never F32 or BF16: those are packed as F16.
    pub format: Format,
    rows: u32,
}

impl Packed {
    /// The memory that a matrix takes.
    pub fn bytes(format: Format, rows: usize, columns: usize) -> usize {
        Self::tiles_bytes(format, rows, columns) + rows.next_multiple_of(TILE) * size_of::<f32>()
    }

    fn tiles_bytes(format: Format, rows: usize, columns: usize) -> usize {
        rows.div_ceil(TILE) * columns.div_ceil(TILE_COLUMNS) * tile_bytes(format)
    }

    pub fn new(address: u64, format: Format, rows: usize, columns: usize) -> Self {
        Self {
            tiles: Ptr::new(address),
            row_scales: Ptr::new(address + Self::tiles_bytes(format, rows, columns) as u64),
            format: if format.is_float() { Format::F16 } else { format },
            rows: rows as u32,
        }
    }

    pub fn rows(self) -> usize {
        self.rows as usize
    }

    pub fn row_tiles(self) -> usize {
        self.rows().div_ceil(TILE)
    }

    /// Tile number `index`. Callers pass the format, as the constant that they know it to be.
    pub(super) unsafe fn tile(self, format: Format, index: usize) -> *mut u8 {
        self.tiles.at(index * tile_bytes(format))
    }

    pub(super) unsafe fn row_scale(self, row: usize) -> *mut f32 {
        self.row_scales.at(row)
    }
}

/// [`for_format`](crate::format::for_format) over the formats that a [`Packed`] can have.
macro_rules! for_packed_format {
    ($format:expr, |$name:ident| $body:expr) => {
        $crate::format::for_format!($format, [Q4K, Q6K, Q5K, Q8_0, Q4_0, Q5_0, Q5_1, Mxfp4, F16], |$name| $body)
    };
}
pub(super) use for_packed_format;

/// The bits of a code that lie in its chunk's own planes, and those that lie in the shared ones.
pub fn code_bits(format: Format) -> (usize, usize) {
    match format {
        Format::F32 | Format::F16 | Format::Bf16 => (16, 0),
        Format::Q8_0 => (8, 0),
        Format::Q4_0 | Format::Q4K | Format::Mxfp4 => (4, 0),
        Format::Q5_0 | Format::Q5_1 | Format::Q5K => (4, 1),
        Format::Q6K => (4, 2),
    }
}

/// The words of a row's header, and what they hold. Factors are f16 unless said otherwise.
///
/// | format | words |
/// | --- | --- |
/// | Q8_0, Q4_0, Q5_0 | for each chunk, `d` of its two blocks |
/// | Q5_1 | the same, then likewise their offsets |
/// | MXFP4 | for each two chunks, the high bytes of the same |
/// | Q4_K, Q5_K | `d` and `−dmin`; then for each of three chunks two 6-bit scales, at bits 4 and 10, with their mins in the upper half; the fourth chunk's fill bits 0 to 3 of these words |
/// | Q6_K | for each chunk its four scales plus 128, as bytes in the order 0, 2, 1, 3; `d` follows all the rows' words |
pub fn header_words(format: Format) -> usize {
    match format {
        Format::F32 | Format::F16 | Format::Bf16 => 0,
        Format::Mxfp4 => 2,
        Format::Q8_0 | Format::Q4_0 | Format::Q5_0 | Format::Q4K | Format::Q5K | Format::Q6K => 4,
        Format::Q5_1 => 8,
    }
}

/// Where the header of `row` starts in its tile.
pub fn header_at(format: Format, row: usize) -> usize {
    let (low, high) = code_bits(format);
    (low + high) * PLANE_BYTES + row * header_words(format) * size_of::<u32>()
}

/// Where Q6_K keeps the `d` of `row`.
pub fn q6k_d_at(row: usize) -> usize {
    header_at(Format::Q6K, TILE) + row * size_of::<u16>()
}

pub fn tile_bytes(format: Format) -> usize {
    if format == Format::Q6K { q6k_d_at(TILE) } else { header_at(format, TILE) }
}

/// Which of a chunk's low words holds the codes of `word` of `step`, and at which bit of each half.
pub fn low_place(format: Format, step: usize, word: usize) -> (usize, usize) {
    match code_bits(format).0 {
        16 => (4 * step + word, 0),
        8 => (step / 2 * 4 + word, step % 2 * 8),
        _ => (word, step % 2 * 8 + step / 2 * 4),
    }
}

/// The same for the high bits.
pub fn high_place(format: Format, step: usize, word: usize) -> (usize, usize) {
    let bit = word % 2 * 2 + step / 2 * 4 + word / 2 * 8;
    if code_bits(format).1 == 2 { (step % 2, bit) } else { (0, bit + step % 2) }
}
