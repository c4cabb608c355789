//! Connections of RPC clients.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use darkirc_core::net::timeout;
use serde_json::Value;
use smol::future::{FutureExt, pending, yield_now};
use smol::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use smol::net::{TcpListener, TcpStream};
use smol::{Task, Timer};

use super::methods::{Caller, Extras, Methods};
use super::request::{RpcError, reply};
use super::session::Session;
use super::socket::OwnerSocket;
use crate::irc::TLS_HANDSHAKE;

/// The port and the owner's socket each have their own.
struct Limits {
    clients: usize,
    line_bytes: usize,
    /// How long a client that has not subscribed may be silent, and any client may take over a reply.
    patience: Option<Duration>,
}

impl Limits {
    fn of(caller: Caller) -> Self {
        match caller {
            Caller::Anyone => {
                Self { clients: 16, line_bytes: 16 << 10, patience: Some(Duration::from_secs(120)) }
            }
            // A line has room for the longest text with every character escaped.
            Caller::Owner => Self { clients: 64, line_bytes: 128 << 10, patience: None },
        }
    }

    async fn in_time<T>(&self, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        match self.patience {
            Some(patience) => timeout(patience, work).await.ok_or(io::ErrorKind::TimedOut)?,
            None => work.await,
        }
    }
}

trait Stream: AsyncRead + AsyncWrite + Clone + Unpin + Send + 'static {}
impl<S: AsyncRead + AsyncWrite + Clone + Unpin + Send + 'static> Stream for S {}

/// Answers the clients of `listener` until it is dropped.
pub async fn serve(listener: TcpListener, methods: Methods) {
    accept_all(|| accept_on_port(&listener), Caller::Anyone, Arc::new(methods), None).await;
}

/// The same for a whole node, which also serves its owner.
pub(crate) async fn serve_node(
    listener: TcpListener,
    socket: Option<OwnerSocket>,
    methods: Methods,
    extras: Extras,
) {
    let (methods, extras) = (Arc::new(methods), Some(Arc::new(extras)));
    let accept_owner = || async {
        match &socket {
            Some(socket) => Ok(socket.listener.accept().await?.0),
            None => pending().await,
        }
    };
    let owner = accept_all(accept_owner, Caller::Owner, methods.clone(), extras.clone());
    owner.or(accept_all(|| accept_on_port(&listener), Caller::Anyone, methods, extras)).await;
}

async fn accept_on_port(listener: &TcpListener) -> io::Result<TcpStream> {
    let (socket, _) = listener.accept().await?;
    let _ = socket.set_nodelay(true);
    Ok(socket)
}

async fn accept_all<S: Stream, F: Future<Output = io::Result<S>>>(
    accept: impl Fn() -> F,
    caller: Caller,
    methods: Arc<Methods>,
    extras: Option<Arc<Extras>>,
) {
    let (limits, mut clients) = (Limits::of(caller), Vec::<Task<_>>::new());
    loop {
        let Ok(mut socket) = accept().await else {
            Timer::after(Duration::from_secs(1)).await;
            continue;
        };
        clients.retain(|client| !client.is_finished());
        if clients.len() < limits.clients {
            let session = Session::new(methods.clone(), extras.clone(), caller);
            clients.push(smol::spawn(converse(socket, session, Limits::of(caller))));
        } else {
            let code = if caller == Caller::Owner { RpcError::BUSY } else { RpcError::INTERNAL };
            let _ = write(&mut socket, &limits, refusal(code, "too many connections")).await;
        }
        yield_now().await;
    }
}

enum Input {
    /// How many bytes of a request were read.
    Line(usize),
    /// Notifications, or none once a feed has ended.
    News(Option<String>),
}

async fn converse(mut socket: impl Stream, mut session: Session, limits: Limits) -> io::Result<()> {
    let (mut reader, mut line) = (BufReader::with_capacity(1024, socket.clone()), Vec::new());
    if let Some(mistake) = wrong_client(limits.in_time(reader.fill_buf()).await?) {
        return write(&mut socket, &limits, format!("ERROR :{mistake}\r\n")).await;
    }
    loop {
        let mut limited = (&mut reader).take(limits.line_bytes.saturating_sub(line.len()) as u64);
        // A read that loses the race leaves its bytes in `line`, and the next one goes on.
        let request = async { limited.read_until(b'\n', &mut line).await.map(Input::Line) };
        let input = match session.is_subscribed() {
            true => request.or(async { Ok(Input::News(session.news().await)) }).await?,
            false => limits.in_time(request).await?,
        };
        let read = match input {
            Input::Line(read) => read,
            Input::News(None) => return Ok(()),
            Input::News(Some(lines)) => {
                write(&mut socket, &limits, lines).await?;
                continue;
            }
        };
        if line.len() >= limits.line_bytes && !line.ends_with(b"\n") {
            let why = format!("a line is at most {} KiB", limits.line_bytes / 1024);
            return write(&mut socket, &limits, refusal(RpcError::INVALID_REQUEST, &why)).await;
        }
        // Any web page can make a browser send this, with a request of its own as the body.
        if line.trim_ascii_end().ends_with(b" HTTP/1.1") {
            let answer = refusal(RpcError::PARSE, "expected JSON, not HTTP");
            return write(&mut socket, &limits, answer).await;
        }
        if !line.trim_ascii().is_empty() {
            let answer = session.answer(&line).await;
            write(&mut socket, &limits, answer.unwrap_or_default()).await?;
        }
        if read == 0 {
            return Ok(());
        }
        line.clear();
        yield_now().await;
    }
}

/// What to tell a client whose first bytes show that it is on the wrong port.
fn wrong_client(first: &[u8]) -> Option<&'static str> {
    if first.first() == Some(&TLS_HANDSHAKE) {
        Some("This is the RPC port, which has no TLS. An IRC client belongs on irc_listen")
    } else if ["CAP ", "NICK ", "PASS ", "USER "].iter().any(|it| first.starts_with(it.as_bytes()))
    {
        Some("This is the RPC port. An IRC client belongs on irc_listen")
    } else {
        None
    }
}

fn refusal(code: i32, why: &str) -> String {
    reply(&Value::Null, Err(RpcError::new(code, why)))
}

async fn write(socket: &mut impl Stream, limits: &Limits, line: String) -> io::Result<()> {
    limits.in_time(socket.write_all(line.as_bytes())).await
}
