//! What an upstream change means for a set.
