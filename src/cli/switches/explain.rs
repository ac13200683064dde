//! `lfpatch explain`.

use lfpatch::Result;
use lfpatch::switch::explain::Explanation;
use lfpatch::trial::{self, Target};

use super::SubjectArgs;
use crate::cli::{App, table};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    subject: SubjectArgs,
    /// The engine's arguments, for the switches that matter only with one of them
    #[arg(last = true)]
    arguments: Vec<String>,
}

impl Args {
    pub fn run(self, app: &App) -> Result<()> {
        let set = app.set()?;
        let subject = match self.subject.target {
            Some(_) => self.subject.subject(&set)?,
            None => self.subject.subject_on(&set, Target::host())?,
        };
        let model = if self.arguments.is_empty() {
            subject.model
        } else {
            subject.model.given(&self.arguments)
        };
        let explanation = Explanation::new(&model, &trial::environment());
        app.report(&explanation, || {
            let gpus = if model.machine.gpus.is_empty() {
                "no GPU".into()
            } else {
                model.machine.gpus.join(", ")
            };
            let rows = model.switches.iter().map(|switch| {
                let entry = &explanation.switches[&switch.name];
                [
                    switch.name.clone(),
                    entry.value.escape_debug().to_string(),
                    entry.patch.clone().unwrap_or_default(),
                    entry.why.clone(),
                ]
            });
            let heading = ["switch", "value", "patch", "why"].map(String::from);
            let body = if model.switches.is_empty() {
                "there are no switches".into()
            } else {
                table(std::iter::once(heading).chain(rows))
            };
            format!("{}, with {gpus}\n{body}", subject.selection.place())
        })?;
        explanation
            .warnings
            .iter()
            .for_each(|warning| app.warn(warning));
        explanation.verdict()
    }
}
