//! One track: its ledger, cache, publishers and subscribers, under one lock.

use super::cache::Cache;
use super::outlet::Outlet;
use super::refusals::{MALFORMED, NO_PUBLISHER};
use super::subscriber::{Ending, Notice, Snapshot, Subscriber};
use super::writers::{Source, WriterSet};
use super::{id::unique_id, metrics::Metrics, peer::Peer};
use crate::filter::Selection;
use crate::ledger::{Claim, Dropped, Fault, PriorGaps, TrackEntry};
use crate::wire::properties::{TrackProperties, property};
use crate::wire::{DoneCode, Location, Refusal, ResetCode, TrackName, object::Object};
use crate::{budget::Budget, wait_for};
use event_listener::Event;
use parking_lot::{Mutex, MutexGuard};
use smol::channel::{Receiver, Sender, bounded};
use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Instant};

pub(super) struct Track {
    pub id: u64,
    pub name: TrackName,
    state: Mutex<TrackState>,
    found_malformed: Event,
}

/// A track ends when its last publisher leaves. A later publisher starts a new one.
pub(super) struct TrackState {
    pub ledger: TrackEntry,
    pub cache: Cache,
    /// By Group ID and Subgroup ID.
    writers: BTreeMap<(u64, u64), WriterSet>,
    subscribers: Vec<Subscriber>,
    upstreams: Vec<Upstream>,
    /// Set once a publisher has accepted or offered the track.
    properties: Option<Arc<TrackProperties>>,
    largest: Option<Location>,
    /// The NEW_GROUP_REQUEST sent upstream since the largest Group last grew.
    new_group_asked: Option<u64>,
    /// Why the latest publisher left.
    ending: Option<Ending>,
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
    /// What subscribers hear if this was the last publisher.
    pub ending: Ending,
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
        if state.upstreams.swap_remove(place).established {
            state.ending = Some(self.ending.clone());
        }
        if state.upstreams.is_empty() {
            state.lose_publishers(&self.refusal);
        }
    }
}

impl Track {
    pub fn new(
        name: TrackName,
        cache_space: Arc<Budget>,
        cache_limit: usize,
        metrics: Arc<Metrics>,
    ) -> Arc<Self> {
        let state = TrackState {
            ledger: TrackEntry::default(),
            cache: Cache::new(cache_space, cache_limit),
            writers: BTreeMap::new(),
            subscribers: Vec::new(),
            upstreams: Vec::new(),
            properties: None,
            largest: None,
            new_group_asked: None,
            ending: None,
            ended: None,
            malformed: false,
            metrics,
        };
        Arc::new(Self { id: unique_id(), name, state: state.into(), found_malformed: Event::new() })
    }

