//! Events that this node makes. When to make, repeat or give up on one is the caller's decision.

use std::sync::Arc;

use super::peer::Peer;
use super::transfer::Candidate;
use super::{Engine, PeerId};
use crate::event_graph::dag::View;
use crate::event_graph::graph::InsertError;
use crate::event_graph::journal::Origin;
use crate::event_graph::proto::{Blob, EventPut};
use crate::event_graph::{DagId, Event, EventId, MAX_PARENTS, Slot};

/// Our events build only on what every peer can be given.
const BUILDABLE: View = View { closed: false, legacy: true };

/// An event of our own with all that is needed to send it, even after its slot is pruned.
#[derive(Clone, Debug, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub struct Outgoing {
    /// Its slot.
    pub slot: Slot,
    /// The event and its proof.
    pub put: EventPut,
}

impl Outgoing {
    /// What a later event needs to follow this one.
    pub fn link(&self) -> Link {
        Link { slot: self.slot, id: self.put.event.id(), layer: self.put.event.header.layer }
    }

    fn candidate(&self) -> Candidate {
        Candidate { id: self.put.event.id(), put: Arc::new(self.put.clone()) }
    }
}

/// Where an event of our own is in the graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub struct Link {
    /// Its slot.
    pub slot: Slot,
    /// Its id.
    pub id: EventId,
    /// Its layer.
    pub layer: u64,
}

impl Engine {
    /// The monotonic time before which no event should be made, because peers would not take it
    /// or it would go stale in a legacy peer's relay queue.
    pub fn paced_until(&mut self) -> Option<u64> {
        let (budget, _) = self.most_generous_budget()?;
        let has_legacy_peer = self.active_peers().any(|peer| peer.profile.is_legacy());
        let pace = self.own_pace.wait_until(self.now.mono_ms).filter(|_| has_legacy_peer);
        pace.max(self.own_events.full_until(budget, self.now.mono_ms))
    }

    fn most_generous_budget(&self) -> Option<(u32, u64)> {
        self.active_peers().map(|peer| peer.put_budget()).max()
    }

    /// Makes an event in the open slot, stamped now, without storing it. If `after` is in that
    /// slot it becomes an ancestor, so that readers get the two in order; it need not be
    /// published yet, but must be before this one is.
    pub fn draft(&mut self, content: Vec<u8>, after: Option<Link>) -> Outgoing {
        if let Some((_, span_ms)) = self.most_generous_budget() {
            self.own_events.add(self.now.mono_ms, span_ms);
        }
        if self.active_peers().any(|peer| peer.profile.is_legacy()) {
            self.own_pace.add(self.now.mono_ms);
        }
        let dag = self.graph.dag(self.open);
        let mut parents =
            dag.map(|dag| dag.parents(BUILDABLE, MAX_PARENTS + 1)).unwrap_or_default();
        if let Some(Link { id, layer, .. }) = after.filter(|after| after.slot == self.open) {
            let is_among_first = parents.iter().take(MAX_PARENTS).any(|&(_, parent)| parent == id);
            match dag.and_then(|dag| dag.find_even_withdrawn(&id)) {
                None => parents = vec![(layer, id)],
                // With every tip a parent, everything is an ancestor.
                Some((_, node))
                    if !BUILDABLE.shows(node) || parents.len() <= MAX_PARENTS || is_among_first => {
                }
                Some(_) => parents.insert(MAX_PARENTS - 1, (layer, id)),
            }
        }
        let event = Event::new(self.now.wall_ms, &parents, content);
        Outgoing { slot: self.open, put: EventPut { event, blob: Blob::default() } }
    }

    /// Stores an event of our own, unless it is stored already. It is not sent yet.
    pub fn publish(&mut self, outgoing: &Outgoing, label: Vec<u8>) -> Result<(), InsertError> {
        self.store_own(outgoing.slot.into(), &outgoing.put, label)
    }

