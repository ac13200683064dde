//! Tests of the commands about switches and upstream impact.
