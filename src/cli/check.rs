//! `lfpatch check`.

use clap::Args;
use lfpatch::check::{self, Finding, Kind, Options, Report};
use lfpatch::{Error, Result};

use super::{App, count, table};

#[derive(Debug, Args)]
pub struct CheckArgs {
    /// Write the `context` that was found into the manifest
    #[arg(long)]
    fix: bool,
    /// Also make sure that pins only moved forward since this git revision of the set
    #[arg(long, value_name = "REV")]
    against: Option<String>,
}

pub fn run(app: &App, CheckArgs { fix, against }: CheckArgs) -> Result<()> {
    let report = check::check(&app.set()?, &Options { fix, against })?;
    app.report(&report, || describe(&report))?;
    if report.findings.is_empty() {
        return Ok(());
    }
    let hints = [
        (
            &[Kind::UndeclaredContext, Kind::NeedlessContext][..],
            "`lfpatch check --fix` writes the right `context`",
        ),
        (
            &[Kind::DoesNotApply],
            "`lfpatch apply --unlocked --release R` shows the nearest text, and `lfpatch edit --with ID` merges an optional patch",
        ),
        (
            &[Kind::StaleLock],
            "`lfpatch lock` records the files as they are",
        ),
    ];
    let hints = hints.iter().filter(|(kinds, _)| {
        report
            .findings
            .iter()
            .any(|finding| kinds.contains(&finding.kind))
    });
    let error = Error::failed(format!(
        "the check has {}",
        count(report.findings.len(), "finding")
    ));
    Err(hints.fold(error, |error, (_, hint)| error.hint(hint)))
}

fn describe(report: &Report) -> String {
    let heading = [&["id".into(), "name".into()], &report.releases[..]].concat();
    let rows = report.patches.iter().map(|row| {
        [
            &[row.id.clone(), row.name.clone().unwrap_or_default()],
            &row.releases[..],
        ]
        .concat()
    });
    let line = |finding: &Finding| match finding.releases.len() {
        seen if seen == 0 || seen == report.releases.len() => {
            format!("{}: {}", finding.kind, finding.message)
        }
        _ => format!(
            "{}: {} [{}]",
            finding.kind,
            finding.message,
            finding.releases.join(", ")
        ),
    };
    let mut lines = vec![table(std::iter::once(heading).chain(rows))];
    lines.extend(
        report
            .fixed
            .iter()
            .map(|finding| format!("fixed {}", line(finding))),
    );
    lines.extend(report.notes.iter().map(|note| format!("note: {note}")));
    lines.extend(report.findings.iter().map(line));
    lines.extend(
        report
            .findings
            .is_empty()
            .then(|| "the set is sound".into()),
    );
    lines.join("\n")
}
