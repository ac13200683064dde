//! `lfpatch lock`.

use clap::Args;
use lfpatch::Result;
use lfpatch::manifest::Os;
use serde_json::json;

use super::App;

#[derive(Debug, Args)]
pub struct LockArgs {
    /// Solve the recipes' toolchains again
    #[arg(long)]
    update_toolchain: bool,
    /// Accept patches that have gone to a similar block
    #[arg(long)]
    force: bool,
}

pub fn run(app: &App, args: &LockArgs) -> Result<()> {
    let set = app.set()?;
    let (lock, changes) = set.update_lock(args.update_toolchain, args.force)?;
    let trees = lock
        .releases
        .iter()
        .filter_map(|release| Some((&release.name, release.result(Os::host())?.tree)));
    let releases: Vec<_> = trees
        .clone()
        .map(|(name, tree)| json!({ "name": name, "tree": tree }))
        .collect();
    app.report(&json!({ "changes": changes, "releases": releases }), || {
        let changes = if changes.is_empty() {
            "the lock is up to date".into()
        } else {
            changes.join("\n")
        };
        trees.fold(changes, |text, (name, tree)| {
            format!("{text}\nrelease {name}: tree {tree}")
        })
    })
}
