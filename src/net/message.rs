//! What a protocol on top of the network implements.

use std::sync::Arc;

use super::{ChannelPtr, Metering};
use crate::codec::{Decode, DecodeError, Encodable};

/// The payload of one command. Declare it with [`impl_p2p_message`](crate::impl_p2p_message).
pub trait Message: Encodable + Decode + Send + Sync + 'static {
    /// The command's name on the wire.
    const NAME: &'static str;
    /// A longer payload is not read into memory; see [`Payload::Oversized`].
    const MAX_BYTES: usize;
    /// How often one peer may send it before we pause reading from that peer.
    const METERING: Metering;
    /// Whether its command may be shown beside a peer's address; see [`Activity`](super::Activity).
    const IS_MONITORED: bool = true;
}

/// Implements [`Message`] from a type, a command name, a size limit and a [`Metering`].
#[macro_export]
macro_rules! impl_p2p_message {
    ($type:ty, $name:expr, $max_bytes:expr, $metering:expr $(,)?) => {
        impl $crate::net::Message for $type {
            const NAME: &'static str = $name;
            const MAX_BYTES: usize = $max_bytes;
            const METERING: $crate::net::Metering = $metering;
        }
    };
}

/// What arrived under a known command. The handler decides what a bad one costs the peer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Payload<M> {
    /// The message.
    Whole(M),
    /// Bytes that are not an `M`.
    Undecodable(DecodeError),
    /// More than [`Message::MAX_BYTES`]. All but the start was skipped.
    Oversized {
        /// The first 256 bytes.
        prefix: Vec<u8>,
    },
}

/// Something that talks to every peer.
pub trait Protocol: Send + Sync + 'static {
    /// What to list in our `version`.
    fn features(&self) -> Vec<(String, u32)>;

    /// Called after the handshake, before any later frame is dispatched. Never called for our own
    /// seed visits and probes.
    fn init(self: Arc<Self>, channel: &ChannelPtr);

    /// Called once if [`Protocol::init`] was, from the channel's own task.
    fn stopped(&self, channel: &ChannelPtr);
}
