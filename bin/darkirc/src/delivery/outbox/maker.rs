//! Makes the events for queued messages, in the order typed.

use std::collections::BTreeMap;
use std::sync::Arc;

use darkirc_core::event_graph::{Engine, Link, Outgoing};
use darkirc_core::kvdb::{StoreError, Ticket};

use super::ledger::Ledger;
use super::{Graph, ProofJob};
use crate::delivery::reason::Reason;
use crate::delivery::record::{Failure, Key, Record, Stage, State};
use crate::delivery::{
    Composer, MsgId, Parent, Particulars, RateLimiter, Refusal, Relation, policy,
};

/// How many events are made before other work gets a turn.
const BATCH: usize = 128;
/// How often a parked message asks again, in case the clock or the identity has changed.
const PARKED_RETRY_MS: u64 = 10_000;
/// How far apart the clocks of honest peers may be at the turn of the hour.
const TURN_MARGIN_MS: u64 = 2000;

/// The most that is allowed for crossing the network then, so that slow peers cannot mark our events
/// by holding them back.
const MAX_CROSSING_MS: u64 = 10_000;

pub(super) struct Maker {
    composer: Arc<dyn Composer>,
    limiter: Option<Arc<dyn RateLimiter>>,
    parking: Option<Parking>,
    proving: Option<Proving>,
    /// The keys may have changed since the waiting messages were checked against them.
    must_check_keys: bool,
}

struct Parking {
    refusal: Refusal,
    retry_ms: u64,
}

struct Proving {
    job: Option<ProofJob>,
    key: Key,
    /// What the event follows in its conversation.
    after: Option<Link>,
}

impl Maker {
    pub fn new(composer: Arc<dyn Composer>, limiter: Option<Arc<dyn RateLimiter>>) -> Self {
        Self { composer, limiter, parking: None, proving: None, must_check_keys: true }
    }

    /// Commits new records. Their events are made at once where they can be, which saves a write
    /// and a wait for the disk.
    pub fn accept(
        &mut self,
        ledger: &mut Ledger,
        engine: &mut Engine,
        mut records: Vec<Record>,
        needs_sync: bool,
    ) -> Result<Ticket, StoreError> {
        let Some(conversation) = records.first().map(|record| record.conversation.clone()) else {
            return Ok(Ticket::default());
        };
        for record in &mut records {
            record.fingerprint = self.composer.fingerprint(&record.conversation.target);
        }
        let is_next = ledger.lanes.get(&conversation).is_none_or(|lane| lane.queued.is_empty());
        let mut after = ledger.last_link(&conversation);
        for record in records.iter_mut().take_while(|_| is_next && self.limiter.is_none()) {
            let may_make = record.conversation == conversation
                && !is_blocked(ledger, engine, record)
                && !matches!(record.relation, Some(Relation { parent: Parent::Local(_), .. }))
                && held_until(engine).is_none();
            let Some(content) =
                may_make.then(|| self.compose(ledger, engine, record).ok()).flatten()
            else {
                break;
            };
            *record = with_event(record, engine.draft_unmarked(content, after), engine);
            record.was_echoed_as_event = true;
            after = record.link();
        }
        ledger.commit_new(engine, records, needs_sync)
    }

    /// Makes events for the oldest queued messages, and returns when to come back.
    pub fn poll(&mut self, ledger: &mut Ledger, graph: &mut dyn Graph) -> Result<u64, StoreError> {
        let now = graph.engine().now();
        for _ in 0..BATCH {
            let engine = graph.engine();
            let Some(record) = next_queued(ledger, engine).filter(|_| self.proving.is_none())
            else {
                return Ok(u64::MAX);
            };
            if let Some(parking) = self.parking.as_ref().filter(|it| it.retry_ms > now.mono_ms) {
                return mark_parked(ledger, engine).map(|()| parking.retry_ms);
            }
            if let Some((until_ms, _)) = held_until(engine) {
                return Ok(until_ms);
            }
            // Composing can step a ratchet, so a parked message must not do that at every try.
            let permit = self.limiter.as_ref().map(|limiter| limiter.reserve(now.wall_ms));
            let permit = match permit.transpose() {
                Ok(permit) => permit,
                Err(refusal) => {
                    self.park(ledger, engine, refusal);
                    continue;
                }
            };
            self.parking = None;
            let content = match self.compose(ledger, engine, &record) {
                Ok(content) => content,
                Err(why) => {
                    let run = self.unsendable_run(ledger, engine, &record);
                    ledger.fail(graph, &run, Failure::Unsendable(why))?;
                    continue;
                }
            };
            let after = ledger.last_link(&record.conversation);
            let outgoing = engine.draft_unmarked(content, after);
            match permit {
                None => record_event(ledger, engine, &record, outgoing)?,
                Some(permit) => {
                    let job = Some(ProofJob { permit, outgoing });
                    self.proving = Some(Proving { job, key: record.key, after });
                }
            }
        }
        Ok(now.mono_ms)
    }

