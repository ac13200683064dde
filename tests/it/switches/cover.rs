//! The pairwise cover, against brute force.

use std::collections::BTreeSet;

use lfpatch::switch::cover::{Problem, Term};
use proptest::prelude::*;

fn meets(terms: &[Term], row: &[usize]) -> bool {
    terms
        .iter()
        .all(|&(factor, levels)| levels >> row[factor] & 1 == 1)
}

fn is_allowed(problem: &Problem, row: &[usize]) -> bool {
    !problem.forbidden.iter().any(|terms| meets(terms, row))
}

fn pairs<'a>(
    problem: &Problem,
    rows: impl IntoIterator<Item = &'a Vec<usize>>,
) -> BTreeSet<[usize; 4]> {
    let mut pairs = BTreeSet::new();
    for row in rows {
        let active: Vec<usize> = (0..row.len())
            .filter(|&factor| meets(&problem.needs[factor], row))
            .collect();
        for (count, &a) in active.iter().enumerate() {
            pairs.extend(active[..count].iter().map(|&b| [a, row[a], b, row[b]]));
        }
    }
    pairs
}

fn every_row(sizes: &[usize]) -> Vec<Vec<usize>> {
    sizes.iter().fold(vec![Vec::new()], |rows, &size| {
        rows.iter()
            .flat_map(|row| (0..size).map(move |level| [row, &[level][..]].concat()))
            .collect()
    })
}

fn problems() -> impl Strategy<Value = Problem> {
    prop::collection::vec(1..4_usize, 2..7).prop_flat_map(|sizes| {
        let term = (0..sizes.len(), 1..7_u64);
        let forbidden = prop::collection::vec(prop::collection::vec(term.clone(), 2..4), 0..6);
        let needs = prop::collection::vec(prop::collection::vec(term, 0..2), sizes.len());
        (Just(sizes), forbidden, needs).prop_map(|(sizes, forbidden, needs)| Problem {
            sizes,
            forbidden,
            needs,
        })
    })
}

proptest! {
    #![proptest_config(crate::common::seeded(300))]

    #[test]
    fn every_allowed_pair_is_covered_and_no_forbidden_one_appears(problem in problems()) {
        let rows = problem.cover().unwrap();
        prop_assert!(rows.iter().all(|row| is_allowed(&problem, row)));
        let all = every_row(&problem.sizes);
        prop_assert_eq!(pairs(&problem, &rows), pairs(&problem, all.iter().filter(|row| is_allowed(&problem, row))));
        prop_assert_eq!(rows, problem.cover().unwrap());
    }
}

#[test]
fn boolean_covers_are_small() {
    for (count, most) in [(12, 10), (100, 16)] {
        let problem = Problem {
            sizes: vec![2; count],
            forbidden: Vec::new(),
            needs: vec![Vec::new(); count],
        };
        let rows = problem.cover().unwrap();
        assert_eq!(pairs(&problem, &rows).len(), 2 * count * (count - 1));
        assert!(
            rows.len() <= most,
            "{count} switches took {} rows",
            rows.len()
        );
    }
}
