//! [`staged`](super::staged) for a few dozen rows of a long sequence, which are too few to keep Hopper busy.
//!
//! A block has 64 queries, and its x, y and z mean what they do in a split launch of [`direct`](super::direct). A tile of
//! the cache is decoded once for all of them.

use super::job::AttendArgs;
use super::staged::attend;

pub const WARPS: usize = 4;

kernel_for_caches! {
    128 x 2 = attend;
    64: [DEEP_64_F16_F16, DEEP_64_F16_Q8, DEEP_64_Q8_F16, DEEP_64_Q8_Q8] <1, 4, 2>;
    128: [DEEP_128_F16_F16, DEEP_128_F16_Q8, DEEP_128_Q8_F16, DEEP_128_Q8_Q8] <2, 8, 4>;
}
