//! One engine and outbox without sockets, with the test playing the peers and the clock.

use std::collections::BTreeMap;

use darkirc_core::clock::Now;
use darkirc_core::event_graph::proto::{GraphMessage, STATUS_FEATURE, TipRep, Tips};
use darkirc_core::event_graph::test_helpers::{START_MS, put_of};
use darkirc_core::event_graph::{self, Action, DagId, Engine, PeerId, PeerProfile, Slot};
use darkirc_core::kvdb::MemoryStore;
use darkirc_core::net::{Identity, PeerName};

use super::*;

/// What a peer does with a put.
#[derive(Clone, Copy, PartialEq)]
pub enum Does {
    Hold,
    /// It says `Has`, and its tips never show it.
    Swallow,
    Nothing,
}

pub struct Desk {
    pub engine: Engine,
    pub outbox: Outbox,
    pub store: Arc<MemoryStore>,
    pub now: Now,
    /// Every put so far: when, to whom, and what.
    pub puts: Vec<(u64, u64, Event)>,
    /// When we hung up on each spare.
    pub hung_up: BTreeMap<u64, u64>,
    peers: BTreeMap<PeerId, Does>,
}

impl Desk {
    pub fn new() -> Self {
        Self::open(MemoryStore::new(), START_MS, Settings::default())
    }

    pub fn open(store: Arc<MemoryStore>, wall_ms: u64, settings: Settings) -> Self {
        let now = Now { wall_ms, mono_ms: 0 };
        let graph = event_graph::Settings { skip_dag_sync: true, ..Default::default() };
        let mut engine = Engine::open(graph, store.clone(), None, now, [0; 32]).unwrap();
        let composer = Arc::<Plain>::default();
        let outbox = Outbox::open(settings, store.clone(), composer, None, &mut engine).unwrap();
        let (puts, hung_up, peers) = Default::default();
        Self { engine, outbox, store, now, puts, hung_up, peers }
    }

    /// Stops the node, and starts it without peers after `ms`.
    pub fn restart(self, ms: u64) -> Self {
        let mut desk = Self::open(self.store, self.now.wall_ms + ms, Settings::default());
        desk.settle();
        desk
    }

    pub fn dial(&mut self, peer: u64, does: Does) {
        self.engine.connect_as(PeerId(peer), profile(false), Identity::new(PeerName(peer)));
        self.meet(peer, does);
    }

    /// Dials a peer whose answers take this long, and moves the clock on by that.
    pub fn dial_slow(&mut self, peer: u64, round_trip_ms: u64) {
        self.engine.connect_as(PeerId(peer), profile(false), Identity::new(PeerName(peer)));
        self.advance(round_trip_ms);
        self.meet(peer, Does::Hold);
    }

    pub fn visit(&mut self, peer: u64, does: Does) {
        self.engine.connect_as(PeerId(peer), profile(true), Identity::new(PeerName(peer)));
        self.meet(peer, does);
    }

    pub fn open_spare(&mut self, host: u64, does: Does) {
        let profile = PeerProfile { anonymous: true, ..profile(false) };
        self.engine.connect_spare(PeerId(host), profile, Identity::new(PeerName(host)));
        self.meet(host, does);
    }

    pub fn say(&mut self, text: &str) -> MsgId {
        self.say_in("#dev", text)
    }

    pub fn say_in(&mut self, target: &str, text: &str) -> MsgId {
        let message = Submission { target: target.into(), ..message(text) };
        let msgid = self.outbox.submit(&mut self.engine, vec![message]).unwrap().msgids[0];
        self.settle();
        msgid
    }

    /// Has `peer` relay to us the event that was last put to anyone.
    pub fn echo(&mut self, peer: u64) {
        let (.., event) = self.puts.last().unwrap();
        self.engine.receive(PeerId(peer), GraphMessage::EventPut(put_of(event).into()));
        self.settle();
    }

    pub fn pass(&mut self, ms: u64) {
        let end_ms = self.now.mono_ms + ms;
        while self.now.mono_ms < end_ms {
            let next_ms = self.engine.next_deadline().min(self.outbox.deadline());
            self.advance(next_ms.clamp(self.now.mono_ms + 1, end_ms) - self.now.mono_ms);
            self.engine.tick();
            self.settle();
        }
    }

    /// Who has been put anything, in order.
    pub fn receivers(&self) -> Vec<u64> {
        self.puts.iter().map(|&(_, peer, _)| peer).collect()
    }

    pub fn records(&self) -> Vec<Record> {
        let mut records = Vec::new();
        Tracker(self.store.clone()).for_each(|record| records.push(record)).unwrap();
        records
    }

    pub fn states(&self) -> Vec<State> {
        self.records().iter().map(Record::state).collect()
    }

    pub fn notices(&self) -> Vec<String> {
        self.outbox.notices(USER).into_iter().map(|notice| notice.text).collect()
    }

    pub fn ask(&mut self, line: &str) -> String {
        let replies = self.outbox.service(&mut self.engine, USER, line);
        self.settle();
        replies.join("\n")
    }

    fn advance(&mut self, ms: u64) {
        self.now = Now { wall_ms: self.now.wall_ms + ms, mono_ms: self.now.mono_ms + ms };
        self.engine.set_time(self.now);
    }

    fn meet(&mut self, peer: u64, does: Does) {
        self.peers.insert(PeerId(peer), does);
        self.settle();
    }

    /// Runs until nothing more happens at this moment.
    fn settle(&mut self) {
        loop {
            self.store.sync();
            self.outbox.poll(&mut self.engine);
            let actions = self.engine.take_actions();
            if actions.is_empty() && !self.outbox.awaits_disk() {
                return;
            }
            for action in actions {
                match action {
                    Action::Send(peer, message) => self.answer(peer, message),
                    Action::Disconnect(peer) => _ = self.hung_up.insert(peer.0, self.now.mono_ms),
                    _ => {}
                }
            }
        }
    }

    fn answer(&mut self, peer: PeerId, message: GraphMessage) {
        let reply = match message {
            GraphMessage::EventPut(put) => {
                self.puts.push((self.now.mono_ms, peer.0, put.event.clone()));
                if self.peers[&peer] == Does::Nothing {
                    return;
                }
                GraphMessage::EventPutStatus(EventPutStatus { id: put.event.id(), result: HAS })
            }
            GraphMessage::TipReq(request) => {
                let dag: DagId = request.dag.parse().unwrap();
                let held = self.puts.iter().filter(|(_, to, event)| {
                    let is_in_dag = dag == Slot::at(event.header.timestamp).into();
                    *to == peer.0 && self.peers[&peer] == Does::Hold && is_in_dag
                });
                let tips = held.map(|(.., event)| (event.header.layer, event.id()));
                let tips = Tips(tips.chain([(0, dag.genesis().id())]).collect());
                GraphMessage::TipRep(TipRep { tips })
            }
            _ => return,
        };
        self.engine.receive(peer, reply);
    }
}

fn profile(inbound: bool) -> PeerProfile {
    let features = vec![(STATUS_FEATURE.0.to_owned(), STATUS_FEATURE.1)];
    PeerProfile { features, inbound, reply_timeout_ms: 15_000, ..PeerProfile::default() }
}
