//! Generates replies in slots that share each pass of the model: first the sequences that are decoding, each with its
//! draft, and then as much of the waiting prompts as fits.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use crate::draft::{Draft, Drafter, Guess, verify};
use crate::model::{Entry, Model, Options, Token};
use crate::sampling::{Sampler, Sampling};
use crate::{Error, Result};

#[derive(Clone, Debug)]
pub struct Request {
    pub prompt: Vec<Token>,
    /// The reply also ends when the context is full.
    pub max_tokens: usize,
    pub sampling: Sampling,
    /// Tokens that end the reply, and are no part of it.
    pub ends: Vec<Token>,
    /// Whether what a slot already holds of the prompt is kept, and checkpoints are saved for later ones.
    pub reuse: bool,
}

impl Request {
    /// Refuses what a model with this vocabulary and context cannot answer.
    pub fn check(&self, vocabulary: usize, context: usize) -> Result<()> {
        if self.prompt.is_empty() {
            return Err(Error::Input("the prompt is empty".into()));
        }
        if self.max_tokens == 0 {
            return Err(Error::Input("a reply must be allowed at least one token".into()));
        }
        if self.prompt.len() > context {
            return Err(Error::Context { tokens: self.prompt.len(), context });
        }
        self.sampling.check()?;
        Model::check_tokens(vocabulary, &self.prompt)
    }
}

/// Where a reply goes.
pub trait Listener {
    /// Takes the next token. A break ends the reply.
    fn token(&mut self, token: Token) -> ControlFlow<()>;

    /// Whether nobody waits for the reply any more.
    fn is_gone(&self) -> bool {
        false
    }
}

