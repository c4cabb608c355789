//! A peer for the rig that holds events, answers for them and takes puts, but relays nothing.

use std::collections::{BTreeMap, BTreeSet};

use super::rig::Rig;
use crate::event_graph::proto::*;
use crate::event_graph::*;

const STEP_MS: u64 = 50;

pub struct Scripted {
    id: PeerId,
    /// It names its lowest tips when there are too many, as darkirc 0.5.1 does, and not its highest.
    is_legacy: bool,
    dags: BTreeMap<DagId, BTreeMap<EventId, Event>>,
    /// It drops static puts.
    pub refuses_static: bool,
    /// What it has been sent, and when.
    pub received: Vec<(u64, GraphMessage)>,
}

impl Scripted {
    pub fn connect(rig: &mut Rig, id: PeerId, profile: PeerProfile) -> Self {
        let is_legacy = profile.is_legacy();
        rig.engine.connect(id, profile);
        Self { id, is_legacy, dags: BTreeMap::new(), refuses_static: false, received: Vec::new() }
    }

    pub fn hold(&mut self, dag: impl Into<DagId>, events: &[Event]) {
        self.dag(dag.into()).extend(events.iter().map(|event| (event.id(), event.clone())));
    }

    /// Lets time pass, and answers what it is sent meanwhile.
    pub fn run(&mut self, rig: &mut Rig, ms: u64) {
        self.answer(rig);
        for _ in 0..ms / STEP_MS {
            rig.pass(STEP_MS);
            self.answer(rig);
        }
    }

    /// When it was asked for the tips of `dag`.
    pub fn asked_for_tips(&self, dag: impl Into<DagId>) -> Vec<u64> {
        let request = GraphMessage::TipReq(TipReq { dag: dag.into().to_string() });
        self.received.iter().filter(|(_, it)| *it == request).map(|&(at_ms, _)| at_ms).collect()
    }

    /// The events that it was put, static ones included.
    pub fn puts(&self) -> Vec<EventId> {
        let id = |(_, message): &(u64, GraphMessage)| match message {
            GraphMessage::EventPut(put) => Some(put.event.id()),
            GraphMessage::StaticPut(message) => Some(message.put.event.id()),
            _ => None,
        };
        self.received.iter().filter_map(id).collect()
    }

    fn dag(&mut self, dag: DagId) -> &mut BTreeMap<EventId, Event> {
        self.dags.entry(dag).or_insert_with(|| [(dag.genesis().id(), dag.genesis())].into())
    }

    fn answer(&mut self, rig: &mut Rig) {
        while let Some(message) = rig.take(self.id, |_| true) {
            if let Some(reply) = self.reply(&message) {
                rig.engine.receive(self.id, reply);
            }
            self.received.push((rig.now.mono_ms, message));
        }
    }

    fn reply(&mut self, message: &GraphMessage) -> Option<GraphMessage> {
        match message {
            GraphMessage::TipReq(request) => {
                let tips = self.tips(request.dag.parse().unwrap());
                return Some(GraphMessage::TipRep(TipRep { tips }));
            }
            GraphMessage::HeaderReq(request) => {
                let headers = self.headers(request.dag.parse().unwrap(), &request.known);
                return Some(GraphMessage::HeaderRep(HeaderRep { headers }));
            }
            GraphMessage::EventReq(request) => {
                let find = |id| self.dags.values().find_map(|dag| dag.get(id)).cloned();
                let events: Vec<_> = request.ids.iter().filter_map(find).collect();
                let blobs = vec![Blob::default(); events.len()];
                return Some(GraphMessage::EventRep(EventRep { events, blobs }));
            }
            GraphMessage::EventPut(put) => {
                self.hold(Slot::at(put.event.header.timestamp), std::slice::from_ref(&put.event));
            }
            GraphMessage::StaticPut(message) if !self.refuses_static => {
                self.hold(DagId::Static, std::slice::from_ref(&message.put.event));
            }
            _ => {}
        }
        None
    }

    fn tips(&mut self, dag: DagId) -> Tips {
        let events = self.dag(dag);
        let parents: BTreeSet<_> = events.values().flat_map(|event| event.header.links()).collect();
        let childless = events.iter().filter(|(id, _)| !parents.contains(id));
        let mut tips: Vec<_> = childless.map(|(&id, event)| (event.header.layer, id)).collect();
        tips.sort_unstable();
        if !self.is_legacy {
            tips.reverse();
        }
        tips.truncate(MAX_TIPS);
        Tips(tips)
    }

    fn headers(&mut self, dag: DagId, known: &Tips) -> Vec<Header> {
        assert!(known.0.len() <= MAX_TIPS, "darkirc 0.5.1 strikes for that");
        let mut beyond: BTreeMap<_, _> =
            self.dag(dag).iter().map(|(&id, event)| (id, event.header)).collect();
        let mut stack: Vec<_> = known.ids().collect();
        while let Some(id) = stack.pop() {
            stack.extend(beyond.remove(&id).iter().flat_map(Header::links));
        }
        let mut headers: Vec<_> = beyond.into_values().filter(|header| header.layer > 0).collect();
        headers.sort_by_key(|header| header.layer);
        headers.truncate(MAX_HEADERS);
        headers
    }
}
