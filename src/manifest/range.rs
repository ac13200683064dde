//! Ranges of release names, in natural order.

use std::cmp::Ordering;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Compares runs of digits as numbers, so that `r59` comes before `r144`.
pub fn natural_order(a: &str, b: &str) -> Ordering {
    fn runs(text: &str) -> impl Iterator<Item = (usize, &[u8])> {
        let runs = text
            .as_bytes()
            .chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        runs.map(|run| match run[0].is_ascii_digit() {
            true => {
                let digits = &run[run.iter().take_while(|digit| **digit == b'0').count()..];
                (digits.len(), digits)
            }
            false => (usize::MAX, run),
        })
    }
    runs(a).cmp(runs(b)).then_with(|| a.cmp(b))
}

/// Releases by name: `r144`, `r144..r153`, `r154..` or `..r153`, or several of these with commas
/// between. Both ends are included, and neither need be a listed release.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Releases(Vec<Span>);

/// An empty end is open.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Span {
    first: String,
    last: String,
}

impl Span {
    fn starts_by(&self, end: &str) -> bool {
        self.first.is_empty() || end.is_empty() || natural_order(&self.first, end).is_le()
    }

    fn contains(&self, name: &str) -> bool {
        self.starts_by(name) && (self.last.is_empty() || natural_order(name, &self.last).is_le())
    }
}

impl Releases {
    pub fn contains(&self, name: &str) -> bool {
        self.0.iter().any(|span| span.contains(name))
    }

    /// Whether some name, listed or not, is in both.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().any(|a| {
            other
                .0
                .iter()
                .any(|b| a.starts_by(&b.last) && b.starts_by(&a.last))
        })
    }

    /// Describes those of the `listed` releases that are `chosen`, or `None` if none is. The range
    /// stays open towards the future if it holds the last release.
    pub fn covering(listed: &[&str], chosen: impl Fn(&str) -> bool) -> Option<Self> {
        let span = |first: &str, last: &str| Span {
            first: first.into(),
            last: last.into(),
        };
        let ascending = listed.is_sorted_by(|a, b| natural_order(a, b).is_lt());
        let runs = listed
            .chunk_by(|a, b| ascending && chosen(a) == chosen(b))
            .filter(|run| chosen(run[0]));
        let open = |run: &[&str]| ascending && run.last() == listed.last();
        let spans: Vec<_> = runs
            .map(|run| span(run[0], if open(run) { "" } else { run[run.len() - 1] }))
            .collect();
        (!spans.is_empty()).then_some(Self(spans))
    }
}

impl TryFrom<String> for Releases {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let span = |part: &str| {
            let (first, last) = part.split_once("..").unwrap_or((part, part));
            let span = Span {
                first: first.trim().into(),
                last: last.trim().into(),
            };
            if part.trim().is_empty() || last.contains("..") || last.starts_with(['.', '=']) {
                Err(format!(
                    "`{text}` is not a range of releases like `r144..r153`"
                ))
            } else if !span.starts_by(&span.last) {
                Err(format!("the range `{part}` ends before it starts"))
            } else {
                Ok(span)
            }
        };
        text.split(',')
            .map(span)
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

impl fmt::Display for Releases {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let span = |Span { first, last }: &Span| {
            if first == last && !first.is_empty() {
                first.clone()
            } else {
                format!("{first}..{last}")
            }
        };
        f.write_str(&self.0.iter().map(span).collect::<Vec<_>>().join(", "))
    }
}

impl From<Releases> for String {
    fn from(releases: Releases) -> Self {
        releases.to_string()
    }
}