impl Listener for Vec<Token> {
    fn token(&mut self, token: Token) -> ControlFlow<()> {
        self.push(token);
        ControlFlow::Continue(())
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Summary {
    /// Whether the reply was cut by its limit or by the context.
    pub cut: bool,
    pub prompt_tokens: usize,
    /// Those of the prompt's tokens that the slot already held.
    pub cached_tokens: usize,
    /// With the token that ended the reply.
    pub reply_tokens: usize,
    pub drafted: usize,
    pub accepted: usize,
    /// Up to the first token, and from it to the last.
    pub prompt_time: Duration,
    pub reply_time: Duration,
    /// The passes of the model and of the draft model after the first token, whichever slots they were for.
    pub passes: u64,
    pub draft_passes: u64,
}

/// A request that has its slot.
struct Job<L> {
    slot: usize,
    listener: L,
    /// The prompt and the reply so far.
    tokens: Vec<Token>,
    /// The length at which `tokens` is cut.
    limit: usize,
    ends: Vec<Token>,
    sampler: Sampler,
    guesses: Vec<Guess>,
    started: Instant,
    summary: Summary,
    outcome: Option<Result<()>>,
}

pub struct Scheduler<L> {
    model: Model,
    drafter: Box<dyn Drafter>,
    /// In order of arrival.
    jobs: Vec<Job<L>>,
    /// The longest unused first.
    free: Vec<usize>,
}

impl Options {
    /// These options, with room for every slot to verify `longest` guesses in one pass.
    pub fn with_drafts(self, longest: usize) -> Self {
        let rows = self.slots * (1 + longest);
        Self { micro_batch: self.micro_batch.max(rows), logit_rows: rows, rollback: longest, ..self }
    }
}

impl<L: Listener> Scheduler<L> {
    /// `model` must have been loaded [`Options::with_drafts`] of this drafter's length.
    pub fn new(model: Model, drafter: Box<dyn Drafter>) -> Self {
        assert!(model.options().rollback >= drafter.longest(), "the model has no room for these drafts");
        Self { free: (0..model.options().slots).collect(), model, drafter, jobs: Vec::new() }
    }

    pub fn model(&mut self) -> &mut Model {
        &mut self.model
    }

    pub fn free_slots(&self) -> usize {
        self.free.len()
    }

    pub fn is_idle(&self) -> bool {
        self.jobs.is_empty()
    }

    /// Gives `request` a slot, of which one must be free. If it is refused, the next step says so.
    pub fn start(&mut self, request: Request, listener: L) {
        let context = self.model.options().positions;
        let refusal = request.check(self.model.config().vocabulary, context).err();
        // The last token must run again, for its logits.
        let known = if request.reuse && refusal.is_none() { &request.prompt[..request.prompt.len() - 1] } else { &[] };
        let slot = self.take_slot(known);
        let cached_tokens = self.model.resume(slot, known);
        self.drafter.begin(slot);
        self.jobs.push(Job {
            slot,
            listener,
            limit: request.prompt.len().saturating_add(request.max_tokens).min(context + 1),
            summary: Summary { prompt_tokens: request.prompt.len(), cached_tokens, ..Summary::default() },
            tokens: request.prompt,
            ends: request.ends,
            sampler: Sampler::new(request.sampling),
            guesses: Vec::new(),
            started: Instant::now(),
            outcome: refusal.map(Err),
        });
    }

    /// The free slot that suits `known` best, and of equals the one unused for longest.
    fn take_slot(&mut self, known: &[Token]) -> usize {
        let best = (0..self.free.len()).rev().max_by_key(|&index| self.model.fit(self.free[index], known));
        self.free.remove(best.expect("a slot is free"))
    }

    /// Runs one pass, and returns the replies that have ended. Those whose listeners are gone are dropped.
    pub fn step(&mut self) -> Vec<(L, Result<Summary>)> {
        self.free.extend(self.jobs.extract_if(.., |job| job.listener.is_gone()).map(|job| job.slot));
        if self.jobs.iter().all(|job| job.outcome.is_none())
            && let Err(error) = self.pass()
        {
            self.jobs.iter_mut().for_each(|job| job.outcome = Some(Err(Error::Device(error.to_string()))));
        }
        let mut ended = Vec::new();
        for job in self.jobs.extract_if(.., |job| job.outcome.is_some()) {
            let mut outcome = job.outcome.transpose().map(|_| job.summary);
            if let Err(Error::NotFinite) = outcome {
                outcome = self.model.wipe(job.slot).and(outcome);
            } else if outcome.is_err() {
                self.model.truncate(job.slot, 0);
            }
            self.free.push(job.slot);
            ended.push((job.listener, outcome));
        }
        ended
    }

    /// Answers one request, with no other under way.
    pub fn complete(&mut self, request: Request, listener: L) -> Result<(L, Summary)> {
        self.start(request, listener);
        while !self.is_idle() {
            if let Some((listener, summary)) = self.step().pop() {
                return Ok((listener, summary?));
            }
        }
        Err(Error::Input("the reply was abandoned".into()))
    }

    fn pass(&mut self) -> Result<()> {
        if self.jobs.is_empty() {
            return Ok(());
        }
        let draft_passes = self.drafter.passes();
        self.draft()?;
        let draft_passes = self.drafter.passes() - draft_passes;
        let inputs = self.inputs();
        let entries = self.jobs.iter().zip(&inputs).filter(|(_, (tokens, _))| !tokens.is_empty());
        let entries: Vec<_> =
            entries.map(|(job, (tokens, outputs))| Entry { slot: job.slot, tokens, outputs: *outputs }).collect();
        let vocabulary = self.model.config().vocabulary;
        let mut logits = self.model.evaluate(&entries)?;
        for (job, &(_, outputs)) in self.jobs.iter_mut().zip(&inputs).filter(|(_, (_, outputs))| *outputs > 0) {
            let rows;
            (rows, logits) = logits.split_at(outputs * vocabulary);
            let decoding = job.is_decoding();
            let accepted = job.advance(rows.chunks(vocabulary));
            if decoding {
                self.drafter.observe(job.slot, job.guesses.len(), accepted);
            }
            job.record(decoding, accepted, draft_passes);
        }
        for job in self.jobs.iter().filter(|job| job.is_decoding()) {
            self.model.truncate(job.slot, job.tokens.len() - 1);
        }
        Ok(())
    }

    fn draft(&mut self) -> Result<()> {
        let decoding = self.jobs.iter_mut().filter(|job| job.is_decoding());
        let mut drafts: Vec<_> = decoding
            .map(|job| Draft::new(job.slot, &job.tokens, &mut job.sampler, job.limit - job.tokens.len() - 1))
            .collect();
        self.drafter.draft(&mut drafts)?;
        let guesses: Vec<_> = drafts.into_iter().map(|draft| draft.guesses).collect();
        for (job, guesses) in self.jobs.iter_mut().filter(|job| job.is_decoding()).zip(guesses) {
            job.guesses = guesses;
        }
        Ok(())
    }

    /// For each job, its tokens in this pass, and how many of them need logits.
    fn inputs(&self) -> Vec<(Vec<Token>, usize)> {
        let decoding = self.jobs.iter().filter(|job| job.is_decoding());
        let mut room = self.model.options().micro_batch - decoding.map(|job| 1 + job.guesses.len()).sum::<usize>();
        let input = |job: &Job<L>| {
            let new = &job.tokens[self.model.tokens(job.slot).len()..];
            if job.is_decoding() {
                let guesses = job.guesses.iter().map(|guess| guess.token);
                return (new.iter().copied().chain(guesses).collect(), 1 + job.guesses.len());
            }
            let taken = new.len().min(room).min(self.model.stride(job.slot));
            room -= taken;
            (new[..taken].to_vec(), usize::from(taken == new.len()))
        };
        self.jobs.iter().map(input).collect()
    }
}

impl<L: Listener> Job<L> {
    fn is_decoding(&self) -> bool {
        self.tokens.len() > self.summary.prompt_tokens
    }

    /// Takes a token from each of `rows` of logits for as long as they match the guesses, and returns how many did.
    fn advance<'a>(&mut self, rows: impl Iterator<Item = &'a [f32]>) -> usize {
        let mut accepted = 0;
        for logits in rows {
            match self.sampler.sampling.distribution(logits, &self.tokens) {
                Ok(target) => {
                    let token = verify(&target, self.guesses.get(accepted), &mut self.sampler);
                    self.emit(token);
                }
                Err(error) => self.outcome = Some(Err(error)),
            }
            let matched = self.guesses.get(accepted).is_some_and(|guess| self.tokens.last() == Some(&guess.token));
            accepted += usize::from(matched);
            if !matched || self.outcome.is_some() {
                break;
            }
        }
        accepted
    }

    fn emit(&mut self, token: Token) {
        self.tokens.push(token);
        let stopped = self.ends.contains(&token) || self.listener.token(token).is_break();
        self.summary.cut = !stopped && self.tokens.len() == self.limit;
        if stopped || self.summary.cut {
            self.outcome = Some(Ok(()));
        }
    }

    fn record(&mut self, decoding: bool, accepted: usize, draft_passes: u64) {
        let summary = &mut self.summary;
        summary.reply_tokens = self.tokens.len() - summary.prompt_tokens;
        if !decoding {
            summary.prompt_time = self.started.elapsed();
            return;
        }
        summary.reply_time = self.started.elapsed() - summary.prompt_time;
        summary.drafted += self.guesses.len();
        summary.accepted += accepted;
        summary.passes += 1;
        summary.draft_passes += draft_passes;
    }
}

impl Summary {
    /// Tokens per second of the prompt, and of the reply after its first token.
    pub fn rates(&self) -> [f64; 2] {
        let parts =
            [(self.prompt_tokens - self.cached_tokens, self.prompt_time), (self.reply_tokens - 1, self.reply_time)];
        parts.map(|(tokens, time)| if tokens == 0 { 0.0 } else { tokens as f64 / time.as_secs_f64() })
    }
}
