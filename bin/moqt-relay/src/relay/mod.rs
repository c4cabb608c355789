//! The relay.
//!
//! Each session, request and stream is a task. They meet at three kinds of lock, always taken in
//! this order and never held across an await: the registry, a track, a subscriber's queues.

mod cache;
mod discovery;
mod fetch;
mod fetch_upstream;
mod ingest;
mod lane;
mod outlet;
mod peer;
mod publish;
mod registry;
mod subscribe;
mod track;
mod writers;

use crate::wire::CloseCode;
use crate::{timeout, tls::Identity, wait_for};
use event_listener::Event;
use registry::Registry;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::{io, net::SocketAddr, time::Duration};

/// How long a peer may take over SETUP, or over its answer to a request of the relay's.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// What the relay will hold. Sizes are in bytes.
#[derive(Debug, Clone, clap::Args)]
pub struct Limits {
    /// Most sessions at once
    #[arg(long, value_name = "N", default_value_t = Self::DEFAULT.max_sessions)]
    pub max_sessions: usize,
    /// Most tracks at once, and most published namespaces
    #[arg(long, value_name = "N", default_value_t = Self::DEFAULT.max_tracks)]
    pub max_tracks: usize,
    /// Largest Object payload on a stream
    #[arg(long, value_name = "BYTES", default_value_t = Self::DEFAULT.max_object_size)]
    pub max_object_size: usize,
    /// Most that may wait for one session before it loses its oldest streams
    #[arg(long, value_name = "BYTES", default_value_t = Self::DEFAULT.max_backlog)]
    pub max_backlog: usize,
    /// Size of the cache of all tracks together
    #[arg(long, value_name = "BYTES", default_value_t = Self::DEFAULT.cache_size)]
    pub cache_size: usize,
    /// Most that one track may have in the cache
    #[arg(long, value_name = "BYTES", default_value_t = Self::DEFAULT.track_cache_size)]
    pub track_cache_size: usize,
    /// Longest that a fetcher may take over one Object, or over granting a stream
    #[arg(long, value_name = "SECONDS", default_value_t = Self::DEFAULT.max_fetch_stall)]
    pub max_fetch_stall: u64,
}

impl Limits {
    /// The limits that the command line starts from.
    pub const DEFAULT: Self = Self {
        max_sessions: 1024,
        max_tracks: 4096,
        max_object_size: 4 << 20,
        max_backlog: 16 << 20,
        cache_size: 256 << 20,
        track_cache_size: 8 << 20,
        max_fetch_stall: 30,
    };
}

/// What all sessions share.
struct Shared {
    limits: Limits,
    registry: Registry,
    sessions: AtomicUsize,
    /// The time that sessions are given to leave, once the relay is shutting down.
    grace: OnceLock<Duration>,
    session_ended: Event,
    going_away: Event,
}

/// A number that no other session, track or request in this process has.
fn unique_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// A running relay. Dropping it closes every session.
pub struct Relay {
    endpoint: quinn::Endpoint,
    shared: Arc<Shared>,
    _tasks: [smol::Task<()>; 2],
}

impl Relay {
    /// Listens on `address` and serves on smol's global executor.
    pub fn start(address: SocketAddr, identity: Identity, limits: Limits) -> io::Result<Self> {
        if limits.max_backlog / 2 < limits.max_object_size {
            return Err(io::Error::other("--max-backlog must be at least twice --max-object-size"));
        }
        let endpoint = quinn::Endpoint::server(identity.server_config()?, address)
            .map_err(|error| io::Error::other(format!("cannot listen on {address}: {error}")))?;
        let shared = Arc::new(Shared {
            registry: Registry::new(&limits),
            limits,
            sessions: AtomicUsize::new(0),
            grace: OnceLock::new(),
            session_ended: Event::new(),
            going_away: Event::new(),
        });
        let _tasks = [
            smol::spawn(accept(endpoint.clone(), shared.clone())),
            smol::spawn(sweep(shared.clone())),
        ];
        Ok(Self { endpoint, shared, _tasks })
    }

    /// The address it listens on.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.endpoint.local_addr()
    }

    /// Sends GOAWAY, refuses new sessions and requests, and waits up to `grace` for sessions to
    /// leave (§3.6).
    pub async fn go_away(&self, grace: Duration) {
        let shared = &self.shared;
        shared.grace.get_or_init(|| grace);
        shared.going_away.notify(usize::MAX);
        let empty = || (shared.sessions.load(Ordering::SeqCst) == 0).then_some(());
        timeout(grace, wait_for(&shared.session_ended, empty)).await;
    }

    /// Closes the remaining sessions with GOAWAY_TIMEOUT.
    pub async fn close(self) {
        self.endpoint
            .close((CloseCode::GoawayTimeout as u32).into(), b"the relay is shutting down");
        timeout(Duration::from_secs(1), self.endpoint.wait_idle()).await;
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.endpoint.close((CloseCode::NoError as u32).into(), b"");
    }
}

async fn accept(endpoint: quinn::Endpoint, shared: Arc<Shared>) {
    while let Some(incoming) = endpoint.accept().await {
        let sessions = shared.sessions.load(Ordering::SeqCst);
        if sessions >= shared.limits.max_sessions || shared.grace.get().is_some() {
            log::debug!("refusing a session: the relay is full or going away");
            incoming.refuse();
        } else if sessions >= shared.limits.max_sessions / 2 && !incoming.remote_address_validated()
        {
            // Handshakes from forged addresses can then take only half of the places.
            let _ = incoming.retry();
        } else {
            shared.sessions.fetch_add(1, Ordering::SeqCst);
            let shared = shared.clone();
            smol::spawn(async move {
                match incoming.await {
                    Ok(connection) => peer::serve(shared.clone(), connection).await,
                    Err(error) => log::debug!("handshake failed: {error}"),
                }
                shared.sessions.fetch_sub(1, Ordering::SeqCst);
                shared.session_ended.notify(usize::MAX);
            })
            .detach();
        }
    }
}

async fn sweep(shared: Arc<Shared>) {
    loop {
        smol::Timer::after(Duration::from_secs(5)).await;
        shared.registry.sweep();
    }
}
