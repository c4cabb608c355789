//! Giving one peer own events that are still outside the graph, in whatever way it can take them.
//!
//! An event is put directly if it can be. A long chain goes in steps, for each of which the peer
//! fetches the events between. One whose timestamp the peer would refuse goes below a carrier.
//! The chains of several conversations take turns.

mod queue;
mod thrift;

use std::collections::{HashMap, VecDeque};

use self::queue::{Chain, Queue};
use self::thrift::{Budget, Load};
use super::candidate::Candidate;
use super::connection::SETTLE_MS;
use super::context::Context;
use super::own::Cover;
use super::push::STEP_LAYERS;
use super::rate::{LEGACY_BURST, LEGACY_PACE, Window};
use crate::event_graph::proto::{MAX_HEADERS, NackReason};
use crate::event_graph::{DagId, EventId, Header, Slot};
use crate::net::Meter;

/// How many of the latest carriers are recognised in an answer.
const RECENT_CARRIERS: usize = 8;

/// The first wait for a peer that is busy or syncing.
const RETRY_MS: u64 = 250;
/// How many times that wait can double.
const RETRY_DOUBLINGS: u32 = 7;

/// A legacy peer stores a put on another task than the one that answers about tips.
const STORING_MS: u64 = 2;
/// The least time between two requests for tips, and the most.
const POLLING_MS: std::ops::Range<u64> = 50..8000;

/// A legacy peer counts a connection's events over this span, and waits before relaying each.
const THROTTLE_SPAN_MS: u64 = 10_000;
const THROTTLE_MS_EACH: u64 = 250;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Queued,
    /// It or a descendant has been put, so the peer may fetch it.
    Sent,
    Refused,
    Held,
}

struct Offer {
    slot: Slot,
    event: Candidate,
    stage: Stage,
    /// It went below a descendant, so the peer fetches it and does not relay it.
    is_inner: bool,
}

/// An own event that the peer has come to hold.
pub(super) struct Receipt {
    pub slot: Slot,
    pub event: Candidate,
    /// The peer fetched it below the event that was put.
    pub is_inner: bool,
}

/// An event to hand over, with those of its ancestors that are waiting too.
#[derive(Clone, Copy)]
pub(super) struct Parcel {
    pub slot: Slot,
    pub id: EventId,
    pub is_light: bool,
}

/// A put that has been made, to bring the first `length` events of the chain at `place`.
struct Turn {
    place: usize,
    length: usize,
    is_light: bool,
    slot: Slot,
    put: EventId,
}

/// The events that one put has set a peer like us fetching.
struct Stride {
    slot: Slot,
    events: Vec<Candidate>,
}

/// Asking for tips until they show the last put.
struct TipPolling {
    last_put: EventId,
    slot: Slot,
    at_ms: u64,
    wait_ms: u64,
    until_ms: u64,
}

#[derive(Default)]
pub(super) struct Handover {
    offers: HashMap<EventId, Offer>,
    queue: Queue,
    /// The latest one of a chain that is not light.
    stride: Option<Stride>,
    /// Until then its answer is waited for, and more is likely to follow it.
    striding_until_ms: u64,
    last_put_ms: u64,
    /// The ids of the latest carriers, each with that of the event below it.
    carriers: VecDeque<(EventId, EventId)>,
    /// We are to relay an event as soon as the peer holds it, so we poll its tips to learn when.
    is_covered: bool,
    /// When what the peer could not take yet is queued again, and how often that has happened.
    retry_ms: Option<u64>,
    retries: u32,
    polling: Option<TipPolling>,
    /// No request for tips is made before then.
    no_poll_before_ms: u64,
    pace: Meter,
    recent_puts: Window,
    /// When the peer will have relayed the last put.
    relayed_ms: u64,
    /// When its neighbours will have fetched the events below that.
    pub busy_until: u64,
}

