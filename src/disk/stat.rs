//! Tells that a file is unchanged without reading it.

use std::fs::Metadata;
use std::io::{self, Read};
use std::time::{SystemTime, UNIX_EPOCH};

use super::sys;

const SECOND: i64 = 1_000_000_000;

/// What a file looks like from outside. No edit leaves all of it the same, since `changed`
/// cannot be set. Times are nanoseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stat {
    pub size: u64,
    pub modified: i64,
    pub changed: i64,
    pub inode: u64,
}

impl Stat {
    pub fn of(metadata: &Metadata) -> Self {
        sys::stat(metadata)
    }

    /// Reads the whole file, in one system call as a rule.
    pub fn read(&self, file: &mut std::fs::File) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.size as usize];
        file.read_exact(&mut bytes).map(|()| bytes)
    }

    /// Whether an edit after `moment` is sure to get a later time stamp than this one.
    pub(super) fn settled_at(&self, moment: SystemTime) -> bool {
        let tick = if self.changed % SECOND == 0 {
            2 * SECOND
        } else {
            SECOND / 50
        };
        moment
            .duration_since(UNIX_EPOCH)
            .is_ok_and(|moment| self.changed.saturating_add(tick) < moment.as_nanos() as i64)
    }
}
