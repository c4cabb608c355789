//! What a peer's machines work on: the state that all peers share, and their own connection.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use log::{debug, trace};
use rand::SeedableRng;
use rand::rngs::StdRng;

use super::action::{Action, Signal};
use super::allowance::Allowance;
use super::candidate::{Candidate, header_only};
use super::connection::Connection;
use super::own::OwnEvents;
use super::rate::Window;
use super::room::{Claim, Room, Way};
use crate::clock::Now;
use crate::event_graph::dag::{Index, LARGE_BYTES};
use crate::event_graph::graph::{Graph, InsertError};
use crate::event_graph::journal::Origin;
use crate::event_graph::proto::{Blob, EventPut, GraphMessage, StaticPut};
use crate::event_graph::{
    AdmissionPtr, CARRIER_CONTENT, DagId, Event, EventId, Fault, MAX_BLOB_BYTES, MAX_CONTENT_BYTES,
    Slot,
};
use crate::kvdb::StoreError;

/// The wait between sending a peer something and asking whether it arrived.
pub(super) const CONFIRM_MS: u64 = 2000;
/// How long after content has come for a header the DAGs are walked. One walk then serves a burst.
const REFRESH_SERVABLE_MS: u64 = 1000;
/// Until the actions are taken, each put can be a copy of its event that no budget counts.
const MAX_PUT_BYTES: usize = 4 << 20;
/// Small events that cannot wait have room beyond that, or large ones would crowd them out.
const MAX_PUT_BYTES_WITH_SMALL: usize = 6 << 20;

/// What the other peers have to hear of.
pub(super) enum News {
    /// This event has been stored, and is to be relayed.
    New(Slot, Candidate),
    /// This DAG has events that they may lack.
    Grown(DagId),
    /// The first sync is done.
    Synced,
}

pub(super) struct Shared {
    pub graph: Graph,
    pub own: OwnEvents,
    pub room: Room,
    pub allowance: Allowance,
    /// Why writes no longer reach the disk, if so.
    pub store_failure: Option<String>,
    pub has_shortage_news: bool,
    pub admission: Option<AdmissionPtr>,
    pub now: Now,
    pub open: Slot,
    /// The id of the genesis of the slot after that.
    next_genesis: EventId,
    pub synced: bool,
    pub rng: StdRng,
    pub actions: Vec<Action>,
    /// The size of the events that those put.
    pub put_bytes: usize,
    pub news: VecDeque<News>,
    /// For DAGs with very large events, how many to ask for at once.
    pub batches: BTreeMap<DagId, usize>,
    pub refresh_servable_ms: Option<u64>,
    /// The carriers that we have lately added to the graph.
    pub carriers: Window,
    /// A reply takes no further event once it is this large.
    pub reply_bytes: usize,
}

impl Shared {
    pub fn new(
        graph: Graph,
        admission: Option<AdmissionPtr>,
        now: Now,
        seed: [u8; 32],
    ) -> Result<Self, StoreError> {
        let open = Slot::at(now.wall_ms);
        let mut shared = Self {
            own: OwnEvents::open(&graph.journal, open)?,
            synced: graph.settings.skip_dag_sync,
            graph,
            room: Room::default(),
            allowance: Allowance::default(),
            store_failure: None,
            has_shortage_news: false,
            admission,
            now,
            open,
            next_genesis: DagId::from(open.next()).genesis().id(),
            rng: StdRng::from_seed(seed),
            actions: Vec::new(),
            put_bytes: 0,
            news: VecDeque::new(),
            batches: BTreeMap::new(),
            refresh_servable_ms: None,
            carriers: Window::default(),
            reply_bytes: super::serve::FULL_REPLY_BYTES,
        };
        shared.own.forget_before(shared.oldest_slot());
        Ok(shared)
    }

    /// Opens the slot that the clock shows.
    pub fn rotate(&mut self) {
        self.open = Slot::at(self.now.wall_ms);
        self.next_genesis = DagId::from(self.open.next()).genesis().id();
        trace!("Slot {} is now open", self.open.start_ms());
        self.graph.open_slots(self.open);
        self.room.prune(&self.graph);
        self.batches.retain(|&dag, _| self.graph.dag(dag).is_some());
        self.own.forget_before(self.oldest_slot());
    }

    /// Offers peers the events that have become servable, now that content has come for a header.
    pub fn refresh_servable(&mut self) {
        self.graph.refresh_servable();
        for (slot, id) in self.own.not_returned() {
            if self.graph.can_serve(slot, &id) {
                self.own.note_returned(&id);
            }
        }
        self.news.push_back(News::Grown(self.open.into()));
    }

    /// The oldest slot that is served.
    pub fn oldest_slot(&self) -> Slot {
        self.open.back(self.graph.settings.retention_slots.saturating_sub(1))
    }

    pub fn sync_slots(&self) -> u32 {
        self.graph.settings.sync_slots.min(self.graph.settings.retention_slots).max(1)
    }

