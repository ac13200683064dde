//! All integration tests, as one binary.

mod ops;
