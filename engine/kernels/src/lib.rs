//! The GPU kernels and the block formats that they share with the CPU.

pub mod format;
