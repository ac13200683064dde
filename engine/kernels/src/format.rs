//! GGUF's weight formats, decoded one weight at a time. The CPU and the GPUs both read blocks through this module.
//!
//! Every quantized format stores `weight = d·scale·value(code) − dmin·min`, where `d` and `dmin` belong to the block and
//! `scale` and `min` to a group of weights inside it.

use crate::intrinsics::f16_to_f32;

/// How a tensor's weights are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u32)]
pub enum Format {
    F32 = 0,
    F16 = 1,
    Q4_0 = 2,
    Q5_0 = 6,
    Q5_1 = 7,
    Q8_0 = 8,
    Q4K = 12,
    Q5K = 13,
    Q6K = 14,
    Bf16 = 30,
    Mxfp4 = 39,
}

/// Evaluates `$body` with `$name` bound to `$format` as a constant, so that a GPU gets a copy of it for each listed format.
macro_rules! for_format {
    ($format:expr, [$($case:ident),+], |$name:ident| $body:expr) => {
        match $format {
            $($crate::format::Format::$case => {
                #[cfg(gpu = "sm_90")]
                $crate::intrinsics::mark_format::<{ $crate::format::Format::$case as u32 }>();
                let $name = $crate::format::Format::$case;
                $body
            })+
            #[allow(unreachable_patterns)]
            _ => unreachable!(),
        }
    };
}
pub(crate) use for_format;

macro_rules! for_any_format {
    ($format:expr, |$name:ident| $body:expr) => {
        $crate::format::for_format!($format, [F32, F16, Bf16, Q8_0, Q4_0, Q5_0, Q5_1, Q4K, Q5K, Q6K, Mxfp4], |$name| {
            $body
        })
    };
}
pub(crate) use for_any_format;

/// The factors that a group of weights shares.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Factors {
    pub d: f32,
    pub scale: i32,
    pub dmin: f32,
    pub min: i32,
}

impl Factors {
    /// The distance between the weights of neighbouring values.
    #[inline(always)]
    pub fn step(self) -> f32 {
        self.d * self.scale as f32
    }

    /// What is subtracted from every weight of the group.
    #[inline(always)]
    pub fn offset(self) -> f32 {
        self.dmin * self.min as f32
    }
}

impl Format {
    pub const ALL: &[Self] = &[
        Self::F32,
        Self::F16,
        Self::Bf16,
        Self::Q8_0,
        Self::Q4_0,
        Self::Q5_0,
        Self::Q5_1,
        Self::Q4K,
        Self::Q5K,
        Self::Q6K,
        Self::Mxfp4,
    ];

    /// The format that GGUF stores as type `id`.
    pub fn from_gguf(id: u32) -> Option<Self> {
        Self::ALL.iter().copied().find(|&format| format as u32 == id)
    }

