//! Run-time switches.
