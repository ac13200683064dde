//! Comparing two outputs byte for byte.

use std::io::{BufRead, BufReader};
use std::path::Path;

use bstr::ByteSlice;

use crate::Result;

/// Where two files part, in words.
pub fn first_difference(expected: &Path, found: &Path) -> Result<Option<String>> {
    const SHOWN: usize = 30;
    let open =
        |path: &Path| fs_err::File::open(path).map(|file| BufReader::with_capacity(1 << 16, file));
    let (mut expected, mut found, mut line) = (open(expected)?, open(found)?, 1);
    loop {
        let (ours, theirs) = (expected.fill_buf()?, found.fill_buf()?);
        let shared = if ours == theirs {
            ours.len()
        } else {
            ours.iter().zip(theirs).take_while(|(a, b)| a == b).count()
        };
        if ours.is_empty() && theirs.is_empty() {
            return Ok(None);
        }
        line += memchr::memchr_iter(b'\n', &ours[..shared]).count();
        if shared == 0 || shared < ours.len().min(theirs.len()) {
            let start = ours[..shared]
                .rfind_byte(b'\n')
                .map_or(0, |end| end + 1)
                .max(shared.saturating_sub(SHOWN));
            let excerpt = |bytes: &[u8]| {
                format!(
                    "{:?}",
                    bytes[start..bytes.len().min(shared + SHOWN)]
                        .split(|&byte| byte == b'\n')
                        .next()
                        .unwrap_or_default()
                        .as_bstr()
                )
            };
            return Ok(Some(format!(
                "line {line} has {} for the base's {}",
                excerpt(theirs),
                excerpt(ours)
            )));
        }
        expected.consume(shared);
        found.consume(shared);
    }
}
