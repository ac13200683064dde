//! A small LLM inference engine for GGUF models, on CPUs and on NVIDIA and AMD GPUs.

// These panic when the stream fails, so `streams` has others.
#![warn(clippy::print_stdout, clippy::print_stderr)]

mod bytes;
pub mod device;
pub mod draft;
mod error;
pub mod gguf;
pub mod model;
pub mod optest;
pub mod perplexity;
pub mod sampling;
pub mod scheduler;
pub mod serve;
pub mod streams;
pub mod switches;
pub mod text;

pub use error::{Error, Result};
pub use lf_kernels::format::Format;
