//! llama.cpp's logit files: `_logits_`; the context, vocabulary and chunk counts; the tokens; and a [`Record`] for each
//! scored position. All numbers are little-endian.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use super::{scored, unnamed};
use crate::device::Bytes;
use crate::model::Token;
use crate::{Error, Result};

const MAGIC: &[u8; 8] = b"_logits_";
const HEADER_BYTES: usize = MAGIC.len() + 12;

/// How far below the likeliest token, in nats, a record reaches.
const RANGE: f32 = 16.0;

/// An f32 scale, an f32 minimum, and a u16 for each token, padded to an even count: `log p = minimum + scale · value`.
pub struct Record<'a> {
    bytes: &'a [u8],
    vocabulary: usize,
}

impl Record<'_> {
    fn size(vocabulary: usize) -> usize {
        8 + 2 * vocabulary.next_multiple_of(2)
    }

    /// `top` is the highest logit, and `shift` what turns a logit into its log probability.
    pub fn encode(logits: &[f32], top: f32, shift: f64) -> Vec<u8> {
        let floor = logits.iter().copied().fold(top, f32::min).max(top - RANGE);
        let scale = (top - floor) / f32::from(u16::MAX);
        let mut bytes = [scale, (f64::from(floor) - shift) as f32].map(f32::to_le_bytes).concat();
        bytes.extend(logits.iter().flat_map(|logit| (((logit - floor) / scale + 0.5) as u16).to_le_bytes()));
        bytes.resize(Self::size(logits.len()), 0);
        bytes
    }

    fn scale_and_minimum(&self) -> [f32; 2] {
        [0, 1].map(|i| f32::from_le_bytes(self.bytes.as_chunks().0[i]))
    }

    fn log_probabilities(&self) -> Vec<f32> {
        let [scale, minimum] = self.scale_and_minimum();
        let values = &self.bytes[8..].as_chunks().0[..self.vocabulary];
        values.iter().map(|&value| scale * f32::from(u16::from_le_bytes(value)) + minimum).collect()
    }

    /// Whether its likeliest token has a probability that one could have. Damage would else read as agreement.
    fn is_sound(&self) -> bool {
        let [scale, minimum] = self.scale_and_minimum();
        let top = minimum + scale * f32::from(u16::MAX);
        minimum < 0.0
            && (0.0..=1.01 * RANGE).contains(&(top - minimum))
            && (-(self.vocabulary as f32).ln() - 0.01..0.01).contains(&top)
    }
}

/// One position of a file.
pub(super) struct Distribution {
    pub logarithms: Vec<f32>,
    /// Zero where the file holds only its floor.
    pub probabilities: Vec<f32>,
}

pub struct LogitFile {
    pub context: usize,
    pub tokens: Vec<Token>,
    path: PathBuf,
    vocabulary: usize,
    bytes: Bytes,
}

impl LogitFile {
    /// Opens a file for a model with this `vocabulary`.
    pub fn open(path: &Path, vocabulary: usize) -> Result<Self> {
        Self::parse(path, Bytes::map(path)?, vocabulary)
    }

    /// Reads `bytes`. The `path` is for messages.
    pub fn parse(path: &Path, bytes: Bytes, vocabulary: usize) -> Result<Self> {
        let Some((counts, rest)) = bytes.strip_prefix(MAGIC).and_then(|rest| rest.split_first_chunk::<12>()) else {
            return Err(Error::file(path, "not a logit file"));
        };
        let [context, found, chunks] = [0, 1, 2].map(|i| u32::from_le_bytes(counts.as_chunks().0[i]) as usize);
        if found != vocabulary {
            return Err(Error::file(
                path,
                format_args!("it is for a vocabulary of {found}, and the model has {vocabulary}"),
            ));
        }
        let records = scored(context.max(1)).len();
        let chunk_bytes = records.saturating_mul(Record::size(vocabulary)).saturating_add(4 * context);
        if records == 0 || chunks == 0 || chunks.checked_mul(chunk_bytes) != Some(rest.len()) {
            let claim = format!("{chunks} chunks of {context} tokens do not take {} bytes", bytes.len());
            return Err(Error::file(path, format_args!("{claim}: the file is truncated or corrupt")));
        }
        let tokens = rest.as_chunks().0[..chunks * context].iter().map(|&token| Token::from_le_bytes(token)).collect();
        let file = Self { context, tokens, path: path.into(), vocabulary, bytes };
        match (0..chunks * records).find(|&index| !file.record(index).is_sound()) {
            Some(index) => Err(file.corrupt(index)),
            None => Ok(file),
        }
    }

    fn corrupt(&self, index: usize) -> Error {
        Error::file(&self.path, format_args!("record {index} is corrupt"))
    }

    /// Refuses a record whose probabilities do not add up to one, which could lower the divergence.
    pub(super) fn distribution(&self, index: usize) -> Result<Distribution> {
        const ROUNDING: f64 = 1e-3;
        self.bytes.check_unchanged()?;
        let logarithms = self.record(index).log_probabilities();
        let probabilities: Vec<_> = logarithms.iter().map(|&log| if log > -RANGE { log.exp() } else { 0.0 }).collect();
        let total: f64 = probabilities.iter().copied().map(f64::from).sum();
        let under_floor = self.vocabulary as f64 * f64::from(-RANGE).exp();
        let whole = (1.0 - under_floor - ROUNDING..1.0 + ROUNDING).contains(&total);
        whole.then_some(Distribution { logarithms, probabilities }).ok_or_else(|| self.corrupt(index))
    }

    fn record(&self, index: usize) -> Record<'_> {
        let size = Record::size(self.vocabulary);
        let bytes = &self.bytes[HEADER_BYTES + 4 * self.tokens.len() + index * size..][..size];
        Record { bytes, vocabulary: self.vocabulary }
    }
}

/// The file appears at its path only when it is whole.
pub struct LogitWriter {
    path: PathBuf,
    file: BufWriter<File>,
}

impl LogitWriter {
    /// `tokens` are whole chunks. A file at `path` is replaced only if it is a logit file.
    pub fn create(path: &Path, context: usize, vocabulary: usize, tokens: &[Token]) -> Result<Self> {
        if path.exists() && !Bytes::map(path).is_ok_and(|old| old.is_empty() || old.starts_with(MAGIC)) {
            return Err(Error::file(path, "it exists and is not a logit file, so it is left as it is"));
        }
        let file = unnamed::create(path).map_err(|error| Error::file(path, error))?;
        let mut writer = Self { path: path.into(), file: BufWriter::new(file) };
        let counts = [context, vocabulary, tokens.len() / context].map(|count| count as u32);
        let numbers = counts.iter().chain(tokens).flat_map(|number| number.to_le_bytes());
        writer.write(&MAGIC.iter().copied().chain(numbers).collect::<Vec<_>>())?;
        Ok(writer)
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).map_err(|error| Error::file(&self.path, error))
    }

    pub fn finish(self) -> Result<()> {
        let file = self.file.into_inner().map_err(|error| Error::file(&self.path, error))?;
        unnamed::persist(&file, &self.path).map_err(|error| Error::file(&self.path, error))
    }
}
