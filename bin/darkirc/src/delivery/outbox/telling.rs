//! Telling users of messages that are slow, and then of what became of them.

use std::collections::{BTreeMap, BTreeSet};

use darkirc_core::event_graph::Engine;
use darkirc_core::event_graph::proto::NackReason;
use darkirc_core::kvdb::StoreError;

use super::{Graph, Outbox};
use crate::delivery::policy::Answer;
use crate::delivery::record::{Record, State};
use crate::delivery::{Notice, wording};

/// A message delivered within this time is not remarked on.
const QUIET_MS: u64 = 10_000;
/// Messages that turn slow within this time of a notice are covered by it.
const COVERED_MS: u64 = 60_000;

/// A user and a target.
type Conversation = (String, String);

fn conversation(record: &Record) -> Conversation {
    (record.message.user.clone(), record.message.target.clone())
}

/// The slow messages of one conversation, which are reported delivered together.
#[derive(Default)]
struct Run {
    open: BTreeSet<u64>,
    told_ms: Option<u64>,
    delivered: Option<Delivered>,
}

#[derive(Clone)]
struct Delivered {
    first_text: String,
    others: usize,
    holders: u32,
}

#[derive(Default)]
pub(super) struct Telling {
    /// By position, when each message that has not been remarked on turns slow.
    unannounced: BTreeMap<u64, u64>,
    runs: BTreeMap<Conversation, Run>,
}

impl Telling {
    /// Starts on an open message.
    pub fn watch(&mut self, record: &Record, now_ms: u64) {
        if record.announced {
            self.runs.entry(conversation(record)).or_default().open.insert(record.position);
        } else {
            self.unannounced.insert(record.position, now_ms + QUIET_MS);
        }
    }

    /// These messages have a new reason to wait, which the user should hear now.
    pub fn repeat(&mut self, positions: impl Iterator<Item = u64>) {
        self.unannounced.extend(positions.map(|position| (position, 0)));
        self.runs.values_mut().for_each(|run| run.told_ms = None);
    }

    /// Stops on a message that has closed.
    pub fn forget(&mut self, record: &Record) {
        self.unannounced.remove(&record.position);
        if record.announced
            && let Some(run) = self.runs.get_mut(&conversation(record))
        {
            run.open.remove(&record.position);
            if run.open.is_empty() {
                self.runs.remove(&conversation(record));
            }
        }
    }
}

impl Outbox {
    fn tell(
        &mut self,
        about: &Record,
        text: String,
        is_failure: bool,
        wall_ms: u64,
    ) -> Result<(), StoreError> {
        let ((user, target), id) = (conversation(about), self.next_number(wall_ms));
        self.notices.add(Notice { id, user, target, text, is_failure })
    }

    /// Why an open message is not delivered yet, in plain words.
    pub(super) fn reason(&self, engine: &Engine, record: &Record) -> String {
        let status = engine.status();
        let parked = self.parking.as_ref().filter(|_| record.state != State::Pending);
        let oldest = self.pending.values().next().and_then(|record| record.link);
        let is_closed = oldest.is_some_and(|link| link.slot != engine.open_slot());
        if let Some(parking) = parked {
            return wording::refusal(&parking.refusal);
        } else if let Some(skew) = wording::clock_skew(status.clock_skew_ms) {
            return skew;
        }
        let words = match self.schedule.last_answer.filter(|_| oldest.is_some()) {
            _ if status.peers == 0 => "no peers",
            _ if !status.synced => "still syncing",
            _ if self.store_failing => "the datastore cannot be written",
            _ if status.peers < self.settings.min_peers => "fewer peers than min_peers",
            _ if is_closed => "the hour has turned; asking peers what they hold",
            Some(Answer::Nack(NackReason::TooOld)) => {
                "your clock is behind your peers'; waiting for the hour to turn"
            }
            Some(Answer::Nack(NackReason::NotSynced)) => "your peers are still syncing",
            Some(Answer::Nack(NackReason::Busy)) => "your peers are busy",
            Some(Answer::Nack(NackReason::Invalid)) => "peers refused it",
            _ if record.state != State::Pending => "sending no faster than peers can relay",
            Some(Answer::Lacks) | None => "no peer has confirmed it yet",
        };
        words.to_owned()
    }

