//! Which tracks and namespaces exist, and who is waiting to hear of them (§9.5).

use super::refusals::{NO_PUBLISHER, NO_UPSTREAM};
use super::track::{Supply, Track, TrackState};
use super::upstream::{self, Publisher};
use super::{follow::Follower, links::Links, memory::Memory, route::Route};
use super::{id::unique_id, limits::Limits, metrics::Metrics, peer::Peer};
use crate::Either;
use crate::wire::{Namespace, Refusal, RefusalCode, TrackName};
use parking_lot::Mutex;
use smol::channel::{Receiver, Sender, bounded};
use std::collections::{BTreeMap, BTreeSet};
use std::{sync::Arc, time::Duration};

/// How long the cache of a track that has ended still answers FETCH.
const RETENTION: Duration = Duration::from_secs(30);

pub(super) struct Registry {
    limits: Limits,
    memory: Memory,
    links: Arc<Links>,
    metrics: Arc<Metrics>,
    tables: Mutex<Tables>,
}

#[derive(Default)]
struct Tables {
    tracks: BTreeMap<TrackName, Arc<Track>>,
    /// Tracks that have ended, kept for their caches.
    ended: BTreeMap<TrackName, Arc<Track>>,
    announcements: BTreeMap<u64, (Namespace, Publisher)>,
    watchers: BTreeMap<u64, Watcher>,
}

/// What a watcher hears of. A session's prefixes may not overlap within one kind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Interest {
    Namespaces,
    Tracks,
}

struct Watcher {
    peer: u64,
    interest: Interest,
    prefix: Namespace,
    wake: Sender<()>,
}

impl Registry {
    pub fn new(limits: &Limits, metrics: Arc<Metrics>, links: Arc<Links>) -> Self {
        Self {
            limits: limits.clone(),
            memory: Memory::new(limits),
            links,
            metrics,
            tables: Mutex::default(),
        }
    }

    /// Lets `join` add a subscriber to the track, and asks publishers of its namespace, and the
    /// upstreams, for it.
    pub fn subscribe<T>(
        &self,
        name: &TrackName,
        new_group: Option<u64>,
        join: impl FnOnce(&Arc<Track>, &mut TrackState) -> T,
    ) -> Result<T, Refusal> {
        let mut tables = self.tables.lock();
        let announcers = tables.announcers(name);
        self.with_track(&mut tables, name, |track, state| {
            if !state.is_established() || !state.has_subscribers() {
                for publisher in &announcers {
                    pull(publisher, track, state, new_group);
                }
            }
            if state.needs_followers() {
                for index in 0..self.links.count() {
                    let follower =
                        Follower { links: self.links.clone(), index, track: track.clone() };
                    smol::spawn(Box::pin(follower.run(new_group))).detach();
                }
            }
            join(track, state)
        })
    }

    /// Adds `peer` as a publisher of the track, on its own initiative, and lets `establish` set
    /// the track up before watchers hear of it.
    pub fn publish(
        &self,
        name: &TrackName,
        peer: &Arc<Peer>,
        establish: impl FnOnce(&Supply, &mut TrackState),
    ) -> Result<Supply, Refusal> {
        let mut tables = self.tables.lock();
        let supply = self.with_track(&mut tables, name, |track, state| {
            let supply = state.add_upstream(track, peer, true);
            establish(&supply, state);
            supply
        })?;
        tables.wake(Interest::Tracks, &name.namespace);
        Ok(supply)
    }

    /// Runs `change` on the track of this name that has not ended, making one if need be.
    fn with_track<T>(
        &self,
        tables: &mut Tables,
        name: &TrackName,
        change: impl FnOnce(&Arc<Track>, &mut TrackState) -> T,
    ) -> Result<T, Refusal> {
        if let Some(track) = tables.tracks.get(name).cloned() {
            let mut state = track.lock();
            if state.ended_at().is_none() {
                return Ok(change(&track, &mut state));
            }
            if state.snapshot().is_some() {
                tables.ended.insert(name.clone(), track.clone());
            }
            tables.tracks.remove(name);
        }
        if tables.tracks.len() + tables.ended.len() >= self.limits.max_tracks {
            tables.sweep();
            if tables.tracks.len() >= self.limits.max_tracks {
                return Err(Refusal::new(RefusalCode::ExcessiveLoad, "too many tracks"));
            }
            if tables.tracks.len() + tables.ended.len() >= self.limits.max_tracks {
                tables.ended.pop_first();
            }
        }
        let track =
            Track::new(name.clone(), &self.memory, self.metrics.clone(), self.links.count());
        tables.tracks.insert(name.clone(), track.clone());
        Ok(change(&track, &mut track.lock()))
    }

