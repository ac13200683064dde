//! Running one gate's commands: their environment, their inputs, and all that their results depend on.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;

use super::verdict::Observation;
use super::{Bench, Compare, Gate, inputs};
use crate::digest::Sha256;
use crate::recipe::Variables;
use crate::switch::{self, Env, fits};
use crate::trial::{self, Engine, Run};
use crate::{Result, ResultExt};

/// The exit code by which a command says that it cannot run here, as in Automake and CTest.
const CANNOT_RUN: i32 = 77;

/// What a program needs to start and to find its devices. Anything else that could change the
/// output is kept from gates, so that cached results stay true.
const PASSED: &[&str] = &[
    "PATH",
    "HOME",
    "LD_LIBRARY_PATH",
    "DYLD_LIBRARY_PATH",
    "SYSTEMROOT",
    "SystemRoot",
    "Path",
    "TEMP",
    "TMP",
    "TMPDIR",
    "CUDA_*",
    "NVIDIA_*",
    "HIP_*",
    "HSA_*",
    "ROCM_*",
    "ROCR_*",
    "VK_*",
];

/// A command's output, kept until this is dropped.
pub struct Product {
    pub path: PathBuf,
    _storage: (TempDir, Run),
}

pub struct Procedure<'b, 'a> {
    bench: &'b Bench<'a>,
    gate: &'a Gate,
    root: &'a Path,
    env: Env,
}

impl<'b, 'a> Procedure<'b, 'a> {
    pub fn new(bench: &'b Bench<'a>, gate: &'a Gate) -> Self {
        let set = bench.subject.set;
        let patterns = || {
            PASSED
                .iter()
                .copied()
                .chain(gate.pass_env.iter().map(String::as_str))
        };
        let mut env = trial::environment();
        env.retain(|name, _| patterns().any(|pattern| fits(pattern, name)));
        env.retain(|name, _| switch::names(&set.manifest).all(|switch| switch != name));
        env.extend(gate.env.clone());
        Self {
            bench,
            gate,
            root: &set.root,
            env,
        }
    }

    fn timeout(&self) -> Option<Duration> {
        Some(Duration::from_secs(self.gate.timeout.into()))
    }

    /// Makes the inputs. Returns what stands in the way.
    pub fn prepare(&self) -> Result<Option<String>> {
        let (words, prepared) = (&*self.gate.prepare, &self.bench.prepared);
        if !words.is_empty() && !prepared.borrow().contains(words) {
            let mut command =
                trial::command(words, Some(&self.bench.engine), Variables::default())?;
            let failure = match Run::of(command.current_dir(self.root), self.timeout()) {
                Ok(run) => run.failure()?,
                Err(error) => Some(error.to_string()),
            };
            if let Some(failure) = failure {
                return Ok(Some(format!("its inputs cannot be prepared: {failure}")));
            }
            prepared.borrow_mut().insert(words);
        }
        let mut inputs = self.gate.inputs.iter();
        let missing = inputs.find(|path| !self.root.join(path).exists());
        Ok(missing.map(|path| format!("the input {} is missing", path.display())))
    }

    /// Covers all but the row that a result depends on. `None` if that cannot be known.
    pub fn digest(&self) -> Result<Option<Sha256>> {
        let Self {
            bench, gate, env, ..
        } = self;
        let is_own = |name: &String| {
            gate.env.contains_key(name) || !PASSED.iter().any(|pattern| fits(pattern, name))
        };
        let variables = env.iter().filter(|(name, _)| is_own(name));
        let switches = bench.subject.model.switches.iter();
        let values: Vec<&str> = (variables.map(|(_, value)| &**value))
            .chain(
                switches
                    .flat_map(|switch| &switch.values)
                    .map(|value| &**value),
            )
            .collect();
        let Some(files) = inputs::digests(bench, gate, &values)? else {
            return Ok(None);
        };
        let surroundings = (env, bench.subject.base_env(), &bench.hardware);
        let parts = (env!("CARGO_PKG_VERSION"), gate, surroundings, files);
        Ok(Some(Sha256::of(serde_json::to_vec(&parts)?)))
    }

    /// Runs `words` with the switches `row`, and gives the output or why there is none.
    pub fn execute(
        &self,
        engine: &Engine,
        words: &[String],
        row: &Env,
    ) -> Result<Result<Product, Observation>> {
        let folder = tempfile::tempdir()?;
        let out = folder.path().join("out");
        let variables = Variables::default().with("out", out.display());
        let mut command = trial::command(words, Some(engine), variables)?;
        command.env_clear().envs(&self.env).envs(row);
        for (name, value) in &self.gate.env {
            command.env(name, engine.variables(Variables::default()).expand(value)?);
        }
        let run = Run::of(command.current_dir(self.root), self.timeout())
            .context(|| format!("gate {}", self.gate.name))?;
        let path = if words.iter().any(|word| word.contains("{out}")) {
            out
        } else {
            run.stdout.to_path_buf()
        };
        Ok(match run.failure()? {
            Some(why) if run.code() == Some(CANNOT_RUN) => Err(Observation::CannotRun(why)),
            Some(why) => Err(Observation::Broken(why)),
            None if !path.is_file() && self.gate.compare != Compare::Exit => {
                Err(Observation::Broken("it did not write {out}".into()))
            }
            None => Ok(Product {
                path,
                _storage: (folder, run),
            }),
        })
    }
}