    pub fn lock(&self) -> MutexGuard<'_, TrackState> {
        self.state.lock()
    }

    /// Takes a live Object, from the subgroup stream `source` or else a datagram.
    pub fn receive(
        &self,
        object: Object,
        gaps: Result<PriorGaps, Fault>,
        source: Option<&mut Source>,
    ) {
        let mut state = self.lock();
        if state.ended.is_some() {
            return;
        }
        if let Err(fault) =
            gaps.and_then(|gaps| state.receive(&self.name, Arc::new(object), gaps, source))
        {
            self.end_malformed(&mut state, fault);
        }
    }

    /// Takes the end of a subgroup stream: a FIN if `finished`.
    pub fn close_source(&self, source: &Source, finished: bool) {
        let mut state = self.lock();
        if state.ended.is_some() {
            return;
        }
        if let Err(fault) = state.close_source(source, finished) {
            self.end_malformed(&mut state, fault);
        }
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
        state.lose_publishers(&MALFORMED);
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
            new_groups: sender,
            _held,
        });
        let ending =
            Ending { code: DoneCode::InternalError, reason: "the publisher was lost".into() };
        Supply { track: track.clone(), id, new_groups, held, ending, refusal: NO_PUBLISHER }
    }

    /// Marks a publisher's subscription as established, and accepts the subscribers that waited.
    pub fn establish(&mut self, supply: &Supply, snapshot: Snapshot) {
        let Some(upstream) = self.upstreams.iter_mut().find(|up| up.id == supply.id) else {
            return;
        };
        upstream.established = true;
        self.note_largest(snapshot.largest);
        self.properties = Some(snapshot.properties.clone());
        let snapshot = Snapshot { largest: self.largest, ..snapshot };
        for subscriber in self.subscribers.iter_mut().filter(|s| !s.is_accepted()) {
            subscriber.accept(snapshot.clone());
        }
    }

    pub fn note_largest(&mut self, location: Option<Location>) {
        if location.map(|at| at.group) > self.largest.map(|at| at.group) {
            self.new_group_asked = None;
        }
        self.largest = self.largest.max(location);
    }

    /// Adds a subscriber. Objects flow to it from the moment it is accepted, under this lock.
    pub fn add_subscriber(
        &mut self,
        outlet: Arc<Outlet>,
        selection: Selection,
        rendezvous: bool,
    ) -> Receiver<Notice> {
        let (mut subscriber, receiver) = Subscriber::new(outlet, selection, rendezvous);
        if let Some(snapshot) = self.snapshot().filter(|_| self.is_established()) {
            subscriber.accept(snapshot);
        } else if self.upstreams.is_empty() && !rendezvous {
            subscriber.notify(Notice::Refused(NO_PUBLISHER));
            self.release_if_unwanted();
            return receiver;
        }
        self.subscribers.push(subscriber);
        receiver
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
        if self.subscribers.is_empty() {
            self.upstreams.retain(|upstream| upstream.pushed);
            if self.upstreams.is_empty() {
                self.ended.get_or_insert_with(Instant::now);
                self.writers.clear();
            }
        }
    }

    /// Ends or refuses every subscription, except those that wait for another publisher.
    fn lose_publishers(&mut self, refusal: &Refusal) {
        self.subscribers.retain(|subscriber| {
            let notice = match &self.ending {
                Some(ending) if subscriber.is_accepted() => Notice::Done(ending.clone()),
                None if subscriber.waits_after(refusal) => return true,
                _ => Notice::Refused(refusal.clone()),
            };
            subscriber.notify(notice);
            false
        });
        self.release_if_unwanted();
    }

    fn receive(
        &mut self,
        name: &TrackName,
        object: Arc<Object>,
        gaps: PriorGaps,
        source: Option<&mut Source>,
    ) -> Result<(), Fault> {
        let Some(properties) = self.properties.clone() else { return Ok(()) };
        let at = object.location;
        if self.cache.contradicts(&object) && !self.ledger.in_gap(at) {
            return Err(Fault::DifferentDuplicate);
        }
        let new_gaps = self.ledger.new_gaps(at.group, gaps);
        let claim = self.ledger.admit(&object, gaps);
        log::trace!("track {name}: Object {}/{}: {claim:?}", at.group, at.object);
        match claim {
            Claim::Malformed(fault) => return Err(fault),
            Claim::Drop(Dropped::Duplicate) => _ = self.metrics.duplicates.inc(),
            Claim::Drop(Dropped::InGap) => _ = self.metrics.objects_in_gaps.inc(),
            Claim::Fresh => {
                self.metrics.objects.inc();
                self.metrics.object_bytes.inc_by(object.payload.len() as u64);
                self.metrics.gaps.inc_by(new_gaps);
                self.note_largest(Some(at));
                self.cache.insert(object.clone(), self.ledger.window_start());
            }
        }
        match (source, object.subgroup) {
            (Some(source), Some(subgroup)) => {
                let set = self.writers.entry((at.group, subgroup));
                let set = set.or_insert_with(|| WriterSet::new(&self.ledger, at.group, subgroup));
                set.attach(source, subgroup, at.object);
                if claim == Claim::Fresh {
                    set.forward(
                        &object,
                        gaps,
                        source,
                        &self.ledger,
                        &self.subscribers,
                        &properties,
                    );
                }
                if claim != Claim::Drop(Dropped::InGap) {
                    set.note_existing(source, at.object);
                }
            }
            _ if claim == Claim::Fresh => {
                let wanting = self.subscribers.iter().filter(|subscriber| subscriber.wants(at));
                for subscriber in wanting.filter(|s| s.selection.passes(&object, &properties)) {
                    subscriber.outlet.send_datagram(&object);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn close_source(&mut self, source: &Source, finished: bool) -> Result<(), Fault> {
        let Some((subgroup, last)) = source.position() else { return Ok(()) };
        let ends_group = source.header.ends_group;
        let complete = finished && self.ledger.finish_subgroup(last, subgroup, ends_group)?;
        let key = (last.group, subgroup);
        let Some(set) = self.writers.get_mut(&key) else { return Ok(()) };
        let was_last = set.detach(source, complete);
        if was_last {
            self.writers.remove(&key);
        }
        Ok(())
    }
}
