//! A language model on a device, with the sequences that its slots hold.

mod builder;
mod config;
mod program;
mod tensors;

use crate::device::{CacheFormat, Device, HostMatrix, Span};
use crate::gguf::Gguf;
use crate::{Error, Result};
pub use config::{Architecture, Config};
use program::Program;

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
}

/// Tokens that continue one slot's sequence.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub slot: usize,
    pub tokens: &'a [Token],
    /// How many of the last tokens get logits.
    pub outputs: usize,
}

#[derive(Clone, Default)]
struct Sequence {
    tokens: Vec<Token>,
    /// The shortest length above zero that it can still be cut to.
    shortest: usize,
}

pub struct Model {
    config: Config,
    options: Options,
    device: Box<dyn Device>,
    program: Program,
    embeddings: HostMatrix,
    sequences: Vec<Sequence>,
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
        Ok(Self { config, options, device, program, embeddings, sequences, picks: Vec::new(), passes: 0 })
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

    /// How many of the first tokens of `tokens` the slot could keep.
    pub fn reusable(&self, slot: usize, tokens: &[Token]) -> usize {
        let sequence = &self.sequences[slot];
        let shared = sequence.tokens.iter().zip(tokens).take_while(|(a, b)| a == b).count();
        if shared < sequence.shortest { 0 } else { shared }
    }

    /// Cuts `slot` to at most `len` tokens, and returns how many it holds then: none, if that is too far back for a
    /// recurrent state.
    pub fn truncate(&mut self, slot: usize, len: usize) -> usize {
        let sequence = &mut self.sequences[slot];
        if len < sequence.shortest {
            *sequence = Sequence::default();
        }
        sequence.tokens.truncate(len);
        sequence.tokens.len()
    }

    /// Starts one batch. [`Model::logits`] has its result.
    pub fn submit(&mut self, entries: &[Entry]) -> Result<()> {
        let (mut spans, mut tokens) = (Vec::new(), Vec::new());
        self.picks.clear();
        for entry in entries {
            self.check(entry)?;
            spans.push(Span { slot: entry.slot, position: self.tokens(entry.slot).len(), rows: entry.tokens.len() });
            tokens.extend_from_slice(entry.tokens);
            self.picks.extend(tokens.len() - entry.outputs..tokens.len());
        }
        self.device.write_rows(self.program.stream, &self.embeddings, &tokens)?;
        self.device.run(&spans, self.program.ops(tokens.len(), &self.picks))?;
        self.passes += 1;
        for entry in entries {
            let sequence = &mut self.sequences[entry.slot];
            sequence.tokens.extend_from_slice(entry.tokens);
            if self.config.is_recurrent() {
                sequence.shortest = sequence.shortest.max(sequence.tokens.len().saturating_sub(self.options.rollback));
            }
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

    /// Appends any number of tokens to `slot`, and returns the logits that follow the last.
    pub fn feed(&mut self, slot: usize, tokens: &[Token]) -> Result<&[f32]> {
        self.picks.clear();
        let mut batches = tokens.chunks(self.options.micro_batch);
        while let Some(tokens) = batches.next() {
            self.submit(&[Entry { slot, tokens, outputs: usize::from(batches.len() == 0) }])?;
        }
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
