//! One client's session: its control stream, and where its other streams go.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use super::{ANSWER_TIMEOUT, Shared, discovery, fetch, ingest, publish, subscribe, unique_id};
use crate::session::{Request, Session, check_go_away, option, send, token_kinds};
use crate::wire::fetch::{FETCH_STREAM, FetchReader};
use crate::wire::object::{Intake, SubgroupReader};
use crate::wire::params::Params;
use crate::wire::{CloseCode, Error, Message, Reader, Refusal, RefusalCode, Result, message, vi};
use crate::{budget::Budget, filter::MAX_FILTER_RANGES, timeout, wait_for};
use moqtap_codec::{auth_token::TokenAliasType, draft20::data_stream::PADDING_STREAM_TYPE};
use parking_lot::Mutex;
use smol::{channel::Sender, future::FutureExt, lock::Semaphore};
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

const SETUP_STREAM: u64 = message::MessageType::Setup as u64;
/// This many unread fetch streams leave room in a publisher's window for its live Objects.
const MAX_FETCHES: usize = 8;

pub(super) struct Peer {
    pub id: u64,
    pub relay: Arc<Shared>,
    pub session: Session,
    /// The tracks it sends, by alias.
    pub feeds: ingest::Feeds,
    /// The relay's own FETCH requests that wait for their stream, by Request ID.
    pub fetches: Mutex<HashMap<u64, Sender<FetchReader>>>,
    /// The Objects and streams that wait to be sent to it.
    pub backlog: Budget,
    /// A turn for each of the relay's FETCH requests to it.
    pub upstream_turns: Arc<Semaphore>,
    /// A turn for each fetch stream to it, which may pin an Object.
    pub response_turns: Semaphore,
    pub next_alias: AtomicU64,
    intake: Intake,
    /// Apart, so that fetches cannot crowd out its live Objects.
    fetch_intake: Intake,
    set_up: AtomicBool,
    set_up_changed: event_listener::Event,
    leaving: AtomicBool,
}

/// Serves a session until it closes.
pub(super) async fn serve(relay: Arc<Shared>, connection: quinn::Connection) {
    let peer = Arc::new(Peer {
        id: unique_id(),
        session: Session::new(connection),
        feeds: ingest::Feeds::default(),
        fetches: Mutex::default(),
        backlog: Budget::new(relay.limits.max_backlog),
        upstream_turns: Arc::new(Semaphore::new(MAX_FETCHES)),
        response_turns: Semaphore::new(MAX_FETCHES),
        next_alias: AtomicU64::new(0),
        intake: Intake::new(relay.limits.max_object_size),
        fetch_intake: Intake::new(relay.limits.max_object_size),
        set_up: AtomicBool::new(false),
        set_up_changed: event_listener::Event::new(),
        leaving: AtomicBool::new(false),
        relay,
    });
    // Each loop ends with the connection, after handing on what had already arrived.
    peer.spawn(peer.clone().accept_streams());
    peer.spawn(peer.clone().accept_requests());
    peer.spawn(ingest::datagrams(peer.clone()));
    let closed = async { Err(peer.session.connection.closed().await.into()) };
    if let Err(error) = closed.or(peer.speak()).await {
        peer.session.close_if_violation(&error);
        log::debug!("session {} ended: {error}", peer.session.connection.stable_id());
    }
}

impl Peer {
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

    /// Whether the relay may send it new requests: not after its GOAWAY (§10.4).
    pub fn takes_requests(&self) -> bool {
        !self.leaving.load(Ordering::Relaxed) && self.session.connection.close_reason().is_none()
    }

    /// The parameters of `message`, which must be a valid REQUEST_UPDATE.
    pub fn update(&self, message: Message) -> Result<(u64, Params)> {
        let Message::RequestUpdate(update) = message else {
            return Err(Error::unexpected(&message));
        };
        self.session.check_request(update.request_id, &update.parameters)?;
        Ok((update.request_id.into(), Params(update.parameters)))
    }

    /// Waits for the peer's SETUP.
    async fn ready(&self) -> Result<()> {
        let check = || self.set_up.load(Ordering::SeqCst).then_some(Ok(()));
        let closed = async { Err(self.session.connection.closed().await.into()) };
        wait_for(&self.set_up_changed, check).or(closed).await
    }

    /// Writes our control stream, which must stay open as long as the session.
    async fn speak(&self) -> Result<()> {
        let options = Params::default()
            .with_number(option::MAX_FILTER_RANGES, MAX_FILTER_RANGES as u64)
            .with_number(option::MAX_REQUEST_UPDATES, subscribe::MAX_REQUEST_UPDATES as u64);
        let exchange = async {
            let control = self.session.send_setup(options).await.map_err(control_stream_failed)?;
            self.ready().await.map(|()| control)
        };
        let late = || Error::Violation(CloseCode::ControlMessageTimeout, "no SETUP".into());
        let mut control = timeout(ANSWER_TIMEOUT, exchange).await.ok_or_else(late)??;
        let stopped = control.stopped();
        let stopped = async {
            match stopped.await {
                Err(quinn::StoppedError::ConnectionLost(error)) => Err(error.into()),
                _ => Err(control_stream_failed(Error::Cancelled(0))),
            }
        };
        let farewell = async {
            let grace = wait_for(&self.relay.going_away, || self.relay.grace.get()).await;
            let timeout = vi(grace.as_millis().try_into().unwrap_or(u64::MAX));
            let go_away = Message::GoAway(message::GoAway { new_session_uri: Vec::new(), timeout });
            send(&mut control, &go_away).await.map_err(control_stream_failed)?;
            std::future::pending().await
        };
        stopped.or(farewell).await
    }