impl Handover {
    /// Queues a waiting event behind those of its ancestors that are waiting too. What the peer
    /// was sent before is left out, unless it is to go `again`.
    pub fn add(
        &mut self,
        cx: &mut Context<'_>,
        Parcel { slot, id, is_light }: Parcel,
        cover: Option<&Cover>,
        again: bool,
    ) {
        let (mut added, mut is_repeat) = (Vec::new(), false);
        let mut stack = vec![id];
        while let Some(id) = stack.pop() {
            let is_due = |offer: &Offer| again && offer.stage != Stage::Queued;
            let Some(event) = cx.shared.own.waiting(&id).cloned() else { continue };
            cx.shared.own.set_cover(&id, cover.cloned().unwrap_or_default());
            if self.offers.get(&id).is_none_or(is_due) {
                stack.extend(event.header().links());
                added.push(event.clone());
                let offer = Offer { slot, event, stage: Stage::Queued, is_inner: false };
                is_repeat |= self.offers.insert(id, offer).is_some();
            }
        }
        added.sort_unstable_by_key(|event| (event.header().layer, event.id));
        for event in added {
            self.queue.push(event, is_light);
        }
        if is_repeat {
            self.queue.rejoin();
        }
        self.is_covered = cover.is_some();
    }

    /// Sends none of what is still queued.
    pub fn stop(&mut self) {
        self.queue.clear();
        self.offers.retain(|_, offer| offer.stage != Stage::Queued);
    }

    /// Adds to a page of `headers` those of the stride that the peer is fetching. It can then ask
    /// for many events at once, where it would take a round trip for each.
    pub fn list_stride(&self, cx: &Context<'_>, dag: &str, headers: &mut Vec<Header>) {
        let is_asked_for = |stride: &&Stride| dag.parse().ok() == Some(DagId::from(stride.slot));
        let Some(stride) = self.stride.as_ref().filter(is_asked_for) else { return };
        if headers.len() + stride.events.len() < MAX_HEADERS {
            let is_outside = |event: &&Candidate| cx.shared.own.waiting(&event.id).is_some();
            headers.extend(stride.events.iter().filter(is_outside).map(|event| *event.header()));
            headers.sort_by_cached_key(|header| (header.layer, header.id()));
        }
    }

    /// Lets the peer fetch an event that it is not sent.
    pub fn allow(&mut self, slot: Slot, event: Candidate) {
        self.offers.insert(event.id, Offer { slot, event, stage: Stage::Refused, is_inner: false });
    }

    /// The event, if the peer has been given the right to fetch it.
    pub fn sent(&self, id: &EventId) -> Option<&Candidate> {
        self.offers.get(id).filter(|offer| offer.stage != Stage::Queued).map(|offer| &offer.event)
    }

    /// Whether the peer was sent an event that it has yet to hold.
    pub fn has_unanswered(&self) -> bool {
        self.offers.values().any(|offer| matches!(offer.stage, Stage::Sent | Stage::Refused))
    }

    /// The parents of every event that the peer may fetch.
    pub fn parents_of_sent(&self) -> impl Iterator<Item = EventId> {
        let sent = self.offers.values().filter(|offer| offer.stage != Stage::Queued);
        sent.flat_map(|offer| offer.event.header().links())
    }

    /// Drops an event that has joined the graph, and tells whether the peer was already sent it.
    pub fn forget(&mut self, id: &EventId) -> bool {
        self.offers.remove(id).is_some_and(|offer| matches!(offer.stage, Stage::Sent | Stage::Held))
    }

    /// Lets go of the offers that no peer can still be fetching.
    pub fn on_rotation(&mut self, open: Slot) {
        self.offers.retain(|_, offer| offer.slot.next() >= open);
    }

    /// Takes the peer's word that it holds `id`. Returns the events that this is news for, parents
    /// first. A claim to what it was never sent counts for nothing.
    pub fn on_receipt(&mut self, cx: &mut Context<'_>, id: &EventId) -> Vec<Receipt> {
        let mut held = Vec::new();
        let id = self.carried(id);
        let was_awaited = self.polling.take_if(|polling| polling.last_put == id).is_some();
        // It takes puts in order, so it has finished fetching unless it was sent another since.
        if was_awaited && self.carried(&cx.conn.last_put) == id {
            cx.conn.fetching_until = 0;
        }
        let mut stack = vec![id];
        while let Some(id) = stack.pop() {
            if let Some(offer) = self.offers.get_mut(&id)
                && matches!(offer.stage, Stage::Sent | Stage::Refused)
            {
                offer.stage = Stage::Held;
                self.retries = 0;
                stack.extend(offer.event.header().links());
                let (slot, event) = (offer.slot, offer.event.clone());
                held.push(Receipt { slot, event, is_inner: offer.is_inner });
            }
        }
        held.sort_by_key(|receipt| receipt.event.header().layer);
        for Receipt { event, .. } in &held {
            cx.shared.own.note_held(&event.id, cx.conn);
        }
        held
    }

