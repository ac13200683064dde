//! The tiny models in tests/data, which tools/make_oracles.py writes.

use std::path::{Path, PathBuf};
use std::process::Command;

use lf_engine::device::{Bytes, CacheFormat, Device, cpu};
use lf_engine::gguf::Gguf;
use lf_engine::model::{Options, Token};

pub const MODELS: [&str; 4] = ["llama", "qwen2", "qwen3", "qwen35"];
pub const VOCABULARY: usize = 387;

pub fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name)
}

pub fn model_bytes(name: &str) -> Vec<u8> {
    std::fs::read(data(&format!("{name}.gguf"))).unwrap()
}

pub fn parse(bytes: Vec<u8>) -> lf_engine::Result<Gguf> {
    Gguf::parse(Path::new("tiny.gguf"), Bytes::new(bytes))
}

pub fn gguf(name: &str) -> Gguf {
    parse(model_bytes(name)).unwrap()
}

/// A model's file with `value` written `skip` bytes after the first `marker`.
pub fn altered(name: &str, marker: &str, skip: usize, value: &[u8]) -> Vec<u8> {
    let mut bytes = model_bytes(name);
    let at = bytes.windows(marker.len()).position(|window| window == marker.as_bytes()).expect(marker);
    bytes[at + marker.len() + skip..][..value.len()].copy_from_slice(value);
    bytes
}

pub fn cpu() -> lf_engine::Result<Box<dyn Device>> {
    cpu::open(Some(1))
}

pub fn options(slots: usize, micro_batch: usize) -> Options {
    Options {
        slots,
        positions: 96,
        micro_batch,
        logit_rows: micro_batch,
        cache: [CacheFormat::F16; 2],
        rollback: 0,
        checkpoints: 2,
        leaves_file: false,
    }
}

pub fn random_tokens(random: &mut fastrand::Rng, len: usize) -> Vec<Token> {
    (0..len).map(|_| random.u32(..VOCABULARY as Token)).collect()
}

/// The binary on the CPU, in a cleared environment, in tests/data.
pub fn engine(command: &str) -> Command {
    let mut engine = Command::new(env!("CARGO_BIN_EXE_lf-engine"));
    let mut words = command.split_whitespace();
    engine.env_clear().current_dir(data("")).args(words.next()).args(["--device", "cpu", "-t", "1"]).args(words);
    engine
}
