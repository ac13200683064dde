//! Git's binary payloads.

use std::io::Write;

use bstr::ByteSlice;
use diffy::patch_set::{ParseOptions, PatchSet};
use flate2::Compression;
use flate2::write::ZlibEncoder;

use crate::{Error, Result, ResultExt};

/// Applies the payload in `section`, the text of one file's diff, to `old`.
pub fn apply(section: &[u8], old: &[u8]) -> Result<Vec<u8>> {
    let damaged = || "the binary payload is damaged or truncated";
    let payload = &section[section.find("\nGIT binary patch").unwrap_or(0)..];
    let text = [b"diff --git a/f b/f\nindex 1..2", payload].concat();
    let file = PatchSet::parse_bytes(&text, ParseOptions::gitdiff())
        .next()
        .transpose()
        .context(damaged)?;
    let binary = file.as_ref().and_then(|file| file.patch().as_binary());
    binary
        .ok_or_else(|| Error::patch(damaged()))?
        .apply(old)
        .context(damaged)
}

/// Writes `bytes` as a `literal` block: deflated, in lines of base 85.
pub fn write_literal(out: &mut Vec<u8>, bytes: &[u8]) -> Result<()> {
    const DIGITS: &[u8; 85] =
        b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
    /// A line starts with its length, from `A` for 1 to `z` for 52.
    const LENGTHS: &[u8] = DIGITS.split_at(10).1.split_at(52).0;
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes)?;
    writeln!(out, "literal {}", bytes.len())?;
    for line in encoder.finish()?.chunks(LENGTHS.len()) {
        out.push(LENGTHS[line.len() - 1]);
        for group in line.chunks(4) {
            let value = u32::from_be_bytes(std::array::from_fn(|index| {
                group.get(index).copied().unwrap_or(0)
            }));
            out.extend(
                (0..5)
                    .rev()
                    .map(|place| DIGITS[(value / 85_u32.pow(place) % 85) as usize]),
            );
        }
        out.push(b'\n');
    }
    out.push(b'\n');
    Ok(())
}
