//! The HTTP listener for `GET /metrics` and `GET /health`.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use crate::{relay::Relay, timeout};
use smol::io::{AsyncReadExt, AsyncWriteExt};
use smol::net::{TcpListener, TcpStream};
use smol::{Executor, Timer};
use std::{collections::VecDeque, convert::Infallible, io, time::Duration};

/// One more, and the oldest is closed, so that idle connections cannot fail the health check.
const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST: usize = 16 * 1024;
const DEADLINE: Duration = Duration::from_secs(5);

const TEXT: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Answers one request on each connection, until it is dropped.
pub async fn serve(listener: TcpListener, relay: &Relay) -> Infallible {
    let executor = Executor::new();
    let accept = async {
        let mut open = VecDeque::<smol::Task<_>>::new();
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                // Most likely there is no file descriptor left.
                Timer::after(Duration::from_millis(100)).await;
                continue;
            };
            open.retain(|task| !task.is_finished());
            if open.len() >= MAX_CONNECTIONS {
                open.pop_front();
            }
            open.push_back(executor.spawn(timeout(DEADLINE, answer(stream, relay))));
            smol::future::yield_now().await;
        }
    };
    executor.run(accept).await
}

async fn answer(mut stream: TcpStream, relay: &Relay) -> io::Result<()> {
    let request = read_request(&mut stream).await?;
    let request = request.as_ref().map(|(method, path)| (method.as_str(), path.as_str()));
    let (status, kind, body) = match request {
        Some(("GET" | "HEAD", "/metrics")) => ("200 OK", OPEN_METRICS, relay.metrics()),
        Some(("GET" | "HEAD", "/health")) if relay.is_going_away() => {
            ("503 Service Unavailable", TEXT, "shutting down\n".into())
        }
        Some(("GET" | "HEAD", "/health")) => ("200 OK", TEXT, "ok\n".into()),
        Some(("GET" | "HEAD", _)) => ("404 Not Found", TEXT, "try /metrics or /health\n".into()),
        Some(_) => ("405 Method Not Allowed", TEXT, "only GET and HEAD are served\n".into()),
        None => ("400 Bad Request", TEXT, "the request is not HTTP/1, or is too long\n".into()),
    };
    let length = body.len();
    let body = if matches!(request, Some(("HEAD", _))) { "" } else { &body };
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {length}\r\n\
         Allow: GET, HEAD\r\nConnection: close\r\n\r\n{body}"
    );
    stream.write_all(response.as_bytes()).await
}

/// The method, and the path without its query. `None` if the request is unreadable.
async fn read_request(stream: &mut TcpStream) -> io::Result<Option<(String, String)>> {
    let (mut received, mut chunk) = (Vec::new(), [0; 1024]);
    while received.len() < MAX_REQUEST {
        let length = stream.read(&mut chunk).await?;
        received.extend(chunk.iter().take(length));
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&received) {
            Ok(httparse::Status::Complete(_)) => {
                let path = request.path.and_then(|target| target.split('?').next());
                return Ok(request
                    .method
                    .zip(path)
                    .map(|(method, path)| (method.into(), path.into())));
            }
            Ok(httparse::Status::Partial) if length > 0 => {}
            _ => break,
        }
    }
    Ok(None)
}
