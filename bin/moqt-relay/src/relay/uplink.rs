//! Keeps a session with one upstream, and makes a new one when it ends.

use super::dispatch::{self, Shared, Side};
use super::{links::Link, settings::Settings};
use crate::tls::{Trust, Verifier};
use crate::{address::Address, dial, timeout, transport::Transport, wire::params::Params};
use smol::future::FutureExt;
use std::time::{Duration, Instant};
use std::{io, sync::Arc};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MIN_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(2);
/// One session carries every track, so it may have more data streams open than a client's.
const MIN_STREAMS: u32 = 4096;

pub(super) struct Uplink {
    index: usize,
    address: Address,
    config: quinn::ClientConfig,
}

/// Closes the connection when the relay is dropped, whichever tasks still hold it.
struct Connected(Transport);

impl Drop for Connected {
    fn drop(&mut self) {
        self.0.abandon();
    }
}

impl Uplink {
    pub fn new(index: usize, address: &Address, settings: &Settings) -> io::Result<Self> {
        let usual = if address.is_loopback() { Trust::Anyone } else { Trust::System };
        let verifier = Verifier::trusting(settings.upstream_trust.as_ref().unwrap_or(&usual))?;
        let mut config = verifier.client_config(dial::alpn(address))?;
        let mut transport = settings.transport();
        transport.max_concurrent_uni_streams(settings.max_streams.max(MIN_STREAMS).into());
        // QUIC's own guess would leave a second before it tries a restarting upstream again.
        transport.initial_rtt(Duration::from_millis(100));
        config.transport_config(Arc::new(transport));
        Ok(Self { index, address: address.clone(), config })
    }

    /// Returns when the relay closes, or if the upstream is the relay itself.
    pub async fn run(self, relay: Arc<Shared>) {
        let (mut pause, mut last_failure) = (MIN_PAUSE, String::new());
        while !relay.shutdown.is_over() {
            let connecting = Box::pin(timeout(CONNECT_TIMEOUT, self.connect())).or(async {
                relay.shutdown.finished().await;
                None
            });
            let failure = match connecting.await {
                Some(Ok((endpoint, connected, options))) => {
                    let started = Instant::now();
                    let side = Side::Upstream {
                        index: self.index,
                        address: self.address.clone(),
                        options,
                    };
                    dispatch::serve(relay.clone(), connected.0.clone(), side).await;
                    if relay.links.is_itself(self.index) {
                        return log::warn!(
                            "upstream {} is this relay, and is ignored",
                            self.address
                        );
                    }
                    relay.links.set(self.index, Link::Down);
                    if relay.shutdown.is_over() {
                        return endpoint.wait_idle().await;
                    }
                    // One that turns us away at once, as for a bad token, is not hammered.
                    if started.elapsed() > MAX_PAUSE {
                        (pause, last_failure) = (MIN_PAUSE, String::new());
                    }
                    connected.0.closed().await.to_string()
                }
                Some(Err(error)) => error.to_string(),
                None => "it does not answer".into(),
            };
            if failure != last_failure && !relay.shutdown.is_over() {
                log::warn!("upstream {}: {}; trying again", self.address, failure.escape_debug());
                last_failure = failure;
            }
            timeout(pause, relay.shutdown.finished()).await;
            pause = (pause * 2).min(MAX_PAUSE);
        }
    }

    async fn connect(&self) -> io::Result<(quinn::Endpoint, Connected, Params)> {
        let (socket, host) = (self.address.resolve().await?, self.address.host());
        let (endpoint, connection) = dial::quic(socket, host, self.config.clone()).await?;
        let (transport, options) = dial::transport(connection, &self.address).await?;
        Ok((endpoint, Connected(transport), options))
    }
}
