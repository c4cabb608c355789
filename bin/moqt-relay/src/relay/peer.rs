//! A client or an upstream as tracks and requests see it: a connection to send on, and the budgets for that.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use super::limits::{ANSWER_TIMEOUT, Limits};
use super::refusals::{NO_ANSWER, NO_PUBLISHER, NO_UPSTREAM};
use super::route::{RelayId, Route};
use super::shares::{Fetcher, MAX_FETCHES, Places, Turns};
use super::{access::Access, id::unique_id, search::Search};
use crate::session::{Request, Session};
use crate::transport::Transport;
use crate::wire::fetch::FetchReader;
use crate::wire::{Error, Message, Refusal, RefusalCode, Result};
use crate::wire::{params::Params, properties};
use crate::{budget::Budget, timeout};
use moqtap_codec::kvp::KeyValuePair;
use parking_lot::Mutex;
use smol::channel::{Receiver, Sender, bounded};
use smol::lock::Semaphore;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::{collections::HashMap, fmt, time::Duration};

pub(super) struct Peer {
    pub id: u64,
    pub session: Session,
    pub access: Access,
    /// The route of a request that starts at this relay.
    pub own_route: Route,
    /// Set if its SETUP says that it is a relay of this kind.
    relay_id: OnceLock<RelayId>,
    has_refused_token: AtomicBool,
    /// The Objects and streams that wait to be sent to it.
    pub backlog: Budget,
    pub upstream_turns: Turns,
    pub places: Places,
    /// Limits the concurrent fetch streams to it, since each may keep an Object in memory.
    pub response_turns: Semaphore,
    /// How long it may take over one step of a fetch response, or one message on a request stream.
    pub max_stall: Duration,
    /// The relay's own FETCH requests that wait for their stream, by Request ID.
    fetches: Mutex<HashMap<u64, Sender<FetchReader>>>,
    next_alias: AtomicU64,
    sent_go_away: AtomicBool,
}

/// Its name in logs, which holds no address.
impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "session {}", self.session.connection.stable_id())
    }
}

impl Peer {
    pub fn new(
        transport: Transport,
        access: Access,
        own_route: Route,
        limits: &Limits,
        max_streams: u32,
    ) -> Self {
        let upstream_turns = Turns::new(transport.connection().side().is_client());
        Self {
            id: unique_id(),
            session: Session::over(transport),
            access,
            own_route,
            relay_id: OnceLock::new(),
            has_refused_token: AtomicBool::new(false),
            backlog: Budget::new(limits.max_backlog),
            upstream_turns,
            places: Places::new(max_streams),
            response_turns: Semaphore::new(MAX_FETCHES),
            max_stall: Duration::from_secs(limits.max_fetch_stall),
            fetches: Mutex::default(),
            next_alias: AtomicU64::new(0),
            sent_go_away: AtomicBool::new(false),
        }
    }

    pub fn transport(&self) -> &Transport {
        self.session.transport()
    }

    /// Whether the relay connected to it.
    pub fn is_upstream(&self) -> bool {
        self.session.connection.side().is_client()
    }

    pub fn relay_id(&self) -> Option<&RelayId> {
        self.relay_id.get()
    }

    pub fn set_relay_id(&self, id: RelayId) {
        if self.relay_id.set(id).is_ok() {
            self.places.widen();
        }
    }

    pub fn as_fetcher(&self) -> Fetcher {
        Fetcher::Session { id: self.id, is_relay: self.relay_id().is_some() }
    }

    /// The search of its FETCH or TRACK_STATUS with these parameters.
    pub fn search_of(&self, parameters: &[KeyValuePair]) -> Search {
        Search::of(self.if_from_relay(parameters))
    }

