//! Activations on their way into a matmul: f16, a row for each token, padded with zeros to whole weight tiles.
//!
//! They lie as the matmul for their number of rows wants them. A *narrow* operand is row after row. A *wide* one is
//! chunk after chunk, each with a line of 64 values for every row, so that a stage of shared memory is one copy.

use crate::Ptr;
use crate::intrinsics::{f32_to_f16, layout, load_vector};
use crate::matmul::{CHUNK_COLUMNS, TILE_COLUMNS};
use crate::registers::registers;
use crate::stage::swizzled;
use crate::tile::{Fragment, Layout, side_row, word_pair};

/// The most rows that the narrow matmul takes. Beyond that, the wide one is faster.
pub const NARROW_ROWS: usize = 48;
/// The most rows that a block of the wide matmul takes.
const WIDE_GROUP: usize = 256;

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Operand {
    values: Ptr<u16>,
    /// A narrow operand's values in a row; a wide one's rows in a chunk.
    stride: u32,
    tiles: u32,
    rows: u64,
}

impl Operand {
    /// The first `rows` of a buffer with `room` for more.
    pub fn new(values: Ptr<u16>, room: usize, rows: usize, width: usize) -> Self {
        let tiles = width.div_ceil(TILE_COLUMNS);
        let (values, stride) = match rows {
            ..=NARROW_ROWS => (values, tiles * TILE_COLUMNS),
            _ => (values.skip(NARROW_ROWS * tiles * TILE_COLUMNS), room.next_multiple_of(WIDE_GROUP)),
        };
        Self { values, stride: stride as u32, tiles: tiles as u32, rows: rows as u64 }
    }

    /// The size of a buffer. Each layout has a part of its own, so that nothing is ever written to its padding, and
    /// the wide matmul reads on to the end of its last group of tokens.
    pub fn bytes(room: usize, width: usize) -> usize {
        let wide = if room > NARROW_ROWS { room.div_ceil(WIDE_GROUP).saturating_mul(WIDE_GROUP) } else { 0 };
        wide.saturating_add(room.min(NARROW_ROWS))
            .saturating_mul(width.next_multiple_of(TILE_COLUMNS) * size_of::<u16>())
    }

    pub fn rows(self) -> usize {
        self.rows as u32 as usize
    }

    /// Weight tiles along a row.
    pub fn tiles(self) -> usize {
        self.tiles as usize
    }

    pub(crate) unsafe fn at(self, row: usize, column: usize) -> *mut u16 {
        let (row, column, line) = (row as u32, column as u32, CHUNK_COLUMNS as u32);
        let wide =
            (column / line * self.stride) as usize * CHUNK_COLUMNS + swizzled(row as usize, (column % line) as usize);
        let narrow = row.wrapping_mul(self.stride).wrapping_add(narrow_place(column));
        self.values.at(if self.rows() > NARROW_ROWS { wide } else { narrow as usize })
    }

    /// A wide operand's lines of `chunk`, from `first_row` on.
    pub(crate) unsafe fn lines(self, chunk: usize, first_row: usize) -> *mut u16 {
        self.values.at((chunk * self.stride as usize + first_row) * CHUNK_COLUMNS)
    }

    pub(crate) unsafe fn store(self, row: usize, column: usize, value: f32) {
        *self.at(row, column) = f32_to_f16(value);
    }

    /// Reads 16 rows of a narrow operand. Rows past the end read as the last one.
    pub(crate) unsafe fn reader(self, first_row: usize, first_column: usize) -> Reader {
        Reader::new(|row| {
            let row = ((first_row + row) as u32).min(self.rows as u32 - 1);
            self.values.at((row * self.stride) as usize + first_column)
        })
    }
}

/// Where `column` lies in a narrow row, and also which column lies at that place.
pub(crate) fn narrow_place(column: u32) -> u32 {
    // NVIDIA's lanes hold every fourth pair, so each 32 columns are sorted by lane.
    if layout() == Layout::Nvidia { (column & !30) | (column & 6) << 2 | (column & 24) >> 2 } else { column }
}

/// A lane's place in the row of each side.
pub(crate) struct Reader([*mut u16; 2]);

impl Reader {
    /// `start` gives the place where each of the 16 rows is to be read from.
    pub unsafe fn new(start: impl Fn(usize) -> *mut u16) -> Self {
        let own = word_pair(0) * if layout() == Layout::Nvidia { 8 } else { 2 };
        Self(registers(|side| start(side_row(side)).add(own)))
    }

    /// The two fragments of the next 32 columns. Only the first `TOKENS` rows, 8 or 16, are sure to be loaded.
    pub unsafe fn next<const TOKENS: usize>(&mut self) -> [Fragment; 2] {
        let sides = self.0;
        self.0 = [sides[0].add(32), sides[1].add(32)];
        let first = load_vector(sides[0].cast());
        match layout() {
            Layout::Nvidia => {
                let second = if TOKENS > 8 { load_vector(sides[1].cast()) } else { [0; 4] };
                [[first[0], second[0], first[1], second[1]], [first[2], second[2], first[3], second[3]]]
            }
            Layout::Rdna4 | Layout::Rdna3 => [first, load_vector(sides[0].add(16).cast())],
        }
    }
}
