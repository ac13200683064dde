//! Attention over a key and value cache: [`prepare`] fills the cache, and [`direct`], [`staged`] or [`deep`] reads it.

/// Declares a kernel for each head size and each pair of cache formats, and `kernel` to choose among them. The body's
/// last two parameters say whether the keys and the values are quantized.
macro_rules! kernel_for_caches {
    ($threads:literal x $blocks:literal = $body:ident;
     $($size:literal: [$ff:ident, $fq:ident, $qf:ident, $qq:ident] <$($shape:literal),*>;)*) => {
        $(
            kernel!($ff: AttendArgs, $threads x $blocks = $body::<$($shape,)* false, false>);
            kernel!($fq: AttendArgs, $threads x $blocks = $body::<$($shape,)* false, true>);
            kernel!($qf: AttendArgs, $threads x $blocks = $body::<$($shape,)* true, false>);
            kernel!($qq: AttendArgs, $threads x $blocks = $body::<$($shape,)* true, true>);
        )*

        /// The kernel for a head size, if there is one.
        #[cfg(not(on_gpu))]
        pub fn kernel(head_size: usize, keys_q8: bool, values_q8: bool) -> Option<$crate::Kernel<AttendArgs>> {
            match head_size {
                $($size => Some([[$ff, $fq], [$qf, $qq]][usize::from(keys_q8)][usize::from(values_q8)]),)*
                _ => None,
            }
        }
    };
}

mod cache;
#[cfg(any(not(on_gpu), gpu = "sm_90"))]
pub mod deep;
pub mod direct;
mod job;
pub mod merge;
pub mod prepare;
mod softmax;
#[cfg(any(not(on_gpu), gpu = "sm_90"))]
pub mod staged;

pub use cache::Cache;
pub use job::AttendArgs;

/// Consecutive rows of a batch that are consecutive positions of one sequence. Blocks pick theirs by z.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(16))]
pub struct Span {
    pub first_row: u32,
    pub rows: u32,
    pub slot: u32,
    pub position: u32,
}
