//! Slots and drafts change how fast a reply comes, and never what it is.

use lf_engine::Result;
use lf_engine::device::gpu::{self, Layout};
use lf_engine::draft::{Chain, Draft, DraftSettings, Drafter, Guess, ModelDrafter, NgramDrafter};
use lf_engine::model::{Entry, Model, Options, Token};
use lf_engine::optest::Open;
use lf_engine::sampling::Sampling;
use lf_engine::scheduler::{Request, Scheduler};

use crate::common::{VOCABULARY, altered, cpu, gguf, options, parse, random_tokens};

pub fn scheduler(name: &str, open: Open, options: Options, drafter: impl Drafter + 'static) -> Scheduler<Vec<Token>> {
    let model = Model::load(&gguf(name), open().unwrap(), options.with_drafts(drafter.longest())).unwrap();
    Scheduler::new(model, Box::new(drafter))
}

pub fn request(prompt: &[Token], max_tokens: usize, sampling: Sampling) -> Request {
    Request { prompt: prompt.to_vec(), max_tokens, sampling, ends: Vec::new(), reuse: true }
}

/// The model with another epsilon in its norms, so that it often agrees and often does not.
pub fn similar_drafter(name: &str, options: Options, settings: DraftSettings) -> ModelDrafter {
    let gguf = parse(altered(name, "layer_norm_rms_epsilon", 4, &0.02_f32.to_le_bytes())).unwrap();
    let model = Model::load(&gguf, cpu().unwrap(), Options { rollback: settings.longest, ..options }).unwrap();
    ModelDrafter::new(model, VOCABULARY, settings)
}

/// Knows the right sequences, and drafts any length of them with mistakes in random places.
struct Careless {
    sequences: Vec<Vec<Token>>,
    longest: usize,
    random: fastrand::Rng,
}

impl Drafter for Careless {
    fn longest(&self) -> usize {
        self.longest
    }

    fn draft(&mut self, drafts: &mut [Draft]) -> Result<()> {
        for draft in drafts {
            let mut rests = self.sequences.iter().filter_map(|sequence| sequence.strip_prefix(draft.tokens));
            let rest = rests.next().expect("a reply has left the path that it takes alone");
            for &token in rest.iter().take(self.random.usize(..=self.longest.min(draft.room))) {
                let token = if self.random.usize(..4) == 0 { token / 2 } else { token };
                draft.guesses.push(Guess { token, drawn_from: None });
            }
        }
        Ok(())
    }
}

/// Requests of all lengths, greedy or seeded, some of which share a start.
fn random_requests(random: &mut fastrand::Rng, count: usize) -> Vec<Request> {
    let shared = random_tokens(random, 12);
    let request = |seed| {
        let (kept, own) = (random.usize(..=12), random.usize(2..14));
        let prompt = [&shared[..kept], &random_tokens(random, own)].concat();
        let sampling =
            if seed % 2 == 0 { Sampling::GREEDY } else { Sampling { seed: Some(seed), ..Sampling::DEFAULT } };
        request(&prompt, random.usize(1..16), sampling)
    };
    (0..count as u64).map(request).collect()
}

pub fn alone(name: &str, open: Open, requests: &[Request]) -> Vec<Vec<Token>> {
    let mut scheduler = scheduler(name, open, options(1, 8), Chain::default());
    let reply =
        |request: &Request| scheduler.complete(Request { reuse: false, ..request.clone() }, Vec::new()).unwrap().0;
    requests.iter().map(reply).collect()
}

/// Lets `requests` arrive at random, and checks each reply. Returns how many guesses were made and accepted.
fn check_together(mut scheduler: Scheduler<Vec<Token>>, requests: &[Request], expected: &[Vec<Token>]) -> [usize; 2] {
    let mut random = fastrand::Rng::with_seed(7);
    let (mut waiting, mut ended, mut guesses) = (requests.iter().enumerate(), 0, [0, 0]);
    while ended < requests.len() {
        while scheduler.free_slots() > 0
            && random.usize(..3) > 0
            && let Some((index, request)) = waiting.next()
        {
            scheduler.start(request.clone(), vec![index as Token]);
        }
        for (reply, summary) in scheduler.step() {
            assert_eq!(reply[1..], expected[reply[0] as usize], "request {}", reply[0]);
            let summary = summary.unwrap();
            guesses = [guesses[0] + summary.drafted, guesses[1] + summary.accepted];
            ended += 1;
        }
    }
    guesses
}

