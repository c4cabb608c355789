//! Sockets that peers connect to.

use std::os::unix::fs::FileTypeExt;
use std::{fs, io};

use smol::net::TcpListener;
use smol::net::unix::{UnixListener, UnixStream};

use super::{BoxStream, direct};
use crate::net::{Address, Network, Scheme};

enum Socket {
    Tcp(TcpListener),
    Unix(UnixListener),
}

pub struct Listener {
    socket: Socket,
    address: Address,
}

impl Listener {
    pub async fn bind(address: &Address) -> io::Result<Self> {
        if let Some(endpoint) = address.endpoint() {
            let socket = TcpListener::bind(&direct::resolve(endpoint).await?[..]).await?;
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
                stream.set_nodelay(true)?;
                let scheme = Scheme { network: Network::Tcp, ..self.address.scheme() };
                Ok((Box::new(stream), Address::new(scheme, remote.into())))
            }
            Socket::Unix(socket) => Ok((Box::new(socket.accept().await?.0), self.address.clone())),
        }
    }
}
