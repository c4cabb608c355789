//! Certificates, and the QUIC settings of both ends.

use crate::{transport::WEB_ALPN, wire::ALPN};
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use quinn::rustls::pki_types::{
    CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem, pem::PemObject,
};
use quinn::rustls::{self, DigitallySignedStruct, SignatureScheme, crypto};
use std::time::{Duration, SystemTime};
use std::{fmt, io, path::Path, path::PathBuf, str::FromStr, sync::Arc};

/// The most request streams, and the most data streams, that a peer may have open.
pub const MAX_STREAMS: u32 = 256;

/// QUIC takes the shorter of the two ends' timeouts, so a client leaves the choice to the relay.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(40);
const HOUR: Duration = Duration::from_secs(60 * 60);
/// A browser pins only a certificate that is valid for less than 14 days.
const THROWAWAY_LIFE: Duration = HOUR.saturating_mul(13 * 24);
const THROWAWAY_RENEWAL: Duration = HOUR.saturating_mul(12 * 24);

/// The SHA-256 of a certificate, by which a client can pin it. It is written in hexadecimal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CertificateHash([u8; 32]);

impl CertificateHash {
    fn of(certificate: &[u8]) -> Self {
        let mut hash = [0; 32];
        hash.copy_from_slice(ring::digest::digest(&ring::digest::SHA256, certificate).as_ref());
        Self(hash)
    }
}

impl fmt::Display for CertificateHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl FromStr for CertificateHash {
    type Err = &'static str;

    /// Also takes the colons that `openssl x509 -fingerprint` writes.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let hash = hex::FromHex::from_hex(text.trim().replace(':', ""));
        hash.map(Self).map_err(|_| "a certificate's hash is 64 hexadecimal digits")
    }
}

/// The relay's certificate chain and private key.
pub struct Identity {
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
}

impl Identity {
    /// A self-signed certificate for `localhost` that lives only in memory, and that a browser can
    /// pin. It is valid for 13 days: see [`Self::is_due`].
    pub fn throwaway() -> io::Result<Self> {
        let now = SystemTime::UNIX_EPOCH.elapsed().map_err(io::Error::other)?;
        let now = rcgen::date_time_ymd(1970, 1, 1) + now;
        let key = rcgen::KeyPair::generate().map_err(io::Error::other)?;
        let mut params =
            rcgen::CertificateParams::new(["localhost".into()]).map_err(io::Error::other)?;
        // The hour is for a client whose clock is behind.
        (params.not_before, params.not_after) = (now - HOUR, now + THROWAWAY_LIFE);
        let certificate = params.self_signed(&key).map_err(io::Error::other)?;
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        Ok(Self { chain: vec![certificate.der().clone()], key })
    }

    /// Whether a throw-away certificate from the time `made` must be replaced: in its last day, or
    /// because the clock has been set back to before it was valid.
    pub fn is_due(made: SystemTime, now: SystemTime) -> bool {
        match now.duration_since(made) {
            Ok(age) => age >= THROWAWAY_RENEWAL,
            Err(early) => early.duration() >= HOUR,
        }
    }

    /// The hash of the relay's own certificate.
    pub fn hash(&self) -> CertificateHash {
        CertificateHash::of(self.chain.first().map_or(&[], |certificate| certificate))
    }

    /// Reads PEM files.
    pub fn load(cert: &Path, key: &Path) -> io::Result<Self> {
        let chain = certificates(cert)?;
        let key =
            pem(key).and_then(|text| PrivateKeyDer::from_pem_slice(&text)).map_err(|error| {
                io::Error::other(format!(
                    "cannot read a private key from {}: {error}",
                    key.display()
                ))
            })?;
        Ok(Self { chain, key })
    }

