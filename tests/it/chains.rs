//! Upstream takes the first patches of a series and edits on. Among equal lines, a merge can then
//! make a change a second time.

use lfpatch::rebase::{self, Options};
use lfpatch::selection::Request;
use lfpatch::set::Set;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use crate::common::{Sandbox, diff, numbered, seeded, with_line};

type Lines = Vec<String>;
/// What is done, to which line, and a choice that it needs.
type Edit = (usize, Index, Index);

/// A series, and an upstream that has its first patches and then edits of its own.
#[derive(Debug)]
struct Story {
    /// The file before each patch, and after the last.
    states: Vec<Lines>,
    upstream: Lines,
    /// The last state with upstream's edits, but for the lines that it adds.
    wanted: Lines,
}

impl Story {
    fn new(base: &[Index], patches: &[Vec<Edit>], taken: Index, own: &[Edit]) -> Self {
        let mut numbers = 0..;
        let mut line = |choice: &Index| match choice.index(6) {
            0 | 1 => "}".to_owned(),
            2 => "x".to_owned(),
            _ => format!("w{}", numbers.next().unwrap()),
        };
        let mut states = vec![Lines::from_iter(base.iter().map(&mut line))];
        for edits in patches {
            let mut lines = states[states.len() - 1].clone();
            for (edit, place, choice) in edits {
                let at = place.index(lines.len());
                match edit {
                    0 => lines.insert(at, line(choice)),
                    1 => drop(lines.splice(at..at, [choice, place].map(&mut line))),
                    2 => lines[at] = line(choice),
                    3 => drop(lines.remove(at)),
                    _ => {
                        let moved = lines.remove(at);
                        lines.insert(choice.index(lines.len() + 1), moved);
                    }
                }
            }
            states.push(lines);
        }
        states.dedup();
        let mut upstream = taken.get(&states).clone();
        let mut wanted = states[states.len() - 1].clone();
        for (number, (edit, at, _)) in own.iter().enumerate() {
            let at = at.index(upstream.len());
            let line = upstream[at].clone();
            // An edit to any other line has several readings, and so no one right result.
            let is_plain = line.starts_with('w') && states.iter().all(|it| it.contains(&line));
            match (edit, wanted.iter().position(|it| *it == line)) {
                (0 | 1, Some(place)) if is_plain => {
                    upstream[at] = line.to_uppercase();
                    wanted[place] = line.to_uppercase();
                }
                (2, Some(place)) if is_plain => {
                    upstream.remove(at);
                    wanted.remove(place);
                }
                _ => upstream.insert(at, format!("new{number}")),
            }
        }
        Self {
            states,
            upstream,
            wanted,
        }
    }

    /// The file after a rebase, or `None` if that stops.
    fn rebased(&self) -> Option<Lines> {
        let text = |lines: &Lines| lines.join("\n") + "\n";
        let sandbox = Sandbox::new();
        let manifest = "format = 1\nname = \"demo\"\nversion = \"1\"\n\
            [[release]]\nname = \"r\"\nbase = { path = \"base\" }\n";
        sandbox.write("patches/manifest.toml", manifest);
        sandbox.write("base/f", text(&self.states[0]));
        sandbox.write("next/f", text(&self.upstream));
        for (number, pair) in (1..).zip(self.states.windows(2)) {
            let patch = diff("f", &text(&pair[0]), &text(&pair[1]));
            sandbox.add_patch(&number.to_string(), patch, "");
        }
        let set = || Set::open(&sandbox.path(""), &sandbox.context()).unwrap();
        set().update_lock(false, false).unwrap();
        let options = Options {
            base: Some(sandbox.path("next").display().to_string()),
            ..Options::default()
        };
        rebase::start(&set(), &options).unwrap().tree?;
        let set = set();
        let tree = set.tree(&set.select(&Request::default()).unwrap()).unwrap();
        let bytes = tree.get(b"f").unwrap().blob.bytes().unwrap().to_vec();
        Some(
            String::from_utf8(bytes)
                .unwrap()
                .lines()
                .map(Into::into)
                .collect(),
        )
    }

    fn is_right(&self, result: &Lines) -> bool {
        let apart = |lines: &Lines| -> (Lines, Lines) {
            lines.iter().cloned().partition(|it| it.starts_with("new"))
        };
        apart(result) == (apart(&self.upstream).0, self.wanted.clone())
    }
}

fn stories() -> impl Strategy<Value = Story> {
    use prop::collection::vec;
    let edit = || (0_usize..5, any::<Index>(), any::<Index>());
    let parts = (
        vec(any::<Index>(), 11..40),
        vec(vec(edit(), 1..3), 1..5),
        any::<Index>(),
        vec(edit(), 1..3),
    );
    parts.prop_map(|(base, patches, taken, own)| Story::new(&base, &patches, taken, &own))
}

