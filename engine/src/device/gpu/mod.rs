//! The GPU back ends. One [`Device`] turns ops into launches; CUDA, HIP and the emulator only carry them out.

mod attention;
mod checkpoint;
mod delta;
mod device;
mod driver;
mod emulated;
mod hardware;
mod indexer;
mod matmul;
mod plan;
mod ptx;
mod runtime;

use std::ffi::OsStr;

pub use lf_kernels::Layout;

use self::device::Gpu;
use self::driver::Vendor;
use self::hardware::Hardware;
use super::Device;
use crate::{Error, Result};

/// The compiled kernels for one kind of GPU.
#[derive(Clone, Copy)]
pub struct Image {
    pub target: &'static str,
    pub layout: Layout,
    /// PTX for NVIDIA, a code object for AMD.
    pub code: &'static [u8],
}

macro_rules! embed {
    ($($target:literal: $layout:ident),*) => {
        /// The GPUs that this build has kernels for.
        pub const TARGETS: &[&str] = &[$(#[cfg(feature = $target)] $target),*];

        pub static IMAGES: &[Image] = &[$(
            #[cfg(feature = $target)]
            Image {
                target: $target,
                layout: Layout::$layout,
                code: include_bytes!(concat!(env!("OUT_DIR"), "/", $target, ".image")),
            }
        ),*];
    };
}
embed!("sm_90": Nvidia, "gfx1201": Rdna4, "gfx1151": Rdna3);

impl Image {
    /// Opens the first GPU that can run this image, through the first of `libraries` that loads.
    pub fn open(self, libraries: &[impl AsRef<OsStr>]) -> Result<Box<dyn Device>> {
        Gpu::boxed(Hardware::open(self, libraries)?)
    }
}

/// The first GPU that this build has kernels for.
pub fn open() -> Result<Box<dyn Device>> {
    let mut reasons = Vec::new();
    for image in IMAGES {
        match image.open(Vendor::of(image.layout).libraries()) {
            Ok(device) => return Ok(device),
            Err(error) => reasons.push(format!("no usable {} GPU: {error}", image.target)),
        }
    }
    if reasons.is_empty() {
        reasons.push("this build has no GPU kernels".to_owned());
    }
    Err(Error::Device(format!("{}. Pass --device cpu to run on the CPU", reasons.join("; "))))
}

/// A GPU of the given family, emulated on the host. It is for tests, and far slower than the CPU back end.
pub fn emulated(layout: Layout) -> Result<Box<dyn Device>> {
    Gpu::boxed(emulated::Emulator::new(layout))
}

/// The GPU that the emulator stands for.
pub fn emulated_target(layout: Layout) -> &'static str {
    match layout {
        Layout::Nvidia => "sm_90",
        Layout::Rdna4 => "gfx1201",
        Layout::Rdna3 => "gfx1151",
    }
}
