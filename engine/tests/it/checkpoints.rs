//! A recurrent model goes on from near the end of its last prompt, or from where two prompts parted.

use lf_engine::device::gpu::{self, Layout};
use lf_engine::draft::{Chain, Draft, DraftSettings, Drafter};
use lf_engine::model::{Model, Options, Token};
use lf_engine::optest::Open;
use lf_engine::sampling::{Sampler, Sampling};
use lf_engine::scheduler::Request;

use crate::common::{cpu, gguf, options, random_tokens};
use crate::scheduling::{alone, request, scheduler, similar_drafter};

const DRAFTS: DraftSettings = DraftSettings { longest: 3, min_probability: 0.0, sampled: false };

/// Each prompt drops the last few tokens of the one before, and adds others.
fn turns(random: &mut fastrand::Rng, lengths: [usize; 4]) -> [Vec<Token>; 4] {
    let mut prompt: Vec<Token> = Vec::new();
    lengths.map(|len| {
        prompt.truncate(prompt.len().saturating_sub(random.usize(..=9)));
        prompt.extend(random_tokens(random, len - prompt.len()));
        prompt.clone()
    })
}

/// Two chats at once, with drafts. Each seed puts the checkpoints at another place in the rings.
fn chats_go_on_from_their_checkpoints(open: Open, seeds: usize) {
    for seed in 0..seeds {
        let mut random = fastrand::Rng::with_seed(seed as u64);
        let firsts = [41 + seed, 44 + seed];
        let chats = firsts.map(|first| turns(&mut random, [0, 3, 32, 34].map(|more| first + more)));
        let mut scheduler = scheduler("qwen35", open, options(2, 8), similar_drafter("qwen35", options(2, 8), DRAFTS));
        for (turn, checkpoint) in [None, Some(0), Some(0), Some(32)].into_iter().enumerate() {
            let requests = chats.each_ref().map(|chat| request(&chat[turn], 6, Sampling::GREEDY));
            let expected = alone("qwen35", open, &requests);
            (0..).zip(requests).for_each(|(chat, request)| scheduler.start(request, vec![chat]));
            while !scheduler.is_idle() {
                for (reply, summary) in scheduler.step() {
                    let (chat, cached) = (reply[0] as usize, summary.unwrap().cached_tokens);
                    assert_eq!(reply[1..], expected[chat], "seed {seed}, turn {turn}");
                    assert_eq!(
                        cached,
                        checkpoint.map_or(0, |more| firsts[chat] + more - 9),
                        "seed {seed}, turn {turn}"
                    );
                }
            }
        }
    }
}

#[test]
fn on_the_cpu_chats_go_on_from_their_checkpoints() {
    chats_go_on_from_their_checkpoints(&cpu, 12);
}

/// Logits, unlike greedy replies, show any part of a state that was left behind.
fn a_restored_state_gives_the_same_bits(open: Open, lengths: impl Iterator<Item = usize>) {
    let mut random = fastrand::Rng::with_seed(5);
    let mut model = Model::load(&gguf("qwen35"), open().unwrap(), options(2, 8).with_drafts(3)).unwrap();
    for len in lengths {
        let (slot, prompt) = (len % 2, random_tokens(&mut random, len + 8));
        model.resume(slot, &prompt);
        model.feed(slot, &prompt[..len]).unwrap();
        let expected = model.feed(slot, &prompt[len..]).unwrap().to_vec();
        for _ in 0..2 {
            model.feed(slot, &random_tokens(&mut random, 9)).unwrap();
            assert_eq!(model.truncate(slot, len + 2), len);
            assert_eq!(model.feed(slot, &prompt[len..]).unwrap(), expected, "at {len}");
        }
        assert_eq!(model.truncate(slot, len - 1), 0, "nothing earlier was kept");
    }
}

#[test]
fn a_restored_state_gives_the_same_bits_on_the_cpu_and_in_the_emulator() {
    a_restored_state_gives_the_same_bits(&cpu, 32..48);
    a_restored_state_gives_the_same_bits(&|| gpu::emulated(Layout::Nvidia), [34, 39].into_iter());
}

#[test]
#[ignore = "needs a GPU, and a build for it"]
fn on_the_gpu_chats_go_on_from_their_checkpoints() {
    a_restored_state_gives_the_same_bits(&gpu::open, 32..48);
    chats_go_on_from_their_checkpoints(&gpu::open, 12);
}

#[test]
fn prompts_with_one_start_go_on_from_where_they_parted() {
    for (checkpoints, expected) in [(2, [0, 0, 36, 71, 36]), (1, [0, 0, 0, 71, 0]), (0, [0; 5])] {
        let mut scheduler = scheduler("qwen35", &cpu, Options { checkpoints, ..options(1, 16) }, Chain::default());
        let start = random_tokens(&mut fastrand::Rng::with_seed(6), 44);
        let cached = [1, 2, 3, 3, 4].map(|message| {
            let request = request(&[&start[..], &[message; 36]].concat(), 6, Sampling::GREEDY);
            let (reply, summary) = scheduler.complete(request.clone(), Vec::new()).unwrap();
            assert_eq!(reply, alone("qwen35", &cpu, &[request])[0]);
            summary.cached_tokens
        });
        assert_eq!(cached, expected);
    }
}

