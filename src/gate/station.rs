//! One gate, ready to judge rows: the base's output, the noise floor, and the cached results.

use std::cell::OnceCell;
use std::path::Path;
use std::time::Instant;

use bstr::ByteSlice;

use super::difference::first_difference;
use super::procedure::{Procedure, Product};
use super::report::Floor;
use super::verdict::{Observation, Verdict, check_listing, judge};
use super::{Bench, Compare, Gate, Script, logits};
use crate::digest::Sha256;
use crate::switch::{Budget, Env};
use crate::trial::{Engine, Subject};
use crate::{Error, Result, ResultExt, files};

pub struct Station<'b, 'a> {
    bench: &'b Bench<'a>,
    subject: &'a Subject<'a>,
    gate: &'a Gate,
    procedure: Procedure<'b, 'a>,
    budget: Budget,
    /// The KLD between the base's two paths.
    noise: Option<f64>,
    /// The procedure's digest if it has one, or why the gate cannot run.
    key: Result<Option<Sha256>, String>,
    /// The base's output, or why there is none. Cached results need neither.
    reference: OnceCell<Result<Product, String>>,
    base_repeats: OnceCell<bool>,
}

impl<'b, 'a> Station<'b, 'a> {
    pub fn open(bench: &'b Bench<'a>, gate: &'a Gate) -> Result<Self> {
        let (subject, procedure) = (bench.subject, Procedure::new(bench, gate));
        let name = || format!("gate {}", gate.name);
        let key = match procedure.prepare().context(name)? {
            Some(obstacle) => Err(obstacle),
            None => Ok(procedure.digest().context(name)?),
        };
        let tolerance = &subject.set.manifest.tolerance;
        let budget = tolerance.budget(gate.tolerance.as_deref());
        let mut station = Self {
            bench,
            subject,
            gate,
            procedure,
            budget: budget.expect("the gates were validated"),
            noise: None,
            key,
            reference: OnceCell::new(),
            base_repeats: OnceCell::new(),
        };
        station.noise = station.measure_noise().context(name)?;
        Ok(station)
    }

    pub fn floor(&self) -> Floor {
        Floor {
            gate: self.gate.name.clone(),
            measured: self.noise,
            limit: self.budget.floor(self.noise.unwrap_or(0.0)),
        }
    }

    /// Runs the gate with these switches, and holds it to what they promise.
    pub fn verdict(&self, row: &Env) -> Result<Verdict> {
        let start = Instant::now();
        let (observation, cached) = self.cached(Some(row), || self.observe(row))?;
        let script = match observation {
            // Nothing shows that a script gave a switch its argument, so it has not measured that.
            Observation::Identical => Script::Shown,
            _ => Script::Any,
        };
        let promise = self.gate.view(&self.subject.model, script).promise(row);
        let (status, detail) = judge(&observation, promise, &self.budget, self.floor().limit);
        Ok(Verdict {
            gate: self.gate.name.clone(),
            status,
            detail,
            promise,
            divergence: if let Observation::Diverges(divergence) = observation {
                Some(divergence)
            } else {
                None
            },
            measures: self.gate.compare == Compare::Logits,
            cached,
            seconds: start.elapsed().as_secs_f64(),
        })
    }

    fn base(&self) -> &Engine {
        let base = self.bench.base.as_ref();
        base.expect("a bench has a base if a gate compares with it")
    }

    /// `None` unless the gate has a second path, and both run.
    fn measure_noise(&self) -> Result<Option<f64>> {
        if self.gate.floor.is_empty() {
            return Ok(None);
        }
        let measure = || self.against_base(self.base(), &self.gate.floor, &self.subject.base_env());
        match self.cached(None, measure)?.0 {
            Observation::Diverges(divergence) => Ok(Some(divergence.kld)),
            Observation::Broken(why) => {
                Err(Error::failed(why).context("cannot measure the noise floor"))
            }
            Observation::CannotRun(_) => Ok(None),
            _ => Ok(Some(0.0)),
        }
    }

