//! Turns packed tiles into fragments, in registers. The weights come out scaled by their row's power of two.

use super::packed::{
    CHUNKS, HEADER_WORDS, PLANE_BYTES, STEPS, code_bits, header_at, header_words, high_place, low_place, q6k_d_at,
};
use crate::format::Format;
use crate::intrinsics::{fma_halves, load_once, mul_halves, splat_half};
use crate::memory::{Load, VECTOR_BYTES, load_words};
use crate::registers::registers;
use crate::tile::{Fragment, side_row};
use crate::warp::lane;

/// The same 16 bits in both halves of a word.
const fn both(half: u32) -> u32 {
    half << 16 | half
}

const ONE: u32 = 0x3c00;
const SIXTEENTH: u32 = 0x2c00;
const NEGATIVE: u32 = 0x8000;

/// What a lane needs for all the chunks of a tile.
#[derive(Clone, Copy)]
pub struct Header {
    /// The header of each side's row.
    sides: [[u32; HEADER_WORDS]; 2],
    high: [u32; 8],
}

/// A lane's low words for one chunk.
#[derive(Clone, Copy)]
pub struct Codes([u32; 16]);

unsafe fn load_planes<const WORDS: usize>(
    tile: *const u8,
    first: usize,
    planes: usize,
    vector: impl Load,
) -> [u32; WORDS] {
    let mut words = [0; WORDS];
    for plane in 0..WORDS / 4 {
        if plane < planes {
            let vector = vector(tile.add((first + plane) * PLANE_BYTES + lane() * VECTOR_BYTES));
            words[4 * plane..][..4].copy_from_slice(&vector);
        }
    }
    words
}

impl Header {
    pub unsafe fn load(format: Format, tile: *const u8, vector: impl Load) -> Self {
        let sides = [0, 1].map(|side| {
            let row = side_row(side);
            let mut words = load_words(tile.add(header_at(format, row)), header_words(format), vector);
            if format == Format::Q6K {
                words[4] = tile.add(q6k_d_at(row)).cast::<u16>().read().into();
            }
            words
        });
        let (low_bits, high_bits) = code_bits(format);
        Self { sides, high: load_planes(tile, low_bits, high_bits, vector) }
    }
}

impl Codes {
    /// The first `count` chunks of a tile in global memory.
    pub unsafe fn first(format: Format, tile: *const u8, count: usize) -> [Self; CHUNKS] {
        let once = |from| load_once(from);
        registers(|chunk| if chunk < count { Self::load(format, tile, chunk, once) } else { Self([0; 16]) })
    }

    pub unsafe fn load(format: Format, tile: *const u8, chunk: usize, vector: impl Load) -> Self {
        let planes = code_bits(format).0 / 4;
        Self(load_planes(tile, chunk * planes, planes, vector))
    }
}

/// The fragments of a chunk.
pub fn unpack(format: Format, header: &Header, codes: &Codes, chunk: usize) -> [Fragment; STEPS] {
    let lines = [lines(format, &header.sides[0], chunk), lines(format, &header.sides[1], chunk)];
    registers(|step| {
        registers(|word| {
            let (index, bit) = low_place(format, step, word);
            let (low, (slope, offset)) = (codes.0[index], lines[word % 2][step]);
            match format {
                Format::F32 | Format::F16 | Format::Bf16 => low,
                // E2M1 is the top of an f16 with a smaller bias.
                Format::Mxfp4 => mul_halves(
                    move_bits(low, bit, 9) & both(0x0e00) | move_bits(low, bit + 3, 15) & both(NEGATIVE),
                    slope,
                ),
                _ => {
                    let (low_bits, high_bits) = code_bits(format);
                    let (index, high_bit) = high_place(format, step, word);
                    let at = bit % 8;
                    let low = move_bits(low, bit, at) & both(((1 << low_bits) - 1) << at);
                    let high = move_bits(header.high[chunk * high_bits + index], high_bit, at + 4)
                        & both(((1 << high_bits) - 1) << (at + 4));
                    fma_halves(low | high, slope, offset)
                }
            }
        })
    })
}

fn move_bits(word: u32, from: usize, to: usize) -> u32 {
    if from > to { word >> (from - to) } else { word << (to - from) }
}

/// For each step of a chunk, the slope and offset that take a row's codes to weights, in both halves.
///
/// To save a shift, nibbles of the last two steps stay four bits up, and their slope is a sixteenth.
fn lines(format: Format, words: &[u32; HEADER_WORDS], chunk: usize) -> [(u32, u32); STEPS] {
    let split = |slopes: u32, offsets: u32| {
        [(splat_half::<0>(slopes), splat_half::<0>(offsets)), (splat_half::<1>(slopes), splat_half::<1>(offsets))]
    };
    let centred = |slopes: u32| mul_halves(slopes, both(NEGATIVE | u32::from(format.zero_code())));
    let second_raised = |slopes: u32| mul_halves(slopes, ONE | SIXTEENTH << 16);
    let [first, second] = match format {
        Format::F32 | Format::F16 | Format::Bf16 => [(0, 0); 2],
        Format::Q8_0 => split(words[chunk], centred(words[chunk])),
        Format::Q4_0 | Format::Q5_0 => split(second_raised(words[chunk]), centred(words[chunk])),
        Format::Q5_1 => split(second_raised(words[chunk]), words[4 + chunk]),
        Format::Mxfp4 => split((words[chunk / 2] << (chunk % 2 * 8)) & both(0xff00), 0),
        Format::Q4K | Format::Q5K => {
            let nibble = |i: usize| (words[1 + i] & both(15)) << (4 + 4 * i);
            let fields = if chunk < 3 { words[1 + chunk] } else { nibble(0) | nibble(1) | nibble(2) };
            // Under the exponent of 64, the scale's bits read as 64 + scale; under that of 4, as 4 + scale / 16.
            // The min's bits stay subnormal.
            [(fields, 0x5400), (fields >> 6, 0x4400)].map(|(fields, exponent)| {
                let excess = mul_halves(words[0], NEGATIVE | exponent);
                let line = fma_halves(fields & both(0x03f0) | exponent, words[0], excess);
                (splat_half::<0>(line), splat_half::<1>(line))
            })
        }
        Format::Q6K => {
            let [early, late] =
                [0, 1].map(|first| mul_halves(signed_bytes(words[chunk], first), splat_half::<0>(words[4])));
            let [a, b] = split(early, centred(early));
            let [c, d] = split(mul_halves(late, both(SIXTEENTH)), centred(late));
            return [a, b, c, d];
        }
    };
    [first, first, second, second]
}

/// Bytes `first` and `first + 2` of `word`, less 128, as a pair of f16.
pub fn signed_bytes(word: u32, first: usize) -> u32 {
    const F16_1024: u32 = 0x6400;
    let halves = crate::intrinsics::pick_bytes([word, F16_1024], [first, 5, first + 2, 5]);
    fma_halves(halves, both(ONE), both(NEGATIVE | F16_1024 | 128))
}
