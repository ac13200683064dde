//! Vectors as arrays, for any processor. The compiler maps them to what it may assume, such as NEON.

use std::array::from_fn;

use half::f16;

use super::Simd;

#[derive(Clone, Copy)]
pub struct Portable;

impl Simd for Portable {
    const LANES: usize = 4;
    const TOKENS: usize = 2;
    const BYTE_BIAS: u8 = 0;

    type Floats = [f32; 4];
    type Ints = [u32; 4];

    #[inline]
    fn splat(self, value: f32) -> [f32; 4] {
        [value; 4]
    }

    #[inline]
    fn load(self, values: &[f32]) -> [f32; 4] {
        from_fn(|i| values[i])
    }

    #[inline]
    fn store(self, vector: [f32; 4], values: &mut [f32]) {
        values[..4].copy_from_slice(&vector);
    }

    fn load_f16(self, bytes: &[u8]) -> [f32; 4] {
        from_fn(|i| f16::from_le_bytes([bytes[2 * i], bytes[2 * i + 1]]).to_f32())
    }

    #[inline]
    fn load_bf16(self, bytes: &[u8]) -> [f32; 4] {
        from_fn(|i| f32::from_le_bytes([0, 0, bytes[2 * i], bytes[2 * i + 1]]))
    }

    #[inline]
    fn load_i8(self, bytes: &[u8]) -> [f32; 4] {
        from_fn(|i| f32::from(bytes[i] as i8))
    }

    #[inline]
    fn add(self, a: [f32; 4], b: [f32; 4]) -> [f32; 4] {
        from_fn(|i| a[i] + b[i])
    }

    #[inline]
    fn mul(self, a: [f32; 4], b: [f32; 4]) -> [f32; 4] {
        from_fn(|i| a[i] * b[i])
    }

    #[inline]
    fn mul_add(self, a: [f32; 4], b: [f32; 4], c: [f32; 4]) -> [f32; 4] {
        from_fn(|i| a[i] * b[i] + c[i])
    }

    #[inline]
    fn convert(self, ints: [u32; 4]) -> [f32; 4] {
        ints.map(|int| int as i32 as f32)
    }

    #[inline]
    fn reinterpret(self, ints: [u32; 4]) -> [f32; 4] {
        ints.map(f32::from_bits)
    }

    #[inline]
    fn splat_int(self, value: u32) -> [u32; 4] {
        [value; 4]
    }

    #[inline]
    fn load_ints(self, bytes: &[u8]) -> [u32; 4] {
        bytemuck::pod_read_unaligned(&bytes[..16])
    }

    #[inline]
    fn or(self, a: [u32; 4], b: [u32; 4]) -> [u32; 4] {
        from_fn(|i| a[i] | b[i])
    }

    #[inline]
    fn bits(self, ints: [u32; 4], shift: i32, mask: u8) -> [u32; 4] {
        ints.map(|int| (int >> shift.max(0) << (-shift).max(0)) & u32::from_le_bytes([mask; 4]))
    }

    fn look_up(self, table: &[u8; 16], codes: [u32; 4]) -> [u32; 4] {
        let codes: [u8; 16] = bytemuck::cast(codes);
        bytemuck::cast(codes.map(|code| table[usize::from(code % 16)]))
    }

    #[inline]
    fn dot(self, partial: [u32; 4], codes: [u32; 4], values: [u32; 4]) -> [u32; 4] {
        let (codes, values): ([u8; 16], [i8; 16]) = (bytemuck::cast(codes), bytemuck::cast(values));
        let terms: [i32; 16] = from_fn(|i| i32::from(codes[i]) * i32::from(values[i]));
        from_fn(|i| partial[i].wrapping_add_signed(terms[4 * i..][..4].iter().sum()))
    }

    #[inline]
    fn dot_bytes(self, partial: [u32; 4], codes: [u32; 4], values: [u32; 4]) -> [u32; 4] {
        self.dot(partial, codes, values)
    }

    #[inline]
    fn widen(self, sums: [u32; 4], partial: [u32; 4]) -> [u32; 4] {
        from_fn(|i| sums[i].wrapping_add(partial[i]))
    }
}
