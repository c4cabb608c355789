//! The listening endpoint: it admits sessions, counts them, and shuts down.

use super::dispatch::{self, Shared, Side};
use super::limits::{ANSWER_TIMEOUT, Limits};
use super::{links::Links, route::Route, uplink::Uplink};
use super::{metrics::Metrics, registry::Registry, settings::Settings, shutdown::Shutdown};
use crate::wire::CloseCode;
use crate::{timeout, tls::Identity, transport::Transport, wait_for};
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
    transport: Arc<quinn::TransportConfig>,
    shared: Arc<Shared>,
    sessions: Arc<Sessions>,
    uplinks: Vec<smol::Task<()>>,
    _tasks: [smol::Task<()>; 2],
}

impl Relay {
    /// Listens on `address` and serves on smol's global executor.
    pub fn start(address: SocketAddr, identity: Identity, limits: Limits) -> io::Result<Self> {
        Self::start_with(address, identity, limits, Settings::default())
    }

    /// As [`Self::start`], with other settings than the default ones.
    pub fn start_with(
        address: SocketAddr,
        identity: Identity,
        limits: Limits,
        settings: Settings,
    ) -> io::Result<Self> {
        if limits.max_backlog / 2 < limits.max_object_size {
            return Err(io::Error::other("--max-backlog must be at least twice --max-object-size"));
        }
        let uplinks = settings.upstreams.iter().enumerate();
        let uplinks = uplinks.map(|(index, address)| Uplink::new(index, address, &settings));
        let uplinks = uplinks.collect::<io::Result<Vec<_>>>()?;
        let (links, own_route) = (Arc::new(Links::new(uplinks.len())), Route::new()?);
        let transport = Arc::new(settings.transport());
        let endpoint = quinn::Endpoint::server(identity.server_config(transport.clone())?, address)
            .map_err(|error| io::Error::other(format!("cannot listen on {address}: {error}")))?;
        let metrics = Arc::new(Metrics::default());
        let shared = Arc::new(Shared {
            registry: Registry::new(&limits, metrics.clone(), links.clone()),
            links,
            own_route,
            metrics,
            limits,
            key: settings.key.clone().map(Arc::new),
            shutdown: Shutdown::default(),
        });
        let sessions = Arc::new(Sessions::default());
        let _tasks = [
            smol::spawn(accept(
                endpoint.clone(),
                shared.clone(),
                sessions.clone(),
                settings.peer_timeout.min(ANSWER_TIMEOUT),
            )),
            smol::spawn(sweep(shared.clone(), settings.upstream_grace)),
        ];
        let uplinks = uplinks.into_iter().map(|up| smol::spawn(up.run(shared.clone()))).collect();
        Ok(Self { endpoint, transport, shared, sessions, uplinks, _tasks })
    }

    /// The address it listens on.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.endpoint.local_addr()
    }

    /// Shows new sessions this certificate. Open ones go on, and after an error so does the old one.
    pub fn set_identity(&self, identity: Identity) -> io::Result<()> {
        self.endpoint.set_server_config(Some(identity.server_config(self.transport.clone())?));
        Ok(())
    }

    /// Its counts, in the OpenMetrics text format.
    pub fn metrics(&self) -> String {
        self.shared.registry.measure();
        self.shared.metrics.sessions.set(self.sessions.count.load(Ordering::SeqCst) as i64);
        self.shared.metrics.upstreams.set(self.shared.links.peers().len() as i64);
        self.shared.metrics.encode()
    }

    /// Whether [`Self::go_away`] has been called.
    pub fn is_going_away(&self) -> bool {
        self.shared.shutdown.has_begun()
    }

    /// Sends GOAWAY, refuses new sessions and requests, and waits up to `grace` for sessions to
    /// leave (§3.6).
    pub async fn go_away(&self, grace: Duration) {
        self.shared.shutdown.begin(grace);
        timeout(grace, self.empty()).await;
    }

    async fn empty(&self) {
        let empty = || (self.sessions.count.load(Ordering::SeqCst) == 0).then_some(());
        wait_for(&self.sessions.ended, empty).await;
    }

    /// Closes the remaining sessions with GOAWAY_TIMEOUT.
    pub async fn close(mut self) {
        // Each closes itself first, since on WebTransport the code is not the connection's.
        self.shared.shutdown.finish().await;
        timeout(Duration::from_millis(500), self.empty()).await;
        self.endpoint
            .close((CloseCode::GoawayTimeout as u32).into(), b"the relay is shutting down");
        let heard = async {
            self.endpoint.wait_idle().await;
            for uplink in self.uplinks.drain(..) {
                uplink.await;
            }
        };
        timeout(Duration::from_secs(1), heard).await;
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.endpoint.close((CloseCode::NoError as u32).into(), b"");
    }
}

async fn accept(
    endpoint: quinn::Endpoint,
    shared: Arc<Shared>,
    sessions: Arc<Sessions>,
    handshake_time: Duration,
) {
    while let Some(incoming) = endpoint.accept().await {
        let open = sessions.count.load(Ordering::SeqCst);
        if open >= shared.limits.max_sessions || shared.shutdown.has_begun() {
            log::debug!("refusing a session: the relay is full or going away");
            shared.metrics.refused_sessions.inc();
            incoming.refuse();
        } else if open >= shared.limits.max_sessions / 2 && !incoming.remote_address_validated() {
            // Validate the address first, so that forged ones can fill only half of the sessions.
            let _ = incoming.retry();
        } else {
            sessions.count.fetch_add(1, Ordering::SeqCst);
            let (shared, sessions) = (shared.clone(), sessions.clone());
            smol::spawn(async move {
                // Boxed, so that the session does not keep the handshake's memory.
                let outcome = Box::pin(timeout(handshake_time, handshake(incoming))).await;
                match outcome {
                    Some(Ok((transport, query))) => {
                        dispatch::serve(shared, transport, Side::Client { query }).await
                    }
                    Some(Err(error)) => log::debug!("handshake failed: {error}"),
                    None => log::debug!("handshake failed: it took too long"),
                }
                sessions.count.fetch_sub(1, Ordering::SeqCst);
                sessions.ended.notify(usize::MAX);
            })
            .detach();
        }
    }
}

/// Dropping it closes the connection.
async fn handshake(incoming: quinn::Incoming) -> crate::wire::Result<(Transport, Option<String>)> {
    Transport::accept(incoming.await?).await
}

async fn sweep(shared: Arc<Shared>, upstream_grace: Duration) {
    loop {
        smol::Timer::after(Duration::from_secs(1)).await;
        shared.registry.sweep(upstream_grace);
    }
}
