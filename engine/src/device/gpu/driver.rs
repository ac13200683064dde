//! The few calls of CUDA's and HIP's drivers that the engine makes, loaded at run time.
//!
//! HIP mirrors CUDA's driver interface, so one table serves both. Device addresses are passed as 64-bit integers,
//! which is what CUDA declares and how HIP's pointers travel.

use std::ffi::{CStr, OsStr, c_char, c_int, c_uint, c_void};

use lf_kernels::Layout;
use libloading::Library;

use crate::{Error, Result};

pub type Status = c_int;
/// A context, stream, module, function or graph.
pub type Handle = *mut c_void;

pub const OUT_OF_MEMORY: Status = 2;
pub const STREAM_NON_BLOCKING: c_uint = 1;
pub const CAPTURE_THREAD_LOCAL: c_int = 1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Vendor {
    Nvidia,
    Amd,
}

impl Vendor {
    pub fn of(layout: Layout) -> Self {
        if layout == Layout::Nvidia { Self::Nvidia } else { Self::Amd }
    }

    pub fn libraries(self) -> &'static [&'static str] {
        match (self, cfg!(windows)) {
            (Self::Nvidia, false) => &["libcuda.so.1"],
            (Self::Nvidia, true) => &["nvcuda.dll"],
            (Self::Amd, false) => &["libamdhip64.so.7", "libamdhip64.so.6", "/opt/rocm/lib/libamdhip64.so"],
            (Self::Amd, true) => &["amdhip64_7.dll", "amdhip64_6.dll"],
        }
    }

    /// The device attribute that counts multiprocessors.
    pub fn multiprocessor_count(self) -> c_int {
        match self {
            Self::Nvidia => 16,
            Self::Amd => 63,
        }
    }
}

/// CUDA's own constants and types.
pub mod cuda {
    use super::{Handle, c_int, c_uint};

    pub const CAPABILITY_MAJOR: c_int = 75;
    pub const CAPABILITY_MINOR: c_int = 76;
    pub const MAX_DYNAMIC_SHARED_BYTES: c_int = 8;
    /// These two are attributes of a launch. The first needs a driver for CUDA 12.5.
    pub const PREFERRED_SHARED_PERCENT: c_int = 14;
    pub const PROGRAMMATIC_STREAM_SERIALIZATION: c_int = 6;

    /// `CUlaunchAttribute`.
    #[repr(C)]
    pub struct LaunchAttribute {
        id: c_int,
        value: [u64; 8],
    }

    impl LaunchAttribute {
        pub fn new(id: c_int, value: u64) -> Self {
            Self { id, value: [value, 0, 0, 0, 0, 0, 0, 0] }
        }
    }

    /// `CUlaunchConfig`.
    #[repr(C)]
    pub struct LaunchConfig {
        pub grid: [c_uint; 3],
        pub block: [c_uint; 3],
        pub shared_bytes: c_uint,
        pub stream: Handle,
        pub attributes: *const LaunchAttribute,
        pub attribute_count: c_uint,
    }
}

/// Declares each call with its CUDA and HIP symbols. An empty symbol means that the vendor's path never makes the call.
macro_rules! calls {
    ($($name:ident = $cuda:literal | $hip:literal ($($arg:ident: $type:ty),*);)*) => {
        pub struct Driver {
            pub vendor: Vendor,
            $($name: Option<unsafe extern "system" fn($($type),*) -> Status>,)*
        }

        impl Driver {
            fn resolve(vendor: Vendor, library: &Library) -> Result<Self, libloading::Error> {
                Ok(Self {
                    vendor,
                    $($name: match if vendor == Vendor::Nvidia { $cuda } else { $hip } {
                        "" => None,
                        // SAFETY: the signatures are those of the vendors' headers.
                        symbol => Some(*unsafe { library.get(symbol.as_bytes()) }?),
                    },)*
                })
            }

            $(
                #[allow(clippy::too_many_arguments, dead_code)]
                pub unsafe fn $name(&self, $($arg: $type),*) -> Result<(), Failure> {
                    let call = self.$name.expect("a call of the other vendor");
                    match unsafe { call($($arg),*) } {
                        0 => Ok(()),
                        status => Err(self.failure(if self.vendor == Vendor::Nvidia { $cuda } else { $hip }, status)),
                    }
                }
            )*
        }
    };
}

