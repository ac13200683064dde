//! Speculative decoding: drafters guess the next tokens, and the model checks them all in one pass.

pub mod model;
pub mod ngram;
pub mod verify;

use crate::Result;
use crate::model::Token;
use crate::sampling::{Distribution, Sampler};
pub use model::{DraftSettings, ModelDrafter};
pub use ngram::NgramDrafter;
pub use verify::verify;

/// One drafted token.
#[derive(Clone, Debug)]
pub struct Guess {
    pub token: Token,
    /// What it was drawn from, if it was sampled.
    pub drawn_from: Option<Distribution>,
}

/// One sequence's next guesses.
pub struct Draft<'a> {
    pub slot: usize,
    /// The prompt and the reply so far.
    pub tokens: &'a [Token],
    pub sampler: &'a mut Sampler,
    /// The most guesses that the context and the reply's length leave room for.
    pub room: usize,
    /// The most guesses that are worth a draft model's passes. It starts as `room`, and never exceeds it.
    pub wanted: usize,
    pub guesses: Vec<Guess>,
}

impl<'a> Draft<'a> {
    pub fn new(slot: usize, tokens: &'a [Token], sampler: &'a mut Sampler, room: usize) -> Self {
        Self { slot, tokens, sampler, room, wanted: room, guesses: Vec::new() }
    }
}

pub trait Drafter: Send {
    /// The most guesses that it puts in a draft.
    fn longest(&self) -> usize;

    /// Fills, where it can, those of `drafts` that are still empty.
    fn draft(&mut self, drafts: &mut [Draft]) -> Result<()>;

    /// `slot` starts on a new request.
    fn begin(&mut self, _slot: usize) {}

    /// The model accepted the first `accepted` of the `drafted` guesses for `slot`.
    fn observe(&mut self, _slot: usize, _drafted: usize, _accepted: usize) {}

    /// The passes that its own model has run.
    fn passes(&self) -> u64 {
        0
    }
}

/// Drafters in order of preference: a sequence gets the draft of the first that has one. An empty chain never drafts.
#[derive(Default)]
pub struct Chain {
    drafters: Vec<Box<dyn Drafter>>,
    /// For each slot, the drafter of its last draft.
    authors: std::collections::HashMap<usize, usize>,
}

impl Chain {
    pub fn new(drafters: Vec<Box<dyn Drafter>>) -> Self {
        Self { drafters, ..Self::default() }
    }
}

impl Drafter for Chain {
    fn longest(&self) -> usize {
        self.drafters.iter().map(|drafter| drafter.longest()).max().unwrap_or(0)
    }

    fn draft(&mut self, drafts: &mut [Draft]) -> Result<()> {
        for (index, drafter) in self.drafters.iter_mut().enumerate() {
            self.authors
                .extend(drafts.iter().filter(|draft| draft.guesses.is_empty()).map(|draft| (draft.slot, index)));
            drafter.draft(drafts)?;
        }
        Ok(())
    }

    fn begin(&mut self, slot: usize) {
        self.drafters.iter_mut().for_each(|drafter| drafter.begin(slot));
    }

    fn observe(&mut self, slot: usize, drafted: usize, accepted: usize) {
        if let Some(author) = self.authors.remove(&slot) {
            self.drafters[author].observe(slot, drafted, accepted);
        }
    }

    fn passes(&self) -> u64 {
        self.drafters.iter().map(|drafter| drafter.passes()).sum()
    }
}
