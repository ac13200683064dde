//! The byte-level BPE tokenizer that a GGUF file describes.

use std::path::PathBuf;
use std::sync::LazyLock;

use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};
use tokenizers::EncodeOptions;

use super::{THINK_END, THINK_START};
use crate::gguf::Gguf;
use crate::model::Token;
use crate::{Error, Result};

// GGUF's token types.
const NORMAL: usize = 1;
const UNKNOWN: usize = 2;
const CONTROL: usize = 3;
const USER_DEFINED: usize = 4;

/// Control tokens that end a turn, whichever one the file calls its end token.
const TURN_ENDS: [&str; 5] = ["<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>"];

/// Its tables take as long to build as a small model takes to load, and a draft model never needs its own.
type Encoder = LazyLock<tokenizers::Result<tokenizers::Tokenizer>, Recipe>;
type Recipe = Box<dyn FnOnce() -> tokenizers::Result<tokenizers::Tokenizer> + Send>;

pub struct Tokenizer {
    path: PathBuf,
    encoder: Encoder,
    /// The bytes that each token stands for, or the name of a control token.
    spellings: Vec<Vec<u8>>,
    hidden: Vec<bool>,
    /// The most bytes in a token.
    longest: usize,
    pub begin: Option<Token>,
    /// Whether a prompt starts with `begin`.
    pub adds_begin: bool,
    pub end: Option<Token>,
    /// All the tokens that end a reply.
    pub turn_ends: Vec<Token>,
}

impl Tokenizer {
    pub fn read(gguf: &Gguf) -> Result<Self> {
        match gguf.get("tokenizer.ggml.model")? {
            Some("gpt2") => {}
            None | Some("none" | "no_vocab") => return Err(gguf.error("the file has no tokenizer")),
            Some(other) => {
                return Err(gguf.error(format_args!("the tokenizer {other:?} is not supported, only byte-level BPE")));
            }
        }
        let texts: Vec<&str> = gguf.list("tokenizer.ggml.tokens")?.unwrap_or_default();
        let kinds = gguf.list("tokenizer.ggml.token_type")?.unwrap_or_else(|| vec![NORMAL; texts.len()]);
        let rows = gguf.tensors.get("token_embd.weight").map_or(texts.len(), |embeddings| embeddings.rows);
        if kinds.len() != texts.len() || rows != texts.len() {
            let counts = format!("{} tokens, {} token types and {rows} embeddings", texts.len(), kinds.len());
            return Err(gguf.error(format_args!("it has {counts}: the file is corrupt")));
        }
        let id = |name: &str| match gguf.get::<usize>(&format!("tokenizer.ggml.{name}_token_id"))? {
            Some(id) if id >= texts.len() => {
                Err(gguf.error(format_args!("its {name} token is outside the vocabulary")))
            }
            id => Ok(id.map(|id| id as Token)),
        };
        let splitting = Splitting::named(gguf)?;
        let merges = gguf.list("tokenizer.ggml.merges")?.unwrap_or_default();
        let tokens = || texts.iter().copied().zip(kinds.iter().copied());
        let named_ends = (0..).zip(tokens()).filter(|(_, (text, kind))| *kind == CONTROL && TURN_ENDS.contains(text));
        let listed_ends = [id("eos")?, id("eot")?, id("eom")?].into_iter().flatten();
        Ok(Self {
            path: gguf.path.clone(),
            encoder: encoder(description(&texts, &kinds, merges, &splitting)),
            spellings: tokens()
                .map(|(text, kind)| if kind == NORMAL { text.chars().map(byte_of).collect() } else { text.into() })
                .collect(),
            hidden: tokens()
                .map(|(text, kind)| !matches!(kind, NORMAL | USER_DEFINED) && ![THINK_START, THINK_END].contains(&text))
                .collect(),
            longest: texts.iter().map(|text| text.len()).max().unwrap_or(1).max(1),
            begin: id("bos")?,
            adds_begin: gguf.get("tokenizer.ggml.add_bos_token")?.unwrap_or(splitting.is_llama3),
            end: id("eos")?,
            turn_ends: named_ends.map(|(id, _)| id).chain(listed_ends).collect(),
        })
    }

