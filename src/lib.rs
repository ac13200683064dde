//! A patch-set manager and reproducible build tool.
//!
//! Data flows one way: manifest → selection → tree in memory → disk → build → package.
//! The library never prints: it returns values and [`Error`]s, and reports long work to a
//! [`progress::Progress`].

pub mod ab;
pub mod archive;
pub mod bisect;
pub mod build;
pub mod cache;
pub mod check;
pub mod digest;
pub mod disk;
pub mod docs;
pub mod edit;
pub mod error;
pub mod files;
pub mod gate;
pub mod git;
pub mod http;
pub mod impact;
pub mod import;
pub mod increment;
pub mod lock;
pub mod manifest;
pub mod markup;
pub mod package;
pub mod patch;
pub mod pins;
pub mod progress;
pub mod rebase;
pub mod recipe;
pub mod rename;
pub mod selection;
pub mod series;
pub mod set;
pub mod source;
pub mod switch;
pub mod toml_file;
pub mod toolchain;
pub mod tree;
pub mod trial;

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
