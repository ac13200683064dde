//! A model's architecture and sizes, from its file's metadata.

use crate::Result;
use crate::device::RopeStyle;
use crate::gguf::{FromScalar, Gguf};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    Llama,
    Qwen2,
    Qwen3,
    /// Gated DeltaNet layers, with a gated attention layer after every few.
    Qwen35,
}

#[derive(Clone, Debug)]
pub struct Config {
    pub architecture: Architecture,
    pub width: usize,
    pub hidden: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_size: usize,
    pub vocabulary: usize,
    /// The context length that the model was trained for.
    pub context: usize,
    pub epsilon: f32,
    /// For each layer, whether it is Gated DeltaNet.
    pub recurrent: Vec<bool>,
}

/// The metadata under the architecture's name.
#[derive(Clone, Copy)]
pub(super) struct Keys<'a> {
    pub gguf: &'a Gguf,
    prefix: &'a str,
}

impl<'a> Keys<'a> {
    pub fn of(gguf: &'a Gguf) -> Result<Self> {
        Ok(Self { gguf, prefix: gguf.require("general.architecture")? })
    }

    pub fn get<T: FromScalar<'a>>(self, key: &str) -> Result<Option<T>> {
        self.gguf.get(&format!("{}.{key}", self.prefix))
    }

    /// A value above zero. With no `default`, it must be there.
    pub fn positive<T: FromScalar<'a> + PartialOrd + Default>(self, key: &str, default: Option<T>) -> Result<T> {
        let value = self.get(key)?.or(default).filter(|value| *value > T::default());
        value.ok_or_else(|| self.gguf.error(format_args!("{}.{key} is missing, or not above zero", self.prefix)))
    }

    pub fn size(self, key: &str) -> Result<usize> {
        self.positive(key, None)
    }

    pub fn refuse_if(self, found: bool, what: impl std::fmt::Display) -> Result<()> {
        if found { Err(self.gguf.error(format_args!("{what} is not supported"))) } else { Ok(()) }
    }
}

impl Config {
    pub fn read(gguf: &Gguf) -> Result<Self> {
        let keys = Keys::of(gguf)?;
        let architecture = match keys.prefix {
            "llama" => Architecture::Llama,
            "qwen2" => Architecture::Qwen2,
            "qwen3" => Architecture::Qwen3,
            "qwen35" => Architecture::Qwen35,
            other => {
                let known = "llama, qwen2, qwen3 and qwen35";
                return Err(gguf.error(format_args!("the architecture {other:?} is not supported, only {known}")));
            }
        };
        keys.refuse_if(gguf.get("split.count")? > Some(1_usize), "a model split over several files")?;
        keys.refuse_if(keys.get("expert_count")? > Some(0_usize), "a mixture of experts")?;
        keys.refuse_if(keys.get("attention.sliding_window")? > Some(0_usize), "sliding-window attention")?;
        keys.refuse_if(keys.get("attention.causal")? == Some(false), "attention that is not causal")?;
        keys.refuse_if(keys.get("attention.scale")? > Some(0_f32), "a custom attention scale")?;
        keys.refuse_if(keys.get("rope.scaling.attn_factor")?.unwrap_or(1_f32) != 1.0, "a scaled rotation")?;
        let (width, heads) = (keys.size("embedding_length")?, keys.size("attention.head_count")?);
        let head_size = keys.positive("attention.key_length", Some(width / heads))?;
        let value_size = keys.positive("attention.value_length", Some(head_size))?;
        keys.refuse_if(value_size != head_size, "a value head that differs in size from the key head")?;
        let embeddings = gguf.tensors.get("token_embd.weight").filter(|tensor| tensor.rows > 0);
        Ok(Self {
            architecture,
            width,
            hidden: keys.size("feed_forward_length")?,
            heads,
            kv_heads: keys.positive("attention.head_count_kv", Some(heads))?,
            head_size,
            vocabulary: embeddings.ok_or_else(|| gguf.error("tensor token_embd.weight is missing"))?.rows,
            context: keys.size("context_length")?,
            epsilon: keys.positive("attention.layer_norm_rms_epsilon", None)?,
            recurrent: recurrent_layers(keys, architecture)?,
        })
    }

    pub fn is_recurrent(&self) -> bool {
        self.recurrent.contains(&true)
    }

    pub(super) fn rope_style(&self) -> RopeStyle {
        if self.architecture == Architecture::Llama { RopeStyle::Adjacent } else { RopeStyle::Halves }
    }
}

fn recurrent_layers(keys: Keys, architecture: Architecture) -> Result<Vec<bool>> {
    // The last blocks may be a multi-token predictor, which plain decoding leaves out.
    let layers = keys.size("block_count")?.saturating_sub(keys.get("nextn_predict_layers")?.unwrap_or(0));
    if !(1..=keys.gguf.tensors.len()).contains(&layers) {
        return Err(keys.gguf.error(format_args!("it claims {layers} layers: the file is corrupt")));
    }
    let hybrid = architecture == Architecture::Qwen35;
    let interval = if hybrid { keys.positive("full_attention_interval", Some(4))? } else { 1 };
    let listed: Vec<bool> = keys.gguf.list("qwen35.attention.recurrent_layers")?.unwrap_or_default();
    Ok((0..layers).map(|layer| listed.get(layer).copied().unwrap_or((layer + 1) % interval != 0)).collect())
}
