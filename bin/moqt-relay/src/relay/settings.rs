//! How a relay behaves, beyond its [`Limits`](super::Limits).

use crate::{address::Address, tls, token::Key};
use std::time::Duration;

/// What [`Relay::start_with`](super::Relay::start_with) takes. Start from the default.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Settings {
    /// How long after its last packet a peer is given up.
    pub peer_timeout: Duration,
    /// The most requests, and the most data streams, that a session may have open.
    pub max_streams: u32,
    /// The key that tokens must be signed with. Without one, anyone may do anything.
    pub key: Option<Key>,
    /// The relays to ask for tracks.
    pub upstreams: Vec<Address>,
    /// Which certificates they may have. Without it: the system's, or any on loopback.
    pub upstream_trust: Option<tls::Trust>,
    /// How long subscribers are kept once a track has lost every upstream.
    pub upstream_grace: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            peer_timeout: Duration::from_secs(10),
            max_streams: tls::MAX_STREAMS,
            key: None,
            upstreams: Vec::new(),
            upstream_trust: None,
            upstream_grace: Duration::from_secs(30),
        }
    }
}

impl Settings {
    pub(super) fn transport(&self) -> quinn::TransportConfig {
        let mut transport = tls::transport(self.peer_timeout);
        transport.max_concurrent_bidi_streams(self.max_streams.into());
        transport.max_concurrent_uni_streams(self.max_streams.into());
        // Reading an acknowledgement for every second packet is much of the relay's work. Eight
        // packets still fit in the first congestion window.
        let mut acks = quinn::AckFrequencyConfig::default();
        acks.ack_eliciting_threshold(7u32.into()).max_ack_delay(Some(Duration::from_millis(10)));
        transport.ack_frequency_config(Some(acks));
        transport
    }
}
