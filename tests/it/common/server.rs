//! A web server on the loopback interface, just enough to test downloads and fetches.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

pub enum Reply {
    Body(Vec<u8>),
    /// Announces the whole body, and hangs up half way through it.
    Interrupted(Vec<u8>),
    NotFound,
}

/// Answers each request with `handler(target, body)` until the tests end. Returns the base URL.
pub fn serve(handler: impl Fn(&str, &[u8]) -> Reply + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            // A client that hangs up early fails its own test.
            let _ = answer(&stream, &handler);
        }
    });
    url
}

fn answer(mut stream: &TcpStream, handler: impl Fn(&str, &[u8]) -> Reply) -> std::io::Result<()> {
    let mut reader = BufReader::new(stream);
    let lines = reader.by_ref().lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let length = |line: &String| {
        line.to_lowercase()
            .strip_prefix("content-length: ")?
            .parse()
            .ok()
    };
    let mut request = vec![0; head.iter().find_map(length).unwrap_or(0)];
    reader.read_exact(&mut request)?;
    let target = head.first().and_then(|line| line.split(' ').nth(1));
    let (status, sent, body) = match handler(target.unwrap_or_default(), &request) {
        Reply::Body(body) => ("200 OK", body.len(), body),
        Reply::Interrupted(body) => ("200 OK", body.len() / 2, body),
        Reply::NotFound => ("404 Not Found", 0, Vec::new()),
    };
    let length = body.len();
    write!(
        stream,
        "HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n"
    )?;
    stream.write_all(&body[..sent])
}
