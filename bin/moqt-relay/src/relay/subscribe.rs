//! Downstream subscriptions, whether a subscriber asks (SUBSCRIBE) or the relay offers (PUBLISH).

use super::fetch_response::{self, Job};
use super::limits::{ANSWER_TIMEOUT, MAX_REQUEST_UPDATES};
use super::request::{Request, is_expiry};
use super::route::{self, Route};
use super::subscriber::{Ending, Notice, Snapshot, Subscriber};
use super::track::{Track, TrackState};
use super::{
    access::EXPIRED, outlet::Outlet, peer::Peer, refusals::NO_PUBLISHER, registry::Registry,
};
use crate::wire::params::{Params, key};
use crate::wire::{
    DoneCode, Error, Location, Message, Refusal, RefusalCode, ResetCode, Result, TrackName,
    message, publish_done, request_ok, vi,
};
use crate::{Either, either, filter::Selection, timeout};
use smol::{Task, Timer, channel::Receiver, future::FutureExt};
use std::sync::{Arc, atomic::Ordering};
use std::time::Duration;

const MAX_RENDEZVOUS: Duration = Duration::from_secs(300);
/// How long a subscriber may take over what was queued when its track ended.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);
/// How long another relay's SUBSCRIBE waits for answers from upstream that were asked for before it
/// came. In a loop, those may be waiting for it.
const LOOP_PATIENCE: Duration = Duration::from_secs(2);
/// The most fill fetch streams open on one subscription.
const MAX_FILLS: usize = 8;

/// Serves a SUBSCRIBE.
pub(super) async fn subscribe(
    peer: &Arc<Peer>,
    registry: &Registry,
    mut request: Request,
    subscribe: message::Subscribe,
) -> Result<()> {
    let name = TrackName::new(subscribe.track_namespace, subscribe.track_name);
    let params = Params(subscribe.parameters);
    let rendezvous = params.number(key::RENDEZVOUS_TIMEOUT).filter(|&ms| ms > 0);
    let new_group = params.number(key::NEW_GROUP_REQUEST);
    let route = peer.route_of(&params.0);
    let is_relay = route.hops() > 0;
    let mut may_deadlock = false;
    let joined = Selection::new(&params).and_then(|selection| {
        let fill = fill_selection(&selection, &params)?;
        registry.subscribe(&name, new_group, |track, state| {
            if let Some(group) = new_group {
                state.request_new_group(group);
            }
            may_deadlock = is_relay && state.demand.route().is_some();
            (Subscription::join(peer, track, state, selection, rendezvous.is_some(), route), fill)
        })
    });
    let (mut subscription, fill) = match joined {
        Ok(joined) => joined,
        Err(refusal) => return request.refuse(refusal).await,
    };
    let mut early_updates = Vec::new();
    let snapshot = match subscription
        .answer(&mut request, rendezvous, may_deadlock, &mut early_updates)
        .await?
    {
        Ok(snapshot) => snapshot,
        Err(refusal) => {
            drop(subscription);
            return request.refuse(refusal).await;
        }
    };
    let mut track_properties = snapshot.properties.for_request(&params);
    if is_relay {
        track_properties = route::with_rank(track_properties, subscription.track.lock().rank());
    }
    let ok = message::SubscribeOk {
        track_alias: vi(subscription.outlet.alias),
        parameters: request.terms().with_largest(snapshot.largest).0,
        track_properties,
    };
    request.send(&Message::SubscribeOk(ok)).await?;
    subscription.start_fill(subscribe.request_id.into(), fill, &snapshot);
    subscription.run(request, early_updates).await
}

/// Sends PUBLISH for a track that matches a SUBSCRIBE_TRACKS with these settings, and serves the
/// subscription. Objects flow from now on, without waiting for PUBLISH_OK (§10.11).
pub(super) fn offer(
    peer: &Arc<Peer>,
    mut request: Request,
    track: &Arc<Track>,
    selection: Selection,
    params: &Params,
) {
    let fill = fill_selection(&selection, params).ok().flatten();
    let parameters = Params::default()
        .with_number(key::FORWARD, (!selection.forward).then_some(0))
        .with_order(selection.order);
    let mut subscription = Subscription::join(
        peer,
        track,
        &mut track.lock(),
        selection,
        false,
        peer.own_route.clone(),
    );
    let (request_id, params) = (peer.session.request_id(), params.clone());
    peer.spawn(async move {
        let Ok(Notice::Accepted(snapshot)) = subscription.notices.recv().await else {
            return Ok(());
        };
        let name = &subscription.track.name;
        let publish = message::Publish {
            request_id,
            track_namespace: name.namespace.to_wire(),
            track_name: name.name.clone(),
            track_alias: vi(subscription.outlet.alias),
            parameters: parameters.with_largest(snapshot.largest).0,
            track_properties: snapshot.properties.for_request(&params),
        };
        request.send(&Message::Publish(publish)).await?;
        match timeout(ANSWER_TIMEOUT, request.reply()).await.transpose()? {
            Some(Message::RequestOk(ok)) if ok.track_properties.is_empty() => {}
            Some(Message::RequestError(_)) | None => return Ok(()),
            Some(other) => return Err(Error::unexpected(&other)),
        }
        subscription.start_fill(request_id.into(), fill, &snapshot);
        subscription.run(request, Vec::new()).await
    });
}

