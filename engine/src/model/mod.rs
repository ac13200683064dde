//! A language model on a device, with the sequences that its slots hold.

mod builder;
mod config;
mod program;
mod sequence;
mod tensors;

use crate::device::{CacheFormat, Checkpoint, Device, HostMatrix, Span, Transfer};
use crate::gguf::Gguf;
use crate::{Error, Result};
pub use config::{Architecture, Config};
use program::Program;
use sequence::Sequence;
pub use sequence::{Fit, MOST_CHECKPOINTS};

pub type Token = u32;

/// What to reserve on the device.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub slots: usize,
    /// The context of each slot.
    pub positions: usize,
    /// The most tokens in one batch.
    pub micro_batch: usize,
    /// The most tokens with logits in one batch.
    pub logit_rows: usize,
    /// Of the keys, and of the values.
    pub cache: [CacheFormat; 2],
    /// How many of its last tokens a recurrent model can take back. Each costs a copy of the state.
    pub rollback: usize,
    /// Further copies, from which later prompts can go on. No more than [`MOST_CHECKPOINTS`] are kept.
    pub checkpoints: usize,
    /// Whether to copy the embeddings, which are all that a batch reads of the file. Otherwise a change to it is an error.
    pub leaves_file: bool,
}

/// Tokens that continue one slot's sequence.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub slot: usize,
    pub tokens: &'a [Token],
    /// How many of the last tokens get logits.
    pub outputs: usize,
}

pub struct Model {
    config: Config,
    options: Options,
    device: Box<dyn Device>,
    program: Program,
    embeddings: HostMatrix,
    sequences: Vec<Sequence>,
    /// Each has a part for every recurrent layer.
    checkpoints: Vec<Vec<Checkpoint>>,
    /// The rows of the last batch that have logits.
    picks: Vec<usize>,
    passes: u64,
}

