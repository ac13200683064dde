//! All integration tests, in one binary because linking is the slow part.

mod apply;
mod build;
mod cases;
mod chains;
mod check;
mod common;
mod damage;
mod docs;
mod edit;
mod patches;
mod rebase;
mod sources;
mod switches;
mod twins;