    /// Where a FETCH or TRACK_STATUS that came by `route` is answered from.
    pub async fn locate(&self, name: &TrackName, route: &Route) -> Origin {
        let (mut peers, past) = {
            let tables = self.tables.lock();
            let current = tables.tracks.get(name);
            if let Some(track) = current.filter(|track| track.lock().is_established()) {
                return Origin { peers: Vec::new(), track: Ok(track.clone()) };
            }
            let peers: Vec<_> = tables.announcers(name).into_iter().map(|it| it.peer).collect();
            let past = current.filter(|track| track.lock().snapshot().is_some());
            let past = past.or(tables.ended.get(name)).filter(|_| peers.is_empty()).cloned();
            (peers, past)
        };
        let has_others = !peers.is_empty() || past.is_some();
        let upstreams =
            if has_others { Some(self.links.peers()) } else { self.links.reachable().await };
        let refusal = if upstreams.is_some() { NO_PUBLISHER } else { NO_UPSTREAM };
        peers.extend(upstreams.into_iter().flatten().filter(|peer| peer.is_onward(route)));
        Origin { peers, track: past.ok_or(refusal) }
    }

    /// Records a PUBLISH_NAMESPACE, and asks `publisher` for the wanted tracks under it.
    pub fn announce(
        &self,
        namespace: Namespace,
        publisher: &Publisher,
    ) -> Result<Registration<'_>, Refusal> {
        let mut tables = self.tables.lock();
        if tables.announcements.len() >= self.limits.max_tracks {
            return Err(Refusal::new(RefusalCode::ExcessiveLoad, "too many namespaces"));
        }
        for track in tables.tracks_under(&namespace) {
            let mut state = track.lock();
            if state.has_subscribers() {
                pull(publisher, track, &mut state, None);
            }
        }
        tables.wake(Interest::Namespaces, &namespace);
        let id = unique_id();
        tables.announcements.insert(id, (namespace, publisher.clone()));
        Ok(Registration { registry: self, id })
    }

    /// Adds a watcher. The channel fires when something under its prefix may have changed.
    pub fn watch(
        &self,
        peer: u64,
        interest: Interest,
        prefix: &Namespace,
    ) -> Result<(Registration<'_>, Receiver<()>), Refusal> {
        let id = unique_id();
        let (wake, changes) = bounded(1);
        let mut tables = self.tables.lock();
        tables.check_overlap(id, peer, interest, prefix)?;
        tables.watchers.insert(id, Watcher { peer, interest, prefix: prefix.clone(), wake });
        Ok((Registration { registry: self, id }, changes))
    }

    pub fn namespaces_under(&self, prefix: &Namespace) -> BTreeSet<Namespace> {
        let tables = self.tables.lock();
        let all = tables.announcements.values().map(|(namespace, _)| namespace);
        all.filter(|namespace| namespace.starts_with(prefix)).cloned().collect()
    }

    pub fn tracks_under(&self, prefix: &Namespace) -> Vec<Arc<Track>> {
        self.tables.lock().tracks_under(prefix).cloned().collect()
    }

    /// Brings the gauges of tracks up to date.
    pub fn measure(&self) {
        let (mut tracks, mut subscriptions) = (0, 0);
        for track in self.tables.lock().tracks.values() {
            let state = track.lock();
            tracks += i64::from(state.ended_at().is_none());
            subscriptions += state.subscriber_count() as i64;
        }
        self.metrics.tracks.set(tracks);
        self.metrics.subscriptions.set(subscriptions);
        self.metrics.cache_bytes.set(self.memory.used() as i64);
    }

    pub fn sweep(&self, upstream_grace: Duration) {
        let mut tables = self.tables.lock();
        tables.sweep();
        for track in tables.ended.values().chain(tables.tracks.values()) {
            track.lock().tidy(upstream_grace);
        }
    }
}

