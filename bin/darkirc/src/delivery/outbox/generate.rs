//! From an accepted message to an event on the network, in the order typed.

use darkirc_core::event_graph::{Engine, InsertError, Link, Outgoing};
use darkirc_core::kvdb::{StoreError, Ticket};

use super::{Graph, Outbox};
use crate::delivery::record::{Key, Record, State};
use crate::delivery::{Label, MsgId, Permit, Refusal, Submission};

/// How many events are made or published before other work gets a turn.
const BATCH: usize = 128;
/// How often a parked message asks again, in case the clock or the identity has changed.
const PARKED_RETRY_MS: u64 = 10_000;

/// Messages that the node has taken responsibility for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Accepted {
    /// Their ids, in order.
    pub msgids: Vec<MsgId>,
    /// They may be echoed once this write is synced.
    pub ticket: Ticket,
}

/// Why a message was not accepted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SubmitError {
    /// `max_queued` has been reached.
    #[error("{0} messages are already waiting to be delivered")]
    TooMany(usize),
    /// It could not be recorded.
    #[error("it cannot be saved: {0}")]
    Store(#[from] StoreError),
}

/// A proof to be made, and handed to [`Outbox::on_proof`].
pub struct ProofJob {
    /// The message slot.
    pub permit: Permit,
    /// The event, without its blob.
    pub outgoing: Outgoing,
}

pub(super) struct Proving {
    job: Option<ProofJob>,
    /// `None` once the message has closed or an event below it was withdrawn.
    pub position: Option<u64>,
}

pub(super) struct Parking {
    pub refusal: Refusal,
    retry_ms: u64,
}

/// An event that may not be inserted or broadcast until its record is on the disk.
pub(super) struct Unpublished {
    pub position: u64,
    link: Link,
    ticket: Ticket,
    /// A power cut would bring back an earlier record, which would then be sent a second time.
    needs_sync: bool,
    /// Whether this is its first broadcast. Any other is up to the sweep.
    is_new: bool,
}

impl Unpublished {
    /// One that was recorded before this start.
    pub fn stored(position: u64, link: Link) -> Self {
        Self { position, link, ticket: Ticket::default(), needs_sync: false, is_new: false }
    }
}

impl Outbox {
    /// Accepts all the `parts` of a line, or none.
    pub fn submit(
        &mut self,
        graph: &mut dyn Graph,
        parts: Vec<Submission>,
    ) -> Result<Accepted, SubmitError> {
        self.check_room(parts.len())?;
        let engine = graph.engine();
        let (now, mut after) = (engine.now(), self.last_link());
        // Making the event at once saves a write, and a wait for the disk.
        let mut at_once = self.queued.is_empty() && self.limiter.is_none();
        let mut records = Vec::new();
        for message in parts {
            let mut record =
                Record::new(MsgId(self.next_number(now.wall_ms)), message, now.wall_ms);
            at_once &= self.may_make(engine, &record);
            match at_once.then(|| self.composer.compose(&record.message, None)) {
                Some(Ok(content)) => {
                    record = record.with_event(engine.draft(content, after), now.wall_ms);
                    after = record.link;
                }
                _ => at_once = false,
            }
            records.push(record);
        }
        let ticket = self.commit(records.clone())?;
        for record in &records {
            self.telling.watch(record, now.mono_ms);
            self.await_disk(record, ticket, false);
        }
        Ok(Accepted { msgids: records.iter().map(|record| record.key.msgid).collect(), ticket })
    }

    pub(super) fn check_room(&self, messages: usize) -> Result<(), SubmitError> {
        let waiting = self.pending.len() + self.queued.len();
        if waiting + messages > self.settings.max_queued {
            return Err(SubmitError::TooMany(waiting));
        }
        Ok(self.tracker.0.check_space()?)
    }

    /// Tries parked messages again now.
    pub fn unpark(&mut self) {
        self.parking.iter_mut().for_each(|parking| parking.retry_ms = 0);
    }

    /// The proof that is wanted, if it has not been taken yet.
    pub fn take_proof_job(&mut self) -> Option<ProofJob> {
        self.proving.as_mut()?.job.take()
    }

    /// Takes the event of a [`ProofJob`] with its blob, or why there is none.
    pub fn on_proof(&mut self, graph: &mut dyn Graph, proved: Result<Outgoing, String>) {
        let position = self.proving.take().and_then(|proving| proving.position);
        let Some(record) = position.and_then(|position| self.queued.get(&position)).cloned() else {
            return;
        };
        let result = match proved {
            Ok(outgoing) => self.record_event(graph.engine(), &record, outgoing),
            Err(why) => self.fail(graph, &[record], &why),
        };
        self.survive(graph, result);
    }

    /// The event that the next one must descend from.
    fn last_link(&self) -> Option<Link> {
        let last_pending = self.pending.values().next_back().and_then(|record| record.link);
        last_pending.or(self.last_delivered.map(|(_, link)| link))
    }

    fn may_make(&mut self, engine: &mut Engine, record: &Record) -> bool {
        let oldest = self.pending.values().next().and_then(|record| record.link);
        let blocked = oldest.is_some_and(|oldest| {
            oldest.slot != engine.open_slot() || (self.cautious && record.key.generation > 0)
        });
        if blocked || !engine.is_synced() || self.proving.is_some() {
            return false;
        }
        engine.paced_until().inspect(|&until_ms| self.wake_at(until_ms)).is_none()
    }

