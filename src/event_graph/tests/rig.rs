//! One engine, with the test playing its peers, its clock and its disk.

use std::sync::Arc;

use crate::clock::Now;
use crate::event_graph::proto::*;
use crate::event_graph::test_helpers::{START_MS, put_of};
use crate::event_graph::*;
use crate::kvdb::MemoryStore;

pub const PEER: PeerId = PeerId(1);
pub const OTHER: PeerId = PeerId(2);

pub fn legacy() -> PeerProfile {
    PeerProfile { reply_timeout_ms: 15_000, ..PeerProfile::default() }
}

pub fn modern() -> PeerProfile {
    PeerProfile { features: vec![(STATUS_FEATURE.0.into(), 1)], ..legacy() }
}

pub fn visitor() -> PeerProfile {
    PeerProfile { inbound: true, ..modern() }
}

pub fn synced() -> Settings {
    Settings { skip_dag_sync: true, ..Settings::default() }
}

pub fn tips(events: &[&Event]) -> Tips {
    Tips(events.iter().map(|event| (event.header.layer, event.id())).collect())
}

/// `count` events, each the child of the one before.
pub fn chain(parent: &Event, timestamp: u64, count: usize) -> Vec<Event> {
    chain_of(b"link", parent, timestamp, count)
}

/// The same, each with this `content`.
pub fn chain_of(content: &[u8], parent: &Event, timestamp: u64, count: usize) -> Vec<Event> {
    let child = |parent: &Event| Some(parent.child(timestamp, content));
    std::iter::successors(child(parent), child).take(count).collect()
}

pub struct Rig {
    pub engine: Engine,
    pub store: Arc<MemoryStore>,
    pub now: Now,
    /// Actions that no test has looked at.
    pub actions: Vec<Action>,
}

impl Rig {
    pub fn new(settings: Settings) -> Self {
        Self::open(settings, MemoryStore::new(), START_MS)
    }

    pub fn open(settings: Settings, store: Arc<MemoryStore>, wall_ms: u64) -> Self {
        let now = Now { wall_ms, mono_ms: 0 };
        let engine = Engine::open(settings, store.clone(), None, now, [0; 32]).unwrap();
        Self { engine, store, now, actions: Vec::new() }
    }

    pub fn genesis(&self) -> Event {
        DagId::from(self.engine.open_slot()).genesis()
    }

    /// Connects a peer that holds nothing, and finishes the full sync with it.
    pub fn meet(&mut self, peer: PeerId, profile: PeerProfile) {
        self.engine.connect(peer, profile);
        self.answer_tips(peer, &[]);
    }

    /// Answers every request for tips: with `open` for the open slot, if it has any.
    pub fn answer_tips(&mut self, peer: PeerId, open: &[&Event]) {
        while let Some(GraphMessage::TipReq(request)) =
            self.take(peer, |message| matches!(message, GraphMessage::TipReq(_)))
        {
            let dag: DagId = request.dag.parse().unwrap();
            let is_given = dag == self.engine.open_slot().into() && !open.is_empty();
            let tips = if is_given { tips(open) } else { tips(&[&dag.genesis()]) };
            self.engine.receive(peer, GraphMessage::TipRep(TipRep { tips }));
        }
    }

    pub fn pass(&mut self, ms: u64) {
        let end_ms = self.now.mono_ms + ms;
        while self.now.mono_ms < end_ms {
            let step =
                self.engine.next_deadline().clamp(self.now.mono_ms + 1, end_ms) - self.now.mono_ms;
            self.now = Now { wall_ms: self.now.wall_ms + step, mono_ms: self.now.mono_ms + step };
            self.engine.set_time(self.now);
            self.engine.tick();
        }
    }

    pub fn put(&mut self, peer: PeerId, event: &Event) {
        self.engine.receive(peer, GraphMessage::EventPut(put_of(event).into()));
    }

    pub fn supply(&mut self, peer: PeerId, events: &[Event]) {
        let reply =
            EventRep { events: events.to_vec(), blobs: vec![Blob::default(); events.len()] };
        self.engine.receive(peer, GraphMessage::EventRep(reply));
    }

