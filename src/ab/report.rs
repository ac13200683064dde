//! A comparison, with all that is needed to repeat it.

use serde::Serialize;

use super::{Comparison, Plan, Verdict, chart};
use crate::markup::{escape, markdown_table};
use crate::switch::{Env, spell};
use crate::trial::Engine;

#[derive(Debug, Serialize)]
pub struct Report {
    pub a: Subject,
    pub b: Subject,
    pub arguments: Vec<String>,
    #[serde(flatten)]
    pub plan: Plan,
    /// `tokens/s` or `runs/s`.
    pub unit: &'static str,
    pub tests: Vec<Comparison>,
}

/// One side.
#[derive(Debug, Serialize)]
pub struct Subject {
    pub env: Env,
    pub engine: Option<Engine>,
    pub device: String,
}

impl Subject {
    fn describe(&self) -> String {
        let settings = if self.env.is_empty() {
            "defaults".into()
        } else {
            spell(&self.env)
        };
        let parts = [
            settings,
            self.engine
                .as_ref()
                .map(Engine::identity)
                .unwrap_or_default(),
            self.device.clone(),
        ];
        parts
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join("; ")
    }
}

impl Comparison {
    pub(super) fn change(&self) -> String {
        format!("{:+.1}%", 100.0 * self.estimate.change)
    }
}

impl Report {
    pub fn heading(&self) -> [String; 6] {
        let interval = format!("{}% interval", (self.plan.confidence * 1e4).round() / 100.0);
        [
            "test".into(),
            format!("A, {}", self.unit),
            format!("B, {}", self.unit),
            "change".into(),
            interval,
            "verdict".into(),
        ]
    }

    pub fn cells(&self) -> impl Iterator<Item = [String; 6]> {
        self.tests.iter().map(|test| {
            let interval = format!(
                "{:+.1}% to {:+.1}%",
                100.0 * test.estimate.low,
                100.0 * test.estimate.high
            );
            let verdict = match test.verdict {
                Verdict::Faster => "B is faster",
                Verdict::Slower => "B is slower",
                Verdict::NoDifference => "no difference",
            };
            [
                test.test.name.clone(),
                speed(test.a),
                speed(test.b),
                test.change(),
                interval,
                verdict.into(),
            ]
        })
    }

    /// The two sides, the command and the method.
    pub fn notes(&self) -> [String; 4] {
        let command =
            shlex::try_join(self.arguments.iter().map(String::as_str)).unwrap_or_default();
        [
            format!("A: {}", self.a.describe()),
            format!("B: {}", self.b.describe()),
            format!("command: {command}"),
            format!(
                "{} interleaved rounds, after {} to warm up",
                self.plan.rounds, self.plan.warm_up
            ),
        ]
    }

    pub fn markdown(&self) -> String {
        let table = markdown_table(
            &self.heading().each_ref().map(String::as_str),
            self.cells().map(|row| row.map(|cell| escape(&cell))),
        );
        format!(
            "{table}\n{}",
            self.notes()
                .map(|note| format!("- {}\n", escape(&note)))
                .concat()
        )
    }

    pub fn svg(&self) -> String {
        chart::svg(self)
    }
}

/// With at least three digits that count.
pub(super) fn speed(value: f64) -> String {
    let decimals = if value > 0.0 {
        (2.0 - value.log10().floor()).max(0.0)
    } else {
        0.0
    };
    format!("{value:.*}", decimals as usize)
}
