//! Accepts a session's streams, and hands each to the code for its kind.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use super::access::{Access, Permit, Role};
use super::links::{Link, Links};
use super::route::Route;
use super::{control::Control, limits::Limits, metrics::Metrics, peer::Peer, registry::Registry};
use super::{discovery, fetch, ingest, publish, subscribe};
use super::{request::Request, shutdown::Shutdown, upstream::Publisher};
use crate::wire::fetch::{FETCH_STREAM, FetchReader};
use crate::wire::object::{Intake, SubgroupReader};
use crate::wire::params::Params;
use crate::wire::{CloseCode, Error, Message, Namespace, Refusal, RefusalCode, Result, message};
use crate::{address::Address, token::Key, transport::Transport};
use moqtap_codec::{draft20::data_stream::PADDING_STREAM_TYPE, kvp::KeyValuePair};
use smol::future::FutureExt;
use std::sync::Arc;

const SETUP_STREAM: u64 = message::MessageType::Setup as u64;

/// What all sessions share.
pub(super) struct Shared {
    pub limits: Limits,
    pub key: Option<Arc<Key>>,
    pub own_route: Route,
    pub links: Arc<Links>,
    pub registry: Registry,
    pub shutdown: Shutdown,
    pub metrics: Arc<Metrics>,
}

/// The receiving side of one session.
struct Dispatcher {
    relay: Arc<Shared>,
    peer: Arc<Peer>,
    control: Control,
    /// The tracks that the peer sends, by alias.
    feeds: Arc<ingest::Feeds>,
    intake: Intake,
    /// Separate from `intake`, so that fetches cannot crowd out live Objects.
    fetch_intake: Intake,
}

/// Who is at the other end of a session.
pub(super) enum Side {
    /// `query` is that of its URL, if the transport carried one.
    Client { query: Option<String> },
    /// `options` go in our SETUP.
    Upstream { index: usize, address: Address, options: Params },
}

/// Serves a session until it closes.
pub(super) async fn serve(relay: Arc<Shared>, transport: Transport, side: Side) {
    let (key, query, options, link) = match side {
        Side::Client { query } => (relay.key.clone(), query, Params::default(), None),
        Side::Upstream { index, address, options } => (None, None, options, Some((index, address))),
    };
    let peer =
        Arc::new(Peer::new(transport, Access::new(key), relay.own_route.clone(), &relay.limits));
    let dispatcher = Arc::new(Dispatcher {
        peer: peer.clone(),
        control: Control::new(peer.clone(), query),
        feeds: Arc::default(),
        intake: Intake::new(relay.limits.max_object_size),
        fetch_intake: Intake::new(relay.limits.max_object_size),
        relay: relay.clone(),
    });
    log::trace!("{peer} connected");
    // Each loop ends with the connection, after handing on what had already arrived.
    peer.spawn(dispatcher.clone().accept_streams());
    peer.spawn(dispatcher.clone().accept_requests());
    peer.spawn(ingest::datagrams(peer.transport().clone(), dispatcher.feeds.clone()));
    let linked = async {
        if let Some((index, address)) = link {
            dispatcher.control.ready().await?;
            dispatcher.link(index, &address);
        }
        std::future::pending().await
    };
    let closed = async { Err(peer.transport().closed().await.into()) };
    let outstayed = async {
        relay.shutdown.finished().await;
        peer.session.close(CloseCode::GoawayTimeout, "the relay is shutting down");
        Ok(())
    };
    let mut control = None;
    let write = dispatcher.control.write(&mut control, options, &relay.shutdown);
    if let Err(error) = closed.or(outstayed).or(write).or(linked).await {
        peer.session.close_if_violation(&error);
        log::debug!("{peer} ended: {error}");
    }
    peer.transport().closed().await;
}

impl Dispatcher {
    /// Lets tracks use an upstream whose SETUP has arrived.
    fn link(&self, index: usize, address: &Address) {
        if self.peer.relay_id() == Some(&self.relay.own_route.own_id()) {
            self.relay.links.set(index, Link::Itself);
            return self.peer.session.close(CloseCode::NoError, "");
        }
        log::info!("connected to upstream {address}");
        self.relay.links.set(index, Link::Up(self.publisher(Permit::unlimited())));
    }

