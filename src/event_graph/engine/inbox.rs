//! Events that a peer puts to us, and the status that each is answered with.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use super::Action;
use super::candidate::Candidate;
use super::context::{Context, News, Shared};
use super::goal::Outcome;
use super::rate::{MINUTE_MS, Window};
use super::room::{Claim, Way};
use super::transfer::Job;
use crate::event_graph::dag::Unfit;
use crate::event_graph::proto::NackReason::{Busy, Invalid, NotSynced, TooOld};
use crate::event_graph::proto::{EventPut, EventPutResult, EventPutStatus, GraphMessage, MAX_IDS};
use crate::event_graph::{DagId, EventId, Fault, Header, MAX_DRIFT_MS, Slot};
use crate::kvdb::Ticket;

/// How much of one peer's puts may wait behind a fetch.
const INBOX_BYTES: usize = 4 << 20;
/// How many statuses for one peer may wait for the disk.
const MAX_REPLIES: usize = 32_768;
/// An orphan this many layers above our tips is reached sooner by headers than parent by parent.
const DEEP_GAP_LAYERS: u64 = 3;

/// How many of the newest waiting puts may pass a fetch. It is over a default minute's worth.
const MAX_PASSING: usize = 256;

/// The places that an empty queue keeps.
const KEPT_PLACES: usize = 64;

const HAS_ALREADY: EventPutResult = EventPutResult::Has { inserted: false };

/// A peer's puts, which are judged in the order they came, unless one can pass a fetch.
#[derive(Default)]
pub(super) struct Inbox {
    waiting: VecDeque<Incoming>,
    bytes: usize,
    /// The peer's new events, counted against `flood_limit`.
    received: Window,
    /// Statuses, each waiting until that write is durable.
    replies: VecDeque<(Ticket, EventPutStatus)>,
}

struct Incoming {
    event: Candidate,
    /// Its content was too large to read.
    skipped: bool,
    /// We have already pulled the slot to find its parents.
    pulled: bool,
    /// Its slot by the peer's clock when it came, which is when the peer revealed its parents.
    revealed_in: Slot,
}

impl Inbox {
    /// The checks that are made on arrival.
    pub fn on_put(&mut self, cx: &mut Context<'_>, put: Arc<EventPut>, skipped: bool) {
        let id = put.event.id();
        let open = cx.shared.open;
        let now = cx.now();
        if !cx.shared.synced {
            self.reply(cx, id, NotSynced.into());
            return;
        }
        if cx.shared.graph.holds(open, &id) {
            cx.note_held(open.into(), &id);
            self.reply(cx, id, HAS_ALREADY);
            return;
        }
        if self.received.full_until(cx.shared.graph.settings.flood_limit, now.mono_ms).is_some() {
            cx.conn.is_closing = true;
            cx.shared.actions.push(Action::Ban(cx.conn.id));
            return;
        }
        self.received.add(now.mono_ms, MINUTE_MS);
        if self.bytes + Candidate::size(&put) > INBOX_BYTES {
            cx.compare_soon(open);
            self.reply(cx, id, Busy.into());
            return;
        }
        self.bytes += Candidate::size(&put);
        let revealed_in = cx.conn.reveal_slot(now);
        self.waiting.push_back(Incoming {
            event: Candidate { id, put },
            skipped,
            pulled: false,
            revealed_in,
        });
    }

    pub fn on_static_put(cx: &mut Context<'_>, put: &EventPut) {
        let shared = &*cx.shared;
        let Some(dag) = shared.graph.dag(DagId::Static).filter(|_| shared.synced) else { return };
        let id = put.event.id();
        if dag.holds(&id) {
            cx.note_held(DagId::Static, &id);
            return;
        }
        let fit = dag.check(&put.event.header, |_| None);
        match (
            shared.examine(DagId::Static, &Candidate { id, put: Arc::new(put.clone()) }, false),
            fit,
        ) {
            (Err(fault), _) | (_, Err(Unfit::Malformed(fault))) => cx.strike(fault),
            (Ok(candidate), Ok(())) if shared.admission.is_none() => {
                if cx.store(DagId::Static, &candidate).is_ok() {
                    cx.shared.news.push_back(News::Grown(DagId::Static));
                }
            }
            // A pull fetches its parents and has it judged.
            (Ok(_), _) => {
                if cx.conn.static_puts.len() < MAX_IDS {
                    cx.conn.static_puts.push(id);
                }
                cx.conn.want_tips(DagId::Static, cx.now_ms());
            }
        }
    }

