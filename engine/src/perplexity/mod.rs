//! Perplexity and KL divergence, as llama.cpp measures them: the text is cut into chunks of one context, and the second
//! half of each is scored.

mod file;
mod unnamed;

use rayon::prelude::*;
use serde::Serialize;

use crate::Result;
use crate::model::{Entry, Model, Token};
use crate::sampling::{check_finite, likeliest};
use file::{Distribution, Record};
pub use file::{LogitFile, LogitWriter};

/// What to do with the logits besides scoring them.
pub enum Base<'a> {
    None,
    Save(&'a mut LogitWriter),
    Compare(&'a LogitFile),
}

/// The positions of a chunk whose logits count.
pub fn scored(context: usize) -> std::ops::Range<usize> {
    context / 2..context - 1
}

#[derive(Debug, Serialize)]
pub struct Report {
    /// How many were scored.
    pub tokens: usize,
    pub perplexity: f64,
    #[serde(flatten)]
    pub comparison: Option<Comparison>,
}

#[derive(Debug, Serialize)]
pub struct Comparison {
    pub base_perplexity: f64,
    pub mean_kld: f64,
    pub max_kld: f64,
    /// The share of positions at which both have the same likeliest token.
    pub top_token_agreement: f64,
}

/// One position's result.
#[derive(Default)]
struct Score {
    surprise: f64,
    base_surprise: f64,
    divergence: f64,
    same_top: bool,
    record: Vec<u8>,
}

/// Scores each whole chunk of `tokens`, with `begin` in place of its first token. The model's context is the chunks'
/// length, and its micro-batch decides the kernels that run: with 1, they are those of decoding.
pub fn measure(model: &mut Model, tokens: &[Token], begin: Option<Token>, mut base: Base) -> Result<Report> {
    let (options, vocabulary) = (*model.options(), model.config().vocabulary);
    let scored = scored(options.positions);
    Model::check_tokens(vocabulary, tokens)?;
    let mut scores = Vec::new();
    for chunk in tokens.chunks_exact(options.positions) {
        model.truncate(0, 0);
        let inputs = [&[begin.unwrap_or(chunk[0])], &chunk[1..scored.end]].concat();
        for tokens in inputs.chunks(options.micro_batch) {
            let end = model.tokens(0).len() + tokens.len();
            let outputs = end.saturating_sub(scored.start).min(tokens.len());
            let logits = model.evaluate(&[Entry { slot: 0, tokens, outputs }])?;
            check_finite(logits)?;
            let rows = logits.par_chunks(vocabulary).zip(&chunk[end + 1 - outputs..]).enumerate();
            let batch: Vec<_> = rows
                .map(|(row, (logits, &next))| score(logits, next, &base, scores.len() + row))
                .collect::<Result<_>>()?;
            for mut score in batch {
                if let Base::Save(writer) = &mut base {
                    writer.write(&std::mem::take(&mut score.record))?;
                }
                scores.push(score);
            }
        }
    }
    let mean = |part: fn(&Score) -> f64| scores.iter().map(part).sum::<f64>() / scores.len() as f64;
    let comparison = matches!(base, Base::Compare(_)).then(|| Comparison {
        base_perplexity: mean(|score| score.base_surprise).exp(),
        mean_kld: mean(|score| score.divergence),
        max_kld: scores.iter().map(|score| score.divergence).fold(0.0, f64::max),
        top_token_agreement: mean(|score| u8::from(score.same_top).into()),
    });
    Ok(Report { tokens: scores.len(), perplexity: mean(|score| score.surprise).exp(), comparison })
}

/// Scores the `index`-th position, at which `next` is the true token.
fn score(logits: &[f32], next: Token, base: &Base, index: usize) -> Result<Score> {
    let (best, top) = likeliest(logits, 1)[0];
    let total: f64 = logits.iter().map(|logit| f64::from((logit - top).exp())).sum();
    let shift = f64::from(top) + total.ln();
    let score = Score { surprise: shift - f64::from(logits[next as usize]), ..Score::default() };
    Ok(match base {
        Base::None => score,
        Base::Save(_) => Score { record: Record::encode(logits, top, shift), ..score },
        Base::Compare(file) => {
            let Distribution { logarithms: base, probabilities } = file.distribution(index)?;
            let terms = probabilities.iter().zip(&base).zip(logits).map(|((&probability, &base), &logit)| {
                f64::from(probability) * (f64::from(base) - f64::from(logit) + shift)
            });
            Score {
                base_surprise: -f64::from(base[next as usize]),
                divergence: terms.sum(),
                same_top: base.iter().all(|&other| other <= base[best as usize]),
                ..score
            }
        }
    })
}
