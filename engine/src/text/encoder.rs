//! Builds the `tokenizers` crate's encoder from a GGUF file's vocabulary.

use tokenizers::models::bpe::{BPE, BpeConfig};
use tokenizers::pipeline::{Model, Normalizer, PostProcessor, PreTokenizer};
use tokenizers::pre_tokenizers::{Digits, Sequence, Split, SplitPattern};
use tokenizers::vocab::{AddedToken, AddedVocabulary};
use tokenizers::{SplitDelimiterBehavior, Tokenizer};

use crate::Result;
use crate::gguf::Gguf;

// GGUF's token types.
pub const NORMAL: usize = 1;
const UNKNOWN: usize = 2;
pub const CONTROL: usize = 3;
pub const USER_DEFINED: usize = 4;

/// The text and the type of each token.
pub fn tokens(gguf: &Gguf) -> Result<Vec<(&str, usize)>> {
    let texts: Vec<&str> = gguf.list("tokenizer.ggml.tokens")?.unwrap_or_default();
    let kinds = gguf.list("tokenizer.ggml.token_type")?.unwrap_or_else(|| vec![NORMAL; texts.len()]);
    let rows = gguf.tensors.get("token_embd.weight").map_or(texts.len(), |embeddings| embeddings.rows);
    if kinds.len() != texts.len() || rows != texts.len() {
        let counts = format!("{} tokens, {} token types and {rows} embeddings", texts.len(), kinds.len());
        return Err(gguf.error(format_args!("it has {counts}: the file is corrupt")));
    }
    Ok(texts.into_iter().zip(kinds).collect())
}

/// How text is cut into words before BPE.
pub struct Splitting {
    parts_digits: bool,
    /// The crate has no regex engine here, and knows each of these patterns by its exact spelling.
    pattern: String,
    /// Llama 3 takes a word that is a token as it is, and starts a prompt with its first token.
    pub is_llama3: bool,
}

impl Splitting {
    pub fn named(gguf: &Gguf) -> Result<Self> {
        let words = |marks: &str, digits: &str| {
            let letter = if marks.is_empty() { r"\p{L}".into() } else { format!(r"[\p{{L}}{marks}]") };
            format!(
                r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?{letter}+|\p{{N}}{digits}| ?[^\s\p{{L}}{marks}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
            )
        };
        let name = gguf.require("tokenizer.ggml.pre")?;
        let is_llama3 = matches!(name, "llama3" | "llama-v3" | "llama-bpe" | "falcon3");
        let pattern = match name {
            "gpt-2" | "smollm" => r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+".into(),
            "qwen2" | "deepseek-r1-qwen" => words("", ""),
            "qwen35" => words(r"\p{M}", ""),
            _ if is_llama3 => words("", "{1,3}"),
            other => return Err(gguf.error(format_args!("the pre-tokenizer {other:?} is not supported"))),
        };
        Ok(Self { parts_digits: name == "smollm", pattern, is_llama3 })
    }

    fn into_steps(self) -> tokenizers::Result<PreTokenizer> {
        let words = Split::new(SplitPattern::Regex(self.pattern.into()), SplitDelimiterBehavior::Isolated, false)?;
        let digits = self.parts_digits.then(|| PreTokenizer::Digits(Digits::new(true)));
        Ok(PreTokenizer::Sequence(Sequence::new(digits.into_iter().chain([PreTokenizer::Split(words)]).collect())))
    }
}

pub fn build(gguf: &Gguf, splitting: Splitting) -> tokenizers::Result<Tokenizer> {
    let tokens = tokens(gguf)?;
    let merges: Vec<&str> = gguf.list("tokenizer.ggml.merges")?.unwrap_or_default();
    let pairs = merges.iter().map(|merge| merge.split_once(' ').map(|(left, right)| (left.into(), right.into())));
    let mut config = BpeConfig::default();
    config.merges = pairs.collect::<Option<_>>().ok_or("a merge is not two tokens")?;
    config.vocab = tokens.iter().map(|&(text, _)| text.into()).zip(0..).collect();
    config.byte_level = true;
    config.ignore_merges = splitting.is_llama3;

    let named = tokens.iter().filter(|(_, kind)| matches!(*kind, UNKNOWN | CONTROL | USER_DEFINED));
    let named = named.map(|&(text, kind)| AddedToken::from(text, kind != USER_DEFINED).normalized(false));
    let mut added = AddedVocabulary::new();
    added.add_tokens(named, config.vocab.len(), |text| config.vocab.get(text).copied(), None::<&Normalizer>)?;

    let (steps, model) = (splitting.into_steps()?, Model::BPE(BPE::from_config(config)?));
    Ok(Tokenizer::from_parts(added, vec![], None, steps, model, PostProcessor::default(), None, [].into(), None, None))
}