    /// Only a relay of this kind is believed about where a request has been.
    fn if_from_relay<'a>(&self, parameters: &'a [KeyValuePair]) -> &'a [KeyValuePair] {
        if self.relay_id().is_some() { parameters } else { &[] }
    }

    /// Its ID, if it is an upstream and a relay of this kind.
    pub fn upstream_id(&self) -> Option<&RelayId> {
        self.relay_id().filter(|_| self.is_upstream())
    }

    /// The route of its request with these parameters.
    pub fn route_of(&self, parameters: &[KeyValuePair]) -> Route {
        self.own_route.after(self.if_from_relay(parameters))
    }

    /// The parameters of a request that is passed on to it.
    pub fn routed(&self, params: Params, route: &Route) -> Params {
        if self.upstream_id().is_some() { route.add_to(params) } else { params }
    }

    /// Whether a FETCH or TRACK_STATUS that came by `route` may be passed on to it.
    pub fn is_onward(&self, route: &Route) -> bool {
        !self.is_upstream()
            || !(route.is_spent() || self.relay_id().is_some_and(|id| route.contains(id)))
    }

    /// Runs `task`, and closes the session if the task finds that the peer broke the protocol.
    pub fn spawn(self: &Arc<Self>, task: impl Future<Output = Result<()>> + Send + 'static) {
        let (peer, task) = (self.clone(), Box::pin(task));
        smol::spawn(async move {
            if let Err(error) = task.await {
                peer.session.close_if_violation(&error);
            }
        })
        .detach();
    }

    pub fn note_go_away(&self) {
        self.sent_go_away.store(true, Ordering::Relaxed);
    }

    /// Whether the relay may send it new requests: not after its GOAWAY (§10.4).
    pub fn takes_requests(&self) -> bool {
        !self.sent_go_away.load(Ordering::Relaxed) && self.transport().close_reason().is_none()
    }

    /// An unused Track Alias for a subscription of its own.
    pub fn new_alias(&self) -> u64 {
        self.next_alias.fetch_add(1, Ordering::Relaxed)
    }

    /// Sends it a request. Returns its answer, or what to tell the subscriber instead.
    pub async fn ask(&self, first: &Message) -> std::result::Result<(Request, Message), Refusal> {
        log::trace!("{self}: sending {}", first.message_type().name());
        let exchange = async {
            let mut request =
                self.session.request(first).await.map_err(|error| self.failed(&error))?;
            let answer = self.answer(&mut request).await?;
            Ok((request, answer))
        };
        timeout(ANSWER_TIMEOUT, exchange).await.unwrap_or(Err(NO_ANSWER))
    }

    /// Its answer to `request`, or what to tell the subscriber instead. Safe to cancel.
    pub async fn answer(&self, request: &mut Request) -> std::result::Result<Message, Refusal> {
        let error = match request.reply().await.map_err(|error| self.failed(&error))? {
            Message::RequestError(error) => error,
            answer => return Ok(answer),
        };
        if !self.is_upstream() && error.redirect.is_some_and(|to| !to.connect_uri.is_empty()) {
            return Err(self.failed(&Error::violation("a client's redirect has a URI")));
        }
        use RefusalCode::*;
        Err(match RefusalCode::from_u64(error.error_code.into()) {
            // The subscriber must not take this for a fault of its own token.
            Some(code @ (Unauthorized | MalformedAuthToken | ExpiredAuthToken))
                if self.is_upstream() =>
            {
                if !self.has_refused_token.swap(true, Ordering::Relaxed) {
                    log::warn!(
                        "an upstream refuses this relay's requests ({code:?}): check its ?jwt="
                    );
                }
                Refusal::new(InternalError, "the upstream relay does not admit this one")
            }
            Some(DoesNotExist) if self.is_upstream() => NO_PUBLISHER,
            Some(GoingAway) if self.is_upstream() => NO_UPSTREAM,
            Some(Redirect) | None => Refusal::new(InternalError, "the publisher refused"),
            Some(code) => Refusal::new(code, "the publisher refused"),
        })
    }

    fn failed(&self, error: &Error) -> Refusal {
        self.session.close_if_violation(error);
        match error {
            Error::TooLarge => properties::TOO_LONG,
            _ if self.is_upstream() => NO_UPSTREAM,
            _ => NO_PUBLISHER,
        }
    }

    /// Where the stream that answers the relay's FETCH will arrive, until `forget_fetch`.
    pub fn expect_fetch(&self, request_id: u64) -> Receiver<FetchReader> {
        let (sender, arrival) = bounded(1);
        self.fetches.lock().insert(request_id, sender);
        arrival
    }

    pub fn forget_fetch(&self, request_id: u64) {
        self.fetches.lock().remove(&request_id);
    }

    /// Hands a fetch stream to its request. If that was cancelled, dropping the stream stops it.
    pub fn deliver_fetch(&self, stream: FetchReader) {
        if let Some(request) = self.fetches.lock().remove(&stream.request_id) {
            let _ = request.try_send(stream);
        }
    }
}
