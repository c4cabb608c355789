//! Namespace publication and discovery (§6), and TRACK_STATUS (§10.15).

use super::refusals::{MALFORMED, NO_PUBLISHER};
use super::registry::{Interest, Registration, Registry};
use super::{peer::Peer, request::Request, subscribe, subscriber::Snapshot, upstream::Publisher};
use super::{route::Route, upstream};
use crate::wire::params::Params;
use crate::wire::{Error, Message, Namespace, Refusal, Result, TrackName, message, request_ok};
use crate::{Either, either, filter::Selection};
use smol::channel::Receiver;
use std::{collections::BTreeSet, sync::Arc};

/// Serves a PUBLISH_NAMESPACE until it is cancelled.
pub(super) async fn publish_namespace(
    publisher: Publisher,
    registry: &Registry,
    mut request: Request,
    publish: message::PublishNamespace,
) -> Result<()> {
    let _registration = match registry.announce(publish.track_namespace.into(), &publisher) {
        Ok(registration) => registration,
        Err(refusal) => return request.refuse(refusal).await,
    };
    loop {
        request.send(&request_ok(request.terms())).await?;
        let update = request.next().await?;
        request.take_update(update).await?;
    }
}

/// What SUBSCRIBE_NAMESPACE and SUBSCRIBE_TRACKS have in common.
struct Watch<'a> {
    request: Request,
    prefix: Namespace,
    selection: Selection,
    registration: Registration<'a>,
    changes: Receiver<()>,
}

impl<'a> Watch<'a> {
    /// Answers the request. `None` if it was refused.
    async fn start(
        peer: &Peer,
        registry: &'a Registry,
        mut request: Request,
        interest: Interest,
        prefix: Namespace,
        params: &Params,
    ) -> Result<Option<Self>> {
        let accepted = Selection::new(params)
            .and_then(|selection| Ok((selection, registry.watch(peer.id, interest, &prefix)?)));
        let (selection, (registration, changes)) = match accepted {
            Ok(accepted) => accepted,
            Err(refusal) => {
                request.refuse(refusal).await?;
                return Ok(None);
            }
        };
        request.send(&request_ok(request.terms())).await?;
        Ok(Some(Self { request, prefix, selection, registration, changes }))
    }

    /// Waits until what matches may have changed. `None` if an update was refused, which ends the
    /// request (§10.9.1).
    async fn changed(mut self) -> Result<Option<Self>> {
        let Either::Left(message) = either(self.request.next(), self.changes.recv()).await else {
            return Ok(Some(self));
        };
        let params = self.request.take_update(message?).await?;
        if let Err(refusal) = self.update(&params) {
            drop(self.registration);
            self.request.refuse(refusal).await?;
            return Ok(None);
        }
        self.request.send(&request_ok(self.request.terms())).await?;
        Ok(Some(self))
    }

    fn update(&mut self, params: &Params) -> std::result::Result<(), Refusal> {
        self.selection = self.selection.updated(params)?;
        if let Some(prefix) = params.prefix() {
            self.registration.move_to(&prefix)?;
            self.prefix = prefix;
        }
        Ok(())
    }
}

/// Serves a SUBSCRIBE_NAMESPACE. It sends the difference from what it last sent, so that nothing
/// has to be queued for a slow reader.
pub(super) async fn namespaces(
    peer: &Peer,
    registry: &Registry,
    request: Request,
    subscribe: message::SubscribeNamespace,
) -> Result<()> {
    let (prefix, params) = (subscribe.namespace_prefix.into(), Params(subscribe.parameters));
    let mut next =
        Watch::start(peer, registry, request, Interest::Namespaces, prefix, &params).await?;
    let mut told = BTreeSet::<Namespace>::new();
    while let Some(mut watch) = next {
        let now = registry.namespaces_under(&watch.prefix);
        // After a change of prefix, what lies outside the new one can no longer be named.
        for gone in told.difference(&now).filter(|gone| gone.starts_with(&watch.prefix)) {
            let done = message::NamespaceDone { namespace_suffix: gone.suffix(&watch.prefix) };
            watch.request.send(&Message::NamespaceDone(done)).await?;
        }
        for new in now.difference(&told) {
            let namespace = message::Namespace { namespace_suffix: new.suffix(&watch.prefix) };
            watch.request.send(&Message::Namespace(namespace)).await?;
        }
        told = now;
        next = watch.changed().await?;
    }
    Ok(())
}

