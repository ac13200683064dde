//! What can be known of the GPU back ends without a GPU.

#[cfg(any(feature = "gfx1201", feature = "gfx1151"))]
mod amd;
#[cfg(any(feature = "sm_90", feature = "gfx1201", feature = "gfx1151"))]
mod compiled;
mod emulator;
#[cfg(all(target_os = "linux", any(feature = "gfx1201", feature = "gfx1151")))]
mod hip;
#[cfg(any(feature = "sm_90", feature = "gfx1201", feature = "gfx1151"))]
mod layouts;
#[cfg(feature = "sm_90")]
mod nvidia;
