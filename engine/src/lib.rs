//! A small LLM inference engine for GGUF models, on CPUs and on NVIDIA and AMD GPUs.

pub mod device;
mod error;
pub mod gguf;
pub mod model;
pub mod optest;
pub mod switches;

pub use error::{Error, Result};
pub use lf_kernels::format::Format;