/// Serves a SUBSCRIBE_TRACKS.
pub(super) async fn tracks(
    peer: &Arc<Peer>,
    registry: &Registry,
    request: Request,
    subscribe: message::SubscribeTracks,
) -> Result<()> {
    let (prefix, params) = (subscribe.namespace_prefix.into(), Params(subscribe.parameters));
    let mut next = Watch::start(peer, registry, request, Interest::Tracks, prefix, &params).await?;
    let mut offered = BTreeSet::new();
    while let Some(mut watch) = next {
        let tracks = registry.tracks_under(&watch.prefix);
        let current: BTreeSet<_> = tracks.iter().map(|track| track.id).collect();
        offered.retain(|id| current.contains(id));
        for track in tracks.iter().filter(|_| peer.takes_requests()) {
            let due = {
                let state = track.lock();
                let passes = |track: Snapshot| watch.selection.passes_track(&track.properties);
                state.is_on_offer_to(peer.id) && state.snapshot().is_some_and(passes)
            };
            if !due || !offered.insert(track.id) {
                continue;
            }
            if let Some(request) = smol::future::poll_once(peer.session.open_request()).await {
                let (permit, scope) = (watch.request.permit.clone(), track.name.namespace.clone());
                let request = Request::new(request?, peer, permit, scope);
                subscribe::offer(peer, request, track, watch.selection.clone(), &params);
            } else {
                let skipped = message::PublishSkipped {
                    namespace_suffix: track.name.namespace.suffix(&watch.prefix),
                    track_name: track.name.name.clone(),
                };
                watch.request.send(&Message::PublishSkipped(skipped)).await?;
            }
        }
        // Holding these while we wait would keep the caches of ended tracks in memory.
        drop(tracks);
        next = watch.changed().await?;
    }
    Ok(())
}

/// Serves a TRACK_STATUS.
pub(super) async fn track_status(
    peer: &Peer,
    registry: &Registry,
    mut request: Request,
    status: message::TrackStatus,
) -> Result<()> {
    let name = TrackName::new(status.track_namespace, status.track_name);
    let route = peer.route_of(&status.parameters);
    let snapshot = match either(status_of(registry, &name, &route), request.next()).await {
        Either::Left(Ok(snapshot)) => snapshot,
        Either::Left(Err(refusal)) => return request.refuse(refusal).await,
        Either::Right(message) => return Err(Error::unexpected(&message?)),
    };
    let ok = message::RequestOk {
        parameters: Params::default().with_largest(snapshot.largest).0,
        track_properties: snapshot.properties.for_request(&Params(status.parameters)),
    };
    request.send(&Message::RequestOk(ok)).await?;
    request.finish().await;
    Ok(())
}

async fn status_of(
    registry: &Registry,
    name: &TrackName,
    route: &Route,
) -> std::result::Result<Snapshot, Refusal> {
    let ask = |publisher: Arc<Peer>| async move {
        let status = message::TrackStatus {
            request_id: publisher.session.request_id(),
            track_namespace: name.namespace.to_wire(),
            track_name: name.name.clone(),
            parameters: publisher.routed(Params::default(), route).0,
        };
        match publisher.ask(&Message::TrackStatus(status)).await? {
            (_, Message::RequestOk(ok)) => {
                upstream::snapshot_of(ok.parameters, ok.track_properties)
            }
            (_, other) => {
                publisher.session.close_if_violation(&Error::unexpected(&other));
                Err(NO_PUBLISHER)
            }
        }
    };
    match registry.locate(name, route).await.ask(ask).await? {
        Either::Left(snapshot) => Ok(snapshot),
        Either::Right(track) => {
            let state = track.lock();
            if state.is_malformed() { Err(MALFORMED) } else { state.snapshot().ok_or(NO_PUBLISHER) }
        }
    }
}
