//! Every decision of the event graph, free of sockets, timers and threads.
//!
//! The caller gives it the time with [`Engine::set_time`], then an input, and then carries out the
//! [`Action`]s that it returns. The node and the simulator both run this code.
//!
//! The engine itself only dispatches. Each peer has a set of small machines, listed in `peer`, which
//! own their state and reach the graph and their connection through a `Context`. What one peer's
//! machines have to tell the others comes back as `News`.

mod action;
mod allowance;
mod candidate;
mod connection;
mod context;
mod dialect;
mod feed;
mod goal;
mod handover;
mod inbox;
mod link_share;
mod met;
mod neighbour;
mod own;
mod pacer;
mod peer;
mod polling;
mod published;
mod push;
mod push_static;
mod rate;
mod relay;
mod repair;
mod room;
mod sending;
mod serve;
mod shortage;
mod spare;
mod transfer;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use log::info;

pub use self::action::{Action, Signal, Status};
use self::allowance::Holdings;
use self::candidate::Candidate;
pub use self::connection::{PeerId, PeerProfile};
use self::context::{News, Shared};
use self::link_share::Source;
pub use self::neighbour::{Neighbour, SpareState};
pub use self::own::{Cover, Evidence, Finding};
use self::pacer::Pacer;
pub use self::pacer::Weight;
use self::peer::Peer;
use self::published::Published;
pub use self::sending::{Link, Outgoing};
pub use self::shortage::Shortage;
use self::spare::Spares;
use super::graph::{Graph, PRUNE_GRACE_MS};
use super::import::import_legacy_trees;
use super::proto::GraphMessage;
use super::{AdmissionPtr, Budget, EventId, Header, JournalReader, Settings, Slot};
use crate::clock::Now;
use crate::kvdb::{StoreError, StorePtr};
use crate::net::{Identity, PeerName};

/// The wall clock has jumped when it moves this much more or less than the monotonic one.
const JUMP_MS: u64 = 10_000;

/// The event graph's state machine.
pub struct Engine {
    shared: Shared,
    /// A peer is taken out of the map while it runs, so that it can look at the others.
    peers: BTreeMap<PeerId, Box<Peer>>,
    spares: Spares,
    /// Own events that have come back, and are kept from their witnesses for now.
    withheld: VecDeque<Withheld>,
    pacer: Pacer,
    published: Published,
    /// Whether the node dials peers at all.
    dials: bool,
}

struct Withheld {
    until_ms: u64,
    slot: Slot,
    event: Candidate,
    source: Source,
    witnesses: Vec<PeerName>,
}

impl Engine {
    /// Loads the graph from `store`, importing the trees of darkirc 0.5.1 if it has any.
    pub fn open(
        settings: Settings,
        store: StorePtr,
        admission: Option<AdmissionPtr>,
        now: Now,
        seed: [u8; 32],
    ) -> Result<Self, StoreError> {
        Self::open_within(Budget::UNLIMITED, settings, store, admission, now, seed)
    }

    /// The same, for a graph that keeps to `budget`.
    pub fn open_within(
        budget: Budget,
        settings: Settings,
        store: StorePtr,
        admission: Option<AdmissionPtr>,
        now: Now,
        seed: [u8; 32],
    ) -> Result<Self, StoreError> {
        let mut graph = Graph::open(store, settings, budget, admission.as_ref(), now.wall_ms)?;
        graph.open_slots(Slot::at(now.wall_ms));
        import_legacy_trees(&mut graph)?;
        Ok(Self {
            shared: Shared::new(graph, admission, now, seed)?,
            peers: BTreeMap::new(),
            spares: Spares::default(),
            withheld: VecDeque::new(),
            pacer: Pacer::default(),
            published: Published::default(),
            dials: false,
        })
    }

    /// Tells the engine the time. Call it before anything else that depends on it.
    pub fn set_time(&mut self, now: Now) {
        let before = std::mem::replace(&mut self.shared.now, now);
        let expected = before.wall_ms + now.mono_ms.saturating_sub(before.mono_ms);
        if Slot::at(now.wall_ms) != self.shared.open {
            self.shared.rotate();
            self.published.forget_before(self.shared.oldest_slot());
            self.for_each_peer(Peer::on_rotation);
            self.shared.signal(Signal::Rotated);
        }
        if expected.abs_diff(now.wall_ms) > JUMP_MS {
            info!("The clock jumped; catching up with peers");
            self.for_each_peer(Peer::on_clock_jump);
            self.close_spare();
        }
        self.shared.graph.prune(now.wall_ms);
    }