    pub fn on_refusal(&mut self, cx: &mut Context<'_>, id: &EventId, reason: NackReason) {
        let id = self.carried(id);
        if let Some(offer) = self.offers.get_mut(&id).filter(|offer| offer.stage == Stage::Sent) {
            offer.stage = Stage::Refused;
            cx.shared.own.note_refused(&id, cx.conn.id, reason);
            if matches!(reason, NackReason::NotSynced | NackReason::Busy) {
                let wait_ms = RETRY_MS << self.retries.min(RETRY_DOUBLINGS);
                self.retry_ms.get_or_insert(cx.now_ms() + wait_ms);
                self.refuse_inner(id);
            }
        }
    }

    /// Has the events that went below `put` tried again with it.
    fn refuse_inner(&mut self, put: EventId) {
        let mut stack = vec![put];
        while let Some(id) = stack.pop() {
            if let Some(offer) = self.offers.get_mut(&id)
                && (id == put || (offer.is_inner && offer.stage == Stage::Sent))
            {
                offer.stage = Stage::Refused;
                stack.extend(offer.event.header().links());
            }
        }
    }

    /// Sends what can be sent. `is_stepping` says that the peer is still fetching for a `Push`.
    pub fn poll(&mut self, cx: &mut Context<'_>, is_stepping: bool) {
        if self.retry_ms.take_if(|at_ms| cx.due(*at_ms)).is_some() {
            self.retries += 1;
            self.queue_refused();
        }
        let is_over = |stride: &mut Stride| {
            let last = stride.events.last().and_then(|event| self.offers.get(&event.id));
            match last.map(|offer| offer.stage) {
                Some(Stage::Sent) => cx.due(self.striding_until_ms),
                // The next stride must not pass one that is to go again.
                Some(Stage::Refused) => self.retry_ms.is_none(),
                _ => true,
            }
        };
        self.stride.take_if(is_over);
        // A legacy peer that does not answer is syncing, and drops puts.
        let takes_puts = !is_stepping && (cx.conn.answers || !cx.conn.dialect.falls_silent);
        while takes_puts && self.step(cx) {}
        let now_ms = cx.now_ms();
        if let Some(polling) = &mut self.polling
            && cx.due(polling.at_ms)
        {
            cx.conn.tips_wanted.insert(polling.slot.into(), now_ms);
            polling.at_ms = now_ms + polling.wait_ms.max(cx.conn.round_trip_ms);
            polling.wait_ms = POLLING_MS.end.min(2 * polling.wait_ms);
            self.no_poll_before_ms = now_ms + POLLING_MS.start;
            if polling.at_ms <= polling.until_ms {
                cx.conn.wake_at(polling.at_ms);
            } else {
                self.polling = None;
            }
        }
    }

    fn queue_refused(&mut self) {
        let refused = self.offers.values_mut().filter(|offer| offer.stage == Stage::Refused);
        let mut refused: Vec<_> = refused.collect();
        refused.sort_unstable_by_key(|offer| (offer.event.header().layer, offer.event.id));
        for offer in refused {
            offer.stage = Stage::Queued;
            self.queue.push(offer.event.clone(), false);
        }
        self.queue.rejoin();
    }

    /// The event that `id` carries, or else `id` itself.
    fn carried(&self, id: &EventId) -> EventId {
        self.carriers.iter().find(|(carrier, _)| carrier == id).map_or(*id, |&(_, event)| event)
    }

    /// Makes one put, and tells whether another may follow at once.
    fn step(&mut self, cx: &mut Context<'_>) -> bool {
        self.trim_queue(cx);
        let Some(Turn { place, length, is_light, slot, put }) = self.put_next(cx) else {
            return false;
        };
        let run = self.queue.take(place, length);
        self.note_put(cx, slot, &run, put);
        if length > 1 && !is_light && cx.conn.dialect.pulls {
            self.await_stride(cx, slot, run);
        }
        true
    }

