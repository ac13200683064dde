//! Ids, versions and file names for new patches: `NNNN-<base>-<name>-v<version>.patch`.

use crate::manifest::{Manifest, highest_id};
use crate::selection::{Selection, slug};
use crate::set::Set;
use crate::{Error, Result};

/// These words become parts of a file's name.
pub fn refuse_unsafe(word: &str) -> Result<()> {
    let safe = word.starts_with(char::is_alphanumeric)
        && word
            .chars()
            .all(|character| character.is_alphanumeric() || "-_.+".contains(character));
    if safe {
        Ok(())
    } else {
        Err(
            Error::invalid(format!("`{word}` cannot be a part of a file name"))
                .hint("use letters, digits, `-`, `_`, `.` and `+`"),
        )
    }
}

/// One more than the highest number that the set has had or that is `taken`, as wide as that one.
pub fn next_id(manifest: &Manifest, taken: &[&str]) -> String {
    let highest = highest_id(manifest.spent_ids().chain(taken.iter().copied()));
    let (number, width) = highest.map_or((0, 4), |(number, id)| (number, id.len()));
    format!("{:0width$}", u64::from(number) + 1)
}

/// `3` becomes `4`, `3.3` becomes `3.4`, and `1b` becomes `2`. A patch with no version is at 1.
pub fn next_version(version: Option<&str>) -> String {
    let version = version.unwrap_or("1");
    let (head, last) = version.split_at(version.rfind('.').map_or(0, |dot| dot + 1));
    let number = last
        .split(|character: char| !character.is_ascii_digit())
        .next()
        .and_then(|digits| digits.parse::<u32>().ok());
    format!("{head}{}", u64::from(number.unwrap_or(1)) + 1)
}

pub fn with_version(file: &str, old: Option<&str>, new: &str) -> String {
    let (stem, extension) = file
        .rsplit_once('.')
        .filter(|_| crate::series::is_patch_name(file))
        .unwrap_or((file, "patch"));
    let stem = old
        .and_then(|old| stem.strip_suffix(&format!("-v{old}")))
        .unwrap_or(stem);
    format!("{stem}-v{new}.{extension}")
}

/// The start of the base's commit or, where the base is not a commit, the release's name.
pub fn base_word(set: &Set, selection: &Selection<'_>) -> Result<String> {
    let release = &selection.release.name;
    let commit = set
        .lock_if_any()?
        .and_then(|lock| lock.release(release)?.base.commit);
    Ok(commit.map_or_else(|| slug(release), |commit| format!("{commit:.3}")))
}
