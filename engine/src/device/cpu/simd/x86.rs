//! AVX2, and AVX-512 with its 8-bit dot product.

use std::arch::x86_64::*;

use super::{Kernel, Simd};

#[derive(Clone, Copy, Debug)]
pub struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<Self> {
        let found =
            is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c");
        found.then_some(Self(()))
    }

    #[target_feature(enable = "avx2,fma,f16c")]
    pub fn enable(self, kernel: impl Kernel) {
        kernel.run(self);
    }
}

/// Stops the compiler from finishing one token's sums before it starts the next's, which leaves the processor waiting.
#[inline]
#[target_feature(enable = "avx")]
fn in_order(mut vector: __m256i) -> __m256i {
    // SAFETY: it has no instruction.
    unsafe { std::arch::asm!("/* {0} */", inout(ymm_reg) vector, options(nomem, nostack, preserves_flags)) };
    vector
}

impl Simd for Avx2 {
    const LANES: usize = 8;
    const TOKENS: usize = 4;
    const BYTE_BIAS: u8 = 128;
    /// Partial sums have 16 bits, and each takes two products at a time.
    const DOT_ROOM: usize = i16::MAX as usize / (2 * 127);
    const PREFETCH_BYTES: usize = 2048;

    type Floats = __m256;
    type Ints = __m256i;

