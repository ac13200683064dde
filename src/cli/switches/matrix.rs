//! `lfpatch matrix`.

use std::path::PathBuf;

use lfpatch::Result;
use lfpatch::gate::{Bench, Report};
use lfpatch::markup::{code, markdown_table};
use lfpatch::switch::matrix::{self, Row, Shard};
use lfpatch::switch::spell;
use lfpatch::trial::Subject;
use serde_json::json;

use super::{BinaryArgs, SubjectArgs, check_places, deliver};
use crate::cli::{App, table};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Run the recipe's gates on each row
    #[arg(long)]
    run: bool,
    /// Only share I of N, counted from 1
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Only this row; repeat it for several
    #[arg(long, value_name = "NAME")]
    row: Vec<String>,
    /// Only this gate; repeat it for several
    #[arg(long, value_name = "NAME", requires = "run")]
    gate: Vec<String>,
    /// Pass even if this row or gate, or with no name any, cannot run
    #[arg(long, value_name = "NAME", num_args = 0..=1, default_missing_value = "*", requires = "run")]
    allow_skip: Vec<String>,
    /// Run everything again, whatever results are cached
    #[arg(long, requires = "run")]
    no_cache: bool,
    /// Write Markdown to FILE, or with no FILE in place of the table
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    markdown: Option<PathBuf>,
    /// The same for JUnit XML
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-", requires = "run")]
    junit: Option<PathBuf>,
    #[command(flatten)]
    binaries: BinaryArgs,
    #[command(flatten)]
    subject: SubjectArgs,
}

impl Args {
    pub fn run(self, app: &App) -> Result<()> {
        check_places(app, &[self.markdown.as_deref(), self.junit.as_deref()])?;
        let set = app.set()?;
        let subject = self.subject.subject(&set)?;
        let mut rows = matrix::rows(&subject.model)?;
        if !self.row.is_empty() {
            rows = self
                .row
                .iter()
                .map(|name| matrix::find(&rows, name).cloned())
                .collect::<Result<_>>()?;
        }
        if let Some(shard) = self.shard {
            rows = shard.of(rows);
        }
        if self.run {
            self.run_gates(app, &subject, rows)
        } else {
            self.list(app, &rows)
        }
    }

    fn list(&self, app: &App, rows: &[Row]) -> Result<()> {
        let heading = ["row", "output", "variables"];
        let cells = || {
            rows.iter().map(|row| {
                [
                    row.name.clone(),
                    row.promise.label().into(),
                    spell(&row.env),
                ]
            })
        };
        let markdown = || {
            markdown_table(
                &heading,
                cells().map(|[name, promise, env]| [code(&name), promise, code(&env)]),
            )
        };
        let text = || table(std::iter::once(heading.map(String::from)).chain(cells()));
        deliver(
            app,
            &json!({ "rows": rows }),
            &text,
            &[(self.markdown.as_deref(), &markdown)],
        )
    }

    fn run_gates(&self, app: &App, subject: &Subject, rows: Vec<Row>) -> Result<()> {
        let gates = subject.gates(&self.gate)?;
        let mut bench = Bench::new(
            subject,
            &gates,
            self.binaries.binary.as_deref(),
            self.binaries.base_binary.as_deref(),
        )?;
        bench.use_cache = !self.no_cache;
        let report = bench.run(rows)?;
        let text = || {
            table(std::iter::once(Report::HEADING.map(String::from)).chain(report.cells()))
                + &report.summary().join("\n")
        };
        deliver(
            app,
            &report,
            &text,
            &[
                (self.markdown.as_deref(), &|| report.markdown()),
                (self.junit.as_deref(), &|| report.junit()),
            ],
        )?;
        report.warnings.iter().for_each(|warning| app.warn(warning));
        report.conclude(|row, gate| {
            self.allow_skip
                .iter()
                .any(|name| ["*", row, gate].contains(&name.as_str()))
        })
    }
}
