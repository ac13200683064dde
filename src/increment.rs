//! Increments: patches from one version of a patch to the next, for people who have the older.

use bstr::ByteSlice;
use serde::Serialize;

use crate::manifest::edit::{inline, push};
use crate::manifest::{Manifest, Os, Patch, Variant, natural_order};
use crate::patch::write;
use crate::selection::{LeftOut, Request, Selected, Selection};
use crate::series::is_patch_name;
use crate::set::{Draft, Set, Step};
use crate::tree::Tree;
use crate::{Error, Result, files};

pub const FOLDER: &str = "patches/increments";
/// How many commits back an older version is looked for.
const MAX_HISTORY: usize = 2000;

#[derive(Debug, Serialize)]
pub struct Increment {
    /// From the set's root.
    pub path: String,
    pub id: String,
    pub from: String,
    pub to: String,
    pub release: String,
}

/// What an increment's header claims, so that `check` can prove it again.
struct Claim<'a> {
    patch: &'a Patch,
    old: &'a Variant,
    new: &'a Variant,
    release: &'a str,
    os: Os,
    /// The last patch of the series that it applies on top of.
    after: Option<&'a str>,
}

/// Writes the increment to the selected version of a patch, from version `from` or else the one
/// before. A version that only git's history has is brought back as a superseded variant.
pub fn write(set: &Set, request: &Request, id: &str, from: Option<&str>) -> Result<Increment> {
    let (selection, patch) = (
        Selection::unchecked(&set.manifest, request)?,
        set.manifest.patch(id)?,
    );
    set.prepare(&selection)?;
    let new = patch
        .variants
        .iter()
        .position(|variant| variant.matches(&selection.release.name, selection.os));
    let new = new.ok_or_else(|| {
        Error::invalid(format!(
            "patch {} has no variant for {}",
            patch.id,
            selection.place()
        ))
    })?;
    let mut draft = set.draft()?;
    let mut olds = older(patch, &patch.variants[new], from, &selection);
    if olds.is_empty() {
        olds.push(recover(
            &mut draft,
            patch,
            &patch.variants[new],
            from,
            &selection,
        )?);
    }
    let (preview, mut changes) = draft.finish(&[])?;
    let patch = preview.manifest.patch(id)?;
    let new = &patch.variants[new];
    let olds = olds.iter().map(|old| &patch.variants[*old]);
    // The old version may apply only to an older release.
    let names = preview.manifest.release_names();
    let elsewhere = names.iter().rev().flat_map(|name| {
        let serving = olds.clone().filter(|old| old.serves(name));
        serving.map(|old| (old, *name))
    });
    let here = olds.clone().map(|old| (old, &*selection.release.name));
    let mut attempts = here.chain(elsewhere).map(|(old, release)| {
        let claim = Claim {
            patch,
            old,
            new,
            release,
            os: selection.os,
            after: None,
        };
        claim.trees(&preview).map(|trees| (claim, trees))
    });
    let first = attempts.next().expect("the selected release is tried");
    let (claim, (before, after, last)) = first.or_else(|error| {
        attempts
            .find(Result::is_ok)
            .unwrap_or(Err(error.context("no release takes both versions")))
    })?;
    let diff = write::diff(&before, &after)?;
    let (from, to) = (version(claim.old).to_owned(), version(new).to_owned());
    if diff.is_empty() {
        return Err(Error::invalid(format!(
            "versions {from} and {to} of patch {} give the same tree",
            patch.id
        )));
    }
    let name = new.file.rsplit('/').next().unwrap_or_default();
    let stem = name
        .rsplit_once('.')
        .filter(|_| is_patch_name(name))
        .map_or(name, |(stem, _)| stem);
    let name = format!(
        "{}-v{from}-to-v{to}.patch",
        stem.trim_end_matches(&format!("-v{to}"))
    );
    let path = format!("{FOLDER}/{}", name.replace(['/', '\\'], "-"));
    let header = format!(
        "Subject: Update patch {} from v{from} to v{to}\n\nPatch: {}\nOld-File: {}\nNew-File: {}\nRelease: {}\nSystem: {}\nAfter: {last}\n---\n",
        patch.label(),
        patch.id,
        claim.old.file,
        new.file,
        claim.release,
        claim.os
    );
    changes
        .0
        .insert(path.clone(), Some([header.into_bytes(), diff].concat()));
    changes.write(&set.root)?;
    Ok(Increment {
        path,
        id: patch.id.clone(),
        from,
        to,
        release: claim.release.into(),
    })
}