    /// Runs `work` while another thread does what the first encoding would have to. Fails if that would.
    pub fn prepare_during<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let done = std::thread::scope(|scope| {
            scope.spawn(|| LazyLock::force(&self.encoder));
            work()
        });
        self.encoder().and(done)
    }

    fn encoder(&self) -> Result<&tokenizers::Tokenizer> {
        (self.encoder.as_ref())
            .map_err(|error| Error::file(&self.path, format_args!("its tokenizer is corrupt: {error}")))
    }

    /// The tokens of a prompt: the names of control tokens are those tokens, and `begin` comes first if the model wants it.
    pub fn encode(&self, text: &str) -> Result<Vec<Token>> {
        self.encode_with(text, EncodeOptions::no_specials())
    }

    /// [`Tokenizer::encode`], but a text that cannot fit in `context` tokens is refused before any work.
    pub fn encode_within(&self, text: &str, context: usize) -> Result<Vec<Token>> {
        match text.len() / self.longest {
            tokens if tokens > context => Err(Error::Context { tokens, context }),
            _ => self.encode(text),
        }
    }

    /// [`Tokenizer::encode`], but the names of control tokens are text like any other.
    pub fn encode_plain(&self, text: &str) -> Result<Vec<Token>> {
        self.encode_with(text, EncodeOptions::no_specials().with_encode_special_tokens(true))
    }

    fn encode_with(&self, text: &str, options: EncodeOptions) -> Result<Vec<Token>> {
        let encodings = self.encoder()?.encode(text, &options).wait();
        let encodings = encodings.map_err(|error| Error::Input(format!("cannot tokenize the text: {error}")))?;
        let tokens = encodings[0].ids();
        let begin = self.begin.filter(|begin| self.adds_begin && tokens.first() != Some(begin));
        Ok(begin.iter().chain(tokens).copied().collect())
    }

    /// The bytes of a token, or the name of a control token.
    pub fn spelling(&self, token: Token) -> &[u8] {
        &self.spellings[token as usize]
    }

    /// What a token adds to a reply. It may be part of a character.
    pub fn bytes(&self, token: Token) -> &[u8] {
        if self.hidden[token as usize] { &[] } else { self.spelling(token) }
    }

    /// The first ordinary token that `other` spells differently. One vocabulary may be longer, or have more control tokens.
    pub fn first_difference(&self, other: &Self) -> Option<Token> {
        let shared = 0..self.spellings.len().min(other.spellings.len()) as Token;
        let shown = |&token: &Token| !self.hidden[token as usize] && !other.hidden[token as usize];
        shared.filter(shown).find(|&token| self.spelling(token) != other.spelling(token))
    }
}

/// The byte that a character of a BPE token stands for. Bytes that do not print are moved to U+0100 and on, in order.
fn byte_of(character: char) -> u8 {
    match u32::from(character) {
        code @ 0x100..=0x120 => (code - 0x100) as u8,
        code @ 0x121..=0x142 => (code - 0x121 + 0x7f) as u8,
        0x143 => 0xad,
        code => code as u8,
    }
}

/// How text is cut into words before BPE.
struct Splitting {
    steps: Vec<Value>,
    /// Llama 3 takes a word that is a token as it is, and starts a prompt with its first token.
    is_llama3: bool,
}

impl Splitting {
    fn named(gguf: &Gguf) -> Result<Self> {
        let bytes = |gpt2: bool| json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": gpt2});
        let words = |marks: &str, digits: &str| {
            let letter = if marks.is_empty() { r"\p{L}".into() } else { format!(r"[\p{{L}}{marks}]") };
            let pattern = format!(
                r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?{letter}+|\p{{N}}{digits}| ?[^\s\p{{L}}{marks}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
            );
            vec![
                json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false}),
                bytes(false),
            ]
        };
        let (steps, is_llama3) = match gguf.require("tokenizer.ggml.pre")? {
            "gpt-2" => (vec![bytes(true)], false),
            "smollm" => (vec![json!({"type": "Digits", "individual_digits": true}), bytes(true)], false),
            "llama3" | "llama-v3" | "llama-bpe" | "falcon3" => (words("", "{1,3}"), true),
            "qwen2" | "deepseek-r1-qwen" => (words("", ""), false),
            "qwen35" => (words(r"\p{M}", ""), false),
            other => return Err(gguf.error(format_args!("the pre-tokenizer {other:?} is not supported"))),
        };
        Ok(Self { steps, is_llama3 })
    }
}

fn encoder(description: tokenizers::Result<String>) -> Encoder {
    LazyLock::new(Box::new(|| tokenizers::from_json(&description?)))
}

fn description(
    texts: &[&str],
    kinds: &[usize],
    merges: Vec<&str>,
    splitting: &Splitting,
) -> tokenizers::Result<String> {
    let merges = merges.iter().map(|merge| merge.split_once(' ')).collect::<Option<_>>();
    let merges = merges.ok_or("a merge is not two tokens")?;
    let added = (0..texts.len()).filter(|&id| matches!(kinds[id], UNKNOWN | CONTROL | USER_DEFINED)).map(|id| {
        json!({
            "id": id, "content": texts[id], "special": kinds[id] != USER_DEFINED,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        })
    });
    let settings = json!({
        "version": "1.0",
        "added_tokens": added.collect::<Vec<_>>(),
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": splitting.steps},
        "model": {"type": "BPE", "ignore_merges": splitting.is_llama3},
    });
    let mut settings: Map<_, _> = serde_json::from_str(&tokenizers::canonicalize_str(&settings.to_string())?)?;
    let model = Bpe { settings: settings.remove("model"), vocab: texts, merges };
    Ok(serde_json::to_string(&Description { settings, model })?)
}

/// A `tokenizer.json` in the library's current format. Converting one from the older format copies every token
/// several times, so only the settings go that way. It needs the tokens only for a step after `ByteLevel`.
#[derive(Serialize)]
struct Description<'a> {
    #[serde(flatten)]
    settings: Map<String, Value>,
    model: Bpe<'a>,
}

#[derive(Serialize)]
struct Bpe<'a> {
    #[serde(flatten)]
    settings: Option<Value>,
    #[serde(serialize_with = "ids_by_text")]
    vocab: &'a [&'a str],
    merges: Vec<(&'a str, &'a str)>,
}

fn ids_by_text<S: Serializer>(texts: &[&str], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(texts.iter().zip(0_u32..))
}