    /// Whether we keep this DAG complete. The slot that has just closed always is, because peers'
    /// tips there tell whether our last events arrived.
    pub fn is_repaired(&self, dag: DagId) -> bool {
        let oldest = self.open.back((self.sync_slots() - 1).max(1));
        dag.slot().is_none_or(|slot| (oldest..=self.open).contains(&slot))
    }

    /// The slot of an event that we hold, or of the genesis that is about to open.
    pub fn slot_of(&self, id: &EventId) -> Option<Slot> {
        let next = (*id == self.next_genesis).then(|| self.open.next());
        self.graph.locate(id).and_then(|dag| dag.id.slot()).or(next)
    }

    pub fn signal(&mut self, signal: Signal) {
        self.own.has_sender_news |= !matches!(signal, Signal::Compared { .. });
        self.actions.push(Action::Signal(signal));
    }

    /// The checks that need no other event. Of an event that is too large, the header is kept.
    pub fn examine(
        &self,
        dag: DagId,
        Candidate { id, put }: &Candidate,
        skipped: bool,
    ) -> Result<Candidate, Fault> {
        let EventPut { event, blob } = &**put;
        event.header.check()?;
        if !skipped {
            event.check_content()?;
            if blob.0.is_empty() && self.admission.is_some() && dag != DagId::Static {
                return Err(Fault::MissingBlob);
            }
        }
        let is_proof_too_large = self.admission.is_some() && blob.0.len() > MAX_BLOB_BYTES;
        let kept = if event.content.len() > MAX_CONTENT_BYTES || is_proof_too_large {
            header_only(event.header)
        } else if self.admission.is_none() && !blob.0.is_empty() {
            // The id does not cover the blob, so each node could be given its own as a tag.
            Arc::new(EventPut { event: event.clone(), blob: Blob::default() })
        } else {
            put.clone()
        };
        Ok(Candidate { id: *id, put: kept })
    }
}

pub(super) struct Context<'a> {
    pub shared: &'a mut Shared,
    pub conn: &'a mut Connection,
}

