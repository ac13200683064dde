//! One gate, ready to run: its inputs, the base's output, and its cached results.

use std::cell::OnceCell;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use tempfile::TempDir;

use super::bench::Bench;
use super::report::Floor;
use super::verdict::{Observation, Verdict, check_listing, judge};
use super::{Compare, Gate, logits};
use crate::digest::Sha256;
use crate::recipe::Variables;
use crate::switch::{self, Budget, Env, fits};
use crate::trial::{self, Engine, Run};
use crate::{Error, Result, ResultExt, files};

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

/// A command's output, or why there is none.
type Output = std::result::Result<Product, Observation>;

struct Product {
    path: PathBuf,
    _storage: (TempDir, Run),
}

pub struct Station<'b, 'a> {
    bench: &'b Bench<'a>,
    gate: &'a Gate,
    env: Env,
    budget: Budget,
    /// The KLD between the base's two paths.
    noise: Option<f64>,
    /// A digest of all but the row that a result depends on, or why the gate cannot run.
    key: std::result::Result<Sha256, String>,
    reference: OnceCell<std::result::Result<Product, String>>,
    base_repeats: OnceCell<bool>,
}

impl<'b, 'a> Station<'b, 'a> {
    pub fn open(bench: &'b Bench<'a>, gate: &'a Gate) -> Result<Self> {
        let patterns = || {
            PASSED
                .iter()
                .copied()
                .chain(gate.pass_env.iter().map(String::as_str))
        };
        let mut env = trial::environment();
        env.retain(|name, _| patterns().any(|pattern| fits(pattern, name)));
        env.retain(|name, _| {
            !switch::names(&bench.subject.set.manifest).any(|switch| switch == name)
        });
        env.extend(gate.env.clone());
        let budget = bench
            .subject
            .set
            .manifest
            .tolerance
            .budget(gate.tolerance.as_deref())
            .expect("the gates were validated");
        let mut station = Self {
            bench,
            gate,
            env,
            budget,
            noise: None,
            key: Err(String::new()),
            reference: OnceCell::new(),
            base_repeats: OnceCell::new(),
        };
        station.key = match station.prepare()? {
            Some(obstacle) => Err(obstacle),
            None => Ok(station.digest()?),
        };
        station.noise = station.measure_noise()?;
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
        let (start, promise) = (
            Instant::now(),
            self.bench
                .subject
                .model
                .given(&self.gate.command)
                .promise(row),
        );
        let (observation, cached) = self.observe(row)?;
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
            compared: self.gate.compare.needs_base(),
            cached,
            seconds: start.elapsed().as_secs_f64(),
        })
    }

    /// Makes the inputs. Returns what stands in the way.
    fn prepare(&self) -> Result<Option<String>> {
        if !self.gate.prepare.is_empty()
            && !self.bench.prepared.borrow().contains(&*self.gate.prepare)
        {
            let command = trial::command(
                &self.gate.prepare,
                Some(&self.bench.engine),
                Variables::default(),
            );
            let mut command = command.context(|| format!("gate {}", self.gate.name))?;
            let run = Run::of(
                command.current_dir(&self.bench.subject.set.root),
                Some(self.timeout()),
            );
            if let Some(failure) =
                run.map_or_else(|error| Ok(Some(error.to_string())), |run| run.failure())?
            {
                return Ok(Some(format!("its inputs cannot be prepared: {failure}")));
            }
            self.bench.prepared.borrow_mut().insert(&self.gate.prepare);
        }
        let missing = self
            .gate
            .inputs
            .iter()
            .find(|path| !self.bench.subject.set.root.join(path).exists());
        Ok(missing.map(|path| format!("the input {} is missing", path.display())))
    }

    fn timeout(&self) -> Duration {
        Duration::from_secs(self.gate.timeout.into())
    }

    /// Covers the binaries, their libraries, the inputs, and every file that a command names.
    fn digest(&self) -> Result<Sha256> {
        let mut paths = Vec::new();
        for input in &self.gate.inputs {
            for entry in walkdir::WalkDir::new(self.bench.subject.set.root.join(input))
                .follow_links(true)
                .sort_by_file_name()
            {
                paths.push(entry?.into_path());
            }
        }
        for engine in std::iter::once(&self.bench.engine).chain(&self.bench.base) {
            paths.extend(
                engine
                    .libraries()?
                    .into_iter()
                    .chain([engine.binary.clone()]),
            );
            let words = engine
                .variables(Variables::default().with("out", ""))
                .expand_all(&[&self.gate.command[..], &self.gate.floor].concat());
            let words = words.context(|| format!("gate {}", self.gate.name))?;
            let named = words.iter().flat_map(|word| {
                [
                    word.as_str(),
                    word.split_once('=').map_or("", |(_, value)| value),
                ]
            });
            paths.extend(named.map(|word| self.bench.subject.set.root.join(word)));
        }
        let files = paths
            .iter()
            .filter(|path| path.is_file())
            .map(|path| self.bench.digest(path))
            .collect::<Result<Vec<_>>>()?;
        let parts = (
            env!("CARGO_PKG_VERSION"),
            self.gate,
            &self.env,
            self.bench.subject.base_env(),
            &self.bench.hardware,
            files,
        );
        Ok(Sha256::of(serde_json::to_vec(&parts)?))
    }

    /// `None` unless the gate has a second path, and both run.
    fn measure_noise(&self) -> Result<Option<f64>> {
        let Some(base) = self
            .bench
            .base
            .as_ref()
            .filter(|_| !self.gate.floor.is_empty())
        else {
            return Ok(None);
        };
        match self
            .cached(None, || {
                self.against_base(base, &self.gate.floor, &self.bench.subject.base_env())
            })?
            .0
        {
            Observation::Diverges(divergence) => Ok(Some(divergence.kld)),
            Observation::Broken(why) => Err(Error::failed(format!(
                "gate {}: cannot measure the noise floor: {why}",
                self.gate.name
            ))),
            Observation::CannotRun(_) => Ok(None),
            _ => Ok(Some(0.0)),
        }
    }

    /// What the gate shows for a row, and whether that came from the cache.
    fn observe(&self, row: &Env) -> Result<(Observation, bool)> {
        self.cached(Some(row), || match self.gate.compare {
            Compare::Exit => Ok(self
                .execute(&self.bench.engine, &self.gate.command, row)?
                .err()
                .unwrap_or(Observation::Succeeded)),
            Compare::Switches => Ok(
                match self.execute(&self.bench.engine, &self.gate.command, row)? {
                    Ok(output) => check_listing(
                        &self.bench.subject.model,
                        row,
                        &fs_err::read(&output.path)?.to_str_lossy(),
                    ),
                    Err(observation) => observation,
                },
            ),
            Compare::Identical | Compare::Logits => {
                self.against_base(&self.bench.engine, &self.gate.command, row)
            }
        })
    }

    fn cached(
        &self,
        row: Option<&Env>,
        observe: impl FnOnce() -> Result<Observation>,
    ) -> Result<(Observation, bool)> {
        let key = match &self.key {
            Ok(key) => Sha256::of(serde_json::to_vec(&(key, row))?),
            Err(obstacle) => return Ok((Observation::CannotRun(obstacle.clone()), false)),
        };
        let path = self
            .bench
            .subject
            .set
            .context
            .cache
            .folder("gates")?
            .join(format!("{key}.json"));
        let stored = files::optional(fs_err::read(&path))?.filter(|_| self.bench.use_cache);
        if let Some(observation) = stored.and_then(|bytes| serde_json::from_slice(&bytes).ok()) {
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
        let output = match self.execute(engine, words, row)? {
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
    fn run_base(&self) -> Result<std::result::Result<Product, String>> {
        let base = self.bench.base.as_ref().ok_or_else(|| {
            Error::invalid(format!(
                "gate {} needs a base to compare with",
                self.gate.name
            ))
        })?;
        Ok(
            match self.execute(base, &self.gate.command, &self.bench.subject.base_env())? {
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
            },
        )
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

    fn execute(&self, engine: &Engine, words: &[String], row: &Env) -> Result<Output> {
        let folder = tempfile::tempdir()?;
        let out = folder.path().join("out");
        let mut command = trial::command(
            words,
            Some(engine),
            Variables::default().with("out", out.display()),
        )?;
        command
            .current_dir(&self.bench.subject.set.root)
            .env_clear()
            .envs(&self.env)
            .envs(row);
        let run = Run::of(&mut command, Some(self.timeout()))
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

/// Where two files part, in words.
fn first_difference(expected: &Path, found: &Path) -> Result<Option<String>> {
    const SHOWN: usize = 30;
    let open =
        |path: &Path| fs_err::File::open(path).map(|file| BufReader::with_capacity(1 << 16, file));
    let (mut expected, mut found, mut line) = (open(expected)?, open(found)?, 1);
    loop {
        let (ours, theirs) = (expected.fill_buf()?, found.fill_buf()?);
        let shared = if ours == theirs {
            ours.len()
        } else {
            ours.iter().zip(theirs).take_while(|(a, b)| a == b).count()
        };
        if ours.is_empty() && theirs.is_empty() {
            return Ok(None);
        }
        line += memchr::memchr_iter(b'\n', &ours[..shared]).count();
        if shared == 0 || shared < ours.len().min(theirs.len()) {
            let start = ours[..shared]
                .rfind_byte(b'\n')
                .map_or(0, |end| end + 1)
                .max(shared.saturating_sub(SHOWN));
            let excerpt = |bytes: &[u8]| {
                format!(
                    "{:?}",
                    bytes[start..bytes.len().min(shared + SHOWN)]
                        .split(|&byte| byte == b'\n')
                        .next()
                        .unwrap_or_default()
                        .as_bstr()
                )
            };
            return Ok(Some(format!(
                "line {line} has {} for the base's {}",
                excerpt(theirs),
                excerpt(ours)
            )));
        }
        expected.consume(shared);
        found.consume(shared);
    }
}
