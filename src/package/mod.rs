//! Release archives.
