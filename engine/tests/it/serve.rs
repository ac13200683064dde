//! The server, over loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::common::{altered, engine};

const PATIENCE: Duration = Duration::from_secs(60);
pub const CHAT: &str = "POST /v1/chat/completions";
pub const TEXT: &str = "POST /v1/completions";

pub struct Server {
    child: Child,
    address: SocketAddr,
    key: &'static str,
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

impl Server {
    pub fn start(flags: &str) -> Self {
        Self::spawn(&mut engine(&format!("serve {flags}")))
    }

    pub fn spawn(serve: &mut Command) -> Self {
        let mut child = serve.args(["--port", "0"]).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
        let address = lines.find_map(|line| line.strip_prefix("listening on http://")?.parse().ok()).unwrap();
        Self { child, address, key: "" }
    }

    /// Sends a request in HTTP/1.0, whose response has no framing but its end.
    fn send(&self, target: &str, body: &str) -> TcpStream {
        let mut stream = TcpStream::connect(self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let head = format!(
            "{target} HTTP/1.0\r\nAuthorization: Bearer {}\r\nContent-Length: {}\r\n\r\n",
            self.key,
            body.len()
        );
        stream.write_all((head + body).as_bytes()).unwrap();
        stream
    }

    fn exchange(&self, target: &str, body: &str) -> (u16, String) {
        let response = std::io::read_to_string(self.send(target, body)).unwrap();
        (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.into())
    }

    #[track_caller]
    pub fn ask(&self, target: &str, body: &Value) -> Value {
        let (status, body) = self.exchange(target, &body.to_string());
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }

    #[track_caller]
    pub fn stream(&self, target: &str, body: &Value) -> Vec<Value> {
        let (_, events) = self.exchange(target, &with(body, json!({"stream": true})).to_string());
        let data = events
            .strip_suffix("data: [DONE]\n\n")
            .expect(&events)
            .lines()
            .filter_map(|line| line.strip_prefix("data: "));
        data.map(|data| serde_json::from_str(data).unwrap()).collect()
    }

    #[track_caller]
    pub fn refuses(&self, target: &str, body: &str, status: u16, cause: &str) {
        let (found, body) = self.exchange(target, body);
        let error: Value = serde_json::from_str(&body).unwrap();
        assert!(found == status && error["error"]["message"].as_str().unwrap().contains(cause), "{found} {body}");
    }

    #[track_caller]
    fn wait_for(&self, running: usize, waiting: usize) {
        let (start, expected) = (Instant::now(), json!({"status": "ok", "running": running, "waiting": waiting}));
        while self.ask("GET /health", &Value::Null) != expected {
            assert!(start.elapsed() < PATIENCE, "the server never reached {expected}");
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    fn resident_kib(&self) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        status.split_once("VmRSS:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    }
}

pub fn with(body: &Value, more: Value) -> Value {
    let mut body = body.clone();
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    body
}

pub fn question(text: &str) -> Value {
    json!({"messages": [{"role": "user", "content": text}], "seed": 1, "max_tokens": 24, "ignore_eos": true})
}

/// The text at `pointer` in each chunk, joined.
pub fn joined(chunks: &[Value], pointer: &str) -> String {
    chunks.iter().filter_map(|chunk| chunk.pointer(pointer)?.as_str()).collect()
}

fn content(reply: &Value) -> &str {
    reply["choices"][0]["message"]["content"].as_str().unwrap()
}

#[test]
fn a_streamed_reply_is_the_whole_one_in_parts() {
    let server = Server::start("-m llama.gguf -md llama.gguf");
    assert!(server.address.ip().is_loopback());
    assert_eq!(server.ask("GET /v1/models", &Value::Null)["data"][0]["id"], "llama");
    let whole = server.ask(CHAT, &question("Hi"));
    assert_eq!(
        (&whole["usage"]["completion_tokens"], &whole["choices"][0]["finish_reason"]),
        (&json!(24), &json!("length"))
    );
    assert!(whole["timings"]["draft_n"].as_u64() > Some(0));

    let parts = json!({"messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}], "stream_options": {"include_usage": true}});
    let chunks = server.stream(CHAT, &with(&question(""), parts));
    assert_eq!(joined(&chunks, "/choices/0/delta/content"), content(&whole));
    assert_eq!(
        joined(&chunks, "/choices/0/delta/role") + &joined(&chunks, "/choices/0/finish_reason"),
        "assistantlength"
    );
    let usage = &chunks.last().unwrap()["usage"];
    assert_eq!(usage["prompt_tokens_details"]["cached_tokens"], whole["usage"]["prompt_tokens"].as_u64().unwrap() - 1);

    let raw = with(&question(""), json!({"prompt": "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"}));
    assert_eq!(server.ask(TEXT, &raw)["choices"][0]["text"], content(&whole));
    assert_eq!(joined(&server.stream(TEXT, &raw), "/choices/0/text"), content(&whole));
}

#[test]
fn stop_strings_and_reasoning_shape_the_reply() {
    let server = Server::start("-m qwen3.gguf");
    let whole = server.ask(CHAT, &question("Hi"));
    let stop: String = content(&whole).chars().skip(9).take(3).collect();
    let stopped = server.ask(CHAT, &with(&question("Hi"), json!({"stop": stop})));
    assert_eq!(content(&stopped), content(&whole).split_once(&stop).unwrap().0);
    assert_eq!(stopped["choices"][0]["finish_reason"], "stop");

    let thinking = with(&question("Hi"), json!({"chat_template_kwargs": {"think": true}}));
    let reply = server.ask(CHAT, &thinking);
    let reasoning = reply["choices"][0]["message"]["reasoning_content"].as_str().unwrap();
    assert_eq!(
        (content(&reply), reasoning),
        ("", &*joined(&server.stream(CHAT, &thinking), "/choices/0/delta/reasoning_content"))
    );
}

#[test]
fn bad_requests_are_refused_by_name() {
    let mut server = Server::start("-m llama.gguf -c 64 --max-body 2000 --api-key secret");
    server.wait_for(0, 0);
    for key in ["", "secre", "secrets"] {
        server.key = key;
        server.refuses(CHAT, &question("Hi").to_string(), 401, "API key");
        server.refuses("GET /v1/models", "", 401, "API key");
    }
    server.key = "secret";
    server.refuses("GET /v1/nothing", "", 404, "no such endpoint");
    server.refuses("GET /v1/completions", "", 405, "method");
    server.refuses(CHAT, &" ".repeat(2001), 413, "2000 bytes");
    server.refuses(CHAT, "{\"messages\": [", 400, "EOF");
    server.refuses(TEXT, "{}", 400, "prompt is missing");
    server.refuses(TEXT, "{\"prompt\": [1, 9999]}", 400, "token 9999");
    server.refuses(CHAT, &question(&"word ".repeat(99)).to_string(), 400, "context of 64");
    server.refuses(TEXT, &json!({"prompt": "x".repeat(1900)}).to_string(), 400, "context of 64");
    for (fields, cause) in [
        (json!({"messages": []}), "messages"),
        (json!({"messages": [{"role": "robot", "content": ""}]}), "role"),
        (json!({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}), "text parts"),
        (json!({"temperature": "hot"}), "temperature"),
        (json!({"temperature": -1}), "temperature is -1"),
        (json!({"max_tokens": 0}), "at least one token"),
        (json!({"stop": vec!["x"; 33]}), "up to 32"),
        (json!({"n": 2}), "field n"),
        (json!({"tools": [{}]}), "field tools"),
        (json!({"dry_multiplier": 0.8}), "field dry_multiplier"),
        (json!({"typical_p": "1"}), "field typical_p"),
        (json!({"samplers": ["temperature", "top_k"]}), "field samplers"),
        (json!({"repeat_last_n": -1, "repeat_penalty": 1.1}), "repeat_last_n"),
        (json!({"continue_final_message": true, "add_generation_prompt": true}), "cannot both"),
        (json!({"messages": [{"role": "assistant", "tool_calls": "f()"}]}), "tool_calls"),
    ] {
        server.refuses(CHAT, &with(&question("Hi"), fields).to_string(), 400, cause);
    }
    server.ask(CHAT, &with(&question("Hi"), json!({"n": 1, "tools": [], "stop": null, "user": "someone"})));
    let samplers = ["penalties", "dry", "top_n_sigma", "top_k", "typ_p", "top_p", "min_p", "xtc", "temperature"];
    let neutral = json!({"samplers": samplers, "typical_p": 1.0, "mirostat": 0, "dry_base": 2, "repeat_last_n": 256});
    server.ask(CHAT, &with(&question("Hi"), neutral));
}

#[test]
fn the_fields_of_llama_server_bear_on_the_reply() {
    let server = Server::start("-m llama.gguf");
    let ask = |fields| server.ask(CHAT, &with(&question("Hi"), fields));
    assert_eq!(ask(json!({"max_tokens": null, "n_predict": 2}))["usage"]["completion_tokens"], 2);
    let [none, short, long] = [0, 1, 64].map(|n| ask(json!({"presence_penalty": -3, "repeat_last_n": n})));
    assert_eq!(content(&none), content(&ask(json!({}))));
    assert_ne!(content(&short), content(&long));

    let messages = json!([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "So"}]);
    let opening = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\nSo";
    for (continues, rest) in [(json!(true), ""), (json!(null), "<|im_end|>\n<|im_start|>assistant\n")] {
        let chat = ask(json!({"messages": messages, "continue_final_message": continues}));
        let raw = server.ask(TEXT, &with(&question(""), json!({"prompt": format!("{opening}{rest}")})));
        assert_eq!(raw["choices"][0]["text"], content(&chat));
    }
}

#[test]
fn the_template_gets_every_field_of_a_message() {
    let source = "{% endfor %}{{ raise_exception(messages | tojson) }}{#";
    let mut bytes = altered("llama", "{% for m in messages %}", 0, source.as_bytes());
    let end = bytes.windows(11).position(|window| window == b"{% endif %}").unwrap();
    bytes[end + 9] = b'#';
    let model = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    std::fs::write(&model, bytes).unwrap();
    let messages = json!([
        {"role": "assistant", "content": null, "tool_calls": [{"function": {"arguments": "{\"a\":1}"}}], "audio": null},
        {"role": "tool", "content": "2", "tool_call_id": "c", "name": "f", "tool_calls": []},
    ]);
    let seen = concat!(
        r#"[{"role": "assistant", "content": "", "tool_calls": [{"function": {"arguments": {"a": 1}}}]}, "#,
        r#"{"role": "tool", "content": "2", "tool_call_id": "c", "name": "f"}]"#
    );
    Server::spawn(engine("serve -m").arg(&model)).refuses(CHAT, &json!({"messages": messages}).to_string(), 400, seen);
}

#[test]
fn a_full_queue_refuses_and_hanging_up_makes_room() {
    let server = Server::start("-m llama.gguf -c 4000000 --max-queue 1");
    let endless = |stream: bool| with(&question("Hi"), json!({"max_tokens": -1, "stream": stream})).to_string();
    let whole = server.send(CHAT, &endless(false));
    server.wait_for(1, 0);
    let impatient = server.send(CHAT, &endless(false));
    server.wait_for(1, 1);
    server.refuses(CHAT, &endless(false), 503, "busy");
    drop(impatient);
    server.wait_for(1, 0);
    let mut streamed = server.send(CHAT, &endless(true));
    drop(whole);
    streamed.read_exact(&mut [0; 2000]).unwrap();
    drop(streamed);
    server.wait_for(0, 0);
}

/// 64 clients ask, stream, hang up and send nonsense for `duration`. Returns how many replies were checked.
fn crowd(server: &Server, expected: &[(Value, String)], duration: Duration) -> usize {
    let end = Instant::now() + duration;
    let client = |seed| {
        let (mut random, mut checked) = (fastrand::Rng::with_seed(seed), 0);
        while Instant::now() < end {
            let (body, reply) = &expected[random.usize(..expected.len())];
            let text = with(body, json!({"stream": random.bool()})).to_string();
            let act = random.usize(..6);
            match act {
                0 | 1 => assert_eq!(content(&server.ask(CHAT, body)), reply),
                2 => assert_eq!(joined(&server.stream(CHAT, body), "/choices/0/delta/content"), *reply),
                3 => drop(server.send(CHAT, &text)),
                4 => server.send(CHAT, &text).read_exact(&mut [0; 300]).unwrap(),
                _ => server.refuses(CHAT, &text[..random.usize(..text.len())], 400, "JSON"),
            }
            checked += usize::from(act < 3);
        }
        checked
    };
    std::thread::scope(|scope| {
        let clients: Vec<_> = (0..64).map(|seed| scope.spawn(move || client(seed))).collect();
        clients.into_iter().map(|client| client.join().unwrap()).sum()
    })
}

fn crowded_server() -> (Server, Vec<(Value, String)>) {
    let lone = Server::start("-m qwen35.gguf");
    let questions = (0..16).map(|n| question(&format!("{n} is it{}", "?".repeat(n))));
    let expected = questions.map(|body| (body.clone(), content(&lone.ask(CHAT, &body)).into())).collect();
    (Server::start("-m qwen35.gguf -md qwen35.gguf --parallel 4 --max-queue 200"), expected)
}

#[test]
fn a_crowd_gets_the_replies_that_each_would_get_alone() {
    let (server, expected) = crowded_server();
    assert!(crowd(&server, &expected, Duration::from_secs(1)) > 0);
    server.wait_for(0, 0);
}

#[test]
#[ignore = "takes two minutes"]
fn memory_stays_flat_under_a_crowd() {
    let (server, expected) = crowded_server();
    let rounds = [(); 4].map(|()| (crowd(&server, &expected, Duration::from_secs(30)), server.resident_kib()));
    println!("replies checked, and resident KiB, after each half minute: {rounds:?}");
    server.wait_for(0, 0);
    assert!(rounds[3].1 < rounds[0].1 + 2048);
}
