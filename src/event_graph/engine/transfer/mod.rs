//! Fetching events from a peer. Replies carry no request id, so a peer has one job at a time.

mod store;

use std::collections::{BTreeMap, HashSet, VecDeque};

use super::candidate::{Candidate, header_only};
use super::context::{Context, News, Shared};
use super::goal::{Comparison, Goal, Outcome};
use crate::event_graph::dag::{Dag, View};
use crate::event_graph::event::HEADER_BYTES;
use crate::event_graph::proto::{
    Cursor, EventPut, EventRep, EventReq, GraphMessage, HeaderReq, MAX_HEADERS, MAX_IDS, MAX_TIPS,
    RangeRep, RangeReq, Tips,
};
use crate::event_graph::{DagId, EventId, Header, Slot};

/// How much of one peer's events may wait for their parents.
const POOL_BYTES: usize = 8 << 20;
/// The most round trips for one put's parents.
const MAX_WALK_ROUNDS: u32 = 1000;
/// The most for any other job.
const MAX_ROUNDS: u32 = 20_000;
/// A peer that has not answered for this long no longer keeps others from supplying a DAG.
const STALL_MS: u64 = 5000;

/// How the job learns which events to ask for.
enum Source {
    /// From the parents of those that it has.
    Walk { seen: HashSet<EventId> },
    /// From the peer's tips alone, which saves a round trip. If that leaves orphans, from headers.
    Tips,
    /// From pages of headers. The frontier tells the peer which pages we have had.
    Headers { frontier: BTreeMap<EventId, u64>, more: bool },
    /// From pages in time order, for a DAG too wide for a frontier to describe.
    Range { next: Option<Cursor> },
}

enum Awaiting {
    Headers,
    Events(Vec<EventId>),
    Range,
    Verdicts(Vec<Candidate>),
}

pub(super) struct Job {
    dag: DagId,
    /// When it last sent a request.
    asked_ms: u64,
    goal: Goal,
    source: Source,
    awaiting: Option<Awaiting>,
    outcome: Option<Outcome>,
    wanted: VecDeque<EventId>,
    /// Fetched events, parents first.
    pool: BTreeMap<(u64, EventId), Candidate>,
    pool_bytes: usize,
    pool_changed: bool,
    rounds: u32,
    /// The peer's slot when it gave us the ids.
    revealed_in: Slot,
    has_stored: bool,
}

impl Job {
    fn new(cx: &Context<'_>, dag: DagId, goal: Goal, source: Source) -> Self {
        Self {
            dag,
            asked_ms: cx.now_ms(),
            goal,
            source,
            awaiting: None,
            outcome: None,
            wanted: VecDeque::new(),
            pool: BTreeMap::new(),
            pool_bytes: 0,
            pool_changed: false,
            rounds: 0,
            revealed_in: cx.conn.reveal_slot(cx.now()),
            has_stored: false,
        }
    }

    pub fn for_put(cx: &Context<'_>, slot: Slot, put: Candidate, revealed_in: Slot) -> Self {
        let goal = Goal::Put(slot, put.clone());
        let source = Source::Walk { seen: HashSet::new() };
        let mut job = Self { revealed_in, ..Self::new(cx, slot.into(), goal, source) };
        job.add_to_pool(put);
        job
    }

    pub fn for_gap(cx: &Context<'_>, slot: Slot, layer: u64) -> Self {
        let source = Source::Headers { frontier: BTreeMap::new(), more: true };
        Self::new(cx, slot.into(), Goal::Gap { layer }, source)
    }

    pub fn for_tips(cx: &Context<'_>, comparison: Comparison) -> Self {
        let dag = comparison.dag;
        if dag == DagId::Static && !cx.conn.dialect.lists_static_headers {
            let wanted: VecDeque<_> = comparison.tips.iter().copied().collect();
            let source = Source::Walk { seen: wanted.iter().copied().collect() };
            return Self { wanted, ..Self::new(cx, dag, Goal::Tips(comparison), source) };
        }
        let is_revealed = dag == cx.conn.reveal_slot(cx.now()).into();
        let must_list = comparison.is_cut || comparison.header_only_count.is_some();
        if comparison.is_near && is_revealed && !must_list {
            let wanted = comparison.tips.iter().copied().collect();
            return Self { wanted, ..Self::new(cx, dag, Goal::Tips(comparison), Source::Tips) };
        }
        let is_known = |id| cx.shared.graph.index_of(dag, id).is_some();
        let more = must_list || !comparison.tips.iter().all(is_known);
        let source = Source::Headers { frontier: BTreeMap::new(), more };
        Self::new(cx, dag, Goal::Tips(comparison), source)
    }

