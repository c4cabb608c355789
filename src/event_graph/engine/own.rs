//! The events that this node has made, and what peers have shown about them.
//!
//! An own event waits here, outside the graph, where no request can reach it. It joins the graph
//! only once a peer holds it, and is then like any other. All that is learnt about it comes out as
//! one stream of [`Evidence`].

use std::collections::BTreeMap;

use super::PeerId;
use super::candidate::Candidate;
use super::connection::Connection;
use super::met::PeersMet;
use crate::event_graph::journal::Journal;
use crate::event_graph::proto::NackReason;
use crate::event_graph::{DagId, EventId, Slot};
use crate::kvdb::StoreError;
use crate::net::{Identity, PeerName};

/// Peers that keep reconnecting under new names must not grow a list without end.
const MAX_NAMES: usize = 256;

/// Something that has been learnt about an event of our own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Evidence {
    /// The event.
    pub id: EventId,
    /// What has been learnt.
    pub finding: Finding,
}

/// What can be learnt about an event of our own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finding {
    /// This many peers have said that they hold it.
    Held(u32),
    /// It has joined the graph.
    Returned,
    /// It is in the graph, and a peer that we dialled and never gave it to holds it.
    Confirmed,
    /// A peer that we gave it to has refused it.
    Refused(PeerId, NackReason),
    /// Its slot has closed, and this peer did not hold it.
    Lacked {
        /// The peer.
        peer: PeerId,
        /// Whether that peer had said that it did.
        had_claimed: bool,
    },
}

/// How an event that is handed to a standing peer is passed on once that peer holds it: as if the
/// peer had relayed it to us, except that the witnesses must get it from elsewhere.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cover {
    pub(super) witnesses: Vec<PeerName>,
    pub(super) wait_ms: u64,
}

impl Cover {
    /// The `witnesses` are sent the event after `wait_ms`, unless they have shown it by then.
    pub fn new(witnesses: Vec<PeerName>, wait_ms: u64) -> Self {
        Self { witnesses, wait_ms }
    }
}

/// A set of peers that errs on the side of including one.
#[derive(Default)]
struct Peers(Vec<PeerName>);

impl Peers {
    fn may_include(&self, identity: &Identity) -> bool {
        self.0.len() >= MAX_NAMES || identity.names().any(|name| self.0.contains(&name))
    }

    fn add(&mut self, identity: &Identity) {
        for name in identity.names() {
            if self.0.len() < MAX_NAMES && !self.0.contains(&name) {
                self.0.push(name);
            }
        }
    }
}

/// How an event came to be watched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Watch {
    /// It was made since the start.
    New,
    /// It is from an earlier run, so any peer of that run may have been given it.
    Restored,
    /// It was published straight into the graph, and yields only a signal.
    Published,
}

struct Watched {
    watch: Watch,
    label: Vec<u8>,
    /// The event, while it waits to be handed to peers.
    waiting: Option<Candidate>,
    cover: Cover,
    is_in_graph: bool,
    given: Peers,
    holders: Peers,
    holder_count: u32,
    /// A peer that we dialled and never gave it to holds it.
    has_confirming_holder: bool,
}

pub(super) struct OwnEvents {
    slots: BTreeMap<Slot, BTreeMap<EventId, Watched>>,
    pub met: PeersMet,
    evidence: Vec<Evidence>,
    first_holders: Vec<(EventId, PeerId)>,
    /// There is evidence, or the ways to send have changed.
    pub has_sender_news: bool,
}

impl OwnEvents {
    pub fn open(journal: &Journal, open: Slot) -> Result<Self, StoreError> {
        Ok(Self {
            slots: BTreeMap::new(),
            met: PeersMet::open(journal, open)?,
            evidence: Vec::new(),
            first_holders: Vec::new(),
            has_sender_news: false,
        })
    }

    /// Starts or resumes collecting evidence for an event. Only one that is `waiting` can be handed over.
    pub fn watch(
        &mut self,
        (slot, id): (Slot, EventId),
        waiting: Option<Candidate>,
        label: Vec<u8>,
        watch: Watch,
    ) {
        let watched = self.slots.entry(slot).or_default().entry(id).or_insert(Watched {
            watch,
            label,
            waiting: None,
            cover: Cover::default(),
            is_in_graph: false,
            given: Peers::default(),
            holders: Peers::default(),
            holder_count: 0,
            has_confirming_holder: false,
        });
        watched.waiting = waiting.filter(|_| !watched.is_in_graph);
    }

    pub fn unwatch(&mut self, slot: Slot, id: &EventId) {
        if let Some(events) = self.slots.get_mut(&slot) {
            events.remove(id);
        }
    }

    pub fn forget_before(&mut self, oldest: Slot) {
        self.slots.retain(|&slot, events| slot >= oldest && !events.is_empty());
        self.met.forget_before(oldest);
    }

