//! Own events that go straight into the graph, where every peer can see at once who has them first.
//!
//! The node does not send this way; see [`Engine::watch`]. It serves tools and tests, and taking
//! such events out again is how a datastore of format 1 is migrated.

use std::collections::{BTreeMap, BTreeSet};

use log::warn;

use super::candidate::Candidate;
use super::context::{Context, News};
use super::own::Watch;
use super::{Engine, Link, Outgoing, PeerId, Signal};
use crate::event_graph::graph::InsertError;
use crate::event_graph::proto::EventPut;
use crate::event_graph::{EventId, Slot};

#[derive(Default)]
pub(super) struct Published {
    /// The events that the caller has told us a peer holds.
    known_held: BTreeSet<(Slot, EventId)>,
    /// Those that were taken out of the graph, and that [`Engine::witness`] would bring back.
    withdrawn: BTreeMap<(Slot, EventId), EventPut>,
}

impl Published {
    pub fn is_withdrawn(&self, link: Link) -> bool {
        self.withdrawn.contains_key(&(link.slot, link.id))
    }

    pub fn forget_before(&mut self, oldest: Slot) {
        self.known_held.retain(|&(slot, _)| slot >= oldest);
        self.withdrawn.retain(|&(slot, _), _| slot >= oldest);
    }
}

impl Engine {
    /// Stores an event of our own, unless it is stored already. It is not sent yet.
    pub fn publish(&mut self, outgoing: &Outgoing, label: Vec<u8>) -> Result<(), InsertError> {
        let key = (outgoing.slot, outgoing.link().id);
        // Publishing it again does not undo a withdrawal.
        if !self.published.withdrawn.contains_key(&key) {
            self.store_own(outgoing.slot.into(), &outgoing.put, label.clone())?;
            self.shared.own.watch(key, None, label, Watch::Published);
        }
        Ok(())
    }

    /// Sends a new event of our own just as a peer's is relayed, and returns the peers.
    pub fn broadcast(&mut self, outgoing: &Outgoing) -> Vec<PeerId> {
        self.shared.news.push_back(News::New(outgoing.slot, Candidate::new(outgoing.put.clone())));
        self.spread_news(None);
        self.active_peers().map(|peer| peer.conn.id).collect()
    }

    /// Whether some peer is known to hold this event of ours.
    pub fn is_witnessed(&self, link: Link) -> bool {
        let Some(dag) = self.shared.graph.dag(link.slot) else { return false };
        let Some((index, _)) = dag.find(&link.id).filter(|(_, node)| !node.header_only) else {
            return false;
        };
        let is_held = |id| {
            self.shared.own.is_held(&id) || self.published.known_held.contains(&(link.slot, id))
        };
        let mut family = dag.with_descendants(index).into_iter().filter_map(|index| dag.at(index));
        is_held(link.id) || family.any(|(id, node)| !node.local || is_held(id))
    }

    /// Notes that a peer holds an event, on evidence that only the caller has: from before a
    /// restart, or for a withdrawn event. Returns it and its ancestors, where that is news.
    pub fn witness(&mut self, link: Link) -> Vec<EventId> {
        let mut news = Vec::new();
        let mut absent = Vec::new();
        let mut stack = vec![link.id];
        while let Some(id) = stack.pop() {
            let own = &mut self.shared.own;
            let key = (link.slot, id);
            let dag = self.shared.graph.dag(link.slot);
            let links = if let Some((dag, (_, node))) = dag.zip(dag.and_then(|it| it.find(&id))) {
                Some(dag.links(node)).filter(|_| node.local && !own.is_held(&id))
            } else {
                let waiting = own.stop_offering(&id).map(|event| (*event.put).clone());
                let put = self.published.withdrawn.remove(&key).or(waiting);
                absent.extend(put.clone());
                put.map(|put| put.event.header.links().collect())
            };
            if let Some(links) = links.filter(|_| self.published.known_held.insert(key)) {
                news.push(id);
                stack.extend(links);
            }
        }
        absent.sort_by_key(|put| put.event.header.layer);
        for put in absent {
            let id = put.event.id();
            let label = self.shared.own.label(link.slot.into(), &id).unwrap_or_default();
            match self.store_own(link.slot.into(), &put, label) {
                Ok(()) => self.shared.own.note_returned(&id),
                Err(error) => warn!("Cannot store an event that a peer holds: {error}"),
            }
        }
        news
    }

    /// Stops handing over an event. If it was published and no peer is known to hold it, it and
    /// its descendants leave the graph, and are unknown until a peer supplies them.
    pub fn withdraw(&mut self, link: Link) {
        if self.shared.own.is_handed_over(&link.id) {
            // If it is in the graph a peer has supplied it, and only its author would take it out.
            self.shared.own.stop_offering(&link.id);
            return;
        }
        let index = self.shared.graph.index_of(link.slot, &link.id);
        let is_unheld = self.shared.graph.holds(link.slot, &link.id) && !self.is_witnessed(link);
        let Some(index) = index.filter(|_| is_unheld) else { return };
        let removed = match self.shared.graph.remove(link.slot, index) {
            Ok(removed) => removed,
            Err(error) => {
                warn!("Cannot withdraw an event: {error}");
                return;
            }
        };
        for peer in self.peers.values_mut() {
            peer.on_removal(&mut self.shared, link.slot, &removed);
        }
        let by_id = removed.into_iter().map(|put| ((link.slot, put.event.id()), put));
        self.published.withdrawn.extend(by_id);
    }

    /// Sends a published event to one peer again.
    pub(super) fn offer_published(&mut self, outgoing: &Outgoing, to: PeerId) {
        let shared = &mut self.shared;
        let slot = outgoing.slot;
        let Some(peer) = self.peers.get_mut(&to) else { return };
        let event = Candidate::new(outgoing.put.clone());
        let now_ms = shared.now.mono_ms;
        if slot == shared.open {
            peer.relay(shared, slot, &event, None);
        } else if peer.conn.dialect.has_statuses {
            Context { shared, conn: &mut peer.conn }.put(slot.into(), &event);
        } else if shared.is_repaired(slot.into()) {
            peer.conn.want_tips(slot.into(), now_ms);
        } else if slot < shared.open {
            // It would stay silent, and a slot this old is gone from the network.
            shared.signal(Signal::Compared { peer: to, slot, asked_ms: now_ms });
        }
    }
}
