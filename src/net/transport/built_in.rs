//! A Tor client inside the program, in place of a daemon.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use async_trait::async_trait;
use smol::future::Boxed;
use zeroize::Zeroizing;

use super::{Dialled, Stream, Transport};
use crate::net::{Address, NetError};

/// What the network needs of a Tor client. See [`P2p::use_tor`](crate::net::P2p::use_tor).
#[async_trait]
pub trait TorClient: Send + Sync {
    /// Completes once it is worth dialling.
    async fn until_ready(&self);

    /// Opens a stream on a circuit that no other shares, and leaves it to Tor to resolve `host`.
    async fn dial(&self, host: String, port: u16) -> io::Result<Box<dyn Stream>>;

    /// Forwards the same port of an onion service to `target`. Without a key it makes one.
    fn host(&self, key: Option<&str>, target: SocketAddr) -> io::Result<OnionService>;
}

/// A published onion service.
pub struct OnionService {
    /// Its name, with `.onion`.
    pub host: String,
    /// Its key as Tor's control port writes it, at least if that is new.
    pub key: Option<Zeroizing<String>>,
    /// Completes if the service ends. Dropping this ends it.
    pub running: Boxed<()>,
}

pub struct BuiltIn(pub Arc<dyn TorClient>);

#[async_trait]
impl Transport for BuiltIn {
    async fn until_ready(&self) {
        self.0.until_ready().await;
    }

    async fn dial(&self, address: &Address) -> Result<Dialled, NetError> {
        let endpoint = address.endpoint().ok_or(NetError::Refused("it has no host"))?;
        // An IPv6 address goes without its brackets.
        let host = endpoint.ip().map_or_else(|| endpoint.host.to_string(), |ip| ip.to_string());
        Ok(Dialled { stream: self.0.dial(host, endpoint.port).await?, local: None })
    }
}
