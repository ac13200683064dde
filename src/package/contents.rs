//! An archive's files, and packing them so that nothing of the machine shows: not its clock,
//! users, umask or order of listing.

use std::collections::BTreeMap;
use std::io::{Cursor, Write};
use std::path::Path;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use zip::write::SimpleFileOptions;

use crate::Result;

/// Files under this folder are executable.
pub(super) const BIN: &str = "bin/";

#[derive(Default)]
pub(super) struct Contents(BTreeMap<String, Vec<u8>>);

#[derive(Clone, Copy)]
pub(super) enum Format {
    TarGz,
    Zip,
}

impl Format {
    pub fn extension(self) -> &'static str {
        match self {
            Self::TarGz => "tar.gz",
            Self::Zip => "zip",
        }
    }

    /// Unpacks an archive that [`Contents::pack`] made.
    pub fn unpack(self, archive: &[u8], folder: &Path) -> Result<()> {
        match self {
            Self::TarGz => Ok(tar::Archive::new(GzDecoder::new(archive)).unpack(folder)?),
            Self::Zip => Ok(zip::ZipArchive::new(Cursor::new(archive))?.extract(folder)?),
        }
    }
}

impl Contents {
    pub fn add(&mut self, path: impl Into<String>, bytes: impl Into<Vec<u8>>) {
        self.0.insert(path.into(), bytes.into());
    }

    /// Sorted by path.
    pub fn files(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.0
            .iter()
            .map(|(path, bytes)| (path.as_str(), bytes.as_slice()))
    }

    /// Packs the files under the folder `top`. A tar's times are `epoch`, and a zip's are its
    /// format's earliest.
    pub fn pack(&self, format: Format, top: &str, epoch: u64) -> Result<Vec<u8>> {
        let entries = self.files().map(|(path, bytes)| {
            (
                format!("{top}/{path}"),
                if path.starts_with(BIN) { 0o755 } else { 0o644 },
                bytes,
            )
        });
        match format {
            Format::TarGz => {
                let mut archive =
                    tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
                for (path, mode, bytes) in entries {
                    let mut header = tar::Header::new_gnu();
                    header.set_entry_type(tar::EntryType::Regular);
                    header.set_size(bytes.len() as u64);
                    header.set_mode(mode);
                    header.set_mtime(epoch);
                    header.set_uid(0);
                    header.set_gid(0);
                    archive.append_data(&mut header, path, bytes)?;
                }
                Ok(archive.into_inner()?.finish()?)
            }
            Format::Zip => {
                let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
                for (path, mode, bytes) in entries {
                    archive.start_file(
                        path,
                        SimpleFileOptions::DEFAULT
                            .compression_method(zip::CompressionMethod::Deflated)
                            .unix_permissions(mode),
                    )?;
                    archive.write_all(bytes)?;
                }
                Ok(archive.finish()?.into_inner())
            }
        }
    }
}
