//! The intrinsics, as the emulator gives them.

use half::f16;

use super::emulator::{Meeting, Registers, Transfer, current, meet};
use crate::memory::VECTOR_BYTES;
use crate::tile::{Fragment, Layout, Sums};

pub fn layout() -> Layout {
    current().layout
}

pub fn thread() -> usize {
    current().running
}

pub fn block() -> [usize; 3] {
    current().id
}

pub fn shared() -> *mut u8 {
    current().shared.as_mut_ptr().cast()
}

pub fn global(address: u64) -> *mut u8 {
    std::ptr::with_exposed_provenance_mut(address as usize)
}

#[track_caller]
pub fn barrier() {
    meet(Meeting::Barrier, Registers::default());
}

#[track_caller]
fn exchange(meeting: Meeting, word: u32) -> u32 {
    meet(meeting, Registers { x: [word; 4], ..Registers::default() }).x[0]
}

#[track_caller]
pub fn shuffle_xor(value: f32, mask: usize) -> f32 {
    f32::from_bits(exchange(Meeting::Shuffle(mask), value.to_bits()))
}

pub fn uniform(value: u32) -> u32 {
    value
}

#[track_caller]
pub fn any(vote: bool) -> bool {
    ballot(vote) != 0
}

#[track_caller]
pub fn ballot(vote: bool) -> u32 {
    exchange(Meeting::Vote, vote.into())
}

pub fn pin(_sums: &mut [Sums]) {}

pub fn keep_order() {}

pub fn start_next() {}

pub fn wait_for_inputs() {
    if !std::mem::replace(&mut current().has_waited, true) {
        meet(Meeting::Inputs, Registers::default());
    }
}

pub unsafe fn prefetch(from: *const u8, bytes: usize) {
    assert_aligned(from);
    assert_aligned(from.wrapping_add(bytes));
}

#[track_caller]
fn assert_aligned(pointer: *const u8) {
    assert!(pointer.addr().is_multiple_of(VECTOR_BYTES), "a misaligned 16-byte access");
}

#[track_caller]
pub unsafe fn load_vector(from: *const u8) -> [u32; 4] {
    assert_aligned(from);
    *from.cast()
}

pub use {load_vector as load_once, load_vector as reload_vector};

#[track_caller]
pub unsafe fn store_vector(to: *mut u8, words: [u32; 4]) {
    assert_aligned(to);
    *to.cast() = words;
}

pub unsafe fn add_to(to: *mut f32, value: f32) {
    *to += value;
}

pub unsafe fn init_signal(signal: *mut u64) {
    if layout() == Layout::Nvidia {
        *signal = 0;
    }
}

/// The target is spoilt at once and filled at the wait, so a reader on either side of the copy shows.
pub unsafe fn copy_async(to: *mut u8, from: *const u8, bytes: usize, threads: usize, signal: *mut u64) {
    [to.cast_const(), from, from.add(bytes)].into_iter().for_each(assert_aligned);
    assert!(layout() == Layout::Nvidia || bytes.is_multiple_of(threads * VECTOR_BYTES), "RDNA copies whole vectors");
    let [start, end] = [0, 1].map(|next| bytes * (thread() % threads + next) / threads);
    let (to, from, bytes) = (to.add(start), from.add(start), end - start);
    to.write_bytes(u8::MAX, bytes);
    current().thread().copies.push(Transfer { to, from, bytes, signal });
}

pub unsafe fn wait_for_copy(signal: *mut u64, _earlier_copies: usize) {
    for copy in current().thread().copies.extract_if(.., |copy| copy.signal == signal) {
        copy.to.copy_from_nonoverlapping(copy.from, copy.bytes);
    }
}

#[track_caller]
pub fn multiply<const COLUMNS: usize>(x: Fragment, y: Fragment, sums: Sums) -> Sums {
    meet(Meeting::Multiply, Registers { x, y, sums }).sums
}

#[inline]
pub fn f16_to_f32(bits: u16) -> f32 {
    f16::from_bits(bits).to_f32_const()
}

fn join(halves: [f16; 2]) -> u32 {
    u32::from(halves[0].to_bits()) | u32::from(halves[1].to_bits()) << 16
}

pub fn pack_halves(low: f32, high: f32) -> u32 {
    let largest = f16::MAX.to_f32();
    join([low, high].map(|value| f16::from_f32(value.clamp(-largest, largest))))
}

pub fn fma_halves(a: u32, b: u32, c: u32) -> u32 {
    join([0, 16].map(|shift| {
        let [a, b, c] = [a, b, c].map(|word| f16::from_bits((word >> shift) as u16).to_f32());
        f16::from_f32(a * b + c)
    }))
}

pub fn mul_halves(a: u32, b: u32) -> u32 {
    fma_halves(a, b, join([f16::NEG_ZERO; 2]))
}

pub fn splat_half<const HALF: usize>(word: u32) -> u32 {
    (word >> (16 * HALF) & 0xffff) * 0x0001_0001
}

pub fn fma(a: f32, b: f32, c: f32) -> f32 {
    a.mul_add(b, c)
}

pub fn exp2(value: f32) -> f32 {
    value.exp2()
}

pub fn rsqrt(value: f32) -> f32 {
    value.sqrt().recip()
}

pub fn reciprocal(value: f32) -> f32 {
    value.recip()
}

pub fn round(value: f32) -> f32 {
    value.round_ties_even()
}

pub fn sin_cos(angle: f32) -> (f32, f32) {
    assert!(angle.abs() < 3.2, "hardware is inexact at {angle} radians");
    angle.sin_cos()
}

pub fn pick_bytes(words: [u32; 2], picks: [usize; 4]) -> u32 {
    u32::from_le_bytes(picks.map(|pick| words[pick / 4].to_le_bytes()[pick % 4]))
}
