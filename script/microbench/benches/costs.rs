//! The cost of one event, which must not grow with what is stored or pending.

#![allow(clippy::unwrap_used, reason = "a failure here is a failed benchmark")]

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion};
use darkirc::delivery::{self, Composer, Outbox, Submission};
use darkirc_core::clock::Now;
use darkirc_core::codec::{decode, encode};
use darkirc_core::event_graph::proto::{
    EventPut, EventPutResult, EventPutStatus, GraphMessage, LIMIT_FEATURE, STATUS_FEATURE,
};
use darkirc_core::event_graph::{
    Action, Blob, DagId, Engine, Event, EventId, PeerId, PeerProfile, SLOT_MS, Settings,
};
use darkirc_core::kvdb::{SledStore, StorePtr};
use tempfile::TempDir;

const START_MS: u64 = 1_798_164_600_000;
const CONTENT: [u8; 60] = [b'x'; 60];
const PEER: PeerId = PeerId(1);

/// A synced engine on a store on disk, with the node's default cache.
struct Node {
    engine: Engine,
    store: StorePtr,
    _home: TempDir,
}

impl Node {
    fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        let store: StorePtr = SledStore::open(home.path(), 4 << 20).unwrap();
        let (flood_limit, max_slot_events) = (u32::MAX, u32::MAX);
        let settings =
            Settings { skip_dag_sync: true, flood_limit, max_slot_events, ..Settings::default() };
        let now = Now { wall_ms: START_MS, mono_ms: 0 };
        let engine = Engine::open(settings, store.clone(), None, now, [0; 32]).unwrap();
        Self { engine, store, _home: home }
    }

    fn wait_for_disk(&mut self) {
        smol::block_on(self.store.synced(self.store.progress().written)).unwrap();
        self.engine.store_progressed();
        self.engine.take_actions();
    }

    /// Has the peer put `count` new events, and returns how long the engine took over them.
    fn receive(&mut self, tip: &mut Event, count: u64) -> Duration {
        let mut spent = Duration::ZERO;
        for n in 0..count {
            *tip = tip.child(self.engine.now().wall_ms, CONTENT);
            let put = Arc::new(EventPut { event: tip.clone(), blob: Blob::default() });
            let start = Instant::now();
            self.engine.receive(PEER, GraphMessage::EventPut(put));
            spent += start.elapsed();
            if n % 1000 == 999 {
                self.wait_for_disk();
            }
        }
        self.wait_for_disk();
        assert!(self.engine.holds(&tip.id()));
        spent
    }
}

fn decoding(criterion: &mut Criterion) {
    let event = DagId::Static.genesis().child(START_MS, CONTENT);
    let bytes = encode(&EventPut { event, blob: Blob::default() });
    let id = || decode::<EventPut>(black_box(&bytes)).unwrap().event.id();
    criterion.bench_function("decode a put and hash its id", |bencher| bencher.iter(id));
}

fn inserting(criterion: &mut Criterion) {
    for stored in [4800, 480_000] {
        let (mut node, mut tip) = (Node::new(), DagId::Static.genesis());
        let features = vec![(STATUS_FEATURE.0.to_owned(), STATUS_FEATURE.1)];
        node.engine.connect(PEER, PeerProfile { features, ..PeerProfile::default() });
        for hour in 0..24 {
            node.engine
                .set_time(Now { wall_ms: START_MS + hour * SLOT_MS, mono_ms: hour * SLOT_MS });
            tip = DagId::from(node.engine.open_slot()).genesis();
            node.receive(&mut tip, stored / 24);
        }
        // Each sample inserts a fixed few, so that the store stays near its stated size.
        let mut sample = |iterations| node.receive(&mut tip, 50).mul_f64(iterations as f64 / 50.0);
        let id = BenchmarkId::new("insert with this many stored", stored);
        criterion.bench_with_input(id, &(), |bencher, ()| bencher.iter_custom(&mut sample));
    }
}

struct Verbatim;

impl Composer for Verbatim {
    fn compose(&self, message: &Submission, _: Option<EventId>) -> Result<Vec<u8>, String> {
        Ok(message.text.clone().into())
    }
}

/// One message's whole life: recorded, handed over, and delivered by a receipt.
fn tracking(criterion: &mut Criterion) {
    let [user, nick, target, text] = ["user", "nick", "#dev", &"x".repeat(50)].map(String::from);
    let message = Submission { user, nick, target, text, sealed: false };
    for pending in [10, 10_000] {
        let mut node = Node::new();
        let features =
            [STATUS_FEATURE, (LIMIT_FEATURE, u32::MAX)].map(|(it, n)| (it.to_owned(), n));
        node.engine
            .connect(PEER, PeerProfile { features: features.into(), ..PeerProfile::default() });
        let settings = delivery::Settings { max_queued: usize::MAX, ..Default::default() };
        let mut outbox =
            Outbox::open(settings, node.store.clone(), Arc::new(Verbatim), None, &mut node.engine)
                .unwrap();
        outbox.submit(&mut node.engine, vec![message.clone(); pending]).unwrap();
        let mut handed = std::collections::VecDeque::new();
        let mut cycle = |count: usize| {
            let start = Instant::now();
            for _ in 0..count {
                outbox.submit(&mut node.engine, vec![message.clone()]).unwrap();
            }
            let submitting = start.elapsed();
            node.wait_for_disk();
            let start = Instant::now();
            while outbox.awaits_disk() {
                outbox.poll(&mut node.engine);
            }
            let publishing = start.elapsed();
            for action in node.engine.take_actions() {
                if let Action::Send(_, GraphMessage::EventPut(put)) = action {
                    handed.push_back(put.event.id());
                }
            }
            let start = Instant::now();
            for id in handed.drain(..count) {
                let status = EventPutStatus { id, result: EventPutResult::Has { inserted: true } };
                node.engine.receive(PEER, GraphMessage::EventPutStatus(status));
                outbox.poll(&mut node.engine);
                outbox.take_reports();
            }
            submitting + publishing + start.elapsed()
        };
        cycle(1);
        let mut sample = |iterations| {
            (0..20).map(|_| cycle(5)).sum::<Duration>().mul_f64(iterations as f64 / 100.0)
        };
        let id = BenchmarkId::new("track a message with this many pending", pending);
        criterion.bench_with_input(id, &(), |bencher, ()| bencher.iter_custom(&mut sample));
    }
}

fn main() {
    let criterion = Criterion::default().sample_size(30).warm_up_time(Duration::from_millis(200));
    let mut criterion = criterion.measurement_time(Duration::from_secs(1)).configure_from_args();
    decoding(&mut criterion);
    inserting(&mut criterion);
    tracking(&mut criterion);
    criterion.final_summary();
}
