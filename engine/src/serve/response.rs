//! The JSON of replies and errors, whole or as server-sent events.

use std::convert::Infallible;
use std::time::SystemTime;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response, Sse, sse};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedReceiver;

use super::queue::Event;
use super::request::{Body, Endpoint};
use crate::Error;
use crate::scheduler::Summary;
use crate::text::Piece;

pub struct Failure {
    status: StatusCode,
    message: String,
    code: Option<&'static str>,
}

impl Failure {
    pub fn new(status: StatusCode, message: impl std::fmt::Display) -> Self {
        Self { status, message: message.to_string(), code: None }
    }

    fn json(&self) -> Value {
        let kind = if self.status.is_client_error() { "invalid_request_error" } else { "server_error" };
        json!({"error": {"message": self.message, "type": kind, "code": self.code}})
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Context { .. } => {
                Self { code: Some("context_length_exceeded"), ..Self::new(StatusCode::BAD_REQUEST, error) }
            }
            Error::Input(_) | Error::Unsupported(_) => Self::new(StatusCode::BAD_REQUEST, error),
            _ => Self::new(StatusCode::INTERNAL_SERVER_ERROR, error),
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, Json(self.json())).into_response()
    }
}

/// Answers one request. When it is dropped, as it is when the client hangs up, the slot is freed.
pub struct Responder {
    endpoint: Endpoint,
    streams: bool,
    streams_usage: bool,
    /// The fields that every chunk repeats.
    envelope: Value,
    events: UnboundedReceiver<Event>,
}

impl Responder {
    pub fn new(endpoint: Endpoint, body: &Body, model: &str, events: UnboundedReceiver<Event>) -> Self {
        let streams = body.stream == Some(true);
        let (prefix, object) = match endpoint {
            Endpoint::Chat if streams => ("chatcmpl", "chat.completion.chunk"),
            Endpoint::Chat => ("chatcmpl", "chat.completion"),
            Endpoint::Text => ("cmpl", "text_completion"),
        };
        let id = format!("{prefix}-{:032x}", fastrand::u128(..));
        let created = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        Self {
            endpoint,
            streams,
            streams_usage: body.stream_options.as_ref().is_some_and(|options| options.include_usage == Some(true)),
            envelope: json!({"id": id, "object": object, "created": created, "model": model}),
            events,
        }
    }

    pub async fn respond(mut self) -> Result<Response, Failure> {
        if self.streams {
            return Ok(self.stream());
        }
        let mut whole = Piece::default();
        while let Some(event) = self.events.recv().await {
            match event {
                Event::Piece(piece) => whole.append(&piece),
                Event::End(outcome) => {
                    let summary = outcome?;
                    let mut reply = self.chunk(&whole, true, Some(&summary));
                    reply["usage"] = usage(&summary);
                    return Ok(Json(reply).into_response());
                }
            }
        }
        Err(Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "the model stopped"))
    }

    fn stream(self) -> Response {
        let opening = (self.endpoint == Endpoint::Chat).then(|| self.chunk(&Piece::default(), true, None).to_string());
        let rest = stream::unfold(self, async |mut responder| {
            let event = responder.events.recv().await?;
            Some((stream::iter(responder.data(event)), responder))
        });
        let all = stream::iter(opening).chain(rest.flatten());
        let events = all.map(|data| Ok::<_, Infallible>(sse::Event::default().data(data)));
        Sse::new(events).keep_alive(sse::KeepAlive::new()).into_response()
    }

    /// The data of the server-sent events for `event`.
    fn data(&self, event: Event) -> Vec<String> {
        let summary = match event {
            Event::Piece(piece) => return vec![self.chunk(&piece, false, None).to_string()],
            Event::End(Err(error)) => return vec![Failure::from(error).json().to_string()],
            Event::End(Ok(summary)) => summary,
        };
        let mut data = vec![self.chunk(&Piece::default(), false, Some(&summary)).to_string()];
        if self.streams_usage {
            let mut chunk = self.envelope.clone();
            (chunk["choices"], chunk["usage"]) = (json!([]), usage(&summary));
            data.push(chunk.to_string());
        }
        data.push("[DONE]".into());
        data
    }

    /// A whole reply or a part of one. The `first` part names the role, and the last has the summary.
    fn chunk(&self, piece: &Piece, first: bool, summary: Option<&Summary>) -> Value {
        let reason = summary.map(|summary| if summary.cut { "length" } else { "stop" });
        let mut choice = json!({"index": 0, "finish_reason": reason, "logprobs": null});
        match self.endpoint {
            Endpoint::Text => choice["text"] = json!(piece.content),
            Endpoint::Chat => {
                let mut message = if first { json!({"role": "assistant", "content": ""}) } else { json!({}) };
                for (name, text) in [("reasoning_content", &piece.reasoning), ("content", &piece.content)] {
                    if !text.is_empty() {
                        message[name] = json!(text);
                    }
                }
                choice[if self.streams { "delta" } else { "message" }] = message;
            }
        }
        let mut chunk = self.envelope.clone();
        chunk["choices"] = json!([choice]);
        if let Some(summary) = summary {
            chunk["timings"] = timings(summary);
        }
        chunk
    }
}

fn usage(summary: &Summary) -> Value {
    json!({
        "prompt_tokens": summary.prompt_tokens,
        "completion_tokens": summary.reply_tokens,
        "total_tokens": summary.prompt_tokens + summary.reply_tokens,
        "prompt_tokens_details": {"cached_tokens": summary.cached_tokens},
    })
}

/// In llama.cpp's field names, where it has them.
fn timings(summary: &Summary) -> Value {
    let [prompt_rate, reply_rate] = summary.rates();
    json!({
        "cache_n": summary.cached_tokens,
        "prompt_n": summary.prompt_tokens - summary.cached_tokens,
        "prompt_ms": summary.prompt_time.as_secs_f64() * 1e3,
        "prompt_per_second": prompt_rate,
        "predicted_n": summary.reply_tokens,
        "predicted_ms": summary.reply_time.as_secs_f64() * 1e3,
        "predicted_per_second": reply_rate,
        "draft_n": summary.drafted,
        "draft_n_accepted": summary.accepted,
        "passes": summary.passes,
        "draft_passes": summary.draft_passes,
    })
}
