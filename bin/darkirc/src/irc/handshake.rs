//! A connection's first bytes: the TLS handshake, or what shows that a client is on the wrong port.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use std::io;
use std::time::{Duration, Instant};

use futures_rustls::rustls::{self, AlertDescription};
use futures_rustls::server::TlsStream;
use log::warn;
use parking_lot::Mutex;
use smol::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};

use super::certificate::Certificate;

/// Every TLS handshake starts with this byte, and no IRC line does.
pub(crate) const TLS_HANDSHAKE: u8 = 0x16;
/// A client that reconnects in a loop must not fill the log.
const WARNING_PERIOD: Duration = Duration::from_secs(60);

/// Why a client cannot be served, and what to do about it.
pub(super) type Mistake = &'static str;

const TLS_ON_PLAIN: Mistake = "This port has no TLS. Turn TLS off in the client, or have irc_listen \
                               start with tcp+tls://";
const PLAIN_ON_TLS: Mistake = "This port needs TLS. Turn TLS on in the client";
const DISTRUSTED: Mistake = "The client does not accept the TLS certificate. Have it trust \
                             irc_tls_cert or its fingerprint, and connect by a name in that";
const EXPIRED: Mistake = "The client takes the TLS certificate for expired. Renew irc_tls_cert";
const OUTDATED: Mistake = "The client has no TLS version or cipher in common with the node, which \
                           needs TLS 1.2 or 1.3. Update the client";
const BROKEN: Mistake = "The TLS handshake broke off. The client may not accept the certificate";

/// Logs each kind of mistake once in a while.
#[derive(Default)]
pub(super) struct Mistakes(Mutex<Vec<(Mistake, Instant)>>);

impl Mistakes {
    pub fn log(&self, mistake: Mistake) {
        let mut recent = self.0.lock();
        recent.retain(|(_, logged)| logged.elapsed() < WARNING_PERIOD);
        if recent.iter().all(|(known, _)| *known != mistake) {
            recent.push((mistake, Instant::now()));
            warn!("An IRC client could not connect. {mistake}");
        }
    }
}

/// Whether the client begins with TLS. Nothing is taken from the stream.
async fn speaks_tls(stream: &mut BufReader<impl AsyncRead + Unpin>) -> Option<bool> {
    Some(*stream.fill_buf().await.ok()?.first()? == TLS_HANDSHAKE)
}

/// Waits for the first bytes on a port without TLS.
pub(super) async fn expect_plain(
    stream: &mut BufReader<impl AsyncRead + Unpin>,
) -> Result<(), Mistake> {
    if speaks_tls(stream).await == Some(true) { Err(TLS_ON_PLAIN) } else { Ok(()) }
}

/// The stream inside TLS, unless the client leaves without a word.
pub(super) async fn accept_tls<S: AsyncRead + AsyncWrite + Unpin>(
    stream: S,
    certificate: &Certificate,
) -> Result<Option<TlsStream<BufReader<S>>>, Mistake> {
    let mut stream = BufReader::new(stream);
    match speaks_tls(&mut stream).await {
        None => Ok(None),
        Some(true) => certificate.acceptor().accept(stream).await.map(Some).map_err(diagnose),
        Some(false) => {
            let _ = stream.write_all(format!("ERROR :{PLAIN_ON_TLS}\r\n").as_bytes()).await;
            let _ = stream.close().await;
            Err(PLAIN_ON_TLS)
        }
    }
}

fn diagnose(error: io::Error) -> Mistake {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::AlertReceived(AlertDescription::CertificateExpired)) => EXPIRED,
        Some(rustls::Error::AlertReceived(
            AlertDescription::BadCertificate
            | AlertDescription::CertificateUnknown
            | AlertDescription::UnknownCA
            | AlertDescription::UnsupportedCertificate,
        )) => DISTRUSTED,
        Some(rustls::Error::PeerIncompatible(_)) => OUTDATED,
        _ => BROKEN,
    }
}