/// Each of `shapes` is the slots, the longest draft and the micro-batch.
fn every_sequence_gets_what_it_gets_alone(open: Open, count: usize, shapes: &[[usize; 3]]) {
    for name in ["qwen3", "qwen35"] {
        let mut random = fastrand::Rng::with_seed(3);
        let requests = random_requests(&mut random, count);
        let expected = alone(name, open, &requests);
        let sequences: Vec<_> =
            requests.iter().zip(&expected).map(|(it, reply)| [&it.prompt[..], reply].concat()).collect();
        for &[slots, longest, micro_batch] in shapes {
            let drafter = Careless { sequences: sequences.clone(), longest, random: random.fork() };
            let scheduler = scheduler(name, open, options(slots, micro_batch), drafter);
            let [drafted, accepted] = check_together(scheduler, &requests, &expected);
            assert!(0 < accepted && accepted < drafted, "{accepted} of {drafted} is not partial acceptance");
        }
    }
}

const WITHIN_EIGHT_ROWS: [[usize; 3]; 4] = [[1, 7, 8], [2, 3, 8], [3, 1, 8], [4, 1, 8]];

#[test]
fn on_the_cpu_every_sequence_gets_what_it_gets_alone() {
    every_sequence_gets_what_it_gets_alone(&cpu, 40, &WITHIN_EIGHT_ROWS);
    every_sequence_gets_what_it_gets_alone(&cpu, 40, &[[3, 5, 64], [4, 3, 17], [4, 15, 96]]);
}

#[test]
fn in_the_emulator_every_sequence_gets_what_it_gets_alone() {
    every_sequence_gets_what_it_gets_alone(&|| gpu::emulated(Layout::Nvidia), 6, &[[4, 1, 8]]);
}

#[test]
#[ignore = "needs a GPU, and a build for it"]
fn on_the_gpu_every_sequence_gets_what_it_gets_alone() {
    every_sequence_gets_what_it_gets_alone(&gpu::open, 40, &WITHIN_EIGHT_ROWS);
    prompts_in_one_batch_keep_their_own_attention(&gpu::open, 1.5e-2);
}

fn prompts_in_one_batch_keep_their_own_attention(open: Open, tolerance: f32) {
    let mut random = fastrand::Rng::with_seed(4);
    let prompts = [21, 1, 34, 9].map(|len| random_tokens(&mut random, len));
    for name in ["qwen3", "qwen35"] {
        let mut model = Model::load(&gguf(name), open().unwrap(), options(5, 96)).unwrap();
        let entries = [2, 0, 3, 1].map(|slot| Entry { slot, tokens: &prompts[slot], outputs: 1 });
        let together = model.evaluate(&entries).unwrap().to_vec();
        for (entry, together) in entries.iter().zip(together.chunks(VOCABULARY)) {
            model.truncate(4, 0);
            let alone = model.feed(4, entry.tokens).unwrap();
            assert!(alone.iter().zip(together).all(|(a, b)| (a - b).abs() <= tolerance), "{name}, slot {}", entry.slot);
        }
    }
}

#[test]
fn prompts_prefilled_together_keep_their_own_attention() {
    prompts_in_one_batch_keep_their_own_attention(&cpu, 0.0);
    prompts_in_one_batch_keep_their_own_attention(&|| gpu::emulated(Layout::Nvidia), 1.5e-2);
}

#[test]
fn a_recurrent_slot_keeps_its_snapshots_while_others_come_and_go() {
    let mut model = Model::load(&gguf("qwen35"), cpu().unwrap(), options(3, 16).with_drafts(3)).unwrap();
    let expected = model.feed(0, &[1, 2, 3, 4, 9]).unwrap().to_vec();
    model.feed(2, &[1, 2, 3, 4, 5, 6, 7]).unwrap();
    model.truncate(0, 0);
    model.submit(&[1, 0].map(|slot| Entry { slot, tokens: &[8; 6], outputs: 0 })).unwrap();
    assert_eq!(model.truncate(2, 4), 4);
    assert_eq!(model.feed(2, &[9]).unwrap(), expected);
    assert_eq!(model.truncate(2, 3), 0, "that state is gone, so the slot must start again");
}

