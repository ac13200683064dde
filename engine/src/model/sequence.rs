//! The tokens that one slot holds, and how far back it can go.
//!
//! A cache can be cut anywhere. A recurrent state has only the snapshots of its last few tokens, and its checkpoints.

use super::Token;

/// The checkpoint near the end of the last prompt, from which a chat goes on.
const END: usize = 0;
/// The one near where two prompts parted, as they do after a system message.
const FORK: usize = 1;
pub const MOST_CHECKPOINTS: usize = 2;

/// How far before those places a checkpoint lies. A chat template may rewrite the opening of a reply once that is
/// history, and two messages may start alike by chance. So few rows cost a GPU no more than one.
const MARGIN: usize = 8;
/// A checkpoint splits a pass in two, which pays only if it saves running this many tokens again.
const LEAST_GAIN: usize = 32;

/// How well a slot suits a prompt, from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    Poor,
    /// It has this start of the prompt but no state for it. With a checkpoint there, it would serve the next like it.
    Forks(usize),
    Empty,
    /// This start of the prompt need not run again.
    Keeps(usize),
}

#[derive(Clone, Default)]
pub struct Sequence {
    pub tokens: Vec<Token>,
    /// The length of its last prompt.
    asked: usize,
    /// The shortest length that has a snapshot.
    shortest: usize,
    /// The length that each checkpoint holds.
    saved: [Option<usize>; MOST_CHECKPOINTS],
    /// The length at which each is to be saved next.
    due: [Option<usize>; MOST_CHECKPOINTS],
    /// The checkpoint that the state must come back from, before it takes another token.
    pub rewound: Option<usize>,
}

impl Sequence {
    pub fn shared(&self, tokens: &[Token]) -> usize {
        self.tokens.iter().zip(tokens).take_while(|(a, b)| a == b).count()
    }

    /// The longest start, of at most `len` tokens, that it can be cut to.
    fn floor(&self, len: usize) -> usize {
        if len >= self.shortest { len.min(self.tokens.len()) } else { self.last_saved(len) }
    }

    fn last_saved(&self, limit: usize) -> usize {
        self.saved.into_iter().flatten().filter(|&len| len <= limit).max().unwrap_or(0)
    }

    pub fn truncate(&mut self, len: usize) {
        let len = self.floor(len);
        if len < self.shortest {
            self.shortest = len;
            self.rewound = self.saved.iter().position(|&saved| saved == Some(len));
        }
        self.saved = self.saved.map(|saved| saved.filter(|&saved| saved <= len));
        self.due = Default::default();
        self.tokens.truncate(len);
    }

    /// A start counts only if it is a quarter both of `prompt` and of the last one: less is not worth the cache of
    /// another conversation. The last reply is left out of that, since a template may drop its reasoning.
    pub fn fit(&self, prompt: &[Token], checkpoints: usize) -> Fit {
        let least = prompt.len().max(self.asked.min(self.tokens.len())).div_ceil(4).max(1);
        let shared = self.shared(prompt);
        match (self.floor(shared), shared.saturating_sub(MARGIN)) {
            (kept, _) if kept >= least => Fit::Keeps(kept),
            (_, fork) if FORK < checkpoints && fork >= least.max(LEAST_GAIN) => Fit::Forks(fork),
            _ if self.tokens.is_empty() => Fit::Empty,
            _ => Fit::Poor,
        }
    }

    /// Keeps what it can of `prompt`, and plans up to `checkpoints` in the rest. Another prompt had its first `common`.
    pub fn resume(&mut self, prompt: &[Token], common: usize, checkpoints: usize) {
        self.truncate(self.shared(prompt));
        self.asked = prompt.len();
        let kept = self.tokens.len();
        let mut last = self.last_saved(kept);
        for (index, place) in [(FORK, common), (END, prompt.len())] {
            let len = place.saturating_sub(MARGIN);
            if index < checkpoints && len > kept && len >= last + LEAST_GAIN {
                (self.due[index], last) = (Some(len), len);
            }
        }
    }

    /// The most tokens that can be added at once without passing a checkpoint.
    pub fn stride(&self) -> usize {
        self.due.into_iter().flatten().map(|due| due - self.tokens.len()).min().unwrap_or(usize::MAX)
    }

    /// Adds `tokens`, of which the last `rollback` can be taken back. Returns the checkpoint that must now be saved.
    pub fn extend(&mut self, tokens: &[Token], rollback: usize) -> Option<usize> {
        self.tokens.extend_from_slice(tokens);
        let len = self.tokens.len();
        self.shortest = self.shortest.max(len.saturating_sub(rollback));
        let reached = self.due.iter().position(|&due| due == Some(len));
        self.due = self.due.map(|due| due.filter(|&due| due > len));
        reached.inspect(|&index| self.saved[index] = Some(len))
    }
}
