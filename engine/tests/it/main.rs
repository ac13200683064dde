//! All integration tests, as one binary.

mod checkpoints;
mod cli;
mod common;
mod damage;
mod drafts;
mod gpu;
mod indexer;
mod ops;
mod oracles;
mod scheduling;
mod scripted;
mod serve;
mod shapes;