pub(super) struct Origin {
    /// Those to ask first: the publishers of its namespace, and the upstreams.
    peers: Vec<Arc<Peer>>,
    /// The track, if it has or lately had a publisher.
    track: Result<Arc<Track>, Refusal>,
}

impl Origin {
    /// The first answer of a peer to `ask`, or else the track.
    pub async fn ask<T, F: Future<Output = Result<T, Refusal>>>(
        mut self,
        ask: impl Fn(Arc<Peer>) -> F,
    ) -> Result<Either<T, Arc<Track>>, Refusal> {
        for peer in self.peers {
            match (ask(peer).await, &mut self.track) {
                (Ok(answer), _) => return Ok(Either::Left(answer)),
                // That one peer lacks the track says less than any other refusal.
                (Err(refusal), Err(kept)) if kept.code == RefusalCode::DoesNotExist => {
                    *kept = refusal
                }
                (Err(_), _) => {}
            }
        }
        self.track.map(Either::Right)
    }
}

/// An announcement or a watcher. Dropping it takes that out of the registry.
pub(super) struct Registration<'a> {
    registry: &'a Registry,
    id: u64,
}

impl Registration<'_> {
    /// Changes a watcher's prefix (§10.9.2).
    pub fn move_to(&self, prefix: &Namespace) -> Result<(), Refusal> {
        let mut tables = self.registry.tables.lock();
        if let Some(watcher) = tables.watchers.get(&self.id) {
            tables.check_overlap(self.id, watcher.peer, watcher.interest, prefix)?;
        }
        if let Some(watcher) = tables.watchers.get_mut(&self.id) {
            watcher.prefix = prefix.clone();
        }
        Ok(())
    }
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        let mut tables = self.registry.tables.lock();
        tables.watchers.remove(&self.id);
        if let Some((namespace, _)) = tables.announcements.remove(&self.id) {
            tables.wake(Interest::Namespaces, &namespace);
        }
    }
}

impl Tables {
    /// The sessions that have published a namespace above `name`, each once, oldest first.
    fn announcers(&self, name: &TrackName) -> Vec<Publisher> {
        let mut by_id = BTreeMap::new();
        for (prefix, publisher) in self.announcements.values() {
            if name.namespace.starts_with(prefix)
                && publisher.peer.takes_requests()
                && !publisher.permit.has_expired()
            {
                by_id.insert(publisher.peer.id, publisher.clone());
            }
        }
        by_id.into_values().collect()
    }

    fn tracks_under(&self, prefix: &Namespace) -> impl Iterator<Item = &Arc<Track>> {
        let first = TrackName { namespace: prefix.clone(), name: Vec::new() };
        let from_first = self.tracks.range(first..).map(|(_, track)| track);
        from_first.take_while(|track| track.name.namespace.starts_with(prefix))
    }

    fn wake(&self, interest: Interest, namespace: &Namespace) {
        for watcher in self.watchers.values() {
            if watcher.interest == interest && namespace.starts_with(&watcher.prefix) {
                let _ = watcher.wake.try_send(());
            }
        }
    }

    fn check_overlap(
        &self,
        id: u64,
        peer: u64,
        interest: Interest,
        prefix: &Namespace,
    ) -> Result<(), Refusal> {
        let overlaps = self.watchers.iter().any(|(&other_id, other)| {
            other_id != id
                && (other.peer, other.interest) == (peer, interest)
                && (other.prefix.starts_with(prefix) || prefix.starts_with(&other.prefix))
        });
        if overlaps {
            return Err(Refusal::new(RefusalCode::PrefixOverlap, "the prefix overlaps another"));
        }
        Ok(())
    }

    fn sweep(&mut self) {
        let over = self.tracks.extract_if(.., |_, track| track.lock().ended_at().is_some());
        self.ended.extend(over.filter(|(_, track)| track.lock().snapshot().is_some()));
        self.ended
            .retain(|_, track| track.lock().ended_at().is_some_and(|at| at.elapsed() < RETENTION));
    }
}

/// Subscribes to `track` at `publisher`, unless that already supplies it.
fn pull(publisher: &Publisher, track: &Arc<Track>, state: &mut TrackState, new_group: Option<u64>) {
    let peer = &publisher.peer;
    if !state.is_supplied_by(peer.id) {
        let supply = state.add_upstream(track, peer, false);
        peer.spawn(upstream::pull(publisher.clone(), supply, new_group));
    }
}
