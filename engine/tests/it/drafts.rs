//! What drafts and slots cost in passes, on scripted models.

use crate::scripted::{chanting, drafting, model, replies};

#[test]
fn a_draft_that_is_right_saves_a_pass_for_each_guess() {
    let chant = chanting("abcde");
    let reply = &replies(&mut drafting(&chant, &chant, "-p e -n 5"))[0];
    assert_eq!((&*reply.text, reply.accepted, reply.drafted, reply.passes), ("abcde", 3, 3, 1));
}

#[test]
fn a_draft_model_does_not_make_its_own_tokens_likelier() {
    let [target, drafter] = [0.2, 0.9].map(|chance| model(&[("", "x", chance), ("", "y", 1.0 - chance)]));
    let flags = "-p x -n 500 --temp 1 --seed 1 --spec-draft-sampling probabilistic";
    let count = replies(&mut drafting(&target, &drafter, flags))[0].text.matches('x').count();
    assert!((70..130).contains(&count), "{count}");
}

#[test]
fn text_that_came_before_is_drafted_without_the_draft_model() {
    let flags = "-p e -n 400 --spec-type ngram-simple,draft-simple";
    let reply = &replies(&mut drafting(&chanting("abcde"), &chanting("edcba"), flags))[0];
    assert_eq!(reply.text, "abcde".repeat(80));
    assert!(reply.passes < 110 && reply.draft_passes < 110, "{reply:?}");
}

#[test]
fn prompts_are_answered_in_their_order_in_any_number_of_slots() {
    let chant = chanting("abcde");
    for slots in [1, 2, 9] {
        let flags = format!("-p a -p d -p b --stop e --parallel {slots}");
        let texts: Vec<_> =
            replies(&mut drafting(&chant, &chant, &flags)).into_iter().map(|reply| reply.text).collect();
        assert_eq!(texts, ["bcd", "", "cd"]);
    }
}
