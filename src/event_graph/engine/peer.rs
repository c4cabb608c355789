//! One peer: its machines, and what passes between them.
//!
//! | Machine | Job |
//! |---|---|
//! | [`Inbox`] | judges its puts, and answers them |
//! | [`Repair`] | compares tips with it, and every second if it does not relay |
//! | [`Job`] | fetches events from it, for one of those two at a time |
//! | [`Feed`] | passes on to it what is new in the graph |
//! | [`Handover`] | gives it own events that are not in the graph yet |

use super::allowance::Holdings;
use super::candidate::{Candidate, header_only};
use super::connection::Connection;
use super::context::{Context, News, Shared};
use super::feed::Feed;
use super::goal::{Goal, Outcome};
use super::handover::{Handover, Parcel, Receipt};
use super::inbox::Inbox;
use super::link_share::Source;
use super::repair::Repair;
use super::transfer::Job;
use super::{Cover, Neighbour, PeerId, PeerProfile, Signal, serve};
use crate::event_graph::dag::View;
use crate::event_graph::proto::{EventPut, EventPutResult, EventPutStatus, GraphMessage};
use crate::event_graph::{DagId, EventId, Header, Slot};
use crate::net::{Identity, PeerName};

/// How long a legacy peer that dialled us may be on a seed visit.
const SEED_VISIT_MS: u64 = 3000;
const ANONYMOUS_SEED_VISIT_MS: u64 = 20_000;

pub(super) struct Peer {
    pub conn: Connection,
    /// What the allowance has counted for it.
    pub holdings: Holdings,
    /// Until then it is not a peer, and is sent nothing.
    inactive_until: Option<u64>,
    inbox: Inbox,
    repair: Repair,
    job: Option<Job>,
    feed: Feed,
    handover: Handover,
}

impl Peer {
    pub fn new(id: PeerId, profile: PeerProfile, identity: Identity, shared: &Shared) -> Self {
        let conn = Connection::new(id, profile, identity, shared.now);
        let hold_ms = match conn.profile.inbound && conn.dialect.bans_on_seed_visits {
            true if conn.profile.anonymous => ANONYMOUS_SEED_VISIT_MS,
            true => SEED_VISIT_MS,
            false => 0,
        };
        Self {
            inactive_until: Some(shared.now.mono_ms + hold_ms),
            inbox: Inbox::default(),
            repair: Repair::new(&conn, shared.now.mono_ms),
            job: None,
            holdings: Holdings::default(),
            feed: Feed::new(conn.dialect, shared.graph.journal.last_seq()),
            handover: Handover::default(),
            conn,
        }
    }

    pub fn is_active(&self) -> bool {
        self.inactive_until.is_none()
    }

    pub fn name(&self) -> PeerName {
        self.conn.identity.name()
    }

    pub fn describe(&self) -> Neighbour {
        Neighbour::of(&self.conn, &self.handover)
    }

    pub fn is_being_handed_events(&self) -> bool {
        self.handover.has_unanswered()
    }

    pub fn awaits_disk(&self) -> bool {
        self.inbox.awaits_disk()
    }

    pub fn dags_left(&self) -> u32 {
        self.repair.dags_left()
    }

    pub fn is_supplying(&self, dag: DagId, now_ms: u64) -> bool {
        self.job.as_ref().is_some_and(|job| job.is_supplying(dag, now_ms))
    }

    pub fn receive(&mut self, shared: &mut Shared, message: GraphMessage) {
        self.activate(shared);
        let cx = &mut Context { shared, conn: &mut self.conn };
        match message {
            GraphMessage::EventPut(put) => {
                self.repair.on_put(cx);
                self.inbox.on_put(cx, put, false);
            }
            GraphMessage::StaticPut(message) => Inbox::on_static_put(cx, &message.put),
            GraphMessage::EventPutStatus(status) => self.on_status(shared, status),
            GraphMessage::TipReq(request) => serve::tips(cx, &request),
            GraphMessage::HeaderReq(request) => serve::headers(cx, &request, &self.handover),
            GraphMessage::RangeReq(request) => serve::range(cx, &request),
            GraphMessage::EventReq(request) => {
                serve::events(cx, &request, &self.handover);
                self.feed.on_fetch(cx);
            }
            GraphMessage::TipRep(reply) => {
                // First, so that an event of our own is not taken for one that we have to pull.
                for id in reply.tips.ids() {
                    store_handed_over(cx, &mut self.handover, &id);
                }
                self.repair.on_tips(cx, &reply.tips);
            }
            GraphMessage::HeaderRep(reply) => {
                // An event of our own may be among the tips that were cut.
                let ids: Vec<_> = reply.headers.iter().map(Header::id).collect();
                for id in &ids {
                    store_handed_over(cx, &mut self.handover, id);
                }
                self.with_job(shared, |job, cx| job.on_headers(cx, &reply.headers, &ids));
            }
            GraphMessage::EventRep(reply) => {
                self.with_job(shared, |job, cx| job.on_events(cx, reply))
            }
            GraphMessage::RangeRep(reply) => {
                self.with_job(shared, |job, cx| job.on_range(cx, reply))
            }
        }
    }

