//! The engine as a sender uses it. When, and to whom, an event goes is the caller's decision.

use std::collections::BTreeSet;

use rand::Rng;

use super::candidate::Candidate;
use super::context::News;
use super::handover::Parcel;
use super::neighbour::{Neighbour, SpareState};
use super::own::Watch;
use super::{Cover, Engine, Evidence, PeerId, PeerProfile, Weight};
use crate::event_graph::dag::{Index, View};
use crate::event_graph::graph::InsertError;
use crate::event_graph::journal::Origin;
use crate::event_graph::proto::{Blob, EventPut};
use crate::event_graph::{DagId, Event, EventId, MAX_PARENTS, Slot};
use crate::net::Identity;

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
    /// Makes an event in the open slot, stamped now, without storing it. If `after` is in that
    /// slot it becomes an ancestor, so that readers get the two in order; it need not be
    /// published yet, but must be before this one is.
    pub fn draft(&mut self, content: Vec<u8>, after: Option<Link>) -> Outgoing {
        let after = after.filter(|&link| !self.published.is_withdrawn(link));
        let parents = self.choose_parents(|| |_| true, after);
        self.make(&parents, content, Weight::Heavy)
    }

    /// The same, but its other parents are events that two peers hold, or the only peer if there is
    /// one. Only dialled peers count, if there are any. A spy could otherwise give an event to this
    /// node alone, and know the one that builds on it to be ours.
    pub fn draft_unmarked(&mut self, content: Vec<u8>, after: Option<Link>) -> Outgoing {
        self.draft_as(content, after, Weight::Heavy)
    }

    /// The same, for an event of this `weight`.
    pub fn draft_as(&mut self, content: Vec<u8>, after: Option<Link>, weight: Weight) -> Outgoing {
        let parents = self.choose_parents(|| self.common_events(), after);
        self.make(&parents, content, weight)
    }

    /// Whether an event of the open slot is held as widely as [`Engine::draft_unmarked`] asks of a
    /// parent, so that acting on it does not tell this node from others.
    pub fn is_widely_held(&self, id: &EventId) -> bool {
        let index = self.shared.graph.index_of(self.shared.open, id);
        self.active_peers().next().is_some() && index.is_some_and(self.common_events())
    }

    /// Whether two dialled peers hold an event, or there are not two. A peer that gave it to this node
    /// alone would otherwise know the node by the answer. `None` if it has expired.
    pub fn may_answer(&self, slot: Slot, id: &EventId) -> Option<bool> {
        let Some(index) = self.shared.graph.index_of(slot, id) else {
            // A crash can take an event that was not synced, and peers then bring it again.
            return (slot >= self.shared.oldest_slot()).then_some(false);
        };
        let (mut dialled, mut holders) = (BTreeSet::new(), BTreeSet::new());
        for conn in self.active_peers().map(|peer| &peer.conn).filter(|it| !it.profile.inbound) {
            dialled.insert(conn.identity.name());
            let closed = conn.shown_closed.get(&slot);
            if conn.has_shown(slot, index) || closed.is_some_and(|shown| shown.contains(index)) {
                holders.insert(conn.identity.name());
            }
        }
        Some(self.is_synced() && (dialled.len() < 2 || holders.len() >= 2))
    }

    fn common_events(&self) -> impl Fn(Index) -> bool {
        let mut voters: Vec<_> = self.active_peers().map(|peer| &peer.conn).collect();
        if voters.iter().any(|conn| !conn.profile.inbound) {
            voters.retain(|conn| !conn.profile.inbound);
        }
        if voters.iter().any(|conn| conn.answers) {
            voters.retain(|conn| conn.answers);
        }
        let names: BTreeSet<_> = voters.iter().map(|conn| conn.identity.name()).collect();
        move |index| {
            let holders = voters.iter().filter(|conn| conn.has_shown(self.shared.open, index));
            let mut holders = holders.map(|conn| conn.identity.name());
            match holders.next() {
                Some(first) => names.len() == 1 || holders.any(|other| other != first),
                None => names.is_empty(),
            }
        }
    }

    /// Makes an event on the static DAG and lets the peers know.
    pub fn publish_static(&mut self, content: Vec<u8>) -> Result<(), InsertError> {
        let dag = self.shared.graph.dag(DagId::Static).ok_or(InsertError::Unfit)?;
        let parents = dag.tips(View::Servable, MAX_PARENTS);
        let event = Event::new(self.shared.now.wall_ms, &parents, content);
        self.store_own(DagId::Static, &EventPut { event, blob: Blob::default() }, Vec::new())?;
        self.shared.news.push_back(News::Grown(DagId::Static));
        self.spread_news(None);
        Ok(())
    }

    /// Takes charge of a new event of our own. It waits outside the graph, where no peer can see
    /// it, until it has been handed over and comes back. It is then stored with `label`.
    pub fn watch(&mut self, outgoing: &Outgoing, label: Vec<u8>) {
        let event = Candidate::new(outgoing.put.clone());
        self.shared.own.watch((outgoing.slot, event.id), Some(event), label, Watch::New);
    }

    /// The same for an event from before this start. Without its `put` it is not handed over,
    /// but evidence for it is still reported.
    pub fn watch_again(&mut self, link: Link, put: Option<EventPut>, label: Vec<u8>) {
        let own = &mut self.shared.own;
        own.watch((link.slot, link.id), put.map(Candidate::new), label, Watch::Restored);
        if self.shared.graph.can_serve(link.slot, &link.id) {
            own.note_returned(&link.id);
        }
    }

    /// Wants no more evidence about an event.
    pub fn unwatch(&mut self, link: Link) {
        self.shared.own.unwatch(link.slot, &link.id);
    }

    /// What has been learnt about watched events since the last call, in order.
    pub fn take_evidence(&mut self) -> Vec<Evidence> {
        self.shared.own.take_evidence()
    }

    /// Whether an event waits outside the graph, with all its parents there or waiting too.
    pub fn can_hand_over(&self, link: Link) -> bool {
        let graph = &self.shared.graph;
        let own = &self.shared.own;
        let is_at_hand =
            |id| graph.index_of(link.slot, &id).is_some() || own.waiting(&id).is_some();
        own.waiting(&link.id).is_some_and(|event| event.header().links().all(is_at_hand))
    }

    /// Gives a waiting event, and its waiting ancestors, to one peer or to the spare connection.
    /// With a `cover` it is passed on the moment that a standing peer holds it.
    pub fn hand_over(&mut self, link: Link, to: PeerId, cover: Option<&Cover>) {
        let parcel = self.parcel(link);
        if self.spares.is_on(to) {
            self.spares.hand_over(&mut self.shared, parcel);
            return;
        }
        self.with_peer(to, |peer, shared| peer.hand_over(shared, parcel, cover, false));
    }

    /// Sends no more of what was handed to the spare connection. Its host can still fetch what it
    /// has been sent.
    pub fn stop_feeding_spare(&mut self) {
        self.spares.stop_handover();
    }

    /// Sends an event of our own again, to every peer or one `only`, in whatever way each can take
    /// it. Returns those that owe an answer with the time each may need. A peer answers with a
    /// status or, if it is a legacy peer, with [`Signal::Compared`](super::Signal::Compared).
    pub fn offer_to(&mut self, outgoing: &Outgoing, only: Option<PeerId>) -> Vec<(PeerId, u64)> {
        let mut asked = self.neighbours();
        asked.retain(|peer| only.is_none_or(|only| only == peer.id));
        let parcel = self.parcel(outgoing.link());
        for peer in &asked {
            if self.shared.own.waiting(&parcel.id).is_none() {
                self.offer_published(outgoing, peer.id);
                continue;
            }
            self.with_peer(peer.id, |peer, shared| peer.hand_over(shared, parcel, None, true));
        }
        asked.iter().map(|peer| (peer.id, peer.reply_timeout_ms)).collect()
    }

    /// The standing peers.
    pub fn neighbours(&self) -> Vec<Neighbour> {
        self.active_peers().map(|peer| peer.describe()).collect()
    }

    /// Whether peers' tips for this slot are compared, so that their lack of an event would show.
    pub fn compares(&self, slot: Slot) -> bool {
        self.shared.is_repaired(slot.into()) && slot >= self.shared.oldest_slot()
    }

    /// The oldest slot that the network still keeps.
    pub fn oldest_slot(&self) -> Slot {
        self.shared.oldest_slot()
    }

    /// Whether the node dials peers, so that one may come though none is there.
    pub fn dials(&self) -> bool {
        self.dials
    }

    /// Says whether the node dials peers. It is taken not to.
    pub fn set_dials(&mut self, dials: bool) {
        self.dials = dials;
    }

    /// A seed for the sender's own choices, so that the engine's seed fixes those too.
    pub fn draw_seed(&mut self) -> [u8; 32] {
        self.shared.rng.r#gen()
    }

    /// Whether there is a spare connection.
    pub fn spare(&self) -> SpareState {
        self.spares.state()
    }

    /// Says whether a spare connection should be kept open.
    pub fn want_spare(&mut self, is_wanted: bool) {
        self.shared.own.has_sender_news |= self.spares.is_wanted != is_wanted;
        self.spares.is_wanted = is_wanted;
        if !is_wanted {
            self.close_spare();
        }
    }

    /// Whether the caller should open a spare connection, if it has none.
    pub fn wants_spare(&self) -> bool {
        self.spares.is_wanted && self.shared.synced && self.connection_count() > 0
    }

    /// Says whether the caller knows a host to open one to.
    pub fn set_spares_available(&mut self, is_available: bool) {
        self.shared.own.has_sender_news |= self.spares.is_available != is_available;
        self.spares.is_available = is_available;
    }

    /// A spare connection has finished its handshake. It replaces any other.
    pub fn connect_spare(&mut self, id: PeerId, profile: PeerProfile, identity: Identity) {
        self.spares.connect(&mut self.shared, id, profile, identity);
    }

    /// Hangs up the spare connection.
    pub fn close_spare(&mut self) {
        self.spares.close(&mut self.shared);
    }

    pub(in crate::event_graph) fn take_has_sender_news(&mut self) -> bool {
        std::mem::take(&mut self.shared.own.has_sender_news)
    }

    pub(super) fn store_own(
        &mut self,
        dag: DagId,
        put: &EventPut,
        label: Vec<u8>,
    ) -> Result<(), InsertError> {
        let id = put.event.id();
        if self.shared.graph.index_of(dag, &id).is_none() {
            self.shared.graph.insert(dag, id, put, &Origin::Local { label })?;
            if let Some(admission) = &self.shared.admission {
                admission.recall(dag, put);
            }
        }
        Ok(())
    }

    fn parcel(&self, Link { slot, id, .. }: Link) -> Parcel {
        Parcel { slot, id, is_light: self.pacer.is_light(&id) }
    }

    /// The tips among the `eligible` events of the open slot, and `after` if that is needed to make
    /// it an ancestor. The lines of a paste need no tips, so the test is made only on demand.
    fn choose_parents<F: Fn(Index) -> bool>(
        &self,
        eligible: impl FnOnce() -> F,
        after: Option<Link>,
    ) -> Vec<(u64, EventId)> {
        let Some(dag) = self.shared.graph.dag(self.shared.open) else { return Vec::new() };
        let Some(after) = after.filter(|after| after.slot == self.shared.open) else {
            return dag.parents(eligible(), MAX_PARENTS);
        };
        let own = (after.layer, after.id);
        // A peer can give us the header of a waiting event, which must change nothing here.
        let found = dag.find(&after.id).filter(|_| self.shared.own.waiting(&after.id).is_none());
        let Some((index, node)) = found else { return vec![own] };
        let eligible = eligible();
        let mut parents = dag.parents(&eligible, MAX_PARENTS + 1);
        // With every eligible tip a parent, every eligible event is an ancestor.
        let is_ancestor = eligible(index) && parents.len() <= MAX_PARENTS;
        parents.truncate(MAX_PARENTS);
        if View::Servable.shows(node) && !is_ancestor && !parents.contains(&own) {
            let below = dag.ancestry([after.id]);
            parents.retain(|(_, id)| dag.find(id).is_some_and(|(at, _)| !below.contains(at)));
            parents.truncate(MAX_PARENTS - 1);
            parents.push(own);
            parents.sort_by_key(|&(layer, id)| (std::cmp::Reverse(layer), id));
        }
        parents
    }

    fn make(&mut self, parents: &[(u64, EventId)], content: Vec<u8>, weight: Weight) -> Outgoing {
        let event = Event::new(self.shared.now.wall_ms, parents, content);
        self.note_made(&event, weight);
        Outgoing { slot: self.shared.open, put: EventPut { event, blob: Blob::default() } }
    }
}
