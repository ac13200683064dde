//! The settings worth testing.

use std::collections::HashSet;
use std::str::FromStr;

use serde::Serialize;

use super::cover::{Levels, Problem, Term};
use super::{Condition, Env, Model, Promise, Setting};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Part {
    Defaults,
    AllOff,
    /// One switch on, over all off.
    Alone,
    /// One switch changed from the defaults.
    Flipped,
    Pairwise,
    /// The same among the switches that promise identical output. In other rows a lossy switch
    /// would excuse a small change that two of them make together.
    Exact,
}

#[derive(Clone, Debug, Serialize)]
pub struct Row {
    pub name: String,
    pub part: Part,
    pub env: Env,
    pub promise: Promise,
}

/// Every part's rows. Beyond the first two, a row with the same effect as an earlier one is left out.
pub fn rows(model: &Model) -> Result<Vec<Row>> {
    let space = Space::new(model);
    let (mut rows, mut seen) = (Vec::new(), HashSet::new());
    let mut add = |part: Part, name: String, env: Env| {
        let settings = model.resolve(&env);
        if let Some(violation) = model.violations(&settings).first() {
            return Err(Error::invalid(format!(
                "the row `{name}` breaks a `forbid` rule: {violation}"
            )));
        }
        let effect = |(index, setting): (usize, &Setting)| {
            setting.idle.is_none().then(|| space.level(index, setting))
        };
        let levels: Vec<_> = settings.iter().enumerate().map(effect).collect();
        let is_new = seen.insert(levels) || part == Part::AllOff;
        if is_new {
            rows.push(Row {
                name,
                part,
                promise: model.promise(&env),
                env,
            });
        }
        Ok(is_new)
    };
    add(Part::Defaults, "defaults".into(), Env::new())?;
    add(Part::AllOff, "all-off".into(), model.all_off())?;
    for (part, word, baseline) in [
        (Part::Alone, "alone", model.all_off()),
        (Part::Flipped, "flip", Env::new()),
    ] {
        for (index, setting) in model.resolve(&baseline).iter().enumerate() {
            let switch = model.switches[index];
            for (level, value) in space.levels[index].iter().enumerate() {
                let differs = level != space.level(index, setting)
                    || (setting.idle.is_some() && !switch.is_tunable() && !switch.is_off(value));
                if differs && let Some(env) = space.nearest(&baseline, index, level)? {
                    add(part, format!("{word}:{}={value}", switch.name), env)?;
                }
            }
        }
    }
    for (part, word, problem) in [
        (Part::Pairwise, "pairs", Some(&space.problem)),
        (Part::Exact, "exact", space.exact().as_ref()),
    ] {
        let mut number = 1;
        for row in problem.map_or(Ok(Vec::new()), Problem::cover)? {
            number += usize::from(add(part, format!("{word}:{number}"), space.env(&row))?);
        }
    }
    Ok(rows)
}

/// The row called `name`.
pub fn find<'a>(rows: &'a [Row], name: &str) -> Result<&'a Row> {
    let missing = || {
        Error::invalid(format!("the matrix has no row `{name}`"))
            .hint("`lfpatch matrix` lists the rows")
    };
    rows.iter().find(|row| row.name == name).ok_or_else(missing)
}

/// A model's switches as the factors of a [`Problem`].
struct Space<'a> {
    model: &'a Model<'a>,
    levels: Vec<Vec<String>>,
    problem: Problem,
}

impl<'a> Space<'a> {
    fn new(model: &'a Model<'a>) -> Self {
        let levels: Vec<_> = model
            .switches
            .iter()
            .map(|switch| switch.levels())
            .collect();
        let problem = Problem {
            sizes: levels.iter().map(Vec::len).collect(),
            ..Problem::default()
        };
        let mut space = Self {
            model,
            levels,
            problem,
        };
        for (index, switch) in model.switches.iter().enumerate() {
            let mut needs = space
                .terms(&switch.matters_when)
                .unwrap_or(vec![(index, 0)]);
            needs.extend(
                model
                    .supports(switch)
                    .flat_map(|other| space.problem.needs[other].clone()),
            );
            needs.sort_unstable();
            needs.dedup();
            space.problem.needs.push(needs);
            for rule in &switch.forbid {
                let own = space.term(index, |value| rule.covers(switch, value));
                space.problem.forbidden.extend(
                    space
                        .terms(&rule.when)
                        .map(|terms| [vec![own], terms].concat()),
                );
            }
        }
        space
    }