#[test]
fn a_rebase_is_right_or_stops() {
    let (mut runner, mut complete) = (TestRunner::new(seeded(0)), 0);
    for _ in 0..400 {
        let story = stories().new_tree(&mut runner).unwrap().current();
        if let Some(result) = story.rebased() {
            assert!(story.is_right(&result), "{result:?} from {story:?}");
            complete += 1;
        }
    }
    // In files this short, many edits truly conflict.
    assert!(complete > 200, "only {complete} did not stop");
}

#[test]
fn a_change_that_would_be_made_twice_is_named_and_can_be_taken_back() {
    let text = |words: &str| words.replace(' ', "\n").replace('_', "") + "\n";
    for (states, upstream, report) in [
        (
            &["a } } b c", "a } } } b c"][..],
            "A } } } b c",
            "f.c: `}` was added at line 5, though upstream seems to have added it close by",
        ),
        (
            &["a _ _ _ _ b", "a _ _ _ b"],
            "a new _ _ _ b",
            "f.c: a blank line was removed at line 5",
        ),
        (
            &["a b } } c d", "a b N } } c d", "a b } } } c d"],
            "a b } } } c D",
            "f.c: `}` was added at line 6",
        ),
        (
            &["a } } } b", "a N } } } b"],
            "a } u N v } } b",
            "f.c: `N` was added at line 2",
        ),
        (
            &["a } } } } x } x b", "a } } } x } x } b", "a } } } x } x b"],
            "a } u } } x } x b",
            "f.c: `x` was changed at line 5",
        ),
        (
            &["a b c d e", "a c d b e"],
            "a c d e",
            "f.c: `b` was moved to line 4, though upstream has removed it",
        ),
    ] {
        let sandbox = Sandbox::with_empty_set();
        sandbox.write("base/f.c", text(states[0]));
        for (number, pair) in (1..).zip(states.windows(2)) {
            let patch = diff("f.c", &text(pair[0]), &text(pair[1]));
            sandbox.add_patch(&number.to_string(), patch, "");
        }
        sandbox.ok(&["lock"]);
        sandbox.write("next/f.c", text(upstream));
        let stopped = sandbox.run(&["rebase", "--onto", "next"]);
        stopped.exits(3).says(report);
        sandbox.write(".lfpatch/rebase/f.c", text(upstream));
        sandbox.ok(&["rebase", "--continue"]);
        sandbox.ok(&["apply"]);
        assert_eq!(sandbox.files("build/tree"), sandbox.files("next"));
    }
}

#[test]
fn chains_are_absorbed_though_other_patches_stand_between_their_links() {
    let file = |word: usize| with_line(&numbered(40), "line 5", &format!("word {word}"));
    let sandbox = Sandbox::with_empty_set();
    // Upstream takes all of the first chain, a part of the second, and none of the third.
    let taken = [("f.c", 6), ("g.c", 3), ("h.c", 0)];
    let mut wanted = Vec::new();
    for number in 0..6 {
        for (path, count) in taken {
            let patch = diff(path, &file(number), &file(number + 1));
            sandbox.add_patch(&wanted.len().to_string(), patch, "");
            wanted.push(if number < count { "absorbed" } else { "clean" });
        }
    }
    for (path, count) in taken {
        sandbox.write(&format!("base/{path}"), file(0));
        sandbox.write(&format!("next/{path}"), file(count) + "more\n");
    }
    sandbox.ok(&["lock"]);
    let report = sandbox.ok(&["rebase", "--onto", "next", "--json"]).json();
    let patches = report["patches"].as_array().unwrap().iter();
    let statuses = patches.map(|it| it["status"].as_str().unwrap());
    assert_eq!(Vec::from_iter(statuses), wanted);
    sandbox.ok(&["apply"]);
    for (path, _) in taken {
        assert_eq!(
            sandbox.read(&format!("build/tree/{path}")),
            file(6) + "more\n"
        );
    }
}

#[test]
fn a_line_that_upstream_took_from_a_longer_change_is_not_doubled() {
    let text = |words: &str| words.replace(' ', "\n") + "\n";
    for [old, patched, upstream, report] in [
        ["a } } b", "a } } } N M b", "A } } } b", "`}` was added"],
        [
            "a } } } } N M b",
            "a } } } b",
            "a u } } } N M b",
            "`}` was removed",
        ],
    ] {
        let sandbox = Sandbox::with_empty_set();
        sandbox.write("base/f.c", text(old));
        sandbox.add_patch("1", diff("f.c", &text(old), &text(patched)), "");
        sandbox.ok(&["lock"]);
        sandbox.write("next/f.c", text(upstream));
        let stopped = sandbox.run(&["rebase", "--onto", "next"]);
        stopped.exits(3).says(report);
    }
}
