//! All integration tests, in one binary because linking is the slow part.

mod build;
mod common;
mod switches;
