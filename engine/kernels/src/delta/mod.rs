//! Gated DeltaNet. [`stepwise`] can do the whole op. In a long span, [`chunked`] first does all but the last rows.

mod board;
pub mod chunked;
mod head;
mod intake;
mod share;
mod snapshots;
pub mod stepwise;

pub use head::{DeltaArgs, Rings};