fn version(variant: &Variant) -> &str {
    variant.version.as_deref().unwrap_or("1")
}

/// Why nobody with `release` on `os` can have had `old`. One for an earlier release will do, and a
/// superseded variant may no longer say which it was for.
fn foreign(old: &Variant, manifest: &Manifest, release: &str, os: Os) -> Option<String> {
    if !old.runs_on(os) {
        return Some(format!("not for {os}"));
    }
    let names = manifest.release_names();
    let mut later = names.iter().skip_while(|name| **name != release);
    (!old.covers(release) && later.any(|name| old.covers(name)))
        .then(|| format!("for a release after {release}"))
}

/// The variants of `patch` with the version `wanted`, or else the highest one below `new`'s. None
/// is [`foreign`] to the selection, and those for its own release come first.
fn older(patch: &Patch, new: &Variant, wanted: Option<&str>, selection: &Selection) -> Vec<usize> {
    let fits = |old: &str| {
        wanted.map_or(natural_order(old, version(new)).is_lt(), |wanted| {
            wanted.trim_start_matches('v') == old
        })
    };
    let release = &*selection.release.name;
    let candidates = patch.variants.iter().enumerate().filter(|(_, old)| {
        fits(version(old)) && foreign(old, selection.manifest, release, selection.os).is_none()
    });
    let versions = candidates.clone().map(|(_, old)| version(old));
    let highest = versions.max_by(|a, b| natural_order(a, b));
    let mut found = Vec::from_iter(candidates.filter(|(_, old)| Some(version(old)) == highest));
    found.sort_by_key(|(index, old)| (!old.covers(release), std::cmp::Reverse(*index)));
    found.into_iter().map(|(index, _)| index).collect()
}

/// Adds the older version from git's history to the draft, and returns its index.
fn recover(
    draft: &mut Draft<'_>,
    patch: &Patch,
    new: &Variant,
    wanted: Option<&str>,
    selection: &Selection,
) -> Result<usize> {
    let repository = draft.set.repository().ok();
    let mut last_manifest = None;
    for (repository, rev) in repository.iter().flat_map(|repository| {
        repository
            .history()
            .take(MAX_HISTORY)
            .map(move |rev| (repository, rev))
    }) {
        let manifest = repository.file_at(&rev, crate::manifest::PATH)?;
        if last_manifest.replace(manifest.clone()) == Some(manifest) {
            continue;
        }
        let Ok(Some(then)) = draft.set.at_revision(repository, &rev) else {
            continue;
        };
        let Some(old) = then.manifest.patch(&patch.id).ok().and_then(|patch| {
            Some(&patch.variants[*older(patch, new, wanted, selection).first()?])
        }) else {
            continue;
        };
        let name = old.file.rsplit('/').next().unwrap_or_default();
        let file = if name.contains(&format!("-v{}.", version(old))) {
            format!("old/{name}")
        } else {
            format!("old/v{}-{name}", crate::selection::slug(version(old)))
        };
        let text = then.patch_text(&old.file)?;
        draft.add_patch(&file, text.saved_alike(text.bytes()))?;
        let mut entry =
            toml_edit::InlineTable::from_iter([("version", version(old)), ("file", &file)]);
        entry.extend((old.releases.as_ref()).map(|it| ("releases", inline(&it.to_string()))));
        entry.extend((!old.os.is_empty()).then(|| ("os", inline(&old.os.to_vec()))));
        entry.extend((old.strip != 1).then(|| ("strip", inline(&old.strip))));
        entry.extend((!old.as_quilt.is_empty()).then(|| ("as-quilt", inline(&old.as_quilt))));
        entry.insert("superseded", true.into());
        draft.manifest.spell_out_variants(&patch.id)?;
        push(draft.manifest.patch(&patch.id)?, "variants", entry);
        return Ok(patch.variants.len());
    }
    let which = wanted.map_or_else(|| format!("before {}", version(new)), Into::into);
    Err(Error::invalid(format!(
        "patch {} has no version {which}, in the manifest or in git's history",
        patch.id
    ))
    .hint("`lfpatch export --bump ID --keep-old` keeps the old version"))
}

