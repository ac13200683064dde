//! Gated DeltaNet. [`stepwise`] does the whole op, a row at a time.

mod head;
pub mod stepwise;

pub use head::{DeltaArgs, Rings};
