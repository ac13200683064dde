//! All integration tests, as one binary.

mod cli;
mod common;
mod damage;
mod gpu;
mod ops;
mod oracles;
mod scheduling;
mod serve;
mod shapes;
