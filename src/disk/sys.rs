//! What differs between operating systems.

use std::fs::{File, Metadata, OpenOptions};
use std::io;
use std::path::Path;

use bstr::ByteSlice;

use crate::tree::{self, Mode};
use crate::{Result, ResultExt};

/// Creates `path` with the file's content, and returns it open unless it is a link. It gets no
/// permission that `like`, the file that it will replace, lacks, apart from being executable.
#[cfg_attr(windows, expect(unused_variables, reason = "files have no modes"))]
pub fn create(path: &Path, file: &tree::File, like: Option<u32>) -> Result<Option<File>> {
    let create = || -> Result<Option<File>> {
        if file.mode == Mode::Symlink {
            symlink(file.blob.bytes()?.to_path_lossy(), path)?;
            return Ok(None);
        }
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(
            &mut options,
            permissions_for(file.mode, like.unwrap_or(0o666)),
        );
        let mut created = options.write(true).create_new(true).open(path)?;
        file.blob.copy_to(&mut created)?;
        Ok(Some(created))
    };
    create().context(|| format!("cannot write {}", path.display()))
}

/// Exchanges two files in one step, if the system can.
///
/// This is much faster than a rename: ext4 writes a file out at once if it is renamed over another.
#[cfg(any(target_os = "linux", target_os = "macos"))]
pub fn swap(a: &Path, b: &Path) -> bool {
    use rustix::fs::{CWD, RenameFlags, renameat_with};
    renameat_with(CWD, a, CWD, b, RenameFlags::EXCHANGE).is_ok()
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
pub fn swap(_: &Path, _: &Path) -> bool {
    false
}

#[cfg(unix)]
pub use unix::*;
#[cfg(windows)]
pub use windows::*;

#[cfg(unix)]
mod unix {
    pub use std::os::unix::fs::symlink;
    use std::os::unix::fs::{MetadataExt, PermissionsExt};

    use super::{Metadata, Mode, Path, io};
    use crate::disk::Stat;

    pub fn stat(metadata: &Metadata) -> Stat {
        let nanoseconds =
            |seconds: i64, rest: i64| seconds.wrapping_mul(1_000_000_000).wrapping_add(rest);
        Stat {
            size: metadata.size(),
            modified: nanoseconds(metadata.mtime(), metadata.mtime_nsec()),
            changed: nanoseconds(metadata.ctime(), metadata.ctime_nsec()),
            inode: metadata.ino(),
        }
    }

    /// `None` for a device, socket or pipe. `recorded` matters only where files have no modes.
    pub fn mode(metadata: &Metadata, _recorded: Option<Mode>) -> Option<Mode> {
        Mode::from_bits(metadata.mode())
    }

    pub fn permissions(metadata: &Metadata) -> Option<u32> {
        metadata.is_file().then(|| metadata.mode())
    }

    pub fn permissions_for(mode: Mode, like: u32) -> u32 {
        let executable = if mode == Mode::Executable {
            (like & 0o444) >> 2
        } else {
            0
        };
        like & 0o666 | executable
    }

    pub fn set_mode(path: &Path, mode: Mode) -> io::Result<()> {
        let bits = permissions_for(mode, fs_err::metadata(path)?.mode());
        fs_err::set_permissions(path, std::fs::Permissions::from_mode(bits))
    }

    pub fn same_device(a: &Metadata, b: &Metadata) -> bool {
        a.dev() == b.dev()
    }
}

#[cfg(windows)]
mod windows {
    use std::os::windows::fs::MetadataExt;
    pub use std::os::windows::fs::symlink_file as symlink;

    use super::{Metadata, Mode, Path, io};
    use crate::disk::Stat;

    pub fn stat(metadata: &Metadata) -> Stat {
        /// 1970, in the 100 ns steps since 1601 that Windows counts.
        const EPOCH: i64 = 116_444_736_000_000_000;
        let modified = (metadata.last_write_time() as i64 - EPOCH).wrapping_mul(100);
        Stat {
            size: metadata.file_size(),
            modified,
            changed: modified,
            inode: 0,
        }
    }

    pub fn mode(metadata: &Metadata, recorded: Option<Mode>) -> Option<Mode> {
        let regular = recorded
            .filter(|mode| *mode != Mode::Symlink)
            .unwrap_or(Mode::Regular);
        Some(if metadata.is_symlink() {
            Mode::Symlink
        } else {
            regular
        })
    }

    pub fn permissions(_: &Metadata) -> Option<u32> {
        None
    }

    pub fn set_mode(_: &Path, _: Mode) -> io::Result<()> {
        Ok(())
    }

    pub fn same_device(_: &Metadata, _: &Metadata) -> bool {
        true
    }
}
