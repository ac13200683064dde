//! All integration tests, as one binary.

mod cli;
mod common;
mod damage;
mod ops;
mod oracles;
mod scheduling;
mod serve;
