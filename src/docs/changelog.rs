//! What changed in a set between two revisions.

use crate::git::holds_change;
use crate::manifest::{Manifest, Patch, Variant};
use crate::selection::Selection;
use crate::set::Set;
use crate::tree::Tree;
use crate::{Error, Result};

/// A draft changelog entry for `OLD..NEW`, or from `OLD` to the files as they are.
pub fn changelog(set: &Set, range: &str) -> Result<String> {
    let repository = set.repository()?;
    let at = |rev: &str| {
        set.at_revision(&repository, rev)?
            .ok_or_else(|| Error::invalid(format!("there is no set at {rev}")))
    };
    let (old, new) = range.split_once("..").unwrap_or((range, ""));
    let (old, new) = (at(old)?, (!new.is_empty()).then(|| at(new)).transpose()?);
    let new = new.as_ref().unwrap_or(set);
    let mut text = format!("## {}\n", new.manifest.version);
    for (title, lines) in [
        ("Releases", release_changes(&old, new)?),
        ("Patches", patch_changes(&old, new)?),
        ("Switches", switch_changes(&old.manifest, &new.manifest)),
    ] {
        if !lines.is_empty() {
            text += &lines
                .iter()
                .fold(format!("\n### {title}\n\n"), |section, line| {
                    format!("{section}- {line}\n")
                });
        }
    }
    Ok(text)
}

/// Compares two lists of names and descriptions.
fn changes(old: &[(String, String)], new: &[(String, String)]) -> Vec<String> {
    let find = |list: &[(String, String)], name: &str| {
        list.iter()
            .find(|entry| entry.0 == name)
            .map(|entry| entry.1.clone())
    };
    let present = new.iter().filter_map(|(name, now)| match find(old, name) {
        None => Some(format!("Added {name}: {now}")),
        Some(then) => (then != *now).then(|| format!("Changed {name}: {now} (was {then})")),
    });
    present
        .chain(
            old.iter()
                .filter(|(name, _)| find(new, name).is_none())
                .map(|(name, _)| format!("Removed {name}")),
        )
        .collect()
}

fn release_changes(old: &Set, new: &Set) -> Result<Vec<String>> {
    let describe = |set: &Set| {
        let pin = |pin: &crate::lock::Pin| {
            format!(
                "{} at {}",
                pin.source,
                pin.commit.unwrap_or(pin.tree).short()
            )
        };
        let releases = set.lock()?.releases.iter();
        Ok::<Vec<_>, Error>(
            releases
                .map(|release| {
                    (
                        release.name.clone(),
                        release.pins().map(pin).collect::<Vec<_>>().join(" + "),
                    )
                })
                .collect(),
        )
    };
    Ok(changes(&describe(old)?, &describe(new)?))
}

fn switch_changes(old: &Manifest, new: &Manifest) -> Vec<String> {
    let describe = |manifest: &Manifest| {
        let mut list = Vec::<(String, String)>::new();
        for switch in &manifest.switches {
            let name = format!("`{}`", switch.name);
            let mut text = format!("default {}", switch.default_summary());
            text.extend(switch.releases.as_ref().map(|it| format!(" in {it}")));
            // A switch may be declared again for other releases.
            match list.iter_mut().find(|entry| entry.0 == name) {
                Some(entry) => entry.1 += &format!("; {text}"),
                None => list.push((name, text)),
            }
        }
        list
    };
    changes(&describe(old), &describe(new))
}

fn patch_changes(old: &Set, new: &Set) -> Result<Vec<String>> {
    let find = |set: &'_ Set, id: &str| {
        set.manifest
            .patches
            .iter()
            .find(|patch| patch.id == id)
            .cloned()
    };
    let live = |patch: &Patch| {
        patch
            .variants
            .iter()
            .filter(|variant| !variant.superseded)
            .cloned()
            .collect::<Vec<_>>()
    };
    let versions = |patch: &Patch| {
        live(patch)
            .iter()
            .filter_map(|variant| Some(format!("v{}", variant.version.as_ref()?)))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let digests = |set: &Set, patch: &Patch| {
        live(patch)
            .iter()
            .map(|variant| set.patch_digest(variant))
            .collect::<Result<Vec<_>>>()
    };
    let scopes = |patch: &Patch| {
        live(patch)
            .iter()
            .map(Variant::scope)
            .collect::<Vec<_>>()
            .join("; ")
    };
    let mut lines = Vec::new();
    for patch in &new.manifest.patches {
        let (label, summary) = (
            patch.label(),
            patch
                .summary
                .as_ref()
                .map(|summary| format!(": {summary}"))
                .unwrap_or_default(),
        );
        let Some(then) = find(old, &patch.id) else {
            lines.push(format!("Added {label}{summary}"));
            continue;
        };
        if versions(&then) != versions(patch) && !versions(patch).is_empty() {
            let was = Some(versions(&then))
                .filter(|was| !was.is_empty())
                .map(|was| format!(" (was {was})"));
            lines.push(format!(
                "Updated {label} to {}{}{summary}",
                versions(patch),
                was.unwrap_or_default()
            ));
        } else if patch.upstream != then.upstream && patch.upstream.is_some() {
            lines.extend(
                patch
                    .upstream
                    .iter()
                    .map(|releases| format!("Upstream has {label} in {releases}")),
            );
        } else if digests(old, &then)? != digests(new, patch)? {
            lines.push(format!("Revised {label}{summary}"));
        } else if scopes(&then) != scopes(patch) {
            lines.push(format!(
                "{label} is now for {} (was {})",
                scopes(patch),
                scopes(&then)
            ));
        }
        if patch.optional != then.optional {
            lines.push(match patch.optional {
                true => format!("{label} is now optional: it needs `--with {}`", patch.id),
                false => format!("{label} is now applied by default"),
            });
        }
        let retired = patch.retired.iter().skip(then.retired.len());
        lines.extend(retired.map(|retired| {
            format!(
                "Retired from {label}: {} ({})",
                retired.what, retired.reason
            )
        }));
    }
    let removed = old
        .manifest
        .patches
        .iter()
        .filter(|patch| find(new, &patch.id).is_none());
    // Only a remark, so a base that can no longer be had is no error.
    lines.extend(removed.map(|patch| match is_absorbed(patch, old, new) {
        Ok(true) => format!("Removed {}: upstream has it", patch.label()),
        _ => format!("Removed {}", patch.label()),
    }));
    Ok(lines)
}

/// Whether the default release of `new` has, before any patch, all that `patch` did in `old`.
fn is_absorbed(patch: &Patch, old: &Set, new: &Set) -> Result<bool> {
    let [then, now] = [old, new].map(|set| set.locked_release(&set.manifest.release(None)?.name));
    let (then, now) = (then?, now?);
    let selections = Selection::covering(&old.manifest, &then.name)?;
    let series = selections.iter().find_map(|(selection, _)| {
        let mut patches = selection.patches.iter();
        Some(&selection.patches[..=patches.position(|it| it.patch.id == patch.id)?])
    });
    let Some(series) = series.filter(|_| then.ground() != now.ground()) else {
        return Ok(false);
    };
    let (mut before, mut after) = (Tree::default(), old.pinned_ground(then)?.tree);
    for step in old.steps(series)? {
        before = after.clone();
        step.apply(&mut after)?;
    }
    let upstream = new.pinned_ground(now)?.tree;
    for change in before.diff(&after)? {
        let sides = [before.get(&change.path), after.get(&change.path)];
        if !holds_change(sides, upstream.get(&change.path))? {
            return Ok(false);
        }
    }
    Ok(true)
}
