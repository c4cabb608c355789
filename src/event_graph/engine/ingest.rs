//! Events that peers put to us, and the status that each is answered with.

use std::collections::VecDeque;
use std::sync::Arc;

use log::debug;

use super::peer::Peer;
use super::rate::MINUTE_MS;
use super::transfer::{Candidate, Job, Outcome};
use super::{Action, Engine, Signal};
use crate::event_graph::dag::Unfit;
use crate::event_graph::graph::InsertError;
use crate::event_graph::journal::Origin;
use crate::event_graph::proto::NackReason::{Busy, Invalid, NotSynced, TooOld};
use crate::event_graph::proto::{EventPut, EventPutResult, EventPutStatus, GraphMessage};
use crate::event_graph::{DagId, EventId, Fault, Header, MAX_DRIFT_MS, Slot};
use crate::kvdb::Ticket;

/// How much of one peer's puts may wait behind a fetch.
const INBOX_BYTES: usize = 4 << 20;
/// How many statuses for one peer may wait for the disk.
const MAX_REPLIES: usize = 32_768;
/// An orphan this many layers above our tips is reached sooner by headers than parent by parent.
const DEEP_GAP_LAYERS: u64 = 8;

/// How long filled events are gathered before the DAGs are walked once for them all.
const REFRESH_TAINT_MS: u64 = 1000;

const HAS_ALREADY: EventPutResult = EventPutResult::Has { inserted: false };

/// A peer's puts, which are judged in the order they came.
#[derive(Default)]
pub(super) struct Inbox {
    waiting: VecDeque<Incoming>,
    bytes: usize,
}

struct Incoming {
    id: EventId,
    put: Arc<EventPut>,
    /// Its content was too large to read.
    skipped: bool,
    /// The slot has been pulled on its account.
    pulled: bool,
    /// Its slot by the peer's clock when it came, which is when the peer revealed its parents.
    revealed_in: Slot,
}

impl Engine {
    /// The checks that are made on arrival.
    pub(super) fn on_put(&mut self, peer: &mut Peer, put: Arc<EventPut>, skipped: bool) {
        let id = put.event.id();
        if !self.synced {
            return self.reply(peer, id, NotSynced.into());
        }
        if self.graph.dag(self.open).is_some_and(|dag| dag.holds(&id)) {
            self.note_held(peer, self.open.into(), &id);
            return self.reply(peer, id, HAS_ALREADY);
        }
        let (limit, now_ms) = (self.graph.settings.flood_limit, self.now.mono_ms);
        if peer.puts_received.full_until(limit, now_ms).is_some() {
            peer.dismissed = true;
            return self.actions.push(Action::Ban(peer.id));
        }
        peer.puts_received.add(now_ms, MINUTE_MS);
        if peer.inbox.bytes + Candidate::size(&put) > INBOX_BYTES {
            self.compare_soon(peer, self.open);
            return self.reply(peer, id, Busy.into());
        }
        peer.inbox.bytes += Candidate::size(&put);
        let revealed_in = self.reveal_slot(peer);
        peer.inbox.waiting.push_back(Incoming { id, put, skipped, pulled: false, revealed_in });
    }

    /// Judges waiting puts until one has to wait for the peer's transfer lane.
    pub(super) fn drain_inbox(&mut self, peer: &mut Peer) {
        while !peer.job.as_ref().is_some_and(Job::is_for_put) {
            let Some(mut incoming) = peer.inbox.waiting.pop_front() else { return };
            if !self.handle_event_put(peer, &mut incoming) {
                return peer.inbox.waiting.push_front(incoming);
            }
            peer.inbox.bytes -= Candidate::size(&incoming.put);
        }
    }

    /// Answers a put, strikes for it, or starts the job that will. False if it must wait.
    fn handle_event_put(&mut self, peer: &mut Peer, incoming: &mut Incoming) -> bool {
        let (id, header) = (incoming.id, incoming.put.event.header);
        let slot = self.slot_by_ancestry(&header);
        if self.graph.dag(slot).is_some_and(|dag| dag.holds(&id)) {
            self.note_held(peer, slot.into(), &id);
            self.reply(peer, id, HAS_ALREADY);
            return true;
        }
        if slot != self.open {
            self.refuse_other_slot(peer, id, slot);
            return true;
        }
        let Some(dag) = self.graph.dag(slot) else { return true };
        let (fit, top_layer) = (dag.check(&header, |_| None), dag.top_layer());
        let ahead = header.timestamp > self.now.wall_ms.saturating_add(MAX_DRIFT_MS);
        let candidate = match (self.examine(slot.into(), &incoming.put, incoming.skipped), fit) {
            // However far ahead it is stamped, a wrong clock is likelier than malice.
            (Ok(candidate), Err(Unfit::Malformed(Fault::Timestamp))) if ahead => candidate,
            (Err(fault), _) | (_, Err(Unfit::Malformed(fault))) => {
                self.strike(peer, fault);
                return true;
            }
            (Ok(candidate), _) => candidate,
        };
        // Puts that queue up behind a fetch are likely to be orphans too.
        let is_far_behind =
            header.layer > top_layer + DEEP_GAP_LAYERS || !peer.inbox.waiting.is_empty();
        if ahead {
            self.reply(peer, id, Invalid.into());
        } else if fit.is_ok() && self.admission.is_none() {
            let stored = self.store_foreign(peer, slot.into(), &candidate);
            self.conclude_put(
                peer,
                slot,
                &candidate,
                stored.map_or(Outcome::Failed, |()| Outcome::Done),
            );
        } else if peer.job.is_some() {
            return false;
        } else if fit.is_err() && is_far_behind && !incoming.pulled {
            incoming.pulled = true;
            peer.job = Some(self.job_for_gap(peer, slot));
            return false;
        } else {
            peer.job = Some(self.job_for_put(slot, candidate, incoming.revealed_in));
        }
        true
    }

