//! `lfpatch edit`, `new`, `export` and `increment`.

use clap::Args;
use lfpatch::disk::excerpt;
use lfpatch::edit::{self, Bump, ExportOptions, Fate};
use lfpatch::{Result, increment};

use super::{App, SelectionArgs, count};

#[derive(Debug, Args)]
pub struct EditArgs {
    /// Stop at this patch, so that `git commit --amend` changes it
    id: Option<String>,
    #[command(flatten)]
    selection: SelectionArgs,
}

#[derive(Debug, Args)]
pub struct NewArgs {
    /// A short name, for the manifest and the file
    name: String,
    /// Its id [default: the next number]
    #[arg(long)]
    id: Option<String>,
    /// What it does, in one line
    #[arg(long, short = 'm')]
    summary: Option<String>,
    #[command(flatten)]
    selection: SelectionArgs,
}

#[derive(Debug, Args)]
pub struct ExportArgs {
    /// Raise a patch's version, and rename its file
    #[arg(long, value_name = "ID[=VERSION]", value_delimiter = ',')]
    bump: Vec<String>,
    /// Keep each bumped patch's old version as a variant, for the other releases and for `increment`
    #[arg(long, requires = "bump")]
    keep_old: bool,
    /// Overwrite patch files that changed after the work tree was made, go on without commits that a killed rebase lost or optional patches that no longer apply, or accept a change that went to a similar block
    #[arg(long)]
    force: bool,
}

#[derive(Debug, Args)]
pub struct IncrementArgs {
    /// The patch
    id: String,
    /// The older version [default: the one before]
    #[arg(long, value_name = "VERSION")]
    from: Option<String>,
    #[command(flatten)]
    selection: SelectionArgs,
}

pub fn edit(app: &App, args: &EditArgs) -> Result<()> {
    let opened = edit::open(&app.set()?, &args.selection.request(), args.id.as_deref())?;
    app.report(&opened, || {
        let next = match &opened.patch {
            Some(id) => format!(
                "patch {id} is checked out: change it, `git commit --amend`, and `lfpatch export`"
            ),
            None => {
                "each patch is a commit after the tag `base`: use git, and then `lfpatch export`"
                    .into()
            }
        };
        format!("{}\n{next}", opened.path.display())
    })
}

pub fn new(app: &App, args: &NewArgs) -> Result<()> {
    let opened = edit::new(
        &app.set()?,
        &args.selection.request(),
        &args.name,
        args.id.as_deref(),
        args.summary.as_deref(),
    )?;
    app.report(&opened, || {
        let id = opened.patch.as_deref().unwrap_or_default();
        format!("{}\npatch {id} is an empty commit: fill it, `git commit --amend`, and `lfpatch export`", opened.path.display())
    })
}

pub fn export(app: &App, args: &ExportArgs) -> Result<()> {
    let bump = |text: &String| {
        let (id, version) = text.split_once('=').unzip();
        Bump {
            id: id.unwrap_or(text).into(),
            version: version.map(Into::into),
        }
    };
    let options = ExportOptions {
        bumps: args.bump.iter().map(bump).collect(),
        keep_old: args.keep_old,
        force: args.force,
    };
    let exported = edit::export(&app.set()?, &options)?;
    if !exported.untracked.is_empty() {
        app.warn(format!(
            "these files are not committed, so they are in no patch:\n{}",
            excerpt(&exported.untracked)
        ));
    }
    app.report(&exported, || {
        let mut lines = Vec::new();
        for patch in &exported.patches {
            let verb = match patch.status {
                Fate::Unchanged => continue,
                Fate::Changed => "changed",
                Fate::New => "added",
                Fate::Removed => "removed",
            };
            let facts = [std::slice::from_ref(&patch.file), &patch.scope].concat();
            lines.push(format!("{verb} {} ({})", patch.id, facts.join(", ")));
        }
        let unchanged = count(exported.patches.len() - lines.len(), "patch");
        let advice = if lines.is_empty() {
            ""
        } else {
            "; `lfpatch check --fix` updates `context`"
        };
        lines.push(format!(
            "{unchanged} unchanged{advice}\ntree {}",
            exported.tree
        ));
        lines.join("\n")
    })
}

pub fn increment(app: &App, args: &IncrementArgs) -> Result<()> {
    let increment = increment::write(
        &app.set()?,
        &args.selection.request(),
        &args.id,
        args.from.as_deref(),
    )?;
    app.report(&increment, || {
        format!(
            "wrote {}, for release {}",
            increment.path, increment.release
        )
    })
}
