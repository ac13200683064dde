//! Printing that never panics. A failure of standard output is an error; one of standard error must not cost the answer.

use std::fmt::Display;
use std::io::{Write, stderr, stdout};

use crate::{Error, Result};

/// Writes to standard output at once.
pub fn output(text: impl Display) -> Result<()> {
    write!(stdout(), "{text}").and_then(|()| stdout().flush()).map_err(Error::Output)
}

/// Writes to standard error, if it can.
pub fn aside(text: impl Display) {
    write!(stderr(), "{text}").ok();
}

/// [`output`] of a line.
#[macro_export]
macro_rules! say {
    ($($format:tt)+) => { $crate::streams::output(format_args!("{}\n", format_args!($($format)+))) };
}

/// [`aside`] of a line.
#[macro_export]
macro_rules! note {
    ($($format:tt)+) => { $crate::streams::aside(format_args!("{}\n", format_args!($($format)+))) };
}