    pub(crate) fn server_config(
        self,
        transport: Arc<quinn::TransportConfig>,
    ) -> io::Result<quinn::ServerConfig> {
        let mut tls = rustls::ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .and_then(|builder| {
                builder.with_no_client_auth().with_single_cert(self.chain, self.key)
            })
            .map_err(|error| io::Error::other(format!("unusable certificate or key: {error}")))?;
        tls.alpn_protocols = vec![ALPN.into(), WEB_ALPN.into()];
        let tls = QuicServerConfig::try_from(tls).map_err(io::Error::other)?;
        let mut config = quinn::ServerConfig::with_crypto(Arc::new(tls));
        config.transport_config(transport);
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

/// A [`Trust`] or a pin, ready to connect with.
#[derive(Clone)]
pub(crate) struct Verifier(rustls::ClientConfig);

impl Verifier {
    pub fn trusting(trust: &Trust) -> io::Result<Self> {
        let roots = match trust {
            Trust::System => rustls_native_certs::load_native_certs().certs,
            Trust::File(path) => certificates(path)?,
            Trust::Anyone => return Self::pinning(None),
        };
        let mut store = rustls::RootCertStore::empty();
        store.add_parsable_certificates(roots);
        Ok(Self(client_builder()?.with_root_certificates(store).with_no_client_auth()))
    }

    /// Accepts the certificate with this hash, or without one any.
    pub fn pinning(hash: Option<CertificateHash>) -> io::Result<Self> {
        let verifier = Arc::new(Pin(hash));
        let builder = client_builder()?.dangerous().with_custom_certificate_verifier(verifier);
        Ok(Self(builder.with_no_client_auth()))
    }

    pub fn client_config(&self, alpn: &[u8]) -> io::Result<quinn::ClientConfig> {
        let mut tls = self.0.clone();
        tls.alpn_protocols = vec![alpn.into()];
        let tls = QuicClientConfig::try_from(tls).map_err(io::Error::other)?;
        let mut config = quinn::ClientConfig::new(Arc::new(tls));
        config.transport_config(Arc::new(transport(CLIENT_TIMEOUT)));
        Ok(config)
    }
}

fn client_builder() -> io::Result<rustls::ConfigBuilder<rustls::ClientConfig, rustls::WantsVerifier>>
{
    rustls::ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(io::Error::other)
}

/// A PEM file's text, without the byte order mark that would hide its first section.
fn pem(path: &Path) -> Result<Vec<u8>, pem::Error> {
    let text = std::fs::read(path).map_err(pem::Error::Io)?;
    Ok(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).into())
}

fn certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    let failed = |why: &dyn std::fmt::Display| {
        io::Error::other(format!("cannot read a certificate from {}: {why}", path.display()))
    };
    match pem(path)
        .and_then(|text| CertificateDer::pem_slice_iter(&text).collect::<Result<Vec<_>, _>>())
    {
        Ok(chain) if chain.is_empty() => Err(failed(&"it holds none in PEM form")),
        result => result.map_err(|error| failed(&error)),
    }
}

// rustls deprecates ring for lacking post-quantum key exchange; the alternative is a long C build.
#[allow(deprecated)]
fn provider() -> Arc<crypto::CryptoProvider> {
    Arc::new(crypto::ring::default_provider())
}

/// Settings under which a silent peer is given up after `timeout`. QUIC's idle timer starts again
/// at the first ping that goes unanswered, so the two share that time.
pub(crate) fn transport(timeout: Duration) -> quinn::TransportConfig {
    let ping = timeout / 5;
    let mut transport = quinn::TransportConfig::default();
    transport
        .max_concurrent_bidi_streams(MAX_STREAMS.into())
        .max_concurrent_uni_streams(MAX_STREAMS.into())
        .receive_window((16u32 << 20).into())
        .send_window(4 << 20)
        .max_idle_timeout((timeout - ping).try_into().ok())
        .keep_alive_interval(Some(ping));
    transport
}

/// Checks that the server holds the key of its certificate, whoever signed that, and that the
/// certificate has the hash, if there is one.
#[derive(Debug)]
struct Pin(Option<CertificateHash>);

impl ServerCertVerifier for Pin {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.0.is_some_and(|hash| hash != CertificateHash::of(certificate)) {
            return Err(rustls::Error::General("the certificate has another hash".into()));
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_throwaway_certificate_is_replaced_while_a_browser_still_takes_it() {
        let identity = Identity::throwaway().unwrap();
        let mut roots = rustls::RootCertStore::empty();
        roots.add(identity.chain[0].clone()).unwrap();
        let verifier =
            rustls::client::WebPkiServerVerifier::builder_with_provider(roots.into(), provider());
        let (verifier, made) = (verifier.build().unwrap(), SystemTime::now());
        let is_valid = |time: SystemTime| {
            let time =
                UnixTime::since_unix_epoch(time.duration_since(SystemTime::UNIX_EPOCH).unwrap());
            let name = "localhost".try_into().unwrap();
            verifier.verify_server_cert(&identity.chain[0], &[], &name, &[], time).is_ok()
        };
        let hours = (0..20 * 24).map(|hour| made - 48 * HOUR + hour * HOUR);
        assert!(hours.clone().filter(|&time| is_valid(time)).count() < 14 * 24);
        assert!(hours.clone().all(|time| is_valid(time) || Identity::is_due(made, time)));
        assert_eq!(hours.filter(|&time| !Identity::is_due(made, time)).count(), 12 * 24);
    }
}
