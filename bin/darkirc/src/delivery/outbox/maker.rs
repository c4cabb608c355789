//! Makes the events for queued messages: each conversation's in the order typed, and the
//! conversations in [turns](super::turns).

use std::collections::BTreeMap;
use std::sync::Arc;

use darkirc_core::event_graph::{Engine, Link, Outgoing};
use darkirc_core::kvdb::{StoreError, Ticket, Transaction};

use super::ledger::Ledger;
use super::parking::{Parking, mark_parked};
use super::turns::Turns;
use super::{Graph, ProofJob};
use crate::delivery::reason::Reason;
use crate::delivery::record::{Conversation, Failure, Key, Record, Stage, State};
use crate::delivery::{Composer, Fingerprint, Parent, Particulars, RateLimiter, Relation, policy};

/// How many events are made before other work gets a turn.
const BATCH: usize = 500;
/// How many one conversation gets in a turn, if another waits.
const SHARED_TURN: usize = 10;
/// How far apart the clocks of honest peers may be at the turn of the hour.
const TURN_MARGIN_MS: u64 = 2000;

/// The most that is allowed for crossing the network then, so that slow peers cannot mark our events
/// by holding them back.
const MAX_CROSSING_MS: u64 = 10_000;

pub(super) struct Maker {
    composer: Arc<dyn Composer>,
    /// Present on a rate-limited network.
    parking: Option<Parking>,
    proving: Option<Proving>,
    turns: Turns,
    /// The keys may have changed since the waiting messages were checked against them.
    must_check_keys: bool,
}

/// What is to be made next.
enum Next {
    /// Events for this message, and for so many at most with those behind it.
    Turn(Box<Record>, usize),
    /// Nothing before this monotonic time.
    Wait(u64),
    /// The same, for want of rate-limit budget.
    Parked(u64),
}

struct Proving {
    job: Option<ProofJob>,
    key: Key,
    /// What the event follows in its conversation.
    after: Option<Link>,
}

impl Maker {
    pub fn new(composer: Arc<dyn Composer>, limiter: Option<Arc<dyn RateLimiter>>) -> Self {
        let (parking, turns) = (limiter.map(Parking::new), Turns::default());
        Self { composer, parking, proving: None, turns, must_check_keys: true }
    }

    /// Commits new records. Their events are made at once where they can be, which saves a write
    /// and a wait for the disk.
    pub fn accept(
        &mut self,
        ledger: &mut Ledger,
        engine: &mut Engine,
        mut records: Vec<Record>,
        needs_sync: bool,
        with: Transaction,
    ) -> Result<Ticket, StoreError> {
        let Some(first) = records.first() else { return Ok(Ticket::default()) };
        let conversation = &first.conversation;
        let is_next = ledger.lanes.get(conversation).is_none_or(|lane| lane.queued.is_empty());
        let may_make = is_next && self.parking.is_none() && held_until(engine).is_none();
        let together = records.iter().take_while(|it| it.conversation == *conversation).count();
        let mut after = ledger.last_link(conversation);
        for record in &mut records {
            record.fingerprint = self.composer.fingerprint(&record.conversation.target);
            self.turns.admit(record, engine.now().mono_ms);
        }
        for record in records.iter_mut().take(if may_make { together } else { 0 }) {
            if !self.may_follow(ledger, engine, record)
                || self.make(ledger, engine, record, after).is_err()
            {
                break;
            }
            record.was_echoed_as_event = true;
            after = record.link();
        }
        ledger.commit_new(engine, records, needs_sync, with)
    }

    /// The key that a message to `target` is tied to, if it is accepted now.
    pub fn fingerprint(&self, target: &str) -> Option<Fingerprint> {
        self.composer.fingerprint(target)
    }

