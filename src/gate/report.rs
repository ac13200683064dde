//! The results of a run, for people and for CI.

use serde::Serialize;

use super::{Status, Verdict};
use crate::markup::{code, escape, markdown_table, xml};
use crate::switch::matrix::Row;
use crate::switch::{Promise, spell};
use crate::trial::Engine;
use crate::{Error, Result};

#[derive(Debug, Serialize)]
pub struct Report {
    pub engine: Engine,
    pub base: Option<Engine>,
    pub floors: Vec<Floor>,
    pub rows: Vec<RowResult>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Floor {
    pub gate: String,
    pub measured: Option<f64>,
    /// What it counts as, between the least floor and the manifest's cap.
    pub limit: f64,
}

#[derive(Debug, Serialize)]
pub struct RowResult {
    #[serde(flatten)]
    pub row: Row,
    pub status: Status,
    pub gates: Vec<Verdict>,
}

impl RowResult {
    /// A row whose output differs has not passed unless a gate measures the difference. One on
    /// which the switches that may change the output have no effect does not.
    pub(super) fn new(row: Row, mut gates: Vec<Verdict>) -> Self {
        if !gates
            .iter()
            .any(|verdict| verdict.measures && verdict.promise != Promise::Identical)
        {
            for verdict in gates
                .iter_mut()
                .filter(|verdict| verdict.status == Status::Undecided)
            {
                verdict.status = Status::Skip;
                verdict.detail =
                    "differs, as it may, and no `logits` gate that its switches affect says by how much".into();
            }
        }
        Self {
            row,
            status: gates
                .iter()
                .map(|verdict| verdict.status)
                .max()
                .unwrap_or(Status::Skip),
            gates,
        }
    }
}

impl Report {
    pub const HEADING: [&str; 4] = ["row", "gate", "result", "detail"];

    fn verdicts(&self) -> impl Iterator<Item = (&Row, &Verdict)> {
        self.rows
            .iter()
            .flat_map(|result| result.gates.iter().map(|verdict| (&result.row, verdict)))
    }

    pub fn cells(&self) -> impl Iterator<Item = [String; 4]> {
        self.verdicts().map(|(row, verdict)| {
            [
                row.name.clone(),
                verdict.gate.clone(),
                verdict.status.label().into(),
                verdict.detail.clone(),
            ]
        })
    }

    /// The noise floors, the settings of the rows that failed, and the totals.
    pub fn summary(&self) -> Vec<String> {
        let floor = |floor: &Floor| {
            let measured = floor
                .measured
                .map_or("not measured".into(), |kld| format!("measured {kld:.2e}"));
            format!(
                "noise floor of {}: {measured}, counts as {:.2e}",
                floor.gate, floor.limit
            )
        };
        let with = |status: Status| {
            self.rows
                .iter()
                .filter(move |result| result.status == status)
        };
        let failed = with(Status::Fail).filter(|result| !result.row.env.is_empty());
        let [pass, fail, skip] =
            [Status::Pass, Status::Fail, Status::Skip].map(|status| with(status).count());
        let (cached, all) = (
            self.verdicts()
                .filter(|(_, verdict)| verdict.cached)
                .count(),
            self.verdicts().count(),
        );
        let totals = format!(
            "rows: {pass} passed, {fail} failed, {skip} skipped; {cached} of {all} results from the cache"
        );
        let settings =
            failed.map(|result| format!("{} is {}", result.row.name, spell(&result.row.env)));
        self.floors
            .iter()
            .map(floor)
            .chain(settings)
            .chain([totals])
            .collect()
    }

    /// Fails if a row failed, or was skipped where `may_skip(row, gate)` does not allow it.
    pub fn conclude(&self, may_skip: impl Fn(&str, &str) -> bool) -> Result<()> {
        let names = |counts: &dyn Fn(&Row, &Verdict) -> bool| {
            let mut names: Vec<&str> = self
                .verdicts()
                .filter(|(row, verdict)| counts(row, verdict))
                .map(|(row, _)| &*row.name)
                .collect();
            names.dedup();
            names.join(", ")
        };
        let failed = names(&|_, verdict| verdict.status == Status::Fail);
        let skipped = names(&|row, verdict| {
            verdict.status == Status::Skip && !may_skip(&row.name, &verdict.gate)
        });
        if !failed.is_empty() {
            return Err(Error::failed(format!("these rows failed: {failed}"))
                .hint("`lfpatch bisect --row ROW --gate GATE` finds the switches at fault"));
        }
        if !skipped.is_empty() {
            return Err(Error::failed(format!("these rows were skipped: {skipped}"))
                .hint("`--allow-skip[=ROW or GATE]` accepts that"));
        }
        Ok(())
    }

    pub fn markdown(&self) -> String {
        let rows = self.cells().map(|[row, gate, result, detail]| {
            [code(&row), escape(&gate), result, escape(&detail)]
        });
        let engines = [("binary", Some(&self.engine)), ("base", self.base.as_ref())];
        let engines = engines
            .into_iter()
            .filter_map(|(role, engine)| Some(format!("{role}: {}", engine?.identity())));
        let notes: String = engines
            .chain(self.warnings.clone())
            .chain(self.summary())
            .map(|line| format!("- {}\n", escape(&line)))
            .collect();
        format!("{}\n{notes}", markdown_table(&Self::HEADING, rows))
    }

    /// A suite for each row, and a case for each gate that decided.
    pub fn junit(&self) -> String {
        let mut text = String::from(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"lfpatch matrix\">\n",
        );
        for RowResult { row, gates, .. } in &self.rows {
            let cases = || {
                gates
                    .iter()
                    .filter(|verdict| verdict.status != Status::Undecided)
            };
            let [failures, skipped] = [Status::Fail, Status::Skip]
                .map(|status| cases().filter(|verdict| verdict.status == status).count());
            let (name, tests) = (xml(&row.name), cases().count());
            text += &format!(
                "  <testsuite name=\"{name}\" tests=\"{tests}\" failures=\"{failures}\" errors=\"0\" skipped=\"{skipped}\">\n"
            );
            for verdict in cases() {
                let (detail, env) = (xml(&verdict.detail), xml(&spell(&row.env)));
                let body = match verdict.status {
                    Status::Fail => format!("<failure message=\"{detail}\">{env}</failure>"),
                    Status::Skip => format!("<skipped message=\"{detail}\"/>"),
                    _ => format!("<system-out>{detail}</system-out>"),
                };
                text += &format!(
                    "    <testcase classname=\"{name}\" name=\"{}\" time=\"{:.3}\">{body}</testcase>\n",
                    xml(&verdict.gate),
                    verdict.seconds
                );
            }
            text += "  </testsuite>\n";
        }
        text + "</testsuites>\n"
    }
}
