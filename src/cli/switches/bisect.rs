//! `lfpatch bisect`.

use std::time::Duration;

use lfpatch::bisect::{self, Prebuilt, Test};
use lfpatch::switch::explain::Explanation;
use lfpatch::switch::{Env, matrix, spell};
use lfpatch::trial::{self, Subject};
use lfpatch::{Error, Result};
use serde_json::json;

use super::{BinaryArgs, SubjectArgs};
use crate::cli::App;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Start from this row of the matrix [default: this environment, and then every row]
    #[arg(long, value_name = "NAME")]
    row: Option<String>,
    /// Use one of the recipe's gates as the test
    #[arg(long, value_name = "NAME", conflicts_with_all = ["command", "timeout"])]
    gate: Option<String>,
    /// Leave the switches as they are, and look for the first bad patch
    #[arg(long, conflicts_with_all = ["binary", "base_binary"])]
    patches: bool,
    /// Count a run that takes longer as a failure
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<u32>,
    #[command(flatten)]
    binaries: BinaryArgs,
    #[command(flatten)]
    subject: SubjectArgs,
    /// The test: exit 0 is good, 125 cannot tell, and any other is bad. It may use {binary}, {bin} and {source}
    #[arg(last = true, required_unless_present = "gate")]
    command: Vec<String>,
}

impl Args {
    pub fn run(self, app: &App) -> Result<()> {
        let set = app.set()?;
        let subject = self.subject.subject(&set)?;
        let (model, timeout) = (
            &subject.model,
            self.timeout
                .map(|seconds| Duration::from_secs(seconds.into())),
        );
        let test = self.gate.clone().map_or_else(
            || Test::Command {
                words: self.command.clone(),
                timeout,
            },
            Test::Gate,
        );
        let rows = matrix::rows(model)?;
        let starts = match &self.row {
            Some(name) => vec![matrix::find(&rows, name)?.env.clone()],
            None => bisect::starts(model.own(&trial::environment()), rows),
        };
        Explanation::new(model, &starts[0]).verdict()?;
        if self.patches {
            return self.blame_patch(app, &subject, &test, &starts[0]);
        }
        let prebuilt = Prebuilt {
            binary: self.binaries.binary.as_deref(),
            base: self.binaries.base_binary.as_deref(),
        };
        let Some(switches) = test.on(&subject, prebuilt, |ask| {
            bisect::switches(model, &starts, ask)
        })?
        else {
            app.context.progress.note("it fails with every switch off");
            return self.blame_patch(app, &subject, &test, &model.all_off());
        };
        app.report(&json!({ "switches": switches, "patch": null }), || {
            format!("with all else off, it fails with: {}", spell(&switches))
        })
    }

    fn blame_patch(&self, app: &App, subject: &Subject, test: &Test, env: &Env) -> Result<()> {
        if !test.follows_patches() || self.binaries.binary.is_some() {
            return Err(Error::failed("this test cannot tell which patch is at fault")
                .hint("use {binary} or {source} in the command, without --binary, so that lfpatch can vary the patches"));
        }
        let suspects = bisect::patches(subject, test, env)?;
        let ids: Vec<&str> = suspects.iter().map(|patch| &*patch.id).collect();
        match suspects[..] {
            [patch] => app.report(&json!({ "switches": {}, "patch": patch.id }), || {
                format!("the first bad patch is {}", patch.label())
            }),
            _ => {
                app.report(
                    &json!({ "switches": {}, "patch": null, "suspects": ids }),
                    String::new,
                )?;
                Err(Error::failed(format!(
                    "the first bad patch is one of {}, which cannot be tested apart",
                    ids.join(", ")
                )))
            }
        }
    }
}