    /// Makes events for the queued messages whose turn it is, and returns when to come back.
    pub fn poll(&mut self, ledger: &mut Ledger, graph: &mut dyn Graph) -> Result<u64, StoreError> {
        let engine = graph.engine();
        let now_ms = engine.now().mono_ms;
        self.turns.sweep(ledger, now_ms);
        if !engine.is_synced() || engine.connection_count() == 0 {
            self.turns.note_offline(ledger);
        }
        let mut made = 0;
        while made < BATCH {
            let engine = graph.engine();
            match self.next(ledger, engine) {
                Next::Wait(until_ms) => return Ok(until_ms),
                Next::Parked(until_ms) => return mark_parked(ledger, engine).map(|()| until_ms),
                Next::Turn(first, most) => made += self.take_turn(ledger, graph, *first, most)?,
            }
        }
        Ok(now_ms)
    }

    /// Why a queued message waits, if it is not just its turn.
    pub fn reason(&self, engine: &mut Engine, record: &Record) -> Option<Reason> {
        let weight = self.turns.weight(record);
        let parked = self.parking.as_ref().and_then(|it| it.reason(weight)).cloned();
        parked
            .or_else(|| held_until(engine).map(|(_, reason)| reason))
            .or_else(|| engine.paced_until_for(weight).map(|_| Reason::Paced))
    }

    /// About how long the pace or the rate limit will hold back a conversation's last queued message.
    pub fn wait_ms(
        &self,
        ledger: &Ledger,
        engine: &mut Engine,
        conversation: &Conversation,
    ) -> Option<u64> {
        let queued = &ledger.lanes.get(conversation)?.queued;
        let last = ledger.unsent(*queued.values().next_back()?)?;
        // Each of the others has a turn for each of its own.
        let lanes = ledger.lanes.values();
        let ahead = lanes.map(|lane| lane.queued.len().min(queued.len()) as u64).sum();
        let (weight, wall_ms) = (self.turns.weight(last), engine.now().wall_ms);
        let paced_ms = engine.paced_for_ms(ahead, weight);
        match &self.parking {
            Some(parking) => Some(parking.wait_ms(ahead, weight, wall_ms)?.max(paced_ms)),
            None => Some(paced_ms),
        }
    }

    fn next(&self, ledger: &Ledger, engine: &mut Engine) -> Next {
        let firsts = ledger.lanes.values().filter_map(|lane| lane.queued.values().next());
        let firsts = firsts.filter_map(|msgid| ledger.unsent(*msgid));
        let firsts: Vec<_> = firsts.filter(|it| !is_blocked(ledger, engine, it)).collect();
        if firsts.is_empty() || self.proving.is_some() {
            return Next::Wait(u64::MAX);
        }
        let (now_ms, held_ms) = (engine.now().mono_ms, held_until(engine).map(|(at_ms, _)| at_ms));
        let (mut ready, mut wake_ms, mut is_all_parked) = (Vec::new(), u64::MAX, true);
        for &record in &firsts {
            let weight = self.turns.weight(record);
            let parked_ms = self.parking.as_ref().and_then(|it| it.parked_until(weight, now_ms));
            is_all_parked &= parked_ms.is_some();
            match parked_ms.or(held_ms).or_else(|| engine.paced_until_for(weight)) {
                Some(until_ms) => wake_ms = wake_ms.min(until_ms),
                None => ready.push(record),
            }
        }
        let most = if ready.len() > 1 { SHARED_TURN } else { BATCH };
        match ready.into_iter().min_by_key(|record| self.turns.rank(record)) {
            Some(record) => Next::Turn(Box::new(record.clone()), most),
            None if is_all_parked => Next::Parked(wake_ms),
            None => Next::Wait(wake_ms),
        }
    }

