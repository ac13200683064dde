//! Comparing two files that `llama-perplexity --kl-divergence-base` or `lf-engine perplexity` wrote.
//!
//! After `_logits_` come the i32 context, vocabulary and chunk counts, and the tokens. Each
//! position in the second half of each chunk, but the last, then has an f32 scale, an f32 minimum
//! and a u16 for each token (rounded up to an even count): log p = minimum + scale · value.

use std::io::Read;
use std::path::Path;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{Error, Result, ResultExt};

/// The files clip log-probabilities this far below the top one.
const CLIP: f64 = -16.0;
const HEADER_BYTES: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Divergence {
    /// The mean over positions, in nats.
    pub kld: f64,
    /// The share of positions with the same most likely token.
    pub top_agreement: f64,
}

struct Logits {
    file: fs_err::File,
    vocabulary: usize,
    positions: usize,
    /// The header and the tokens.
    subject: Vec<u8>,
}

impl Logits {
    fn open(path: &Path) -> Result<Self> {
        let (mut file, mut subject) = (fs_err::File::open(path)?, vec![0; HEADER_BYTES]);
        if file.read_exact(&mut subject).is_err() || !subject.starts_with(b"_logits_") {
            return Err(Error::failed("it is not a logit file"));
        }
        let count = |index: usize| u128::from(u32::from_le_bytes(subject.as_chunks().0[index]));
        let (context, vocabulary, chunks) = (count(2), count(3), count(4));
        let positions = chunks * (context - context / 2).saturating_sub(1);
        if positions == 0 || vocabulary == 0 {
            return Err(Error::failed("it holds no logits"));
        }
        let start = HEADER_BYTES as u128 + 4 * chunks * context;
        let (expected, found) = (
            start + positions * row_bytes(vocabulary as usize) as u128,
            file.metadata()?.len(),
        );
        if expected != found.into() {
            return Err(Error::failed(format!(
                "it has {found} bytes, and its header promises {expected}"
            )));
        }
        subject.resize(start as usize, 0);
        file.read_exact(&mut subject[HEADER_BYTES..])?;
        Ok(Self {
            file,
            vocabulary: vocabulary as usize,
            positions: positions as usize,
            subject,
        })
    }
}

fn row_bytes(vocabulary: usize) -> usize {
    8 + 2 * vocabulary.next_multiple_of(2)
}

/// How far `other` is from `base`.
pub fn compare(base: &Path, other: &Path) -> Result<Divergence> {
    /// How much of each file is in memory at once.
    const BATCH_BYTES: usize = 4 << 20;
    let mut base = Logits::open(base).context(|| "cannot read the base's output")?;
    let mut other = Logits::open(other).context(|| "cannot read the output")?;
    if base.subject != other.subject {
        return Err(Error::failed(
            "the output is for other tokens or another vocabulary than the base's",
        ));
    }
    let row = row_bytes(base.vocabulary);
    let batch = (BATCH_BYTES / row).max(1);
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    let (mut total, mut agreed) = (0.0, 0);
    for first in (0..base.positions).step_by(batch) {
        for (logits, buffer) in [(&mut base, &mut ours), (&mut other, &mut theirs)] {
            buffer.resize(batch.min(logits.positions - first) * row, 0);
            logits.file.read_exact(buffer)?;
        }
        let pairs = ours.par_chunks(row).zip(theirs.par_chunks(row));
        let results: Vec<_> = pairs
            .map(|(p, q)| Row::new(p, base.vocabulary).against(&Row::new(q, base.vocabulary)))
            .collect();
        for (position, (kld, same_top)) in (first..).zip(results) {
            if !kld.is_finite() {
                return Err(Error::failed(format!(
                    "the logits at position {position} are not finite"
                )));
            }
            total += kld;
            agreed += usize::from(same_top);
        }
    }
    Ok(Divergence {
        kld: total / base.positions as f64,
        top_agreement: agreed as f64 / base.positions as f64,
    })
}

struct Row<'a> {
    scale: f64,
    minimum: f64,
    values: &'a [[u8; 2]],
}

impl<'a> Row<'a> {
    fn new(bytes: &'a [u8], vocabulary: usize) -> Self {
        let float = |index: usize| f64::from(f32::from_le_bytes(bytes.as_chunks().0[index]));
        Self {
            scale: float(0),
            minimum: float(1),
            values: &bytes[8..].as_chunks().0[..vocabulary],
        }
    }

    fn logs(&self) -> impl Iterator<Item = f64> {
        self.values
            .iter()
            .map(|&value| self.minimum + self.scale * f64::from(u16::from_le_bytes(value)))
    }

    fn top(&self) -> Option<usize> {
        let highest = self
            .values
            .iter()
            .map(|&value| u16::from_le_bytes(value))
            .max()?;
        self.values
            .iter()
            .position(|&value| value == highest.to_le_bytes())
    }

    /// Sums p·log(p/q) − p + q. The last two terms cancel over a whole vocabulary, but they keep
    /// each term positive and remove the first-order effect of the files' rounding, which is as
    /// large as the smallest noise floor.
    fn against(&self, other: &Self) -> (f64, bool) {
        if ![self.scale, self.minimum, other.scale, other.minimum]
            .iter()
            .all(|number| number.is_finite())
        {
            return (f64::NAN, false);
        }
        let pairs = self
            .logs()
            .zip(other.logs())
            .filter(|&(p, q)| p.max(q) > CLIP && p != q);
        let kld = pairs.fold(0.0, |sum, (p, q)| sum + p.exp() * (p - q - 1.0) + q.exp());
        (if kld < 0.0 { 0.0 } else { kld }, self.top() == other.top())
    }
}
