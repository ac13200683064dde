//! Checking an archive against its own records, and against a fresh build.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::{ORIGIN, Origin, Packager, SUMS, file_name};
use crate::build::Builder;
use crate::digest::{Sha256, TreeId};
use crate::recipe::Recipe;
use crate::set::Set;
use crate::{Context, Error, Result, ResultExt, archive, files};

#[derive(Debug, Serialize)]
pub struct Verdict {
    pub path: PathBuf,
    pub sha256: Sha256,
    pub target: Option<String>,
    pub tree: TreeId,
    /// What the archive was compared with.
    pub checked: Vec<&'static str>,
    pub differences: Vec<Difference>,
}

#[derive(Debug, Serialize)]
pub struct Difference {
    pub file: String,
    pub problem: String,
}

type Digests = BTreeMap<String, Sha256>;

/// Compares `path` with the digests inside it and in a `SHA256SUMS` beside it, and, given the set
/// that it came from, with a rebuild in a new folder. Nothing of the archive is unpacked or run.
pub fn verify(path: &Path, rebuild_from: Option<&Set>, context: &Context) -> Result<Verdict> {
    let (origin, mut found) = read(path, context)?;
    let name = path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned();
    let sha256 = Sha256::of_file(path)?;
    let record = found.remove(ORIGIN);
    let mut checked = vec![ORIGIN];
    let mut differences = compare(&found, &origin.files, ORIGIN);
    let sums = path.with_file_name(SUMS);
    let text = files::optional(fs_err::read_to_string(&sums))?.unwrap_or_default();
    let start = file_name(&[&origin.name, &origin.version, ""]);
    if let Some((digest, _)) = listing(&text).find(|(_, file)| *file == name) {
        let listed = digest
            .parse()
            .context(|| format!("{} is malformed", sums.display()))?;
        checked.push(SUMS);
        differences.extend(compare(
            &[(name.clone(), sha256)].into(),
            &[(name.clone(), listed)].into(),
            SUMS,
        ));
    } else if listing(&text).any(|(_, file)| file.starts_with(&start))
        && listing(&text).all(|(digest, _)| digest != sha256.to_string())
    {
        checked.push(SUMS);
        differences.push(Difference {
            file: name.clone(),
            problem: format!("is not in {SUMS}, which lists other files of its version"),
        });
    }
    if let Some(set) = rebuild_from {
        checked.push("a rebuild");
        let (rebuilt_sha256, rebuilt) = rebuild(set, &origin)?;
        found.extend(record.map(|digest| (ORIGIN.to_owned(), digest)));
        let in_files = compare(&found, &rebuilt, "the rebuild");
        if in_files.is_empty() && rebuilt_sha256 != sha256 {
            differences.push(Difference {
                file: name,
                problem: "has the rebuild's files, but their modes, times or compression differ"
                    .into(),
            });
        }
        differences.extend(in_files);
    }
    Ok(Verdict {
        path: path.to_owned(),
        sha256,
        target: origin.target,
        tree: origin.tree,
        checked,
        differences,
    })
}

/// An archive's record of itself, and the digests of its files, named from its top folder.
pub(super) fn read(path: &Path, context: &Context) -> Result<(Origin, Digests)> {
    let tree = archive::read(path, &*context.progress)?;
    let files = tree.files();
    let foreign = || {
        Error::invalid(format!(
            "{} has no {ORIGIN}, so `lfpatch package` did not make it",
            path.display()
        ))
    };
    let in_top_folder = |name: &[u8]| name.iter().filter(|byte| **byte == b'/').count() == 1;
    let (record, file) = files
        .iter()
        .find(|(name, _)| in_top_folder(name) && name.ends_with(format!("/{ORIGIN}").as_bytes()))
        .ok_or_else(foreign)?;
    let origin = serde_json::from_slice(&file.blob.bytes()?)
        .context(|| format!("the archive's {ORIGIN} is malformed"))?;
    let top = &record[..record.len() - ORIGIN.len()];
    let mut digests = Digests::new();
    for (name, file) in &files {
        let name = name.strip_prefix(top).map_or_else(
            || format!("../{name}"),
            |inner| String::from_utf8_lossy(inner).into_owned(),
        );
        digests.insert(name, Sha256::of(file.blob.bytes()?));
    }
    Ok((origin, digests))
}

/// The digest and the file name on each line of a `SHA256SUMS`.
fn listing(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let lines = text.trim_start_matches('\u{feff}').lines();
    lines
        .filter_map(|line| line.trim().split_once(' '))
        .map(|(digest, file)| (digest, file.trim_start_matches([' ', '*'])))
}

fn rebuild(set: &Set, origin: &Origin) -> Result<(Sha256, Digests)> {
    let tree = origin.tree_of(set)?;
    if tree != origin.tree {
        return Err(Error::failed(format!(
            "the archive was made from the tree {}, and this set gives {tree}",
            origin.tree
        ))
        .hint(format!(
            "check out version {} of {}",
            origin.version, origin.name
        )));
    }
    let folder = Builder::new(set).scratch()?;
    let builder = Builder {
        folder: folder.path().to_owned(),
        sccache: false,
        ..Builder::new(set)
    };
    let packager = Packager {
        builder,
        folder: folder.path().join(".dist"),
    };
    let archive = match &origin.target {
        Some(target) => packager
            .target(&Recipe::find(&set.root, Some(target))?, &origin.selection)?
            .artifacts
            .swap_remove(0),
        None => packager.patches(&origin.selection)?,
    };
    Ok((archive.sha256, read(&archive.path, &set.context)?.1))
}

fn compare(found: &Digests, expected: &Digests, reference: &str) -> Vec<Difference> {
    let difference = |file: &String| {
        let problem = match (found.get(file), expected.get(file)) {
            (found, expected) if found == expected => return None,
            (None, _) => format!("is in {reference}, but not in the archive"),
            (_, None) => format!("is not in {reference}"),
            _ => format!("differs from {reference}"),
        };
        Some(Difference {
            file: file.clone(),
            problem,
        })
    };
    found
        .keys()
        .chain(expected.keys())
        .collect::<BTreeSet<_>>()
        .into_iter()
        .filter_map(difference)
        .collect()
}
