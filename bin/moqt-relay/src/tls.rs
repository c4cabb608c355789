//! Certificates, and the QUIC settings of both ends.

use crate::wire::ALPN;
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use quinn::rustls::pki_types::{
    CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject,
};
use quinn::rustls::{self, DigitallySignedStruct, SignatureScheme, crypto};
use std::{io, path::Path, path::PathBuf, sync::Arc, time::Duration};

/// The most request streams, and the most data streams, that a peer may have open.
pub const MAX_STREAMS: u32 = 256;

/// The relay's certificate chain and private key.
pub struct Identity {
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
}

impl Identity {
    /// A self-signed certificate for `localhost` that lives only in memory.
    pub fn throwaway() -> io::Result<Self> {
        let made =
            rcgen::generate_simple_self_signed(["localhost".into()]).map_err(io::Error::other)?;
        let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
        Ok(Self { chain: vec![made.cert.der().clone()], key })
    }

    /// Reads PEM files.
    pub fn load(cert: &Path, key: &Path) -> io::Result<Self> {
        let chain = certificates(cert)?;
        let key = PrivateKeyDer::from_pem_file(key).map_err(|error| {
            io::Error::other(format!("cannot read a private key from {}: {error}", key.display()))
        })?;
        Ok(Self { chain, key })
    }

    pub(crate) fn server_config(self) -> io::Result<quinn::ServerConfig> {
        let mut tls = rustls::ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .and_then(|builder| {
                builder.with_no_client_auth().with_single_cert(self.chain, self.key)
            })
            .map_err(|error| io::Error::other(format!("unusable certificate or key: {error}")))?;
        tls.alpn_protocols = vec![ALPN.into()];
        let tls = QuicServerConfig::try_from(tls).map_err(io::Error::other)?;
        let mut config = quinn::ServerConfig::with_crypto(Arc::new(tls));
        config.transport_config(transport());
        Ok(config)
    }
}

/// Which certificates a client accepts.
#[derive(Debug, Clone)]
pub enum Trust {
    /// Those that the system's authorities signed.
    System,
    /// Those in this PEM file, and those they signed.
    File(PathBuf),
    /// Any.
    Anyone,
}

impl Trust {
    pub(crate) fn client_config(&self) -> io::Result<quinn::ClientConfig> {
        let builder = rustls::ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .map_err(io::Error::other)?;
        let roots = match self {
            Self::System => Some(rustls_native_certs::load_native_certs().certs),
            Self::File(path) => Some(certificates(path)?),
            Self::Anyone => None,
        };
        let builder = match roots {
            Some(roots) => {
                let mut store = rustls::RootCertStore::empty();
                store.add_parsable_certificates(roots);
                builder.with_root_certificates(store)
            }
            None => builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyCertificate)),
        };
        let mut tls = builder.with_no_client_auth();
        tls.alpn_protocols = vec![ALPN.into()];
        let tls = QuicClientConfig::try_from(tls).map_err(io::Error::other)?;
        let mut config = quinn::ClientConfig::new(Arc::new(tls));
        config.transport_config(transport());
        Ok(config)
    }
}

fn certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    let failed = |why: &dyn std::fmt::Display| {
        io::Error::other(format!("cannot read a certificate from {}: {why}", path.display()))
    };
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(chain) if chain.is_empty() => Err(failed(&"it holds none in PEM form")),
        result => result.map_err(|error| failed(&error)),
    }
}

// rustls deprecates ring for lacking post-quantum key exchange; the alternative is a long C build.
#[allow(deprecated)]
fn provider() -> Arc<crypto::CryptoProvider> {
    Arc::new(crypto::ring::default_provider())
}

fn transport() -> Arc<quinn::TransportConfig> {
    let mut transport = quinn::TransportConfig::default();
    transport
        .max_concurrent_bidi_streams(MAX_STREAMS.into())
        .max_concurrent_uni_streams(MAX_STREAMS.into())
        .receive_window((16u32 << 20).into())
        .send_window(4 << 20)
        .keep_alive_interval(Some(Duration::from_secs(10)));
    Arc::new(transport)
}

/// Checks that the server holds the key of its certificate, whoever signed that.
#[derive(Debug)]
struct AnyCertificate;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls13RequiredForQuic.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = provider().signature_verification_algorithms;
        crypto::verify_tls13_signature(message, cert, signature, &algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}