    /// Tells of the messages that have turned slow, a notice for each conversation.
    pub(super) fn announce(&mut self, graph: &mut dyn Graph) -> Result<(), StoreError> {
        let (engine, mut slow) = (graph.engine(), BTreeMap::<_, Vec<_>>::new());
        let (now, is_alone) = (engine.now(), engine.connection_count() == 0);
        for (&position, &due_ms) in &self.telling.unannounced {
            let Some(record) = self.open_record(position) else { continue };
            if due_ms > now.mono_ms && !is_alone && record.state != State::Parked {
                self.deadline_ms = self.deadline_ms.min(due_ms);
                break;
            }
            slow.entry(conversation(record))
                .or_default()
                .push(Record { announced: true, ..record.clone() });
        }
        for (conversation, records) in slow {
            let Some(oldest) = records.first() else { continue };
            let told_ms = self.telling.runs.get(&conversation).and_then(|run| run.told_ms);
            let told_ms = told_ms.filter(|told_ms| now.mono_ms < told_ms + COVERED_MS);
            if told_ms.is_none() {
                let quote = wording::quote(&oldest.message.text, records.len() - 1);
                let text = format!(
                    "Pending: {quote} ({}). It is saved, and will be sent.",
                    self.reason(engine, oldest)
                );
                self.tell(oldest, text, false, now.wall_ms)?;
            }
            self.telling.runs.entry(conversation).or_default().told_ms =
                told_ms.or(Some(now.mono_ms));
            self.tracker.write(&records)?;
            for record in records {
                self.telling.unannounced.remove(&record.position);
                self.telling.watch(&record, now.mono_ms);
                self.remember(record);
            }
        }
        Ok(())
    }

    /// To be called before the message, whose newest generation is `record`, closes as delivered.
    pub(super) fn tell_delivered(
        &mut self,
        record: &Record,
        holders: u32,
        wall_ms: u64,
    ) -> Result<(), StoreError> {
        let held = format!("held by {}", wording::count(holders.into(), "peer"));
        let text = match record.state {
            State::Failed => format!(
                "Delivered after all: {} ({held}).",
                wording::quote(&record.message.text, 0)
            ),
            State::Cancelled => format!(
                "Delivered: message {} had left before you cancelled it ({held}).",
                record.key.msgid
            ),
            state if state.is_open() && record.announced => {
                let run = self.telling.runs.entry(conversation(record)).or_default();
                let first =
                    Delivered { first_text: record.message.text.clone(), others: 0, holders };
                let add = |earlier: Delivered| Delivered {
                    others: earlier.others + 1,
                    holders: holders.min(earlier.holders),
                    ..earlier
                };
                run.delivered = Some(run.delivered.take().map_or(first, add));
                return self.tell_if_run_ends(std::slice::from_ref(record), wall_ms);
            }
            _ => return Ok(()),
        };
        self.tell(record, text, false, wall_ms)
    }

    /// Reports the run's delivered messages if `closing` are the last of it that are open.
    pub(super) fn tell_if_run_ends(
        &mut self,
        closing: &[Record],
        wall_ms: u64,
    ) -> Result<(), StoreError> {
        let Some(record) = closing.first() else { return Ok(()) };
        let announced = closing.iter().filter(|record| record.announced).count();
        let run = self
            .telling
            .runs
            .get_mut(&conversation(record))
            .filter(|run| run.open.len() <= announced);
        let Some(Delivered { first_text, others, holders }) =
            run.and_then(|run| run.delivered.take())
        else {
            return Ok(());
        };
        let (quote, peers) =
            (wording::quote(&first_text, others), wording::count(holders.into(), "peer"));
        self.tell(record, format!("Delivered: {quote} (held by {peers})."), false, wall_ms)
    }

    pub(super) fn tell_failed(
        &mut self,
        records: &[Record],
        why: &str,
        wall_ms: u64,
    ) -> Result<(), StoreError> {
        let Some((oldest, others)) = records.split_first() else { return Ok(()) };
        self.tell_if_run_ends(records, wall_ms)?;
        let quote = wording::quote(&oldest.message.text, others.len());
        let which = if others.is_empty() { oldest.key.msgid.to_string() } else { "ALL".to_owned() };
        self.tell(
            oldest,
            format!("Failed: {quote} ({why}). To try again: /msg DeliveryServ RETRY {which}"),
            true,
            wall_ms,
        )
    }
}
