//! The intrinsics that read the same on every real GPU.

use core::intrinsics::simd::{simd_fma, simd_mul};
use core::mem::transmute;

#[derive(Clone, Copy)]
#[repr(simd)]
pub struct Simd<T: Copy, const N: usize>(pub [T; N]);

// Each vendor's `.ll` file defines these.
unsafe extern "C" {
    #[link_name = "lf_shared"]
    pub safe fn shared() -> *mut u8;
    #[link_name = "lf_global"]
    pub safe fn global(address: u64) -> *mut u8;
}

pub unsafe fn load_vector(from: *const u8) -> [u32; 4] {
    transmute(from.cast::<Simd<u32, 4>>().read())
}

#[cfg(gpu = "sm_90")]
pub unsafe fn reload_vector(from: *const u8) -> [u32; 4] {
    transmute(from.cast::<Simd<u32, 4>>().read_volatile())
}

pub unsafe fn store_vector(to: *mut u8, words: [u32; 4]) {
    to.cast::<Simd<u32, 4>>().write(Simd(words));
}

fn halves(word: u32) -> Simd<f16, 2> {
    unsafe { transmute(word) }
}

pub fn fma_halves(a: u32, b: u32, c: u32) -> u32 {
    unsafe { transmute(simd_fma(halves(a), halves(b), halves(c))) }
}

pub fn mul_halves(a: u32, b: u32) -> u32 {
    unsafe { transmute(simd_mul(halves(a), halves(b))) }
}

pub fn f16_to_f32(bits: u16) -> f32 {
    f16::from_bits(bits) as f32
}

pub fn fma(a: f32, b: f32, c: f32) -> f32 {
    core::intrinsics::fmaf32(a, b, c)
}

pub fn round(value: f32) -> f32 {
    core::intrinsics::round_ties_even_f32(value)
}
