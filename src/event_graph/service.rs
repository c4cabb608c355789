//! The shell that runs the [`Engine`] in a node.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use event_listener::{Event as Notifier, EventListener};
use log::warn;
use parking_lot::Mutex;
use smol::Task;

use super::proto::{EventPut, EventPutStatus};
use super::protocol::{ProtocolEventGraph, send};
use super::spares::keep_spare;
use super::{
    Action, AdmissionPtr, Arrival, Budget, DagId, Engine, JournalReader, PeerId, Route, Settings,
    Signal, Status,
};
use crate::clock::ClockPtr;
use crate::kvdb::{StoreError, StorePtr};
use crate::net::{ChannelPtr, P2p};
use crate::publisher::{Publisher, Subscription};

/// The longest sleep. No timer fires for a suspend, so the wall clock has to be looked at.
const WATCH_MS: u64 = 2000;
/// How far a subscriber may fall behind.
const SUBSCRIBER_BACKLOG: usize = 2048;
/// How many events [`EventGraph::info`] lists.
const INFO_EVENTS: usize = 1000;
const INFO_BYTES: usize = 4 << 20;

/// A node's event graph.
pub struct EventGraph {
    /// Every status from every peer, for our own and for relayed events alike.
    pub receipt_pub: Publisher<(EventPutStatus, ChannelPtr)>,
    signal_pub: Publisher<Signal>,
    state: Mutex<State>,
    pub(super) settings: Settings,
    journal: JournalReader,
    store: StorePtr,
    clock: ClockPtr,
    admission: Option<AdmissionPtr>,
    changed: Notifier,
    sender_news: Notifier,
    deadline_moved: Notifier,
    tasks: Mutex<Vec<Task<()>>>,
    this: Weak<Self>,
}

struct State {
    engine: Engine,
    channels: HashMap<PeerId, ChannelPtr>,
    sleeping_until: u64,
    /// Set once a test plays the network.
    diverted: Option<Vec<Action>>,
}

impl EventGraph {
    /// Loads the graph from `store`. `admission` is for a rate-limited network.
    pub fn open(
        settings: Settings,
        store: StorePtr,
        clock: ClockPtr,
        admission: Option<AdmissionPtr>,
    ) -> Result<Arc<Self>, StoreError> {
        Self::open_within(Budget::UNLIMITED, settings, store, clock, admission)
    }

    /// The same, for a graph that keeps to `budget`.
    pub fn open_within(
        budget: Budget,
        settings: Settings,
        store: StorePtr,
        clock: ClockPtr,
        admission: Option<AdmissionPtr>,
    ) -> Result<Arc<Self>, StoreError> {
        let engine = Engine::open_within(
            budget,
            settings.clone(),
            store.clone(),
            admission.clone(),
            clock.now(),
            rand::random(),
        )?;
        Ok(Arc::new_cyclic(|this| Self {
            receipt_pub: Publisher::new(SUBSCRIBER_BACKLOG),
            signal_pub: Publisher::new(SUBSCRIBER_BACKLOG),
            journal: engine.journal().clone(),
            state: Mutex::new(State {
                engine,
                channels: HashMap::new(),
                sleeping_until: 0,
                diverted: None,
            }),
            settings,
            store,
            clock,
            admission,
            changed: Notifier::new(),
            sender_news: Notifier::new(),
            deadline_moved: Notifier::new(),
            tasks: Mutex::default(),
            this: this.clone(),
        }))
    }

    /// Sets the memory for what waits on peers. See [`Engine::set_waiting_bytes`].
    pub fn set_waiting_bytes(&self, bytes: usize) {
        self.with_engine(|engine| engine.set_waiting_bytes(bytes));
    }

    /// Joins `p2p`, which must not have started yet, and runs until [`EventGraph::stop`].
    pub fn start(self: &Arc<Self>, p2p: &P2p) {
        p2p.register_protocol(ProtocolEventGraph::new(self.clone()));
        self.spawn_tasks();
        self.with_engine(|engine| engine.set_dials(p2p.dials()));
        let dialler = p2p.spare_dialler();
        if dialler.is_possible() {
            self.with_engine(|engine| engine.set_spares_available(true));
            self.tasks.lock().push(smol::spawn(keep_spare(self.clone(), dialler)));
        }
    }

    pub(super) fn spawn_tasks(self: &Arc<Self>) {
        let tasks =
            [smol::spawn(self.clone().watch_clock()), smol::spawn(self.clone().watch_store())];
        self.tasks.lock().extend(tasks);
    }

    /// Ends its tasks.
    pub fn stop(&self) {
        self.tasks.lock().clear();
    }

    /// Receives every status that a peer sends from now on.
    pub fn receipt_subscribe(&self) -> Subscription<(EventPutStatus, ChannelPtr)> {
        self.receipt_pub.subscribe()
    }

    /// Receives every [`Signal`] from now on.
    pub fn signal_subscribe(&self) -> Subscription<Signal> {
        self.signal_pub.subscribe()
    }

    /// Fires when there are new arrivals, or the sync, the set of peers or the shortage changes.
    pub fn listen(&self) -> EventListener {
        self.changed.listen()
    }

    /// Fires when there is [`Evidence`](super::Evidence), or the ways to send have changed.
    pub fn listen_as_sender(&self) -> EventListener {
        self.sender_news.listen()
    }

    /// Reads stored events.
    pub fn journal(&self) -> &JournalReader {
        &self.journal
    }