    /// Makes events for the oldest queued messages.
    pub(super) fn generate(&mut self, graph: &mut dyn Graph) -> Result<(), StoreError> {
        let now = graph.engine().now();
        for _ in 0..BATCH {
            let Some(record) = self.queued.values().next().cloned() else {
                self.parking = None;
                return Ok(());
            };
            if let Some(parking) =
                self.parking.as_ref().filter(|parking| parking.retry_ms > now.mono_ms)
            {
                self.wake_at(parking.retry_ms);
                return self.mark_parked();
            }
            if !self.may_make(graph.engine(), &record) {
                return Ok(());
            }
            let content = match self.composer.compose(&record.message, record.first) {
                Ok(content) => content,
                Err(why) => {
                    self.fail_unsendable(graph, &record, &why)?;
                    continue;
                }
            };
            let engine = graph.engine();
            let permit =
                match self.limiter.as_ref().map(|limiter| limiter.reserve(now.wall_ms)).transpose()
                {
                    Ok(permit) => permit,
                    Err(refusal) => {
                        self.park(engine, refusal);
                        continue;
                    }
                };
            self.parking = None;
            let outgoing = engine.draft(content, self.last_link());
            match permit {
                None => self.record_event(engine, &record, outgoing)?,
                Some(permit) => {
                    let job = Some(ProofJob { permit, outgoing });
                    self.proving = Some(Proving { job, position: Some(record.position) });
                }
            }
        }
        self.wake_at(now.mono_ms);
        Ok(())
    }

    /// Fails `oldest`, and with it the run behind it that has the same trouble.
    fn fail_unsendable(
        &mut self,
        graph: &mut dyn Graph,
        oldest: &Record,
        why: &str,
    ) -> Result<(), StoreError> {
        let shares_fate = |record: &&Record| {
            let (a, b) = (&record.message, &oldest.message);
            (&a.user, &a.target) == (&b.user, &b.target)
                && self.composer.compose(a, record.first).is_err()
        };
        let run = self.queued.values().skip(1).take_while(shares_fate);
        self.fail(graph, &[oldest].into_iter().chain(run).cloned().collect::<Vec<_>>(), why)
    }

    fn park(&mut self, engine: &Engine, refusal: Refusal) {
        let now = engine.now();
        let wait_ms = match refusal {
            Refusal::BudgetExhausted { until_ms } => until_ms.saturating_sub(now.wall_ms),
            Refusal::Unavailable(_) => PARKED_RETRY_MS,
        };
        if self.parking.as_ref().is_none_or(|parking| parking.refusal != refusal) {
            self.telling.repeat(self.queued.keys().copied());
        }
        self.parking =
            Some(Parking { refusal, retry_ms: now.mono_ms + wait_ms.clamp(1, PARKED_RETRY_MS) });
    }

    /// Everything queued waits for the same budget.
    fn mark_parked(&mut self) -> Result<(), StoreError> {
        let is_unmarked = |record: &&Record| record.state == State::Queued;
        let front = self.queued.values().take_while(is_unmarked);
        let back = self.queued.values().rev().take_while(is_unmarked);
        let mut records: Vec<_> = front
            .chain(back)
            .map(|record| Record { state: State::Parked, ..record.clone() })
            .collect();
        records.truncate(self.queued.len());
        if records.is_empty() { Ok(()) } else { self.commit(records).map(drop) }
    }

    /// Makes `record` pending, and links the generations back to the last one that had an event.
    fn record_event(
        &mut self,
        engine: &Engine,
        record: &Record,
        outgoing: Outgoing,
    ) -> Result<(), StoreError> {
        let record = record.with_event(outgoing, engine.now().wall_ms);
        let mut records = vec![record.clone()];
        for generation in (0..record.key.generation).rev() {
            let Some(earlier) = self.tracker.get(Key { generation, ..record.key })? else {
                continue;
            };
            let had_event = earlier.link.is_some();
            records.insert(0, Record { superseded_by: record.event_id(), ..earlier });
            if had_event {
                break;
            }
        }
        let ticket = self.commit(records)?;
        self.await_disk(&record, ticket, true);
        Ok(())
    }

    fn await_disk(&mut self, record: &Record, ticket: Ticket, needs_sync: bool) {
        let waiting = |link| Unpublished {
            position: record.position,
            link,
            ticket,
            needs_sync,
            is_new: true,
        };
        self.unpublished.extend(record.link.map(waiting));
    }

    /// Inserts and broadcasts the events whose records have reached the disk.
    pub(super) fn publish_events(&mut self, graph: &mut dyn Graph) -> Result<(), StoreError> {
        if self.unpublished.is_empty() {
            return Ok(());
        }
        let (engine, disk) = (graph.engine(), self.tracker.0.progress());
        for _ in 0..BATCH {
            let is_written = |event: &&Unpublished| {
                event.ticket <= if event.needs_sync { disk.synced } else { disk.flushed }
            };
            let Some(event) = self.unpublished.front().filter(is_written) else { return Ok(()) };
            let record =
                self.pending.get(&event.position).filter(|record| record.link == Some(event.link));
            if let Some(Record { key, message, outgoing: Some(outgoing), .. }) = record {
                let label = Label { msgid: key.msgid, user: message.user.clone() };
                // An event whose slot has been pruned does not fit, and is still asked about.
                if let Err(InsertError::Store(error)) = engine.publish(outgoing, label.encode()) {
                    return Err(error);
                }
                if event.is_new {
                    self.awaited = engine.broadcast(outgoing);
                }
            }
            self.unpublished.pop_front();
        }
        self.wake_at(engine.now().mono_ms);
        Ok(())
    }
}
