//! Every decision of the event graph, free of sockets, timers and threads.
//!
//! The caller feeds it messages and the time, and carries out the [`Action`]s that it returns.
//! The node and the simulator both run this code.

mod ingest;
mod legacy;
mod local;
mod peer;
mod rate;
mod relay;
mod repair;
mod serve;
mod transfer;

use std::collections::BTreeMap;
use std::sync::Arc;

use log::info;
use rand::SeedableRng;
use rand::rngs::StdRng;

pub use self::local::{Link, Outgoing};
use self::peer::Peer;
pub use self::peer::{PeerId, PeerProfile};
use self::rate::{Pace, Window};
use super::dag::{Index, View};
use super::graph::{Graph, PRUNE_GRACE_MS};
use super::import::import_legacy_trees;
use super::proto::{EventPut, EventPutResult, EventPutStatus, GraphMessage};
use super::{AdmissionPtr, DagId, EventId, Fault, Header, JournalReader, Route, Settings, Slot};
use crate::clock::Now;
use crate::kvdb::{StoreError, StorePtr};

/// The wall clock has jumped when it moves this much more or less than the monotonic one.
const JUMP_MS: u64 = 10_000;

/// Something that the caller must do.
#[derive(Debug)]
pub enum Action {
    /// Send a message.
    Send(PeerId, GraphMessage),
    /// Count a strike against a peer.
    Strike(PeerId, Fault),
    /// Ban a peer for flooding.
    Ban(PeerId),
    /// Close a connection without blame.
    Disconnect(PeerId),
    /// Have the admission judge these events in order, and pass that to [`Engine::verified`].
    Verify(PeerId, DagId, Vec<(Arc<EventPut>, Route)>),
    /// Tell the application.
    Signal(Signal),
}

/// What the owner of locally made events needs to know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// This is the first evidence that a peer holds one of our own events.
    Witnessed {
        /// The event.
        id: EventId,
        /// Who holds it.
        peer: PeerId,
    },
    /// We hold all of a legacy peer's tips, so it lacked whatever in that slot has no witness.
    Compared {
        /// The peer.
        peer: PeerId,
        /// The slot.
        slot: Slot,
        /// The monotonic time at which we asked.
        asked_ms: u64,
    },
    /// A connection now counts as a peer.
    PeerUp(PeerId),
    /// A peer has gone.
    PeerDown(PeerId),
    /// The first sync is done.
    Synced,
    /// Another slot is now the open one.
    Rotated,
}

/// How the node is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// Whether the first sync is done.
    pub synced: bool,
    /// How many connections count as peers.
    pub peers: usize,
    /// How far the first sync has come.
    pub slots_synced: u32,
    /// How far it has to go in all.
    pub slots_to_sync: u32,
    /// The events in the retained DAGs.
    pub events: usize,
    /// How far our clock is ahead of the median peer's.
    pub clock_skew_ms: i64,
    /// Arrivals of older slots have been pruned. `None` in archive mode.
    pub history_floor: Option<Slot>,
}

