//! Groups a file's edits into hunks, each with enough context to have no twin.
//!
//! If the meant lines change, their twin is the hunk's only match. A heading cannot tell two arms of
//! one `switch` apart, or two methods of one `impl`, and other patch programs read no headings at
//! all. So a hunk must differ from its twin when it is written.

use std::ops::Range;

use rustc_hash::FxHashMap;
use similar::{Algorithm, DiffTag};

pub(super) const CONTEXT: usize = 3;
/// Every line of context is one more that another patch can break.
const MAX_CONTEXT: usize = 40;
/// A hunk whose every line is commoner than this is in a table, and no twin is sought for it.
const MAX_PLACES: usize = 1000;

/// Lines of the old file, and those of the new one that replace them.
pub struct Change {
    pub old: Range<usize>,
    pub new: Range<usize>,
}

/// Each hunk's lines in `old`, context included.
pub(super) fn frames(old: &[&[u8]], changes: &[Change]) -> Vec<Range<usize>> {
    let lines = Lines::new(old);
    let mut runs = Vec::new();
    // Runs are joined twice: what the usual context joins is judged as one hunk.
    for change in changes {
        let run = Run {
            lines: change.old.clone(),
            context: CONTEXT,
        };
        run.join(&mut runs);
    }
    for mut run in std::mem::take(&mut runs) {
        run.context = (CONTEXT..=MAX_CONTEXT)
            .find(|context| !lines.have_twin(run.span(*context, old.len())))
            .unwrap_or(CONTEXT);
        run.join(&mut runs);
    }
    runs.iter()
        .map(|run| run.span(run.context, old.len()))
        .collect()
}

/// The changes that turn one list of lines into another.
pub fn changes(old: &[&[u8]], new: &[&[u8]]) -> impl Iterator<Item = Change> + use<> {
    let edits = similar::capture_diff_slices(Algorithm::Myers, old, new);
    // Positions are summed from the lengths, so that an empty side has one too.
    let (mut old, mut new) = (0..0, 0..0);
    edits.into_iter().filter_map(move |edit| {
        old = old.end..old.end + edit.old_range().len();
        new = new.end..new.end + edit.new_range().len();
        (edit.tag() != DiffTag::Equal).then(|| Change {
            old: old.clone(),
            new: new.clone(),
        })
    })
}

/// Changes that share a hunk. Its context is equal on both sides, as patch programs expect.
struct Run {
    lines: Range<usize>,
    context: usize,
}

impl Run {
    fn span(&self, context: usize, lines: usize) -> Range<usize> {
        self.lines.start.saturating_sub(context)..lines.min(self.lines.end + context)
    }

    /// Puts it after `runs`, as one with those that it reaches.
    fn join(mut self, runs: &mut Vec<Self>) {
        let whole = |run: &Self| run.span(run.context, usize::MAX);
        while let Some(last) = runs.pop_if(|last| whole(last).end >= whole(&self).start) {
            self.context = self.context.max(last.context);
            self.lines.start = last.lines.start;
        }
        runs.push(self);
    }
}

/// A file's lines, sorted by their text.
struct Lines {
    /// For each line, an index into `places`.
    kinds: Vec<usize>,
    /// The lines of each kind.
    places: Vec<Vec<usize>>,
}

impl Lines {
    fn new(lines: &[&[u8]]) -> Self {
        let (mut known, mut places) = (FxHashMap::default(), Vec::<Vec<usize>>::new());
        let sort = |(number, line)| {
            let kind = *known.entry(line).or_insert(places.len());
            places.resize_with(known.len(), Vec::new);
            places[kind].push(number);
            kind
        };
        let kinds = lines.iter().enumerate().map(sort).collect();
        Self { kinds, places }
    }

    fn have_twin(&self, span: Range<usize>) -> bool {
        let places = |line: &usize| &self.places[self.kinds[*line]];
        let Some(rarest) = span.clone().min_by_key(|line| places(line).len()) else {
            return false;
        };
        let is_twin = |other: &usize| {
            let start = other.checked_sub(rarest - span.start);
            *other != rarest
                && start.is_some_and(|at| self.kinds[at..].starts_with(&self.kinds[span.clone()]))
        };
        places(&rarest).len() <= MAX_PLACES && places(&rarest).iter().any(is_twin)
    }
}
