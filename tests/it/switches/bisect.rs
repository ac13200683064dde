//! `bisect`, and the searches under it.

use lfpatch::bisect::Outcome;
use lfpatch::bisect::search::{first_bad, minimise};
use proptest::prelude::*;
use serde_json::json;

use super::planted::{self, TWO_SWITCHES};

const SOUND_TEXT: [&str; 5] = [
    "--",
    "sh",
    "-c",
    "[ \"$($0 text)\" != garbage ]",
    "{binary}",
];

#[test]
fn it_names_exactly_the_two_switches() {
    let sandbox = planted::set(&[TWO_SWITCHES]);
    for test in [
        &SOUND_TEXT[..],
        &["--gate=logits"],
        &["--gate=logits", "--row=flip:T_LOSSY=0"],
    ] {
        let found = sandbox.ok(&[&["bisect", "--json"], test].concat()).json();
        assert_eq!(
            found["switches"],
            json!({ "T_A": "1", "T_C": "1" }),
            "{test:?}"
        );
    }
}

#[test]
fn it_names_the_first_patch_if_no_switch_is_at_fault() {
    let sandbox = planted::set(&[("4", "text=garbage")]);
    for test in [
        &SOUND_TEXT[..],
        &["--gate=text"],
        &["--patches", "--", "sh", "-c", "! grep -r garbage {source}"],
    ] {
        assert_eq!(
            sandbox.ok(&[&["bisect", "--json"], test].concat()).json()["patch"],
            "4",
            "{test:?}"
        );
    }
}

#[test]
fn a_build_that_fails_is_stepped_around() {
    let sandbox = planted::set(&[("3", "if :; then"), ("4", "fi; text=garbage")]);
    sandbox
        .run(&[&["bisect"], &SOUND_TEXT[..]].concat())
        .exits(1)
        .says("one of 3, 4, which cannot be tested apart");
}

#[test]
fn a_base_that_cannot_be_tested_is_passed_over_and_not_taken_for_good() {
    let sandbox = planted::set(&[("4", "text=garbage")]);
    for (first, code, message) in [
        (2, 0, "the first bad patch is 4"),
        (4, 1, "up to patch 4, and nothing before that can be tested"),
    ] {
        let test = format!("cd {{source}}; [ -e {first}.sh ] || exit 125; ! grep -r garbage .");
        let found = sandbox.run(&["bisect", "--patches", "--", "sh", "-c", &test]);
        found.exits(code).says(message);
    }
}

#[test]
fn it_blames_nothing_without_proof() {
    let sandbox = planted::set(&[]);
    for (command, message) in [
        (&["true"][..], "fails with none of"),
        (&["false"], "cannot tell which patch"),
        (&["false", "{binary}"], "does not pass with no patch either"),
        (
            &["sh", "-c", "[ -n \"$T_ALL\" ] || ! mkdir once"],
            "may be flaky",
        ),
    ] {
        sandbox
            .run(&[&["bisect", "--"], command].concat())
            .exits(1)
            .says(message);
    }
}

proptest! {
    #![proptest_config(crate::common::seeded(256))]

    #[test]
    fn a_planted_set_is_found_in_few_runs(planted in prop::collection::btree_set(0..100_usize, 1..5)) {
        let mut runs = 0;
        let found = minimise(100, |subset| {
            runs += 1;
            Ok(planted.iter().all(|item| subset.contains(item)))
        });
        prop_assert!(runs <= 9 * planted.len());
        prop_assert_eq!(found.unwrap(), Vec::from_iter(planted));
    }

    #[test]
    fn whatever_fails_the_answer_fails_and_needs_every_item(table: u64) {
        let table = (table | 1 << 63) & !1;
        let is_bad = |subset: &[usize]| table >> subset.iter().map(|item| 1 << item).sum::<usize>() & 1 == 1;
        let found = minimise(6, |subset| Ok(is_bad(subset))).unwrap();
        prop_assert!(is_bad(&found));
        prop_assert!((0..found.len()).all(|index| !is_bad(&[&found[..index], &found[index + 1..]].concat())));
    }

    #[test]
    fn the_first_bad_step_is_always_among_the_suspects(culprit in 1..=20_usize, unknown: u32) {
        let outcome = |step: usize| match step {
            _ if unknown >> step & 1 == 1 => Outcome::Unknown,
            _ if step >= culprit => Outcome::Bad,
            _ => Outcome::Good,
        };
        let suspects = first_bad(20, |step| Ok(outcome(step))).unwrap();
        prop_assert!(suspects.contains(&culprit));
        prop_assert!((*suspects.start()..*suspects.end()).all(|step| outcome(step) == Outcome::Unknown));
    }
}
