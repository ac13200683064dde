//! `lfpatch status`.

use lfpatch::manifest::Os;
use lfpatch::selection::Request;
use lfpatch::set::Set;
use lfpatch::{Result, disk, edit, rebase};
use serde_json::json;

use super::{App, count};

pub fn run(app: &App) -> Result<()> {
    let set = app.set()?;
    let manifest = &set.manifest;
    let mut lines = vec![format!(
        "{} {}: {}",
        manifest.name,
        manifest.version,
        count(manifest.patches.len(), "patch")
    )];
    let mut releases = Vec::new();
    for release in &manifest.releases {
        let locked = set
            .lock_if_any()?
            .and_then(|lock| lock.release(&release.name));
        let tree = locked.and_then(|locked| Some(locked.result(Os::host())?.tree));
        let sources: Vec<_> = std::iter::once(&release.base)
            .chain(&release.layers)
            .map(ToString::to_string)
            .collect();
        let gives = tree
            .map(|tree| format!(", tree {tree}"))
            .unwrap_or_default();
        lines.push(format!(
            "release {}: {}{gives}",
            release.name,
            sources.join(" + ")
        ));
        releases.push(json!({ "name": release.name, "base": sources[0], "layers": sources[1..], "tree": tree }));
    }
    let stale = set
        .staleness()
        .unwrap_or_else(|error| vec![error.to_string()]);
    let lock = if stale.is_empty() { "current" } else { "stale" };
    lines.push(format!("lock: {lock}{}", indented(&stale)));
    let (output, edits) = output_state(&set)?;
    lines.push(format!("build/tree: {output}{}", indented(&edits)));
    let (unexported, rebasing) = (edit::unexported_work(&set)?, rebase::in_progress(&set)?);
    lines.extend(unexported.map(|what| format!("edit: the work tree has {what}")));
    lines.extend(rebasing.then(|| "rebase: in progress; end it with --continue or --abort".into()));
    let document = json!({
        "unexported": unexported, "rebasing": rebasing,
        "name": manifest.name, "version": manifest.version, "releases": releases,
        "lock": lock, "stale": stale, "output": output, "edits": edits,
    });
    app.report(&document, || lines.join("\n"))
}

/// How `build/tree` stands, and the files that were edited in it.
fn output_state(set: &Set) -> Result<(&'static str, Vec<String>)> {
    let folder = set.root.join("build/tree");
    if !folder.is_dir() {
        return Ok(("not applied", Vec::new()));
    }
    let (found, edits) = disk::inspect(&folder, true)?;
    if !edits.is_empty() {
        return Ok(("edited by hand", edits));
    }
    let wanted = set
        .select(&Request {
            unlocked: true,
            ..Request::default()
        })
        .and_then(|selection| set.tree(&selection)?.id());
    let current = wanted.ok() == Some(found.id()?);
    Ok((
        if current {
            "current"
        } else {
            "not the default selection's tree"
        },
        edits,
    ))
}

fn indented(lines: &[String]) -> String {
    disk::excerpt(lines)
        .lines()
        .map(|line| format!("\n  {line}"))
        .collect()
}
