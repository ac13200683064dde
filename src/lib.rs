//! A patch-set manager and reproducible build tool.
//!
//! Data flows one way: manifest → selection → tree in memory → disk → build → package.
//! The library never prints: it returns values and [`Error`]s, and reports long work to a
//! [`progress::Progress`].

pub mod build;
pub mod cache;
pub mod digest;
pub mod error;
pub mod files;
pub mod http;
pub mod impact;
pub mod package;
pub mod progress;
pub mod recipe;
pub mod switch;
pub mod toml_file;
pub mod toolchain;

use std::sync::Arc;

pub use error::{Category, Error, Result, ResultExt};

/// What every operation needs from its surroundings.
#[derive(Clone)]
pub struct Context {
    pub cache: cache::Cache,
    pub progress: Arc<dyn progress::Progress>,
}

impl Context {
    /// The user's cache, with no progress reports.
    pub fn from_env() -> Result<Self> {
        Ok(Self::silent(cache::Cache::from_env()?))
    }

    pub fn silent(cache: cache::Cache) -> Self {
        Self {
            cache,
            progress: Arc::new(progress::Silent),
        }
    }
}
