//! What both ends of a session do alike: SETUP, request streams and Request IDs (§3.3, §10.1).

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use crate::ranges::RangeSet;
use crate::transport::Transport;
use crate::wire::params::{Params, byte_values, key};
use crate::wire::{CloseCode, Codes, Error, Message, Reader, Refusal, Result, get_varint, message};
use crate::{Either, either};
use moqtap_codec::{auth_token::TokenAliasType, kvp::KeyValuePair, varint::VarInt};
use parking_lot::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

/// Setup Option types, by their names in the draft.
#[allow(missing_docs)]
pub mod option {
    pub const PATH: u64 = 0x01;
    pub const AUTHORITY: u64 = 0x05;
    pub const MAX_FILTER_RANGES: u64 = 0x06;
    pub const MOQT_IMPLEMENTATION: u64 = 0x07;
    pub const MAX_REQUEST_UPDATES: u64 = 0x08;
}

/// Control streams go first, then request streams, then Objects (§7.2).
const CONTROL_PRIORITY: i32 = i32::MAX;
const REQUEST_PRIORITY: i32 = i32::MAX - 1;

/// One end of a session.
pub struct Session {
    /// The QUIC connection. Its streams and datagrams are the session's only on raw QUIC, so
    /// prefer [`Self::transport`].
    pub connection: quinn::Connection,
    transport: Transport,
    next_request_id: AtomicU64,
    /// The peer's Request IDs, halved so that they form runs.
    used_request_ids: Mutex<RangeSet>,
}

impl Session {
    /// A session on raw QUIC. Nothing is sent yet.
    pub fn new(connection: quinn::Connection) -> Self {
        Self::over(Transport::raw(connection))
    }

    /// A session on either transport. Nothing is sent yet.
    pub fn over(transport: Transport) -> Self {
        let connection = transport.connection().clone();
        let next_request_id = AtomicU64::new(connection.side().is_server().into());
        Self { connection, transport, next_request_id, used_request_ids: Mutex::default() }
    }

    /// Its streams and datagrams.
    pub fn transport(&self) -> &Transport {
        &self.transport
    }

    /// Opens our control stream and sends SETUP. The stream must be kept as long as the session.
    pub async fn send_setup(&self, options: Params) -> Result<quinn::SendStream> {
        let mut control = self.transport.open_uni(CONTROL_PRIORITY).await?;
        let name = concat!("moqt-relay/", env!("CARGO_PKG_VERSION"));
        let options = options.with_bytes(option::MOQT_IMPLEMENTATION, name).0;
        send(&mut control, &Message::Setup(message::Setup { options })).await?;
        Ok(control)
    }

    /// An unused Request ID of ours.
    pub fn request_id(&self) -> VarInt {
        crate::wire::vi(self.next_request_id.fetch_add(2, Ordering::Relaxed))
    }

    /// Opens a request stream that starts with `first`.
    pub async fn request(&self, first: &Message) -> Result<Request> {
        let mut request = self.open_request().await?;
        request.send(first).await?;
        Ok(request)
    }

    pub(crate) async fn open_request(&self) -> Result<Request> {
        let mut request = Request::with_reader(self.transport.open_bi(REQUEST_PRIORITY).await?);
        request.go_away = self.go_away_rule();
        Ok(request)
    }

    pub(crate) fn go_away_rule(&self) -> GoAwayRule {
        GoAwayRule { seen: false, may_have_uri: self.connection.side().is_client() }
    }

    /// The request on streams that the transport accepted, if they are the session's.
    pub(crate) async fn admit_request(
        &self,
        streams: (quinn::SendStream, quinn::RecvStream),
    ) -> Option<Request> {
        self.transport.admit_bi(streams).await.map(Request::with_reader)
    }

    /// Checks the Request ID and the tokens of a request or update from the peer.
    pub(crate) fn check_request(&self, id: VarInt, parameters: &[KeyValuePair]) -> Result<()> {
        let id = id.into_inner();
        let invalid = |what| Error::Violation(CloseCode::InvalidRequestId, format!("{what}: {id}"));
        if id.is_multiple_of(2) != self.connection.side().is_server() {
            return Err(invalid("Request ID of the wrong parity"));
        }
        let mut used = self.used_request_ids.lock();
        if used.contains(id / 2) {
            return Err(invalid("Request ID used twice"));
        }
        used.insert(id / 2, id / 2);
        // MAX_AUTH_TOKEN_CACHE_SIZE is left at 0, so no alias can ever be registered (§10.2.2).
        let code = match token_kinds(parameters).find(|&kind| kind != TokenAliasType::UseValue) {
            None => return Ok(()),
            Some(TokenAliasType::Register) => CloseCode::AuthTokenCacheOverflow,
            Some(_) => CloseCode::UnknownAuthTokenAlias,
        };
        Err(Error::Violation(code, "token aliases were not offered".into()))
    }