#[test]
fn real_drafters_leave_replies_as_they_are() {
    let settings = DraftSettings { longest: 4, min_probability: 0.0, sampled: false };
    let mut outcomes = [[0; 2]; 3];
    for name in ["llama", "qwen35"] {
        let mut requests = random_requests(&mut fastrand::Rng::with_seed(8), 24);
        requests.iter_mut().for_each(|request| request.max_tokens *= 8);
        let expected = alone(name, &cpu, &requests);
        assert!(
            requests.iter().zip(&expected).any(|(it, reply)| it.prompt.len() + reply.len() == 97),
            "none fills the context"
        );
        let model = |settings| Box::new(similar_drafter(name, options(3, 16), settings));
        let ngram = || Box::new(NgramDrafter { longest: 6 });
        let chains: [Vec<Box<dyn Drafter>>; 3] = [
            vec![model(settings)],
            vec![ngram()],
            vec![ngram(), model(DraftSettings { min_probability: 0.15, ..settings })],
        ];
        for (chain, [right, wrong]) in chains.into_iter().zip(&mut outcomes) {
            let [drafted, accepted] =
                check_together(scheduler(name, &cpu, options(3, 16), Chain::new(chain)), &requests, &expected);
            (*right, *wrong) = (*right + accepted, *wrong + drafted - accepted);
        }
    }
    assert!(!outcomes.as_flattened().contains(&0), "each chain must be both right and wrong: {outcomes:?}");
}

/// Each sequence of four tokens after `prompt`, with its probability.
fn exact_chances(prompt: &[Token], sampling: Sampling) -> Vec<(Vec<Token>, f64)> {
    let mut model = Model::load(&gguf("llama"), cpu().unwrap(), options(1, 16)).unwrap();
    let mut extend = |(reply, chance): (Vec<Token>, f64)| -> Vec<_> {
        model.truncate(0, 0);
        let next = sampling.distribution(model.feed(0, &[prompt, &reply].concat()).unwrap(), &[]).unwrap();
        next.chances().iter().map(|&(token, p)| ([&reply[..], &[token]].concat(), chance * f64::from(p))).collect()
    };
    (0..4).fold(vec![(Vec::new(), 1.0)], |replies, _| replies.into_iter().flat_map(&mut extend).collect())
}

#[test]
fn sampled_drafts_keep_the_models_own_distribution() {
    const REPLIES: u64 = 6000;
    /// Chi-square with 80 degrees of freedom passes this once in 10,000 times.
    const LIMIT: f64 = 135.8;
    let (prompt, sampling) = ([5, 80, 200], Sampling { top_k: 3, ..Sampling::PLAIN });
    let chances = exact_chances(&prompt, sampling);
    assert_eq!(chances.len(), 81);
    let mut most_drafted = usize::MAX;
    for min_probability in [0.0, 0.13] {
        let drafter =
            similar_drafter("llama", options(1, 16), DraftSettings { longest: 2, min_probability, sampled: true });
        let mut scheduler = scheduler("llama", &cpu, options(1, 16), drafter);
        let (mut counts, mut drafted, mut accepted) = (vec![0.0; chances.len()], 0, 0);
        for seed in 0..REPLIES {
            let request = request(&prompt, 4, Sampling { seed: Some(seed), ..sampling });
            let (reply, summary) = scheduler.complete(request, Vec::new()).unwrap();
            counts[chances.iter().position(|(possible, _)| *possible == reply).expect("a reply with no chance")] += 1.0;
            (drafted, accepted) = (drafted + summary.drafted, accepted + summary.accepted);
        }
        let expected = chances.iter().map(|(_, chance)| chance * REPLIES as f64);
        let chi_square: f64 = expected.zip(counts).map(|(expected, count)| (count - expected).powi(2) / expected).sum();
        println!("minimum {min_probability}: chi-square {chi_square:.1}, {accepted} of {drafted} accepted");
        assert!(chi_square < LIMIT);
        assert!(accepted > 1000 && drafted - accepted > 1000, "both outcomes must be common");
        assert!(drafted < most_drafted - 1000, "the minimum must cut drafts");
        most_drafted = drafted;
    }
}

#[test]
fn a_slot_reuses_the_start_of_a_prompt() {
    for (name, after_an_edit) in [("llama", 15), ("qwen35", 0)] {
        let mut scheduler = scheduler(name, &cpu, options(2, 16), Chain::default());
        let mut ask = |prompt: &[Token]| {
            let request = request(prompt, 5, Sampling::GREEDY);
            let (reply, summary) = scheduler.complete(request.clone(), Vec::new()).unwrap();
            assert_eq!(reply, alone(name, &cpu, &[request])[0]);
            (reply, summary.cached_tokens)
        };
        let first = random_tokens(&mut fastrand::Rng::with_seed(9), 20);
        let (reply, _) = ask(&first);
        assert_eq!(ask(&[&first[..1], &[7; 20]].concat()).1, 0, "another conversation takes the other slot");
        assert_eq!(ask(&[&first[..], &reply, &[1, 2]].concat()).1, 24);
        assert_eq!(ask(&[&first[..15], &[1, 2]].concat()).1, after_an_edit);
    }
}
