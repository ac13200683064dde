//! A quick, seeded run of the fuzz targets, and the inputs on which a longer one found faults.

mod targets;

use lfpatch::patch::header::starts_mail;
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use targets::TARGETS;

#[test]
fn damaged_patches_and_series_are_refused_or_read_right() {
    const TRIES: usize = 400;
    let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    for target in &TARGETS {
        let (seeds, mut accepted) = ((target.seeds)(), 0);
        for seed in seeds.iter().cycle().take(TRIES) {
            let mut input = seed.clone();
            let [at, from] = [(); 2].map(|()| random.random_range(0..input.len()));
            match random.random_range(0..3) {
                0 => input.truncate(at),
                1 => input[at] = input[from],
                _ => drop(input.remove(at)),
            }
            accepted += usize::from((target.check)(&input));
        }
        let both = (TRIES / 20..TRIES * 19 / 20).contains(&accepted);
        assert!(both, "{}: {accepted} were accepted", target.name);
    }
}

#[test]
fn the_date_that_starts_a_mail_ends_with_its_line() {
    for ending in ["", "\n", "\r\n", "\nSubject: at 12:00:00 today\n"] {
        let starts = |time| starts_mail(format!("From 0 Mon Sep 17 {time}{ending}").as_bytes());
        assert!(starts("00:00:00") && !starts("00:00:0") && !starts("00:00:"));
    }
}
