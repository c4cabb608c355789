//! The peer-to-peer network: frames, handshake, transports, host lists and sessions.
//!
//! [`P2p`] makes and accepts connections. Each becomes a [`Channel`] once its handshake is done,
//! and every registered [`Protocol`] then attaches handlers for the [`Message`]s it knows.

mod address;
mod backoff;
mod bans;
mod buffers;
mod channel;
mod connection;
mod control;
mod error;
mod establish;
pub mod frame;
mod handshake;
mod hosts;
mod identity;
mod magic;
mod message;
mod metering;
mod monitor;
mod p2p;
mod reading;
mod send_queue;
mod session;
mod settings;
mod state;
#[cfg(test)]
mod tests;
mod transport;
mod trouble;
mod turns;
pub mod wire;

use std::time::Duration;

pub use address::{Address, AddressError, Network, Scheme};
pub use channel::{Channel, ChannelId, ChannelPtr, PeerInfo, Session};
pub use error::NetError;
pub use frame::Frame;
pub use identity::{Identity, PeerName};
pub use message::{Message, Payload, Protocol};
pub(crate) use metering::Meter;
pub use metering::Metering;
pub use monitor::{Activity, DiscoveryStep, Traffic};
pub use p2p::{ChannelInfo, NetInfo, P2p, P2pPtr};
pub(crate) use session::spare::SpareDialler;
pub use settings::{BanPolicy, BlacklistEntry, PUBLIC_MAGIC, Profile, Settings, Timeouts};
pub use transport::{OnionService, Stream, TorClient};

pub use crate::impl_p2p_message;

/// What `future` returns, or `None` if it takes longer than `limit`.
pub async fn timeout<T>(limit: Duration, future: impl Future<Output = T>) -> Option<T> {
    let expiry = async {
        smol::Timer::after(limit).await;
        None
    };
    smol::future::or(async { Some(future.await) }, expiry).await
}