    /// Does what has come due.
    pub fn tick(&mut self) {
        let now_ms = self.shared.now.mono_ms;
        if self.shared.refresh_servable_ms.take_if(|at_ms| *at_ms <= now_ms).is_some() {
            self.shared.refresh_servable();
        }
        while let Some(due) = self.withheld.pop_front_if(|next| next.until_ms <= now_ms) {
            let is_witness = |peer: &&mut Box<Peer>| due.witnesses.contains(&peer.name());
            for peer in self.peers.values_mut().filter(is_witness) {
                peer.relay_unless_held(&mut self.shared, due.slot, &due.event, due.source);
            }
        }
        self.spread_news(None);
        let due = self.peers.values().filter(|peer| peer.conn.wake_ms <= now_ms);
        for id in due.map(|peer| peer.conn.id).collect::<Vec<_>>() {
            self.poll_peer(id);
        }
        self.spares.poll(&mut self.shared);
    }

    /// The monotonic time at which [`Engine::tick`] next has something to do.
    pub fn next_deadline(&self) -> u64 {
        let Shared { open, now, refresh_servable_ms, .. } = self.shared;
        let prune_at = open.start_ms() + PRUNE_GRACE_MS;
        let wall = if now.wall_ms < prune_at { prune_at } else { open.next().start_ms() };
        let release_ms = self.withheld.front().map(|next| next.until_ms);
        let timers = [refresh_servable_ms, release_ms, self.spares.wake_ms()].into_iter().flatten();
        let wakes = self.peers.values().map(|peer| peer.conn.wake_ms);
        wakes.chain(timers).fold(now.mono_ms + wall.saturating_sub(now.wall_ms), u64::min)
    }

    /// What the caller must now do, in order.
    pub fn take_actions(&mut self) -> Vec<Action> {
        let first_holders = self.shared.own.take_first_holders();
        let mut actions = std::mem::take(&mut self.shared.actions);
        self.shared.put_bytes = 0;
        actions
            .extend(first_holders.map(|(id, peer)| Action::Signal(Signal::Witnessed { id, peer })));
        actions
    }

    /// A connection has finished its handshake. It counts as a peer of its own.
    pub fn connect(&mut self, id: PeerId, profile: PeerProfile) {
        self.connect_as(id, profile, Identity::new(PeerName(!id.0)));
    }

    /// The same, for a connection that may lead to the same node as another.
    pub fn connect_as(&mut self, id: PeerId, profile: PeerProfile, identity: Identity) {
        let peer = Box::new(Peer::new(id, profile, identity, &self.shared));
        if let Some(replaced) = self.peers.insert(id, peer) {
            self.shared.allowance.replace(replaced.holdings, Holdings::default());
        }
        self.poll_peer(id);
    }

    /// A connection has closed.
    pub fn disconnect(&mut self, id: PeerId) {
        match self.peers.remove(&id) {
            Some(peer) => peer.close(&mut self.shared),
            None => self.spares.disconnect(&mut self.shared, id),
        }
    }

    /// Takes a message from a peer.
    pub fn receive(&mut self, id: PeerId, message: GraphMessage) {
        if self.spares.is_on(id) {
            self.spares.receive(&mut self.shared, message);
        } else {
            self.with_peer(id, |peer, shared| peer.receive(shared, message));
        }
    }

    /// Takes the header of an `EventPut` that was too large to read.
    pub fn receive_oversized_put(&mut self, id: PeerId, header: Header) {
        self.with_peer(id, |peer, shared| peer.receive_oversized_put(shared, header));
    }

    /// Takes the first header of an `EventRep` that was too large to read.
    pub fn receive_oversized_events(&mut self, id: PeerId, first: Header) {
        self.with_peer(id, |peer, shared| {
            peer.with_job(shared, |job, cx| job.on_oversized_events(cx, first));
        });
    }

    /// Takes the admission's answers to an [`Action::Verify`]: whether each event may join.
    pub fn verified(&mut self, id: PeerId, admitted: &[bool]) {
        self.with_peer(id, |peer, shared| {
            peer.with_job(shared, |job, cx| job.on_verdicts(cx, admitted));
        });
    }

    /// The store has synced more writes, or failed.
    pub fn store_progressed(&mut self) {
        let failure = self.shared.graph.journal.store().progress().failed;
        self.shared.has_shortage_news |= failure != self.shared.store_failure;
        self.shared.store_failure = failure;
        let waiting = self.peers.values().filter(|peer| peer.awaits_disk());
        for id in waiting.map(|peer| peer.conn.id).collect::<Vec<_>>() {
            self.poll_peer(id);
        }
    }