    /// Reads the peer's control stream.
    async fn listen(&self, mut control: Reader) -> Result<()> {
        let Some(Message::Setup(setup)) = control.message().await? else {
            return Err(Error::violation("a control stream must start with SETUP"));
        };
        check_setup(&Params(setup.options))?;
        if self.set_up.swap(true, Ordering::SeqCst) {
            return Err(Error::violation("a second control stream"));
        }
        self.set_up_changed.notify(usize::MAX);
        let mut seen = false;
        loop {
            match control.message().await?.ok_or(Error::Cancelled(0))? {
                Message::GoAway(go_away) => check_go_away(&go_away, &mut seen)?,
                other => return Err(Error::unexpected(&other)),
            }
            self.leaving.store(true, Ordering::Relaxed);
        }
    }

    async fn accept_streams(self: Arc<Self>) -> Result<()> {
        loop {
            let reader = Reader::new(self.session.connection.accept_uni().await?);
            self.spawn(self.clone().stream(reader));
        }
    }

    async fn stream(self: Arc<Self>, mut reader: Reader) -> Result<()> {
        match reader.stream_type().await? {
            None => Ok(()),
            Some(SETUP_STREAM) => self.listen(reader).await.map_err(control_stream_failed),
            Some(PADDING_STREAM_TYPE) => reader.discard().await,
            Some(FETCH_STREAM) => {
                let stream = FetchReader::new(reader, self.fetch_intake.clone()).await?;
                // Without a taker, as after a cancellation, the stream is dropped and so stopped.
                if let Some(taker) = self.fetches.lock().remove(&stream.request_id) {
                    let _ = taker.try_send(stream);
                }
                Ok(())
            }
            Some(_) => {
                let stream = SubgroupReader::new(reader, self.intake.clone()).await?;
                ingest::subgroup(&self, stream).await
            }
        }
    }

    async fn accept_requests(self: Arc<Self>) -> Result<()> {
        self.ready().await?;
        loop {
            let request = Request::new(self.session.connection.accept_bi().await?);
            self.spawn(self.clone().request(request));
        }
    }

    async fn request(self: Arc<Self>, mut request: Request) -> Result<()> {
        let Some(first) = request.reader.message().await? else { return Ok(()) };
        let (id, namespace, parameters) = match &first {
            Message::Subscribe(m) => (m.request_id, &m.track_namespace, &m.parameters),
            Message::Publish(m) => (m.request_id, &m.track_namespace, &m.parameters),
            Message::Fetch(m) => (m.request_id, &m.track_namespace, &m.parameters),
            Message::TrackStatus(m) => (m.request_id, &m.track_namespace, &m.parameters),
            Message::PublishNamespace(m) => (m.request_id, &m.track_namespace, &m.parameters),
            Message::SubscribeNamespace(m) => (m.request_id, &m.namespace_prefix, &m.parameters),
            Message::SubscribeTracks(m) => (m.request_id, &m.namespace_prefix, &m.parameters),
            other => return Err(Error::unexpected(other)),
        };
        self.session.check_request(id, parameters)?;
        if self.relay.grace.get().is_some() {
            return request.refuse(Refusal::new(RefusalCode::GoingAway, "shutting down")).await;
        }
        if crate::wire::Namespace::from(namespace.clone()).is_reserved() {
            let refusal = Refusal::new(RefusalCode::DoesNotExist, "the namespace is reserved");
            return request.refuse(refusal).await;
        }
        // Boxed, so that a request holds the state of its own kind only.
        match first {
            Message::Subscribe(m) => subscribe::subscribe(self, request, m).boxed(),
            Message::Publish(m) => publish::accept(self, request, m).boxed(),
            Message::Fetch(m) => fetch::fetch(self, request, m).boxed(),
            Message::TrackStatus(m) => discovery::track_status(self, request, m).boxed(),
            Message::PublishNamespace(m) => discovery::publish_namespace(self, request, m).boxed(),
            Message::SubscribeNamespace(m) => discovery::namespaces(self, request, m).boxed(),
            Message::SubscribeTracks(m) => discovery::tracks(self, request, m).boxed(),
            other => return Err(Error::unexpected(&other)),
        }
        .await
    }
}

/// A control stream may not end before its session (§3.3).
fn control_stream_failed(error: Error) -> Error {
    match error {
        Error::Closed(_) | Error::Violation(..) => error,
        _ => Error::violation("a control stream was closed"),
    }
}

/// Every well-formed path and authority is accepted, and all name the same scope.
fn check_setup(options: &Params) -> Result<()> {
    let only = |text: &[u8], extra: &[u8]| {
        let common = b"-._~!$&'()*+,;=:@%";
        text.iter().all(|c| c.is_ascii_alphanumeric() || common.contains(c) || extra.contains(c))
    };
    if let Some(path) = options.bytes(option::PATH)
        && !(matches!(path.first(), None | Some(b'/' | b'?')) && only(path, b"/?"))
    {
        return Err(Error::Violation(CloseCode::MalformedPath, "invalid PATH".into()));
    }
    if options.bytes(option::AUTHORITY).is_some_and(|host| host.is_empty() || !only(host, b"[]")) {
        return Err(Error::Violation(CloseCode::MalformedAuthority, "invalid AUTHORITY".into()));
    }
    if token_kinds(&options.0)
        .any(|kind| matches!(kind, TokenAliasType::Delete | TokenAliasType::UseAlias))
    {
        return Err(Error::violation("SETUP refers to a token alias"));
    }
    Ok(())
}
