//! Drafts by lookup: where the last few tokens have appeared before, what followed them then is the guess.

use super::{Draft, Drafter, Guess};
use crate::Result;
use crate::model::Token;

/// The lengths of match that count. A longer one is no better, which keeps a search linear.
const SHORTEST_MATCH: usize = 3;
const LONGEST_MATCH: usize = 16;

pub struct NgramDrafter {
    pub longest: usize,
}

impl NgramDrafter {
    /// What followed the best match of the end of `tokens`, the latest of equals, repeated without end. Empty with no match.
    pub fn continuation(tokens: &[Token]) -> impl Iterator<Item = Token> {
        let (mut best, mut start) = (SHORTEST_MATCH - 1, tokens.len());
        for end in (SHORTEST_MATCH..tokens.len()).rev() {
            let pairs = tokens[..end].iter().rev().zip(tokens.iter().rev());
            let matched = pairs.take(LONGEST_MATCH).take_while(|(a, b)| a == b).count();
            if matched > best {
                (best, start) = (matched, end);
            }
            if best == LONGEST_MATCH {
                break;
            }
        }
        tokens[start..].iter().copied().cycle()
    }
}

impl Drafter for NgramDrafter {
    fn longest(&self) -> usize {
        self.longest
    }

    fn draft(&mut self, drafts: &mut [Draft]) -> Result<()> {
        for draft in drafts.iter_mut().filter(|draft| draft.guesses.is_empty()) {
            let tokens = Self::continuation(draft.tokens).take(self.longest.min(draft.room));
            draft.guesses.extend(tokens.map(|token| Guess { token, drawn_from: None }));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_and_then_the_latest_match_is_continued() {
        let next = |tokens: &[Token]| NgramDrafter::continuation(tokens).take(3).collect::<Vec<_>>();
        assert_eq!(next(&[9, 1, 2, 3, 4, 5, 1, 2, 3, 6, 9, 1, 2, 3]), [4, 5, 1]);
        assert_eq!(next(&[1, 2, 3, 4, 1, 2, 3, 6, 1, 2, 3]), [6, 1, 2]);
        assert_eq!(next(&[7, 7, 7, 7]), [7, 7, 7]);
        assert!(next(&[1, 2, 3, 2, 3]).is_empty());
    }
}