    /// How the node is doing.
    pub fn status(&self) -> Status {
        let mut skews: Vec<_> =
            self.active_peers().map(|peer| peer.conn.skew_ms(self.shared.now)).collect();
        skews.sort_unstable_by(|a, b| b.cmp(a));
        let slots_to_sync = self.shared.sync_slots();
        let left = self.active_peers().map(Peer::dags_left).min();
        let left = if self.shared.synced { 0 } else { left.unwrap_or(u32::MAX) };
        Status {
            synced: self.shared.synced,
            peers: self.peer_count(),
            slots_synced: slots_to_sync.saturating_sub(left),
            slots_to_sync,
            events: self.shared.graph.dags().map(|dag| dag.len()).sum(),
            clock_skew_ms: skews.get(skews.len() / 2).copied().unwrap_or(0),
            history_floor: self.history_floor(),
        }
    }

    /// Whether the first sync is done.
    pub fn is_synced(&self) -> bool {
        self.shared.synced
    }

    /// How many connections count as peers.
    pub fn connection_count(&self) -> usize {
        self.active_peers().count()
    }

    /// Events of older slots have been pruned. `None` in archive mode.
    pub fn history_floor(&self) -> Option<Slot> {
        self.shared.graph.history_floor()
    }

    /// The time last given to [`Engine::set_time`].
    pub fn now(&self) -> Now {
        self.shared.now
    }

    /// The slot that takes new events.
    pub fn open_slot(&self) -> Slot {
        self.shared.open
    }

    /// Reads stored events.
    pub fn journal(&self) -> &JournalReader {
        &self.shared.graph.journal.reader
    }

    /// The number of the newest entry in the journal.
    pub fn last_seq(&self) -> u64 {
        self.shared.graph.journal.last_seq()
    }

    /// Whether a retained DAG holds this event with its content.
    pub fn holds(&self, id: &EventId) -> bool {
        self.shared.graph.locate(id).is_some_and(|dag| dag.holds(id))
    }

    /// The newest `limit` events of the open slot, by their numbers in the journal.
    pub fn newest_seqs(&self, limit: usize) -> Vec<u64> {
        let open = self.shared.graph.dag(self.shared.open);
        let nodes = open.into_iter().flat_map(|dag| dag.iter().rev());
        nodes.take(limit).map(|(.., node)| node.seq).collect()
    }

    fn peer_count(&self) -> usize {
        self.active_peers().map(Peer::name).collect::<BTreeSet<_>>().len()
    }

    fn active_peers(&self) -> impl Iterator<Item = &Peer> {
        self.peers.values().map(|peer| &**peer).filter(|peer| peer.is_active())
    }

    /// Runs `input` on one peer, then everything that can go on.
    fn with_peer(&mut self, id: PeerId, input: impl FnOnce(&mut Peer, &mut Shared)) {
        self.run_peer(id, input);
        self.keep_to_allowance();
    }

    fn run_peer(&mut self, id: PeerId, input: impl FnOnce(&mut Peer, &mut Shared)) {
        let Some(mut peer) = self.peers.remove(&id) else { return };
        input(&mut peer, &mut self.shared);
        let others = &self.peers;
        let now_ms = self.shared.now.mono_ms;
        let is_supplied = |dag| others.values().any(|other| other.is_supplying(dag, now_ms));
        peer.poll(&mut self.shared, &is_supplied);
        if peer.conn.is_closing {
            peer.close(&mut self.shared);
        } else {
            peer.count_holdings(&mut self.shared);
            self.peers.insert(id, peer);
        }
        self.spread_news(Some(id));
    }

    fn poll_peer(&mut self, id: PeerId) {
        self.with_peer(id, |_, _| ());
    }

    fn for_each_peer(&mut self, mut input: impl FnMut(&mut Peer, &mut Shared)) {
        for id in self.peers.keys().copied().collect::<Vec<_>>() {
            self.with_peer(id, &mut input);
        }
    }

    /// Passes the queued news to the peers. `source`, the peer that caused it, is not sent it back.
    fn spread_news(&mut self, source: Source) {
        while let Some(news) = self.shared.news.pop_front() {
            let shared = &mut self.shared;
            let peers = self.peers.values_mut().filter(|peer| peer.is_active());
            let is_other = |peer: &&mut Box<Peer>| Some(peer.conn.id) != source;
            match news {
                News::Synced => {
                    for peer in peers {
                        peer.on_synced(shared);
                    }
                }
                News::Grown(dag) => {
                    for peer in peers.filter(is_other) {
                        peer.announce(shared, dag, source);
                    }
                }
                News::New(slot, event) => {
                    let Cover { witnesses, wait_ms } = shared.own.take_cover(&event.id);
                    let until_ms = shared.now.mono_ms + wait_ms;
                    for peer in peers.filter(is_other) {
                        if witnesses.contains(&peer.name()) {
                            peer.await_echo(until_ms);
                        } else {
                            peer.relay(shared, slot, &event, source);
                        }
                    }
                    if !witnesses.is_empty() {
                        self.withheld.push_back(Withheld {
                            until_ms,
                            slot,
                            event,
                            source,
                            witnesses,
                        });
                    }
                }
            }
        }
    }
}
