//! One track: its ledger, cache, publishers and subscribers, under one lock.

mod objects;
mod relayed;

use super::memory::{LedgerAccount, Memory};
use super::refusals::{MALFORMED, NO_PUBLISHER};
use super::subscriber::{Ending, Notice, Snapshot, Subscriber};
use super::writers::{Source, WriterSet};
use super::{cache::Cache, demand::Demand};
use super::{id::unique_id, metrics::Metrics, peer::Peer};
use crate::filter::Selection;
use crate::ledger::{Fault, TrackEntry};
use crate::wait_for;
use crate::wire::properties::{TrackProperties, property};
use crate::wire::{DoneCode, Location, Refusal, ResetCode, TrackName};
use event_listener::Event;
use parking_lot::{Mutex, MutexGuard};
use smol::channel::{Receiver, Sender, bounded};
use std::collections::{BTreeMap, VecDeque};
use std::{convert::Infallible, sync::Arc, time::Instant};

pub(super) struct Track {
    pub id: u64,
    pub name: TrackName,
    state: Mutex<TrackState>,
    found_malformed: Event,
}

/// A track ends when its last publisher leaves. A later publisher starts a new one.
pub(super) struct TrackState {
    pub ledger: TrackEntry,
    account: LedgerAccount,
    pub cache: Cache,
    /// By Group ID and Subgroup ID.
    writers: BTreeMap<(u64, u64), WriterSet>,
    /// Sources that broke off, and since when.
    parked: VecDeque<(Source, Instant)>,
    subscribers: Vec<Subscriber>,
    upstreams: Vec<Upstream>,
    /// Set once a publisher has accepted or offered the track.
    properties: Option<Arc<TrackProperties>>,
    largest: Option<Location>,
    /// The NEW_GROUP_REQUEST sent upstream since the largest Group last grew.
    new_group_asked: Option<u64>,
    /// Why the latest publisher left.
    ending: Option<Ending>,
    /// The largest Location when it left.
    ending_at: Option<Location>,
    /// What subscribers that were not yet accepted hear if no publisher is found.
    refusal: Refusal,
    pub demand: Demand,
    is_followed: bool,
    /// The first Location that its first publisher was to send.
    joined_at: Location,
    /// Since when it has been waiting for an upstream to come back.
    cut_off: Option<Instant>,
    /// Wakes [`Track::until`].
    changed: Event,
    ended: Option<Instant>,
    malformed: bool,
    metrics: Arc<Metrics>,
}

struct Upstream {
    id: u64,
    peer: Arc<Peer>,
    /// Whether it came by PUBLISH, and so stays without subscribers.
    pushed: bool,
    established: bool,
    /// The track's rank by way of it: 0 for a publisher, and more for another relay.
    rank: u64,
    new_groups: Sender<u64>,
    /// Dropping it releases the publisher.
    _held: Sender<Infallible>,
}

/// A publisher's hold on a track. Dropping it takes the publisher away.
pub(super) struct Supply {
    pub track: Arc<Track>,
    id: u64,
    /// NEW_GROUP_REQUEST values to pass on.
    pub new_groups: Receiver<u64>,
    held: Receiver<Infallible>,
    /// What subscribers hear if this was the last publisher. `None` for an upstream that may come back.
    pub ending: Option<Ending>,
    /// What subscribers that were not yet accepted hear instead of `ending`.
    pub refusal: Refusal,
}

impl Supply {
    /// Waits until the track no longer wants this publisher.
    pub async fn released(&self) {
        let _ = self.held.recv().await;
    }
}

impl Drop for Supply {
    fn drop(&mut self) {
        let mut state = self.track.lock();
        let Some(place) = state.upstreams.iter().position(|up| up.id == self.id) else { return };
        log::trace!(
            "track {}: {} leaves as a publisher",
            self.track.name,
            state.upstreams[place].peer
        );
        match (state.upstreams.swap_remove(place).established, self.ending.take()) {
            (true, Some(ending)) => (state.ending, state.ending_at) = (Some(ending), state.largest),
            (true, None) => state.lose_upstream(),
            (false, _) => state.refusal = self.refusal.clone(),
        }
        state.settle();
    }
}

