//! Passing events on. There is no queue: a peer that misses some is later sent our tips, and
//! fetches the rest itself.

use std::sync::Arc;

use super::Engine;
use super::peer::Peer;
use super::transfer::Candidate;
use crate::event_graph::proto::{EventPut, GraphMessage, StaticPut};
use crate::event_graph::{DagId, MAX_PARENTS, Slot};

impl Engine {
    /// Sends a new event to every peer but the one being served.
    pub(super) fn relay(&mut self, slot: Slot, new: &Candidate) {
        if slot != self.open {
            return self.announce(slot.into());
        }
        self.for_each_other(|engine, peer| {
            if peer.profile.is_legacy() {
                engine.relay_to_legacy(peer, new);
            } else if peer.behind || !engine.put(peer, &new.put) {
                engine.fall_behind(peer);
            }
        });
    }

    /// Lets every peer but the one being served know that a DAG has grown.
    pub(super) fn announce(&mut self, dag: DagId) {
        self.for_each_other(|engine, peer| match (peer.profile.is_legacy(), dag) {
            (true, DagId::Static) => engine.compare_soon(peer, dag),
            (true, _) if dag == engine.open.into() => engine.push_soon(peer),
            (false, _) if dag == engine.open.into() => engine.fall_behind(peer),
            // The put is refused, and makes it compare that slot.
            (false, _) => drop(engine.put_tips(peer, dag)),
            (true, _) => {}
        });
    }

    /// Visits the active peers without driving them, which could reenter what is running.
    pub(super) fn for_each_other(&mut self, mut visit: impl FnMut(&mut Self, &mut Peer)) {
        let mut peers = std::mem::take(&mut self.peers);
        for peer in peers.values_mut().filter(|peer| peer.is_active()) {
            visit(self, peer);
        }
        self.peers = peers;
    }

    /// Sends a put, unless the peer's budget is spent.
    pub(super) fn put(&mut self, peer: &mut Peer, put: &Arc<EventPut>) -> bool {
        let allowed = peer.spend_put(put, self.now);
        if allowed {
            self.send(peer, GraphMessage::EventPut(put.clone()));
        }
        allowed
    }

    pub(super) fn put_static(&mut self, peer: &mut Peer, put: EventPut) -> bool {
        let allowed = peer.spend_put(&put, self.now);
        if allowed {
            self.send(peer, GraphMessage::StaticPut(Arc::new(StaticPut { put })));
        }
        allowed
    }

    pub(super) fn fall_behind(&mut self, peer: &mut Peer) {
        peer.behind = true;
        let at_ms = peer.out_of_budget(self.now).unwrap_or(self.now.mono_ms);
        peer.wake_at(at_ms);
    }

    pub(super) fn drive_relay(&mut self, peer: &mut Peer) {
        if peer.profile.is_legacy() {
            self.drive_push(peer);
        } else if peer.behind {
            peer.behind =
                peer.out_of_budget(self.now).is_some() || !self.put_tips(peer, self.open.into());
            if peer.behind {
                self.fall_behind(peer);
            }
        }
    }

    /// Puts a DAG's highest tips. False if there were some, and the budget allowed none.
    fn put_tips(&mut self, peer: &mut Peer, id: DagId) -> bool {
        let Some(dag) = self.graph.dag(id) else { return true };
        let tips = dag.tips(self.view(peer, id), MAX_PARENTS);
        let puts = tips
            .iter()
            .filter(|(layer, _)| *layer > 0)
            .filter_map(|(_, id)| self.graph.load(dag, id));
        let puts: Vec<_> = puts
            .filter(|put| !put.event.is_hollow() && !peer.is_too_large(put, self.now))
            .collect();
        let mut done = puts.is_empty();
        for put in puts {
            done |= match id {
                DagId::Hour(_) => self.put(peer, &Arc::new(put)),
                DagId::Static => self.put_static(peer, put),
            };
        }
        done
    }
}
