//! Fetching events from a peer. Replies carry no request id, so a peer has one job at a time.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use super::peer::Peer;
use super::repair::Comparison;
use super::{Action, Engine};
use crate::event_graph::dag::{Unfit, View};
use crate::event_graph::proto::{
    Blob, Cursor, EventPut, EventRep, EventReq, GraphMessage, HeaderReq, MAX_HEADERS, MAX_IDS,
    MAX_RANGE, MAX_TIPS, RangeRep, RangeReq, Tips,
};
use crate::event_graph::{
    DagId, Event, EventId, Fault, Header, MAX_BLOB_BYTES, MAX_CONTENT_BYTES, Route, Slot,
};

/// How much of one peer's events may wait for their parents.
const POOL_BYTES: usize = 8 << 20;
/// The most round trips for one put's parents.
const MAX_WALK_ROUNDS: u32 = 1000;
/// The most for any other job.
const MAX_ROUNDS: u32 = 20_000;
/// How far from its rotation a legacy peer is asked for events, besides the round trip.
const ROTATION_MARGIN_MS: u64 = 5000;

/// A well-formed event from a peer, whose place in the graph is yet to be checked.
#[derive(Clone)]
pub(super) struct Candidate {
    pub id: EventId,
    pub put: Arc<EventPut>,
}

impl Candidate {
    /// Roughly what a waiting event costs in memory.
    pub fn size(put: &EventPut) -> usize {
        512 + put.payload_bytes()
    }

    pub fn is_hollow(&self) -> bool {
        self.put.event.is_hollow()
    }

    fn header(&self) -> &Header {
        &self.put.event.header
    }
}

/// An event of which only the header is kept.
pub(super) fn hollow(header: Header) -> Arc<EventPut> {
    Arc::new(EventPut { event: Event { header, content: Vec::new() }, blob: Blob::default() })
}

pub(super) enum Goal {
    /// Storing an event that the peer put.
    Put(Slot, Candidate),
    /// Closing the gap below the put that heads its inbox.
    Gap,
    /// Holding all its tips.
    Tips(Comparison),
}

/// How the job learns which events to ask for.
enum Source {
    /// From the parents of those that it has.
    Walk { seen: HashSet<EventId> },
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Done,
    Failed,
    /// The peer has been struck.
    Malformed,
    /// The admission refused the event that was put.
    Refused,
    /// The put's ancestry leads to this slot instead.
    OtherSlot(Slot),
    /// A legacy peer is rotating, and forgets what we may ask it for.
    Postponed,
}

pub(super) struct Job {
    pub dag: DagId,

    /// When it last sent a request.
    pub asked_ms: u64,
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

    revealed_in: Slot,
    stored: usize,
}

impl Job {
    pub fn is_for_put(&self) -> bool {
        !matches!(self.goal, Goal::Tips(_))
    }

    fn fills_hollows(&self) -> bool {
        matches!(&self.goal, Goal::Tips(comparison) if comparison.hollows.is_some())
    }

    fn add_to_pool(&mut self, candidate: Candidate) {
        if let Source::Walk { seen } = &mut self.source {
            self.wanted.extend(candidate.header().links().filter(|&parent| seen.insert(parent)));
        }
        let size = Candidate::size(&candidate.put);
        if self.pool.insert((candidate.header().layer, candidate.id), candidate).is_none() {
            self.pool_bytes += size;
        }
        self.pool_changed = true;
    }

    fn end(&mut self, outcome: Outcome) {
        self.outcome.get_or_insert(outcome);
    }
}

