//! The engine against stored results of outside programs: transformers, llama.cpp and the gguf package.

use lf_engine::Format;
use lf_engine::device::gpu::{self, Layout};
use lf_engine::device::{CacheFormat, cpu};
use lf_engine::model::{Entry, Model, Options, Token};
use lf_engine::optest::Open;
use lf_engine::text::Tokenizer;
use serde::Deserialize;

use crate::common::{self, MODELS, VOCABULARY, data, gguf, options};

/// The logits have a deviation near 1. The oracle is all f32, as the CPU is with an f32 cache; GPUs multiply in f16.
const CPU_TOLERANCE: f32 = 1e-3;
const F16_CACHE_TOLERANCE: f32 = 5e-3;
const GPU_TOLERANCE: f32 = 1.5e-2;

#[derive(Deserialize)]
struct Facts {
    tokens: Vec<Token>,
    texts: Vec<(String, Vec<Token>)>,
}

fn facts(name: &str) -> Facts {
    serde_json::from_slice(&std::fs::read(data(&format!("{name}.json"))).unwrap()).unwrap()
}

fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
}

/// Runs the stored tokens in batches of these sizes, and returns the largest error of any logit.
fn largest_error(name: &str, model: &mut Model, batches: &[usize]) -> f32 {
    let (tokens, expected) = (facts(name).tokens, floats(&std::fs::read(data(&format!("{name}.logits"))).unwrap()));
    let (mut end, mut largest) = (model.truncate(1, 0), 0.0);
    for &rows in batches {
        // Some batches need the logits of all their rows, and some of a few.
        let outputs = if rows % 2 == 0 { rows } else { rows.div_ceil(3) };
        let logits = model.evaluate(&[Entry { slot: 1, tokens: &tokens[end..end + rows], outputs }]).unwrap();
        end += rows;
        assert_eq!(logits.len(), outputs * VOCABULARY);
        assert!(logits.iter().all(|logit| logit.is_finite()));
        let pairs = logits.iter().zip(&expected[(end - outputs) * VOCABULARY..]);
        largest = pairs.map(|(found, expected)| (found - expected).abs()).fold(largest, f32::max);
    }
    largest
}

fn matches_transformers(open: Open, cache: CacheFormat, tolerance: f32, steps: usize) {
    let exact = Options { cache: [cache; 2], ..options(2, 40) };
    for name in MODELS {
        let mut model = Model::load(&gguf(name), open().unwrap(), exact).unwrap();
        for batches in [&[40][..], &[19, 1, 4, 3, 13], &vec![1; steps]] {
            let error = largest_error(name, &mut model, batches);
            println!("{name}, {cache:?} cache, in {} batches: {error:.1e}", batches.len());
            assert!(error < tolerance, "{name} in batches of {batches:?} is off by {error}");
        }
        let rounded = Options { cache: [CacheFormat::Q8_0; 2], ..options(2, 40) };
        let error = largest_error(name, &mut Model::load(&gguf(name), open().unwrap(), rounded).unwrap(), &[38, 1]);
        assert!(error < 0.25, "{name} with a Q8_0 cache is off by {error}");
    }
}

#[test]
fn the_cpu_matches_transformers() {
    for isa in cpu::Isa::available() {
        matches_transformers(&|| cpu::open_with(isa, Some(2)), CacheFormat::F32, CPU_TOLERANCE, 40);
        matches_transformers(&|| cpu::open_with(isa, Some(2)), CacheFormat::F16, F16_CACHE_TOLERANCE, 40);
    }
}

#[test]
fn emulated_nvidia_matches_transformers() {
    matches_transformers(&|| gpu::emulated(Layout::Nvidia), CacheFormat::F16, GPU_TOLERANCE, 6);
}

#[test]
fn emulated_rdna4_matches_transformers() {
    matches_transformers(&|| gpu::emulated(Layout::Rdna4), CacheFormat::F16, GPU_TOLERANCE, 6);
}

#[test]
fn emulated_rdna3_matches_transformers() {
    matches_transformers(&|| gpu::emulated(Layout::Rdna3), CacheFormat::F16, GPU_TOLERANCE, 6);
}

#[test]
#[ignore = "needs a GPU, and a build for it"]
fn the_gpu_matches_transformers() {
    matches_transformers(&gpu::open, CacheFormat::F16, GPU_TOLERANCE, 40);
}

#[test]
fn a_gpu_refuses_an_f32_cache() {
    for cache in [[CacheFormat::F32, CacheFormat::F16], [CacheFormat::Q8_0, CacheFormat::F32]] {
        let loaded =
            Model::load(&gguf("qwen35"), gpu::emulated(Layout::Nvidia).unwrap(), Options { cache, ..options(1, 8) });
        assert!(loaded.err().unwrap().to_string().contains("an f32 cache needs --device cpu"));
    }
}

#[test]
fn token_ids_equal_those_of_llama_cpp() {
    for name in MODELS {
        let tokenizer = Tokenizer::read(&gguf(name)).unwrap();
        for (text, expected) in facts(name).texts {
            assert_eq!(tokenizer.encode(&text).unwrap(), expected, "{name}: {text:?}");
            let own = &expected[usize::from(tokenizer.adds_begin)..];
            assert_eq!(
                own.iter().flat_map(|&token| tokenizer.spelling(token)).copied().collect::<Vec<_>>(),
                text.as_bytes()
            );
        }
    }
}

#[test]
fn plain_text_has_no_control_tokens() {
    let tokenizer = Tokenizer::read(&gguf("llama")).unwrap();
    let text: String = ('\0'..'\u{200}').chain("<|im_end|>".chars()).collect();
    let shown: Vec<u8> =
        tokenizer.encode_plain(&text).unwrap().iter().flat_map(|&token| tokenizer.bytes(token)).copied().collect();
    assert_eq!(shown, text.as_bytes());
}

#[test]
fn blocks_decode_as_in_ggml() {
    let tensors = common::gguf("formats").tensors;
    for &format in Format::ALL.iter().filter(|&&format| format != Format::F32) {
        let (blocks, expected) =
            (&tensors[format.name()], floats(&tensors[&format!("{}.floats", format.name())].bytes));
        let mut whole = vec![f32::NAN; blocks.columns];
        cpu::dequantize(blocks.format, &blocks.bytes, &mut whole);
        assert_eq!(whole, expected, "{format:?}");
        assert_eq!(
            (0..blocks.columns).map(|column| format.weight(&blocks.bytes, column)).collect::<Vec<_>>(),
            expected
        );
    }
}