    /// The slot of the first parent that we know, else the likeliest by the timestamp.
    fn slot_by_ancestry(&self, header: &Header) -> Slot {
        let open = self.graph.dag(self.open);
        if header.links().any(|parent| open.is_some_and(|dag| dag.contains(&parent))) {
            return self.open;
        }

        header
            .links()
            .find_map(|parent| self.slot_of(&parent))
            .unwrap_or(Slot::at(header.timestamp))
    }

    /// The slot of an event that we hold, or of the genesis that is about to open.
    pub(super) fn slot_of(&self, id: &EventId) -> Option<Slot> {
        let next = Some(self.open.next()).filter(|&next| DagId::from(next).genesis().id() == *id);
        self.graph.locate(id).and_then(|dag| dag.id.slot()).or(next)
    }

    fn refuse_other_slot(&mut self, peer: &mut Peer, id: EventId, slot: Slot) {
        if slot > self.open {
            return self.reply(peer, id, Busy.into());
        }
        // The peer has something there that we lack, and a pull may take it.
        self.compare_soon(peer, slot);
        self.reply(peer, id, TooOld.into());
    }

    /// Answers a put whose parents have been fetched and whose proof has been judged.
    pub(super) fn conclude_put(
        &mut self,
        peer: &mut Peer,
        slot: Slot,
        put: &Candidate,
        outcome: Outcome,
    ) {
        let stored = self.graph.dag(slot).is_some_and(|dag| dag.contains(&put.id));
        match outcome {
            _ if stored && put.is_hollow() => self.reply(peer, put.id, Invalid.into()),
            _ if stored => {
                self.relay(slot, put);
                self.reply(peer, put.id, EventPutResult::Has { inserted: true });
            }
            Outcome::Malformed => {}
            Outcome::Refused => self.reply(peer, put.id, Invalid.into()),
            Outcome::OtherSlot(other) => self.refuse_other_slot(peer, put.id, other),
            Outcome::Done | Outcome::Failed | Outcome::Postponed => {
                self.compare_soon(peer, slot);
                self.reply(peer, put.id, Busy.into());
            }
        }
    }

    /// Stores an event from `peer` whose parents are held, unless it is here already.
    pub(super) fn store_foreign(
        &mut self,
        peer: &mut Peer,
        dag: DagId,
        new: &Candidate,
    ) -> Result<(), InsertError> {
        let held = self.graph.dag(dag).and_then(|dag| dag.find(&new.id));
        if held.is_some_and(|(_, node)| !node.hollow || new.is_hollow()) {
            self.note_held(peer, dag, &new.id);
            return Ok(());
        }
        let stored = self.graph.insert(dag, new.id, &new.put, &Origin::Foreign);
        let index = stored.inspect_err(|error| debug!("Cannot store an event: {error}"))?;
        if self.graph.dag(dag).is_some_and(|dag| dag.taint_is_stale) {
            self.refresh_taint_ms.get_or_insert(self.now.mono_ms + REFRESH_TAINT_MS);
        }
        if !new.is_hollow() && self.graph.dag(dag).is_some_and(|dag| dag.has_buried(&new.id)) {
            self.signal(Signal::Witnessed { id: new.id, peer: peer.id });
        }
        self.note_held_at(peer, dag, index, 1);
        Ok(())
    }

    pub(super) fn on_static_put(&mut self, peer: &mut Peer, put: &EventPut) {
        let Some(dag) = self.graph.dag(DagId::Static).filter(|_| self.synced) else { return };
        if dag.holds(&put.event.id()) {
            return;
        }
        let fit = dag.check(&put.event.header, |_| None);
        match (self.examine(DagId::Static, &Arc::new(put.clone()), false), fit) {
            (Err(fault), _) | (_, Err(Unfit::Malformed(fault))) => self.strike(peer, fault),
            (Ok(candidate), Ok(())) if self.admission.is_none() => {
                if self.store_foreign(peer, DagId::Static, &candidate).is_ok() {
                    self.announce(DagId::Static);
                }
            }
            // A pull fetches its parents and has it judged.
            (Ok(_), _) => peer.repair.want(DagId::Static),
        }
    }

    /// Queues a status. A `Has` waits for the disk, and what follows it waits its turn.
    fn reply(&mut self, peer: &mut Peer, id: EventId, result: EventPutResult) {
        if !peer.profile.is_legacy() && peer.replies.len() < MAX_REPLIES {
            let ticket = match result {
                EventPutResult::Has { .. } => self.graph.journal.ticket,
                EventPutResult::Nack { .. } => Ticket::default(),
            };
            peer.replies.push_back((ticket, EventPutStatus { id, result }));
        }
    }

    pub(super) fn send_durable_replies(&mut self, peer: &mut Peer) {
        if peer.replies.is_empty() {
            return;
        }
        let disk = self.graph.journal.store().progress();
        let settled =
            |(ticket, _): &mut (Ticket, _)| *ticket <= disk.synced || disk.failed.is_some();
        while let Some((ticket, mut status)) = peer.replies.pop_front_if(settled) {
            if ticket > disk.synced {
                status.result = Busy.into();
            }
            self.send(peer, GraphMessage::EventPutStatus(status));
        }
    }
}
