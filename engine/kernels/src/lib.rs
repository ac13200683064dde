//! The GPU kernels and the block formats that they share with the CPU.
//!
//! This crate is compiled twice. The engine's build script compiles it for each GPU, with `on_gpu` set and every
//! function inlined. Cargo compiles it for the host, which gets the argument types, and the same kernels over an
//! emulator.
#![cfg_attr(on_gpu, no_std, no_main, allow(internal_features, improper_ctypes, improper_ctypes_definitions, dead_code))]
#![cfg_attr(
    on_gpu,
    feature(abi_gpu_kernel, abi_unadjusted, core_intrinsics, f16, link_llvm_intrinsics, repr_simd, simd_ffi)
)]
#![cfg_attr(gpu = "sm_90", feature(asm_experimental_arch))]
// A kernel is unsafe from end to end; its contract stands at the top of its file.
#![allow(unsafe_op_in_unsafe_fn)]
// Registers are arrays indexed by constants, and plain counted loops are what unrolls into that.
#![allow(clippy::needless_range_loop)]

#[macro_use]
mod kernel;

pub mod attention;
pub mod delta;
pub mod format;
pub mod indexer;
mod intrinsics;
pub mod math;
pub mod matmul;
mod memory;
pub mod operand;
pub mod probe;
mod registers;
pub mod rows;
mod stage;
mod tile;
mod warp;

#[cfg(not(on_gpu))]
pub use intrinsics::emulator;
pub use kernel::PARAMETER_BYTES;
#[cfg(not(on_gpu))]
pub use kernel::{Entry, Kernel};
pub use memory::Ptr;
pub use tile::{Layout, TILE};
pub use warp::WARP;

#[cfg(on_gpu)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    core::intrinsics::abort()
}
