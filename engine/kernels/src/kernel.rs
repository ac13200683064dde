//! Declaring a kernel, so that one declaration serves the GPU's compiler and the host.

/// The most bytes that a kernel's parameter may have.
pub const PARAMETER_BYTES: usize = 256;

/// `kernel!(NAME: Args, THREADS x BLOCKS = body)` declares a kernel that calls `body(&args)` in every thread.
///
/// A block has at most `THREADS` threads, and on NVIDIA registers are rationed so that `BLOCKS` of them fit on a
/// multiprocessor. Rust has no attribute for either, so both go into the symbol, where the build script reads them.
macro_rules! kernel {
    ($(#[$doc:meta])* $name:ident: $args:ty, $threads:literal x $blocks:literal = $body:expr) => {
        #[cfg(on_gpu)]
        const _: () = {
            #[allow(improper_gpu_kernel_arg, reason = "the tests compare the compiled layout with the host's")]
            #[unsafe(export_name = concat!(stringify!($name), "__", $threads, "x", $blocks))]
            unsafe extern "gpu-kernel" fn entry(parameter: $crate::intrinsics::Parameter<$args>) {
                ($body)($crate::intrinsics::arguments::<$args>(&parameter))
            }
        };

        $(#[$doc])*
        #[cfg(not(on_gpu))]
        pub const $name: $crate::Kernel<$args> = $crate::Kernel {
            entry: $crate::Entry {
                symbol: concat!(stringify!($name), "__", $threads, "x", $blocks),
                max_threads: $threads,
                module: module_path!(),
                parameter: core::alloc::Layout::new::<$args>(),
                parameter_type: core::any::type_name::<$args>,
                emulated: |args| unsafe { ($body)(&args.cast::<$args>().read_unaligned()) },
            },
            args: core::marker::PhantomData,
        };

        #[cfg(not(on_gpu))]
        inventory::submit!($name.entry);
    };
}

/// A kernel whose one parameter is an `A`.
#[cfg(not(on_gpu))]
#[derive(Clone, Copy)]
pub struct Kernel<A> {
    pub entry: Entry,
    pub(crate) args: core::marker::PhantomData<A>,
}

/// A kernel, whatever its parameter.
#[cfg(not(on_gpu))]
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// Its name in the compiled code.
    pub symbol: &'static str,
    pub max_threads: usize,
    pub module: &'static str,
    pub parameter: core::alloc::Layout,
    pub parameter_type: fn() -> &'static str,
    pub(crate) emulated: unsafe fn(*const u8),
}

#[cfg(not(on_gpu))]
inventory::collect!(Entry);

#[cfg(not(on_gpu))]
impl Entry {
    /// Every kernel, in no order. Some are compiled for only some GPUs.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        inventory::iter::<Self>.into_iter()
    }
}
