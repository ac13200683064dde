//! Trees on disk. This is the only module that writes them.
//!
//! Every file is written in full somewhere else and then moved into place, so none is ever torn.
//! What is about to be moved is recorded first, so the next run can complete a killed one.

mod foreign;
mod in_place;
mod index;
mod journal;
mod originals;
mod out;
mod scan;
mod spelling;
mod stat;
mod state;
mod sys;

pub use in_place::{InPlace, Patcher};
pub use index::{Index, Record};
pub use journal::Touch;
pub use originals::undo_in_place;
pub use out::{inspect, read_back, write};
pub use scan::{Filter, scan, scan_cached};
pub use stat::Stat;
pub use state::state_folder;

use crate::Error;

/// What writing a tree did.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Written {
    /// Files that were written, new ones included.
    pub written: usize,
    pub added: usize,
    pub removed: usize,
    /// Files in the folder that are no part of the tree. They are left alone.
    pub strays: Vec<String>,
}

/// Frees a large value on another thread. For a big tree that is a good part of a run's time.
pub(crate) fn discard(value: impl Send + 'static) {
    rayon::spawn(move || drop(value));
}

/// The first few of many lines.
pub fn excerpt(lines: &[impl AsRef<str>]) -> String {
    const SHOWN: usize = 12;
    let mut shown: Vec<&str> = lines.iter().take(SHOWN).map(AsRef::as_ref).collect();
    let more = format!("and {} more", lines.len().saturating_sub(SHOWN));
    shown.extend((lines.len() > SHOWN).then_some(&*more));
    shown.join("\n")
}

fn would_overwrite(folder: &std::path::Path, why: &str, files: &[String]) -> Error {
    Error::invalid(format!("{} {why}; nothing was written", folder.display()))
        .with_detail(excerpt(files))
}
