//! Where a new patch is applied: as widely as it can be.

use super::exporter::Candidate;
use crate::manifest::Os;
use crate::selection::{LeftOut, Selection};
use crate::{Category, Error, Result};

/// What a new patch is confined to. It always covers what the work tree was made for.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Scope {
    pub release: bool,
    /// For each of [`Os::ALL`], whether it goes without the patch.
    pub spared: [bool; 3],
    pub optional: bool,
}

impl Scope {
    /// None stands for all.
    pub fn systems(&self) -> Vec<Os> {
        let taken = Os::ALL.into_iter().zip(self.spared);
        let taken = taken.filter(|(_, spared)| !spared && self.spared.contains(&true));
        taken.map(|(os, _)| os).collect()
    }
}

/// Those that make a difference in this selection, the widest first.
fn ladder(selection: &Selection<'_>) -> Vec<Scope> {
    let manifest = selection.manifest;
    let all = (0..32).map(|bits| Scope {
        release: bits & 1 != 0,
        spared: [2, 4, 8].map(|bit| bits & bit != 0),
        optional: bits & 16 != 0,
    });
    let by_system = manifest.variants().any(|(_, it)| !it.os.is_empty());
    let matters = |scope: &Scope| {
        (!scope.release || manifest.releases.len() > 1)
            && (scope.spared == [false; 3] || by_system && scope.systems().contains(&selection.os))
            && (!scope.optional || selection.patches.iter().any(|it| it.patch.optional))
    };
    all.filter(matters).collect()
}

fn with_remedies(mut error: Error, selection: &Selection<'_>) -> Error {
    if selection.manifest.releases.len() > 1 {
        error = error
            .hint("to change a patch for this release alone, export with `--bump ID --keep-old`");
    }
    let mut reasons = selection.left_out.iter().map(|(_, why)| why);
    if reasons.any(|why| matches!(why, LeftOut::Excluded | LeftOut::NoVariant)) {
        error = error.hint("if the work tree lacks that patch, `lfpatch edit` with flags that select it merges it in");
    }
    error
}

/// The result of `attempt` with the widest scopes in which all applies. It gets one for each candidate.
pub fn widest<T>(
    selection: &Selection<'_>,
    candidates: &[Candidate<'_>],
    attempt: impl Fn(&[Scope]) -> Result<T>,
) -> Result<T> {
    let mut scopes = vec![Scope::default(); candidates.len()];
    let error = match attempt(&scopes) {
        Err(error) if error.category() == Category::Patch => error,
        outcome => return outcome,
    };
    let ladder = ladder(selection);
    let new = (0..candidates.len()).filter(|at| candidates[*at].origin.is_none());
    let new: Vec<_> = new.collect();
    let mut narrower = ladder[1..].iter().filter(|_| !new.is_empty());
    let found = narrower.find_map(|scope| {
        scopes.fill(*scope);
        attempt(&scopes).ok()
    });
    let Some(mut found) = found else {
        return Err(with_remedies(error, selection));
    };
    // One patch's needs must not confine the others.
    for &at in new.iter().filter(|_| new.len() > 1) {
        let needed = scopes[at];
        let mut wider = ladder.iter().take_while(|scope| **scope != needed);
        let better = wider.find_map(|scope| {
            scopes[at] = *scope;
            attempt(&scopes).ok()
        });
        match better {
            Some(better) => found = better,
            None => scopes[at] = needed,
        }
    }
    Ok(found)
}
