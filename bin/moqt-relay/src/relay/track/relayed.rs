//! A track that comes from other relays: who wants it, whom it may be taken from, and how it
//! outlasts their loss. `route` explains routes and ranks.

use super::{Supply, Track, TrackState};
use crate::relay::peer::Peer;
use crate::relay::refusals::NO_UPSTREAM;
use crate::relay::subscriber::{Ending, Notice};
use crate::wire::{DoneCode, Location, Refusal, RefusalCode};
use std::sync::Arc;
use std::time::{Duration, Instant};

impl Track {
    /// Waits until `check` gives a value. It is looked at again when the track's demand changes,
    /// when it loses its supply, and when it ends.
    pub async fn until<T>(&self, check: impl Fn(&TrackState) -> Option<T>) -> T {
        loop {
            let changed = {
                let state = self.lock();
                if let Some(value) = check(&state) {
                    return value;
                }
                state.changed.listen()
            };
            changed.await;
        }
    }
}

impl TrackState {
    /// Whether followers must be started: true the first time only.
    pub fn needs_followers(&mut self) -> bool {
        !std::mem::replace(&mut self.is_followed, true)
    }

    /// The track's longest way from a publisher.
    pub fn rank(&self) -> u64 {
        self.upstreams.iter().map(|upstream| upstream.rank).max().unwrap_or(0)
    }

    /// Adds an upstream that has the track at `rank`, unless it might have it from us.
    pub fn add_relayed(
        &mut self,
        track: &Arc<Track>,
        peer: &Arc<Peer>,
        rank: u64,
    ) -> Option<Supply> {
        let supplies_relays = self.subscribers.iter().any(|s| s.is_relay() && s.is_accepted());
        let through_it = rank.checked_add(1)?;
        if self.subscribers.is_empty() || (supplies_relays && through_it > self.rank()) {
            return None;
        }
        let mut supply = self.add_upstream(track, peer, false);
        supply.ending = None;
        self.upstreams.last_mut()?.rank = through_it;
        Some(supply)
    }

    /// Notes an upstream's answer in this `round` of the demand.
    pub fn note_answer(&mut self, round: u64, upstream: usize, refusal: Option<&Refusal>) {
        self.demand.decide(round, upstream);
        // That one upstream lacks the track says less than any other refusal.
        if let Some(refusal) = refusal
            && (refusal.code != RefusalCode::DoesNotExist || self.demand.count() == 1)
        {
            self.refusal = refusal.clone();
        }
        self.settle();
    }

    /// Lets a waiting subscriber be refused, though an upstream has yet to answer.
    pub fn stop_awaiting_upstreams(&mut self, subscription: u64) {
        for subscriber in self.subscribers.iter_mut().filter(|s| s.outlet.id == subscription) {
            subscriber.awaits_upstreams = false;
        }
        self.settle();
    }

    /// Has the upstreams no longer asked for this subscriber's sake, unless one supplies the track.
    pub fn stop_asking_for(&mut self, subscription: u64) {
        for subscriber in self.subscribers.iter_mut().filter(|s| s.outlet.id == subscription) {
            subscriber.has_place = false;
        }
        self.update_demand();
    }

    /// Where a new upstream subscription should catch up from. `None` if nothing can be missing.
    pub fn resume_from(&self) -> Option<Location> {
        let has_begun = self.cut_off.is_some() || self.ledger.window_start().is_some();
        has_begun.then(|| self.first_missing())
    }

    pub fn first_missing(&self) -> Location {
        self.ledger.first_missing(self.joined_at)
    }

    /// Does what depends on time.
    pub fn tidy(&mut self, upstream_grace: Duration) {
        self.cache.make_room();
        if self.is_established() {
            self.release_parked();
        } else if self.cut_off.is_some_and(|since| since.elapsed() >= upstream_grace) {
            let reason = "the upstream relay was lost";
            self.ending.get_or_insert(Ending::of_track(DoneCode::InternalError, reason));
            self.settle();
        }
    }

    /// Asks the upstreams by the shortest route of a subscriber. An accepted one always counts,
    /// since ranks keep those from forming a loop.
    pub(super) fn update_demand(&mut self) {
        if self.demand.count() == 0 {
            return;
        }
        let is_relayed = self.rank() > 0 || self.cut_off.is_some();
        let counted = self.subscribers.iter().filter(|s| s.has_place || is_relayed);
        let routes = counted.filter_map(|subscriber| match &subscriber.route {
            route if !route.is_spent() => Some(route),
            _ => subscriber.is_accepted().then_some(&subscriber.outlet.peer.own_route),
        });
        if self.demand.set(routes.min_by_key(|route| route.hops())) {
            self.changed.notify(usize::MAX);
        }
    }

    /// After the loss of an upstream that may come back. Clients are kept. Relays are sent away to
    /// ask again, since the track may come back at another rank, or even through them.
    pub(super) fn lose_upstream(&mut self) {
        // Another publisher's end still stands if nothing has come since.
        if self.ending_at != self.largest {
            self.ending = None;
        }
        if self.is_established() || self.ending.is_some() {
            return;
        }
        self.cut_off = Some(Instant::now());
        self.refusal = NO_UPSTREAM;
        let ending = Ending::interruption(DoneCode::GoingAway, NO_UPSTREAM.reason);
        let relays: Vec<_> =
            self.subscribers.extract_if(.., |s| s.is_relay() && s.is_accepted()).collect();
        for relay in relays {
            self.end_streams_of(relay.outlet.id);
            relay.notify(Notice::Done(ending.clone()));
        }
        self.changed.notify(usize::MAX);
    }
}
