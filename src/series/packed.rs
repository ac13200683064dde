//! Compressed patches, which quilt reads like any other.

use std::io::Read;

use crate::{Error, Result, ResultExt};

const MAX_BYTES: u64 = 1 << 30;

/// The name without the extension of a compressor, whether or not lfpatch can unpack that.
pub fn plain_name(name: &str) -> &str {
    let split = name.rsplit_once('.');
    let known = ["gz", "xz", "bz2", "zst", "lz", "lzma", "Z"];
    let split = split.filter(|(_, extension)| known.contains(extension));
    split.map_or(name, |(stem, _)| stem)
}

/// A file's name and bytes as they were before it was compressed, if it was.
pub fn unpack(name: &str, bytes: Vec<u8>) -> Result<(&str, Vec<u8>)> {
    let plain = plain_name(name);
    let reader: Box<dyn Read> = match &name[plain.len()..] {
        "" => return Ok((name, bytes)),
        ".gz" => Box::new(flate2::bufread::MultiGzDecoder::new(&bytes[..])),
        ".xz" => Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(&bytes[..])),
        _ => {
            return Err(
                Error::invalid(format!("{name} is compressed, and not by gzip or xz"))
                    .hint("unpack it first"),
            );
        }
    };
    let mut text = Vec::new();
    let size = reader.take(MAX_BYTES + 1).read_to_end(&mut text);
    match size.context(|| format!("cannot unpack {name}"))? as u64 {
        ..=MAX_BYTES => Ok((plain, text)),
        _ => Err(Error::invalid(format!("{name} unpacks to over 1 GiB"))),
    }
}
