//! From logits to a token: penalties, top-k, top-p, min-p and then temperature, in llama.cpp's order.
//!
//! Every sum has a fixed order, so that equal logits and seeds give equal tokens on any machine.

use std::borrow::Cow;

use lf_kernels::math::{self, LOGIT_LIMIT, penalize};

use crate::model::Token;
use crate::{Error, Result};

/// The most tokens that penalties look back over.
pub const PENALTY_WINDOW: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampling {
    /// 0 always takes the likeliest token.
    pub temperature: f32,
    /// 0 keeps all.
    pub top_k: usize,
    pub top_p: f32,
    pub min_p: f32,
    /// The tokens that penalties look back over.
    pub repeat_last_n: usize,
    pub repeat_penalty: f32,
    pub presence_penalty: f32,
    pub frequency_penalty: f32,
    /// With none, each reply has a random one.
    pub seed: Option<u64>,
}

impl Sampling {
    pub const DEFAULT: Self = Self { temperature: 0.8, top_k: 40, top_p: 0.95, min_p: 0.05, ..Self::PLAIN };
    pub const GREEDY: Self = Self { temperature: 0.0, ..Self::PLAIN };
    /// The model's own distribution.
    pub const PLAIN: Self = Self {
        temperature: 1.0,
        top_k: 0,
        top_p: 1.0,
        min_p: 0.0,
        repeat_last_n: PENALTY_WINDOW,
        repeat_penalty: 1.0,
        presence_penalty: 0.0,
        frequency_penalty: 0.0,
        seed: None,
    };

    pub fn check(&self) -> Result<()> {
        if self.has_penalties() && self.repeat_last_n > PENALTY_WINDOW {
            return Err(Error::Input(format!("with penalties, repeat_last_n must be from 0 to {PENALTY_WINDOW}")));
        }
        let ranges = [
            ("temperature", self.temperature, 0.0, 100.0),
            ("top_p", self.top_p, 0.0, 1.0),
            ("min_p", self.min_p, 0.0, 1.0),
            ("repeat_penalty", self.repeat_penalty, 0.01, 100.0),
            ("presence_penalty", self.presence_penalty, -100.0, 100.0),
            ("frequency_penalty", self.frequency_penalty, -100.0, 100.0),
        ];
        match ranges.into_iter().find(|&(_, value, low, high)| !(low..=high).contains(&value)) {
            Some((name, value, low, high)) => {
                Err(Error::Input(format!("{name} is {value}, and must be from {low} to {high}")))
            }
            None => Ok(()),
        }
    }

    /// The chances of the token after `history`.
    pub fn distribution(&self, logits: &[f32], history: &[Token]) -> Result<Distribution> {
        check_finite(logits)?;
        let logits = self.penalized(logits, history);
        if self.temperature == 0.0 {
            return Ok(Distribution::certain(likeliest(&logits, 1)[0].0));
        }
        let mut kept = match self.top_k {
            k if (1..logits.len()).contains(&k) => likeliest(&logits, k),
            _ => (0..).zip(logits.iter().copied()).collect(),
        };
        let top = kept.iter().fold(f32::MIN, |top, &(_, logit)| top.max(logit));
        let weight = |&(_, logit): &(Token, f32)| f64::from(math::weight(logit - top));
        let nucleus = (self.top_p < 1.0).then(|| f64::from(self.top_p) * kept.iter().map(weight).sum::<f64>());
        let floor = top + self.min_p.ln();
        kept.retain(|&(_, logit)| logit >= floor);
        if let Some(mut missing) = nucleus {
            kept.sort_unstable_by(by_likelihood);
            let last = kept.iter().position(|candidate| {
                missing -= weight(candidate);
                missing <= 0.0
            });
            kept.truncate(last.map_or(kept.len(), |last| last + 1));
        }
        let tempered = |(token, logit): (Token, f32)| (token, math::weight((logit - top) / self.temperature));
        Ok(Distribution::new(kept.into_iter().map(tempered)))
    }

    fn has_penalties(&self) -> bool {
        (self.repeat_penalty, self.presence_penalty, self.frequency_penalty) != (1.0, 0.0, 0.0)
    }

    /// The tokens that are penalized after `history`, each with what it loses beside the repeat penalty.
    pub fn penalties(&self, history: &[Token]) -> Vec<(Token, f32)> {
        if !self.has_penalties() {
            return Vec::new();
        }
        let mut recent = history[history.len().saturating_sub(self.repeat_last_n)..].to_vec();
        recent.sort_unstable();
        let penalty =
            |repeats: &[Token]| (repeats[0], self.presence_penalty + repeats.len() as f32 * self.frequency_penalty);
        recent.chunk_by(Token::eq).map(penalty).collect()
    }

    fn penalized<'a>(&self, logits: &'a [f32], history: &[Token]) -> Cow<'a, [f32]> {
        let mut logits = Cow::from(logits);
        for (token, penalty) in self.penalties(history) {
            if let Some(logit) = logits.to_mut().get_mut(token as usize) {
                *logit = penalize(*logit, self.repeat_penalty, penalty);
            }
        }
        logits
    }
}

/// Refuses NaN, and values so large that a penalty could make them infinite.
pub fn check_finite(logits: &[f32]) -> Result<()> {
    let sane = logits.iter().fold(true, |sane, logit| sane & (logit.abs() < LOGIT_LIMIT));
    if sane { Ok(()) } else { Err(Error::NotFinite) }
}

/// Likelier first, and of equals the lower token. Adding zero makes the two zeros equal.
fn by_likelihood(a: &(Token, f32), b: &(Token, f32)) -> std::cmp::Ordering {
    (b.1 + 0.0).total_cmp(&(a.1 + 0.0)).then(a.0.cmp(&b.0))
}

