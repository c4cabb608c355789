//! The listening endpoint: it admits sessions, counts them, and shuts down.

use super::dispatch::{self, Shared};
use super::{limits::Limits, registry::Registry, shutdown::Shutdown};
use crate::wire::CloseCode;
use crate::{timeout, tls::Identity, wait_for};
use event_listener::Event;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{io, net::SocketAddr, time::Duration};

/// The open sessions, those still in their handshake included.
#[derive(Default)]
struct Sessions {
    count: AtomicUsize,
    ended: Event,
}

/// A running relay. Dropping it closes every session.
pub struct Relay {
    endpoint: quinn::Endpoint,
    shared: Arc<Shared>,
    sessions: Arc<Sessions>,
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
            shutdown: Shutdown::default(),
        });
        let sessions = Arc::new(Sessions::default());
        let _tasks = [
            smol::spawn(accept(endpoint.clone(), shared.clone(), sessions.clone())),
            smol::spawn(sweep(shared.clone())),
        ];
        Ok(Self { endpoint, shared, sessions, _tasks })
    }

    /// The address it listens on.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.endpoint.local_addr()
    }

    /// Sends GOAWAY, refuses new sessions and requests, and waits up to `grace` for sessions to
    /// leave (§3.6).
    pub async fn go_away(&self, grace: Duration) {
        self.shared.shutdown.begin(grace);
        let empty = || (self.sessions.count.load(Ordering::SeqCst) == 0).then_some(());
        timeout(grace, wait_for(&self.sessions.ended, empty)).await;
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

async fn accept(endpoint: quinn::Endpoint, shared: Arc<Shared>, sessions: Arc<Sessions>) {
    while let Some(incoming) = endpoint.accept().await {
        let open = sessions.count.load(Ordering::SeqCst);
        if open >= shared.limits.max_sessions || shared.shutdown.has_begun() {
            log::debug!("refusing a session: the relay is full or going away");
            incoming.refuse();
        } else if open >= shared.limits.max_sessions / 2 && !incoming.remote_address_validated() {
            // Validate the address first, so that forged ones can fill only half of the sessions.
            let _ = incoming.retry();
        } else {
            sessions.count.fetch_add(1, Ordering::SeqCst);
            let (shared, sessions) = (shared.clone(), sessions.clone());
            smol::spawn(async move {
                match incoming.await {
                    Ok(connection) => dispatch::serve(shared, connection).await,
                    Err(error) => log::debug!("handshake failed: {error}"),
                }
                sessions.count.fetch_sub(1, Ordering::SeqCst);
                sessions.ended.notify(usize::MAX);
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