    /// Why queued messages wait, if it is not just their turn.
    pub fn reason(&self, engine: &mut Engine) -> Option<Reason> {
        match &self.parking {
            Some(parking) => Some(Reason::Parked(parking.refusal.clone())),
            None => held_until(engine).map(|(_, reason)| reason),
        }
    }

    /// Fails the undelivered messages whose key has left the config. That goes for those with an
    /// event too: the user may have replaced the key because someone else has it.
    pub fn check_keys(
        &mut self,
        ledger: &mut Ledger,
        graph: &mut dyn Graph,
    ) -> Result<(), StoreError> {
        if !self.must_check_keys {
            return Ok(());
        }
        let mut runs = BTreeMap::<_, (String, Vec<Record>)>::new();
        for record in ledger.unsent.values().filter(|record| record.state().is_open()) {
            let Some(fingerprint) = record.fingerprint else { continue };
            if let Err(why) = self.composer.check_key(&record.conversation.target, fingerprint) {
                let (_, run) = runs.entry(record.conversation.clone()).or_insert((why, Vec::new()));
                run.push(record.clone());
            }
        }
        for (why, mut run) in runs.into_values() {
            run.sort_by_key(|it| (it.link().map_or(u64::MAX, |link| link.layer), it.position));
            ledger.fail(graph, &run, Failure::Unsendable(why))?;
        }
        self.must_check_keys = false;
        Ok(())
    }

    pub fn unpark(&mut self) {
        self.must_check_keys = true;
        if let Some(parking) = &mut self.parking {
            parking.retry_ms = 0;
        }
    }

    pub fn take_proof_job(&mut self) -> Option<ProofJob> {
        self.proving.as_mut()?.job.take()
    }

    pub fn on_proof(
        &mut self,
        ledger: &mut Ledger,
        graph: &mut dyn Graph,
        proved: Result<Outgoing, String>,
    ) -> Result<(), StoreError> {
        let Some(Proving { key, after, .. }) = self.proving.take() else { return Ok(()) };
        // Meanwhile it may have been cancelled, or what it builds on withdrawn.
        let is_wanted =
            |record: &&Record| record.key == key && ledger.last_link(&record.conversation) == after;
        let Some(record) = ledger.unsent.get(&key.msgid).filter(is_wanted).cloned() else {
            return Ok(());
        };
        match proved {
            Ok(outgoing) => record_event(ledger, graph.engine(), &record, outgoing),
            Err(why) => ledger.fail(graph, &[record], Failure::Unsendable(why)),
        }
    }

    fn compose(
        &self,
        ledger: &Ledger,
        engine: &Engine,
        record: &Record,
    ) -> Result<Vec<u8>, String> {
        let particulars = Particulars {
            first: record.first,
            fingerprint: record.fingerprint,
            written_ms: record.created_ms,
            made_ms: engine.now().wall_ms,
            relation: relation_on_the_wire(ledger, record)?,
            token: record.token,
            errand: record.errand.clone(),
        };
        self.composer.compose_with(&record.submission().ok_or("its words are gone")?, particulars)
    }

    /// `oldest`, and those right behind it that have the same trouble.
    fn unsendable_run(&self, ledger: &Ledger, engine: &Engine, oldest: &Record) -> Vec<Record> {
        let queued = ledger.lanes.get(&oldest.conversation).map(|lane| lane.queued.values());
        let behind = queued.into_iter().flatten().skip(1).filter_map(|id| ledger.unsent.get(id));
        let behind = behind.take_while(|record| self.compose(ledger, engine, record).is_err());
        [oldest].into_iter().chain(behind).cloned().collect()
    }

    fn park(&mut self, ledger: &mut Ledger, engine: &Engine, refusal: Refusal) {
        let now = engine.now();
        let wait_ms = match refusal {
            Refusal::BudgetExhausted { until_ms } => until_ms.saturating_sub(now.wall_ms),
            Refusal::Unavailable(_) => PARKED_RETRY_MS,
        };
        if self.parking.as_ref().is_none_or(|parking| parking.refusal != refusal) {
            let queued = ledger.lanes.values().flat_map(|lane| lane.queued.values());
            ledger
                .notifier
                .repeat(queued.filter(|id| ledger.unsent.get(id).is_some_and(|it| !it.is_quiet())));
        }
        let retry_ms = now.mono_ms + wait_ms.clamp(1, PARKED_RETRY_MS);
        self.parking = Some(Parking { refusal, retry_ms });
    }
}

