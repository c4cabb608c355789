//! Why clients cannot be served.

use std::io;
use std::path::PathBuf;

use futures_rustls::rustls::{self, InconsistentKeys};

const MAKE_A_PAIR: &str = "`openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
                           -days 3650 -subj /CN=localhost -keyout KEY -out CERT` makes a new pair";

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
    #[error("irc_tls_cert and irc_tls_secret: {}; {MAKE_A_PAIR}", unusable(.0))]
    Pair(#[from] rustls::Error),
}

fn unusable(error: &rustls::Error) -> String {
    match error {
        rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch) => {
            "the key is not that of the first certificate in the file".into()
        }
        rustls::Error::InvalidCertificate(why) => {
            format!("expected a certificate of X.509 version 3 ({why})")
        }
        other => format!(
            "expected an Ed25519, P-256 or P-384 key, or an RSA key of 2,048 to 4,096 bits ({other})"
        ),
    }
}