    pub fn is_for_put(&self) -> bool {
        !matches!(self.goal, Goal::Tips(_))
    }

    pub fn is_supplying(&self, dag: DagId, now_ms: u64) -> bool {
        self.dag == dag && !self.is_for_put() && now_ms < self.asked_ms + STALL_MS
    }

    /// Whether it waits for the admission.
    pub fn is_being_judged(&self) -> bool {
        matches!(self.awaiting, Some(Awaiting::Verdicts(_)))
    }

    /// Roughly its memory.
    pub fn bytes(&self) -> usize {
        let ids = match &self.source {
            Source::Walk { seen } => seen.capacity(),
            Source::Headers { frontier, .. } => 2 * frontier.len(),
            Source::Tips | Source::Range { .. } => 0,
        };
        let judged = match &self.awaiting {
            Some(Awaiting::Verdicts(ready)) => size_of_all(ready),
            _ => 0,
        };
        let tips = if let Goal::Tips(comparison) = &self.goal { comparison.bytes() } else { 0 };
        self.pool_bytes + judged + tips + (ids + self.wanted.capacity()) * size_of::<EventId>()
    }

    pub fn into_goal(self) -> Goal {
        self.goal
    }

    /// Goes on until it waits for something, or has ended.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Option<Outcome> {
        while self.outcome.is_none() && self.awaiting.is_none() {
            self.advance(cx);
        }
        if !self.is_being_judged() && cx.due(self.asked_ms + cx.conn.profile.reply_timeout_ms) {
            self.on_unanswered(cx.shared);
            self.end(Outcome::Failed);
        }
        let outcome = self.outcome?;
        // A put that was stored is relayed instead.
        if self.has_stored && !matches!((&self.goal, outcome), (Goal::Put(..), Outcome::Done)) {
            cx.shared.news.push_back(News::Grown(self.dag));
        }
        Some(outcome)
    }

    /// Huge events can make a reply that is never read to its end, so the next asks for fewer.
    pub fn on_unanswered(&self, shared: &mut Shared) {
        if let Some(Awaiting::Events(asked)) = &self.awaiting
            && asked.len() > 1
        {
            shared.batches.insert(self.dag, asked.len().div_ceil(8));
        }
    }

    pub fn on_verdicts(&mut self, cx: &mut Context<'_>, admitted: &[bool]) {
        let verdicts = self.awaiting.take_if(|awaiting| matches!(awaiting, Awaiting::Verdicts(_)));
        if let Some(Awaiting::Verdicts(ready)) = verdicts {
            self.asked_ms = cx.now_ms();
            self.commit(cx, ready.into_iter().zip(admitted.iter().copied()).collect());
        }
    }

    /// Takes a page of headers, and the id of each.
    pub fn on_headers(&mut self, cx: &mut Context<'_>, headers: &[Header], ids: &[EventId]) {
        if matches!(self.awaiting, Some(Awaiting::Headers)) {
            self.note_listed(cx, ids.iter().map(|&id| (id, 0)));
        }
        let wants_content = self.wants_content();
        let (Some(Awaiting::Headers), Source::Headers { frontier, more }, Some(dag)) =
            (&self.awaiting, &mut self.source, cx.shared.graph.dag(self.dag))
        else {
            return;
        };
        let before = frontier.clone();
        for (header, &id) in headers.iter().zip(ids) {
            for parent in header.links() {
                frontier.remove(&parent);
            }
            frontier.insert(id, header.layer);
            let is_here = if wants_content { dag.holds(&id) } else { dag.contains(&id) };
            if !is_here {
                self.wanted.push_back(id);
            }
        }
        *more = headers.len() >= MAX_HEADERS;
        if *more && (frontier.len() > MAX_TIPS / 2 || *frontier == before) {
            self.source = Source::Range { next: Some((0, EventId::NULL)) };
            // Puts wait behind a gap, and a walk closes it sooner than paging the whole slot.
            if self.is_for_put() {
                self.end(Outcome::Failed);
            }
        }
        self.awaiting = None;
    }

    pub fn on_events(&mut self, cx: &mut Context<'_>, reply: EventRep) {
        let Some(Awaiting::Events(asked)) = &self.awaiting else { return };
        if reply.events.is_empty() {
            self.end(Outcome::Failed);
            return;
        }
        let mut missing: HashSet<_> = asked.iter().copied().collect();
        let puts: Vec<_> = candidates(reply).filter(|event| missing.remove(&event.id)).collect();
        if puts.is_empty() {
            // The late answer to a request that timed out.
            return;
        }
        // A reply is cut when it grows too large.
        for &id in asked.iter().rev().filter(|id| missing.contains(id)) {
            self.wanted.push_front(id);
        }
        self.awaiting = None;
        if let Some(batch) = cx.shared.batches.get_mut(&self.dag) {
            *batch = MAX_IDS.min(*batch * 2);
        }
        self.take_events(cx, puts);
    }

    pub fn on_oversized_events(&mut self, cx: &mut Context<'_>, first: Header) {
        let Some(Awaiting::Events(asked)) = &self.awaiting else { return };
        let first = Candidate { id: first.id(), put: header_only(first) };
        if *asked == [first.id] {
            match cx.shared.examine(self.dag, &first, true) {
                Ok(candidate) => self.add_to_pool(candidate),
                Err(_) => self.end(Outcome::Failed),
            }
        } else {
            // Which of them is too large shows when they come one at a time.
            for &id in asked.iter().rev() {
                self.wanted.push_front(id);
            }
            cx.shared.batches.insert(self.dag, 1);
        }
        self.awaiting = None;
    }

    pub fn on_range(&mut self, cx: &mut Context<'_>, reply: RangeRep) {
        let (Some(Awaiting::Range), Source::Range { next }) = (&self.awaiting, &mut self.source)
        else {
            return;
        };
        *next = Some(reply.next).filter(|&cursor| !reply.exhausted && Some(cursor) > *next);
        self.awaiting = None;
        let events: Vec<_> = candidates(reply.page).collect();
        self.note_listed(cx, events.iter().map(|event| (event.id, event.put.payload_bytes())));
        self.take_events(cx, events);
    }

    /// If its tips were cut, notes that the peer holds those of the listed events that we have
    /// already. Each comes with the size of the content that was sent along.
    fn note_listed(
        &mut self,
        cx: &mut Context<'_>,
        listed: impl Iterator<Item = (EventId, usize)>,
    ) {
        let Goal::Tips(comparison @ Comparison { is_cut: true, .. }) = &mut self.goal else {
            return;
        };
        for (id, content_bytes) in listed {
            if cx.shared.graph.index_of(self.dag, &id).is_some() {
                cx.note_held(self.dag, &id);
                comparison.relisted_bytes += HEADER_BYTES + content_bytes;
            }
        }
    }

    /// The events whose ancestors the peer need not list.
    fn known(&self, cx: &Context<'_>, dag: &Dag) -> Vec<(u64, EventId)> {
        // If we name only servable events, the peer lists the header-only ones again.
        let view = if self.wants_content() { View::Servable } else { cx.conn.dialect.view };
        let Goal::Tips(Comparison { is_cut: true, tips, .. }) = &self.goal else {
            return dag.locator(view);
        };
        // We name only what it has shown, so that it lists all else that it holds.
        let mut shown = dag.ancestry(tips.iter().copied());
        if let Some(earlier) = cx.conn.shown_in(dag.id) {
            shown.add_all(earlier);
        }
        dag.tips_of(|index, node| shown.contains(index) && view.shows(node), MAX_TIPS)
    }

    fn wants_content(&self) -> bool {
        matches!(&self.goal, Goal::Tips(comparison) if comparison.header_only_count.is_some())
    }

    fn is_the_put(&self, id: &EventId) -> bool {
        matches!(&self.goal, Goal::Put(_, put) if put.id == *id)
    }

    pub fn end(&mut self, outcome: Outcome) {
        self.outcome.get_or_insert(outcome);
    }

    fn add_to_pool(&mut self, candidate: Candidate) {
        if let Source::Walk { seen } = &mut self.source {
            self.wanted.extend(candidate.header().links().filter(|&parent| seen.insert(parent)));
        }
        self.pool_bytes += Candidate::size(&candidate.put);
        // A peer can send an event twice in different sizes: as a header, and then whole.
        if let Some(old) = self.pool.insert((candidate.header().layer, candidate.id), candidate) {
            self.pool_bytes -= Candidate::size(&old.put);
        }
        self.pool_changed = true;
    }

    fn take_events(&mut self, cx: &mut Context<'_>, events: Vec<Candidate>) {
        for event in events {
            if event.header().layer == 0 {
                // The genesis of a slot that we do not have.
                self.end(Outcome::Failed);
                return;
            }
            let skipped = event.is_header_only() && cx.conn.dialect.view == View::All;
            match cx.shared.examine(self.dag, &event, skipped) {
                Ok(candidate) => self.add_to_pool(candidate),
                Err(fault) => {
                    cx.strike(fault);
                    self.end(Outcome::Malformed);
                    return;
                }
            }
        }
    }

    /// Takes one step: stores what can be stored, asks for more, or ends the job.
    fn advance(&mut self, cx: &mut Context<'_>) {
        let Some(dag) = cx.shared.graph.dag(self.dag) else {
            self.end(Outcome::Failed);
            return;
        };
        let is_walk = matches!(self.source, Source::Walk { .. });
        let mut ids = Vec::new();
        while ids.len() < cx.shared.batches.get(&self.dag).copied().unwrap_or(MAX_IDS)
            && let Some(id) = self.wanted.pop_front()
        {
            let header_will_do = matches!(self.source, Source::Walk { .. } | Source::Tips);
            let needed = if header_will_do { !dag.contains(&id) } else { !dag.holds(&id) };
            if needed {
                ids.push(id);
            }
        }
        // A walk goes from child to parent, so its events fit only once it has reached ours.
        if self.pool_changed && (ids.is_empty() || !is_walk) {
            for id in ids.into_iter().rev() {
                self.wanted.push_front(id);
            }
            self.store_ready(cx);
            return;
        }
        if matches!(self.source, Source::Tips) && ids.is_empty() && !self.pool.is_empty() {
            self.source = Source::Headers { frontier: BTreeMap::new(), more: true };
        }
        let is_put = matches!(self.goal, Goal::Put(..));
        let max_rounds = if is_put { MAX_WALK_ROUNDS } else { MAX_ROUNDS };
        self.rounds += 1;
        if self.pool_bytes > POOL_BYTES || self.rounds > max_rounds {
            self.end(Outcome::Failed);
            return;
        }
        let (request, awaiting) = match &self.source {
            _ if !ids.is_empty() => {
                if is_put && let Some(slot) = ids.iter().find_map(|id| cx.shared.slot_of(id)) {
                    self.end(Outcome::OtherSlot(slot));
                    return;
                }
                if !cx.conn.may_fetch(self.dag, self.revealed_in, cx.now()) {
                    self.end(Outcome::Postponed);
                    return;
                }
                (GraphMessage::EventReq(EventReq { ids: ids.clone() }), Awaiting::Events(ids))
            }
            Source::Headers { frontier, more: true } => {
                let request = header_request(dag, frontier, self.known(cx, dag));
                (GraphMessage::HeaderReq(request), Awaiting::Headers)
            }
            &Source::Range { next: Some(cursor) } => {
                let dag = self.dag.to_string();
                let limit = cx.conn.dialect.range_page as u32;
                let request = RangeReq { dag, cursor, backward: false, limit };
                (GraphMessage::RangeReq(request), Awaiting::Range)
            }
            _ => {
                self.end(Outcome::Done);
                return;
            }
        };
        if let Some(outcome) = self.check_room(cx) {
            self.end(outcome);
            return;
        }
        debug_assert!(self.awaiting.is_none(), "replies carry no id, so only one can be awaited");
        self.awaiting = Some(awaiting);
        self.asked_ms = cx.now_ms();
        cx.send(request);
    }
}

fn candidates(reply: EventRep) -> impl Iterator<Item = Candidate> {
    let pairs = reply.events.into_iter().zip(reply.blobs);
    pairs.map(|(event, blob)| Candidate::new(EventPut { event, blob }))
}

fn size_of_all(events: &[Candidate]) -> usize {
    events.iter().map(|event| Candidate::size(&event.put)).sum()
}

/// Asks for what lies beyond the pages so far and beyond `held`.
fn header_request(
    dag: &Dag,
    frontier: &BTreeMap<EventId, u64>,
    held: Vec<(u64, EventId)>,
) -> HeaderReq {
    let mut known: Vec<_> = frontier.iter().map(|(&id, &layer)| (layer, id)).collect();
    known.retain(|(_, id)| dag.contains(id));
    known.extend(held);
    let mut seen = HashSet::new();
    known.retain(|&(_, id)| seen.insert(id));
    known.truncate(MAX_TIPS);
    HeaderReq { dag: dag.id.to_string(), known: Tips(known) }
}