/// Until when no event may be made, and why.
fn held_until(engine: &mut Engine) -> Option<(u64, Reason)> {
    if !engine.is_synced() {
        return Some((u64::MAX, Reason::Syncing));
    }
    let (now, peers) = (engine.now(), engine.neighbours());
    let left_ms = engine.open_slot().next().start_ms().saturating_sub(now.wall_ms);
    if left_ms <= TURN_MARGIN_MS + policy::echo_ms(&peers, None).min(MAX_CROSSING_MS) {
        return Some((now.mono_ms + left_ms, Reason::SlotEnding));
    }
    engine.paced_until().map(|until_ms| (until_ms, Reason::Paced))
}

/// Whether `record` must wait for what becomes of the oldest event before it. One in a closed slot
/// may have to be made anew. One that was made anew may fail again, and take those behind it along.
fn is_blocked(ledger: &Ledger, engine: &Engine, record: &Record) -> bool {
    ledger.oldest_outside(&record.conversation).is_some_and(|oldest| {
        let is_closed = oldest.link().is_some_and(|link| link.slot != engine.open_slot());
        let is_on_trial = oldest.attempts > 0 && oldest.delivered_ms.is_none();
        is_closed || (is_on_trial && record.key.generation > 0)
    })
}

fn next_queued(ledger: &Ledger, engine: &Engine) -> Option<Record> {
    let firsts = ledger.lanes.values().filter_map(|lane| lane.queued.values().next());
    let firsts = firsts.filter_map(|msgid| ledger.unsent.get(msgid));
    firsts.filter(|it| !is_blocked(ledger, engine, it)).min_by_key(|it| it.position).cloned()
}

/// Everything queued waits for the same budget.
fn mark_parked(ledger: &mut Ledger, engine: &mut Engine) -> Result<(), StoreError> {
    let unmarked =
        |msgid: &MsgId| ledger.unsent.get(msgid).filter(|it| it.state() == State::Queued);
    let mut records = Vec::new();
    for lane in ledger.lanes.values() {
        // New ones come at the back, and recreations at the front.
        let front: Vec<_> = lane.queued.values().map_while(unmarked).collect();
        let back = lane.queued.values().skip(front.len()).rev().map_while(unmarked);
        for record in front.into_iter().chain(back) {
            records.extend(
                record.words().map(|it| record.at(Stage::Parked(it.clone()), record.updated_ms)),
            );
        }
    }
    if records.is_empty() { Ok(()) } else { ledger.commit(engine, records).map(drop) }
}

fn with_event(record: &Record, outgoing: Outgoing, engine: &Engine) -> Record {
    let Some(words) = record.words().cloned() else { return record.clone() };
    record.at(Stage::Outside(words, outgoing.link(), Box::new(outgoing)), engine.now().wall_ms)
}

/// Gives `record` its event, and points to that from the generations that point to none.
fn record_event(
    ledger: &mut Ledger,
    engine: &mut Engine,
    record: &Record,
    outgoing: Outgoing,
) -> Result<(), StoreError> {
    let (successor, mut records) = (outgoing.link().id, Vec::new());
    if record.key.generation > 0 {
        for mut earlier in ledger.tracker.generations(record.key.msgid)? {
            if let Stage::Superseded { by: by @ None, .. } = &mut earlier.stage {
                *by = Some(successor);
                records.push(earlier);
            }
        }
    }
    records.push(with_event(record, outgoing, engine));
    ledger.commit_new(engine, records, true).map(drop)
}

/// A parent that had no event when the message was written has one by its turn, unless it was
/// taken back. A reply then goes as plain text.
fn relation_on_the_wire(ledger: &Ledger, record: &Record) -> Result<Option<Relation>, String> {
    let Some(Relation { kind, parent: Parent::Local(msgid) }) = record.relation else {
        return Ok(record.relation);
    };
    let parent = ledger.tracker.current(msgid).map_err(|error| error.to_string())?;
    let is_withdrawn = |it: &Record| matches!(it.state(), State::Cancelled | State::Failed);
    match parent.filter(|it| !is_withdrawn(it)).and_then(|parent| parent.first_event()) {
        Some(id) => Ok(Some(Relation { kind, parent: id.into() })),
        None if kind.is_reaction() => Err("the message that it reacts to was not sent".into()),
        None => Ok(None),
    }
}
