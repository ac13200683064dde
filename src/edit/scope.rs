//! Where a new patch is applied: as widely as it can be.

use super::exporter::Candidate;
use crate::selection::Selection;
use crate::{Category, Result};

/// What a new patch is confined to, of that which the work tree was made for.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Scope {
    pub release: bool,
    pub os: bool,
    pub optional: bool,
}

/// Those that make a difference in this selection, the widest first.
fn ladder(selection: &Selection<'_>) -> Vec<Scope> {
    let manifest = selection.manifest;
    let all = (0..8).map(|bits| Scope {
        release: bits & 1 != 0,
        os: bits & 2 != 0,
        optional: bits & 4 != 0,
    });
    let matters = |scope: &Scope| {
        (!scope.release || manifest.releases.len() > 1)
            && (!scope.os || manifest.variants().any(|(_, it)| !it.os.is_empty()))
            && (!scope.optional || selection.patches.iter().any(|it| it.patch.optional))
    };
    all.filter(matters).collect()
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
        return Err(match selection.manifest.releases.len() {
            1 => error,
            _ => error.hint(
                "to change a patch for this release alone, export with `--bump ID --keep-old`",
            ),
        });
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