    /// Makes a put for the first chain that can have one.
    fn put_next(&mut self, cx: &mut Context<'_>) -> Option<Turn> {
        for (place, chain) in self.queue.turns() {
            let Some(slot) = self.slot_if_next(chain) else { continue };
            let Some((length, spaced_ms)) = self.next_run(cx, chain) else { continue };
            if spaced_ms > cx.now_ms() {
                // That wait is ours, and is no reason to try another peer.
                self.busy_until = self.busy_until.max(spaced_ms);
            }
            let ready_ms = self.ready_ms(cx, slot).max(spaced_ms);
            if cx.due(ready_ms)
                && let Some(last) = chain.events.get(length - 1)
                && let Some(put) = event_or_carrier(cx, slot, last)
                && cx.put(slot.into(), &put)
            {
                return Some(Turn { place, length, is_light: chain.is_light(), slot, put: put.id });
            }
        }
        None
    }

    fn await_stride(&mut self, cx: &mut Context<'_>, slot: Slot, events: Vec<Candidate>) {
        self.striding_until_ms = cx.now_ms() + cx.conn.profile.reply_timeout_ms;
        cx.conn.wake_at(self.striding_until_ms);
        self.stride = Some(Stride { slot, events });
    }

    /// Drops what has come back or been withdrawn, and what it is too late for.
    fn trim_queue(&mut self, cx: &Context<'_>) {
        self.queue.trim(|id| {
            let is_in_time = self.offers.get(id).is_some_and(|offer| offer.slot >= cx.shared.open);
            let is_over = !is_in_time || cx.shared.own.waiting(id).is_none();
            if is_over {
                self.offers.remove(id);
            }
            is_over
        });
    }

    /// The chain's slot, unless it branches off one that has yet to go.
    fn slot_if_next(&self, chain: &Chain) -> Option<Slot> {
        let first = chain.events.front()?;
        let is_queued = |id| self.offers.get(&id).is_some_and(|it| it.stage == Stage::Queued);
        self.offers
            .get(&first.id)
            .filter(|_| !first.header().links().any(is_queued))
            .map(|it| it.slot)
    }

    /// Notes that the event `put` has gone to the peer, to bring it this `run`.
    fn note_put(&mut self, cx: &mut Context<'_>, slot: Slot, run: &[Candidate], put: EventId) {
        let Some(last) = run.last() else { return };
        if put != last.id {
            self.carriers.truncate(RECENT_CARRIERS - 1);
            self.carriers.push_front((put, last.id));
        }
        let must_fetch = run.len() > 1 || put != last.id || !self.has_parents(cx, slot, last);
        for event in run {
            if let Some(offer) = self.offers.get_mut(&event.id) {
                offer.stage = Stage::Sent;
                offer.is_inner = event.id != last.id;
            }
            cx.shared.own.note_given(&event.id, cx.conn);
            for parent in event.header().links() {
                cx.note_given(slot.into(), &parent);
            }
        }
        self.last_put_ms = cx.now_ms();
        self.follow_up(cx, slot, last.id, if must_fetch { run.len() as u64 } else { 0 });
    }

    /// When the peer can take a put for `slot`.
    fn ready_ms(&self, cx: &mut Context<'_>, slot: Slot) -> u64 {
        let now = cx.now();
        let budget_ms = cx.conn.out_of_budget(now).unwrap_or(0);
        if !cx.conn.dialect.is_strict_about_time {
            budget_ms
        } else if Slot::at(cx.conn.clock(now)) != slot {
            now.mono_ms + SETTLE_MS
        } else {
            let pace_ms = self.pace.ready_ms(LEGACY_PACE);
            budget_ms.max(pace_ms).max(cx.conn.fetching_until)
        }
    }

