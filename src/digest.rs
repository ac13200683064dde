//! SHA-256 digests and git object ids.

use std::fmt;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::Digest as _;

use crate::{Error, Result};

/// A hash of `N` bytes, written as hexadecimal.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest<const N: usize>(pub [u8; N]);

pub type Sha256 = Digest<32>;
/// The id that git gives an object.
pub type ObjectId = Digest<20>;
pub type TreeId = ObjectId;

impl Sha256 {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(sha2::Sha256::digest(bytes).into())
    }

    pub fn of_file(path: &Path) -> Result<Self> {
        Ok(Self::of_copy(fs_err::File::open(path)?, io::sink())?)
    }

    /// Copies `source` to `sink`, and returns the digest of what passed.
    pub fn of_copy(source: impl Read, mut sink: impl Write) -> io::Result<Self> {
        let mut source = BufReader::with_capacity(1 << 16, source);
        let mut hasher = sha2::Sha256::new();
        loop {
            let chunk = source.fill_buf()?;
            if chunk.is_empty() {
                return Ok(Self(hasher.finalize().into()));
            }
            hasher.update(chunk);
            sink.write_all(chunk)?;
            let length = chunk.len();
            source.consume(length);
        }
    }
}

impl ObjectId {
    pub fn of_blob(bytes: &[u8]) -> Self {
        Self::of_object("blob", bytes)
    }

    /// The id of the `size` bytes that `source` yields.
    pub fn of_blob_stream(mut source: impl Read, size: u64) -> io::Result<Self> {
        const CHUNK: u64 = 1 << 16;
        let mut hasher = sha1::Sha1::new().chain_update(format!("blob {size}\0"));
        let mut buffer = vec![0; size.min(CHUNK) as usize];
        for start in (0..size).step_by(CHUNK as usize) {
            let chunk = &mut buffer[..(size - start).min(CHUNK) as usize];
            source.read_exact(chunk)?;
            hasher.update(chunk);
        }
        Ok(Self(hasher.finalize().into()))
    }

    pub fn of_object(kind: &str, bytes: &[u8]) -> Self {
        let header = format!("{kind} {}\0", bytes.len());
        Self(
            sha1::Sha1::new()
                .chain_update(header)
                .chain_update(bytes)
                .finalize()
                .into(),
        )
    }
}

impl<const N: usize> Digest<N> {
    /// The first 12 digits, for messages and folder names.
    pub fn short(&self) -> String {
        hex::encode(&self.0[..6])
    }
}

impl<const N: usize> fmt::Display for Digest<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

impl<const N: usize> fmt::Debug for Digest<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<const N: usize> FromStr for Digest<N> {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut bytes = [0; N];
        hex::decode_to_slice(text, &mut bytes)
            .map_err(|_| Error::invalid(format!("`{text}` is not {} hexadecimal digits", 2 * N)))?;
        Ok(Self(bytes))
    }
}

impl<const N: usize> Serialize for Digest<N> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de, const N: usize> Deserialize<'de> for Digest<N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(serde::de::Error::custom)
    }
}