impl<'a> Claim<'a> {
    /// The series with the old version and with the new, and the last patch in both. Without
    /// `after`, it goes on for as long as the later patches apply to both.
    fn trees(&self, set: &'a Set) -> Result<(Tree, Tree, &'a str)> {
        let mut selection =
            Selection::unchecked(&set.manifest, &Request::default_for(self.release, self.os))?;
        if selection
            .left_out
            .iter()
            .any(|(patch, why)| patch.id == self.patch.id && *why == LeftOut::Optional)
        {
            selection =
                Selection::unchecked(&set.manifest, &selection.request_with(&[&self.patch.id])?)?;
        }
        let earlier: Vec<_> = set
            .manifest
            .patches
            .iter()
            .map(|patch| &patch.id)
            .take_while(|id| **id != self.patch.id)
            .collect();
        let others = selection
            .patches
            .iter()
            .filter(|selected| selected.patch.id != self.patch.id);
        let (before, later): (Vec<Selected<'a>>, Vec<Selected<'a>>) =
            others.partition(|selected| earlier.contains(&&selected.patch.id));
        let mut old = set
            .ground(
                selection.release,
                set.lock_if_any()?
                    .and_then(|lock| lock.release(self.release)),
            )?
            .tree;
        Step::apply_all(&set.steps(&before)?, &mut old)?;
        let (mut new, mut last) = (old.clone(), &*self.patch.id);
        set.step(&Selected {
            patch: self.patch,
            variant: self.old,
        })?
        .apply(&mut old)?;
        set.step(&Selected {
            patch: self.patch,
            variant: self.new,
        })?
        .apply(&mut new)?;
        for selected in later {
            let (step, mut next) = (set.step(&selected)?, (old.clone(), new.clone()));
            if self.after == Some(last)
                || step
                    .apply(&mut next.0)
                    .and(step.apply(&mut next.1))
                    .is_err()
            {
                break;
            }
            ((old, new), last) = (next, &selected.patch.id);
        }
        Ok((old, new, last))
    }
}

/// The increments for which the old version plus the increment is not the new version.
pub fn findings(set: &Set) -> Result<Vec<String>> {
    let mut findings = Vec::new();
    for entry in files::optional(fs_err::read_dir(set.root.join(FOLDER)))?
        .into_iter()
        .flatten()
    {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if let Some(error) = is_patch_name(&name)
            .then(|| prove(set, &name))
            .and_then(Result::err)
        {
            findings.push(format!("{FOLDER}/{name} does not hold: {error}; write it again with `lfpatch increment`, or delete it"));
        }
    }
    findings.sort();
    Ok(findings)
}

fn prove(set: &Set, name: &str) -> Result<()> {
    let step = Step::new(
        "it".into(),
        set.patch_text(&format!("increments/{name}"))?,
        1,
        Vec::new(),
    )?;
    let header = step.diff.preamble().to_str_lossy();
    let field = |key: &str| {
        let value = header
            .lines()
            .find_map(|line| line.strip_prefix(key)?.strip_prefix(": "));
        value.ok_or_else(|| Error::invalid(format!("its header has no `{key}`")))
    };
    let patch = set.manifest.patch(field("Patch")?)?;
    let variant = |key| {
        let file = field(key)?;
        patch
            .variants
            .iter()
            .find(|variant| variant.file == file)
            .ok_or_else(|| {
                Error::invalid(format!(
                    "{file} is no longer a variant of patch {}",
                    patch.id
                ))
            })
    };
    let claim = Claim {
        patch,
        old: variant("Old-File")?,
        new: variant("New-File")?,
        release: field("Release")?,
        os: field("System")?.parse()?,
        after: Some(field("After")?),
    };
    if let Some(scope) = foreign(claim.old, &set.manifest, claim.release, claim.os) {
        return Err(Error::failed(format!(
            "it starts from {}, which is {scope}",
            claim.old.file
        )));
    }
    let (mut old, new, _) = claim.trees(set)?;
    step.apply(&mut old)?;
    match old.diff(&new)?.first() {
        Some(change) => Err(Error::failed(format!(
            "on top of the old version it gives another {} than the new version",
            change.path
        ))),
        None => Ok(()),
    }
}
