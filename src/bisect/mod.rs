//! Finding the switches, or else the patch, that make a test fail.

pub mod search;
mod test;

use std::collections::BTreeMap;

use crate::manifest::Patch;
use crate::switch::matrix::Row;
use crate::switch::{Env, Model};
use crate::trial::Subject;
use crate::{Category, Error, Result};
pub use search::Outcome;
pub use test::{Prebuilt, Test};

/// Switches that fail with all else off, and pass with any one of them off; or `None` if the test
/// fails with all of them off.
/// `starts` are the settings to try, in order, until one fails.
pub fn switches(
    model: &Model,
    starts: &[Env],
    mut test: impl FnMut(&Env) -> Result<Outcome>,
) -> Result<Option<Env>> {
    let mut known = BTreeMap::new();
    let mut outcome = |env: &Env| -> Result<Outcome> {
        if !known.contains_key(env) {
            let supported = model.violations(&model.resolve(env)).is_empty();
            known.insert(
                env.clone(),
                if supported {
                    test(env)?
                } else {
                    Outcome::Unknown
                },
            );
        }
        Ok(known[env])
    };
    match outcome(&model.all_off())? {
        Outcome::Bad => return Ok(None),
        Outcome::Unknown => {
            return Err(Error::failed(
                "the test cannot run with every switch off, so there is nothing to start from",
            ));
        }
        Outcome::Good => {}
    }
    let failing = starts.iter().find_map(|env| {
        outcome(env)
            .map(|outcome| (outcome == Outcome::Bad).then_some(env))
            .transpose()
    });
    let failing = failing.ok_or_else(|| {
        Error::failed(format!(
            "the test fails with none of the {} settings tried",
            starts.len()
        ))
    })??;
    let suspects = departures(model, failing);
    let chosen = |subset: &[usize]| {
        subset
            .iter()
            .map(|&index| suspects[index].clone())
            .collect::<Env>()
    };
    let over_all_off = |env: Env| model.all_off().into_iter().chain(env).collect::<Env>();
    let culprits = chosen(&search::minimise(suspects.len(), |subset| {
        Ok(outcome(&over_all_off(chosen(subset)))? == Outcome::Bad)
    })?);
    if test(&over_all_off(culprits.clone()))? != Outcome::Bad
        || test(&model.all_off())? != Outcome::Good
    {
        return Err(
            Error::failed("the failure does not follow the declared switches").hint(
                "the test may be flaky, or the engine's defaults may differ from the manifest's",
            ),
        );
    }
    Ok(Some(culprits))
}

/// The switches whose values under `env` are not those of all off.
fn departures(model: &Model, env: &Env) -> Vec<(String, String)> {
    let settings = model
        .resolve(env)
        .into_iter()
        .zip(model.resolve(&model.all_off()));
    let moved = model
        .switches
        .iter()
        .zip(settings)
        .filter(|(switch, (now, off))| !switch.same(&now.value, &off.value));
    moved
        .map(|(switch, (now, _))| (switch.name.clone(), now.value))
        .collect()
}

/// The caller's own setting, and then the matrix, with the rows that turn the most on first.
pub fn starts(own: Env, rows: Vec<Row>) -> Vec<Env> {
    std::iter::once(own)
        .chain(rows.into_iter().rev().map(|row| row.env))
        .collect()
}

/// The first patch with which the test fails under `env`, or the several that it may be if some
/// builds cannot be tested.
pub fn patches<'a>(subject: &Subject<'a>, test: &Test, env: &Env) -> Result<Vec<&'a Patch>> {
    let patches: Vec<&Patch> = subject
        .selection
        .patches
        .iter()
        .map(|selected| selected.patch)
        .collect();
    let progress = &subject.set.context.progress;
    let with_first = |count: usize| {
        progress.note(
            &patches[..count]
                .last()
                .map_or("with no patch".into(), |last| {
                    format!("up to patch {}", last.label())
                }),
        );
        let request = subject.without(|id| patches[count..].iter().any(|patch| patch.id == id));
        let shorter = Subject::new(subject.set, subject.target.clone(), request)?;
        test.on(&shorter, Prebuilt::default(), |ask| ask(env))
    };
    if with_first(patches.len())? != Outcome::Bad {
        return Err(Error::failed("the test does not fail with all the patches"));
    }
    let outcome = |count| match with_first(count) {
        Err(error) if error.category() == Category::Failed => {
            progress.note(&format!("{} {error}", Outcome::Unknown.label()));
            Ok(Outcome::Unknown)
        }
        outcome => outcome,
    };
    let unpatched = outcome(0)?;
    if unpatched == Outcome::Bad || patches.is_empty() {
        return Err(Error::failed("the test does not pass with no patch either")
            .hint("the fault is upstream's, a layer's or the test's own"));
    }
    let steps = search::first_bad(patches.len(), outcome)?;
    if unpatched == Outcome::Unknown && *steps.start() == 1 {
        return Err(Error::failed(format!(
            "the test fails up to patch {}, and nothing before that can be tested",
            patches[steps.end() - 1].label()
        ))
        .hint("the fault may be that patch's, an earlier one's or upstream's"));
    }
    Ok(steps.map(|count| patches[count - 1]).collect())
}