    intrinsics! {
        fn splat(value: f32) -> __m256 { _mm256_set1_ps(value) }
        fn load(values: &[f32]) -> __m256 { _mm256_loadu_ps(values[..8].as_ptr()) }
        fn store(vector: __m256, values: &mut [f32]) -> () {
            _mm256_storeu_ps(values[..8].as_mut_ptr(), vector)
        }
        fn load_f16(bytes: &[u8]) -> __m256 {
            _mm256_cvtph_ps(_mm_loadu_si128(bytes[..16].as_ptr().cast()))
        }
        fn load_bf16(bytes: &[u8]) -> __m256 {
            let wide = _mm256_cvtepu16_epi32(_mm_loadu_si128(bytes[..16].as_ptr().cast()));
            _mm256_castsi256_ps(_mm256_slli_epi32::<16>(wide))
        }
        fn load_i8(bytes: &[u8]) -> __m256 {
            _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(bytes[..8].as_ptr().cast())))
        }
        fn add(a: __m256, b: __m256) -> __m256 { _mm256_add_ps(a, b) }
        fn mul(a: __m256, b: __m256) -> __m256 { _mm256_mul_ps(a, b) }
        fn mul_add(a: __m256, b: __m256, c: __m256) -> __m256 { _mm256_fmadd_ps(a, b, c) }
        fn convert(ints: __m256i) -> __m256 { _mm256_cvtepi32_ps(ints) }
        fn reinterpret(ints: __m256i) -> __m256 { _mm256_castsi256_ps(ints) }
        fn splat_int(value: u32) -> __m256i { _mm256_set1_epi32(value as i32) }
        fn load_ints(bytes: &[u8]) -> __m256i { _mm256_loadu_si256(bytes[..32].as_ptr().cast()) }
        fn or(a: __m256i, b: __m256i) -> __m256i { _mm256_or_si256(a, b) }
        fn bits(ints: __m256i, shift: i32, mask: u8) -> __m256i {
            let right = _mm256_srl_epi32(ints, _mm_cvtsi32_si128(shift.max(0)));
            let left = _mm256_sll_epi32(right, _mm_cvtsi32_si128((-shift).max(0)));
            _mm256_and_si256(left, _mm256_set1_epi8(mask as i8))
        }
        fn look_up(table: &[u8; 16], codes: __m256i) -> __m256i {
            let table = _mm256_broadcastsi128_si256(_mm_loadu_si128(table.as_ptr().cast()));
            _mm256_shuffle_epi8(table, codes)
        }
        fn dot(partial: __m256i, codes: __m256i, values: __m256i) -> __m256i {
            in_order(_mm256_add_epi16(partial, _mm256_maddubs_epi16(codes, values)))
        }
        fn widen(sums: __m256i, partial: __m256i) -> __m256i {
            in_order(_mm256_add_epi32(sums, _mm256_madd_epi16(partial, _mm256_set1_epi16(1))))
        }
        fn dot_bytes(partial: __m256i, codes: __m256i, values: __m256i) -> __m256i {
            // Pairs of whole bytes would saturate, so the codes become magnitudes and the values take their signs.
            let signed = _mm256_xor_si256(codes, _mm256_set1_epi8(i8::MIN));
            Avx2(()).dot(partial, _mm256_abs_epi8(signed), _mm256_sign_epi8(values, signed))
        }
        fn prefetch(address: *const u8) -> () { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Avx512(());

impl Avx512 {
    pub fn detect() -> Option<Self> {
        let found = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vnni");
        found.then_some(Self(()))
    }

    #[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512vnni")]
    pub fn enable(self, kernel: impl Kernel) {
        kernel.run(self);
    }
}

impl Simd for Avx512 {
    const LANES: usize = 16;
    const TOKENS: usize = 8;
    const BYTE_BIAS: u8 = 0;

    type Floats = __m512;
    type Ints = __m512i;

    intrinsics! {
        fn splat(value: f32) -> __m512 { _mm512_set1_ps(value) }
        fn load(values: &[f32]) -> __m512 { _mm512_loadu_ps(values[..16].as_ptr()) }
        fn store(vector: __m512, values: &mut [f32]) -> () {
            _mm512_storeu_ps(values[..16].as_mut_ptr(), vector)
        }
        fn load_f16(bytes: &[u8]) -> __m512 {
            _mm512_cvtph_ps(_mm256_loadu_si256(bytes[..32].as_ptr().cast()))
        }
        fn load_bf16(bytes: &[u8]) -> __m512 {
            let wide = _mm512_cvtepu16_epi32(_mm256_loadu_si256(bytes[..32].as_ptr().cast()));
            _mm512_castsi512_ps(_mm512_slli_epi32::<16>(wide))
        }
        fn load_i8(bytes: &[u8]) -> __m512 {
            _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(bytes[..16].as_ptr().cast())))
        }
        fn add(a: __m512, b: __m512) -> __m512 { _mm512_add_ps(a, b) }
        fn mul(a: __m512, b: __m512) -> __m512 { _mm512_mul_ps(a, b) }
        fn mul_add(a: __m512, b: __m512, c: __m512) -> __m512 { _mm512_fmadd_ps(a, b, c) }
        fn convert(ints: __m512i) -> __m512 { _mm512_cvtepi32_ps(ints) }
        fn reinterpret(ints: __m512i) -> __m512 { _mm512_castsi512_ps(ints) }
        fn splat_int(value: u32) -> __m512i { _mm512_set1_epi32(value as i32) }
        fn load_ints(bytes: &[u8]) -> __m512i { _mm512_loadu_si512(bytes[..64].as_ptr().cast()) }
        fn or(a: __m512i, b: __m512i) -> __m512i { _mm512_or_si512(a, b) }
        fn bits(ints: __m512i, shift: i32, mask: u8) -> __m512i {
            let right = _mm512_srl_epi32(ints, _mm_cvtsi32_si128(shift.max(0)));
            let left = _mm512_sll_epi32(right, _mm_cvtsi32_si128((-shift).max(0)));
            _mm512_and_si512(left, _mm512_set1_epi8(mask as i8))
        }
        fn look_up(table: &[u8; 16], codes: __m512i) -> __m512i {
            let table = _mm512_broadcast_i32x4(_mm_loadu_si128(table.as_ptr().cast()));
            _mm512_shuffle_epi8(table, codes)
        }
        fn dot(partial: __m512i, codes: __m512i, values: __m512i) -> __m512i {
            _mm512_dpbusd_epi32(partial, codes, values)
        }
        fn widen(sums: __m512i, partial: __m512i) -> __m512i { _mm512_add_epi32(sums, partial) }
        fn dot_bytes(partial: __m512i, codes: __m512i, values: __m512i) -> __m512i {
            _mm512_dpbusd_epi32(partial, codes, values)
        }
        fn prefetch(address: *const u8) -> () { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }
}