    fn observe(&self, row: &Env) -> Result<Observation> {
        let (engine, words) = (&self.bench.engine, &self.gate.command);
        if self.gate.compare.needs_base() {
            return self.against_base(engine, words, row);
        }
        Ok(match self.procedure.execute(engine, words, row)? {
            Ok(output) if self.gate.compare == Compare::Switches => {
                let listing = fs_err::read(&output.path)?;
                check_listing(&self.subject.model, row, &listing.to_str_lossy())
            }
            Ok(_) => Observation::Succeeded,
            Err(observation) => observation,
        })
    }

    /// What a row, or with none the base's second path, shows, and whether that came from the cache.
    fn cached(
        &self,
        row: Option<&Env>,
        observe: impl FnOnce() -> Result<Observation>,
    ) -> Result<(Observation, bool)> {
        let key = match &self.key {
            Ok(Some(key)) => Sha256::of(serde_json::to_vec(&(key, row))?),
            Ok(None) => return Ok((observe()?, false)),
            Err(obstacle) => return Ok((Observation::CannotRun(obstacle.clone()), false)),
        };
        let folder = self.subject.set.context.cache.folder("gates")?;
        let path = folder.join(format!("{key}.json"));
        if self.bench.use_cache
            && let Ok(Some(observation)) = files::load(&path)
        {
            return Ok((observation, true));
        }
        let observation = observe()?;
        if observation.is_lasting() {
            files::write_if_changed(&path, serde_json::to_vec(&observation)?)?;
        } else {
            files::optional(fs_err::remove_file(&path))?;
        }
        Ok((observation, false))
    }

    fn against_base(&self, engine: &Engine, words: &[String], row: &Env) -> Result<Observation> {
        if self.reference.get().is_none() {
            let reference = self.run_base()?;
            self.reference.get_or_init(|| reference);
        }
        let reference = match self.reference.get().expect("it was just set") {
            Ok(reference) => &reference.path,
            Err(why) => {
                return Ok(Observation::CannotRun(format!(
                    "the base cannot run it: {why}"
                )));
            }
        };
        let output = match self.procedure.execute(engine, words, row)? {
            Ok(output) => output,
            Err(observation) => return Ok(observation),
        };
        let Some(place) = first_difference(reference, &output.path)? else {
            return Ok(Observation::Identical);
        };
        Ok(match self.gate.compare {
            Compare::Logits => logits::compare(reference, &output.path).map_or_else(
                |error| Observation::Broken(error.to_string()),
                Observation::Diverges,
            ),
            _ if self.base_repeats(reference)? => Observation::Differs(place),
            _ => Observation::Broken(format!(
                "the base's own output changes from run to run; {place}"
            )),
        })
    }

    /// An output that is empty or unreadable would let every row pass, so it does not count.
    fn run_base(&self) -> Result<Result<Product, String>> {
        let (words, env) = (&self.gate.command, self.subject.base_env());
        Ok(match self.procedure.execute(self.base(), words, &env)? {
            Ok(output) if fs_err::metadata(&output.path)?.len() == 0 => {
                Err("its output is empty".into())
            }
            Ok(output) if self.gate.compare == Compare::Logits => {
                logits::compare(&output.path, &output.path)
                    .map(|_| output)
                    .map_err(|error| error.to_string())
            }
            Ok(output) => Ok(output),
            Err(Observation::Broken(why) | Observation::CannotRun(why)) => Err(why),
            Err(other) => unreachable!("{other:?} is no failure"),
        })
    }

    /// Whether the base gives the same output twice. If not, a difference is not the row's fault.
    fn base_repeats(&self, reference: &Path) -> Result<bool> {
        if let Some(&repeats) = self.base_repeats.get() {
            return Ok(repeats);
        }
        let repeats = match self.run_base()? {
            Ok(again) => first_difference(reference, &again.path)?.is_none(),
            Err(_) => false,
        };
        Ok(*self.base_repeats.get_or_init(|| repeats))
    }
}
