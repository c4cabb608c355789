//! Several nodes in one process, joined by real loopback connections, on a clock that tests move.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a failure here is a failed test")]

use std::sync::Arc;
use std::time::{Duration, Instant};

use smol::future::block_on;
use tempfile::TempDir;

use super::proto::EventPut;
use super::{
    AdmissionPtr, Blob, DagId, Event, EventGraph, EventId, Outgoing, ProtocolEventGraph, SLOT_MS,
    Settings, Slot,
};
use crate::clock::{Clock, TestClock};
use crate::kvdb::{SledStore, StorePtr};
use crate::net::{self, ChannelPtr, P2p, P2pPtr, Protocol};

/// Ten minutes into an hour.
pub const START_MS: u64 = 1_798_164_600_000;

/// How long anything may take in real time. Generous, so that a loaded machine fails no test.
const PATIENCE: Duration = Duration::from_secs(60);

/// Waits, with the clock standing still, for the first `Some` from `probe`.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Waits, with the clock standing still, until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// An `EventPut` without a proof.
pub fn put_of(event: &Event) -> EventPut {
    EventPut { event: event.clone(), blob: Blob::default() }
}

/// How a node differs from the plain one, which is synced and has its own store on disk.
#[derive(Default)]
pub struct NodeOptions {
    /// Replaces the settings.
    pub settings: Option<Settings>,
    /// Replaces the store.
    pub store: Option<StorePtr>,
    /// Judges events.
    pub admission: Option<AdmissionPtr>,
    /// It neither offers statuses nor has a dispatch for them.
    pub without_statuses: bool,
}

/// The clock that all nodes share, and their files.
pub struct Harness {
    /// Starts at [`START_MS`].
    pub clock: Arc<TestClock>,
    /// Kept here, so that a store can outlive its node.
    home: TempDir,
}

impl Default for Harness {
    fn default() -> Self {
        Self { clock: TestClock::new(START_MS), home: tempfile::tempdir().unwrap() }
    }
}

impl Harness {
    /// A plain node, connected to nothing.
    pub fn node(&self) -> TestNode {
        self.node_with(NodeOptions::default())
    }

    /// A node that has yet to sync.
    pub fn unsynced_node(&self) -> TestNode {
        self.node_with(NodeOptions { settings: Some(Settings::default()), ..Default::default() })
    }

    /// A node with `options`, connected to nothing.
    pub fn node_with(&self, options: NodeOptions) -> TestNode {
        let home = self.home.path().join(rand::random::<u64>().to_string());
        let store = options.store.unwrap_or_else(|| SledStore::open(&home, 8 << 20).unwrap());
        let settings =
            options.settings.unwrap_or(Settings { skip_dag_sync: true, ..Settings::default() });
        let graph =
            EventGraph::open(settings, store.clone(), self.clock.clone(), options.admission)
                .unwrap();
        let p2p = P2p::new(net::Settings::loopback(), self.clock.clone()).unwrap();
        if options.without_statuses {
            p2p.register_protocol(Arc::new(WithoutStatuses(ProtocolEventGraph::new(
                graph.clone(),
            ))));
            graph.spawn_tasks();
        } else {
            graph.start(&p2p);
        }
        block_on(p2p.start()).unwrap();
        TestNode { graph, p2p, store }
    }

    /// The wall clock.
    pub fn now_ms(&self) -> u64 {
        self.clock.now().wall_ms
    }

    /// The genesis of the open slot.
    pub fn genesis(&self) -> Event {
        DagId::from(Slot::at(self.now_ms())).genesis()
    }

    /// Lets an hour pass.
    pub fn rotate(&self) {
        self.clock.advance(SLOT_MS);
    }

    /// Lets time pass, about a hundred times faster than it does, until `condition` holds.
    #[track_caller]
    pub fn run_until(&self, what: &str, mut condition: impl FnMut() -> bool) {
        wait_until(what, || {
            // On a loaded machine the clock must not run on while the nodes' thread stands still.
            block_on(smol::spawn(smol::Timer::after(Duration::from_micros(1))));
            let holds = condition();
            self.clock.advance(if holds { 0 } else { 200 });
            holds
        });
    }

    /// Lets `ms` pass at that speed.
    pub fn run_for(&self, ms: u64) {
        let end = self.now_ms() + ms;
        self.run_until("time to pass", || self.now_ms() >= end);
    }
}

/// One node. Dropping it stops it.
pub struct TestNode {
    /// Its event graph.
    pub graph: Arc<EventGraph>,
    /// Its network.
    pub p2p: P2pPtr,
    /// Its store.
    pub store: StorePtr,
}

impl TestNode {
    /// Dials `other`, and returns this end of the connection and that one.
    pub fn connect(&self, other: &Self) -> (ChannelPtr, ChannelPtr) {
        let before: Vec<_> = other.p2p.channels().iter().map(|channel| channel.id()).collect();
        let ours = block_on(self.p2p.connect(other.p2p.listen_addrs().first().unwrap())).unwrap();
        let is_new = |channel: &ChannelPtr| !before.contains(&channel.id());
        (ours, wait_for("the other end", || other.p2p.channels().into_iter().find(is_new)))
    }

    /// Cuts it off from every other node.
    pub fn partition(&self) {
        self.p2p.channels().iter().for_each(|channel| channel.stop());
        wait_until("its peers to go", || {
            self.p2p.channels().is_empty() && self.graph.status().peers == 0
        });
    }

    /// Makes and stores an event without sending it.
    pub fn make(&self, content: impl Into<Vec<u8>>) -> Outgoing {
        self.graph.with_engine(|engine| {
            let outgoing = engine.draft(content.into(), None);
            engine.publish(&outgoing, Vec::new()).unwrap();
            outgoing
        })
    }

    /// Makes an event and sends it once.
    pub fn say(&self, content: impl Into<Vec<u8>>) -> Event {
        let outgoing = self.make(content);
        self.graph.with_engine(|engine| engine.broadcast(&outgoing));
        outgoing.put.event
    }

    /// Stores `event` of `slot` as one that the network is known to hold.
    pub fn plant(&self, slot: Slot, event: &Event) {
        let outgoing = Outgoing { slot, put: put_of(event) };
        self.graph.with_engine(|engine| {
            engine.publish(&outgoing, Vec::new()).unwrap();
            engine.witness(outgoing.link());
        });
    }

    /// Whether it holds the event.
    pub fn holds(&self, id: &EventId) -> bool {
        self.graph.with_engine(|engine| engine.holds(id))
    }
}

impl Drop for TestNode {
    fn drop(&mut self) {
        self.graph.stop();
        block_on(self.p2p.stop());
    }
}

struct WithoutStatuses(Arc<ProtocolEventGraph>);

impl Protocol for WithoutStatuses {
    fn features(&self) -> Vec<(String, u32)> {
        Vec::new()
    }

    fn init(self: Arc<Self>, channel: &ChannelPtr) {
        self.0.init_without_statuses(channel);
    }

    fn stopped(&self, channel: &ChannelPtr) {
        self.0.stopped(channel);
    }
}
