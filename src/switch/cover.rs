//! Pairwise covers under constraints: few rows, in which every allowed pair of levels meets.

use std::cell::Cell;

use crate::{Error, Result};

/// A set of one factor's levels, a bit for each.
pub type Levels = u64;
pub const MAX_LEVELS: usize = Levels::BITS as usize;

/// "This factor has one of these levels."
pub type Term = (usize, Levels);

#[derive(Clone, Debug, Default)]
pub struct Problem {
    /// How many levels each factor has.
    pub sizes: Vec<usize>,
    /// No row may meet every term of one of these.
    pub forbidden: Vec<Vec<Term>>,
    /// A factor's pairs count only in rows that meet its terms.
    pub needs: Vec<Vec<Term>>,
}

impl Problem {
    /// Every level of every factor.
    pub fn open(&self) -> Vec<Levels> {
        self.sizes
            .iter()
            .map(|&size| Levels::MAX >> (MAX_LEVELS - size))
            .collect()
    }

    /// Narrows `domains` to the `terms`, unless that would leave no allowed row.
    pub fn narrow(
        &self,
        domains: &mut Vec<Levels>,
        terms: impl IntoIterator<Item = Term>,
    ) -> Result<bool> {
        /// Far more than real constraints take, and about a second's work.
        const MAX_GUESSES: usize = 100_000;
        let mut narrowed = domains.clone();
        terms
            .into_iter()
            .for_each(|(factor, levels)| narrowed[factor] &= levels);
        let guesses = Cell::new(MAX_GUESSES);
        let allowed = !narrowed.contains(&0)
            && self.propagate(&mut narrowed)
            && (self.plainly_solvable(narrowed.clone())
                || self.solvable(narrowed.clone(), 0, &guesses));
        if guesses.get() == 0 {
            return Err(Error::invalid(
                "the switches' `forbid` rules are too tangled to solve",
            ));
        }
        if allowed {
            *domains = narrowed;
        }
        Ok(allowed)
    }

    /// Removes the levels that would complete a forbidden combination. False if one is certain.
    fn propagate(&self, domains: &mut [Levels]) -> bool {
        loop {
            let mut changed = false;
            for terms in &self.forbidden {
                if !possible(terms, domains) {
                    continue;
                }
                let mut open = terms
                    .iter()
                    .filter(|&&(factor, levels)| domains[factor] & !levels != 0);
                match (open.next(), open.next()) {
                    (None, _) => return false,
                    (Some(&(factor, levels)), None) => {
                        domains[factor] &= !levels;
                        changed = true;
                    }
                    _ => {}
                }
            }
            if !changed {
                return true;
            }
        }
    }

    /// Escapes each rule in the first way that is open. This nearly always works, in one pass.
    fn plainly_solvable(&self, mut domains: Vec<Levels>) -> bool {
        self.forbidden.iter().all(|terms| {
            let escape = terms
                .iter()
                .find(|&&(factor, levels)| domains[factor] & !levels != 0);
            !possible(terms, &domains)
                || escape
                    .map(|&(factor, levels)| domains[factor] &= !levels)
                    .is_some()
        })
    }

    /// Whether each rule from `first` on can be escaped through one of its terms.
    fn solvable(&self, domains: Vec<Levels>, first: usize, guesses: &Cell<usize>) -> bool {
        let Some(rule) =
            (first..self.forbidden.len()).find(|&rule| possible(&self.forbidden[rule], &domains))
        else {
            return true;
        };
        self.forbidden[rule].iter().any(|&(factor, levels)| {
            let mut escaped = domains.clone();
            escaped[factor] &= !levels;
            guesses.set(guesses.get().saturating_sub(1));
            guesses.get() > 0
                && escaped[factor] != 0
                && self.propagate(&mut escaped)
                && self.solvable(escaped, rule + 1, guesses)
        })
    }

    /// Narrows `domains` so that each factor has its level, and is in effect.
    pub fn activate(&self, domains: &mut Vec<Levels>, choices: &[(usize, usize)]) -> Result<bool> {
        let terms = |&(factor, level): &(usize, usize)| {
            self.needs[factor]
                .iter()
                .copied()
                .chain([(factor, 1 << level)])
        };
        self.narrow(domains, choices.iter().flat_map(terms))
    }

    /// The rows, each with a level for every factor. The same problem always gives the same rows.
    pub fn cover(&self) -> Result<Vec<Vec<usize>>> {
        /// Each row is a run of the engine, so small problems get many tries for a shorter cover.
        const EFFORT: usize = 200_000;
        let (pairs, mut random) = (Pairs::new(self)?, Random(1));
        let tries = (EFFORT / (pairs.wanted.len() + 1)).clamp(4, 64);
        let per_row = tries.min(8);
        let covers = (0..tries / per_row).map(|_| self.greedy(pairs.clone(), per_row, &mut random));
        Ok(covers
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .min_by_key(Vec::len)
            .expect("there are tries"))
    }

