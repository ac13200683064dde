//! Gated DeltaNet. [`stepwise`] can do the whole op. In a long span, [`chunked`] first does all but the last rows.

pub mod chunked;
mod head;
pub mod stepwise;

pub use head::{DeltaArgs, Rings};