    /// Stores events of the open slot as our own, without sending them.
    pub fn hold(&mut self, events: &[Event]) {
        for event in events {
            let outgoing = Outgoing { slot: self.engine.open_slot(), put: put_of(event) };
            self.engine.publish(&outgoing, Vec::new()).unwrap();
        }
    }

    /// Has events of the open slot wait outside the graph, and returns the last.
    pub fn watch(&mut self, events: &[Event]) -> Link {
        let slot = self.engine.open_slot();
        let outgoing: Vec<_> = events.iter().map(|it| Outgoing { slot, put: put_of(it) }).collect();
        outgoing.iter().for_each(|outgoing| self.engine.watch(outgoing, b"label".to_vec()));
        outgoing.last().unwrap().link()
    }

    /// Removes what has been learnt about own events.
    pub fn findings(&mut self) -> Vec<Finding> {
        self.engine.take_evidence().iter().map(|evidence| evidence.finding).collect()
    }

    pub fn status(&mut self, peer: PeerId, event: &Event, result: EventPutResult) {
        let status = EventPutStatus { id: event.id(), result };
        self.engine.receive(peer, GraphMessage::EventPutStatus(status));
    }

    /// The events that `peer` is served when it asks for these.
    pub fn fetch(&mut self, peer: PeerId, events: &[&Event]) -> Vec<Event> {
        let ids = events.iter().map(|event| event.id()).collect();
        self.engine.receive(peer, GraphMessage::EventReq(EventReq { ids }));
        match self.take(peer, |message| matches!(message, GraphMessage::EventRep(_))) {
            Some(GraphMessage::EventRep(reply)) => reply.events,
            _ => Vec::new(),
        }
    }

    /// Removes the first message to `peer` that `matches`.
    pub fn take(
        &mut self,
        peer: PeerId,
        matches: impl Fn(&GraphMessage) -> bool,
    ) -> Option<GraphMessage> {
        self.actions.extend(self.engine.take_actions());
        let is_wanted = |action: &Action| matches!(action, Action::Send(to, message) if *to == peer && matches(message));
        match self.actions.remove(self.actions.iter().position(is_wanted)?) {
            Action::Send(_, message) => Some(message),
            _ => None,
        }
    }

    /// Removes the events that were put to `peer`.
    pub fn puts(&mut self, peer: PeerId) -> Vec<Event> {
        let next =
            || match self.take(peer, |message| matches!(message, GraphMessage::EventPut(_)))? {
                GraphMessage::EventPut(put) => Some(put.event.clone()),
                _ => None,
            };
        std::iter::from_fn(next).collect()
    }

    /// Removes the next request to `peer` for events.
    pub fn asked_for(&mut self, peer: PeerId) -> Option<Vec<EventId>> {
        match self.take(peer, |message| matches!(message, GraphMessage::EventReq(_)))? {
            GraphMessage::EventReq(request) => Some(request.ids),
            _ => None,
        }
    }

    /// Syncs the disk, and removes the statuses that were sent to `peer`.
    pub fn statuses(&mut self, peer: PeerId) -> Vec<EventPutResult> {
        self.store.sync();
        self.engine.store_progressed();
        let next = || match self
            .take(peer, |message| matches!(message, GraphMessage::EventPutStatus(_)))?
        {
            GraphMessage::EventPutStatus(status) => Some(status.result),
            _ => None,
        };
        std::iter::from_fn(next).collect()
    }

    /// The ids of the tips that `peer` is given for `dag`, if it is answered.
    pub fn tips_for(&mut self, peer: PeerId, dag: impl Into<DagId>) -> Option<Vec<EventId>> {
        self.engine.receive(peer, GraphMessage::TipReq(TipReq { dag: dag.into().to_string() }));
        match self.take(peer, |message| matches!(message, GraphMessage::TipRep(_)))? {
            GraphMessage::TipRep(reply) => Some(reply.tips.ids().collect()),
            _ => None,
        }
    }
}
