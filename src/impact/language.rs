//! Which reader a file gets.

use bstr::ByteSlice;

use super::c::{self, Annotations};
use super::symbol::Outline;
use super::{cmake, rust};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    C,
    /// Headers too: its grammar reads C declarations.
    Cpp,
    Rust,
    CMake,
}

impl Language {
    pub fn of(path: &str) -> Option<Self> {
        let name = path.rsplit('/').next()?.to_ascii_lowercase();
        let name = name.strip_suffix(".in").unwrap_or(&name);
        Some(match name.rsplit_once('.')?.1 {
            "c" => Self::C,
            "h" | "hh" | "hpp" | "hxx" | "cc" | "cpp" | "cxx" | "inl" | "cu" | "cuh" | "hip" => {
                Self::Cpp
            }
            "rs" => Self::Rust,
            "cmake" => Self::CMake,
            _ if name == "cmakelists.txt" => Self::CMake,
            _ => return None,
        })
    }

    pub fn is_c_family(self) -> bool {
        matches!(self, Self::C | Self::Cpp)
    }

    /// Of a file's old and new version. They may leave out what is the same in both.
    pub fn outlines(self, versions: [&[u8]; 2], annotations: &Annotations) -> [Outline; 2] {
        let texts = versions.map(|bytes| match bytes.to_str_lossy() {
            text if text.contains('\r') => text.replace("\r\n", "\n").into(),
            text => text,
        });
        let texts = texts
            .each_ref()
            .map(|text| text.trim_start_matches('\u{feff}'));
        match self {
            Self::C => c::outlines(texts, &tree_sitter_c::LANGUAGE.into(), annotations),
            Self::Cpp => c::outlines(texts, &tree_sitter_cpp::LANGUAGE.into(), annotations),
            Self::Rust => texts.map(rust::outline),
            Self::CMake => texts.map(cmake::outline),
        }
    }
}

/// Whether a file's macros are there for other files to use.
pub fn is_header(path: &[u8]) -> bool {
    [".h", ".hh", ".hpp", ".hxx", ".cuh"]
        .iter()
        .any(|end| path.ends_with(end.as_bytes()))
}