/// The tokens that each of `prompts` reuses, one after another.
fn reused(name: &str, slots: usize, prompts: impl IntoIterator<Item = Vec<Token>>) -> Vec<usize> {
    let mut scheduler = scheduler(name, &cpu, Options { positions: 256, ..options(slots, 64) }, Chain::default());
    let ask = |prompt: Vec<_>| scheduler.complete(request(&prompt, 1, Sampling::GREEDY), Vec::new()).unwrap().1;
    prompts.into_iter().map(ask).map(|summary| summary.cached_tokens).collect()
}

#[test]
fn with_any_slots_a_system_message_is_reused_from_its_third_request_on() {
    for order in [&[0, 0, 0, 0][..], &[0, 1, 2, 0, 1, 2, 0, 1, 2], &[0, 0, 1, 1, 2, 2, 0, 0, 1, 1, 2, 2]] {
        for slots in [3, 4, 8] {
            let prompts = (10..).zip(order).map(|(question, &system)| [&[system; 44][..], &[question; 36]].concat());
            let earlier = |place: usize| order[..place].iter().filter(|&&system| system == order[place]).count();
            let expected: Vec<_> = (0..order.len()).map(|place| if earlier(place) < 2 { 0 } else { 36 }).collect();
            assert_eq!(reused("qwen35", slots, prompts), expected, "{order:?} in {slots} slots");
        }
    }
}

#[test]
fn a_short_common_start_takes_no_slot_from_a_conversation() {
    for (name, kept) in [("llama", 199), ("qwen35", 191)] {
        for common in [12, 44] {
            let prompt = |word, len: usize| [vec![0; common], vec![word; len - common]].concat();
            let prompts = [(1, 200), (2, 200), (3, common + 4), (1, 200), (2, 200)];
            let stale = std::iter::once(vec![9; 20]);
            let reused = reused(name, 3, stale.chain(prompts.map(|(word, len)| prompt(word, len))));
            assert_eq!(reused[4..], [kept; 2], "{name}, with {common} in common");
        }
    }
}

#[test]
fn whatever_prompts_come_the_logits_are_those_of_a_fresh_slot() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut model = Model::load(&gguf("qwen35"), cpu().unwrap(), options(2, 32).with_drafts(3)).unwrap();
    let mut restored = 0;
    for _ in 0..300 {
        let held = model.tokens(0).to_vec();
        let (len, dropped) = (random.usize(40..=96), random.usize(..60).min(random.usize(..60)));
        let shared = held.len().saturating_sub(dropped).min(len - 1);
        let prompt = [&held[..shared], &random_tokens(&mut random, len - shared)].concat();
        let kept = model.resume(0, &prompt[..len - 1]);
        restored += usize::from(0 < kept && kept < shared);
        // A client may hang up at any point.
        let end = if random.bool() { len } else { random.usize(kept + 1..=len) };
        model.truncate(1, 0);
        let expected = model.feed(1, &prompt[..end]).unwrap().to_vec();
        assert_eq!(model.feed(0, &prompt[kept..end]).unwrap(), expected);
    }
    assert!(restored > 30, "only {restored} prompts used a checkpoint");
}

#[test]
fn a_rollback_past_a_checkpoint_ends_it() {
    let mut model = Model::load(&gguf("qwen35"), cpu().unwrap(), options(1, 64).with_drafts(3)).unwrap();
    model.resume(0, &[1; 48]);
    model.feed(0, &[1; 40]).unwrap();
    assert_eq!(model.truncate(0, 38), 38);
    model.feed(0, &[2; 12]).unwrap();
    assert_eq!(model.truncate(0, 41), 0);
}

#[test]
fn a_draft_model_keeps_a_checkpoint_of_its_own() {
    let passes_for_a_second_turn = |checkpoints| {
        let mut drafter = similar_drafter("qwen35", Options { checkpoints, ..options(1, 8) }, DRAFTS);
        let mut passes = |tokens: &[Token]| {
            let before = drafter.passes();
            drafter.begin(0);
            drafter.draft(&mut [Draft::new(0, tokens, &mut Sampler::new(Sampling::GREEDY), 1)]).unwrap();
            drafter.passes() - before
        };
        passes(&[1; 73]);
        passes(&[&[1; 66][..], &[2; 7]].concat())
    };
    assert_eq!([1, 0].map(passes_for_a_second_turn), [1 + 1, 9 + 1]);
}

#[test]
fn a_request_that_reuses_nothing_takes_one_pass() {
    let mut scheduler = scheduler("qwen35", &cpu, options(1, 64), Chain::default());
    let request = Request { reuse: false, ..request(&[1; 60], 1, Sampling::GREEDY) };
    scheduler.complete(request, Vec::new()).unwrap();
    assert_eq!(scheduler.model().passes(), 1);
}