    /// Judges waiting puts until one has to wait for the peer's `job`, which it may have started.
    pub fn poll(&mut self, cx: &mut Context<'_>, job: &mut Option<Job>) {
        while !job.as_ref().is_some_and(Job::is_for_put) {
            let Some(mut incoming) = self.waiting.pop_front() else {
                self.waiting.shrink_to(KEPT_PLACES);
                return;
            };
            if !self.judge(cx, &mut incoming, job) {
                self.waiting.push_front(incoming);
                return;
            }
            self.bytes -= Candidate::size(&incoming.event.put);
            debug_assert_eq!(self.waiting.is_empty(), self.bytes == 0);
        }
    }

    /// Judges the waiting puts that need no job, so that chat goes on while a flood is fetched.
    /// The job has just stored whatever follows `seq_before` in the journal.
    pub fn let_pass(&mut self, cx: &mut Context<'_>, seq_before: u64) {
        // Only a job has a proof judged.
        if cx.shared.admission.is_some() {
            return;
        }
        let mut place = self.waiting.len().saturating_sub(MAX_PASSING);
        // Each event is loaded once, so that tiny copies of a put cost no more than was stored.
        let mut passed = BTreeSet::new();
        while let Some(incoming) = self.waiting.get(place) {
            let open = cx.shared.graph.dag(cx.shared.open);
            if open.is_none_or(|dag| dag.check(incoming.event.header(), |_| None).is_err()) {
                place += 1;
            } else if let Some(mut incoming) = self.waiting.remove(place) {
                let id = incoming.event.id;
                let is_first_copy = passed.insert(id);
                let fetched =
                    if is_first_copy { load_if_stored_after(cx, &id, seq_before) } else { None };
                match fetched {
                    // Relayed as it is answered, or its author would relay it first and stand out.
                    Some(stored) => self.conclude(cx, cx.shared.open, &stored, Outcome::Done),
                    None => _ = self.judge(cx, &mut incoming, &mut None),
                }
                self.bytes -= Candidate::size(&incoming.event.put);
            }
        }
    }

    /// Answers a put, strikes for it, or starts the job that will. False if it must wait.
    fn judge(
        &mut self,
        cx: &mut Context<'_>,
        incoming: &mut Incoming,
        job: &mut Option<Job>,
    ) -> bool {
        let id = incoming.event.id;
        let header = *incoming.event.header();
        let slot = slot_by_ancestry(cx.shared, &header);
        if cx.shared.graph.holds(slot, &id) {
            cx.note_held(slot.into(), &id);
            self.reply(cx, id, HAS_ALREADY);
            return true;
        }
        if slot != cx.shared.open {
            self.refuse_other_slot(cx, id, slot);
            return true;
        }
        let Some(dag) = cx.shared.graph.dag(slot) else { return true };
        let fit = dag.check(&header, |_| None);
        let missing_layers = header.layer.saturating_sub(dag.top_layer());
        let ahead = header.timestamp > cx.now().wall_ms.saturating_add(MAX_DRIFT_MS);
        let candidate =
            match (cx.shared.examine(slot.into(), &incoming.event, incoming.skipped), fit) {
                // However far ahead it is stamped, a wrong clock is likelier than malice.
                (Ok(candidate), Err(Unfit::Malformed(Fault::Timestamp))) if ahead => candidate,
                (Err(fault), _) | (_, Err(Unfit::Malformed(fault))) => {
                    cx.strike(fault);
                    return true;
                }
                (Ok(candidate), _) => candidate,
            };
        // Puts that queue up behind a fetch are likely to be orphans too.
        let is_far_behind = missing_layers > DEEP_GAP_LAYERS || !self.waiting.is_empty();
        if ahead {
            self.reply(cx, id, Invalid.into());
        } else if fit.is_ok() && cx.shared.admission.is_none() {
            let outcome =
                cx.store(slot.into(), &candidate).map_or(Outcome::Failed, |()| Outcome::Done);
            self.conclude(cx, slot, &candidate, outcome);
        } else if fit.is_err() && !has_room_below(cx, slot, missing_layers) {
            self.conclude(cx, slot, &candidate, Outcome::NoRoom);
        } else if job.is_some() {
            return false;
        } else if fit.is_err() && is_far_behind && !incoming.pulled {
            incoming.pulled = true;
            *job = Some(Job::for_gap(cx, slot, header.layer));
            return false;
        } else {
            *job = Some(Job::for_put(cx, slot, candidate, incoming.revealed_in));
        }
        true
    }

    fn refuse_other_slot(&mut self, cx: &mut Context<'_>, id: EventId, slot: Slot) {
        if slot > cx.shared.open {
            self.reply(cx, id, Busy.into());
            return;
        }
        // The peer has something there that we lack, and a pull may take it.
        cx.compare_soon(slot);
        self.reply(cx, id, TooOld.into());
    }

