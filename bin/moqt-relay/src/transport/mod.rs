//! Raw QUIC and WebTransport behind one type (§3.1), so that a session need not know which it is on.
//!
//! WebTransport puts a few bytes before each stream and datagram, and has codes and a close of its
//! own. Once those bytes have passed a stream is quinn's, so an Object costs the same on both.
#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

mod frames;
mod handshake;
mod web;

use crate::wire::{CloseCode, Codes, Error, Reader, ResetCode, Result, object::Object};
use bytes::Bytes;
use quinn::crypto::rustls::HandshakeData;
use quinn::{Connection, ConnectionError, RecvStream, SendStream};
use std::{sync::Arc, time::Duration};
use web::WebSession;

/// The ALPN identifier of HTTP/3, which carries WebTransport.
pub(crate) const WEB_ALPN: &[u8] = b"h3";

const GOODBYE_TIME: Duration = Duration::from_millis(500);

/// The streams and datagrams of one session.
#[derive(Clone)]
pub struct Transport {
    connection: Connection,
    web: Option<Arc<WebSession>>,
}

impl Transport {
    /// Raw QUIC on `connection`.
    pub fn raw(connection: Connection) -> Self {
        Self { connection, web: None }
    }

    /// The transport that a client chose by ALPN, and the query of its URL if that is WebTransport.
    /// The caller must set a deadline.
    pub(crate) async fn accept(connection: Connection) -> Result<(Self, Option<String>)> {
        let data =
            connection.handshake_data().and_then(|data| data.downcast::<HandshakeData>().ok());
        if data.is_none_or(|data| data.protocol.as_deref() != Some(WEB_ALPN)) {
            return Ok((Self::raw(connection), None));
        }
        let (web, query) = handshake::accept(&connection).await?;
        Ok((Self { connection, web: Some(Arc::new(web)) }, query))
    }

    /// Asks the HTTP/3 server on `connection` for a WebTransport session.
    pub(crate) async fn request_web(connection: Connection, url: &url::Url) -> Result<Self> {
        let web = handshake::connect(&connection, url).await?;
        Ok(Self { connection, web: Some(Arc::new(web)) })
    }

    pub(crate) fn connection(&self) -> &Connection {
        &self.connection
    }

    /// Whether a URL was sent before SETUP, which may then not repeat it (§10.3.1).
    pub(crate) fn carries_url(&self) -> bool {
        self.web.is_some()
    }

    /// Opens a unidirectional stream. A higher `priority` goes first.
    pub async fn open_uni(&self, priority: i32) -> Result<SendStream> {
        let mut stream = self.connection.open_uni().await?;
        let _ = stream.set_priority(priority);
        if let Some(web) = &self.web {
            stream.write_chunk(web.uni_prefix.clone()).await?;
        }
        Ok(stream)
    }

    /// Opens a bidirectional stream.
    pub async fn open_bi(&self, priority: i32) -> Result<(SendStream, Reader)> {
        let (mut stream, incoming) = self.connection.open_bi().await?;
        let reader = self.reader(incoming);
        let _ = stream.set_priority(priority);
        if let Some(web) = &self.web {
            stream.write_chunk(web.bi_prefix.clone()).await?;
        }
        Ok((stream, reader))
    }

    /// The peer's next unidirectional stream, for [`Self::admit_uni`]. Safe to cancel.
    pub async fn accept_uni(&self) -> Result<RecvStream> {
        self.unless_closing(self.connection.accept_uni().await)
    }

    /// Reads the stream's prefix. `None` if it is not the session's. It waits for the peer, so a
    /// server calls it in the stream's own task.
    pub async fn admit_uni(&self, stream: RecvStream) -> Option<Reader> {
        match &self.web {
            Some(web) => web.admit_uni(self.reader(stream)).await,
            None => Some(self.reader(stream)),
        }
    }

    /// The session's next unidirectional stream. A silent stream holds up those behind it.
    pub async fn next_uni(&self) -> Result<Reader> {
        loop {
            if let Some(reader) = self.admit_uni(self.accept_uni().await?).await {
                return Ok(reader);
            }
        }
    }

    /// The peer's next bidirectional stream, for [`Self::admit_bi`]. Safe to cancel.
    pub async fn accept_bi(&self) -> Result<(SendStream, RecvStream)> {
        self.unless_closing(self.connection.accept_bi().await)
    }

    /// As [`Self::admit_uni`].
    pub async fn admit_bi(
        &self,
        streams: (SendStream, RecvStream),
    ) -> Option<(SendStream, Reader)> {
        let (stream, reader) = (streams.0, self.reader(streams.1));
        match &self.web {
            Some(web) => web.admit_bi(stream, reader).await,
            None => Some((stream, reader)),
        }
    }

    /// Resets `stream`, unless it has already ended.
    pub fn reset(&self, stream: &mut SendStream, code: ResetCode) {
        let _ = stream.reset(self.codes().encode(code));
    }

    /// Sends an Object as a datagram. QUIC drops the oldest when too many wait, and any that is too
    /// large.
    pub fn send_datagram(&self, object: &Object, alias: u64) {
        let prefix = self.web.as_ref().map_or(&[][..], |web| &web.datagram_prefix);
        let _ = self.connection.send_datagram(object.to_datagram_after(prefix, alias));
    }

    /// The session's next datagram. Safe to cancel.
    pub async fn read_datagram(&self) -> Result<Bytes> {
        loop {
            let datagram = self.unless_closing(self.connection.read_datagram().await)?;
            let Some(web) = &self.web else { return Ok(datagram) };
            if let Some(content) = web.admit_datagram(datagram) {
                return Ok(content);
            }
        }
    }

    /// Closes the session. On WebTransport the connection follows within a second.
    pub fn close(&self, code: CloseCode, reason: &str) {
        match &self.web {
            Some(web) => web.close(code as u32, reason),
            None => self.connection.close((code as u32).into(), reason.as_bytes()),
        }
    }

    /// Closes the connection at once, without an error.
    pub(crate) fn abandon(&self) {
        match &self.web {
            Some(web) => web.disconnect(),
            None => self.close(CloseCode::NoError, ""),
        }
    }

    /// Why the session has ended, if it has, in the terms of raw QUIC.
    pub fn close_reason(&self) -> Option<ConnectionError> {
        self.web.as_ref().and_then(|web| web.ending()).or_else(|| self.connection.close_reason())
    }

    /// Waits until the connection has closed, and returns [`Self::close_reason`].
    pub async fn closed(&self) -> ConnectionError {
        let error = self.connection.closed().await;
        self.close_reason().unwrap_or(error)
    }

    /// After the end of a stream that must outlast the session, waits until it is clear whether the
    /// session has ended too. WebTransport ends a session's streams, and that may be seen first.
    pub(crate) async fn await_goodbye(&self) {
        if self.web.is_some() {
            crate::timeout(GOODBYE_TIME, self.connection.closed()).await;
        }
    }

    pub(crate) fn codes(&self) -> Codes {
        if self.web.is_some() { Codes::Http3 } else { Codes::Plain }
    }

    fn reader(&self, stream: RecvStream) -> Reader {
        Reader::with_codes(stream, self.codes())
    }

    /// A WebTransport connection outlives our close for a moment, in which nothing new is taken.
    fn unless_closing<T>(&self, arrival: std::result::Result<T, ConnectionError>) -> Result<T> {
        match (arrival, self.web.as_ref().and_then(|web| web.ending())) {
            (_, Some(error @ ConnectionError::LocallyClosed)) | (Err(_), Some(error)) => {
                Err(Error::Closed(error))
            }
            (arrival, _) => Ok(arrival?),
        }
    }
}