    /// Makes the events for `first` and those behind it, `most` in all, and commits them together.
    /// With rate limits it asks for one proof instead. Returns how many messages it dealt with.
    fn take_turn(
        &mut self,
        ledger: &mut Ledger,
        graph: &mut dyn Graph,
        mut first: Record,
        most: usize,
    ) -> Result<usize, StoreError> {
        let engine = graph.engine();
        let weight = self.turns.weight(&first);
        // Composing can step a ratchet, so a parked message must not do that at every try.
        let permit = match self.parking.as_mut().map(|it| it.reserve(ledger, engine, weight)) {
            Some(None) => return Ok(1),
            permit => permit.flatten(),
        };
        let after = ledger.last_link(&first.conversation);
        if let Err(why) = self.make(ledger, engine, &mut first, after) {
            let run = self.unsendable_run(ledger, engine, &first);
            return ledger.fail(graph, &run, Failure::Unsendable(why)).map(|()| run.len());
        }
        if let (Some(permit), Stage::Outside(.., outgoing)) = (permit, &first.stage) {
            let job = Some(ProofJob { permit, outgoing: (**outgoing).clone() });
            self.proving = Some(Proving { job, key: first.key, after });
            return Ok(1);
        }
        // Whether the others are blocked depends on the oldest event, so that is committed alone.
        let lane = ledger.lanes.get(&first.conversation).filter(|lane| !lane.outside.is_empty());
        let behind = lane.into_iter().flat_map(|lane| lane.queued.values()).take(most).skip(1);
        let mut after = first.link();
        let mut records = vec![first];
        for mut record in behind.filter_map(|msgid| ledger.unsent(*msgid)).cloned() {
            if !self.may_follow(ledger, engine, &record)
                || self.make(ledger, engine, &mut record, after).is_err()
            {
                break;
            }
            after = record.link();
            records.push(record);
        }
        let count = records.len();
        record_events(ledger, engine, records).map(|()| count)
    }

    /// Whether `record` can have its event now, though the one before it may not be committed yet.
    fn may_follow(&self, ledger: &Ledger, engine: &mut Engine, record: &Record) -> bool {
        !is_blocked(ledger, engine, record)
            && !matches!(record.relation, Some(Relation { parent: Parent::Local(_), .. }))
            && engine.paced_until_for(self.turns.weight(record)).is_none()
    }

    /// Gives `record` an event that follows `after`. It is not committed.
    fn make(
        &mut self,
        ledger: &Ledger,
        engine: &mut Engine,
        record: &mut Record,
        after: Option<Link>,
    ) -> Result<(), String> {
        let content = self.compose(ledger, engine, record)?;
        let outgoing = engine.draft_as(content, after, self.turns.weight(record));
        self.turns.note_made(record);
        record.give_event(outgoing, engine.now().wall_ms);
        Ok(())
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
        for record in ledger.all_unsent().filter(|record| record.state().is_open()) {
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
            parking.ask_again();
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
        let Some(mut record) = ledger.unsent(key.msgid).filter(is_wanted).cloned() else {
            return Ok(());
        };
        match proved {
            Ok(outgoing) => {
                record.give_event(outgoing, graph.engine().now().wall_ms);
                record_events(ledger, graph.engine(), vec![record])
            }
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
        let behind = queued.into_iter().flatten().skip(1).filter_map(|id| ledger.unsent(*id));
        let behind = behind.take_while(|record| self.compose(ledger, engine, record).is_err());
        [oldest].into_iter().chain(behind).cloned().collect()
    }
}

/// Until when no event may be made, whoever it is for, and why.
fn held_until(engine: &Engine) -> Option<(u64, Reason)> {
    if !engine.is_synced() {
        return Some((u64::MAX, Reason::Syncing));
    }
    let now = engine.now();
    let left_ms = engine.open_slot().next().start_ms().saturating_sub(now.wall_ms);
    let is_ending = left_ms <= TURN_MARGIN_MS + MAX_CROSSING_MS
        && left_ms <= TURN_MARGIN_MS + policy::echo_ms(&engine.neighbours(), None);
    is_ending.then_some((now.mono_ms + left_ms, Reason::SlotEnding))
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

/// Commits records with their new events, and points to those from the generations that point to none.
fn record_events(
    ledger: &mut Ledger,
    engine: &mut Engine,
    made: Vec<Record>,
) -> Result<(), StoreError> {
    let mut records = Vec::new();
    for record in made {
        for generation in (0..record.key.generation).rev() {
            let Some(mut earlier) = ledger.tracker.get(Key { generation, ..record.key })? else {
                break;
            };
            let Stage::Superseded { by: by @ None, .. } = &mut earlier.stage else { break };
            *by = record.link().map(|link| link.id);
            records.push(earlier);
        }
        records.push(record);
    }
    ledger.commit_new(engine, records, true, Transaction::default()).map(drop)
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
