//! Follows a line through an edit, by its words.

use std::collections::BTreeMap;

use bstr::BStr;

use super::lines::Lines;

/// Identifiers and numbers whole, and every other visible character alone.
pub fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.chunk_by(|a, b| in_name(a) && in_name(b))
        .filter(|word| !word[0].is_ascii_whitespace())
}

fn in_name(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii()
}

pub fn is_name(word: &[u8]) -> bool {
    word.iter().any(in_name)
}

/// Whether `line` has all of `wanted`, in order.
pub fn has_words(line: &[u8], wanted: &[&[u8]]) -> bool {
    let mut words = words(line);
    wanted
        .iter()
        .all(|wanted| words.any(|word| word == *wanted))
}

/// Whether `other` has most of `line`'s words.
pub fn resembles(line: &[u8], other: &[u8]) -> bool {
    let shared = words(line).filter(|word| has_words(other, &[word]));
    shared.count() * 2 > words(line).count()
}

/// How many more of each word there are after a change.
pub struct Gains<'a>(BTreeMap<&'a BStr, isize>);

impl<'a> Gains<'a> {
    pub fn of(lines: &'a Lines) -> Self {
        let mut gains = BTreeMap::new();
        for (side, sign) in [(&lines.added, 1), (&lines.removed, -1)] {
            for (line, places) in side {
                for word in words(line) {
                    *gains.entry(word.into()).or_default() += sign * places.len() as isize;
                }
            }
        }
        Self(gains)
    }

    pub fn get(&self, word: &[u8]) -> isize {
        self.0.get(BStr::new(word)).copied().unwrap_or(0)
    }
}