    pub fn receive_oversized_put(&mut self, shared: &mut Shared, header: Header) {
        self.activate(shared);
        let cx = &mut Context { shared, conn: &mut self.conn };
        self.repair.on_put(cx);
        self.inbox.on_put(cx, header_only(header), true);
    }

    /// Hands a reply to the job, if there is one.
    pub fn with_job(&mut self, shared: &mut Shared, take: impl FnOnce(&mut Job, &mut Context<'_>)) {
        if let Some(job) = &mut self.job {
            take(job, &mut Context { shared, conn: &mut self.conn });
        }
    }

    /// Runs every machine until it waits. `is_supplied` says whether another peer supplies a DAG.
    pub fn poll(&mut self, shared: &mut Shared, is_supplied: &dyn Fn(DagId) -> bool) {
        self.conn.wake_ms = u64::MAX;
        if self.conn.is_closing
            || self.inactive_until.is_some_and(|at| !self.conn.due(at, shared.now))
        {
            return;
        }
        self.activate(shared);
        loop {
            self.run_jobs(shared, is_supplied);
            let cx = &mut Context { shared, conn: &mut self.conn };
            for comparison in self.repair.take_completed() {
                self.feed.on_tips(cx, &comparison);
            }
            self.handover.poll(cx, self.feed.is_stepping());
            cx.retry_left_out();
            if !self.repair.poll(cx, self.job.is_some()) {
                self.feed.poll(cx);
                self.inbox.send_durable_replies(cx);
                return;
            }
        }
    }

    /// Passes on an event that has just joined the graph.
    pub fn relay(&mut self, shared: &mut Shared, slot: Slot, event: &Candidate, source: Source) {
        let cx = &mut Context { shared, conn: &mut self.conn };
        if self.handover.forget(&event.id) {
            self.feed.note_sent(cx, &event.id);
        } else {
            self.feed.relay(cx, slot, event, source);
        }
    }

    pub fn relay_unless_held(
        &mut self,
        shared: &mut Shared,
        slot: Slot,
        event: &Candidate,
        source: Source,
    ) {
        let index = shared.graph.index_of(slot, &event.id);
        if self.is_active() && index.is_some_and(|index| !self.conn.has_shown(slot, index)) {
            self.relay(shared, slot, event, source);
        }
    }

    /// Pushes it nothing until then, so that as a witness it can get our event from elsewhere.
    pub fn await_echo(&mut self, until_ms: u64) {
        self.feed.pause(until_ms);
    }

    pub fn announce(&mut self, shared: &mut Shared, dag: DagId, source: Source) {
        self.feed.announce(&mut Context { shared, conn: &mut self.conn }, dag, source);
    }

    /// See [`Handover::add`].
    pub fn hand_over(
        &mut self,
        shared: &mut Shared,
        event: Parcel,
        cover: Option<&Cover>,
        again: bool,
    ) {
        self.handover.add(&mut Context { shared, conn: &mut self.conn }, event, cover, again);
    }

    /// Compares the open slot again, since we refused the peer's puts while we were syncing.
    pub fn on_synced(&mut self, shared: &Shared) {
        self.conn.want_tips(shared.open.into(), shared.now.mono_ms);
    }

    pub fn on_rotation(&mut self, shared: &mut Shared) {
        if self.is_active() {
            shared.own.met.note(&self.conn, shared.open);
        }
        self.conn.shown.retain(|&slot, _| shared.own.watches(slot));
        self.conn.given.retain(|&slot, _| shared.own.watches(slot));
        self.conn.shown_closed.retain(|&slot, _| shared.graph.dag(slot).is_some());
        self.handover.on_rotation(shared.open);
        let cx = &mut Context { shared, conn: &mut self.conn };
        self.feed.start_over(cx);
        self.repair.on_rotation(cx);
    }

    /// Events have been removed from this slot, which invalidates its indexes.
    pub fn on_removal(&mut self, shared: &mut Shared, slot: Slot, removed: &[EventPut]) {
        // A legacy peer may have been told of these events, and fails if it then cannot fetch them.
        if self.is_active() && self.conn.dialect.view == View::Servable && slot == shared.open {
            for put in removed {
                self.handover.allow(slot, Candidate::new(put.clone()));
            }
        }
        self.conn.shown.remove(&slot);
        self.conn.given.remove(&slot);
        self.conn.shown_closed.remove(&slot);
        let cx = &mut Context { shared, conn: &mut self.conn };
        self.feed.start_over(cx);
        cx.compare_soon(slot);
    }

    pub fn on_clock_jump(&mut self, shared: &mut Shared) {
        let is_active = self.is_active();
        let cx = &mut Context { shared, conn: &mut self.conn };
        if cx.conn.dialect.is_strict_about_time {
            // We no longer know its clock, and would be struck. A new handshake tells it again.
            cx.disconnect();
        } else if is_active {
            self.repair.start_full_sync(cx);
        }
    }

    /// Tells the allowance what the machines now hold.
    pub fn count_holdings(&mut self, shared: &mut Shared) {
        let job = self.job.as_ref().map_or(0, Job::bytes);
        let is_judged = self.job.as_ref().is_some_and(Job::is_being_judged);
        let holdings = Holdings {
            puts: self.inbox.put_bytes(),
            statuses: self.inbox.status_bytes(),
            tips: self.repair.tip_bytes(),
            job: if is_judged { 0 } else { job },
            judged: if is_judged { job } else { 0 },
        };
        shared.allowance.replace(std::mem::replace(&mut self.holdings, holdings), holdings);
    }

    /// Gives up some of what takes most memory. Repair brings it again.
    pub fn give_way(&mut self, shared: &mut Shared) {
        let cx = &mut Context { shared, conn: &mut self.conn };
        let largest = self.holdings.largest_droppable();
        if largest == self.holdings.puts {
            self.inbox.refuse_newest(cx);
        } else if largest == self.holdings.statuses {
            self.inbox.drop_newest_statuses();
        } else if largest == self.holdings.tips {
            self.repair.drop_last_pull(cx);
        } else if let Some(job) = &mut self.job {
            job.end(Outcome::Failed);
        }
    }

    pub fn close(self, shared: &mut Shared) {
        shared.allowance.replace(self.holdings, Holdings::default());
        shared.has_shortage_news |= !self.conn.left_out.is_empty();
        if self.is_active() {
            if let Some(job) = &self.job {
                job.on_unanswered(shared);
            }
            shared.signal(Signal::PeerDown(self.conn.id));
        }
    }

    fn activate(&mut self, shared: &mut Shared) {
        if self.inactive_until.take().is_some() {
            shared.own.met.note(&self.conn, shared.open);
            shared.signal(Signal::PeerUp(self.conn.id));
            self.repair.start_full_sync(&mut Context { shared, conn: &mut self.conn });
        }
    }

    fn on_status(&mut self, shared: &mut Shared, EventPutStatus { id, result }: EventPutStatus) {
        let cx = &mut Context { shared, conn: &mut self.conn };
        if let EventPutResult::Nack { reason } = result {
            self.handover.on_refusal(cx, &id, reason);
            return;
        }
        store_handed_over(cx, &mut self.handover, &id);
        if let Some(dag) = cx.shared.graph.locate(&id).map(|dag| dag.id) {
            cx.note_held(dag, &id);
        }
    }

    /// Runs its puts and pulls until each waits for something.
    fn run_jobs(&mut self, shared: &mut Shared, is_supplied: &dyn Fn(DagId) -> bool) {
        let cx = &mut Context { shared, conn: &mut self.conn };
        loop {
            self.inbox.poll(cx, &mut self.job);
            if self.job.is_none() {
                self.job = self.repair.next_pull(cx, is_supplied);
            }
            let seq_before = cx.shared.graph.journal.last_seq();
            let Some(outcome) = self.job.as_mut().and_then(|job| job.poll(cx)) else {
                self.inbox.let_pass(cx, seq_before);
                return;
            };
            match self.job.take().map(Job::into_goal) {
                Some(Goal::Put(slot, put)) => self.inbox.conclude(cx, slot, &put, outcome),
                Some(Goal::Tips(comparison)) => self.repair.conclude(cx, comparison, outcome),
                Some(Goal::Gap { .. }) | None => {}
            }
        }
    }
}

/// Stores an own event that the peer was handed and now holds, as if the peer had relayed it to us.
/// The peer itself will not, since a node relays to all but the sender.
fn store_handed_over(cx: &mut Context<'_>, handover: &mut Handover, id: &EventId) {
    for Receipt { slot, event, is_inner } in handover.on_receipt(cx, id) {
        handover.forget(&event.id);
        if !cx.shared.graph.holds(slot, &event.id) && cx.store(slot.into(), &event).is_ok() {
            if let Some(admission) = &cx.shared.admission {
                admission.recall(slot.into(), &event.put);
            }
            // The peer relays only the event that it was put, which brings these. So must we.
            if !is_inner {
                cx.shared.news.push_back(News::New(slot, event));
            }
        }
    }
}
