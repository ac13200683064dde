//! `lfpatch rebase`.

use clap::{ArgGroup, Args};
use lfpatch::disk::excerpt;
use lfpatch::rebase::{self, Options, PatchReport, Report, Status};
use lfpatch::{Error, Result};
use serde_json::json;

use super::{App, count, table};

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("action").required(true).args(["onto", "resume", "abort"]))]
#[command(group = ArgGroup::new("options").multiple(true).conflicts_with_all(["resume", "abort"]))]
pub struct RebaseArgs {
    /// The new base, or with --layer the new layer: a folder, an archive, URL#REV, or just a
    /// revision if the pin is a git one
    #[arg(long, value_name = "B")]
    onto: Option<String>,
    /// Move layer N, counted from 1, and not the base
    #[arg(long, value_name = "N", num_args = 0..=1, default_missing_value = "1", group = "options")]
    layer: Option<usize>,
    /// With --layer: move the base as well
    #[arg(long, value_name = "B", requires = "layer", group = "options")]
    base: Option<String>,
    /// The release to move [default: the last]
    #[arg(long, value_name = "R", group = "options")]
    release: Option<String>,
    /// Keep that release, and add the result as a new one
    #[arg(long = "as", value_name = "NAME", group = "options")]
    add: Option<String>,
    /// Upstream's build number for the new base
    #[arg(long, value_name = "N", group = "options")]
    number: Option<u32>,
    /// Why a git pin moves backward, or to a diverged commit
    #[arg(long, group = "options", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    reason: Option<String>,
    /// Report on every patch, and write nothing
    #[arg(long, group = "options")]
    dry_run: bool,
    /// Take the resolved files, and go on
    #[arg(long = "continue")]
    resume: bool,
    /// With --continue: give up what the resolution loses, for this reason
    #[arg(long, value_name = "REASON", conflicts_with_all = ["onto", "abort"], value_parser = clap::builder::NonEmptyStringValueParser::new())]
    retire: Option<String>,
    /// Forget the rebase, and leave the set as it was
    #[arg(long)]
    abort: bool,
}

pub fn run(app: &App, args: RebaseArgs) -> Result<()> {
    let set = app.set()?;
    if args.abort {
        let aborted = rebase::abort(&set)?;
        return app.report(&json!({ "aborted": aborted }), || {
            if aborted {
                "the rebase is aborted"
            } else {
                "no rebase is in progress"
            }
            .into()
        });
    }
    let RebaseArgs {
        onto,
        layer,
        base,
        release,
        add,
        number,
        reason,
        dry_run,
        retire,
        ..
    } = args;
    let report = match onto {
        None => rebase::resume(&set, retire.as_deref())?,
        Some(onto) => {
            let (base, layer) = match layer {
                Some(number) => (base, Some((number, onto))),
                None => (Some(onto), None),
            };
            rebase::start(
                &set,
                &Options {
                    release,
                    base,
                    layer,
                    add,
                    reason,
                    number: number.map(Into::into),
                    dry_run,
                },
            )?
        }
    };
    app.report(&report, || describe(&report))?;
    let conflicted = report
        .patches
        .iter()
        .filter(|patch| patch.status == Status::Conflicted)
        .count();
    match (&report.path, report.patches.last()) {
        (Some(path), Some(patch)) => Err(Error::patch(format!(
            "the rebase stopped at patch {}; the set is unchanged",
            patch.id
        ))
        .hint(format!(
            "mend the files in {}, and run `lfpatch rebase --continue`; `--abort` gives up",
            path.display()
        ))),
        _ if dry_run && conflicted > 0 => Err(Error::patch(format!(
            "{} would conflict; nothing was written",
            count(conflicted, "patch")
        ))),
        _ => Ok(()),
    }
}

fn describe(report: &Report) -> String {
    let mut text: String = report
        .pins
        .iter()
        .map(|movement| format!("{movement}\n"))
        .collect();
    let rows = table(report.patches.iter().map(|patch| {
        [
            patch.id.clone(),
            patch.status.to_string(),
            patch.file.clone(),
        ]
    }));
    for (row, patch) in rows.lines().zip(&report.patches) {
        text += &excerpt(&remarks(patch))
            .lines()
            .fold(format!("{row}\n"), |rows, remark| {
                format!("{rows}    {remark}\n")
            });
    }
    text.extend(
        report
            .changed
            .iter()
            .map(|path| format!("updated {path}\n")),
    );
    text.extend(
        report
            .tree
            .map(|tree| format!("release {}: tree {tree}\n", report.release)),
    );
    text
}

fn remarks(patch: &PatchReport) -> Vec<String> {
    if patch.status == Status::Blocked {
        return vec![format!("waits for {}", patch.blocked_by.join(", "))];
    }
    let verb = if patch.retired.is_some() {
        "retired"
    } else {
        "lost"
    };
    patch
        .conflicts
        .iter()
        .cloned()
        .chain(patch.lost.iter().map(|what| format!("{verb} {what}")))
        .collect()
}