impl Engine {
    /// The checks that need no other event. What is too large to keep comes out hollow.
    pub(super) fn examine(
        &self,
        dag: DagId,
        put: &Arc<EventPut>,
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
            hollow(event.header)
        } else if self.admission.is_none() && !blob.0.is_empty() {
            // The id does not cover the blob, so each node could be given its own as a tag.
            Arc::new(EventPut { event: event.clone(), blob: Blob::default() })
        } else {
            put.clone()
        };
        Ok(Candidate { id: event.id(), put: kept })
    }

    fn job(&self, dag: DagId, goal: Goal, source: Source, revealed_in: Slot) -> Job {
        Job {
            dag,

            asked_ms: self.now.mono_ms,
            goal,
            source,
            awaiting: None,
            outcome: None,
            wanted: VecDeque::new(),
            pool: BTreeMap::new(),
            pool_bytes: 0,
            pool_changed: false,
            rounds: 0,

            revealed_in,
            stored: 0,
        }
    }

    pub(super) fn job_for_put(&self, slot: Slot, put: Candidate, revealed_in: Slot) -> Job {
        let source = Source::Walk { seen: HashSet::new() };
        let mut job = self.job(slot.into(), Goal::Put(slot, put.clone()), source, revealed_in);
        job.add_to_pool(put);
        job
    }

    pub(super) fn job_for_gap(&self, peer: &Peer, slot: Slot) -> Job {
        let source = Source::Headers { frontier: BTreeMap::new(), more: true };
        self.job(slot.into(), Goal::Gap, source, self.reveal_slot(peer))
    }

    pub(super) fn job_for_tips(&self, peer: &Peer, comparison: Comparison) -> Job {
        let (dag, mut wanted) = (comparison.dag, Vec::new());
        let known = self
            .graph
            .dag(dag)
            .is_some_and(|dag| comparison.tips.iter().all(|id| dag.contains(id)));
        // A legacy peer sends no headers of the static DAG.
        let source = if dag == DagId::Static && peer.profile.is_legacy() {
            wanted.extend(&comparison.tips);
            Source::Walk { seen: wanted.iter().copied().collect() }
        } else {
            Source::Headers {
                frontier: BTreeMap::new(),
                more: !known || comparison.hollows.is_some(),
            }
        };
        let job = self.job(dag, Goal::Tips(comparison), source, self.reveal_slot(peer));
        Job { wanted: wanted.into(), ..job }
    }

    /// The peer's slot at the earliest moment it can have sent what we are now reading.
    pub(super) fn reveal_slot(&self, peer: &Peer) -> Slot {
        Slot::at(peer.clock(self.now).saturating_sub(ROTATION_MARGIN_MS + peer.round_trip_ms))
    }

    /// A legacy peer strikes for each id that it has not revealed since its last rotation.
    pub(super) fn may_fetch(&self, peer: &Peer, dag: DagId, revealed_in: Slot) -> bool {
        let arrival =
            peer.clock(self.now).saturating_add(ROTATION_MARGIN_MS + 2 * peer.round_trip_ms);
        !peer.profile.is_legacy() || dag == DagId::Static || Slot::at(arrival) == revealed_in
    }

    /// Runs the peer's puts and pulls until each waits for something.
    pub(super) fn drive_transfers(&mut self, peer: &mut Peer) {
        loop {
            self.drain_inbox(peer);
            let Some(mut job) = peer.job.take().or_else(|| self.next_pull(peer)) else { return };
            while job.outcome.is_none() && job.awaiting.is_none() {
                self.advance(peer, &mut job);
            }
            let is_verifying = matches!(job.awaiting, Some(Awaiting::Verdicts(_)));
            if !is_verifying && peer.due(job.asked_ms + peer.profile.reply_timeout_ms, self.now) {
                self.on_unanswered(&job);
                job.end(Outcome::Failed);
            }
            let Some(outcome) = job.outcome else { return peer.job = Some(job) };
            if job.stored > 0 && !matches!((&job.goal, outcome), (Goal::Put(..), Outcome::Done)) {
                self.announce(job.dag);
            }
            match job.goal {
                Goal::Put(slot, put) => self.conclude_put(peer, slot, &put, outcome),
                Goal::Tips(comparison) => self.conclude_pull(peer, comparison, outcome),
                Goal::Gap => {}
            }
        }
    }

    /// Huge events can make a reply that is never read to its end, so the next asks for fewer.
    pub(super) fn on_unanswered(&mut self, job: &Job) {
        if let Some(Awaiting::Events(asked)) = &job.awaiting
            && asked.len() > 1
        {
            self.batches.insert(job.dag, asked.len().div_ceil(8));
        }
    }

    /// Takes one step: stores what can be stored, asks for more, or ends the job.
    fn advance(&mut self, peer: &mut Peer, job: &mut Job) {
        let Some(dag) = self.graph.dag(job.dag) else { return job.end(Outcome::Failed) };
        let is_walk = matches!(job.source, Source::Walk { .. });
        let mut ids = Vec::new();
        while ids.len() < self.batches.get(&job.dag).copied().unwrap_or(MAX_IDS)
            && let Some(id) = job.wanted.pop_front()
        {
            let needed = if is_walk { !dag.contains(&id) } else { !dag.holds(&id) };
            ids.extend(needed.then_some(id));
        }
        // A walk can store nothing much before it has reached what we hold.
        if job.pool_changed && (ids.is_empty() || !is_walk) {
            ids.into_iter().rev().for_each(|id| job.wanted.push_front(id));
            return self.settle(peer, job);
        }
        let is_put = matches!(job.goal, Goal::Put(..));
        job.rounds += 1;
        if job.pool_bytes > POOL_BYTES
            || job.rounds > if is_put { MAX_WALK_ROUNDS } else { MAX_ROUNDS }
        {
            return job.end(Outcome::Failed);
        }
        let (request, awaiting) = match &job.source {
            _ if !ids.is_empty() => {
                if let Some(slot) = ids.iter().filter(|_| is_put).find_map(|id| self.slot_of(id)) {
                    return job.end(Outcome::OtherSlot(slot));
                }
                if !self.may_fetch(peer, job.dag, job.revealed_in) {
                    return job.end(Outcome::Postponed);
                }
                (GraphMessage::EventReq(EventReq { ids: ids.clone() }), Awaiting::Events(ids))
            }
            Source::Headers { frontier, more: true } => {
                let mut known: Vec<_> = frontier.iter().map(|(&id, &layer)| (layer, id)).collect();
                known.retain(|(_, id)| dag.contains(id));
                // Leaving out what is tainted has the peer list the hollow events again.
                let view = self.view(peer, job.dag);
                known.extend(
                    dag.locator(View { legacy: view.legacy || job.fills_hollows(), ..view }),
                );
                let mut seen = HashSet::new();
                known.retain(|&(_, id)| seen.insert(id));
                known.truncate(MAX_TIPS);
                let request = HeaderReq { dag: job.dag.to_string(), known: Tips(known) };
                (GraphMessage::HeaderReq(request), Awaiting::Headers)
            }
            &Source::Range { next: Some(cursor) } => {
                let (dag, limit) = (job.dag.to_string(), MAX_RANGE as u32);
                (
                    GraphMessage::RangeReq(RangeReq { dag, cursor, backward: false, limit }),
                    Awaiting::Range,
                )
            }
            _ => return job.end(Outcome::Done),
        };
        (job.awaiting, job.asked_ms) = (Some(awaiting), self.now.mono_ms);
        self.send(peer, request);
    }

    /// Takes from the pool the events whose ancestry is complete, to be judged or stored.
    fn settle(&mut self, peer: &mut Peer, job: &mut Job) {
        let Some(dag) = self.graph.dag(job.dag) else { return job.end(Outcome::Failed) };
        let (mut ready, mut layers) = (Vec::new(), HashMap::new());
        for (key, candidate) in std::mem::take(&mut job.pool) {
            match dag.check(candidate.header(), |id| layers.get(id).copied()) {
                Ok(()) => {
                    layers.insert(candidate.id, candidate.header().layer);
                    job.pool_bytes -= Candidate::size(&candidate.put);
                    ready.push(candidate);
                }
                Err(Unfit::Orphan) => drop(job.pool.insert(key, candidate)),
                Err(Unfit::Malformed(fault)) => {
                    self.strike(peer, fault);
                    return job.end(Outcome::Malformed);
                }
            }
        }
        job.pool_changed = false;
        if matches!(job.goal, Goal::Put(..)) && !job.pool.is_empty() {
            // Every ancestor is here, so one of them claims a layer no lower than its child's.
            self.strike(peer, Fault::Layer);
            return job.end(Outcome::Malformed);
        }
        if self.admission.is_none() || ready.is_empty() {
            return self.commit(peer, job, ready.into_iter().map(|candidate| (candidate, true)));
        }
        let route = |candidate: &Candidate| match &job.goal {
            Goal::Put(_, put) if put.id == candidate.id => Route::Put,
            _ => Route::Fetch,
        };
        let items = ready.iter().map(|candidate| (candidate.put.clone(), route(candidate)));
        self.actions.push(Action::Verify(peer.id, job.dag, items.collect()));
        job.awaiting = Some(Awaiting::Verdicts(ready));
    }

    fn commit(
        &mut self,
        peer: &mut Peer,
        job: &mut Job,
        judged: impl Iterator<Item = (Candidate, bool)>,
    ) {
        let before = self.last_seq();
        for (candidate, admitted) in judged {
            let is_fill = !candidate.is_hollow()
                && !matches!(&job.goal, Goal::Put(_, put) if put.id == candidate.id)
                && self.graph.dag(job.dag).is_some_and(|dag| dag.is_hollow(&candidate.id));
            // Without its content an event's proof cannot be trusted to pay for it.
            if !admitted || (candidate.is_hollow() && self.admission.is_some()) {
                if matches!(job.goal, Goal::Put(..)) {
                    job.end(Outcome::Refused);
                }
            } else if self.store_foreign(peer, job.dag, &candidate).is_err()
                && self.admission.is_none()
            {
                job.end(Outcome::Failed);
                break;
            } else if is_fill && job.dag == self.open.into() && self.holds(&candidate.id) {
                // Until our peers have it too, only we build on what descends from it.
                self.relay(self.open, &candidate);
            }
        }
        job.stored += (self.last_seq() - before) as usize;
    }

    /// Hands a reply to the peer's job, if it has one.
    fn with_job(&mut self, peer: &mut Peer, take: impl FnOnce(&mut Self, &mut Peer, &mut Job)) {
        if let Some(mut job) = peer.job.take() {
            take(self, peer, &mut job);
            peer.job = Some(job);
        }
    }

    pub(super) fn on_verdicts(&mut self, peer: &mut Peer, admitted: &[bool]) {
        self.with_job(peer, |engine, peer, job| {
            let verdicts =
                job.awaiting.take_if(|awaiting| matches!(awaiting, Awaiting::Verdicts(_)));
            if let Some(Awaiting::Verdicts(ready)) = verdicts {
                job.asked_ms = engine.now.mono_ms;
                engine.commit(peer, job, ready.into_iter().zip(admitted.iter().copied()));
            }
        });
    }

    pub(super) fn on_headers(&mut self, peer: &mut Peer, headers: &[Header]) {
        let Some(job) = &mut peer.job else { return };
        let fills_hollows = job.fills_hollows();
        let (Some(Awaiting::Headers), Source::Headers { frontier, more }, Some(dag)) =
            (&job.awaiting, &mut job.source, self.graph.dag(job.dag))
        else {
            return;
        };
        let before = frontier.clone();
        for header in headers {
            let id = header.id();
            header.links().for_each(|parent| _ = frontier.remove(&parent));
            frontier.insert(id, header.layer);
            let is_here = if fills_hollows { dag.holds(&id) } else { dag.contains(&id) };
            job.wanted.extend((!is_here).then_some(id));
        }
        *more = headers.len() >= MAX_HEADERS;
        if *more && (frontier.len() > MAX_TIPS / 2 || *frontier == before) {
            job.source = Source::Range { next: Some((0, EventId::NULL)) };
        }
        job.awaiting = None;
    }

    pub(super) fn on_events(&mut self, peer: &mut Peer, reply: EventRep) {
        self.with_job(peer, |engine, peer, job| {
            let Some(Awaiting::Events(asked)) = &job.awaiting else { return };
            let mut missing: HashSet<_> = asked.iter().copied().collect();
            let was_empty = reply.events.is_empty();
            let puts = reply.events.into_iter().zip(reply.blobs);
            let puts: Vec<_> = puts.filter(|(event, _)| missing.remove(&event.id())).collect();
            if was_empty {
                return job.end(Outcome::Failed);
            } else if puts.is_empty() {
                // The late answer to a request that timed out.
                return;
            }
            // A reply is cut when it grows too large.
            asked
                .iter()
                .rev()
                .filter(|id| missing.contains(id))
                .for_each(|&id| job.wanted.push_front(id));
            job.awaiting = None;
            engine.batches.entry(job.dag).and_modify(|batch| *batch = MAX_IDS.min(*batch * 2));
            engine.take_events(peer, job, puts);
        });
    }

    pub(super) fn on_oversized_events(&mut self, peer: &mut Peer, first: Header) {
        self.with_job(peer, |engine, _, job| {
            let Some(Awaiting::Events(asked)) = &job.awaiting else { return };
            if *asked == [first.id()] {
                match engine.examine(job.dag, &hollow(first), true) {
                    Ok(candidate) => job.add_to_pool(candidate),
                    Err(_) => job.end(Outcome::Failed),
                }
            } else {
                // Which of them is too large shows when they come one at a time.
                asked.iter().rev().for_each(|&id| job.wanted.push_front(id));
                engine.batches.insert(job.dag, 1);
            }
            job.awaiting = None;
        });
    }

    pub(super) fn on_range(&mut self, peer: &mut Peer, reply: RangeRep) {
        self.with_job(peer, |engine, peer, job| {
            let (Some(Awaiting::Range), Source::Range { next }) = (&job.awaiting, &mut job.source)
            else {
                return;
            };
            *next = Some(reply.next).filter(|&cursor| !reply.exhausted && Some(cursor) > *next);
            job.awaiting = None;
            engine.take_events(peer, job, reply.page.events.into_iter().zip(reply.page.blobs));
        });
    }

    fn take_events(
        &mut self,
        peer: &mut Peer,
        job: &mut Job,
        puts: impl IntoIterator<Item = (Event, Blob)>,
    ) {
        for (event, blob) in puts {
            if event.header.layer == 0 {
                // The genesis of a slot that we do not have.
                return job.end(Outcome::Failed);
            }
            // A peer like us passes on the header alone of an event that is too large.
            let skipped = event.is_hollow() && !peer.profile.is_legacy();
            match self.examine(job.dag, &Arc::new(EventPut { event, blob }), skipped) {
                Ok(candidate) => job.add_to_pool(candidate),
                Err(fault) => {
                    self.strike(peer, fault);
                    return job.end(Outcome::Malformed);
                }
            }
        }
    }
}
