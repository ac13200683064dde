//! The text of `SWITCHES.md`.

use super::{Promise, Switch};
use crate::Result;
use crate::manifest::Manifest;
use crate::markup::{code, escape, markdown_table};
use crate::set::Set;

pub fn markdown(set: &Set) -> Result<String> {
    let manifest = &set.manifest;
    let mut blocks = vec![
        "# Switches\n".to_owned(),
        "<!-- Generated from patches/manifest.toml by `lfpatch docs`. -->\n".into(),
    ];
    if manifest.switches.is_empty() {
        blocks.push("This set has no switches.\n".into());
    } else {
        blocks.push("Switches are environment variables. `lfpatch explain` shows the value of each on your machine, and why.\n".into());
    }
    if let Some(master) = &manifest.master_switch {
        blocks.push(format!("`{master}=0` turns off every switch that is left unset. Tunables, which have no off value, ignore it.\n"));
    }
    blocks.extend(
        manifest
            .switches
            .iter()
            .map(|switch| section(switch, manifest)),
    );
    let renamed = manifest.switches.iter().flat_map(|switch| {
        switch
            .renamed_from
            .iter()
            .map(|old| [code(old), format!("renamed to {}", code(&switch.name))])
    });
    let removed = manifest
        .removed_switches
        .iter()
        .map(|(name, reason)| [code(name), format!("removed: {}", escape(reason))]);
    let old: Vec<_> = renamed.chain(removed).collect();
    if !old.is_empty() {
        blocks.push(format!(
            "## Old names\n\n{}",
            markdown_table(&["name", "what became of it"], old)
        ));
    }
    Ok(blocks.join("\n"))
}

fn section(switch: &Switch, manifest: &Manifest) -> String {
    let mut facts = Vec::new();
    if let Some(patch) = manifest
        .patches
        .iter()
        .find(|patch| Some(&patch.id) == switch.patch.as_ref())
    {
        facts.push(("Patch", escape(&patch.label())));
    }
    facts.push(("Values", escape(&switch.range())));
    facts.push((
        "Off",
        if switch.is_tunable() {
            "never; it is a tunable".into()
        } else {
            escape(&switch.off.alternatives())
        },
    ));
    facts.push(("Default", escape(&switch.default_summary())));
    if !switch.matters_when.is_empty() {
        facts.push(("Matters only when", escape(&switch.matters_when.describe())));
    }
    for rule in &switch.forbid {
        let values: Vec<&str> = rule.values.iter().map(|value| &**value).collect();
        let what = if values.is_empty() {
            "on".into()
        } else {
            values.join(" or ")
        };
        facts.push((
            "Not supported",
            escape(&format!("{what} when {}", rule.when.describe())),
        ));
    }
    facts.push(("Output", Promise::of(switch, manifest).label().into()));
    facts.extend(
        switch
            .releases
            .as_ref()
            .map(|range| ("Releases", escape(&range.to_string()))),
    );
    facts.extend(switch.layer.then(|| ("Also read by", "a layer".into())));
    let summary = switch
        .summary
        .as_ref()
        .map(|summary| format!("{}\n\n", escape(summary)))
        .unwrap_or_default();
    let list: String = facts
        .iter()
        .map(|(label, text)| format!("- **{label}:** {text}\n"))
        .collect();
    format!("## {}\n\n{summary}{list}", code(&switch.name))
}