impl Track {
    pub fn new(
        name: TrackName,
        memory: &Memory,
        metrics: Arc<Metrics>,
        upstreams: usize,
    ) -> Arc<Self> {
        let state = TrackState {
            ledger: TrackEntry::default(),
            account: memory.account(),
            cache: memory.cache(),
            parked: VecDeque::new(),
            writers: BTreeMap::new(),
            subscribers: Vec::new(),
            upstreams: Vec::new(),
            properties: None,
            largest: None,
            new_group_asked: None,
            ending: None,
            ending_at: None,
            refusal: NO_PUBLISHER,
            demand: Demand::new(upstreams),
            is_followed: false,
            joined_at: Location::default(),
            cut_off: None,
            changed: Event::new(),
            ended: None,
            malformed: false,
            metrics,
        };
        Arc::new(Self { id: unique_id(), name, state: state.into(), found_malformed: Event::new() })
    }

    pub fn lock(&self) -> MutexGuard<'_, TrackState> {
        self.state.lock()
    }

    /// Waits until the track is found to be malformed.
    pub async fn malformed(&self) {
        wait_for(&self.found_malformed, || self.lock().malformed.then_some(())).await;
    }

    /// Ends a malformed track (§2.4.2).
    fn end_malformed(&self, state: &mut TrackState, fault: Fault) {
        log::warn!("track {} is malformed: {fault}", self.name);
        state.malformed = true;
        state.metrics.malformed_tracks.inc();
        state.cache.clear();
        state.upstreams.clear();
        for subscriber in &state.subscribers {
            subscriber.outlet.abort(ResetCode::MalformedTrack);
        }
        state.ending = Some(Ending { code: DoneCode::MalformedTrack, reason: fault.to_string() });
        state.refusal = MALFORMED;
        state.settle();
        self.found_malformed.notify(usize::MAX);
    }
}

impl TrackState {
    pub fn is_established(&self) -> bool {
        self.upstreams.iter().any(|upstream| upstream.established)
    }

    pub fn is_malformed(&self) -> bool {
        self.malformed
    }

    pub fn ended_at(&self) -> Option<Instant> {
        self.ended
    }

    pub fn has_subscribers(&self) -> bool {
        !self.subscribers.is_empty()
    }

    pub fn subscriber_count(&self) -> usize {
        self.subscribers.len()
    }

    pub fn is_supplied_by(&self, peer: u64) -> bool {
        self.upstreams.iter().any(|upstream| upstream.peer.id == peer)
    }

    /// Whether a SUBSCRIBE_TRACKS of `peer` is due a PUBLISH: the track came by PUBLISH, and the
    /// peer neither publishes it (§6.1) nor has a subscription to it already (§9.5).
    pub fn is_on_offer_to(&self, peer: u64) -> bool {
        self.upstreams.iter().any(|upstream| upstream.pushed)
            && !self.is_supplied_by(peer)
            && self.subscribers.iter().all(|subscriber| subscriber.outlet.peer.id != peer)
    }

    /// The publishers that may be sent a FETCH.
    pub fn publishers(&self) -> Vec<Arc<Peer>> {
        let able = self.upstreams.iter().filter(|up| up.established && up.peer.takes_requests());
        able.map(|upstream| upstream.peer.clone()).collect()
    }

    /// `None` if the track has never had a publisher.
    pub fn snapshot(&self) -> Option<Snapshot> {
        Some(Snapshot { largest: self.largest, properties: self.properties.clone()? })
    }

    pub fn add_upstream(&mut self, track: &Arc<Track>, peer: &Arc<Peer>, pushed: bool) -> Supply {
        debug_assert!(self.ended.is_none(), "a later publisher must start a new track");
        log::trace!("track {}: {peer} joins as a publisher", track.name);
        let id = unique_id();
        let (sender, new_groups) = bounded(1);
        let (_held, held) = bounded(1);
        self.upstreams.push(Upstream {
            id,
            peer: peer.clone(),
            pushed,
            established: false,
            rank: 0,
            new_groups: sender,
            _held,
        });
        let ending =
            Ending { code: DoneCode::InternalError, reason: "the publisher was lost".into() };
        Supply {
            track: track.clone(),
            id,
            new_groups,
            held,
            ending: Some(ending),
            refusal: NO_PUBLISHER,
        }
    }

