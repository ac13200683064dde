//! The machine that a binary is for.

use std::env::consts;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::manifest::Os;

/// A target triple, spelled as rustc spells it.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String")]
pub struct Platform(String);

impl Platform {
    pub fn host() -> Self {
        let system = match consts::OS {
            "windows" => "pc-windows-msvc",
            "macos" => "apple-darwin",
            _ => "unknown-linux-gnu",
        };
        Self(format!("{}-{system}", consts::ARCH))
    }

    pub fn arch(&self) -> &str {
        self.0.split('-').next().unwrap_or_default()
    }

    pub fn os(&self) -> Os {
        os_of(&self.0).expect("checked when the triple was read")
    }

    /// Whether this machine runs the platform's binaries without an emulator.
    pub fn is_native(&self) -> bool {
        self.arch() == consts::ARCH && self.os() == Self::host().os()
    }

    /// What conda-forge's GNU tools for this platform start with, as in `PREFIX-gcc`.
    pub fn gnu_prefix(&self) -> String {
        match self.os() {
            Os::Windows => format!("{}-w64-mingw32", self.arch()),
            Os::Linux => format!("{}-conda-linux-gnu", self.arch()),
            Os::Macos => self.0.clone(),
        }
    }
}

fn os_of(triple: &str) -> Option<Os> {
    triple.split('-').skip(1).find_map(|part| match part {
        "linux" => Some(Os::Linux),
        "windows" => Some(Os::Windows),
        "darwin" => Some(Os::Macos),
        _ => None,
    })
}

impl TryFrom<String> for Platform {
    type Error = String;

    fn try_from(triple: String) -> Result<Self, String> {
        match os_of(&triple) {
            Some(_) => Ok(Self(triple)),
            None => Err(format!(
                "`{triple}` is not a Linux, Windows or macOS triple, such as aarch64-unknown-linux-gnu"
            )),
        }
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