    /// How many events from the head of `chain` the next put is to bring, and when at the earliest.
    /// `None` while the peer fetches a stride: a put that needs a fetch too waits for that, so the
    /// line of a light conversation could wait for all that we sent ahead.
    fn next_run(&self, cx: &mut Context<'_>, chain: &Chain) -> Option<(usize, u64)> {
        let (now, queued) = (cx.now(), chain.events.len());
        let is_fresh = cx.conn.accepts_stamp(chain.events.front()?.header().timestamp, now);
        let (length, at_ms) = if !is_fresh {
            (STEP_LAYERS as usize, 0)
        } else if cx.conn.dialect.is_strict_about_time {
            (if queued > LEGACY_BURST { STEP_LAYERS as usize } else { 1 }, 0)
        } else if self.stride.is_some() && !chain.is_light() {
            return None;
        } else {
            let (limit, span_ms) = cx.conn.put_budget();
            let budget = Budget { limit, span_ms, left: cx.conn.puts_left(now) };
            let load = match chain.is_light() {
                true => Load::Light,
                false if now.mono_ms < self.striding_until_ms => Load::Striding,
                false => Load::Heavy,
            };
            let spending = budget.spend_on(queued, load);
            (spending.events, self.last_put_ms + spending.gap_ms)
        };
        let followers = chain.events.iter().take(length).skip(1);
        let waiting = followers.take_while(|event| cx.shared.own.waiting(&event.id).is_some());
        Some((1 + waiting.count(), at_ms))
    }

    fn has_parents(&self, cx: &Context<'_>, slot: Slot, event: &Candidate) -> bool {
        let is_shown = |id| {
            cx.shared.graph.index_of(slot, &id).is_some_and(|index| cx.conn.has_shown(slot, index))
        };
        event.header().links().all(|parent| self.sent(&parent).is_some() || is_shown(parent))
    }

    /// Plans what follows a put that makes the peer fetch this many `layers`.
    fn follow_up(&mut self, cx: &mut Context<'_>, slot: Slot, last_put: EventId, layers: u64) {
        let now_ms = cx.now_ms();
        let round_trip_ms = cx.conn.round_trip_ms;
        self.relayed_ms = self.relayed_ms.max(now_ms);
        if cx.conn.dialect.is_strict_about_time {
            self.pace.add(LEGACY_PACE, now_ms);
            self.recent_puts.add(now_ms, THROTTLE_SPAN_MS);
            let excess = self.recent_puts.count(now_ms).saturating_sub(LEGACY_BURST as u32);
            self.relayed_ms += THROTTLE_MS_EACH * u64::from(excess);
            if layers > 0 {
                cx.conn.expect_fetch(cx.now());
            }
        }
        // The peer, a neighbour of its and then we each fetch the layers, and store them.
        let fetching_ms = 3 * layers * round_trip_ms.max(1);
        self.busy_until = self.busy_until.max(self.relayed_ms + fetching_ms);
        // We must relay when the peer's other neighbours do, or we stand out as the author. A status
        // waits for the disk and is too late for that, so we time a request for tips instead.
        let (at_ms, patience_ms) = match (cx.conn.dialect.has_statuses, self.is_covered) {
            (true, false) => return,
            (true, true) => (now_ms, 0),
            (false, false) => (now_ms + STORING_MS, cx.conn.profile.reply_timeout_ms),
            (false, true) => (self.relayed_ms + STORING_MS, cx.conn.profile.reply_timeout_ms),
        };
        let at_ms = at_ms.max(self.no_poll_before_ms);
        let wait_ms = POLLING_MS.start;
        let until_ms = at_ms + patience_ms;
        self.polling = Some(TipPolling { last_put, slot, at_ms, wait_ms, until_ms });
    }
}

/// What to put so that the peer gets `event`: that itself, or a carrier. `None` if neither can be
/// put now.
fn event_or_carrier(cx: &Context<'_>, slot: Slot, event: &Candidate) -> Option<Candidate> {
    if cx.conn.accepts_stamp(event.header().timestamp, cx.now()) {
        return Some(event.clone());
    }
    // On a rate-limited network a carrier would spend the user's budget.
    if cx.shared.admission.is_some() || Slot::at(cx.conn.clock(cx.now())) != slot {
        return (!cx.conn.profile.is_legacy()).then(|| event.clone());
    }
    Some(cx.make_carrier(&[(event.header().layer, event.id)]))
}