    /// Marks a publisher's subscription as established, and accepts the subscribers that waited.
    pub fn establish(&mut self, supply: &Supply, snapshot: Snapshot) {
        let Some(upstream) = self.upstreams.iter_mut().find(|up| up.id == supply.id) else {
            return;
        };
        upstream.established = true;
        (self.cut_off, self.refusal) = (None, NO_PUBLISHER);
        if let (None, Some(largest)) = (&self.properties, snapshot.largest) {
            self.joined_at = Location::new(largest.group, largest.object.saturating_add(1));
        }
        self.note_largest(snapshot.largest);
        self.properties = Some(snapshot.properties.clone());
        let snapshot = Snapshot { largest: self.largest, ..snapshot };
        for subscriber in self.subscribers.iter_mut().filter(|s| !s.is_accepted()) {
            subscriber.accept(snapshot.clone());
        }
        self.update_demand();
    }

    pub fn note_largest(&mut self, location: Option<Location>) {
        if location.map(|at| at.group) > self.largest.map(|at| at.group) {
            self.new_group_asked = None;
        }
        self.largest = self.largest.max(location);
    }

    /// Adds a subscriber. Objects flow to it from the moment it is accepted, under this lock.
    pub fn add_subscriber(&mut self, mut subscriber: Subscriber) {
        if let Some(snapshot) = self.snapshot().filter(|_| self.is_established()) {
            subscriber.accept(snapshot);
        }
        self.subscribers.push(subscriber);
        self.update_demand();
        self.settle();
    }

    /// Applies a REQUEST_UPDATE. `relocated` says that it carried a Location Filter.
    pub fn update_subscriber(&mut self, id: u64, selection: &Selection, relocated: bool) {
        let Some(subscriber) = self.subscribers.iter_mut().find(|s| s.outlet.id == id) else {
            return;
        };
        subscriber.selection = selection.clone();
        if relocated {
            subscriber.locate(self.largest);
        }
        if !selection.forward {
            self.end_streams_of(id);
        }
    }

    pub fn remove_subscriber(&mut self, id: u64) {
        self.subscribers.retain(|subscriber| subscriber.outlet.id != id);
        self.end_streams_of(id);
        self.release_if_unwanted();
    }

    /// Passes on a NEW_GROUP_REQUEST, if §10.2.19 says to.
    pub fn request_new_group(&mut self, group: u64) {
        let dynamic = self.properties.as_ref().and_then(|p| p.number(property::DYNAMIC_GROUPS));
        let new = group == 0 || Some(group) > self.largest.map(|at| at.group);
        if dynamic == Some(1) && new && self.new_group_asked < Some(group) {
            self.new_group_asked = Some(group);
            for upstream in self.upstreams.iter().filter(|upstream| upstream.established) {
                let _ = upstream.new_groups.force_send(group);
            }
        }
    }

    fn end_streams_of(&mut self, subscription: u64) {
        for set in self.writers.values_mut() {
            set.forget(subscription);
        }
    }

    /// Without subscribers, drops the publishers that the relay asked, and ends the track if no
    /// other is left.
    fn release_if_unwanted(&mut self) {
        self.update_demand();
        if self.subscribers.is_empty() {
            self.upstreams.retain(|upstream| upstream.pushed);
            if self.upstreams.is_empty() {
                self.ended.get_or_insert_with(Instant::now);
                self.writers.clear();
                self.parked.clear();
                self.changed.notify(usize::MAX);
            }
        }
    }

    /// Without a publisher, ends or refuses every subscription, except those that wait for one.
    fn settle(&mut self) {
        if !self.upstreams.is_empty() {
            return;
        }
        let undecided = self.demand.is_undecided();
        self.subscribers.retain(|subscriber| {
            let notice = match &self.ending {
                Some(ending) if subscriber.is_accepted() => Notice::Done(ending.clone()),
                None if subscriber.is_accepted()
                    || subscriber.waits_after(&self.refusal)
                    || (undecided && subscriber.awaits_upstreams) =>
                {
                    return true;
                }
                _ => Notice::Refused(self.refusal.clone()),
            };
            subscriber.notify(notice);
            false
        });
        self.release_if_unwanted();
    }
}
