//! The byte-level BPE tokenizer that a GGUF file describes.

use std::path::PathBuf;
use std::sync::LazyLock;

use tokenizers::EncodeOptions;

use super::encoder::{self, CONTROL, NORMAL, Splitting, USER_DEFINED};
use super::{THINK_END, THINK_START};
use crate::gguf::Gguf;
use crate::model::Token;
use crate::{Error, Result};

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
        let tokens = encoder::tokens(gguf)?;
        let id = |name: &str| match gguf.get::<usize>(&format!("tokenizer.ggml.{name}_token_id"))? {
            Some(id) if id >= tokens.len() => {
                Err(gguf.error(format_args!("its {name} token is outside the vocabulary")))
            }
            id => Ok(id.map(|id| id as Token)),
        };
        let splitting = Splitting::named(gguf)?;
        let tokens = || tokens.iter().copied();
        let file = gguf.clone();
        let named_ends = (0..).zip(tokens()).filter(|(_, (text, kind))| *kind == CONTROL && TURN_ENDS.contains(text));
        let listed_ends = [id("eos")?, id("eot")?, id("eom")?].into_iter().flatten();
        Ok(Self {
            path: gguf.path.clone(),
            spellings: tokens()
                .map(|(text, kind)| if kind == NORMAL { text.chars().map(byte_of).collect() } else { text.into() })
                .collect(),
            hidden: tokens()
                .map(|(text, kind)| !matches!(kind, NORMAL | USER_DEFINED) && ![THINK_START, THINK_END].contains(&text))
                .collect(),
            longest: tokens().map(|(text, _)| text.len()).max().unwrap_or(1).max(1),
            begin: id("bos")?,
            adds_begin: gguf.get("tokenizer.ggml.add_bos_token")?.unwrap_or(splitting.is_llama3),
            end: id("eos")?,
            turn_ends: named_ends.map(|(id, _)| id).chain(listed_ends).collect(),
            encoder: LazyLock::new(Box::new(move || encoder::build(&file, splitting))),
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
