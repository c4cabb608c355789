//! Connections without a proxy.

use std::io;
use std::net::SocketAddr;

use async_trait::async_trait;
use smol::net::TcpStream;
use smol::net::unix::UnixStream;

use super::{Dialled, Transport};
use crate::net::address::{Endpoint, is_public_ip};
use crate::net::{Address, NetError};

pub struct Tcp {
    /// Without it, a peer could aim us at our own network through a name of its choosing.
    pub allow_private: bool,
}

pub struct Unix;

/// The only place where the network code uses the DNS.
pub async fn resolve(endpoint: &Endpoint) -> io::Result<Vec<SocketAddr>> {
    match endpoint.ip() {
        Some(ip) => Ok(vec![(ip, endpoint.port).into()]),
        None => smol::net::resolve((endpoint.host.to_string(), endpoint.port)).await,
    }
}

pub async fn connect(sockets: &[SocketAddr]) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(sockets).await?;
    tune(&stream)?;
    Ok(stream)
}

pub fn tune(stream: &TcpStream) -> io::Result<()> {
    // The kernel would take megabytes for a peer that does not read, beyond any budget of ours.
    // This limits only what has not been sent yet, so a long, fast link stays full.
    #[cfg(any(target_os = "linux", target_os = "android"))]
    let _ = socket2::SockRef::from(stream).set_tcp_notsent_lowat(128 << 10);
    stream.set_nodelay(true)
}

#[async_trait]
impl Transport for Tcp {
    async fn dial(&self, address: &Address) -> Result<Dialled, NetError> {
        let endpoint = address.endpoint().ok_or(NetError::Refused("it has no host"))?;
        let mut sockets = resolve(endpoint).await?;
        sockets.retain(|socket| self.allow_private || is_public_ip(socket.ip()));
        if sockets.is_empty() {
            return Err(NetError::Refused("it has no public IP address, and net.localnet is off"));
        }
        let stream = connect(&sockets).await?;
        Ok(Dialled { local: stream.local_addr().ok(), stream: Box::new(stream) })
    }
}

#[async_trait]
impl Transport for Unix {
    async fn dial(&self, address: &Address) -> Result<Dialled, NetError> {
        let path = address.path().ok_or(NetError::Refused("it has no path"))?;
        Ok(Dialled { stream: Box::new(UnixStream::connect(path).await?), local: None })
    }
}
