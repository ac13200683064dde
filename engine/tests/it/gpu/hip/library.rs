//! Builds `library.c`, and controls it.

use std::env;
use std::ffi::{CStr, CString, c_char, c_long, c_uint};
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use lf_engine::Result;
use lf_engine::device::Device;
use lf_engine::device::gpu::Image;
use libloading::Library;

use crate::gpu::compiled::{run, scratch};

/// The folder that holds `hip/hip_runtime_api.h`. If it is set, the library is compiled against those headers.
const HEADERS: &str = "HIP_INCLUDE_DIR";

static BUILT: LazyLock<PathBuf> = LazyLock::new(|| compile("hip.so", &[]));

pub fn compile(name: &str, flags: &[&str]) -> PathBuf {
    let mut cc = Command::new(env::var_os("CC").unwrap_or("cc".into()));
    cc.args(["-std=c11", "-shared", "-fPIC", "-O1", "-Wall", "-Wextra", "-Werror"]).args(flags);
    if let Some(folder) = env::var_os(HEADERS) {
        cc.args(["-DREAL_HEADERS", "-D__HIP_PLATFORM_AMD__", "-isystem"]).arg(folder);
    }
    run(cc.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/gpu/hip/library.c")).arg("-o").arg(scratch(name)));
    scratch(name)
}

/// The number that a code object's header has for a target, from LLVM's "User Guide for AMDGPU Backend".
fn machine(target: &str) -> c_uint {
    match target {
        "gfx1100" => 0x41,
        "gfx1151" => 0x4a,
        "gfx1201" => 0x4e,
        _ => panic!("the number of {target} is not known"),
    }
}

/// A machine with its own copy of the library, and so its own state.
pub struct Hip {
    path: PathBuf,
    library: Library,
}

impl Hip {
    /// Each GPU is a target and its bytes of memory. It is named "Radeon" and its target.
    pub fn with(gpus: &[(&str, usize)]) -> Self {
        static COPIES: AtomicUsize = AtomicUsize::new(0);
        let path = scratch(&format!("hip-{}.so", COPIES.fetch_add(1, Ordering::Relaxed)));
        std::fs::copy(&*BUILT, &path).unwrap();
        // SAFETY: the library has no initializers.
        let hip = Self { library: unsafe { Library::new(&path) }.unwrap(), path };
        for &(target, memory) in gpus {
            let name = CString::new(format!("Radeon {target}")).unwrap();
            // SAFETY: as `library.c` defines it.
            let add = unsafe { hip.function::<extern "C" fn(*const c_char, c_uint, usize)>("test_add_gpu") };
            add(name.as_ptr(), machine(target), memory);
        }
        hip
    }

    /// # Safety
    /// `F` must be the function's type in `library.c`.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> F {
        *unsafe { self.library.get(name) }.unwrap()
    }

    fn text(&self, name: &str) -> Option<String> {
        // SAFETY: callers name functions that return null or a static string.
        unsafe {
            let text = self.function::<extern "C" fn() -> *const c_char>(name)();
            (!text.is_null()).then(|| CStr::from_ptr(text).to_str().unwrap().to_owned())
        }
    }

    pub fn open(&self, image: &Image) -> Result<Box<dyn Device>> {
        image.open(&[&self.path])
    }

    /// Makes one call fail, after so many more have succeeded. With -1, none does.
    pub fn fail_after(&self, calls: c_long) {
        // SAFETY: as `library.c` defines it.
        unsafe { self.function::<extern "C" fn(c_long)>("test_fail_after")(calls) }
    }

    pub fn failed_call(&self) -> Option<String> {
        self.text("test_failed_call")
    }

    /// Kernels that were launched one by one, and in graphs.
    pub fn kernels_run(&self) -> [usize; 2] {
        // SAFETY: as `library.c` defines them.
        ["test_launched", "test_replayed"].map(|name| unsafe { self.function::<extern "C" fn() -> usize>(name)() })
    }

    pub fn misuse(&self) -> Option<String> {
        self.text("test_misuse")
    }

    pub fn leak(&self) -> Option<String> {
        self.text("test_leak")
    }

    #[track_caller]
    pub fn assert_clean(&self) {
        assert_eq!(self.misuse(), None, "the engine misused HIP");
        assert_eq!(self.leak(), None, "the engine leaked");
    }
}

impl Drop for Hip {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}
