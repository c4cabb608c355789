//! Several engines joined by links with no delay, on one simulated clock.

use std::collections::BTreeMap;

use super::rig::*;
use crate::event_graph::proto::*;
use crate::event_graph::test_helpers::put_of;
use crate::event_graph::*;

/// A node's place in the mesh.
pub type At = usize;

#[derive(Default)]
pub struct Mesh {
    pub nodes: Vec<Rig>,
    /// Both ends know a link by one id.
    links: BTreeMap<PeerId, [At; 2]>,
    links_made: u64,
    /// Every message that has been delivered, with its sender and its receiver.
    pub traffic: Vec<(At, At, GraphMessage)>,
}

impl Mesh {
    pub fn add(&mut self, settings: Settings) -> At {
        let mut rig = Rig::new(settings);
        rig.pass(self.nodes.first().map_or(0, |first| first.now.mono_ms));
        self.nodes.push(rig);
        self.nodes.len() - 1
    }

    /// A node that holds these events, and takes none from its peers.
    pub fn add_holder(&mut self, dag: DagId, events: &[Event]) -> At {
        let at = self.add(Settings { max_slot_events: 0, flood_limit: u32::MAX, ..synced() });
        for event in events {
            let outgoing = Outgoing { slot: dag.slot().unwrap(), put: put_of(event) };
            self.nodes[at].engine.publish(&outgoing, Vec::new()).unwrap();
        }
        at
    }

    /// Nodes in a row, each of which has dialled the one before.
    pub fn row<const N: usize>(&mut self, settings: &Settings) -> [At; N] {
        let row = [(); N].map(|()| self.add(settings.clone()));
        for pair in row.windows(2) {
            self.dial(pair[1], pair[0]);
        }
        row
    }

    pub fn dial(&mut self, from: At, to: At) -> PeerId {
        self.links_made += 1;
        let link = PeerId(100 + self.links_made);
        self.links.insert(link, [from, to]);
        self.nodes[from].engine.connect(link, modern());
        self.nodes[to].engine.connect(link, visitor());
        self.settle();
        link
    }

    pub fn hang_up(&mut self, link: PeerId) {
        for at in self.links.remove(&link).unwrap() {
            self.nodes[at].engine.disconnect(link);
        }
    }

    pub fn open_slot(&self) -> Slot {
        self.nodes[0].engine.open_slot()
    }

    /// Has a node build on all its tips, and send that to its peers.
    pub fn say(&mut self, at: At, text: &str) -> EventId {
        let engine = &mut self.nodes[at].engine;
        let outgoing = engine.draft(text.into(), None);
        engine.publish(&outgoing, Vec::new()).unwrap();
        engine.broadcast(&outgoing);
        self.settle();
        outgoing.link().id
    }

    pub fn holds(&self, at: At, id: &EventId) -> bool {
        self.nodes[at].engine.holds(id)
    }

    pub fn events(&self, at: At) -> usize {
        self.nodes[at].engine.status().events
    }

    pub fn shortage(&self, at: At) -> Option<Shortage> {
        self.nodes[at].engine.shortage()
    }

    /// How many of the messages that a node has sent `match`.
    pub fn sent(&self, by: At, matches: impl Fn(&GraphMessage) -> bool) -> usize {
        self.traffic.iter().filter(|(from, _, message)| *from == by && matches(message)).count()
    }

    /// Delivers messages until there are none. What is for a scripted peer stays with its rig.
    pub fn settle(&mut self) {
        let mut is_busy = true;
        while std::mem::take(&mut is_busy) {
            for from in 0..self.nodes.len() {
                let rig = &mut self.nodes[from];
                rig.store.sync();
                rig.engine.store_progressed();
                rig.engine.tick();
                for action in rig.engine.take_actions() {
                    match action {
                        Action::Send(link, message) if self.links.contains_key(&link) => {
                            let to =
                                self.links[&link].into_iter().find(|&end| end != from).unwrap();
                            self.traffic.push((from, to, message.clone()));
                            self.nodes[to].engine.receive(link, message);
                            is_busy = true;
                        }
                        Action::Ban(_) | Action::Strike(..) => panic!("{from}: {action:?}"),
                        action => self.nodes[from].actions.push(action),
                    }
                }
            }
        }
    }

    pub fn pass(&mut self, ms: u64) {
        let end_ms = self.now_ms() + ms;
        while self.now_ms() < end_ms {
            let next_ms = self.nodes.iter().map(|rig| rig.engine.next_deadline()).min().unwrap();
            let step = next_ms.clamp(self.now_ms() + 1, end_ms) - self.now_ms();
            self.nodes.iter_mut().for_each(|rig| rig.pass(step));
            self.settle();
        }
    }

    /// The milliseconds until a node holds an event, which must be under a minute.
    pub fn ms_until_held(&mut self, at: At, id: &EventId) -> u64 {
        let start_ms = self.now_ms();
        while !self.holds(at, id) {
            assert!(self.now_ms() < start_ms + 60_000, "node {at} never got {id:?}");
            self.pass(10);
        }
        self.now_ms() - start_ms
    }

    fn now_ms(&self) -> u64 {
        self.nodes[0].now.mono_ms
    }
}