    /// Answers a put whose parents have been fetched and whose proof has been judged.
    pub fn conclude(
        &mut self,
        cx: &mut Context<'_>,
        slot: Slot,
        put: &Candidate,
        outcome: Outcome,
    ) {
        let stored = cx.shared.graph.index_of(slot, &put.id).is_some();
        match outcome {
            _ if stored && put.is_header_only() => self.reply(cx, put.id, Invalid.into()),
            _ if stored => {
                cx.shared.news.push_back(News::New(slot, put.clone()));
                self.reply(cx, put.id, EventPutResult::Has { inserted: true });
            }
            Outcome::Malformed => {}
            Outcome::Refused => self.reply(cx, put.id, Invalid.into()),
            Outcome::OtherSlot(other) => self.refuse_other_slot(cx, put.id, other),
            Outcome::Done | Outcome::Failed | Outcome::NoRoom | Outcome::Postponed => {
                cx.compare_soon(slot);
                self.reply(cx, put.id, Busy.into());
            }
        }
    }

    /// Queues a status. A `Has` waits for the disk, and what follows it waits its turn.
    fn reply(&mut self, cx: &Context<'_>, id: EventId, result: EventPutResult) {
        if cx.conn.dialect.has_statuses && self.replies.len() < MAX_REPLIES {
            let ticket = match result {
                EventPutResult::Has { .. } => cx.shared.graph.journal.ticket,
                EventPutResult::Nack { .. } => Ticket::default(),
            };
            self.replies.push_back((ticket, EventPutStatus { id, result }));
        }
    }

    /// The memory of the puts that wait.
    pub fn put_bytes(&self) -> usize {
        self.bytes
    }

    /// The memory of the statuses that wait, with what their queue keeps spare.
    pub fn status_bytes(&self) -> usize {
        2 * self.replies.len() * size_of::<(Ticket, EventPutStatus)>()
    }

    pub fn refuse_newest(&mut self, cx: &mut Context<'_>) {
        if let Some(Incoming { event, .. }) = self.waiting.pop_back() {
            self.bytes -= Candidate::size(&event.put);
            cx.compare_soon(cx.shared.open);
            self.reply(cx, event.id, Busy.into());
        }
    }

    pub fn drop_newest_statuses(&mut self) {
        self.replies.truncate(self.replies.len() / 2);
        self.replies.shrink_to_fit();
    }

    pub fn awaits_disk(&self) -> bool {
        !self.replies.is_empty()
    }

    pub fn send_durable_replies(&mut self, cx: &mut Context<'_>) {
        if self.replies.is_empty() {
            return;
        }
        let disk = cx.shared.graph.journal.store().progress();
        let settled =
            |(ticket, _): &mut (Ticket, _)| *ticket <= disk.synced || disk.failed.is_some();
        while let Some((ticket, mut status)) = self.replies.pop_front_if(settled) {
            if ticket > disk.synced {
                status.result = Busy.into();
            }
            cx.send(GraphMessage::EventPutStatus(status));
        }
        if self.replies.len() < self.replies.capacity() / 4 {
            self.replies.shrink_to(KEPT_PLACES.max(2 * self.replies.len()));
        }
    }
}

/// An event of the open slot, if it follows `seq` in the journal.
fn load_if_stored_after(cx: &Context<'_>, id: &EventId, seq: u64) -> Option<Candidate> {
    let open = cx.shared.graph.dag(cx.shared.open)?;
    let (index, _) = open.find(id).filter(|(_, node)| node.seq > seq && !node.header_only)?;
    cx.load(open.id, index)
}

/// Whether to fetch below an orphan that is this many layers above our tips. If not, the peer's
/// events count as left out.
fn has_room_below(cx: &mut Context<'_>, slot: Slot, layers: u64) -> bool {
    let way = Way::Fetch { more_events: layers as usize, mean_bytes: 0 };
    let claim = Claim { dag: slot.into(), bytes: 0, way };
    let has_room = cx.admits(claim);
    if !has_room {
        cx.leave_out(claim, None);
    }
    has_room
}

/// The slot of the first parent that we know, else the likeliest by the timestamp.
fn slot_by_ancestry(shared: &Shared, header: &Header) -> Slot {
    if header.links().any(|parent| shared.graph.index_of(shared.open, &parent).is_some()) {
        return shared.open;
    }
    header.links().find_map(|parent| shared.slot_of(&parent)).unwrap_or(Slot::at(header.timestamp))
}
