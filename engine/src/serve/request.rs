//! The JSON of a completion request.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::turn::Turn;
use super::{Settings, unsupported};
use crate::model::Token;
use crate::sampling::Sampling;
use crate::scheduler::Request;
use crate::text::{Ending, Reply};
use crate::{Error, Result};

const MAX_STOPS: usize = 32;
const MAX_STOP_BYTES: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Endpoint {
    Chat,
    Text,
}

/// Fields that are not here are ignored, except those of [`unsupported`].
#[derive(Deserialize)]
#[serde(expecting = "a JSON object")]
pub struct Body {
    messages: Option<Vec<Turn>>,
    prompt: Option<Prompt>,
    chat_template_kwargs: Option<Map<String, Value>>,
    add_generation_prompt: Option<bool>,
    continue_final_message: Option<bool>,
    reasoning_effort: Option<String>,
    pub stream: Option<bool>,
    pub stream_options: Option<StreamOptions>,
    max_tokens: Option<i64>,
    max_completion_tokens: Option<i64>,
    n_predict: Option<i64>,
    stop: Option<Stop>,
    ignore_eos: Option<bool>,
    cache_prompt: Option<bool>,
    temperature: Option<f32>,
    top_k: Option<i64>,
    top_p: Option<f32>,
    min_p: Option<f32>,
    repeat_last_n: Option<i64>,
    repeat_penalty: Option<f32>,
    presence_penalty: Option<f32>,
    frequency_penalty: Option<f32>,
    seed: Option<i64>,
}

#[derive(Deserialize)]
pub struct StreamOptions {
    pub include_usage: Option<bool>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected one string, or a list of token ids")]
enum Prompt {
    Text(String),
    Listed([String; 1]),
    Tokens(Vec<Token>),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string, or a list of strings")]
enum Stop {
    One(String),
    Many(Vec<String>),
}

fn from_json<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let parsed = axum::Json::from_bytes(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes));
    parsed.map(|json| json.0).map_err(|rejection| Error::Input(rejection.body_text()))
}

impl Body {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let body = from_json(bytes)?;
        unsupported::check(&from_json(bytes)?)?;
        Ok(body)
    }

    pub fn resolve(&self, endpoint: Endpoint, settings: &Settings, context: usize) -> Result<(Request, Reply)> {
        let (tokenizer, stops) = (&settings.tokenizer, self.stops()?);
        let (prompt, reply) = match (endpoint, &self.prompt) {
            (Endpoint::Chat, _) => {
                let (text, reply) = self.chat(settings, stops)?;
                (tokenizer.encode_within(&text, context)?, reply)
            }
            (_, Some(Prompt::Text(text) | Prompt::Listed([text]))) => {
                (tokenizer.encode_within(text, context)?, Reply::raw(stops))
            }
            (_, Some(Prompt::Tokens(tokens))) => (tokens.clone(), Reply::raw(stops)),
            (_, None) => return Err(Error::Input("the field prompt is missing".into())),
        };
        let max_tokens = match self.max_completion_tokens.or(self.max_tokens).or(self.n_predict) {
            None | Some(-1) => usize::MAX,
            Some(limit) => limit.try_into().unwrap_or(0),
        };
        let request = Request {
            prompt,
            max_tokens: max_tokens.min(settings.max_tokens),
            sampling: self.sampling(settings.sampling),
            ends: if self.ignore_eos == Some(true) { Vec::new() } else { tokenizer.turn_ends.clone() },
            reuse: self.cache_prompt != Some(false),
        };
        Ok((request, reply))
    }

    fn chat(&self, settings: &Settings, stops: Vec<String>) -> Result<(String, Reply)> {
        let Some(template) = &settings.template else {
            return Err(Error::Input("the model has no usable chat template; use /v1/completions".into()));
        };
        let messages: Vec<_> = self.messages.iter().flatten().map(Turn::message).collect::<Result<_>>()?;
        let last = messages.last().ok_or_else(|| Error::Input("the field messages is missing or empty".into()))?;
        let ending = self.ending()?;
        let prompt = template.render(&messages, ending, self.variables())?;
        let start = if ending == Ending::InLastMessage { &last.content } else { "" };
        let reply = Reply::continuing(&prompt, start, stops);
        Ok((prompt, reply))
    }

    fn ending(&self) -> Result<Ending> {
        match (self.continue_final_message, self.add_generation_prompt) {
            (Some(true), Some(true)) => {
                Err(Error::Input("continue_final_message and add_generation_prompt cannot both be true".into()))
            }
            (Some(true), _) => Ok(Ending::InLastMessage),
            (_, Some(false)) => Ok(Ending::AfterLastMessage),
            _ => Ok(Ending::NewTurn),
        }
    }

    fn variables(&self) -> Map<String, Value> {
        let effort = self.reasoning_effort.as_deref().map(|effort| match effort {
            "none" => ("enable_thinking".into(), false.into()),
            _ => ("reasoning_effort".into(), effort.into()),
        });
        effort.into_iter().chain(self.chat_template_kwargs.clone().unwrap_or_default()).collect()
    }

    fn stops(&self) -> Result<Vec<String>> {
        let stops = match &self.stop {
            None => &[][..],
            Some(Stop::One(stop)) => std::slice::from_ref(stop),
            Some(Stop::Many(stops)) => stops,
        };
        if stops.len() > MAX_STOPS || stops.iter().any(|stop| stop.len() > MAX_STOP_BYTES) {
            return Err(Error::Input(format!("stop takes up to {MAX_STOPS} strings of up to {MAX_STOP_BYTES} bytes")));
        }
        Ok(stops.to_vec())
    }

    fn sampling(&self, defaults: Sampling) -> Sampling {
        Sampling {
            temperature: self.temperature.unwrap_or(defaults.temperature),
            top_k: self.top_k.map_or(defaults.top_k, |k| k.try_into().unwrap_or(0)),
            top_p: self.top_p.unwrap_or(defaults.top_p),
            min_p: self.min_p.unwrap_or(defaults.min_p),
            repeat_last_n: self.repeat_last_n.map_or(defaults.repeat_last_n, |n| n.try_into().unwrap_or(usize::MAX)),
            repeat_penalty: self.repeat_penalty.unwrap_or(defaults.repeat_penalty),
            presence_penalty: self.presence_penalty.unwrap_or(defaults.presence_penalty),
            frequency_penalty: self.frequency_penalty.unwrap_or(defaults.frequency_penalty),
            seed: self.seed.map_or(defaults.seed, |seed| (seed != -1).then_some(seed.cast_unsigned())),
        }
    }
}