impl Context<'_> {
    pub fn now(&self) -> Now {
        self.shared.now
    }

    pub fn now_ms(&self) -> u64 {
        self.shared.now.mono_ms
    }

    /// Whether the time `at_ms` has come. If not, the peer is woken when it does.
    pub fn due(&mut self, at_ms: u64) -> bool {
        self.conn.due(at_ms, self.shared.now)
    }

    pub fn send(&mut self, message: GraphMessage) {
        let is_status = matches!(message, GraphMessage::EventPutStatus(_));
        debug_assert!(!is_status || self.conn.dialect.has_statuses, "0.5.1 bans for a status");
        self.shared.actions.push(Action::Send(self.conn.id, message));
    }

    pub fn strike(&mut self, fault: Fault) {
        self.shared.actions.push(Action::Strike(self.conn.id, fault));
    }

    /// Closes the connection without blame.
    pub fn disconnect(&mut self) {
        self.conn.is_closing = true;
        self.shared.actions.push(Action::Disconnect(self.conn.id));
    }

    /// Whether so much is being put, to all peers, that no more should be read for that just now.
    pub fn has_put_enough(&self) -> bool {
        self.shared.put_bytes >= MAX_PUT_BYTES
    }

    /// Whether an event of the graph could be put now. Ask before reading it for that, or a small
    /// message could have large events read for every peer.
    pub fn may_put(&mut self, dag: DagId, index: Index) -> bool {
        let node = self.shared.graph.dag(dag).and_then(|dag| dag.at(index));
        let is_large = node.is_some_and(|(_, node)| node.is_large());
        let most_bytes = if is_large { MAX_PUT_BYTES } else { MAX_PUT_BYTES_WITH_SMALL };
        self.shared.put_bytes < most_bytes && self.conn.can_spend(dag, is_large, self.shared.now)
    }

    /// Sends a put, unless the peer's budget is spent, or the event is large and enough is being put.
    /// The peer can still fetch it.
    pub fn put(&mut self, dag: DagId, event: &Candidate) -> bool {
        if event.put.payload_bytes() >= LARGE_BYTES && self.has_put_enough() {
            self.conn.wake_at(self.now_ms() + 1);
            return false;
        }
        if !self.conn.spend_put(dag, &event.put, self.shared.now) {
            return false;
        }
        self.shared.put_bytes += Candidate::size(&event.put);
        self.send(match dag {
            DagId::Hour(_) => GraphMessage::EventPut(event.put.clone()),
            DagId::Static => {
                GraphMessage::StaticPut(StaticPut { put: (*event.put).clone() }.into())
            }
        });
        if dag != DagId::Static {
            self.conn.last_put = event.id;
        }
        self.note_given(dag, &event.id);
        true
    }

    /// Reads an event of the graph back.
    pub fn load(&self, dag: DagId, index: Index) -> Option<Candidate> {
        let dag = self.shared.graph.dag(dag)?;
        let (id, _) = dag.at(index)?;
        Some(Candidate { id, put: Arc::new(self.shared.graph.load(dag, &id)?) })
    }

    /// Asks for the peer's tips once it has had time to take in what was just sent.
    pub fn compare_soon(&mut self, dag: impl Into<DagId>) {
        let dag = dag.into();
        if self.shared.is_repaired(dag) {
            self.conn.want_tips(dag, self.now_ms() + CONFIRM_MS);
        }
    }

    /// An empty message on `parents`, which the peer will take as fresh. It is not stored.
    pub fn make_carrier(&self, parents: &[(u64, EventId)]) -> Candidate {
        let event =
            Event::new(self.conn.carrier_stamp(self.now()), parents, CARRIER_CONTENT.into());
        Candidate::new(EventPut { event, blob: Blob::default() })
    }

    /// Whether the peer's share of a DAG has room for this.
    pub fn admits(&mut self, claim: Claim) -> bool {
        let Shared { room, graph, now, .. } = &mut *self.shared;
        room.admits(graph, self.conn, claim, *now)
    }

    /// Stores an event that the peer holds and whose parents are here, unless it is here already.
    /// An event of our own takes up that peer's share like any other that it might have put.
    pub fn store(&mut self, dag: DagId, new: &Candidate) -> Result<(), InsertError> {
        self.store_by(Way::Put, dag, new)
    }

    /// The same, for an event that may have been fetched.
    pub fn store_by(&mut self, way: Way, dag: DagId, new: &Candidate) -> Result<(), InsertError> {
        let held = self.shared.graph.dag(dag).and_then(|dag| dag.find(&new.id));
        if held.is_none_or(|(_, node)| node.header_only && !new.is_header_only()) {
            let claim = Claim { dag, bytes: new.put.payload_bytes(), way };
            if !self.admits(claim) {
                self.leave_out(claim, None);
                return Err(InsertError::Full);
            }
            let Shared { graph, own, room, refresh_servable_ms, now, .. } = &mut *self.shared;
            let label = own.label(dag, &new.id).filter(|_| !new.is_header_only());
            let origin = label.map_or(Origin::Foreign, |label| Origin::Local { label });
            if let Err(error) = graph.insert_if_room(dag, new.id, &new.put, &origin) {
                debug!("Cannot store an event: {error}");
                if let InsertError::Store(error) = &error {
                    self.leave_out(claim, Some(error.clone()));
                }
                return Err(error);
            }
            room.charge(graph, self.conn, claim, *now);
            if graph.dag(dag).is_some_and(|dag| dag.servable_is_stale) {
                refresh_servable_ms.get_or_insert(now.mono_ms + REFRESH_SERVABLE_MS);
            }
            if origin != Origin::Foreign {
                // If we lack an ancestor's content we cannot pass the event on, so it keeps waiting.
                // Were we to stop handing it over, the peer that sent both could see that it is ours.
                if graph.can_serve(dag, &new.id) {
                    own.note_returned(&new.id);
                }
                own.note_held(&new.id, self.conn);
            }
        }
        self.note_held(dag, &new.id);
        Ok(())
    }

    /// Notes that the peer holds an event of the graph, and so its ancestors.
    pub fn note_held(&mut self, dag: DagId, id: &EventId) {
        let Shared { graph, own, open, .. } = &mut *self.shared;
        let Some((dag, index)) = graph.dag(dag).zip(graph.index_of(dag, id)) else { return };
        let DagId::Hour(slot) = dag.id else {
            self.conn.shown_static.add(dag, index);
            return;
        };
        if slot != *open && !self.conn.profile.inbound {
            self.conn.shown_closed.entry(slot).or_default().add(dag, index);
        }
        if slot != *open && !own.watches(slot) {
            return;
        }
        let added = self.conn.shown.entry(slot).or_default().add(dag, index);
        if own.watches(slot) {
            for (id, _) in added.into_iter().rev().filter_map(|index| dag.at(index)) {
                if dag.holds(&id) {
                    own.note_held(&id, self.conn);
                }
            }
        }
    }

    /// Notes that the peer has been given an event of the graph. It can then fetch the ancestors,
    /// or just claim them, so its word no longer confirms any of them.
    pub fn note_given(&mut self, dag: DagId, id: &EventId) {
        let Shared { graph, own, open, .. } = &mut *self.shared;
        let Some(slot) = dag.slot().filter(|&slot| own.watches(slot)) else { return };
        let Some((dag, index)) = graph.dag(slot).zip(graph.index_of(slot, id)) else { return };
        for index in self.conn.given.entry(slot).or_default().add(dag, index) {
            let Some((id, _)) = dag.at(index) else { continue };
            // Getting it only now counts as lacking it: darkirc 0.5.1 takes nothing from a closed
            // slot, so the peer cannot pass it on to those nodes.
            if slot < *open && !self.conn.has_shown(slot, index) {
                own.note_lacked(&id, self.conn);
            }
            own.note_given(&id, self.conn);
        }
    }

    /// Reports the own events that the peer lacks in a closed slot. We must hold all its tips there,
    /// or an event could be hidden below one of them.
    pub fn note_compared(&mut self, slot: Slot) {
        let Shared { graph, own, .. } = &mut *self.shared;
        for id in own.ids_in(slot) {
            if !graph.index_of(slot, &id).is_some_and(|index| self.conn.has_shown(slot, index)) {
                own.note_lacked(&id, self.conn);
            }
        }
    }
}
