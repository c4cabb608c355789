//! One track's subscription at one upstream, made again for as long as the track is wanted.
//!
//! The first SUBSCRIBE asks for an answer now, which subscribers that will not wait are owed. Later
//! ones wait there for a publisher, so that its first Object is not missed.

use super::links::{CONNECT_WAIT, Links};
use super::refusals::{NO_ANSWER, NO_PUBLISHER, NO_UPSTREAM};
use super::route::{self, Route};
use super::track::{Track, TrackState};
use super::upstream::{self, Publisher, Upstream};
use super::{catch_up::CatchUp, limits::ANSWER_TIMEOUT, peer::Peer, request::Request};
use crate::wire::params::{Params, key};
use crate::wire::{Error, Message, Refusal, message};
use crate::{Either, either, session, timeout};
use smol::future::FutureExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

const RENDEZVOUS_MS: u64 = 300_000;
/// A waiting SUBSCRIBE is replaced well before the upstream would end it.
const RENEWAL: Duration = Duration::from_secs(240);
const MIN_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(5);

pub(super) struct Follower {
    pub links: Arc<Links>,
    pub index: usize,
    pub track: Arc<Track>,
}

impl Follower {
    /// Returns when the track has ended.
    pub async fn run(self, mut new_group: Option<u64>) {
        let has_ended = |state: &TrackState| state.ended_at().is_some();
        let wanted = |state: &TrackState| match state.demand.route() {
            _ if has_ended(state) => Some(None),
            Some(_) => Some(Some(state.demand.round())),
            None => None,
        };
        while let Some(round) = self.track.until(wanted).await {
            let is_over = |state: &TrackState| {
                (state.demand.round() != round || has_ended(state)).then_some(())
            };
            self.track.until(is_over).or(self.follow(round, new_group.take())).await;
        }
    }

    async fn follow(&self, round: u64, new_group: Option<u64>) {
        let now = Params::default().with_number(key::NEW_GROUP_REQUEST, new_group);
        let outcome = match timeout(CONNECT_WAIT, self.links.session(self.index)).await {
            Some(Some(link)) => self.subscribe(&link, round, now).await,
            Some(None) => Err(NO_PUBLISHER),
            None => Err(NO_UPSTREAM),
        };
        self.track.lock().note_answer(round, self.index, outcome.as_ref().err());
        let mut pause = if outcome.is_ok() { MIN_PAUSE } else { Duration::ZERO };
        loop {
            self.rest(pause).await;
            let Some(link) = self.links.session(self.index).await else {
                return std::future::pending().await;
            };
            let (started, waiting) = (
                Instant::now(),
                Params::default().with_number(key::RENDEZVOUS_TIMEOUT, RENDEZVOUS_MS),
            );
            if let Err(refusal) = self.subscribe(&link, round, waiting).await {
                self.track.lock().note_answer(round, self.index, Some(&refusal));
            }
            let is_fresh_start = started.elapsed() > MAX_PAUSE || !link.peer.takes_requests();
            pause =
                if is_fresh_start { MIN_PAUSE } else { (pause * 2).clamp(MIN_PAUSE, MAX_PAUSE) };
        }
    }

    /// Pauses, but no longer once the track has lost its other supply.
    async fn rest(&self, pause: Duration) {
        let was_supplied = self.track.lock().is_established();
        let lost = |state: &TrackState| (was_supplied && !state.is_established()).then_some(());
        timeout(pause, self.track.until(lost)).await;
    }

    /// Subscribes, and returns when that subscription is over.
    async fn subscribe(&self, link: &Publisher, round: u64, params: Params) -> Result<(), Refusal> {
        let Publisher { peer, feeds, permit } = link;
        let (request, mut ok) = self.ask(peer, params).await?;
        let rank =
            if peer.relay_id().is_some() { route::take_rank(&mut ok.track_properties) } else { 0 };
        let snapshot = upstream::snapshot_of(ok.parameters, ok.track_properties)?;
        let (priority, largest) = (snapshot.properties.priority(), snapshot.largest);
        let (supply, resume_from) = {
            let mut state = self.track.lock();
            let resume_from = state.resume_from();
            let supply = state.add_relayed(&self.track, peer, rank).ok_or(NO_PUBLISHER)?;
            state.establish(&supply, snapshot);
            state.note_answer(round, self.index, None);
            (supply, resume_from)
        };
        let catch_up = CatchUp { peer, track: &self.track, gate: Arc::default() };
        let request =
            Request::new(request, peer, permit.clone(), self.track.name.namespace.clone());
        let serve = async {
            let gate = Some(catch_up.gate.clone());
            let binding = feeds.bind(ok.track_alias.into(), &self.track, priority, gate)?;
            let live = Upstream::new(peer, request, supply, binding, false).run();
            catch_up.around(resume_from, largest, live).await
        };
        if let Err(error) = serve.await {
            peer.session.close_if_violation(&error);
        }
        Ok(())
    }

    /// Sends SUBSCRIBE, and replaces it if its route is no longer that of a subscriber.
    async fn ask(
        &self,
        peer: &Peer,
        params: Params,
    ) -> Result<(session::Request, message::SubscribeOk), Refusal> {
        let waits = params.number(key::RENDEZVOUS_TIMEOUT).is_some();
        let mut replaced = None;
        loop {
            let route = self.track.lock().demand.route().cloned().ok_or(NO_PUBLISHER)?;
            let mut request = self.send(peer, &route, params.clone()).await?;
            drop(replaced.take());
            let rerouted =
                self.track.until(|state| (state.demand.route() != Some(&route)).then_some(()));
            let answer = either(peer.answer(&mut request), rerouted);
            match timeout(if waits { RENEWAL } else { ANSWER_TIMEOUT }, answer).await {
                Some(Either::Left(Ok(Message::SubscribeOk(ok)))) => return Ok((request, ok)),
                Some(Either::Left(answer)) => {
                    peer.session.close_if_violation(&Error::unexpected(&answer?));
                    return Err(NO_UPSTREAM);
                }
                None if !waits => return Err(NO_ANSWER),
                None | Some(Either::Right(())) => replaced = Some(request),
            }
        }
    }

    async fn send(
        &self,
        peer: &Peer,
        route: &Route,
        params: Params,
    ) -> Result<session::Request, Refusal> {
        let subscribe =
            upstream::subscribe_message(peer, &self.track.name, peer.routed(params, route));
        let sent = timeout(ANSWER_TIMEOUT, peer.session.request(&subscribe)).await;
        sent.ok_or(NO_ANSWER)?.map_err(|_| NO_UPSTREAM)
    }
}