    fn publisher(&self, permit: Arc<Permit>) -> Publisher {
        Publisher { peer: self.peer.clone(), feeds: self.feeds.clone(), permit }
    }

    async fn accept_streams(self: Arc<Self>) -> Result<()> {
        loop {
            let stream = self.peer.transport().accept_uni().await?;
            self.peer.spawn(self.clone().stream(stream));
        }
    }

    async fn stream(self: Arc<Self>, stream: quinn::RecvStream) -> Result<()> {
        let Some(mut reader) = self.peer.transport().admit_uni(stream).await else { return Ok(()) };
        match reader.stream_type().await? {
            None => Ok(()),
            Some(SETUP_STREAM) => self.control.read(reader).await,
            Some(PADDING_STREAM_TYPE) => reader.discard().await,
            Some(FETCH_STREAM) => {
                let stream = FetchReader::new(reader, self.fetch_intake.clone()).await?;
                self.peer.deliver_fetch(stream);
                Ok(())
            }
            Some(_) => {
                let stream = SubgroupReader::new(reader, self.intake.clone()).await?;
                log::trace!("{}: incoming stream {:?}", self.peer, stream.header);
                ingest::subgroup(&self.feeds, stream).await
            }
        }
    }

    async fn accept_requests(self: Arc<Self>) -> Result<()> {
        self.control.ready().await?;
        loop {
            let streams = self.peer.transport().accept_bi().await?;
            self.peer.spawn(self.clone().request(streams));
        }
    }

    async fn request(
        self: Arc<Self>,
        streams: (quinn::SendStream, quinn::RecvStream),
    ) -> Result<()> {
        let Some(mut request) = self.peer.session.admit_request(streams).await else {
            return Ok(());
        };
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
        let (kind, stream) = (first.message_type(), request.stream.id());
        log::trace!("{}: request {} is {}, on {stream}", self.peer, id.into_inner(), kind.name());
        self.peer.session.check_request(id, parameters)?;
        let (peer, registry) = (&self.peer, &self.relay.registry);
        let scope = Namespace::from(namespace.clone());
        let permit = match self.permit(&first, &scope, parameters) {
            Ok(permit) => permit,
            Err(refusal) => {
                return Request::new(request, peer, Permit::unlimited(), scope)
                    .refuse(refusal)
                    .boxed()
                    .await;
            }
        };
        let request = Request::new(request, peer, permit.clone(), scope);
        let publisher = || self.publisher(permit);
        // Boxed, or every request would take as much memory as the largest kind.
        match first {
            Message::Subscribe(m) => subscribe::subscribe(peer, registry, request, m).boxed(),
            Message::Publish(m) => publish::accept(publisher(), registry, request, m).boxed(),
            Message::Fetch(m) => fetch::fetch(peer, registry, request, m).boxed(),
            Message::TrackStatus(m) => discovery::track_status(peer, registry, request, m).boxed(),
            Message::PublishNamespace(m) => {
                discovery::publish_namespace(publisher(), registry, request, m).boxed()
            }
            Message::SubscribeNamespace(m) => {
                discovery::namespaces(peer, registry, request, m).boxed()
            }
            Message::SubscribeTracks(m) => discovery::tracks(peer, registry, request, m).boxed(),
            other => return Err(Error::unexpected(&other)),
        }
        .await
    }

    /// Decides whether a request for `scope` is served at all.
    fn permit(
        &self,
        request: &Message,
        scope: &Namespace,
        parameters: &[KeyValuePair],
    ) -> std::result::Result<Arc<Permit>, Refusal> {
        if self.relay.shutdown.has_begun() {
            return Err(Refusal::new(RefusalCode::GoingAway, "shutting down"));
        }
        if self.peer.is_upstream() {
            return Err(Refusal::new(RefusalCode::NotSupported, "an upstream may only answer"));
        }
        if scope.is_reserved() {
            return Err(Refusal::new(RefusalCode::DoesNotExist, "the namespace is reserved"));
        }
        let role = match request {
            Message::Publish(_) | Message::PublishNamespace(_) => Role::Publish,
            _ => Role::Subscribe,
        };
        let permit = self.peer.access.permit(role, scope.clone(), parameters);
        permit.inspect_err(|refusal| {
            self.relay.metrics.unauthorized.inc();
            log::debug!("{}: refusing {}: {refusal}", self.peer, request.message_type().name());
        })
    }
}
