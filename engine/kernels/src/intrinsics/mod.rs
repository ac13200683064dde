//! The thin layer under the kernels. Each back end gives the same names:
//!
//! | name | what |
//! | --- | --- |
//! | `Parameter`, `arguments` | how a kernel gets its arguments, on real GPUs |
//! | `layout`, `thread`, `block`, `shared`, `global` | where a thread is, and its memories |
//! | `barrier`, `shuffle_xor`, `any` | meeting the block, or the warp |
//! | `uniform` | tells the compiler that all lanes have this value |
//! | `start_next`, `wait_for_inputs` | launches overlap: the next may start once every block has called the first, and a kernel touches nothing that another writes or reads until it has called the second |
//! | `ballot` | the warp's votes, a bit for each lane |
//! | `keep_order` | stops AMD's scheduler from hoisting so much that registers spill |
//! | `pin` | the same, and makes it compute the given sums here and no later |
//! | `prefetch` | a hint to bring memory into the last-level cache |
//! | `load_vector`, `load_once`, `reload_vector`, `store_vector` | 16 bytes; `load_once` is for constant memory that no other warp wants, and `reload_vector` is never kept in registers |
//! | `add_to` | `*to += value`, where no other thread touches `to` |
//! | `init_signal`, `copy_async`, `wait_for_copy` | a block or a warp copies from global to shared memory; the bytes are there once it has waited, and then met. Only NVIDIA uses the signal |
//! | `multiply` | a tile product, as `tile` lays it out; only the first `COLUMNS` columns need be right |
//! | `pack_halves`, `f32_to_f16`, `f16_to_f32`, `fma_halves`, `mul_halves`, `splat_half` | f16, in pairs; conversions saturate |
//! | `pick_bytes` | four of two words' eight bytes, in one instruction |
//! | `fma`, `exp2`, `rsqrt`, `reciprocal`, `round`, `sin_cos` | fast f32 arithmetic; `sin_cos` takes −π to π |

#[cfg(all(on_gpu, not(gpu = "sm_90")))]
mod amd;
#[cfg(on_gpu)]
mod common;
#[cfg(not(on_gpu))]
mod emulated;
#[cfg(not(on_gpu))]
pub mod emulator;
#[cfg(gpu = "sm_90")]
pub mod hopper;
#[cfg(gpu = "sm_90")]
mod nvidia;

#[cfg(all(on_gpu, not(gpu = "sm_90")))]
pub use amd::*;
#[cfg(on_gpu)]
pub use common::*;
#[cfg(not(on_gpu))]
pub use emulated::*;
#[cfg(gpu = "sm_90")]
pub use nvidia::*;

pub fn f32_to_f16(value: f32) -> u16 {
    pack_halves(value, 0.0) as u16
}

pub fn sigmoid(value: f32) -> f32 {
    reciprocal(1.0 + exp2(-value * core::f32::consts::LOG2_E))
}
