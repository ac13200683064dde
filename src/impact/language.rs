//! Which reader a file gets.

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

    pub fn outline(self, bytes: &[u8], annotations: &Annotations) -> Outline {
        let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n");
        let text = text.trim_start_matches('\u{feff}');
        match self {
            Self::C => c::outline(text, &tree_sitter_c::LANGUAGE.into(), annotations),
            Self::Cpp => c::outline(text, &tree_sitter_cpp::LANGUAGE.into(), annotations),
            Self::Rust => rust::outline(text),
            Self::CMake => cmake::outline(text),
        }
    }
}
