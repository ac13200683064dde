// What must hold for any bytes. The fuzzer includes this file too, so it uses no crate but the engine.

use std::path::Path;
use std::sync::LazyLock;

use lf_engine::Result;
use lf_engine::device::{Bytes, CacheFormat, cpu};
use lf_engine::gguf::Gguf;
use lf_engine::model::{Model, Options};
use lf_engine::perplexity::{Base, LogitFile, measure, scored};
use lf_engine::sampling::check_finite;
use lf_engine::text::{ChatTemplate, Ending, Message, Tokenizer};

pub struct Target {
    pub name: &'static str,
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Panics on a fault, and returns whether the input was accepted.
    pub check: fn(&[u8]) -> bool,
}

pub static TARGETS: [Target; 2] = [
    Target { name: "gguf", seeds: headers, check: header },
    Target { name: "logits", seeds: || vec![read("llama.kld")], check: |input| compare(input).is_ok() },
];

fn read(name: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name)).unwrap()
}

fn parse(bytes: Vec<u8>) -> Result<Gguf> {
    Gguf::parse(Path::new("tiny.gguf"), Bytes::new(bytes))
}

fn load(gguf: &Gguf, positions: usize, logit_rows: usize) -> Result<Model> {
    let cache = [CacheFormat::F16; 2];
    let options = Options {
        slots: 1,
        positions,
        micro_batch: 64,
        logit_rows,
        cache,
        rollback: 0,
        checkpoints: 2,
        leaves_file: true,
    };
    Model::load(gguf, cpu::open(Some(1))?, options)
}

/// All that a chat does with a file.
pub fn chat(bytes: Vec<u8>) -> Result<()> {
    let gguf = parse(bytes)?;
    let mut model = load(&gguf, 96, 1)?;
    let tokenizer = Tokenizer::read(&gguf)?;
    let prompt = ChatTemplate::read(&gguf, &tokenizer)?.render(
        &[Message::new("user", "Hi")],
        Ending::NewTurn,
        Default::default(),
    )?;
    check_finite(model.feed(0, &tokenizer.encode(&prompt)?)?)
}

/// Each tiny model's header, and its tensors' data.
static MODELS: LazyLock<[[Vec<u8>; 2]; 4]> = LazyLock::new(|| {
    ["llama", "qwen2", "qwen3", "qwen35"].map(|name| {
        let mut header = read(&format!("{name}.gguf"));
        let tensors = parse(header.clone()).unwrap().tensors;
        let data = header.split_off(
            header.len() - tensors.values().map(|tensor| tensor.bytes.len().next_multiple_of(32)).sum::<usize>(),
        );
        [header, data]
    })
});

/// Weights are only numbers, so an input is a header, after one byte that says whose data follows it.
fn headers() -> Vec<Vec<u8>> {
    (0..).zip(&*MODELS).map(|(index, [header, _])| [&[index], &header[..]].concat()).collect()
}

fn header(input: &[u8]) -> bool {
    let Some((&index, header)) = input.split_first() else { return false };
    let mut bytes = header.to_vec();
    bytes.resize(header.len().next_multiple_of(32), 0);
    bytes.extend(&MODELS[usize::from(index) % MODELS.len()][1]);
    chat(bytes).is_ok()
}

/// All that `perplexity --kl-divergence` does with a logit file. What it accepts must give figures that can be true.
pub fn compare(input: &[u8]) -> Result<()> {
    static LLAMA: LazyLock<Gguf> = LazyLock::new(|| parse(read("llama.gguf")).unwrap());
    let file =
        LogitFile::parse(Path::new("tiny.kld"), Bytes::new(input.to_vec()), LLAMA.tensors["token_embd.weight"].rows)?;
    let mut model = load(&LLAMA, file.context, scored(file.context).len())?;
    let comparison = measure(&mut model, &file.tokens, None, Base::Compare(&file))?.comparison.unwrap();
    assert!(comparison.base_perplexity.is_finite() && comparison.mean_kld.is_finite(), "{comparison:?}");
    assert!(comparison.mean_kld > -0.002, "{comparison:?}");
    Ok(())
}
