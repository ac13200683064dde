//! A file of a tree: its mode and its bytes.

use super::Blob;
use crate::Result;
use crate::digest::ObjectId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mode {
    Regular,
    Executable,
    Symlink,
}

impl Mode {
    /// Reads a Unix or git mode. `None` for anything but files and symbolic links.
    pub fn from_bits(bits: u32) -> Option<Self> {
        match bits & 0o170_000 {
            0o120_000 => Some(Self::Symlink),
            0o100_000 if bits & 0o100 != 0 => Some(Self::Executable),
            0o100_000 => Some(Self::Regular),
            _ => None,
        }
    }

    pub fn bits(self) -> u32 {
        match self {
            Self::Regular => 0o100_644,
            Self::Executable => 0o100_755,
            Self::Symlink => 0o120_000,
        }
    }

    /// The mode as git writes it.
    pub fn octal(self) -> &'static str {
        match self {
            Self::Regular => "100644",
            Self::Executable => "100755",
            Self::Symlink => "120000",
        }
    }
}

/// A file, or a symbolic link whose bytes are its target.
#[derive(Clone, Debug)]
pub struct File {
    pub mode: Mode,
    pub blob: Blob,
}

/// All that tells one file from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId {
    pub mode: Mode,
    pub blob: ObjectId,
}

impl File {
    pub fn new(mode: Mode, bytes: impl Into<Vec<u8>>) -> Self {
        Self {
            mode,
            blob: Blob::new(bytes.into()),
        }
    }

    pub fn id(&self) -> Result<FileId> {
        Ok(FileId {
            mode: self.mode,
            blob: self.blob.id()?,
        })
    }

    pub fn same_as(&self, other: &Self) -> Result<bool> {
        Ok(self.mode == other.mode && self.blob.same_as(&other.blob)?)
    }
}

/// The id of a file that may be absent.
pub fn id_of(file: Option<&File>) -> Result<Option<FileId>> {
    file.map(File::id).transpose()
}