/// A fill's own parameters, and its settings with what it inherits (§5.1.3).
type Fill = Option<(Params, Selection)>;

fn fill_selection(selection: &Selection, params: &Params) -> std::result::Result<Fill, Refusal> {
    let Some(fill) = params.fill().filter(|_| selection.forward) else { return Ok(None) };
    let selection = selection.updated(&fill)?;
    Ok(Some((fill, selection)))
}

/// Dropping it leaves the track and resets whatever is still open.
struct Subscription {
    track: Arc<Track>,
    outlet: Arc<Outlet>,
    selection: Selection,
    notices: Receiver<Notice>,
    fills: Vec<Task<()>>,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.track.lock().remove_subscriber(self.outlet.id);
        self.outlet.abort(ResetCode::Cancelled);
    }
}

impl Subscription {
    fn join(
        peer: &Arc<Peer>,
        track: &Arc<Track>,
        state: &mut TrackState,
        selection: Selection,
        rendezvous: bool,
        route: Route,
    ) -> Self {
        let outlet = Outlet::new(peer);
        log::trace!("track {}: {peer} subscribes, with alias {}", track.name, outlet.alias);
        let (subscriber, notices) =
            Subscriber::new(outlet.clone(), selection.clone(), rendezvous, route);
        state.add_subscriber(subscriber);
        Self { track: track.clone(), outlet, selection, notices, fills: Vec::new() }
    }

    /// Waits for the track's verdict, for `rendezvous` milliseconds at most if given.
    async fn answer(
        &self,
        request: &mut Request,
        rendezvous: Option<u64>,
        mut may_deadlock: bool,
        updates: &mut Vec<Message>,
    ) -> Result<std::result::Result<Snapshot, Refusal>> {
        let limit = rendezvous.map(|ms| Duration::from_millis(ms).min(MAX_RENDEZVOUS));
        let mut expiry =
            limit.or(may_deadlock.then_some(LOOP_PATIENCE)).map_or_else(Timer::never, Timer::after);
        loop {
            let notice = async { self.notices.recv().await.ok() }.or(async {
                (&mut expiry).await;
                None
            });
            match either(notice, request.next()).await {
                Either::Left(Some(Notice::Accepted(snapshot))) => return Ok(Ok(snapshot)),
                Either::Left(Some(Notice::Refused(refusal))) => return Ok(Err(refusal)),
                Either::Left(None) if rendezvous.is_none() && may_deadlock => {
                    (expiry, may_deadlock) = (Timer::never(), false);
                    self.track.lock().stop_awaiting_upstreams(self.outlet.id);
                }
                Either::Left(_) => {
                    return Ok(Err(Refusal::new(RefusalCode::Timeout, "no publisher appeared")));
                }
                Either::Right(Ok(update @ Message::RequestUpdate(_)))
                    if updates.len() < MAX_REQUEST_UPDATES =>
                {
                    updates.push(update);
                }
                Either::Right(Ok(Message::RequestUpdate(_))) => {
                    let code = crate::wire::CloseCode::TooManyRequestUpdates;
                    return Err(Error::Violation(code, "over MAX_REQUEST_UPDATES".into()));
                }
                Either::Right(Err(error)) if is_expiry(&error) => return Ok(Err(EXPIRED)),
                Either::Right(other) => return Err(Error::unexpected(&other?)),
            }
        }
    }