/// The `count` highest logits with their tokens, the highest first.
pub fn likeliest(logits: &[f32], count: usize) -> Vec<(Token, f32)> {
    const RUN: usize = 64;
    let (mut kept, mut floor) = (Vec::new(), f32::NEG_INFINITY);
    let thin = |kept: &mut Vec<(Token, f32)>| {
        let floor = kept.select_nth_unstable_by(count - 1, by_likelihood).1.1;
        kept.truncate(count);
        floor
    };
    for (index, run) in logits.chunks(RUN).enumerate() {
        // Nearly every run is under the floor, and this test of it is vectorized.
        if run.iter().fold(false, |any, &logit| any | (logit > floor)) {
            kept.extend(((index * RUN) as Token..).zip(run.iter().copied()).filter(|&(_, logit)| logit > floor));
            if kept.len() >= 2 * count {
                floor = thin(&mut kept);
            }
        }
    }
    if kept.len() > count {
        thin(&mut kept);
    }
    kept.sort_unstable_by(by_likelihood);
    kept
}

/// The tokens that have a chance, in order, with their probabilities.
#[derive(Clone, Debug, PartialEq)]
pub struct Distribution(Vec<(Token, f32)>);

impl Distribution {
    pub fn certain(token: Token) -> Self {
        Self(vec![(token, 1.0)])
    }

    /// In proportion to the positive `weights`.
    pub fn new(weights: impl Iterator<Item = (Token, f32)>) -> Self {
        let mut chances: Vec<_> = weights.filter(|&(_, weight)| weight > 0.0).collect();
        chances.sort_unstable_by_key(|&(token, _)| token);
        let total: f64 = chances.iter().map(|&(_, weight)| f64::from(weight)).sum();
        chances.iter_mut().for_each(|(_, weight)| *weight = (f64::from(*weight) / total) as f32);
        Self(chances)
    }

    pub fn chances(&self) -> &[(Token, f32)] {
        &self.0
    }

    pub fn probability(&self, token: Token) -> f32 {
        self.0.binary_search_by_key(&token, |&(token, _)| token).map_or(0.0, |index| self.0[index].1)
    }

    /// The token at `point`, from 0 to 1, of the cumulative distribution. It must not be empty.
    pub fn pick(&self, mut point: f64) -> Token {
        let found = self.0.iter().position(|&(_, probability)| {
            point -= f64::from(probability);
            point < 0.0
        });
        self.0[found.unwrap_or(self.0.len() - 1)].0
    }
}

/// One reply's settings and random numbers.
pub struct Sampler {
    pub sampling: Sampling,
    random: fastrand::Rng,
}

impl Sampler {
    pub fn new(sampling: Sampling) -> Self {
        Self { sampling, random: sampling.seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed) }
    }

    /// From 0 up to 1.
    pub fn uniform(&mut self) -> f64 {
        self.random.f64()
    }

    pub fn draw(&mut self, distribution: &Distribution) -> Token {
        distribution.pick(self.uniform())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn percents(sampling: Sampling, history: &[Token]) -> [u32; 4] {
        let distribution = sampling.distribution(&[0.1, 0.4, 0.2, 0.3].map(f32::ln), history).unwrap();
        [0, 1, 2, 3].map(|token| (100.0 * distribution.probability(token)).round() as u32)
    }

    #[test]
    fn each_setting_shapes_the_distribution() {
        let plain = Sampling::PLAIN;
        assert_eq!(percents(plain, &[]), [10, 40, 20, 30]);
        assert_eq!(percents(Sampling::GREEDY, &[]), [0, 100, 0, 0]);
        assert_eq!(percents(Sampling { temperature: 1e-40, ..plain }, &[]), [0, 100, 0, 0]);
        assert_eq!(percents(Sampling { temperature: 0.5, ..plain }, &[]), [3, 53, 13, 30]);
        assert_eq!(percents(Sampling { top_k: 2, ..plain }, &[]), [0, 57, 0, 43]);
        assert_eq!(percents(Sampling { top_p: 0.75, ..plain }, &[]), [0, 44, 22, 33]);
        assert_eq!(percents(Sampling { top_p: 0.0, ..plain }, &[]), [0, 100, 0, 0]);
        assert_eq!(percents(Sampling { top_k: 3, top_p: 0.75, ..plain }, &[]), [0, 57, 0, 43]);
        assert_eq!(percents(Sampling { min_p: 0.6, ..plain }, &[]), [0, 57, 0, 43]);
        assert_eq!(percents(Sampling { repeat_penalty: 2.0, ..plain }, &[1, 1]), [13, 21, 26, 39]);
        assert_eq!(percents(Sampling { presence_penalty: 2_f32.ln(), ..plain }, &[1, 1]), [13, 25, 25, 38]);
        assert_eq!(percents(Sampling { frequency_penalty: 2_f32.ln(), ..plain }, &[1, 1]), [14, 14, 29, 43]);
    }

    #[test]
    fn likeliest_agrees_with_sorting() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..300 {
            let logits: Vec<f32> = (0..random.usize(1..900)).map(|_| random.i8(..).into()).collect();
            let count = random.usize(1..=logits.len().min(70));
            let (mut all, found) = ((0..).zip(logits.clone()).collect::<Vec<_>>(), likeliest(&logits, count));
            all.sort_by(by_likelihood);
            assert_eq!(found, all[..count]);
        }
    }

    #[test]
    fn broken_logits_are_an_error() {
        assert!(matches!(Sampling::GREEDY.distribution(&[1.0, f32::NAN], &[]), Err(Error::NotFinite)));
    }
}