/// The event graph's state machine.
pub struct Engine {
    graph: Graph,
    /// A peer is taken out while it is being served, which leaves the others.
    peers: BTreeMap<PeerId, Box<Peer>>,
    admission: Option<AdmissionPtr>,
    now: Now,
    open: Slot,
    synced: bool,
    rng: StdRng,
    actions: Vec<Action>,
    /// For DAGs with very large events, how many to ask for at once.
    batches: BTreeMap<DagId, usize>,
    refresh_taint_ms: Option<u64>,
    own_pace: Pace,
    own_events: Window,
    carriers: Window,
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
        let (synced, open) = (settings.skip_dag_sync, Slot::at(now.wall_ms));
        let mut graph = Graph::open(store, settings, admission.as_ref(), now.wall_ms)?;
        graph.open_slots(open);
        import_legacy_trees(&mut graph)?;
        Ok(Self {
            graph,
            peers: BTreeMap::new(),
            admission,
            now,
            open,
            synced,
            rng: StdRng::from_seed(seed),
            actions: Vec::new(),
            batches: BTreeMap::new(),
            refresh_taint_ms: None,
            own_pace: Pace::default(),
            own_events: Window::default(),
            carriers: Window::default(),
        })
    }

    /// Tells the engine the time. Call it before anything else that depends on it.
    pub fn set_time(&mut self, now: Now) {
        let expected = self.now.wall_ms + now.mono_ms.saturating_sub(self.now.mono_ms);
        self.now = now;
        if Slot::at(now.wall_ms) != self.open {
            self.open = Slot::at(now.wall_ms);
            self.graph.open_slots(self.open);
            self.batches.retain(|&dag, _| self.graph.dag(dag).is_some());
            self.for_each_peer(Self::on_rotation);
            self.signal(Signal::Rotated);
        }
        if expected.abs_diff(now.wall_ms) > JUMP_MS {
            info!("The clock jumped; catching up with peers");
            self.for_each_peer(Self::on_clock_jump);
        }
        self.graph.prune(now.wall_ms);
    }

    /// Does what has come due.
    pub fn tick(&mut self) {
        if self.refresh_taint_ms.take_if(|at_ms| *at_ms <= self.now.mono_ms).is_some() {
            self.graph.refresh_taint();
            self.announce(self.open.into());
        }
        let due = self.peers.values().filter(|peer| peer.wake_ms <= self.now.mono_ms);
        for id in due.map(|peer| peer.id).collect::<Vec<_>>() {
            self.with_peer(id, |_, _| ());
        }
    }

    /// The monotonic time at which [`Engine::tick`] next has something to do.
    pub fn next_deadline(&self) -> u64 {
        let prune_at = self.open.start_ms() + PRUNE_GRACE_MS;
        let wall = if self.now.wall_ms < prune_at { prune_at } else { self.open.next().start_ms() };
        let own = self.now.mono_ms + wall.saturating_sub(self.now.wall_ms);
        self.peers
            .values()
            .map(|peer| peer.wake_ms)
            .chain(self.refresh_taint_ms)
            .fold(own, u64::min)
    }

    /// What the caller must now do, in order.
    pub fn take_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }

    /// A connection has finished its handshake.
    pub fn connect(&mut self, id: PeerId, profile: PeerProfile) {
        self.peers.insert(id, Box::new(Peer::new(id, profile, self.now.mono_ms, self.open)));
        self.with_peer(id, |_, _| ());
    }

    /// A connection has closed.
    pub fn disconnect(&mut self, id: PeerId) {
        if let Some(peer) = self.peers.remove(&id).filter(|peer| peer.is_active()) {
            peer.job.inspect(|job| self.on_unanswered(job));
            self.signal(Signal::PeerDown(id));
        }
    }

    /// Takes a message from a peer.
    pub fn receive(&mut self, id: PeerId, message: GraphMessage) {
        self.with_peer(id, |engine, peer| {
            engine.activate(peer);
            match message {
                GraphMessage::EventPut(put) => engine.on_put(peer, put, false),
                GraphMessage::StaticPut(message) => engine.on_static_put(peer, &message.put),
                GraphMessage::EventPutStatus(status) => engine.on_status(peer, status),
                GraphMessage::TipReq(request) => engine.serve_tips(peer, &request),
                GraphMessage::HeaderReq(request) => engine.serve_headers(peer, &request),
                GraphMessage::EventReq(request) => engine.serve_events(peer, &request),
                GraphMessage::RangeReq(request) => engine.serve_range(peer, &request),
                GraphMessage::TipRep(reply) => engine.on_tips(peer, &reply.tips),
                GraphMessage::HeaderRep(reply) => engine.on_headers(peer, &reply.headers),
                GraphMessage::EventRep(reply) => engine.on_events(peer, reply),
                GraphMessage::RangeRep(reply) => engine.on_range(peer, reply),
            }
        });
    }

    /// Takes the header of an `EventPut` that was too large to read.
    pub fn receive_oversized_put(&mut self, id: PeerId, header: Header) {
        self.with_peer(id, |engine, peer| {
            engine.activate(peer);
            engine.on_put(peer, transfer::hollow(header), true);
        });
    }

    /// Takes the first header of an `EventRep` that was too large to read.
    pub fn receive_oversized_events(&mut self, id: PeerId, first: Header) {
        self.with_peer(id, |engine, peer| engine.on_oversized_events(peer, first));
    }

    /// Takes the admission's answers to an [`Action::Verify`]: whether each event may join.
    pub fn verified(&mut self, id: PeerId, admitted: &[bool]) {
        self.with_peer(id, |engine, peer| engine.on_verdicts(peer, admitted));
    }

    /// The store has synced more writes, or failed.
    pub fn store_progressed(&mut self) {
        let waiting = self.peers.values().filter(|peer| !peer.replies.is_empty());
        for id in waiting.map(|peer| peer.id).collect::<Vec<_>>() {
            self.with_peer(id, |_, _| ());
        }
    }

    /// How the node is doing.
    pub fn status(&self) -> Status {
        let mut offsets: Vec<_> =
            self.active_peers().map(|peer| peer.profile.clock_offset_ms).collect();
        offsets.sort_unstable();
        let slots_to_sync = self.sync_slots();
        let left = self.active_peers().map(|peer| peer.repair.dags_left()).min();
        let left = if self.synced { 0 } else { left.unwrap_or(u32::MAX) };
        Status {
            synced: self.synced,
            peers: offsets.len(),
            slots_synced: slots_to_sync.saturating_sub(left),
            slots_to_sync,
            events: self.graph.dags().map(|dag| dag.len()).sum(),
            clock_skew_ms: offsets
                .get(offsets.len() / 2)
                .map_or(0, |offset| offset.saturating_neg()),
            history_floor: self.history_floor(),
        }
    }

    /// Whether the first sync is done.
    pub fn is_synced(&self) -> bool {
        self.synced
    }

    /// How many connections count as peers.
    pub fn connection_count(&self) -> usize {
        self.active_peers().count()
    }

    /// Events of older slots have been pruned. `None` in archive mode.
    pub fn history_floor(&self) -> Option<Slot> {
        self.graph.history_floor()
    }

    /// The time last given to [`Engine::set_time`].
    pub fn now(&self) -> Now {
        self.now
    }

    /// The slot that takes new events.
    pub fn open_slot(&self) -> Slot {
        self.open
    }

    /// Reads stored events.
    pub fn journal(&self) -> &JournalReader {
        &self.graph.journal.reader
    }

    /// The number of the newest entry in the journal.
    pub fn last_seq(&self) -> u64 {
        self.graph.journal.last_seq()
    }

    /// Whether a retained DAG holds this event with its content.
    pub fn holds(&self, id: &EventId) -> bool {
        self.graph.locate(id).is_some_and(|dag| dag.holds(id))
    }

    /// The newest `limit` events of the open slot, by their numbers in the journal.
    pub fn newest_seqs(&self, limit: usize) -> Vec<u64> {
        let nodes = self.graph.dag(self.open).into_iter().flat_map(|dag| dag.iter().rev());
        nodes.take(limit).map(|(.., node)| node.seq).collect()
    }

    fn active_peers(&self) -> impl Iterator<Item = &Peer> {
        self.peers.values().map(|peer| &**peer).filter(|peer| peer.is_active())
    }

    /// Runs `input` on one peer, then everything of that peer's that can go on.
    fn with_peer(&mut self, id: PeerId, input: impl FnOnce(&mut Self, &mut Peer)) {
        let Some(mut peer) = self.peers.remove(&id) else { return };
        input(self, &mut peer);
        peer.wake_ms = u64::MAX;
        if !peer.dismissed {
            self.drive(&mut peer);
        }
        let dismissed = peer.dismissed;
        self.peers.insert(id, peer);
        if dismissed {
            self.disconnect(id);
        }
    }

    fn for_each_peer(&mut self, mut input: impl FnMut(&mut Self, &mut Peer)) {
        for id in self.peers.keys().copied().collect::<Vec<_>>() {
            self.with_peer(id, &mut input);
        }
    }

    fn drive(&mut self, peer: &mut Peer) {
        if peer.held_until.is_some_and(|until| peer.due(until, self.now)) {
            self.activate(peer);
        }
        if peer.is_active() {
            self.drive_transfers(peer);
            self.drive_repair(peer);
            self.drive_relay(peer);
            self.send_durable_replies(peer);
        }
    }

    fn activate(&mut self, peer: &mut Peer) {
        if peer.held_until.take().is_some() {
            self.start_survey(peer);
            self.signal(Signal::PeerUp(peer.id));
        }
    }

    fn on_clock_jump(&mut self, peer: &mut Peer) {
        if peer.profile.is_legacy() {
            // We no longer know its clock, and would be struck. A new handshake tells it again.
            peer.dismissed = true;
            self.actions.push(Action::Disconnect(peer.id));
        } else if peer.is_active() {
            self.start_survey(peer);
        }
    }

    fn on_status(&mut self, peer: &mut Peer, status: EventPutStatus) {
        if let EventPutResult::Has { .. } = status.result
            && let Some(dag) = self.graph.locate(&status.id)
        {
            self.note_held(peer, dag.id, &status.id);
        }
    }

    /// Notes that `peer` holds an event, and so its ancestors.
    fn note_held(&mut self, peer: &mut Peer, dag: DagId, id: &EventId) {
        if let Some((index, _)) = self.graph.dag(dag).and_then(|dag| dag.find(id)) {
            self.note_held_at(peer, dag, index, 0);
        }
    }

    /// The same by index. The first `foreign` events without a witness are not our own.
    fn note_held_at(&mut self, peer: &mut Peer, dag: DagId, index: Index, foreign: usize) {
        let Some(dag) = self.graph.dag_mut(dag) else { return };
        let witnessed = dag.witness(index);
        let uncovered =
            Some(dag.id).filter(|&dag| witnessed.len() > foreign && dag < self.open.into());
        let own = witnessed.into_iter().skip(foreign);
        self.actions.extend(own.map(|id| Action::Signal(Signal::Witnessed { id, peer: peer.id })));
        if peer.profile.is_legacy() && dag.id == peer.push.slot.into() {
            peer.push.assumed.add(dag, index);
        }
        // What was withheld is now on offer.
        uncovered.into_iter().for_each(|dag| self.announce(dag));
    }

    fn view(&self, peer: &Peer, dag: DagId) -> View {
        View { closed: dag < self.open.into(), legacy: peer.profile.is_legacy() }
    }

    fn sync_slots(&self) -> u32 {
        self.graph.settings.sync_slots.min(self.graph.settings.retention_slots).max(1)
    }

    fn send(&mut self, peer: &Peer, message: GraphMessage) {
        self.actions.push(Action::Send(peer.id, message));
    }

    fn strike(&mut self, peer: &Peer, fault: Fault) {
        self.actions.push(Action::Strike(peer.id, fault));
    }

    fn signal(&mut self, signal: Signal) {
        self.actions.push(Action::Signal(signal));
    }
}
