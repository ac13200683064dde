//! A folder of numbered patches, with no file that lists them.

use bstr::ByteSlice;
use globset::Glob;

use super::packed::{plain_name, unpack};
use super::{Item, Series, Shelf, is_patch_name, join, opens_diff};
use crate::manifest::natural_order;
use crate::{Error, Result, ResultExt};

/// `place` is a folder, or a pattern like `patches/*.patch` that says which of its files count.
pub fn read(shelf: &Shelf, place: &str) -> Result<Series> {
    let (folder, pattern) = match place.rsplit_once('/').unwrap_or(("", place)) {
        (folder, last) if last.contains('*') => (folder, Some(last)),
        _ => (place, None),
    };
    let pattern = pattern.map(Glob::new).transpose();
    let pattern = pattern.context(|| "cannot read `series`")?;
    let pattern = pattern.map(|pattern| pattern.compile_matcher());
    let mut names = shelf.names(folder)?;
    names.retain(|name| !name.starts_with('.') && !name.contains("0000-cover-letter."));
    names.sort_by(|a, b| natural_order(a, b));
    let is_patch = |name: &String| match (&pattern, plain_name(name)) {
        (Some(pattern), _) => pattern.is_match(name),
        (None, plain) if plain == name => is_patch_name(name),
        // Not a compressed copy of one, or of them all.
        (None, plain) => {
            is_patch_name(plain) && has_number(plain) && !names.iter().any(|it| it == plain)
        }
    };
    let (names, others): (Vec<_>, Vec<_>) = names.iter().cloned().partition(is_patch);
    if let Some(name) = names.iter().find(|it| names.len() > 1 && !has_number(it)) {
        return Err(Error::invalid(format!(
            "{name} has no number, so its place in the order is unknown"
        ))
        .hint("list the patches in a file named `series`"));
    }
    let mut series = Series::default();
    for name in &names {
        let (name, bytes) = unpack(name, shelf.require(&join(folder, name))?)?;
        series.items.push(Item::new(name.into(), bytes, None));
    }
    if pattern.is_none() && !names.is_empty() {
        // What an editor, `patch` or a signer leaves beside a patch.
        let is_beside = |other: &str| names.iter().any(|name| other.starts_with(name));
        for other in others.iter().filter(|other| !is_beside(other)) {
            series
                .strays
                .extend(strays(shelf, &join(folder, other), other)?);
        }
    }
    Ok(series)
}

fn has_number(name: &str) -> bool {
    plain_name(name).contains(|character: char| character.is_ascii_digit())
}

/// What may be a patch: the file `name` at `path`, or the files in that folder.
fn strays(shelf: &Shelf, path: &str, name: &str) -> Result<Vec<String>> {
    let mut found = shelf.files_under(path);
    found.retain(|file| is_patch_name(plain_name(file)));
    if has_number(name) && !name.ends_with(".md") {
        let bytes = shelf.read(path)?.unwrap_or_default();
        found.extend(bytes.lines().any(opens_diff).then(|| path.into()));
    }
    Ok(found)
}
