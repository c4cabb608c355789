//! Prometheus metrics, over just enough HTTP for a scraper.
//!
//! They have no password and are kept elsewhere for long. So none names a peer or a conversation, and
//! none moves when the user writes: there is no count of messages, events, bytes or spare connections.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use std::io;
use std::sync::Arc;
use std::time::Duration;

use darkirc_core::net::{Address, P2pPtr, Session, timeout};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;
use smol::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use smol::net::{TcpListener, TcpStream};
use smol::{Task, Timer};

use crate::health::{Health, Obstacle, VERSION};

/// One more ends the oldest, so that idle connections cannot keep a scraper out.
const MAX_CLIENTS: usize = 8;
const MAX_REQUEST_BYTES: u64 = 8 << 10;
const PATIENCE: Duration = Duration::from_secs(10);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(crate) async fn listen(address: Option<&Address>) -> Result<Option<TcpListener>, String> {
    let Some(address) = address.and_then(Address::host_and_port) else { return Ok(None) };
    let listener = TcpListener::bind(&address).await;
    listener.map(Some).map_err(|error| format!("can't listen on {address}: {error}"))
}

/// Answers scrapers until it is dropped.
pub(crate) async fn serve(listener: TcpListener, health: Arc<Health>, p2p: P2pPtr) {
    let mut clients = Vec::<Task<_>>::new();
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            Timer::after(Duration::from_secs(1)).await;
            continue;
        };
        clients.retain(|client| !client.is_finished());
        if clients.len() >= MAX_CLIENTS {
            drop(clients.remove(0));
        }
        clients.push(smol::spawn(timeout(PATIENCE, answer(socket, health.clone(), p2p.clone()))));
        smol::future::yield_now().await;
    }
}

async fn answer(mut socket: TcpStream, health: Arc<Health>, p2p: P2pPtr) -> io::Result<()> {
    let mut reader = BufReader::new(socket.clone().take(MAX_REQUEST_BYTES));
    let (mut request, mut header) = (String::new(), Vec::new());
    reader.read_line(&mut request).await?;
    // To close with headers unread would reset the connection.
    while reader.read_until(b'\n', &mut header).await? > 0 && !header.trim_ascii().is_empty() {
        header.clear();
    }
    let (status, kind, body) = match request.split([' ', '?']).take(2).collect::<Vec<_>>()[..] {
        ["GET", "/metrics"] => {
            let mut body = String::new();
            encode(&mut body, &measure(&health, &p2p)).map_err(io::Error::other)?;
            ("200 OK", OPEN_METRICS, body)
        }
        _ => ("404 Not Found", "text/plain", "Only GET /metrics is served here.\n".to_owned()),
    };
    let length = body.len();
    let head = format!("Content-Type: {kind}\r\nContent-Length: {length}\r\nConnection: close");
    socket.write_all(format!("HTTP/1.1 {status}\r\n{head}\r\n\r\n{body}").as_bytes()).await
}

fn measure(health: &Health, p2p: &P2pPtr) -> Registry {
    let (mut registry, status) = (Registry::with_prefix("darkirc"), health.graph.status());
    let labels = [("version", VERSION), ("route", health.route.name())];
    registry.register("node", "The release, and how it reaches peers", Info::new(labels));

    let can_deliver = health.obstacles().iter().all(|obstacle| *obstacle == Obstacle::NoSpare);
    let has_shortage = health.graph.with_engine(|engine| engine.shortage().is_some());
    let gauges: [(_, _, i64); 9] = [
        ("start_time_seconds", "When the node started", signed(health.started.wall_ms / 1000)),
        ("can_deliver", "Whether a message could be delivered now", can_deliver.into()),
        ("peers", "How many nodes are connected", signed(status.peers)),
        ("synced", "Whether the first sync is done", status.synced.into()),
        (
            "clock_skew_seconds",
            "How far the clock is ahead of the peers'",
            status.clock_skew_ms / 1000,
        ),
        (
            "network_trouble",
            "Whether Tor or a setting keeps peers away",
            p2p.trouble().is_some().into(),
        ),
        ("shortage", "Whether events are left out for want of room", has_shortage.into()),
        (
            "datastore_writable",
            "Whether the disk takes writes",
            health.store_failure().is_none().into(),
        ),
        (
            "datastore_damaged",
            "Whether this run found damage",
            health.store.damage().is_some().into(),
        ),
    ];
    for (name, help, value) in gauges {
        registry.register(name, help, ConstGauge::new(value));
    }

    let (connections, channels) = (Family::<_, Gauge>::default(), p2p.info().channels);
    for session in [Session::Inbound, Session::Outbound, Session::Manual] {
        let count = channels.iter().filter(|channel| channel.session == session).count();
        connections.get_or_create(&[("session", session.name())]).set(signed(count));
    }
    registry.register("connections", "The connections to peers, by why they exist", connections);
    registry
}

fn signed(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
