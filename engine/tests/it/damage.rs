//! Damaged and unsupported files give errors that name the cause.

mod running;
mod targets;

use lf_engine::Error;
use lf_engine::model::{Entry, Model};

use crate::common::{altered, cpu, data, gguf, model_bytes, options};
use targets::{TARGETS, chat, compare};

#[track_caller]
fn refused(bytes: Vec<u8>, cause: &str) {
    let message = chat(bytes).unwrap_err().to_string();
    assert!(message.contains(cause), "{message:?} does not say {cause:?}");
}

/// The size of all before the tensors' data.
fn header_len(name: &str) -> usize {
    model_bytes(name).len() - gguf(name).tensors.values().map(|tensor| tensor.bytes.len()).sum::<usize>()
}

#[test]
fn a_file_cut_anywhere_is_refused() {
    let bytes = model_bytes("qwen35");
    chat(bytes.clone()).unwrap();
    for len in (4..header_len("qwen35")).step_by(7).chain([bytes.len() / 2, bytes.len() - 32]) {
        refused(bytes[..len].to_vec(), "truncated");
    }
    refused(Vec::new(), "not a GGUF file");
}

#[test]
fn what_is_not_supported_is_named() {
    let number = |value: u32| value.to_le_bytes();
    refused(altered("llama", "GGUF", 0, &number(4)), "GGUF version 4");
    refused(altered("llama", "GGUF", 0, &3_u32.to_be_bytes()), "big-endian");
    refused(altered("llama", "general.architecture", 12, b"mamba"), "architecture \"mamba\"");
    refused(altered("llama", "tokenizer.ggml.model", 12, b"bert"), "tokenizer \"bert\"");
    refused(altered("llama", "tokenizer.ggml.pre", 12, b"tekken"), "pre-tokenizer \"tekken\"");
    refused(altered("llama", "token_embd.weight", 20, &number(11)), "token_embd.weight is of type Q3_K");
    refused(altered("llama", "rope_freqs", 0, b".other_"), "tensor rope_freqs.other_ is not supported");
    refused(altered("llama", "blk.1.ffn_up", 0, b"_"), "blk.1.ffn_up.weight is missing");
    refused(altered("llama", "feed_forward_length", 4, &number(128)), "is 96×64, where the metadata calls for 128×64");
    refused(altered("llama", "attention.head_count", 4, &number(0)), "head_count is missing, or not above zero");
    refused(altered("llama", "block_count", 4, &number(1)), "blk.1.");
    refused(altered("llama", "eos_token_id", 4, &number(9999)), "outside the vocabulary");
    refused(altered("qwen35", "ssm.conv_kernel", 4, &number(3)), "convolution over 3");
}

#[test]
fn a_shape_that_no_device_takes_names_its_file_and_tensor() {
    let mut gguf = crate::common::parse(altered("llama", "embedding_length", 4, &16_u32.to_le_bytes())).unwrap();
    gguf.tensors.get_mut("token_embd.weight").unwrap().columns = 16;
    let message = Model::load(&gguf, cpu().unwrap(), options(1, 8)).err().unwrap().to_string();
    assert!(message.starts_with("tiny.gguf: tensor token_embd.weight") && message.contains("of 32"), "{message}");
}

#[test]
fn weights_that_are_not_numbers_give_no_reply() {
    let mut bytes = model_bytes("llama");
    let weights = gguf("llama").tensors["blk.0.ffn_up.weight"].bytes.clone();
    let at = bytes.windows(64).position(|window| *window == weights[..64]).unwrap();
    bytes[at..at + 2].fill(0xff);
    refused(bytes, "not finite");
}

#[test]
fn random_damage_is_refused_or_harmless() {
    const TRIES: usize = 600;
    let mut random = fastrand::Rng::with_seed(5);
    for target in &TARGETS {
        let (seeds, mut refusals) = ((target.seeds)(), 0);
        assert!(seeds.iter().all(|seed| (target.check)(seed)), "{}", target.name);
        for mut bytes in seeds.into_iter().cycle().take(TRIES) {
            // Sizes and entries are at the ends; the vocabulary or the logits fill the middle.
            let len = bytes.len();
            let at = [random.usize(..1200), len - random.usize(1..2000), random.usize(..len)][random.usize(..3)];
            bytes[at] = [0, 1, 0x7f, 0xff, random.u8(..)][random.usize(..5)];
            refusals += usize::from(!(target.check)(&bytes));
        }
        assert!(refusals > TRIES / 10, "{}: only {refusals} were refused", target.name);
    }
}

#[test]
fn a_logit_record_must_add_up_to_one() {
    for byte in [0, 0xff] {
        let mut bytes = std::fs::read(data("llama.kld")).unwrap();
        bytes.last_chunk_mut::<512>().unwrap().fill(byte);
        assert!(compare(&bytes).unwrap_err().to_string().contains("is corrupt"));
    }
}

#[test]
fn a_refused_batch_changes_nothing() {
    let mut model = Model::load(&gguf("qwen35"), cpu().unwrap(), options(2, 8)).unwrap();
    let expected = model.feed(0, &[1, 2, 3]).unwrap().to_vec();
    model.feed(1, &[1, 2]).unwrap();
    let entry = |slot, tokens| Entry { slot, tokens, outputs: 1 };
    let mut refusal = |entries: &[Entry]| model.evaluate(entries).unwrap_err();
    assert!(matches!(refusal(&[entry(1, &[0; 95])]), Error::Context { tokens: 97, context: 96 }));
    assert!(refusal(&[entry(1, &[9999])]).to_string().contains("outside the vocabulary"));
    assert!(refusal(&[entry(1, &[0; 9])]).to_string().contains("8×64"));
    assert!(refusal(&[entry(1, &[0]), entry(1, &[0])]).to_string().contains("slot 1 has two spans"));
    assert!(refusal(&[entry(2, &[0])]).to_string().contains("slot 2 of 2"));
    assert_eq!(model.feed(1, &[3]).unwrap(), expected);
}