impl Model {
    pub fn load(gguf: &Gguf, mut device: Box<dyn Device>, mut options: Options) -> Result<Self> {
        let config = Config::read(gguf)?;
        options.micro_batch = options.micro_batch.min(options.slots.saturating_mul(options.positions));
        options.logit_rows = options.logit_rows.min(options.micro_batch);
        let (program, embeddings) = builder::Builder::new(&mut *device, gguf, &config, &options)?.build()?;
        let sequences = vec![Sequence::default(); options.slots];
        let count = if config.is_recurrent() { options.checkpoints.min(MOST_CHECKPOINTS) } else { 0 };
        let checkpoints = (0..count).map(|_| program.states().map(|state| device.checkpoint(state)).collect());
        let checkpoints = checkpoints.collect::<Result<_>>()?;
        Ok(Self { config, options, device, program, embeddings, sequences, checkpoints, picks: Vec::new(), passes: 0 })
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    pub fn device(&mut self) -> &mut dyn Device {
        &mut *self.device
    }

    /// How many batches it has run, and so how often it has read its weights.
    pub fn passes(&self) -> u64 {
        self.passes
    }

    /// The tokens that `slot` holds.
    pub fn tokens(&self, slot: usize) -> &[Token] {
        &self.sequences[slot].tokens
    }

    /// How well `slot` suits a new `prompt`.
    pub fn fit(&self, slot: usize, prompt: &[Token]) -> Fit {
        self.sequences[slot].fit(prompt, self.checkpoints.len())
    }

    /// Cuts `slot` to at most `len` tokens, and returns how many it holds then: fewer or none, if that is too far back
    /// for a recurrent state.
    pub fn truncate(&mut self, slot: usize, len: usize) -> usize {
        self.sequences[slot].truncate(len);
        self.tokens(slot).len()
    }

    /// Empties `slot` after logits that were not finite, so that nothing in it can spoil the next sequence.
    pub fn wipe(&mut self, slot: usize) -> Result<()> {
        self.truncate(slot, 0);
        self.program.caches().try_for_each(|cache| self.device.wipe(cache, slot))
    }

    /// Cuts `slot` to what it can keep of `tokens`, and returns how much that is.
    pub fn keep(&mut self, slot: usize, tokens: &[Token]) -> usize {
        self.truncate(slot, self.sequences[slot].shared(tokens))
    }

    /// The same for a new `prompt`. Batches that keep to [`Model::stride`] then save checkpoints in the rest.
    pub fn resume(&mut self, slot: usize, prompt: &[Token]) -> usize {
        let common = self.sequences.iter().map(|sequence| sequence.shared(prompt)).max().unwrap_or(0);
        self.sequences[slot].resume(prompt, common, self.checkpoints.len());
        self.tokens(slot).len()
    }

    /// The most tokens that the next batch should give `slot`.
    pub fn stride(&self, slot: usize) -> usize {
        self.sequences[slot].stride().min(self.options.micro_batch)
    }

    fn copy_states(&mut self, slot: usize, checkpoint: Option<usize>, transfer: Transfer) -> Result<()> {
        let position = self.tokens(slot).len();
        let mut parts = checkpoint.into_iter().flat_map(|index| &self.checkpoints[index]);
        parts.try_for_each(|&part| self.device.copy_state(part, slot, position, transfer))
    }

    /// Starts one batch. [`Model::logits`] has its result.
    pub fn submit(&mut self, entries: &[Entry]) -> Result<()> {
        self.embeddings.bytes.check_unchanged()?;
        let (mut spans, mut tokens) = (Vec::new(), Vec::new());
        self.picks.clear();
        for entry in entries {
            self.check(entry)?;
            let rewound = self.sequences[entry.slot].rewound.take();
            self.copy_states(entry.slot, rewound, Transfer::Restore)?;
            spans.push(Span { slot: entry.slot, position: self.tokens(entry.slot).len(), rows: entry.tokens.len() });
            tokens.extend_from_slice(entry.tokens);
            self.picks.extend(tokens.len() - entry.outputs..tokens.len());
        }
        self.device.write_rows(self.program.stream, &self.embeddings, &tokens)?;
        self.device.run(&spans, self.program.ops(tokens.len(), &self.picks))?;
        self.passes += 1;
        let rollback = if self.config.is_recurrent() { self.options.rollback } else { usize::MAX };
        for entry in entries {
            let reached = self.sequences[entry.slot].extend(entry.tokens, rollback);
            self.copy_states(entry.slot, reached, Transfer::Save)?;
        }
        Ok(())
    }

    /// The logits of the last batch, one vocabulary after another, in the order of its entries.
    pub fn logits(&mut self) -> Result<&[f32]> {
        match self.picks.len() {
            0 => Ok(&[]),
            rows => self.device.read(self.program.logits, rows),
        }
    }

    pub fn evaluate(&mut self, entries: &[Entry]) -> Result<&[f32]> {
        self.submit(entries)?;
        self.logits()
    }

    /// Appends any number of tokens to `slot`, of which the last `outputs`, one at most, get logits.
    pub fn append(&mut self, slot: usize, mut rest: &[Token], outputs: usize) -> Result<()> {
        self.picks.clear();
        while !rest.is_empty() {
            let tokens;
            (tokens, rest) = rest.split_at(self.stride(slot).min(rest.len()));
            self.submit(&[Entry { slot, tokens, outputs: if rest.is_empty() { outputs } else { 0 } }])?;
        }
        Ok(())
    }

    /// Appends any number of tokens to `slot`, and returns the logits that follow the last.
    pub fn feed(&mut self, slot: usize, tokens: &[Token]) -> Result<&[f32]> {
        self.append(slot, tokens, 1)?;
        self.logits()
    }

    /// Refuses tokens that the model has no embedding for.
    pub fn check_tokens(vocabulary: usize, tokens: &[Token]) -> Result<()> {
        match tokens.iter().find(|&&token| token as usize >= vocabulary) {
            Some(token) => Err(Error::Input(format!("token {token} is outside the vocabulary of {vocabulary}"))),
            None => Ok(()),
        }
    }

    fn check(&self, &Entry { slot, tokens, outputs }: &Entry) -> Result<()> {
        let Options { slots, positions, .. } = self.options;
        if slot >= slots || outputs > tokens.len() {
            let problem = format!("{outputs} outputs for {} tokens in slot {slot} of {slots}", tokens.len());
            return Err(Error::Shape { op: "batch", problem });
        }
        let len = self.tokens(slot).len() + tokens.len();
        if len > positions {
            return Err(Error::Context { tokens: len, context: positions });
        }
        Self::check_tokens(self.config.vocabulary, tokens)
    }
}
