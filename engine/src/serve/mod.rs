//! An OpenAI-compatible HTTP server. One thread speaks HTTP, and the caller's thread runs the model.

mod queue;
mod request;
mod response;
mod turn;
mod unsupported;

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::Response;
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use futures_util::StreamExt;
use serde_json::{Value, json};

use crate::Result;
use crate::sampling::Sampling;
use crate::scheduler::Scheduler;
use crate::text::{ChatTemplate, Tokenizer};
pub use queue::Client;
use queue::Queue;
use request::{Body, Endpoint};
use response::{Failure, Responder};

/// How long a client may take to send its request's body.
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Settings {
    pub name: String,
    pub tokenizer: Tokenizer,
    pub template: Option<ChatTemplate>,
    /// For the fields that a request leaves out.
    pub sampling: Sampling,
    /// No request gets more.
    pub max_tokens: usize,
    pub api_key: Option<String>,
    pub max_queue: usize,
    pub max_body: usize,
}

struct Server {
    settings: Arc<Settings>,
    vocabulary: usize,
    context: usize,
    queue: Queue,
}

/// Serves until the process ends.
pub fn run(listener: TcpListener, mut scheduler: Scheduler<Client>, settings: Settings) -> Result<()> {
    let server = Arc::new(Server {
        vocabulary: scheduler.model().config().vocabulary,
        context: scheduler.model().options().positions,
        queue: Queue::new(scheduler.free_slots() + settings.max_queue),
        settings: Arc::new(settings),
    });
    let runtime = tokio::runtime::Builder::new_current_thread().max_blocking_threads(2).enable_all().build()?;
    listener.set_nonblocking(true)?;
    let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
    // Without this, a token would wait for the acknowledgement of the one before.
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    let routes = routes(server.clone());
    std::thread::spawn(move || runtime.block_on(async { axum::serve(listener, routes).await }));
    server.queue.work(&mut scheduler)
}

fn routes(server: Arc<Server>) -> Router {
    Router::new()
        .route("/health", get(health))
        .route("/v1/models", get(models))
        .route("/v1/completions", post(|server, request| complete(server, Endpoint::Text, request)))
        .route("/v1/chat/completions", post(|server, request| complete(server, Endpoint::Chat, request)))
        .fallback(async || Failure::new(StatusCode::NOT_FOUND, "there is no such endpoint"))
        .method_not_allowed_fallback(async || {
            Failure::new(StatusCode::METHOD_NOT_ALLOWED, "the endpoint does not take this method")
        })
        .with_state(server)
}

async fn health(State(server): State<Arc<Server>>) -> Json<Value> {
    let [running, waiting] = server.queue.load();
    Json(json!({"status": "ok", "running": running, "waiting": waiting}))
}

async fn models(State(server): State<Arc<Server>>, headers: HeaderMap) -> Result<Json<Value>, Failure> {
    server.authorize(&headers)?;
    let model = json!({"id": server.settings.name, "object": "model", "created": 0, "owned_by": "lf-engine", "max_model_len": server.context});
    Ok(Json(json!({"object": "list", "data": [model]})))
}

async fn complete(
    State(server): State<Arc<Server>>,
    endpoint: Endpoint,
    request: Request,
) -> Result<Response, Failure> {
    server.authorize(request.headers())?;
    let bytes = tokio::time::timeout(BODY_TIMEOUT, read_body(request, server.settings.max_body)).await;
    let bytes =
        bytes.map_err(|_| Failure::new(StatusCode::REQUEST_TIMEOUT, "the request's body came too slowly"))??;
    // A long prompt takes a while to tokenize, and other replies must go on streaming.
    let admitted = tokio::task::spawn_blocking(move || server.admit(endpoint, &bytes)).await;
    admitted.map_err(|error| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, error))??.respond().await
}

async fn read_body(request: Request, limit: usize) -> Result<Vec<u8>, Failure> {
    let mut parts = request.into_body().into_data_stream();
    let (mut bytes, mut len) = (Vec::new(), 0_usize);
    // Reading a little past the limit lets a client that sends all before it listens hear the refusal.
    while len <= limit.saturating_mul(2)
        && let Some(part) = parts.next().await
    {
        let part = part.map_err(|error| Failure::new(StatusCode::BAD_REQUEST, error))?;
        len += part.len();
        if len <= limit {
            bytes.extend_from_slice(&part);
        }
    }
    if len > limit {
        return Err(Failure::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format_args!("the request is over the limit of {limit} bytes"),
        ));
    }
    Ok(bytes)
}

impl Server {
    fn authorize(&self, headers: &HeaderMap) -> Result<(), Failure> {
        let Some(key) = &self.settings.api_key else { return Ok(()) };
        let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        match given {
            Some((scheme, given))
                if scheme.eq_ignore_ascii_case("bearer")
                    && constant_time_eq::constant_time_eq(given.as_bytes(), key.as_bytes()) =>
            {
                Ok(())
            }
            _ => Err(Failure::new(StatusCode::UNAUTHORIZED, "the API key is missing or wrong")),
        }
    }

    fn admit(&self, endpoint: Endpoint, bytes: &[u8]) -> Result<Responder, Failure> {
        let body = Body::parse(bytes)?;
        let (request, reply) = body.resolve(endpoint, &self.settings, self.context)?;
        request.check(self.vocabulary, self.context)?;
        let (client, events) = Client::new(self.settings.clone(), reply);
        if !self.queue.push(request, client) {
            let waiting = self.settings.max_queue;
            let problem = format!("all slots are busy and {waiting} requests are waiting; try again later");
            return Err(Failure::new(StatusCode::SERVICE_UNAVAILABLE, problem));
        }
        Ok(Responder::new(endpoint, &body, &self.settings.name, events))
    }
}