    async fn run(mut self, mut request: Request, early_updates: Vec<Message>) -> Result<()> {
        let ending = match self.serve(&mut request, early_updates).await {
            Err(error) if is_expiry(&error) && request.permit.has_expired() => {
                self.leave();
                self.outlet.abort(ResetCode::ExpiredAuthToken);
                self.outlet.idle().await;
                Ending { code: DoneCode::Unauthorized, reason: EXPIRED.reason.into() }
            }
            outcome => outcome?,
        };
        let streams = self.outlet.streams_opened.load(Ordering::SeqCst);
        log::trace!("track {}: done for {}: {:?}", self.track.name, self.outlet.peer, ending.code);
        request.send(&publish_done(ending.code, streams, &ending.reason)).await?;
        drop(self);
        request.finish().await;
        Ok(())
    }

    /// Answers updates until the subscription is over and its streams have closed.
    async fn serve(
        &mut self,
        request: &mut Request,
        early_updates: Vec<Message>,
    ) -> Result<Ending> {
        let mut early_updates = early_updates.into_iter();
        let ending = loop {
            let update = match early_updates.next() {
                Some(update) => update,
                None => match either(self.notices.recv(), request.next()).await {
                    Either::Left(Ok(Notice::Done(ending))) => break ending,
                    Either::Left(_) => return Err(Error::Cancelled(ResetCode::Cancelled as u64)),
                    Either::Right(message) => message?,
                },
            };
            match request.check_update(update)?.and_then(|(id, params)| self.update(id, &params)) {
                Ok(largest) => {
                    request.send(&request_ok(request.terms().with_largest(largest))).await?
                }
                Err(refusal) => {
                    self.leave();
                    request.send(&refusal.message()).await?;
                    break Ending { code: DoneCode::UpdateFailed, reason: refusal.reason.into() };
                }
            }
        };
        self.drain(request, ending).await
    }

    /// Has nothing more queued for it.
    fn leave(&mut self) {
        self.fills.clear();
        self.track.lock().remove_subscriber(self.outlet.id);
    }

    /// Waits for the streams to close, as PUBLISH_DONE must (§10.12).
    async fn drain(&mut self, request: &mut Request, ending: Ending) -> Result<Ending> {
        let (outlet, fills) = (&self.outlet, std::mem::take(&mut self.fills));
        let mut closed = Box::pin(timeout(DRAIN_TIMEOUT, async {
            for fill in fills {
                fill.await;
            }
            outlet.idle().await;
        }));
        loop {
            let update = match either(&mut closed, request.next()).await {
                Either::Left(Some(())) => return Ok(ending),
                Either::Left(None) => break,
                Either::Right(update) => update?,
            };
            request.take_update(update).await?;
            request.send(&request_ok(Params::default())).await?;
        }
        outlet.abort(ResetCode::TooFarBehind);
        outlet.idle().await;
        Ok(Ending { code: DoneCode::TooFarBehind, reason: "the last streams were not read".into() })
    }

    /// Applies a REQUEST_UPDATE, and returns the Largest Object for its REQUEST_OK.
    fn update(
        &mut self,
        id: u64,
        params: &Params,
    ) -> std::result::Result<Option<Location>, Refusal> {
        let selection = self.selection.updated(params)?;
        let fill = fill_selection(&selection, params)?;
        self.fills.retain(|fill| !fill.is_finished());
        if fill.is_some() && self.fills.len() >= MAX_FILLS {
            return Err(Refusal::new(RefusalCode::ExcessiveLoad, "too many fills are open"));
        }
        let mut state = self.track.lock();
        let relocated = params.bytes(key::LOCATION_FILTER).is_some();
        state.update_subscriber(self.outlet.id, &selection, relocated);
        if let Some(group) = params.number(key::NEW_GROUP_REQUEST) {
            state.request_new_group(group);
        }
        let snapshot = state.snapshot().ok_or(NO_PUBLISHER)?;
        drop(state);
        self.outlet
            .prioritise(selection.priority, selection.order.unwrap_or(snapshot.properties.order()));
        self.selection = selection;
        self.start_fill(id, fill, &snapshot);
        Ok(snapshot.largest)
    }

    fn start_fill(&mut self, request_id: u64, fill: Fill, snapshot: &Snapshot) {
        let Some((params, mut selection)) = fill else { return };
        let Some(span) = selection.fetch_span(snapshot.largest) else { return };
        selection.order.get_or_insert(snapshot.properties.order());
        let route = self.outlet.peer.own_route.clone();
        let job =
            Job::new(request_id, selection, &params, span, snapshot.properties.clone(), route);
        self.fills.push(smol::spawn(fetch_response::fill(
            self.outlet.clone(),
            self.track.clone(),
            job,
        )));
    }
}
