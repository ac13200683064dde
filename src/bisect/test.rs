//! The question that a bisection keeps asking.

use std::path::Path;
use std::time::Duration;

use super::Outcome;
use crate::Result;
use crate::gate::{Bench, Station, Status};
use crate::recipe::Variables;
use crate::switch::{self, Env, spell};
use crate::trial::{self, Engine, Run, Subject};

/// The exit code for "this cannot be tested", as in `git bisect run`.
const CANNOT_TEST: i32 = 125;

#[derive(Clone, Debug)]
pub enum Test {
    /// Bad if it fails or runs out of time.
    Command {
        words: Vec<String>,
        timeout: Option<Duration>,
    },
    /// Bad if the recipe's gate of this name fails.
    Gate(String),
}

/// Binaries to use in place of builds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Prebuilt<'a> {
    pub binary: Option<&'a Path>,
    pub base: Option<&'a Path>,
}

type Ask<'a> = &'a dyn Fn(&Env) -> Result<Outcome>;

impl Test {
    /// Whether it sees which patches are applied.
    pub fn follows_patches(&self) -> bool {
        match self {
            Self::Command { words, .. } => Engine::is_named_in(words) || names_source(words),
            Self::Gate(_) => true,
        }
    }

    /// Gets `subject` ready once, and lets `work` test it with any switches.
    pub fn on<T>(
        &self,
        subject: &Subject,
        prebuilt: Prebuilt,
        work: impl FnOnce(Ask) -> Result<T>,
    ) -> Result<T> {
        let announce = |env: &Env, outcome: Outcome, detail: &str| {
            let setting = if env.is_empty() {
                "defaults".into()
            } else {
                spell(env)
            };
            subject
                .set
                .context
                .progress
                .note(format!("{} {setting}  {detail}", outcome.label()).trim_end());
            Ok(outcome)
        };
        match self {
            Self::Gate(name) => {
                let gates = subject.gates(std::slice::from_ref(name))?;
                let mut bench = Bench::new(subject, &gates, prebuilt.binary, prebuilt.base)?;
                bench.use_cache = false;
                let station = Station::open(&bench, &gates[0])?;
                work(&|env| {
                    let verdict = station.verdict(env)?;
                    let outcome = match verdict.status {
                        Status::Pass => Outcome::Good,
                        Status::Fail => Outcome::Bad,
                        Status::Skip | Status::Undecided => Outcome::Unknown,
                    };
                    announce(env, outcome, &verdict.detail)
                })
            }
            Self::Command { words, timeout } => {
                let engine = Engine::is_named_in(words)
                    .then(|| subject.engine(prebuilt.binary, &subject.request))
                    .transpose()?;
                let scratch = tempfile::tempdir()?;
                let source = scratch.path().join("tree");
                if names_source(words) {
                    subject.set.apply(&subject.selection, &source, false)?;
                }
                work(&|env| {
                    let mut command = trial::command(
                        words,
                        engine.as_ref(),
                        Variables::default().with("source", source.display()),
                    )?;
                    for name in switch::names(&subject.set.manifest) {
                        command.env_remove(name);
                    }
                    let run = Run::of(command.envs(env), *timeout)?;
                    let outcome = match run.code() {
                        Some(0) => Outcome::Good,
                        Some(CANNOT_TEST) => Outcome::Unknown,
                        _ => Outcome::Bad,
                    };
                    announce(env, outcome, &run.failure()?.unwrap_or_default())
                })
            }
        }
    }
}

fn names_source(words: &[String]) -> bool {
    words.iter().any(|word| word.contains("{source}"))
}
