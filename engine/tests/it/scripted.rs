//! Models that follow a script, so that a test knows what is likely and what a drafter will get right.

use std::process::Command;

use half::f16;
use lf_engine::device::Bytes;
use lf_engine::gguf::Gguf;
use lf_engine::text::Tokenizer;
use tempfile::TempPath;

use crate::common::{VOCABULARY, data, engine, model_bytes};

const WIDTH: usize = 64;
const NEVER: f32 = -60.0;

/// The file of a model whose next token depends on the last alone. Each step is a token, one that may follow it, and
/// that one's chance. The steps from `""` are for all the tokens that have none.
pub fn model(steps: &[(&str, &str, f32)]) -> TempPath {
    let file = Bytes::new(model_bytes("qwen3"));
    let gguf = Gguf::parse(&data("qwen3.gguf"), file.clone()).unwrap();
    let tokenizer = Tokenizer::read(&gguf).unwrap();
    let tokens = || (0..VOCABULARY).map(|token| tokenizer.spelling(token as u32));
    // With silent layers, the stream stays the embedding: a one in the channel of the token's first step.
    let channel =
        |text: &[u8]| [text, b""].iter().find_map(|text| steps.iter().position(|step| step.0.as_bytes() == *text));
    let (mut embeddings, mut output) = (vec![[0.0; WIDTH]; VOCABULARY], vec![[NEVER; WIDTH]; VOCABULARY]);
    tokens().zip(&mut embeddings).for_each(|(text, row)| row[channel(text).unwrap_or(0)] = 1.0);
    for (last, next, chance) in steps {
        output[tokens().position(|text| text == next.as_bytes()).expect(next)][channel(last.as_bytes()).unwrap()] =
            chance.ln();
    }
    let halves =
        |rows: &[[f32; WIDTH]]| rows.as_flattened().iter().flat_map(|&x| f16::from_f32(x).to_le_bytes()).collect();
    let mut bytes = file.to_vec();
    for (name, tensor) in &gguf.tensors {
        let values: Vec<u8> = match name.as_str() {
            "token_embd.weight" => halves(&embeddings),
            "output.weight" => halves(&output),
            "output_norm.weight" => (WIDTH as f32).sqrt().recip().to_le_bytes().repeat(WIDTH),
            _ => vec![0; tensor.bytes.len()],
        };
        bytes[tensor.bytes.as_ptr().addr() - file.as_ptr().addr()..][..values.len()].copy_from_slice(&values);
    }
    let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    std::fs::write(&path, bytes).unwrap();
    path
}

/// A model that says `letters` over and over.
pub fn chanting(letters: &str) -> TempPath {
    let letter = |index: usize| &letters[index % letters.len()..][..1];
    model(&Vec::from_iter((0..letters.len()).map(|index| (letter(index), letter(index + 1), 1.0))))
}

/// `run`, on raw text and with a draft model.
pub fn drafting(model: &TempPath, drafter: &TempPath, flags: &str) -> Command {
    let mut command = engine(&format!("run --raw {flags}"));
    command.arg("-m").arg(model).arg("-md").arg(drafter);
    command
}

/// What `run` printed for one prompt.
#[derive(Debug, Default)]
pub struct Reply {
    pub text: String,
    pub accepted: usize,
    pub drafted: usize,
    pub passes: usize,
    pub draft_passes: usize,
}

/// The replies must have no line breaks.
#[track_caller]
pub fn replies(command: &mut Command) -> Vec<Reply> {
    let output = command.output().unwrap();
    let [texts, log] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{log}");
    let reply = |(text, summary): (&str, &str)| {
        let words = summary.split_once("drafts:").unwrap_or_default().1.split(' ');
        match words.filter_map(|word| word.parse().ok()).collect::<Vec<_>>()[..] {
            [accepted, drafted, passes, draft_passes] => {
                Reply { text: text.into(), accepted, drafted, passes, draft_passes }
            }
            _ => Reply { text: text.into(), ..Reply::default() },
        }
    };
    texts.lines().zip(log.lines().filter(|line| line.starts_with("prompt:"))).map(reply).collect()
}
