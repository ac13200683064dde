//! Drafts from a smaller model with the same vocabulary. All sequences draft together, one pass for each guess.

use super::{Draft, Drafter, Guess};
use crate::model::{Entry, Model, Token};
use crate::sampling::{self, Sampler, Sampling};
use crate::{Error, Result, note};

#[derive(Clone, Copy, Debug)]
pub struct DraftSettings {
    pub longest: usize,
    /// A draft ends where the draft model's likeliest token has less than this probability.
    pub min_probability: f32,
    /// Whether guesses are sampled with the request's settings. Otherwise each is the likeliest token.
    pub sampled: bool,
}

pub struct ModelDrafter {
    model: Model,
    settings: DraftSettings,
    /// The tokens that both models have.
    vocabulary: usize,
    stages: Vec<Stage>,
}

/// How far a slot has come with its request.
#[derive(Clone, Copy)]
enum Stage {
    /// It has yet to see the prompt.
    Fresh,
    Drafting,
    /// Its logits were not finite. The reply does not need them, and goes on without drafts.
    Failed,
}

/// A draft that is still growing.
struct Growing<'a, 'b> {
    draft: &'a mut Draft<'b>,
    /// Its tokens and guesses.
    tokens: Vec<Token>,
    width: usize,
}

impl ModelDrafter {
    /// `model` needs the target's slots and positions, a row of logits for each slot, and a rollback of a whole draft.
    pub fn new(model: Model, target_vocabulary: usize, settings: DraftSettings) -> Self {
        let stages = vec![Stage::Fresh; model.options().slots];
        Self { vocabulary: target_vocabulary.min(model.config().vocabulary), model, settings, stages }
    }

    /// Brings `slot` so near the end of `tokens` that the rest fits a batch shared with all slots. Says if it could.
    fn catch_up(&mut self, slot: usize, tokens: &[Token]) -> Result<bool> {
        let known = &tokens[..tokens.len() - 1];
        let kept = match self.stages[slot] {
            Stage::Fresh => self.model.resume(slot, known),
            Stage::Drafting => self.model.keep(slot, known),
            Stage::Failed => return Ok(false),
        };
        self.stages[slot] = Stage::Drafting;
        if Model::check_tokens(self.model.config().vocabulary, &tokens[kept..]).is_err() {
            return Ok(false);
        }
        let options = *self.model.options();
        if tokens.len() - kept > (options.micro_batch / options.slots).min(2) {
            self.model.append(slot, &known[kept..], 0)?;
        }
        Ok(true)
    }

    /// Adds a guess to each of `growing`, and keeps those that can take another.
    fn grow(&mut self, growing: &mut Vec<Growing>) -> Result<()> {
        let entries: Vec<Entry> = (growing.iter())
            .map(|it| Entry {
                slot: it.draft.slot,
                tokens: &it.tokens[self.model.tokens(it.draft.slot).len()..],
                outputs: 1,
            })
            .collect();
        let width = self.model.config().vocabulary;
        let logits = self.model.evaluate(&entries)?;
        let mut failed = Vec::new();
        for (it, logits) in growing.iter_mut().zip(logits.chunks(width)) {
            match self.settings.guess(&logits[..self.vocabulary], &it.tokens, it.draft.sampler) {
                Ok(Some(guess)) => {
                    it.tokens.push(guess.token);
                    it.draft.guesses.push(guess);
                }
                Ok(None) => it.width = 0,
                Err(Error::NotFinite) => {
                    it.width = 0;
                    failed.push(it.draft.slot);
                }
                Err(error) => return Err(error),
            }
        }
        for slot in failed {
            note!("warning: the draft model's output is not finite, so a reply goes on without it");
            self.stages[slot] = Stage::Failed;
            self.model.wipe(slot)?;
        }
        growing.retain(|it| it.draft.guesses.len() < it.width);
        Ok(())
    }
}

impl DraftSettings {
    fn guess(self, logits: &[f32], history: &[Token], sampler: &mut Sampler) -> Result<Option<Guess>> {
        // The test must not look at the sampled token: guesses would then no longer follow their distribution.
        if self.min_probability > 0.0 && confidence(logits) < self.min_probability {
            return Ok(None);
        }
        Ok(Some(if self.sampled {
            let distribution = sampler.sampling.distribution(logits, history)?;
            Guess { token: sampler.draw(&distribution), drawn_from: Some(distribution) }
        } else {
            let greedy = Sampling { temperature: 0.0, ..sampler.sampling };
            Guess { token: greedy.distribution(logits, history)?.pick(0.0), drawn_from: None }
        }))
    }
}

/// The probability of the likeliest token, among the few that hold nearly all of it.
fn confidence(logits: &[f32]) -> f32 {
    let likeliest = sampling::likeliest(logits, 16);
    let top = likeliest.iter().fold(f32::MIN, |top, &(_, logit)| top.max(logit));
    likeliest.iter().map(|(_, logit)| (logit - top).exp()).sum::<f32>().recip()
}

impl Drafter for ModelDrafter {
    fn longest(&self) -> usize {
        self.settings.longest
    }

    fn draft(&mut self, drafts: &mut [Draft]) -> Result<()> {
        let mut growing = Vec::new();
        for draft in drafts.iter_mut().filter(|draft| draft.guesses.is_empty()) {
            let width = self.settings.longest.min(draft.wanted);
            if width > 0 && self.catch_up(draft.slot, draft.tokens)? {
                growing.push(Growing { tokens: draft.tokens.to_vec(), draft, width });
            }
        }
        while !growing.is_empty() {
            self.grow(&mut growing)?;
        }
        Ok(())
    }

    fn begin(&mut self, slot: usize) {
        self.stages[slot] = Stage::Fresh;
    }

    fn passes(&self) -> u64 {
        self.model.passes()
    }
}
