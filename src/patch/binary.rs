//! Git's binary payloads.

use std::io::{Read, Write};

use bstr::ByteSlice;
use flate2::Compression;
use flate2::bufread::ZlibDecoder;
use flate2::write::ZlibEncoder;

use crate::{Error, Result};

const DIGITS: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
/// A line starts with its length, from `A` for 1 to `z` for 52.
const LENGTHS: &[u8] = DIGITS.split_at(10).1.split_at(52).0;
/// A few bytes of payload can stand for any amount of memory.
const MAX_BYTES: usize = 1 << 30;

/// Applies the payload in `section`, the text of one file's diff, to `old`.
pub fn apply(section: &[u8], old: &[u8]) -> Result<Vec<u8>> {
    let mut lines = section
        .lines()
        .skip_while(|line| !line.starts_with(b"GIT binary patch"))
        .skip(1);
    let (kind, size) = lines
        .next()
        .and_then(|line| line.split_once_str(" "))
        .ok_or_else(damaged)?;
    let size = allowed(size.trim_ascii().to_str_lossy().parse().ok())?;
    let (mut deflated, mut data) = (Vec::new(), Vec::new());
    for line in lines.take_while(|line| !line.is_empty()) {
        decode_line(line, &mut deflated).ok_or_else(damaged)?;
    }
    let inflated = ZlibDecoder::new(&deflated[..])
        .take(size as u64 + 1)
        .read_to_end(&mut data);
    match kind {
        _ if inflated.ok() != Some(size) => Err(damaged()),
        b"literal" => Ok(data),
        _ => apply_delta(&data, old),
    }
}

fn damaged() -> Error {
    Error::patch("the binary payload is damaged or truncated")
}

fn allowed(size: Option<usize>) -> Result<usize> {
    match size.ok_or_else(damaged)? {
        size @ ..=MAX_BYTES => Ok(size),
        size => Err(Error::patch(format!(
            "the binary payload claims {size} bytes, and the limit is {} GiB",
            MAX_BYTES >> 30
        ))),
    }
}

fn decode_line(line: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (mark, digits) = line.split_first()?;
    let length = 1 + LENGTHS.find_byte(*mark)?;
    if digits.len() != length.div_ceil(4) * 5 {
        return None;
    }
    let end = out.len() + length;
    for group in digits.chunks(5) {
        let add = |value: u32, digit: &u8| {
            value
                .checked_mul(85)?
                .checked_add(DIGITS.find_byte(*digit)? as u32)
        };
        out.extend(group.iter().try_fold(0, add)?.to_be_bytes());
    }
    out.truncate(end);
    Some(())
}

/// A delta is the two files' sizes, and then the pieces of the new one.
fn apply_delta<'a>(mut delta: &'a [u8], old: &'a [u8]) -> Result<Vec<u8>> {
    if take_size(&mut delta) != Some(old.len()) {
        return Err(damaged());
    }
    let (size, mut new) = (allowed(take_size(&mut delta))?, Vec::new());
    while !delta.is_empty() {
        let piece = take_piece(&mut delta, old).filter(|piece| new.len() + piece.len() <= size);
        new.extend_from_slice(piece.ok_or_else(damaged)?);
    }
    (new.len() == size).then_some(new).ok_or_else(damaged)
}

/// Seven bits a byte, lowest first; the eighth says that more follow.
fn take_size(delta: &mut &[u8]) -> Option<usize> {
    let bytes = delta.split_off(..=delta.iter().position(|byte| byte & 0x80 == 0)?)?;
    bytes.iter().try_rfold(0_usize, |size, byte| {
        Some(size.checked_mul(0x80)? | usize::from(byte & 0x7f))
    })
}

/// Up to 127 bytes that follow, or a stretch of `old`. For that, the first byte's low bits say
/// which bytes of its offset (four) and length (three) are not zero, and so follow.
fn take_piece<'a>(delta: &mut &'a [u8], old: &'a [u8]) -> Option<&'a [u8]> {
    let code = *delta.split_off_first()?;
    if code & 0x80 == 0 {
        return delta.split_off(..usize::from(code)).filter(|_| code != 0);
    }
    let mut fields = [0; 8];
    for bit in (0..7).filter(|bit| code >> bit & 1 == 1) {
        fields[bit] = *delta.split_off_first()?;
    }
    let [offset, length] =
        [0, 1].map(|field| u32::from_le_bytes(fields.as_chunks().0[field]) as usize);
    old.get(offset..)?
        .get(..if length == 0 { 0x10000 } else { length })
}

/// Writes `bytes` as a `literal` block: deflated, in lines of base 85.
pub fn write_literal(out: &mut Vec<u8>, bytes: &[u8]) -> Result<()> {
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