    pub fn watches(&self, slot: Slot) -> bool {
        self.slots.get(&slot).is_some_and(|events| !events.is_empty())
    }

    pub fn ids_in(&self, slot: Slot) -> Vec<EventId> {
        self.slots.get(&slot).into_iter().flat_map(BTreeMap::keys).copied().collect()
    }

    pub fn not_returned(&self) -> Vec<(Slot, EventId)> {
        let mut found = Vec::new();
        for (&slot, events) in &self.slots {
            found
                .extend(events.iter().filter(|(_, it)| !it.is_in_graph).map(|(&id, _)| (slot, id)));
        }
        found
    }

    fn get(&self, id: &EventId) -> Option<&Watched> {
        self.slots.values().rev().find_map(|events| events.get(id))
    }

    fn get_mut(&mut self, id: &EventId) -> Option<&mut Watched> {
        self.slots.values_mut().rev().find_map(|events| events.get_mut(id))
    }

    /// What the journal is to keep with this event, if it is ours.
    pub fn label(&self, dag: DagId, id: &EventId) -> Option<Vec<u8>> {
        Some(self.slots.get(&dag.slot()?)?.get(id)?.label.clone())
    }

    /// The event, if it waits to be handed to peers.
    pub fn waiting(&self, id: &EventId) -> Option<&Candidate> {
        self.get(id)?.waiting.as_ref()
    }

    /// Hands it to no further peer. Evidence for it is still reported.
    pub fn stop_offering(&mut self, id: &EventId) -> Option<Candidate> {
        self.get_mut(id)?.waiting.take()
    }

    /// Whether it is an event that joins the graph only when a peer holds it.
    pub fn is_handed_over(&self, id: &EventId) -> bool {
        self.get(id).is_some_and(|watched| watched.watch != Watch::Published)
    }

    pub fn is_held(&self, id: &EventId) -> bool {
        self.get(id).is_some_and(|watched| watched.holder_count > 0)
    }

    pub fn set_cover(&mut self, id: &EventId, cover: Cover) {
        if let Some(watched) = self.get_mut(id) {
            watched.cover = cover;
        }
    }

    pub fn take_cover(&mut self, id: &EventId) -> Cover {
        self.get_mut(id).map(|watched| std::mem::take(&mut watched.cover)).unwrap_or_default()
    }

    pub fn take_evidence(&mut self) -> Vec<Evidence> {
        std::mem::take(&mut self.evidence)
    }

    pub fn take_first_holders(&mut self) -> impl Iterator<Item = (EventId, PeerId)> + use<> {
        std::mem::take(&mut self.first_holders).into_iter()
    }

    pub fn note_given(&mut self, id: &EventId, to: &Connection) {
        if let Some(watched) = self.get_mut(id) {
            watched.given.add(&to.identity);
        }
    }

    pub fn note_returned(&mut self, id: &EventId) {
        let Some(watched) = self.get_mut(id) else { return };
        watched.is_in_graph = true;
        watched.waiting = None;
        let is_confirmed = watched.has_confirming_holder;
        self.report(id, Finding::Returned);
        if is_confirmed {
            self.report(id, Finding::Confirmed);
        }
    }

    pub fn note_held(&mut self, id: &EventId, by: &Connection) {
        let may_have_had_it = self.met.may_include(&by.identity);
        let Some(watched) = self.get_mut(id) else { return };
        let is_new = !watched.holders.may_include(&by.identity);
        watched.holders.add(&by.identity);
        watched.holder_count += u32::from(is_new);
        let was_given = watched.given.may_include(&by.identity)
            || (watched.watch == Watch::Restored && may_have_had_it);
        let is_first_to_confirm =
            !(by.profile.inbound || was_given || watched.has_confirming_holder);
        watched.has_confirming_holder |= is_first_to_confirm;
        let count = watched.holder_count;
        let is_in_graph = watched.is_in_graph;
        if is_new && count == 1 {
            self.first_holders.push((*id, by.id));
        }
        if is_new {
            self.report(id, Finding::Held(count));
        }
        if is_first_to_confirm && is_in_graph {
            self.report(id, Finding::Confirmed);
        }
    }

    pub fn note_refused(&mut self, id: &EventId, by: PeerId, reason: NackReason) {
        self.report(id, Finding::Refused(by, reason));
    }

    pub fn note_lacked(&mut self, id: &EventId, by: &Connection) {
        let Some(watched) = self.get(id) else { return };
        let had_claimed = watched.holders.0.contains(&by.identity.name());
        self.report(id, Finding::Lacked { peer: by.id, had_claimed });
    }

    fn report(&mut self, id: &EventId, finding: Finding) {
        if self.is_handed_over(id) {
            self.evidence.push(Evidence { id: *id, finding });
            self.has_sender_news = true;
        }
    }
}
