//! `lfpatch apply`.

use std::path::{Path, PathBuf};

use clap::Args;
use lfpatch::Result;
use lfpatch::disk::excerpt;
use lfpatch::selection::{LeftOut, Selection};
use lfpatch::set::Applied;

use super::{App, SelectionArgs, count};

#[derive(Debug, Args)]
pub struct ApplyArgs {
    #[command(flatten)]
    selection: SelectionArgs,
    /// Write the tree to DIR [default: build/tree]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Patch DIR, which holds the base, reading only the files that change
    #[arg(long, value_name = "DIR", conflicts_with = "out")]
    in_place: Option<PathBuf>,
    /// Overwrite files that were edited by hand
    #[arg(long)]
    force: bool,
}

pub fn run(app: &App, args: ApplyArgs) -> Result<()> {
    let set = app.set()?;
    let selection = set.select(&args.selection.request())?;
    let default = Path::new("build/tree");
    let applied = match (&args.in_place, &args.out) {
        (Some(folder), _) => set.apply_in_place(&selection, folder, args.force)?,
        (_, Some(folder)) => set.apply(&selection, folder, args.force)?,
        _ => set.apply(&selection, &set.root.join(default), args.force)?,
    };
    let folder = args
        .in_place
        .as_deref()
        .or(args.out.as_deref())
        .unwrap_or(default);
    if !applied.strays.is_empty() {
        let strays = count(applied.strays.len(), "file");
        app.warn(format!(
            "{} also holds {strays} that the tree does not:\n{}",
            folder.display(),
            excerpt(&applied.strays)
        ));
    }
    app.report(&applied, || describe(&applied, &selection, folder))
}

fn describe(applied: &Applied, selection: &Selection<'_>, folder: &Path) -> String {
    let mut lines = Vec::new();
    for patch in &applied.patches {
        // A hunk that only follows the one before it is no news.
        for run in patch
            .offsets
            .chunk_by(|a, b| a.path == b.path && a.offset == b.offset)
        {
            lines.push(format!(
                "{}: {}: hunk {} landed at offset {:+}",
                patch.id, run[0].path, run[0].hunk, run[0].offset
            ));
        }
    }
    lines.extend(
        selection
            .left_out
            .iter()
            .filter_map(|(patch, why)| match why {
                LeftOut::NoVariant => Some(format!(
                    "left out {}: it has no variant for {}",
                    patch.label(),
                    selection.place()
                )),
                LeftOut::Upstream => Some(format!(
                    "left out {}: release {} has it already",
                    patch.label(),
                    applied.release
                )),
                LeftOut::Optional | LeftOut::Excluded => None,
            }),
    );
    let work = match (applied.written, applied.removed) {
        (0, 0) => "nothing to write".into(),
        (written, 0) => format!("wrote {}", count(written, "file")),
        (written, removed) => format!("wrote {}, removed {removed}", count(written, "file")),
    };
    let patches = count(applied.patches.len(), "patch");
    lines.push(format!(
        "{}: release {} with {patches}; {work}",
        folder.display(),
        applied.release
    ));
    lines.push(format!("tree {}", applied.tree));
    lines.join("\n")
}