    /// The number of the newest entry in the journal.
    pub fn last_seq(&self) -> u64 {
        self.state.lock().engine.last_seq()
    }

    /// How the node is doing.
    pub fn status(&self) -> Status {
        self.state.lock().engine.status()
    }

    /// The newest events of the open slot, newest first: at most 1,000, and about 4 MiB.
    pub fn info(&self) -> Vec<Arrival> {
        let seqs = self.state.lock().engine.newest_seqs(INFO_EVENTS);
        let mut arrivals = Vec::new();
        let mut bytes = 0;
        for seq in seqs {
            let Ok(Some(arrival)) = self.journal.arrival(seq) else { continue };
            bytes += arrival.event.content.len();
            if bytes > INFO_BYTES {
                break;
            }
            arrivals.push(arrival);
        }
        arrivals
    }

    /// Gives the engine the time, runs `input` on it, and carries out what it decides.
    pub fn with_engine<T>(&self, input: impl FnOnce(&mut Engine) -> T) -> T {
        let mut state = self.state.lock();
        let last_seq = state.engine.last_seq();
        state.engine.set_time(self.clock.now());
        let result = input(&mut state.engine);
        let mut changed = state.engine.last_seq() != last_seq;
        changed |= state.engine.take_has_shortage_news();
        for action in state.engine.take_actions() {
            changed |= matches!(
                action,
                Action::Signal(
                    Signal::PeerUp(_) | Signal::PeerDown(_) | Signal::Synced | Signal::Rotated
                )
            );
            match &mut state.diverted {
                Some(diverted) => diverted.push(action),
                None => self.carry_out(&state.channels, action),
            }
        }
        let deadline = state.engine.next_deadline();
        if deadline < state.sleeping_until {
            state.sleeping_until = deadline;
            self.deadline_moved.notify(1);
        }
        if changed {
            self.changed.notify(usize::MAX);
        }
        if state.engine.take_has_sender_news() {
            self.sender_news.notify(usize::MAX);
        }
        result
    }

    /// What the engine has decided since the last call. From the first, none of it is carried out.
    #[cfg(feature = "test-helpers")]
    pub fn divert_actions(&self) -> Vec<Action> {
        self.state.lock().diverted.replace(Vec::new()).unwrap_or_default()
    }

    /// Takes on a channel, which `connect` tells the engine of.
    pub(super) fn attach(&self, channel: &ChannelPtr, connect: impl FnOnce(&mut Engine)) {
        self.state.lock().channels.insert(channel.into(), channel.clone());
        self.with_engine(connect);
    }

    pub(super) fn detach(&self, id: PeerId) {
        self.state.lock().channels.remove(&id);
        self.with_engine(|engine| engine.disconnect(id));
    }

    fn carry_out(&self, channels: &HashMap<PeerId, ChannelPtr>, action: Action) {
        match action {
            Action::Send(peer, message) => {
                if let Some(channel) = channels.get(&peer) {
                    send(channel, &message);
                }
            }
            Action::Strike(peer, fault) => {
                if let Some(channel) = channels.get(&peer) {
                    channel.strike(&fault.to_string());
                }
            }
            Action::Ban(peer) => {
                if let Some(channel) = channels.get(&peer) {
                    channel.ban("it sent more events a minute than flood_limit");
                }
            }
            Action::Disconnect(peer) => {
                if let Some(channel) = channels.get(&peer) {
                    channel.stop();
                }
            }
            Action::Verify(peer, dag, events) => {
                if let Some(channel) = channels.get(&peer).cloned() {
                    smol::spawn(Self::verify(self.this.clone(), channel, dag, events)).detach();
                }
            }
            Action::Signal(signal) => self.signal_pub.notify(signal),
        }
    }

    /// It ends with the connection, since the events then count against no budget.
    pub(super) async fn verify(
        this: Weak<Self>,
        channel: ChannelPtr,
        dag: DagId,
        events: Vec<(Arc<EventPut>, Route)>,
    ) {
        let Some(this) = this.upgrade() else { return };
        let Some(admission) = this.admission.clone() else { return };
        let (peer, count) = (PeerId::from(&channel), events.len());
        let check = move || {
            let wanted = events.iter().take_while(|_| !channel.is_stopped());
            wanted.map(|(put, route)| admission.check(dag, put, *route)).collect()
        };
        let verdicts: Vec<_> = smol::unblock(check).await;
        let admitted: Vec<_> = verdicts.iter().map(|verdict| verdict.admit).collect();
        this.with_engine(|engine| {
            if admitted.len() == count {
                engine.verified(peer, &admitted);
            }
            for content in verdicts.into_iter().filter_map(|verdict| verdict.announce) {
                if let Err(error) = engine.publish_static(content) {
                    warn!("Cannot publish on the static DAG: {error}");
                }
            }
        });
    }

    async fn watch_clock(self: Arc<Self>) {
        loop {
            self.with_engine(Engine::tick);
            let moved = self.deadline_moved.listen();
            let until = {
                let mut state = self.state.lock();
                let watch = state.engine.now().mono_ms + WATCH_MS;
                state.sleeping_until = state.engine.next_deadline().min(watch);
                state.sleeping_until
            };
            smol::future::or(self.clock.sleep_until(until), moved).await;
            smol::future::yield_now().await;
        }
    }

    async fn watch_store(self: Arc<Self>) {
        loop {
            let progressed = self.store.listen();
            self.with_engine(Engine::store_progressed);
            progressed.await;
        }
    }
}
