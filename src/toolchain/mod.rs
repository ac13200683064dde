//! Pinned toolchains.

/// The lock's `toolchain` section.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Pins {}

impl Pins {
    pub fn is_empty(&self) -> bool {
        true
    }
}

/// The pins that `lock` records for the set at `root`: `old`, completed for the recipes as they
/// are now, or solved afresh with `update`.
pub fn refresh(
    _root: &std::path::Path,
    old: &Pins,
    _update: bool,
    _context: &crate::Context,
) -> crate::Result<Pins> {
    Ok(old.clone())
}
