//! `lfpatch verify`

use std::path::PathBuf;

use lfpatch::package::{Verdict, verify};
use lfpatch::{Error, Result};
use serde_json::json;

use crate::cli::App;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Archives that `lfpatch package` made
    #[arg(required = true, value_name = "ARCHIVE")]
    archives: Vec<PathBuf>,
    /// Also build each again from this set, in a new folder, and compare
    #[arg(long)]
    rebuild: bool,
}

impl Args {
    pub fn run(self, app: &App) -> Result<()> {
        let set = self.rebuild.then(|| app.set()).transpose()?;
        let verdicts = self
            .archives
            .iter()
            .map(|path| verify(path, set.as_ref(), &app.context))
            .collect::<Result<Vec<_>>>()?;
        app.report(&json!({ "archives": verdicts }), || {
            verdicts.iter().map(describe).collect()
        })?;
        match verdicts
            .iter()
            .filter(|verdict| !verdict.differences.is_empty())
            .count()
        {
            0 => Ok(()),
            count => Err(Error::failed(format!(
                "{count} of {} archives did not verify",
                verdicts.len()
            ))),
        }
    }
}

fn describe(verdict: &Verdict) -> String {
    let path = verdict.path.display();
    if verdict.differences.is_empty() {
        return format!("{path} agrees with {}\n", verdict.checked.join(", "));
    }
    verdict
        .differences
        .iter()
        .map(|difference| format!("{path}: {} {}\n", difference.file, difference.problem))
        .collect()
}
