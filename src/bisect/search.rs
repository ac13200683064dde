//! Searches that ask as few questions as they can, since each is a run of the engine.

use crate::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Good,
    Bad,
    /// The question has no answer, as when a build does not compile.
    Unknown,
}

impl Outcome {
    pub fn label(self) -> &'static str {
        match self {
            Self::Good => "good",
            Self::Bad => "bad ",
            Self::Unknown => "skip",
        }
    }
}

/// Given that all of `0..count` together are bad and none is not, a bad subset from which no one
/// item can be dropped. It takes about log₂ `count` questions for each item of the answer.
pub fn minimise(
    count: usize,
    mut is_bad: impl FnMut(&[usize]) -> Result<bool>,
) -> Result<Vec<usize>> {
    // `needed` with the first `rest` items is always bad, so the answer holds even if adding an
    // item can hide the fault.
    let (mut needed, mut rest) = (Vec::new(), count);
    while rest > 0 && (needed.is_empty() || !is_bad(&needed)?) {
        let mut good = 0;
        while rest - good > 1 {
            let middle = good.midpoint(rest);
            let subset: Vec<usize> = (0..middle).chain(needed.iter().copied()).collect();
            *(if is_bad(&subset)? {
                &mut rest
            } else {
                &mut good
            }) = middle;
        }
        rest -= 1;
        needed.insert(0, rest);
    }
    let mut index = 0;
    while index < needed.len() && needed.len() > 1 {
        let fewer = [&needed[..index], &needed[index + 1..]].concat();
        (needed, index) = if is_bad(&fewer)? {
            (fewer, 0)
        } else {
            (needed, index + 1)
        };
    }
    Ok(needed)
}

/// Given that step 0 is good and step `last` is bad, the steps that may be the first bad one:
/// a single step, unless those before it have no answer.
pub fn first_bad(
    last: usize,
    mut outcome: impl FnMut(usize) -> Result<Outcome>,
) -> Result<std::ops::RangeInclusive<usize>> {
    let (mut good, mut bad, mut unknown) = (0, last, Vec::new());
    while let Some(step) = (good + 1..bad)
        .filter(|step| !unknown.contains(step))
        .min_by_key(|step| step.abs_diff(good.midpoint(bad)))
    {
        match outcome(step)? {
            Outcome::Good => good = step,
            Outcome::Bad => bad = step,
            Outcome::Unknown => unknown.push(step),
        }
    }
    Ok(good + 1..=bad)
}
