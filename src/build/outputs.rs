//! Finding the files that a recipe's `outputs` name.

use std::path::{Component, Path, PathBuf};

use globset::Glob;

use crate::{Error, Result, ResultExt, files};

/// Removes earlier outputs from `out`, so that one which this tree no longer makes is missed
/// rather than taken for new.
pub(super) fn remove_old(patterns: &[String], products: &Path, out: &Path) -> Result<()> {
    for pattern in patterns {
        for path in matching(pattern, products)? {
            if path.starts_with(out) && !path.components().any(|part| part == Component::ParentDir)
            {
                fs_err::remove_file(path)?;
            }
        }
    }
    Ok(())
}

/// Each output's name and path, in the order of `patterns`.
pub(super) fn collect(patterns: &[String], products: &Path) -> Result<Vec<(String, PathBuf)>> {
    let mut outputs: Vec<(String, PathBuf)> = Vec::new();
    for pattern in patterns {
        let found = matching(pattern, products)?;
        if found.is_empty() {
            return Err(Error::failed(format!("the build made no `{pattern}`"))
                .hint(format!("`outputs` are relative to {}", products.display())));
        }
        for path in found {
            let name = path
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned();
            match outputs.iter().find(|(taken, _)| *taken == name) {
                Some((_, same)) if *same == path => {}
                Some(_) => {
                    return Err(Error::invalid(format!(
                        "two outputs are called `{name}`, and both would go into bin/"
                    )));
                }
                None => outputs.push((name, path)),
            }
        }
    }
    Ok(outputs)
}

/// The files that match `pattern`, whose last part may hold wildcards and may leave out `.exe`.
fn matching(pattern: &str, products: &Path) -> Result<Vec<PathBuf>> {
    let path = products.join(pattern);
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let matcher = Glob::new(&name)
        .context(|| format!("the output `{pattern}` is malformed"))?
        .compile_matcher();
    let mut found = Vec::new();
    for entry in files::optional(fs_err::read_dir(path.with_file_name("")))?
        .into_iter()
        .flatten()
    {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let matches = matcher.is_match(&name)
            || name
                .strip_suffix(".exe")
                .is_some_and(|stem| matcher.is_match(stem));
        if matches && !entry.path().is_dir() {
            found.push(entry.path());
        }
    }
    found.sort();
    Ok(found)
}