    /// Closes the session if `error` is the peer's breach of the protocol.
    pub fn close_if_violation(&self, error: &Error) {
        if let Error::Violation(code, reason) = error
            && self.transport.close_reason().is_none()
        {
            log::warn!("closing session {}: {error}", self.connection.stable_id());
            self.close(*code, reason);
        }
    }

    /// Closes the session.
    pub fn close(&self, code: CloseCode, reason: &str) {
        self.transport.close(code, reason);
    }
}

/// The Alias Type of each AUTHORIZATION TOKEN.
pub(crate) fn token_kinds(pairs: &[KeyValuePair]) -> impl Iterator<Item = TokenAliasType> {
    byte_values(pairs, key::AUTHORIZATION_TOKEN)
        .filter_map(|mut token| TokenAliasType::from_id(get_varint(&mut token).ok()?))
}

/// Writes a control message.
pub async fn send(stream: &mut quinn::SendStream, message: &Message) -> Result<()> {
    let mut bytes = Vec::new();
    message.encode(&mut bytes).map_err(Error::Encode)?;
    Ok(stream.write_all(&bytes).await?)
}

/// A request stream. Dropping it sends FIN and STOP_SENDING, which cancels the request if it is
/// still open (§3.3.3).
pub struct Request {
    /// Our direction.
    pub stream: quinn::SendStream,
    /// The peer's direction.
    pub reader: Reader,
    go_away: GoAwayRule,
}

impl Request {
    /// Wraps a bidirectional stream of raw QUIC.
    pub fn new((stream, incoming): (quinn::SendStream, quinn::RecvStream)) -> Self {
        Self::with_reader((stream, Reader::new(incoming)))
    }

    fn with_reader((stream, reader): (quinn::SendStream, Reader)) -> Self {
        let _ = stream.set_priority(REQUEST_PRIORITY);
        Self { stream, reader, go_away: GoAwayRule::default() }
    }

    /// Sends a message.
    pub async fn send(&mut self, message: &Message) -> Result<()> {
        send(&mut self.stream, message).await
    }

    /// Sends REQUEST_ERROR and ends the request.
    pub async fn refuse(mut self, refusal: Refusal) -> Result<()> {
        log::trace!("refusing the request on {}: {refusal}", self.stream.id());
        self.send(&refusal.message()).await?;
        self.finish().await;
        Ok(())
    }

    /// Sends a FIN and gives the peer a moment to send its own. A STOP_SENDING now could overtake
    /// our last message, and be taken for a cancellation.
    pub async fn finish(mut self) {
        self.send_fin().await;
    }

    pub(crate) async fn send_fin(&mut self) {
        let _ = self.stream.finish();
        crate::timeout(std::time::Duration::from_secs(1), self.reader.discard()).await;
    }

    /// The next message where the peer still owes one, so that a FIN fails the request (§3.3.2).
    /// Safe to cancel.
    pub async fn reply(&mut self) -> Result<Message> {
        let message = next_message(&mut self.reader, &mut self.go_away).await?;
        message.ok_or(Error::Cancelled(0))
    }

    /// The next message where the peer owes none. After its FIN the request stays open until it
    /// sends STOP_SENDING. Safe to cancel.
    pub async fn next(&mut self) -> Result<Message> {
        let stopped = self.stream.stopped();
        let message = async {
            match next_message(&mut self.reader, &mut self.go_away).await.transpose() {
                Some(result) => result,
                None => std::future::pending().await,
            }
        };
        match either(message, stopped).await {
            Either::Left(result) => result,
            Either::Right(Err(quinn::StoppedError::ConnectionLost(error))) => Err(error.into()),
            Either::Right(code) => {
                Err(Error::Cancelled(code.ok().flatten().map_or(0, Codes::decode)))
            }
        }
    }
}

/// The next message other than GOAWAY, which changes no state of a request (§10.4).
async fn next_message(reader: &mut Reader, rule: &mut GoAwayRule) -> Result<Option<Message>> {
    loop {
        match reader.message().await? {
            Some(Message::GoAway(go_away)) => rule.check(&go_away)?,
            other => return Ok(other),
        }
    }
}

/// A peer may send one GOAWAY on each stream, and only a server may give it a URI.
#[derive(Default)]
pub(crate) struct GoAwayRule {
    seen: bool,
    may_have_uri: bool,
}

impl GoAwayRule {
    pub fn check(&mut self, go_away: &message::GoAway) -> Result<()> {
        let has_uri = !go_away.new_session_uri.is_empty();
        if std::mem::replace(&mut self.seen, true) || (has_uri && !self.may_have_uri) {
            return Err(Error::violation("a second GOAWAY, or one with a URI"));
        }
        Ok(())
    }
}
