//! NEON with its 8-bit dot product, which came with Armv8.2.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use super::{Kernel, Simd};

#[derive(Clone, Copy, Debug)]
pub struct Neon(());

impl Neon {
    pub fn detect() -> Option<Self> {
        is_aarch64_feature_detected!("dotprod").then_some(Self(()))
    }

    #[target_feature(enable = "dotprod")]
    pub fn enable(self, kernel: impl Kernel) {
        kernel.run(self);
    }
}

/// Stable Rust has no intrinsic for it.
#[inline]
#[target_feature(enable = "dotprod")]
fn signed_dot(mut sums: uint32x4_t, a: uint32x4_t, b: uint32x4_t) -> uint32x4_t {
    // SAFETY: it touches only these registers.
    unsafe {
        asm!("sdot {:v}.4s, {:v}.16b, {:v}.16b", inout(vreg) sums, in(vreg) a, in(vreg) b, options(nomem, nostack, preserves_flags));
    }
    sums
}

impl Simd for Neon {
    const LANES: usize = 4;
    const TOKENS: usize = 4;
    const BYTE_BIAS: u8 = 128;

    type Floats = float32x4_t;
    type Ints = uint32x4_t;

    intrinsics! {
        fn splat(value: f32) -> float32x4_t { vdupq_n_f32(value) }
        fn load(values: &[f32]) -> float32x4_t { vld1q_f32(values[..4].as_ptr()) }
        fn store(vector: float32x4_t, values: &mut [f32]) -> () { vst1q_f32(values[..4].as_mut_ptr(), vector) }
        fn load_f16(bytes: &[u8]) -> float32x4_t { vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(bytes[..8].as_ptr()))) }
        fn load_bf16(bytes: &[u8]) -> float32x4_t {
            vreinterpretq_f32_u32(vshll_n_u16::<16>(vreinterpret_u16_u8(vld1_u8(bytes[..8].as_ptr()))))
        }
        fn load_i8(bytes: &[u8]) -> float32x4_t {
            let four = vreinterpret_s8_u32(vdup_n_u32(bytemuck::pod_read_unaligned(&bytes[..4])));
            vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(four))))
        }
        fn add(a: float32x4_t, b: float32x4_t) -> float32x4_t { vaddq_f32(a, b) }
        fn mul(a: float32x4_t, b: float32x4_t) -> float32x4_t { vmulq_f32(a, b) }
        fn mul_add(a: float32x4_t, b: float32x4_t, c: float32x4_t) -> float32x4_t { vfmaq_f32(c, a, b) }
        fn convert(ints: uint32x4_t) -> float32x4_t { vcvtq_f32_s32(vreinterpretq_s32_u32(ints)) }
        fn reinterpret(ints: uint32x4_t) -> float32x4_t { vreinterpretq_f32_u32(ints) }
        fn splat_int(value: u32) -> uint32x4_t { vdupq_n_u32(value) }
        fn load_ints(bytes: &[u8]) -> uint32x4_t { vreinterpretq_u32_u8(vld1q_u8(bytes[..16].as_ptr())) }
        fn or(a: uint32x4_t, b: uint32x4_t) -> uint32x4_t { vorrq_u32(a, b) }
        fn bits(ints: uint32x4_t, shift: i32, mask: u8) -> uint32x4_t {
            vandq_u32(vshlq_u32(ints, vdupq_n_s32(-shift)), vreinterpretq_u32_u8(vdupq_n_u8(mask)))
        }
        fn look_up(table: &[u8; 16], codes: uint32x4_t) -> uint32x4_t {
            vreinterpretq_u32_u8(vqtbl1q_u8(vld1q_u8(table.as_ptr()), vreinterpretq_u8_u32(codes)))
        }
        fn dot(partial: uint32x4_t, codes: uint32x4_t, values: uint32x4_t) -> uint32x4_t {
            signed_dot(partial, codes, values)
        }
        fn dot_bytes(partial: uint32x4_t, codes: uint32x4_t, values: uint32x4_t) -> uint32x4_t {
            signed_dot(partial, veorq_u32(codes, vdupq_n_u32(0x8080_8080)), values)
        }
        fn widen(sums: uint32x4_t, partial: uint32x4_t) -> uint32x4_t { vaddq_u32(sums, partial) }
    }
}
