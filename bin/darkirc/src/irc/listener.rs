//! The socket on which IRC clients connect.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use darkirc_core::net::Address;
use smol::net::unix::{UnixListener, UnixStream};
use smol::net::{TcpListener, TcpStream};
use socket2::{Domain, SockAddr, Type};

use super::certificate::{Certificate, TlsFiles};
use super::error::ListenError;

const BACKLOG: i32 = 128;

/// A bound socket, not served yet.
pub struct Listener {
    socket: Socket,
    pub(crate) certificate: Option<Arc<Certificate>>,
}

enum Socket {
    Tcp(TcpListener),
    Unix(UnixListener, PathBuf),
}

pub(super) enum Stream {
    Tcp(TcpStream),
    Unix(UnixStream),
}

impl Listener {
    /// Listens on `address`, which is `host:port`.
    pub async fn bind(address: &str, tls: Option<TlsFiles>) -> Result<Self, ListenError> {
        let certificate = tls.map(Certificate::load).transpose()?.map(Arc::new);
        let socket = TcpListener::bind(address).await;
        let socket = socket.map_err(|error| ListenError::Bind(address.into(), error))?;
        Ok(Self { socket: Socket::Tcp(socket), certificate })
    }

    /// Listens on a `tcp`, `tcp+tls` or `unix` address.
    pub(crate) async fn open(
        address: &Address,
        tls: Option<TlsFiles>,
    ) -> Result<Self, ListenError> {
        let Some(path) = address.path() else {
            return Self::bind(&address.host_and_port().unwrap_or_default(), tls).await;
        };
        let socket = bind_file(path).await;
        let socket = socket.map_err(|error| ListenError::Bind(address.to_string(), error))?;
        Ok(Self { socket: Socket::Unix(socket, path.to_owned()), certificate: None })
    }

    pub(super) async fn accept(&self) -> io::Result<Stream> {
        match &self.socket {
            Socket::Tcp(socket) => {
                let (stream, _) = socket.accept().await?;
                let _ = stream.set_nodelay(true);
                Ok(Stream::Tcp(stream))
            }
            Socket::Unix(socket, _) => Ok(Stream::Unix(socket.accept().await?.0)),
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if let Self::Unix(_, path) = self {
            let _ = fs::remove_file(path);
        }
    }
}

/// It listens only once the file is its owner's alone, so nobody else can slip in before.
async fn bind_file(path: &Path) -> io::Result<UnixListener> {
    if let Ok(existing) = fs::symlink_metadata(path) {
        if !existing.file_type().is_socket() {
            return Err(io::Error::other("something other than a socket has that name"));
        }
        let answer = UnixStream::connect(path).await;
        if answer.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused) {
            // Left behind by a node that was killed.
            fs::remove_file(path)?;
        }
    }
    let socket = socket2::Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.bind(&SockAddr::unix(path)?)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    socket.listen(BACKLOG)?;
    OwnedFd::from(socket).try_into()
}
