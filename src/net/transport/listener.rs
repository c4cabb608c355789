//! Sockets that peers connect to.

use std::net::SocketAddr;
use std::os::unix::fs::FileTypeExt;
use std::{fs, io};

use smol::net::TcpListener;
use smol::net::unix::{UnixListener, UnixStream};
use socket2::{Domain, Type};

use super::{BoxStream, direct};
use crate::net::{Address, Network, Scheme};

/// As the standard library has it.
const BACKLOG: i32 = 128;

enum Socket {
    Tcp(TcpListener),
    Unix(UnixListener),
}

pub struct Listener {
    socket: Socket,
    address: Address,
}

impl Listener {
    /// Listens on `address`, which is one of `all` that the node listens on.
    pub async fn bind(address: &Address, all: &[Address]) -> io::Result<Self> {
        if let Some(endpoint) = address.endpoint() {
            let socket = match address.socket_addr() {
                Some(local @ SocketAddr::V6(_)) if shares_port(address, all) => {
                    bind_ipv6_only(local)?
                }
                _ => TcpListener::bind(&direct::resolve(endpoint).await?[..]).await?,
            };
            let address = Address::new(address.scheme(), socket.local_addr()?.into());
            return Ok(Self { socket: Socket::Tcp(socket), address });
        }
        let path = address.path().ok_or(io::ErrorKind::InvalidInput)?;
        let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
        if is_socket && UnixStream::connect(path).await.is_err() {
            // Left behind by a node that is gone.
            fs::remove_file(path)?;
        }
        Ok(Self { socket: Socket::Unix(UnixListener::bind(path)?), address: address.clone() })
    }

    /// Where it listens, with the port that the system chose if that was 0.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// The next connection, and where it came from.
    pub async fn accept(&self) -> io::Result<(BoxStream, Address)> {
        match &self.socket {
            Socket::Tcp(socket) => {
                let (stream, remote) = socket.accept().await?;
                direct::tune(&stream)?;
                let scheme = Scheme { network: Network::Tcp, ..self.address.scheme() };
                Ok((Box::new(stream), Address::new(scheme, remote.into())))
            }
            Socket::Unix(socket) => Ok((Box::new(socket.accept().await?.0), self.address.clone())),
        }
    }
}

/// Whether another listener has the same port. `[::]` takes IPv4 too, and must then leave it to that.
fn shares_port(address: &Address, all: &[Address]) -> bool {
    let port = |address: &Address| address.endpoint().map(|endpoint| endpoint.port);
    port(address) != Some(0)
        && all.iter().any(|other| other != address && port(other) == port(address))
}

fn bind_ipv6_only(local: SocketAddr) -> io::Result<TcpListener> {
    let socket = socket2::Socket::new(Domain::IPV6, Type::STREAM, None)?;
    socket.set_only_v6(true)?;
    // Without it, a restart would wait for the last run's connections to time out.
    socket.set_reuse_address(true)?;
    socket.bind(&local.into())?;
    socket.listen(BACKLOG)?;
    std::net::TcpListener::from(socket).try_into()
}