    /// Adds the best of `tries` rows for each pair that is still wanted.
    fn greedy(
        &self,
        mut pairs: Pairs,
        tries: usize,
        random: &mut Random,
    ) -> Result<Vec<Vec<usize>>> {
        let mut rows = Vec::new();
        for seed in 0..pairs.wanted.len() {
            if !pairs.wanted[seed] {
                continue;
            }
            let mut domains = self.open();
            if !self.activate(&mut domains, &pairs.choices_at(seed))? {
                pairs.strike(seed);
                continue;
            }
            let candidates = (0..tries)
                .map(|_| self.complete(domains.clone(), &pairs, random))
                .collect::<Result<Vec<_>>>()?;
            let best = candidates
                .into_iter()
                .max_by_key(|row| pairs.met_by(self, row).len())
                .expect("there are tries");
            pairs
                .met_by(self, &best)
                .into_iter()
                .for_each(|pair| pairs.strike(pair));
            rows.push(best);
        }
        Ok(rows)
    }

    /// Gives each factor, in a random order, the level that meets the most wanted pairs.
    fn complete(
        &self,
        mut domains: Vec<Levels>,
        pairs: &Pairs,
        random: &mut Random,
    ) -> Result<Vec<usize>> {
        let mut order: Vec<usize> = (0..self.sizes.len()).collect();
        order.sort_by_cached_key(|&factor| (!domains[factor].is_power_of_two(), random.next()));
        let (mut row, mut active) = (vec![0; order.len()], Vec::new());
        for factor in order {
            let gain = |level: usize| {
                let slot = pairs.slot(factor, level);
                (
                    active
                        .iter()
                        .filter(|&&other| pairs.wanted[pairs.index(slot, other)])
                        .count(),
                    pairs.counts[slot],
                )
            };
            let mut levels: Vec<usize> = (0..self.sizes[factor])
                .filter(|level| domains[factor] >> level & 1 == 1)
                .collect();
            levels.sort_by_cached_key(|&level| std::cmp::Reverse((gain(level), random.next())));
            for level in levels {
                let counts =
                    gain(level).1 > 0 && self.activate(&mut domains, &[(factor, level)])?;
                if counts || self.narrow(&mut domains, [(factor, 1 << level)])? {
                    row[factor] = level;
                    active.extend(counts.then(|| pairs.slot(factor, level)));
                    break;
                }
            }
        }
        Ok(row)
    }
}

fn possible(terms: &[Term], domains: &[Levels]) -> bool {
    terms
        .iter()
        .all(|&(factor, levels)| domains[factor] & levels != 0)
}

/// The pairs that no row has met yet. A *slot* is one level of one factor.
#[derive(Clone)]
struct Pairs {
    /// Each factor's first slot.
    starts: Vec<usize>,
    /// Each slot's factor and level.
    slots: Vec<(usize, usize)>,
    /// Slot by slot, and symmetric.
    wanted: Vec<bool>,
    /// How many wanted pairs each slot is in.
    counts: Vec<usize>,
}

impl Pairs {
    /// Leaves out the pairs that plainly cannot meet; `cover` finds the rest.
    fn new(problem: &Problem) -> Result<Self> {
        let (mut starts, mut slots, mut allowed) = (Vec::new(), Vec::new(), Vec::new());
        for (factor, &size) in problem.sizes.iter().enumerate() {
            starts.push(slots.len());
            for level in 0..size {
                let mut domains = problem.open();
                allowed.push(
                    problem
                        .activate(&mut domains, &[(factor, level)])?
                        .then_some(domains),
                );
                slots.push((factor, level));
            }
        }
        let admits = |a: usize, b: usize| {
            allowed[a]
                .as_ref()
                .is_some_and(|domains| domains[slots[b].0] >> slots[b].1 & 1 == 1)
        };
        let wants = |a: usize, b: usize| slots[a].0 != slots[b].0 && admits(a, b) && admits(b, a);
        let wanted: Vec<bool> = (0..slots.len().pow(2))
            .map(|pair| wants(pair / slots.len(), pair % slots.len()))
            .collect();
        let counts = wanted
            .chunks(slots.len().max(1))
            .map(|row| row.iter().filter(|&&wanted| wanted).count())
            .collect();
        Ok(Self {
            starts,
            slots,
            wanted,
            counts,
        })
    }

    fn slot(&self, factor: usize, level: usize) -> usize {
        self.starts[factor] + level
    }

    fn index(&self, a: usize, b: usize) -> usize {
        a * self.slots.len() + b
    }

    fn slots_at(&self, pair: usize) -> [usize; 2] {
        [pair / self.slots.len(), pair % self.slots.len()]
    }

    fn choices_at(&self, pair: usize) -> [(usize, usize); 2] {
        self.slots_at(pair).map(|slot| self.slots[slot])
    }

    fn strike(&mut self, pair: usize) {
        let [a, b] = self.slots_at(pair);
        for (one, other) in [(a, b), (b, a)] {
            let index = self.index(one, other);
            self.wanted[index] = false;
            self.counts[one] -= 1;
        }
    }

    /// The wanted pairs in `row`, each once.
    fn met_by(&self, problem: &Problem, row: &[usize]) -> Vec<usize> {
        let domains: Vec<Levels> = row.iter().map(|level| 1 << level).collect();
        let active = (0..row.len()).filter(|&factor| possible(&problem.needs[factor], &domains));
        let slots: Vec<usize> = active
            .map(|factor| self.slot(factor, row[factor]))
            .collect();
        let pairs = slots
            .iter()
            .enumerate()
            .flat_map(|(count, &a)| slots[..count].iter().map(move |&b| self.index(a, b)));
        pairs.filter(|&pair| self.wanted[pair]).collect()
    }
}

/// SplitMix64, written out because shards on different machines and versions must agree on the rows.
struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }
}
