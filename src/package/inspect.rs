//! Looking inside binaries for what would break them, or tell on their builder, elsewhere.

use goblin::elf::Elf;
use goblin::pe::PE;

use super::contents::{BIN, Contents};
use crate::build::Builder;
use crate::recipe::Recipe;
use crate::{Error, Result, ResultExt};

/// How the libraries that every installation has begin, in lower case.
const SYSTEM_LIBRARIES: &[&str] = &[
    "ld-linux",
    "libc.so",
    "libdl.so",
    "libgcc_s.so",
    "libm.so",
    "libpthread.so",
    "libresolv.so",
    "librt.so",
    "libutil.so",
    "advapi32.dll",
    "api-ms-win-",
    "bcrypt.dll",
    "bcryptprimitives.dll",
    "crypt32.dll",
    "dbghelp.dll",
    "kernel32.dll",
    "msvcrt.dll",
    "ntdll.dll",
    "ole32.dll",
    "oleaut32.dll",
    "shell32.dll",
    "ucrtbase.dll",
    "user32.dll",
    "userenv.dll",
    "ws2_32.dll",
];

/// Fails, listing every finding, if an output names the builder's folders or needs a library
/// that neither the archive nor the user's system will have.
pub(super) fn binaries(contents: &Contents, recipe: &Recipe, builder: &Builder) -> Result<()> {
    let binaries: Vec<_> = contents
        .files()
        .filter_map(|(path, bytes)| Some((path.strip_prefix(BIN)?, bytes)))
        .collect();
    let mut provided: Vec<_> = recipe
        .package
        .system_libraries
        .iter()
        .map(|name| name.to_lowercase())
        .collect();
    provided.extend(SYSTEM_LIBRARIES.iter().map(|name| name.to_string()));
    let mut findings = Vec::new();
    for (name, bytes) in &binaries {
        for folder in builder.private_folders() {
            if memchr::memmem::find(bytes, folder.as_os_str().as_encoded_bytes()).is_some() {
                findings.push(format!(
                    "{name} holds the builder's path {}",
                    folder.display()
                ));
            }
        }
        for library in libraries(bytes).context(|| format!("cannot read {name}"))? {
            let shipped = binaries
                .iter()
                .any(|(name, _)| name.eq_ignore_ascii_case(library));
            if !shipped
                && !provided
                    .iter()
                    .any(|start| library.to_lowercase().starts_with(start))
            {
                findings.push(format!(
                    "{name} needs {library}, which is not in the archive"
                ));
            }
        }
    }
    if findings.is_empty() {
        return Ok(());
    }
    Err(Error::failed("the binaries are not fit to leave this machine")
        .with_detail(findings.join("\n"))
        .hint("keep absolute paths out of the sources; link a library statically, add it to `outputs`, or name it in `system-libraries` under [package]"))
}

/// The shared libraries that an ELF or PE file loads at start. Other files load none.
fn libraries(bytes: &[u8]) -> goblin::error::Result<Vec<&str>> {
    match bytes {
        [0x7f, b'E', b'L', b'F', ..] => Ok(Elf::parse(bytes)?.libraries),
        [b'M', b'Z', ..] => Ok(PE::parse(bytes)?.libraries),
        _ => Ok(Vec::new()),
    }
}
