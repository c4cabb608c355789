//! Connections of RPC clients.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use darkirc_core::net::timeout;
use darkirc_core::publisher::Subscription;
use serde_json::Value;
use smol::future::{FutureExt, pending, yield_now};
use smol::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use smol::net::{TcpListener, TcpStream};
use smol::{Task, Timer};

use super::methods::{Methods, SUBSCRIBE};
use super::monitor::{Feeds, MONITOR_METHODS};
use super::request::{Request, RpcError, notification, reply};
use crate::delivery::FullReport;
use crate::irc::TLS_HANDSHAKE;

const MAX_CLIENTS: usize = 16;
const MAX_LINE_BYTES: usize = 16 << 10;

/// How long a client that has not subscribed may be silent, and any client may take over a reply.
const PATIENCE: Duration = Duration::from_secs(120);

/// Answers the clients of `listener` until it is dropped.
pub async fn serve(listener: TcpListener, methods: Methods) {
    let (methods, mut clients) = (Arc::new(methods), Vec::<Task<_>>::new());
    loop {
        let Ok((mut socket, _)) = listener.accept().await else {
            Timer::after(Duration::from_secs(1)).await;
            continue;
        };
        clients.retain(|client| !client.is_finished());
        if clients.len() < MAX_CLIENTS {
            clients.push(smol::spawn(converse(socket, methods.clone())));
        } else {
            let _ = refuse(&mut socket, RpcError::INTERNAL, "too many connections").await;
        }
        yield_now().await;
    }
}

enum Input {
    Line(io::Result<usize>),
    Report(Option<FullReport>),
    /// A line from a monitor's feed.
    Event(String),
}

async fn converse(mut socket: TcpStream, methods: Arc<Methods>) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let (mut reader, mut line) = (BufReader::with_capacity(1024, socket.clone()), Vec::new());
    if let Some(mistake) = wrong_client(&mut reader).await? {
        return write(&mut socket, format!("ERROR :{mistake}\r\n")).await;
    }
    let mut reports = None::<Subscription<FullReport>>;
    let mut feeds = Feeds::default();
    loop {
        let mut limited = (&mut reader).take(MAX_LINE_BYTES.saturating_sub(line.len()) as u64);
        // A read that loses the race leaves its bytes in `line`, and the next one goes on.
        let request = async { Input::Line(limited.read_until(b'\n', &mut line).await) };
        let other = async {
            match &reports {
                Some(reports) => Input::Report(reports.receive().await),
                None if feeds.is_subscribed() => pending().await,
                None => timeout(PATIENCE, pending()).await.unwrap_or(Input::Report(None)),
            }
        };
        let event = async { Input::Event(feeds.next().await) };
        let read = match request.or(other).or(event).await {
            Input::Line(read) => read?,
            Input::Event(line) => {
                write(&mut socket, line).await?;
                continue;
            }
            Input::Report(None) => return Ok(()),
            Input::Report(Some(report)) => {
                if reports.as_ref().is_some_and(Subscription::take_missed) {
                    write(&mut socket, notification("delivery.missed", [(); 0])).await?;
                }
                write(&mut socket, notification("delivery.update", [report])).await?;
                continue;
            }
        };
        if line.len() >= MAX_LINE_BYTES && !line.ends_with(b"\n") {
            return refuse(&mut socket, RpcError::INVALID_REQUEST, "a line is at most 16 KiB")
                .await;
        }
        // Any web page can make a browser send this, with a request of its own as the body.
        if line.trim_ascii_end().ends_with(b" HTTP/1.1") {
            return refuse(&mut socket, RpcError::PARSE, "expected JSON, not HTTP").await;
        }
        if !line.trim_ascii().is_empty() {
            let answer = answer(&line, &methods, &mut reports, &mut feeds).await;
            write(&mut socket, answer.unwrap_or_default()).await?;
        }
        if read == 0 {
            return Ok(());
        }
        line.clear();
        yield_now().await;
    }
}

/// What to tell a client whose first bytes show that it is on the wrong port.
async fn wrong_client(reader: &mut BufReader<TcpStream>) -> io::Result<Option<&'static str>> {
    let first = timeout(PATIENCE, reader.fill_buf()).await.ok_or(io::ErrorKind::TimedOut)??;
    if first.first() == Some(&TLS_HANDSHAKE) {
        Ok(Some("This is the RPC port, which has no TLS. An IRC client belongs on irc_listen"))
    } else if ["CAP ", "NICK ", "PASS ", "USER "].iter().any(|it| first.starts_with(it.as_bytes()))
    {
        Ok(Some("This is the RPC port. An IRC client belongs on irc_listen"))
    } else {
        Ok(None)
    }
}

async fn answer(
    line: &[u8],
    methods: &Arc<Methods>,
    reports: &mut Option<Subscription<FullReport>>,
    feeds: &mut Feeds,
) -> Option<String> {
    let (mut request, params) = match Request::parse_with_params(line) {
        Ok(parsed) => parsed,
        Err(error) => return Some(reply(&Value::Null, Err(error))),
    };
    if MONITOR_METHODS.contains(&request.method.as_str()) {
        let outcome = feeds.call(methods, &request, &params).transpose()?;
        return Some(reply(&request.id?, outcome));
    }
    let (id, subscribes, shared) =
        (request.id.take()?, request.method == SUBSCRIBE, methods.clone());
    let outcome = smol::unblock(move || shared.call(&request)).await;
    if subscribes && outcome.is_ok() {
        reports.get_or_insert_with(|| methods.delivery.subscribe_in_full());
    }
    Some(reply(&id, outcome))
}

async fn refuse(socket: &mut TcpStream, code: i32, why: &str) -> io::Result<()> {
    write(socket, reply(&Value::Null, Err(RpcError::new(code, why)))).await
}

async fn write(socket: &mut TcpStream, line: String) -> io::Result<()> {
    timeout(PATIENCE, socket.write_all(line.as_bytes())).await.ok_or(io::ErrorKind::TimedOut)?
}
