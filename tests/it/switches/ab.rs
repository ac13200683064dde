//! `ab`: its statistics on seeded timings, and the command.

use lfpatch::ab::stats::critical_t;
use lfpatch::ab::{Plan, Sample, Side, Test, Verdict};

use super::{Noise, planted};

const TRIALS: u64 = 2000;

/// The share of seeded experiments whose verdicts pass `counts`. The machine slows by 0.5% a run,
/// wanders by 0.5% more, jitters by 2%, and starts at half speed.
fn share(tests: usize, b_speed: f64, confidence: f64, counts: impl Fn(&[Verdict]) -> bool) -> f64 {
    let mut noise = Noise(11);
    let trial = |_: &u64| {
        let (mut level, mut warmth) = (100.0, 0.5);
        let measure = |side| {
            level *= (0.005 * noise.normal() - 0.005).exp();
            let speed = level
                * std::mem::replace(&mut warmth, 1.0)
                * if side == Side::B { b_speed } else { 1.0 };
            let speeds =
                (0..tests).map(|_| (Test::default(), speed * (0.02 * noise.normal()).exp()));
            Ok(Sample {
                speeds: speeds.collect(),
                ..Sample::default()
            })
        };
        let results = Plan {
            warm_up: 1,
            rounds: 10,
            confidence,
        }
        .run(measure)
        .unwrap();
        counts(
            &results
                .iter()
                .map(|result| result.verdict)
                .collect::<Vec<_>>(),
        )
    };
    (0..TRIALS).filter(trial).count() as f64 / TRIALS as f64
}

#[test]
fn equals_differ_no_more_often_than_the_confidence_allows() {
    for (tests, confidence) in [(1, 0.95), (4, 0.95), (1, 0.8)] {
        let alarms = share(tests, 1.0, confidence, |verdicts| {
            verdicts
                .iter()
                .any(|verdict| *verdict != Verdict::NoDifference)
        });
        println!("{tests} tests at {confidence}: false alarms {alarms}");
        assert!(
            alarms <= 1.0 - confidence && alarms > (1.0 - confidence) / 2.0,
            "{alarms} for {tests} tests at {confidence}"
        );
    }
}

#[test]
fn a_planted_slowdown_of_five_percent_is_found() {
    let found = share(1, 0.95, 0.95, |verdicts| verdicts == [Verdict::Slower]);
    println!("found {found}");
    assert!(found > 0.98, "{found}");
}

#[test]
fn critical_values_are_students() {
    for (confidence, freedom, expected) in [
        (0.95, 1, 12.7062),
        (0.95, 2, 4.3027),
        (0.95, 9, 2.2622),
        (0.99, 30, 2.7500),
        (0.95, 1000, 1.9623),
    ] {
        assert!(
            (critical_t(confidence, freedom) - expected).abs() < 1e-4,
            "{freedom}"
        );
    }
}

/// With patch 1 on, prefill is a fifth faster.
const BENCH: (&str, &str) = ("1", "on T_A && pp=1200");

const REPORT: (&str, &str) = (
    "2",
    r#"row() { printf '{"gpu_info":"H<100>","n_prompt":%s,"n_gen":%s,"n_depth":0,"avg_ts":%s,"test_time":"%s"}' $1 $2 $3 $1; }
echo "[$(row 512 0 ${pp:-1000}),$(row 2048 0 ${pp:-1000}),$(row 0 128 50.5)]""#,
);

#[test]
fn two_settings_and_two_builds_are_compared() {
    let sandbox = planted::set(&[BENCH, REPORT]);
    let command = ["--rounds=2", "--", "{binary}", "bench"];
    let builds = sandbox
        .ok(&[&["ab", "--json", "--base-without=1"], &command[..]].concat())
        .json();
    assert_ne!(builds["a"]["engine"]["tree"], builds["b"]["engine"]["tree"]);
    assert_eq!(
        [0, 2].map(|test| &builds["tests"][test]["verdict"]),
        ["faster", "no difference"]
    );

    let tree = builds["b"]["engine"]["tree"].as_str().unwrap();
    let markdown = sandbox
        .ok(&[
            &["ab", "-b", "T_A=0", "--svg=ab.svg", "--markdown"],
            &command[..],
        ]
        .concat())
        .stdout;
    assert!(
        markdown.contains("| pp2048 | 1200 | 1000 | -16.7% | -16.7% to -16.7% | B is slower |"),
        "{markdown}"
    );
    assert!(
        markdown.contains("| tg128 | 50.5 | 50.5 | +0.0% | +0.0% to +0.0% | no difference |"),
        "{markdown}"
    );
    let svg = sandbox.read("ab.svg");
    for (text, device) in [(&markdown, r"H\<100\>"), (&svg, "H&#60;100&#62;")] {
        assert!(
            [tree, device, "T_A=0", "bench"]
                .iter()
                .all(|fact| text.contains(fact)),
            "{text}"
        );
    }
    assert_eq!(svg.matches("<polyline").count(), 4);
}

#[test]
fn a_comparison_that_would_mislead_is_refused() {
    let sandbox = planted::set(&[]);
    sandbox.edit_manifest("id = \"6\"", "id = \"6\"\nname = \"six\"\noptional = true");
    sandbox.ok(&["lock"]);
    for (arguments, code, message) in [
        (
            &["--base-without=6", "--", "{binary}"][..],
            2,
            "the same build",
        ),
        (
            &[
                "--with=6",
                "--base-without=six",
                "-a",
                "T_C=1",
                "--wall-clock",
                "--rounds=2",
                "--",
                "{binary}",
            ],
            0,
            "T_C does not exist in this release and selection",
        ),
        (&["-b", "T_A=yes", "--", "true"], 2, "is not understood"),
        (&["--rounds=1", "--", "true"], 2, "at least 2 rounds"),
        (&["--confidence=95", "--", "true"], 2, "such as 0.95"),
        (
            &["--base-unpatched", "--", "true"],
            2,
            "does not use the binary",
        ),
        (&["--", "{binary}", "text"], 2, "--wall-clock"),
        (
            &["--wall-clock", "-a", "T_ALL=0", "--", "{binary}", "check"],
            1,
            "cannot measure side B",
        ),
    ] {
        sandbox
            .run(&[&["ab"], arguments].concat())
            .exits(code)
            .says(message);
    }
    sandbox
        .ok(&["ab", "--wall-clock", "--rounds=2", "--", "true"])
        .says("whole run");
}