calls! {
    describe = "cuGetErrorString" | "hipDrvGetErrorString" (status: Status, text: *mut *const c_char);
    init = "cuInit" | "hipInit" (flags: c_uint);
    device_count = "cuDeviceGetCount" | "hipGetDeviceCount" (count: *mut c_int);
    device = "cuDeviceGet" | "hipDeviceGet" (device: *mut c_int, ordinal: c_int);
    device_name = "cuDeviceGetName" | "hipDeviceGetName" (name: *mut c_char, room: c_int, device: c_int);
    device_attribute = "cuDeviceGetAttribute" | "hipDeviceGetAttribute" (value: *mut c_int, attribute: c_int, device: c_int);
    retain_context = "cuDevicePrimaryCtxRetain" | "" (context: *mut Handle, device: c_int);
    set_context = "cuCtxSetCurrent" | "" (context: Handle);
    set_device = "" | "hipSetDevice" (device: c_int);
    memory_info = "cuMemGetInfo_v2" | "hipMemGetInfo" (free: *mut usize, total: *mut usize);
    allocate = "" | "hipMalloc" (address: *mut u64, bytes: usize);
    free = "" | "hipFree" (address: u64);
    allocate_pooled = "cuMemAllocAsync" | "" (address: *mut u64, bytes: usize, stream: Handle);
    free_pooled = "cuMemFreeAsync" | "" (address: u64, stream: Handle);
    allocate_pinned = "cuMemHostAlloc" | "hipHostMalloc" (pointer: *mut *mut f32, bytes: usize, flags: c_uint);
    free_pinned = "cuMemFreeHost" | "hipHostFree" (pointer: *mut f32);
    fill = "cuMemsetD8Async" | "hipMemsetD8Async" (address: u64, byte: u8, bytes: usize, stream: Handle);
    upload = "cuMemcpyHtoDAsync_v2" | "hipMemcpyHtoDAsync" (to: u64, from: *const u8, bytes: usize, stream: Handle);
    download = "cuMemcpyDtoHAsync_v2" | "hipMemcpyDtoHAsync" (to: *mut f32, from: u64, bytes: usize, stream: Handle);
    create_stream = "cuStreamCreate" | "hipStreamCreateWithFlags" (stream: *mut Handle, flags: c_uint);
    destroy_stream = "cuStreamDestroy_v2" | "hipStreamDestroy" (stream: Handle);
    synchronize = "cuStreamSynchronize" | "hipStreamSynchronize" (stream: Handle);
    load_module = "cuModuleLoadData" | "hipModuleLoadData" (module: *mut Handle, image: *const u8);
    unload_module = "cuModuleUnload" | "hipModuleUnload" (module: Handle);
    function = "cuModuleGetFunction" | "hipModuleGetFunction" (function: *mut Handle, module: Handle, name: *const c_char);
    set_function_attribute = "cuFuncSetAttribute" | "" (function: Handle, attribute: c_int, value: c_int);
    launch_configured = "cuLaunchKernelEx" | "" (
        config: *const cuda::LaunchConfig, function: Handle, parameters: *const *const u8, extra: Handle
    );
    launch = "" | "hipModuleLaunchKernel" (
        function: Handle, x: c_uint, y: c_uint, z: c_uint, threads_x: c_uint, threads_y: c_uint, threads_z: c_uint,
        shared_bytes: c_uint, stream: Handle, parameters: *const *const u8, extra: Handle
    );
    begin_capture = "cuStreamBeginCapture_v2" | "hipStreamBeginCapture" (stream: Handle, mode: c_int);
    end_capture = "cuStreamEndCapture" | "hipStreamEndCapture" (stream: Handle, graph: *mut Handle);
    instantiate = "cuGraphInstantiateWithFlags" | "hipGraphInstantiateWithFlags" (executable: *mut Handle, graph: Handle, flags: u64);
    destroy_graph = "cuGraphDestroy" | "hipGraphDestroy" (graph: Handle);
    replay = "cuGraphLaunch" | "hipGraphLaunch" (executable: Handle, stream: Handle);
    destroy_executable = "cuGraphExecDestroy" | "hipGraphExecDestroy" (executable: Handle);
}

/// A call that did not succeed.
pub struct Failure {
    pub status: Status,
    message: String,
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Device(failure.message)
    }
}

impl Driver {
    pub fn load(vendor: Vendor, libraries: &[impl AsRef<OsStr>]) -> Result<Self> {
        // SAFETY: a driver's initializers are safe to run.
        let library =
            libraries.iter().find_map(|name| unsafe { Library::new(name.as_ref()) }.ok()).ok_or_else(|| {
                let names: Vec<_> = libraries.iter().map(|name| name.as_ref().to_string_lossy()).collect();
                Error::Device(format!("the driver library ({}) cannot be loaded", names.join(" or ")))
            })?;
        // Drivers start threads, and do not survive being unloaded.
        let library = std::mem::ManuallyDrop::new(library);
        Self::resolve(vendor, &library).map_err(|error| {
            let cause = std::error::Error::source(&error).unwrap_or(&error);
            Error::Device(format!("the driver is too old: {cause}"))
        })
    }

    fn failure(&self, symbol: &str, status: Status) -> Failure {
        let mut text = std::ptr::null();
        // SAFETY: on success `text` is a static string. An unknown status fails here too, and must not be described again.
        let known = self.describe.is_some_and(|describe| unsafe { describe(status, &mut text) } == 0);
        let text = if known { unsafe { CStr::from_ptr(text) }.to_string_lossy() } else { "unknown error".into() };
        Failure { status, message: format!("{symbol} failed: {text} ({status})") }
    }
}
