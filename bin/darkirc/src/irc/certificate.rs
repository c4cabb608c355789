//! The certificate of a TLS listener, which can be renewed while the listener runs.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_rustls::TlsAcceptor;
use futures_rustls::pki_types::pem::{self, PemObject};
use futures_rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use futures_rustls::rustls::client::verify_server_cert_signed_by_trust_anchor;
use futures_rustls::rustls::server::ParsedCertificate;
use futures_rustls::rustls::{self, CertificateError, RootCertStore, ServerConfig};
use parking_lot::Mutex;
use zeroize::Zeroizing;

use super::error::ListenError;

/// The PEM files of a TLS listener.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TlsFiles {
    /// The certificate, followed by its chain.
    pub cert: PathBuf,
    /// Its private key.
    pub key: PathBuf,
}

pub(crate) struct Certificate(Mutex<Served>);

struct Served {
    files: TlsFiles,
    chain: Vec<CertificateDer<'static>>,
    acceptor: TlsAcceptor,
}

impl Certificate {
    pub fn load(files: TlsFiles) -> Result<Self, ListenError> {
        Ok(Self(Mutex::new(Served::load(files)?)))
    }

    /// Reads the files again, or `others` instead, and tells whether the certificate has changed.
    /// After an error the old one is still served.
    pub fn renew(&self, others: Option<TlsFiles>) -> Result<bool, ListenError> {
        let files = others.unwrap_or_else(|| self.0.lock().files.clone());
        let renewed = Served::load(files)?;
        let served = &mut *self.0.lock();
        let has_changed = served.chain != renewed.chain;
        *served = renewed;
        Ok(has_changed)
    }

    /// Why clients may refuse it. It is served all the same, since some know it by its fingerprint.
    pub fn warning(&self) -> Option<String> {
        let served = self.0.lock();
        let leaf = ParsedCertificate::try_from(served.chain.first()?).ok()?;
        // The dates are looked at before any issuer is, so no root is needed.
        let (roots, now) = (RootCertStore::empty(), UnixTime::now());
        let problem = match verify_server_cert_signed_by_trust_anchor(&leaf, &roots, &[], now, &[])
        {
            Err(rustls::Error::InvalidCertificate(problem)) => problem,
            _ => return None,
        };
        let words = match problem {
            CertificateError::ExpiredContext { .. } => "has expired: renew it, and send SIGHUP",
            CertificateError::NotValidYetContext { .. } => "is not valid yet: check the clock",
            _ => return None,
        };
        Some(format!("irc_tls_cert: {} {words}", served.files.cert.display()))
    }

    pub(super) fn acceptor(&self) -> TlsAcceptor {
        self.0.lock().acceptor.clone()
    }
}

impl Served {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, which the docs say")]
    fn load(files: TlsFiles) -> Result<Self, ListenError> {
        let chain =
            read_chain(&files.cert).map_err(|why| ListenError::Cert(files.cert.clone(), why))?;
        let key = read_key(&files.key).map_err(|why| ListenError::Key(files.key.clone(), why))?;
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain.clone(), key)?;
        Ok(Self { files, chain, acceptor: Arc::new(config).into() })
    }
}

fn read_pem(path: &Path) -> Result<Zeroizing<String>, String> {
    let text = std::fs::read_to_string(path).map_err(|error| match error.kind() {
        std::io::ErrorKind::InvalidData => {
            "it is not UTF-8 text; openssl converts DER to PEM".into()
        }
        _ => error.to_string(),
    });
    Ok(Zeroizing::new(text?).trim_start_matches('\u{feff}').to_owned().into())
}

fn read_chain(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let text = read_pem(path)?;
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    match chain.map_err(|error| error.to_string())? {
        chain if !chain.is_empty() => Ok(chain),
        _ if text.contains("PRIVATE KEY") => Err("it has only a key; are the two swapped?".into()),
        _ => Err("it has none".into()),
    }
}

fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>, String> {
    let text = read_pem(path)?;
    if text.contains("BEGIN ENCRYPTED") || text.contains("Proc-Type: 4,ENCRYPTED") {
        return Err("it has a passphrase; `openssl pkey -in OLD -out NEW` removes that".into());
    }
    PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|error| match error {
        pem::Error::NoItemsFound => "it has none".into(),
        other => other.to_string(),
    })
}