    fn term(&self, index: usize, holds: impl Fn(&str) -> bool) -> Term {
        let levels = self.levels[index].iter().enumerate();
        (
            index,
            levels
                .map(|(level, value)| Levels::from(holds(value)) << level)
                .sum(),
        )
    }

    /// `None` if the condition cannot hold here.
    fn terms(&self, condition: &Condition) -> Option<Vec<Term>> {
        let terms = condition.switch.iter().filter_map(|(name, wanted)| {
            let index = self.model.position(name)?;
            Some(self.term(index, |value| {
                self.model.switches[index].is_among(value, wanted)
            }))
        });
        self.model
            .fixed_obstacle(condition)
            .is_none()
            .then(|| terms.collect())
    }

    fn level(&self, index: usize, setting: &Setting) -> usize {
        let same = |level: &String| self.model.switches[index].same(level, &setting.value);
        self.levels[index]
            .iter()
            .position(same)
            .expect("defaults and `off` are levels")
    }

    /// `baseline` with one switch at `level`, and others changed only where its effect or a rule demands.
    fn nearest(&self, baseline: &Env, switch: usize, level: usize) -> Result<Option<Env>> {
        let mut domains = self.problem.open();
        if !self.problem.activate(&mut domains, &[(switch, level)])? {
            return Ok(None);
        }
        let (mut env, mut settings) = (baseline.clone(), Vec::new());
        for (index, values) in self.levels.iter().enumerate() {
            let natural = self.level(index, &self.model.next_setting(&env, &settings));
            for level in std::iter::once(natural).chain(0..values.len()) {
                if self.problem.narrow(&mut domains, [(index, 1 << level)])? {
                    env.extend((level != natural).then(|| {
                        (
                            self.model.switches[index].name.clone(),
                            values[level].clone(),
                        )
                    }));
                    break;
                }
            }
            settings.push(self.model.next_setting(&env, &settings));
        }
        Ok(Some(env))
    }

    /// The problem with each switch that may change the output held at all off, if there is one.
    fn exact(&self) -> Option<Problem> {
        let mut problem = self.problem.clone();
        for (index, off) in self.model.resolve(&self.model.all_off()).iter().enumerate() {
            if Promise::of(self.model.switches[index], self.model.manifest) != Promise::Identical {
                problem
                    .forbidden
                    .push(vec![(index, !(1 << self.level(index, off)))]);
            }
        }
        (problem.forbidden.len() > self.problem.forbidden.len()).then_some(problem)
    }

    fn env(&self, row: &[usize]) -> Env {
        let named = self.model.switches.iter().zip(&self.levels).zip(row);
        named
            .map(|((switch, values), &level)| (switch.name.clone(), values[level].clone()))
            .collect()
    }
}

/// One of `count` equal shares of the rows, counted from 1.
#[derive(Clone, Copy, Debug)]
pub struct Shard {
    index: usize,
    count: usize,
}

impl Shard {
    pub fn of(self, rows: Vec<Row>) -> Vec<Row> {
        rows.into_iter()
            .skip(self.index - 1)
            .step_by(self.count)
            .collect()
    }
}

impl FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers = text
            .split_once('/')
            .and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()));
        let shard = numbers.map(|(index, count)| Self { index, count });
        shard
            .filter(|shard| (1..=shard.count).contains(&shard.index))
            .ok_or_else(|| Error::invalid("expected I/N, with I from 1 to N"))
    }
}
