//! `lfpatch doctor`

use lfpatch::Result;
use lfpatch::build::doctor::{self, Machine, SetState};
use serde_json::{Value, json};

use crate::cli::{App, table};

type Row = [String; 2];

/// A set that is missing or broken is one more fact to report, not a failure.
pub fn run(app: &App) -> Result<()> {
    let version = env!("CARGO_PKG_VERSION");
    let machine = doctor::machine();
    let set = app.set().and_then(|set| doctor::set_state(&set));
    let document = json!({ "lfpatch": version, "machine": machine, "set": set.as_ref().ok(), "set_problem": set.as_ref().err() });
    // The report is meant for pasting in public, and a home folder names its user.
    let home = dirs::home_dir().filter(|home| home.parent().is_some());
    let hide = |text: String| match &home {
        Some(home) => text.replace(&format!("{}/", home.display()), "~/"),
        None => text,
    };
    let document: Value = serde_json::from_str(&hide(document.to_string()))?;
    app.report(&document, || {
        let mut rows = vec![row("lfpatch", version)];
        rows.extend(machine_rows(&machine));
        rows.extend(
            set.as_ref()
                .map_or_else(|error| vec![row("set", error)], set_rows),
        );
        hide(table(&rows))
    })
}

fn row(name: impl ToString, value: impl ToString) -> Row {
    [name.to_string(), value.to_string()]
}

fn machine_rows(machine: &Machine) -> Vec<Row> {
    let found =
        |name: &str, value: &Option<String>| row(name, value.as_deref().unwrap_or("not found"));
    let mut rows = vec![
        row("platform", &machine.platform),
        found("kernel", &machine.kernel),
        found("cpu", &machine.cpu),
    ];
    rows.extend(
        machine
            .gpus
            .iter()
            .map(|gpu| row("gpu", format!("{} ({})", gpu.name, gpu.architecture))),
    );
    rows.extend(machine.gpus.is_empty().then(|| found("gpu", &None)));
    rows.extend(
        machine
            .drivers
            .iter()
            .chain(&machine.tools)
            .map(|(name, version)| found(name, version)),
    );
    rows
}

fn set_rows(set: &SetState) -> Vec<Row> {
    let mut rows = vec![
        row("set", format!("{} {}", set.name, set.version)),
        row("release", &set.release),
        row(
            "patches",
            if set.patches.is_empty() {
                "none".into()
            } else {
                set.patches.join(" ")
            },
        ),
        row(
            "tree",
            set.tree
                .map(|tree| tree.to_string())
                .or(set.tree_problem.clone())
                .unwrap_or_default(),
        ),
        row("lock", set.lock_problem.as_deref().unwrap_or("up to date")),
    ];
    rows.extend(set.targets.iter().map(|target| {
        let built = target.built_from.map_or("not built".into(), |tree| {
            format!("built from tree {}", tree.short())
        });
        row(
            format!("target {}", target.target),
            format!("{built}; {}", target.toolchain),
        )
    }));
    rows
}