    pub const fn name(self) -> &'static str {
        match self {
            Self::F32 => "F32",
            Self::F16 => "F16",
            Self::Bf16 => "BF16",
            Self::Q8_0 => "Q8_0",
            Self::Q4_0 => "Q4_0",
            Self::Q5_0 => "Q5_0",
            Self::Q5_1 => "Q5_1",
            Self::Q4K => "Q4_K",
            Self::Q5K => "Q5_K",
            Self::Q6K => "Q6_K",
            Self::Mxfp4 => "MXFP4",
        }
    }

    #[inline(always)]
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F16 | Self::Bf16)
    }

    #[inline(always)]
    pub const fn block_weights(self) -> usize {
        match self {
            Self::F32 | Self::F16 | Self::Bf16 => 1,
            Self::Q8_0 | Self::Q4_0 | Self::Q5_0 | Self::Q5_1 | Self::Mxfp4 => 32,
            Self::Q4K | Self::Q5K | Self::Q6K => 256,
        }
    }

    #[inline(always)]
    pub const fn block_bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
            Self::Q8_0 => 34,
            Self::Q4_0 => 18,
            Self::Q5_0 => 22,
            Self::Q5_1 => 24,
            Self::Q4K => 144,
            Self::Q5K => 176,
            Self::Q6K => 210,
            Self::Mxfp4 => 17,
        }
    }

    /// The size of a row of `columns` weights, which must be whole blocks.
    #[inline(always)]
    pub const fn row_bytes(self, columns: usize) -> usize {
        columns / self.block_weights() * self.block_bytes()
    }

    /// The code that stands for the value 0, in the formats whose values are evenly spaced.
    #[inline(always)]
    pub const fn zero_code(self) -> u8 {
        match self {
            Self::Q8_0 => 128,
            Self::Q4_0 => 8,
            Self::Q5_0 => 16,
            Self::Q6K => 32,
            _ => 0,
        }
    }

    /// The unsigned code of weight `i` of a quantized block.
    #[inline(always)]
    pub fn code(self, block: &[u8], i: usize) -> u8 {
        self.codes::<1>(block, i) as u8
    }

    /// The codes of `N` weights, one or four, from a multiple `i` of `N` on. Each takes a byte, the first the lowest.
    #[inline(always)]
    pub fn codes<const N: usize>(self, block: &[u8], i: usize) -> u32 {
        let ones = 0x0101_0101 >> (32 - 8 * N);
        let bits = |at: usize, shift: usize, mask: u32| {
            let bytes = &block[at..at + N];
            let word = if let Ok(four) = bytes.try_into() { u32::from_le_bytes(four) } else { bytes[0].into() };
            word >> shift & (mask * ones)
        };
        let nibble = |at: usize| bits(at + i % 16, i / 16 * 4, 15);
        // The product moves each of four bits to a byte of its own.
        let fifth_bit = |at: usize| ((u32::from(block[at + i / 8] >> (i % 8) & 15) * 0x0020_4081) & ones) << 4;
        let k_nibble = |at: usize| bits(at + i / 64 * 32 + i % 32, i / 32 % 2 * 4, 15);
        match self {
            Self::F32 | Self::F16 | Self::Bf16 => 0,
            Self::Q8_0 => bits(2 + i, 0, 255) ^ (128 * ones),
            Self::Q4_0 => nibble(2),
            Self::Q5_0 => nibble(6) | fifth_bit(2),
            Self::Q5_1 => nibble(8) | fifth_bit(4),
            Self::Mxfp4 => nibble(1),
            Self::Q4K => k_nibble(16),
            Self::Q5K => k_nibble(48) | bits(16 + i % 32, i / 32, 1) << 4,
            Self::Q6K => {
                let low = bits(i / 128 * 64 + i % 64, i / 64 % 2 * 4, 15);
                low | bits(128 + i / 128 * 32 + i % 32, i / 32 % 4 * 2, 3) << 4
            }
        }
    }

    /// The integer that `code` stands for.
    #[inline(always)]
    pub fn value(self, code: u8) -> i32 {
        match self {
            Self::Mxfp4 => {
                // Twice the E2M1 magnitudes 0, 0.5, 1, 1.5, 2, 3, 4 and 6, a nibble each.
                let magnitude = ((0xc864_3210_u32 >> (code % 8 * 4)) & 15) as i32;
                if code < 8 { magnitude } else { -magnitude }
            }
            _ => i32::from(code) - i32::from(self.zero_code()),
        }
    }

    /// The factors of weight `i` of a quantized block.
    #[inline(always)]
    pub fn factors(self, block: &[u8], i: usize) -> Factors {
        let half = |at: usize| f16_to_f32(u16::from_le_bytes([block[at], block[at + 1]]));
        let plain = |d: f32| Factors { d, scale: 1, dmin: 0.0, min: 0 };
        match self {
            Self::F32 | Self::F16 | Self::Bf16 => plain(1.0),
            Self::Q8_0 | Self::Q4_0 | Self::Q5_0 => plain(half(0)),
            Self::Q5_1 => Factors { d: half(0), scale: 1, dmin: -half(2), min: 1 },
            Self::Mxfp4 => {
                // 2^(e − 128): half of the E8M0 scale, because the values are doubled.
                let e = u32::from(block[0]);
                plain(f32::from_bits(if e < 2 { 0x0020_0000 << e } else { (e - 1) << 23 }))
            }
            Self::Q4K | Self::Q5K => {
                let j = i / 32;
                let (scale, min) = if j < 4 {
                    (block[4 + j] & 63, block[8 + j] & 63)
                } else {
                    (block[8 + j] & 15 | (block[j] >> 6) << 4, block[8 + j] >> 4 | (block[4 + j] >> 6) << 4)
                };
                Factors { d: half(0), scale: scale.into(), dmin: half(2), min: min.into() }
            }
            Self::Q6K => Factors { scale: (block[192 + i / 16] as i8).into(), ..plain(half(208)) },
        }
    }

    /// The block of `row` that holds weight `column`, and the weight's index in it.
    #[inline(always)]
    pub fn locate(self, row: &[u8], column: usize) -> (&[u8], usize) {
        let at = column / self.block_weights() * self.block_bytes();
        (&row[at..at + self.block_bytes()], column % self.block_weights())
    }

    /// Weight `column` of a row, bit for bit what ggml dequantizes it to.
    #[inline(always)]
    pub fn weight(self, row: &[u8], column: usize) -> f32 {
        let (block, i) = self.locate(row, column);
        match self {
            Self::F32 => f32::from_le_bytes([block[0], block[1], block[2], block[3]]),
            Self::F16 => f16_to_f32(u16::from_le_bytes([block[0], block[1]])),
            Self::Bf16 => f32::from_le_bytes([0, 0, block[0], block[1]]),
            _ => {
                let factors = self.factors(block, i);
                factors.step() * self.value(self.code(block, i)) as f32 - factors.offset()
            }
        }
    }
}
