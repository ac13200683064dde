//! `lfpatch list`.

use clap::Args;
use lfpatch::Result;
use lfpatch::manifest::Patch;
use lfpatch::selection::{LeftOut, Selection};
use serde_json::json;

use super::{App, SelectionArgs, table};

#[derive(Debug, Args)]
pub struct ListArgs {
    #[command(flatten)]
    selection: SelectionArgs,
}

pub fn run(app: &App, args: &ListArgs) -> Result<()> {
    let set = app.set()?;
    let selection = Selection::unchecked(&set.manifest, &args.selection.request())?;
    let why_not = |patch: &Patch| {
        selection
            .left_out
            .iter()
            .find(|(other, _)| other.id == patch.id)
            .map(|(_, why)| *why)
    };
    let variant = |patch: &'_ Patch| {
        patch
            .variants
            .iter()
            .find(|variant| variant.matches(&selection.release.name, selection.os))
            .cloned()
    };
    let entry = |patch: &Patch| {
        let variant = variant(patch);
        json!({
            "id": patch.id, "name": patch.name, "summary": patch.summary, "type": patch.types,
            "file": variant.as_ref().map(|variant| &variant.file),
            "version": variant.as_ref().and_then(|variant| variant.version.as_ref()),
            "selected": why_not(patch).is_none(), "left_out": why_not(patch),
        })
    };
    let row = |patch: &Patch| {
        let state = match why_not(patch) {
            None => "applied",
            Some(LeftOut::NoVariant) => "no variant",
            Some(LeftOut::Upstream) => "upstream",
            Some(LeftOut::Optional) => "optional",
            Some(LeftOut::Excluded) => "left out",
        };
        let types: Vec<_> = patch.types.iter().map(ToString::to_string).collect();
        let version = variant(patch).and_then(|variant| variant.version);
        let [name, version, summary] =
            [patch.name.clone(), version, patch.summary.clone()].map(Option::unwrap_or_default);
        [
            patch.id.clone(),
            name,
            version,
            types.join(", "),
            state.into(),
            summary,
        ]
    };
    let patches: Vec<_> = set.manifest.patches.iter().map(entry).collect();
    app.report(
        &json!({ "release": selection.release.name, "os": selection.os, "patches": patches }),
        || {
            let heading = ["id", "name", "version", "type", "state", "summary"].map(String::from);
            table(std::iter::once(heading).chain(set.manifest.patches.iter().map(row)))
        },
    )
}
