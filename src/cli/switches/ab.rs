//! `lfpatch ab`.

use std::path::PathBuf;

use lfpatch::ab::{self, Plan, Report, Sample};
use lfpatch::progress::Unit;
use lfpatch::recipe::Variables;
use lfpatch::selection::Request;
use lfpatch::switch::Env;
use lfpatch::switch::explain::Explanation;
use lfpatch::trial::{self, Engine, Run, Subject};
use lfpatch::{Error, Result};

use super::{BinaryArgs, SubjectArgs, check_places, deliver};
use crate::cli::{App, table};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A variable for side A, the baseline; repeat it for several
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = assignment)]
    a: Vec<(String, String)>,
    /// The same for side B
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = assignment)]
    b: Vec<(String, String)>,
    /// Build A without this patch
    #[arg(
        long,
        value_name = "ID",
        value_delimiter = ',',
        conflicts_with = "base_binary"
    )]
    base_without: Vec<String>,
    /// Build A with none of the set's patches
    #[arg(long, conflicts_with = "base_binary")]
    base_unpatched: bool,
    /// Build A on this release
    #[arg(long, value_name = "R", conflicts_with = "base_binary")]
    base_release: Option<String>,
    /// How many times to measure each side
    #[arg(long, value_name = "N", default_value_t = 10)]
    rounds: u16,
    /// Rounds that run first and do not count
    #[arg(long, value_name = "N", default_value_t = 1)]
    warm_up: u16,
    /// The chance that equal sides show no difference in any test
    #[arg(long, value_name = "P", default_value_t = 0.95)]
    confidence: f64,
    /// Time the whole command, and do not read its output
    #[arg(long)]
    wall_clock: bool,
    /// Write Markdown to FILE, or with no FILE in place of the table
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    markdown: Option<PathBuf>,
    /// Write a chart of speed over prompt length
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    #[command(flatten)]
    binaries: BinaryArgs,
    #[command(flatten)]
    subject: SubjectArgs,
    /// A benchmark that prints llama-bench's JSON; {binary} is each side's binary, and {bin} its folder
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

fn assignment(text: &str) -> Result<(String, String)> {
    let parts = text.split_once('=').filter(|(name, _)| !name.is_empty());
    parts
        .map(|(name, value)| (name.into(), value.into()))
        .ok_or_else(|| Error::invalid("expected NAME=VALUE"))
}

impl Args {
    pub fn run(self, app: &App) -> Result<()> {
        check_places(app, &[self.markdown.as_deref(), self.svg.as_deref()])?;
        let plan = Plan {
            warm_up: self.warm_up.into(),
            rounds: self.rounds.into(),
            confidence: self.confidence,
        };
        plan.validate()?;
        let set = app.set()?;
        let subject = self.subject.subject(&set)?;
        let base = Subject::new(&set, subject.target.clone(), self.base_request(&subject)?)?;
        let envs = [
            self.env(app, &base, &self.a)?,
            self.env(app, &subject, &self.b)?,
        ];
        let engines = self.engines(&subject, &base.request)?;
        let mut sides = [0, 1].map(|side| ab::Subject {
            env: envs[side].clone(),
            engine: engines[side].clone(),
            device: String::new(),
        });
        let task = app.context.progress.start(
            "measuring",
            Unit::Items,
            Some(2 * (plan.warm_up + plan.rounds) as u64),
        );
        let tests = plan.run(|side| {
            let sample = self
                .measure(&sides[side as usize])
                .map_err(|error| error.context(format!("cannot measure side {side:?}")))?;
            sides[side as usize].device.clone_from(&sample.device);
            task.advance(1);
            Ok(sample)
        })?;
        drop(task);
        let [a, b] = sides;
        let unit = if self.wall_clock {
            "runs/s"
        } else {
            "tokens/s"
        };
        let report = Report {
            a,
            b,
            arguments: self.command.clone(),
            plan,
            unit,
            tests,
        };
        let text = || {
            table(std::iter::once(report.heading()).chain(report.cells()))
                + &report.notes().join("\n")
        };
        deliver(
            app,
            &report,
            &text,
            &[
                (self.markdown.as_deref(), &|| report.markdown()),
                (self.svg.as_deref(), &|| report.svg()),
            ],
        )
    }

    /// A side's variables, over the switches that the caller has set, so that the report shows both.
    fn env(&self, app: &App, subject: &Subject, stated: &[(String, String)]) -> Result<Env> {
        let mut env = subject.model.own(&trial::environment());
        env.extend(stated.iter().cloned());
        let explanation = Explanation::new(&subject.model, &env);
        explanation
            .warnings
            .iter()
            .for_each(|warning| app.warn(warning));
        explanation.verdict().map(|()| env)
    }

    fn engines(&self, subject: &Subject, base: &Request) -> Result<[Option<Engine>; 2]> {
        let BinaryArgs {
            binary,
            base_binary,
        } = &self.binaries;
        let two_builds = base_binary.is_some()
            || self.base_unpatched
            || self.base_release.is_some()
            || !self.base_without.is_empty();
        if !Engine::is_named_in(&self.command) {
            let unused = Error::invalid("the command does not use the binary")
                .hint("write {binary} where its path belongs");
            return if two_builds || binary.is_some() {
                Err(unused)
            } else {
                Ok([None, None])
            };
        }
        let b = subject.engine(binary.as_deref(), &subject.request)?;
        let a = if two_builds {
            subject.engine(base_binary.as_deref(), base)?
        } else {
            b.clone()
        };
        if two_builds && a.tree.is_some() && (a.tree, a.sha256) == (b.tree, b.sha256) {
            return Err(Error::invalid("A and B are the same build").hint(
                "`lfpatch list` shows the patches; an optional one is in B only with --with",
            ));
        }
        Ok([Some(a), Some(b)])
    }

    fn base_request(&self, subject: &Subject) -> Result<Request> {
        let id = |name: &String| Ok(&subject.set.manifest.patch(name)?.id);
        let left_out: Vec<_> = self.base_without.iter().map(id).collect::<Result<_>>()?;
        let mut base = subject.request.clone();
        base.with.retain(|name| {
            !self.base_unpatched && !id(name).is_ok_and(|id| left_out.contains(&id))
        });
        base.without.extend_from_slice(&self.base_without);
        Ok(Request {
            unpatched: base.unpatched || self.base_unpatched,
            release: self.base_release.clone().or(base.release),
            ..base
        })
    }

    fn measure(&self, side: &ab::Subject) -> Result<Sample> {
        let run = Run::of(
            trial::command(&self.command, side.engine.as_ref(), Variables::default())?
                .envs(&side.env),
            None,
        )?;
        match run.failure()? {
            Some(failure) => Err(Error::failed(failure)),
            None if self.wall_clock => Ok(Sample::timed(run.elapsed)),
            None => Sample::parse(&fs_err::read(&run.stdout)?),
        }
    }
}