    /// Makes an event on the static DAG and lets the peers know.
    pub fn publish_static(&mut self, content: Vec<u8>) -> Result<(), InsertError> {
        let dag = self.graph.dag(DagId::Static).ok_or(InsertError::Unfit)?;
        let event = Event::new(self.now.wall_ms, &dag.tips(BUILDABLE, MAX_PARENTS), content);
        self.store_own(DagId::Static, &EventPut { event, blob: Blob::default() }, Vec::new())?;
        self.announce(DagId::Static);
        Ok(())
    }

    fn store_own(&mut self, dag: DagId, put: &EventPut, label: Vec<u8>) -> Result<(), InsertError> {
        let id = put.event.id();
        if !self.graph.dag(dag).is_some_and(|dag| dag.contains(&id)) {
            self.graph.insert(dag, id, put, &Origin::Local { label })?;
            self.admission.as_ref().inspect(|admission| admission.recall(dag, put));
        }
        Ok(())
    }

    /// Sends a new event of our own just as a peer's is relayed, and returns the peers.
    pub fn broadcast(&mut self, outgoing: &Outgoing) -> Vec<PeerId> {
        self.relay(outgoing.slot, &outgoing.candidate());
        self.active_peers().map(|peer| peer.id).collect()
    }

    /// Sends an event of our own again, to every peer or one `only`, in whatever way each can take
    /// it. Returns those that owe an answer with the time each may need. A peer answers with a
    /// status or, if it is a legacy peer, with [`Signal::Compared`](super::Signal::Compared).
    pub fn offer_to(&mut self, outgoing: &Outgoing, only: Option<PeerId>) -> Vec<(PeerId, u64)> {
        let own = outgoing.candidate();
        let (slot, mut asked) = (outgoing.slot, Vec::new());
        self.for_each_other(|engine, peer| {
            if only.is_some_and(|only| only != peer.id) {
                return;
            } else if !peer.profile.is_legacy() {
                if !engine.put(peer, &own.put) {
                    return engine.fall_behind(peer);
                }
            } else if slot == engine.open {
                engine.relay_to_legacy(peer, &own);
            } else if engine.is_repaired(slot.into()) {
                peer.repair.want(slot.into());
                peer.wake_at(engine.now.mono_ms);
            } else if slot < engine.open {
                // It would stay silent, and a slot this old is gone from the network.
                let asked_ms = engine.now.mono_ms;
                engine.signal(super::Signal::Compared { peer: peer.id, slot, asked_ms });
            }
            asked.push((peer.id, peer.profile.reply_timeout_ms));
        });
        asked
    }

    /// Whether some peer is known to hold this event of ours.
    pub fn is_witnessed(&self, link: Link) -> bool {
        let found = self.graph.dag(link.slot).and_then(|dag| dag.find(&link.id));
        found.is_some_and(|(_, node)| node.witnessed && !node.hollow)
    }

    /// Notes evidence that only the caller has: from before a restart, or for a withdrawn event.
    /// Returns the event and its ancestors that had none.
    pub fn witness(&mut self, link: Link) -> Vec<EventId> {
        let Some(dag) = self.graph.dag_mut(link.slot) else { return Vec::new() };
        dag.find_revivable(&link.id).map(|index| dag.witness(index)).unwrap_or_default()
    }

    /// Treats an event that has no witness, and its descendants, as unknown until a peer supplies
    /// them. This is not stored: withdraw again after a restart.
    pub fn withdraw(&mut self, link: Link) {
        let Some(dag) = self.graph.dag_mut(link.slot) else { return };
        let withdrawn = dag.withdraw(&link.id);
        // One that has been given a header must be given the body.
        let may_have_seen = |peer: &Peer| peer.is_active() && peer.first_slot <= link.slot;
        for peer in
            self.peers.values_mut().filter(|peer| peer.profile.is_legacy() && may_have_seen(peer))
        {
            peer.owed.extend(withdrawn.iter().map(|&id| (id, link.slot)));
        }
    }
}
