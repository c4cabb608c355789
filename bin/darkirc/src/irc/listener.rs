//! The socket on which IRC clients connect.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use futures_rustls::TlsAcceptor;
use futures_rustls::pki_types::pem::PemObject;
use futures_rustls::pki_types::{CertificateDer, PrivateKeyDer};
use futures_rustls::rustls::{self, ServerConfig};
use smol::net::TcpListener;

/// The PEM files of a TLS listener.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TlsFiles {
    /// The certificate, followed by its chain.
    pub cert: PathBuf,
    /// Its private key.
    pub key: PathBuf,
}

/// Why clients cannot be served. It names the setting to change.
#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    /// The address is taken, or is not this machine's.
    #[error("irc_listen: cannot listen on {0}: {1}")]
    Bind(String, io::Error),
    /// The certificate cannot be read.
    #[error("irc_tls_cert: expected a PEM certificate in {0}: {1}")]
    Cert(PathBuf, String),
    /// The key cannot be read.
    #[error("irc_tls_secret: expected a PEM private key in {0}: {1}")]
    Key(PathBuf, String),
    /// They cannot be used together.
    #[error("irc_tls_cert and irc_tls_secret: expected a certificate and its key: {0}")]
    Pair(#[from] rustls::Error),
}

/// A bound socket, not served yet.
pub struct Listener {
    pub(super) socket: TcpListener,
    pub(super) tls: Option<TlsAcceptor>,
}

impl Listener {
    /// Listens on `address`, which is `host:port`.
    pub async fn bind(address: &str, tls: Option<TlsFiles>) -> Result<Self, ListenError> {
        let tls = tls.map(acceptor).transpose()?;
        let socket = TcpListener::bind(address).await;
        Ok(Self { socket: socket.map_err(|error| ListenError::Bind(address.into(), error))?, tls })
    }
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, which the docs say")]
fn acceptor(TlsFiles { cert, key }: TlsFiles) -> Result<TlsAcceptor, ListenError> {
    let chain = match CertificateDer::pem_file_iter(&cert)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
    {
        Ok(chain) if chain.is_empty() => return Err(ListenError::Cert(cert, "it has none".into())),
        chain => chain.map_err(|error| ListenError::Cert(cert, error.to_string()))?,
    };
    let key = PrivateKeyDer::from_pem_file(&key)
        .map_err(|error| ListenError::Key(key, error.to_string()))?;
    let config =
        ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)?;
    Ok(Arc::new(config).into())
}
