//! Intrinsics for RDNA 3.5 and 4, in wave32. Launches do not overlap there, and copies are done at once.

use core::f32::consts::TAU;
use core::hint::select_unpredictable;
use core::mem::transmute;

use super::common::{Simd, load_vector, store_vector};
use crate::memory::VECTOR_BYTES;
use crate::registers::registers;
use crate::tile::{Fragment, Layout, Sums, TILE};
use crate::warp::lane;

unsafe extern "unadjusted" {
    #[link_name = "llvm.amdgcn.workitem.id.x"]
    safe fn thread_x() -> u32;
    #[link_name = "llvm.amdgcn.workgroup.id.x"]
    safe fn block_x() -> u32;
    #[link_name = "llvm.amdgcn.workgroup.id.y"]
    safe fn block_y() -> u32;
    #[link_name = "llvm.amdgcn.workgroup.id.z"]
    safe fn block_z() -> u32;
    #[link_name = "llvm.amdgcn.ds.bpermute"]
    safe fn read_lane(byte_address: u32, value: u32) -> u32;
    #[link_name = "llvm.amdgcn.permlanex16.i32"]
    safe fn cross_halves(old: u32, value: u32, low_picks: u32, high_picks: u32, inactive: bool, bound: bool) -> u32;
    #[link_name = "llvm.amdgcn.readfirstlane.i32"]
    pub safe fn uniform(value: u32) -> u32;
    #[link_name = "llvm.amdgcn.sched.barrier"]
    safe fn schedule_barrier(allowed: u32);
    #[link_name = "llvm.amdgcn.ballot.i32"]
    pub safe fn ballot(vote: bool) -> u32;
    #[link_name = "llvm.amdgcn.exp2.f32"]
    pub safe fn exp2(value: f32) -> f32;
    #[link_name = "llvm.amdgcn.perm"]
    safe fn permute(high: u32, low: u32, picks: u32) -> u32;
    #[link_name = "llvm.amdgcn.rsq.f32"]
    pub safe fn rsqrt(value: f32) -> f32;
    #[link_name = "llvm.amdgcn.rcp.f32"]
    pub safe fn reciprocal(value: f32) -> f32;
    #[link_name = "llvm.amdgcn.sin.f32"]
    safe fn sin_of_turns(turns: f32) -> f32;
    #[link_name = "llvm.amdgcn.cos.f32"]
    safe fn cos_of_turns(turns: f32) -> f32;
    #[cfg(gpu = "gfx1201")]
    #[link_name = "llvm.amdgcn.wmma.f32.16x16x16.f16.v8f32.v8f16"]
    safe fn wmma(a: Simd<f16, 8>, b: Simd<f16, 8>, c: Simd<f32, 8>) -> Simd<f32, 8>;
    #[cfg(gpu = "gfx1151")]
    #[link_name = "llvm.amdgcn.wmma.f32.16x16x16.f16.v8f32.v16f16"]
    safe fn wmma(a: Simd<f16, 16>, b: Simd<f16, 16>, c: Simd<f32, 8>) -> Simd<f32, 8>;
}

// amd.ll defines these.
unsafe extern "C" {
    #[link_name = "lf_barrier"]
    pub safe fn barrier();
    fn lf_pin(sums: *mut Sums);
    fn lf_parameter() -> *const u8;
    fn lf_reload(words: *mut u32, from: *const u8);
    fn lf_load_once(words: *mut u32, from: *const u8);
}

/// rustc would pass a struct by address, so the build script declares the parameter, and it is read where it lies.
pub type Parameter<A> = core::marker::PhantomData<A>;

pub unsafe fn arguments<A>(_parameter: &Parameter<A>) -> &A {
    &*lf_parameter().cast()
}

pub fn pin(sums: &mut [Sums]) {
    for i in 0..sums.len() {
        unsafe { lf_pin(&mut sums[i]) };
    }
    keep_order();
}

pub fn keep_order() {
    schedule_barrier(0);
}

pub fn layout() -> Layout {
    if cfg!(gpu = "gfx1151") { Layout::Rdna3 } else { Layout::Rdna4 }
}

pub fn thread() -> usize {
    thread_x() as usize
}

pub fn block() -> [usize; 3] {
    [block_x() as usize, block_y() as usize, block_z() as usize]
}

pub fn shuffle_xor(value: f32, mask: usize) -> f32 {
    f32::from_bits(read_lane(4 * (lane() ^ mask) as u32, value.to_bits()))
}

pub fn any(vote: bool) -> bool {
    ballot(vote) != 0
}

pub fn start_next() {}

pub fn wait_for_inputs() {}

pub unsafe fn prefetch(_from: *const u8, _bytes: usize) {}

pub unsafe fn load_once(from: *const u8) -> [u32; 4] {
    let mut words = [0; 4];
    lf_load_once(words.as_mut_ptr(), from);
    words
}

/// `from` must be in shared memory.
pub unsafe fn reload_vector(from: *const u8) -> [u32; 4] {
    let mut words = [0; 4];
    lf_reload(words.as_mut_ptr(), from);
    words
}

pub unsafe fn add_to(to: *mut f32, value: f32) {
    *to += value;
}

pub unsafe fn init_signal(_signal: *mut u64) {}

pub unsafe fn copy_async(to: *mut u8, from: *const u8, bytes: usize, threads: usize, _signal: *mut u64) {
    for turn in 0..bytes / VECTOR_BYTES / threads {
        let at = (turn * threads + thread() % threads) * VECTOR_BYTES;
        store_vector(to.add(at), load_vector(from.add(at)));
    }
}

pub unsafe fn wait_for_copy(_signal: *mut u64, _earlier_copies: usize) {}

/// RDNA 3 wants each whole row in both halves of the wave.
fn whole_row(own: Fragment) -> [Fragment; 2] {
    let other = registers(|i| cross_halves(own[i], own[i], 0x7654_3210, 0xfedc_ba98, false, false));
    let first_half = lane() < TILE;
    let pick = |low: Fragment, high: Fragment| registers(|i| select_unpredictable(first_half, low[i], high[i]));
    [pick(own, other), pick(other, own)]
}

/// A lane's sums lie in one row of the hardware's second operand, so that is where `x` goes.
#[allow(clippy::missing_transmute_annotations, reason = "the types differ between the two families")]
pub fn multiply<const COLUMNS: usize>(x: Fragment, y: Fragment, sums: Sums) -> Sums {
    #[cfg(gpu = "gfx1151")]
    let (x, y) = (whole_row(x), whole_row(y));
    unsafe { transmute(wmma(transmute(y), transmute(x), Simd(sums))) }
}

pub fn pack_halves(low: f32, high: f32) -> u32 {
    let largest = f16::MAX as f32;
    unsafe { transmute(Simd([low, high].map(|value| value.clamp(-largest, largest) as f16))) }
}

pub fn splat_half<const HALF: usize>(word: u32) -> u32 {
    unsafe { transmute(Simd([(word >> (16 * HALF)) as u16; 2])) }
}

pub fn sin_cos(angle: f32) -> (f32, f32) {
    let turns = angle * (1.0 / TAU);
    (sin_of_turns(turns), cos_of_turns(turns))
}

pub fn pick_bytes([low, high]: [u32; 2], picks: [usize; 4]) -> u32 {
    permute(high, low, u32::from_le_bytes(picks.map(|pick| pick as u8)))
}
