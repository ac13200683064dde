//! The rule that keeps the model's own distribution, whatever was drafted.

use super::Guess;
use crate::model::Token;
use crate::sampling::{Distribution, Sampler};

/// The next token, distributed as `target`. The guess is accepted if this is its token.
///
/// A guess that was not sampled plays no part, so a seed gives the same reply with and without such drafts. A sampled
/// one stands with probability `min(1, p / q)`, or else gives way to a draw from where `p` exceeds `q`.
pub fn verify(target: &Distribution, guess: Option<&Guess>, sampler: &mut Sampler) -> Token {
    let Some(&Guess { token, drawn_from: Some(ref draft) }) = guess else { return sampler.draw(target) };
    if sampler.uniform() * f64::from(draft.probability(token)) < f64::from(target.probability(token)) {
        return token;
    }
    let excess = Distribution::new(target.chances().iter().map(|&(token, p)| (token, p - draft.probability(token))));
    // Only rounding can reject a guess and leave no excess.
    sampler.draw(if excess.chances().is_empty() { target } else { &excess })
}
