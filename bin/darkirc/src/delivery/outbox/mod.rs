//! The state machine that owns every message until it is confirmed.
//!
//! The [`Ledger`] owns the records. [`Outbox::poll`] runs the machines that work on it, in order:
//!
//! | Machine | Job |
//! |---|---|
//! | [`Mending`] | once, puts in order what damage to the datastore has left |
//! | [`Assessor`] | turns the engine's evidence into changes to records |
//! | [`Replacer`] | once, queues again what was delivered in an event that the datastore has lost |
//! | [`Courier`] | hands waiting events to peers, as the policy says |
//! | [`Resender`] | queues again what a contact has given no receipt for |
//! | [`Maker`] | makes the events for queued messages, in `turns`, and with `parking` for rate limits |
//! | `announcer` | writes the notices that are due |

mod announcer;
mod controls;
mod courier;
mod deprecated;
mod evidence;
mod explaining;
mod ledger;
mod maker;
mod mending;
mod notifier;
mod parking;
mod receipts;
mod replacer;
mod resender;
mod turns;
mod types;

use std::sync::Arc;

use darkirc_core::event_graph::{Engine, EventId, Outgoing};
use darkirc_core::kvdb::{StoreError, StorePtr, Transaction};
use log::warn;

use self::courier::Courier;
use self::evidence::Assessor;
use self::explaining::{doubt, forecast, reason};
use self::ledger::Ledger;
use self::maker::Maker;
use self::mending::Mending;
use self::replacer::Replacer;
use self::resender::Resender;
pub use self::types::{Accepted, Graph, ProofJob, SubmitError, Undelivered};
use super::idempotency::{EarlierUse, Entry, Idempotency, UsedKeys};
use super::migration::migrate;
use super::receipt::{Receipt, Wait};
use super::record::{Conversation, Outbound, Record};
use super::{
    Composer, FullReport, MsgId, Notice, RateLimiter, Report, SendMode, Settings, Submission,
    Terms, wording,
};

/// The wait before trying again after the store failed.
const STORE_RETRY_MS: u64 = 1000;
/// A paste asks the disk how full it is only this often.
const SPACE_CHECK_MS: u64 = 10;
/// With this many messages failed or without a receipt, or `max_queued` if that is more, no new one is
/// accepted.
const MAX_KEPT: usize = 10_000;

/// Every message that is not confirmed yet, and what to do about it.
pub struct Outbox {
    settings: Settings,
    ledger: Ledger,
    used_keys: UsedKeys,
    mending: Option<Mending>,
    assessor: Assessor,
    replacer: Replacer,
    courier: Courier,
    resender: Resender,
    maker: Maker,
    deadline_ms: u64,
    is_store_failing: bool,
    /// Until then the disk is taken to have room.
    has_space_until_ms: u64,
}

impl Outbox {
    /// Loads the records, and has the graph watch their events.
    pub fn open(
        settings: Settings,
        store: StorePtr,
        composer: Arc<dyn Composer>,
        limiter: Option<Arc<dyn RateLimiter>>,
        graph: &mut dyn Graph,
    ) -> Result<Self, StoreError> {
        let engine = graph.engine();
        migrate(&*store, &*composer, engine)?;
        let used_keys = UsedKeys::open(store.clone())?;
        let (ledger, mending) = Ledger::open(store, engine, settings.retry_ms())?;
        Ok(Self {
            replacer: Replacer::open(&ledger, engine)?,
            ledger,
            used_keys,
            mending: Some(mending),
            assessor: Assessor::default(),
            courier: Courier::new(settings.clone(), engine.draw_seed()),
            resender: Resender::new(settings.retry_ms()),
            maker: Maker::new(composer, limiter),
            settings,
            deadline_ms: 0,
            is_store_failing: false,
            has_space_until_ms: 0,
        })
    }

    /// Says how messages leave. Until then it is [`SendMode::Private`].
    pub fn set_send_mode(&mut self, mode: SendMode) {
        self.courier.mode = mode;
    }

    /// Says whether anybody could be typing, as is assumed until then. If not, no spare connection
    /// is kept ready.
    pub fn set_attended(&mut self, is_attended: bool) {
        self.courier.is_attended = is_attended;
    }

    /// Does everything that can be done now. Call it after every input to it or to the engine, when
    /// the store has made progress while [`Outbox::awaits_disk`], and at [`Outbox::deadline`].
    pub fn poll(&mut self, graph: &mut dyn Graph) {
        self.ledger.note_progress(&self.ledger.tracker.0.progress());
        // Each runs even if one before it could not write.
        let results = [
            self.assess(graph).map(|()| u64::MAX),
            self.replacer.poll(&mut self.ledger, graph.engine()),
            self.maker.check_keys(&mut self.ledger, graph).map(|()| u64::MAX),
            self.courier.poll(&mut self.ledger, &self.assessor.lacks, graph),
            self.resender.poll(&mut self.ledger, graph),
            self.maker.poll(&mut self.ledger, graph),
            self.announce(graph.engine()),
            self.ledger.prune(graph.engine()).map(|()| u64::MAX),
            self.used_keys.expire(graph.engine().now().wall_ms).map(|()| u64::MAX),
        ];
        let retry_ms = graph.engine().now().mono_ms + STORE_RETRY_MS;
        let wakes = results.iter().map(|result| *result.as_ref().unwrap_or(&retry_ms));
        self.deadline_ms = wakes.fold(u64::MAX, u64::min);
        self.note_store(results.into_iter().find_map(Result::err));
    }

    /// The monotonic time at which [`Outbox::poll`] next has something to do.
    pub fn deadline(&self) -> u64 {
        self.deadline_ms
    }

    /// Whether an event waits for its record to reach the disk.
    pub fn awaits_disk(&self) -> bool {
        self.ledger.awaits_disk()
    }

    /// Accepts all the `parts` of a line, or none.
    pub fn submit(
        &mut self,
        graph: &mut dyn Graph,
        parts: Vec<Submission>,
    ) -> Result<Accepted, SubmitError> {
        self.submit_on(graph, parts, Terms::default())
    }

    /// The same, on other `terms` than the plain ones.
    pub(super) fn submit_on(
        &mut self,
        graph: &mut dyn Graph,
        parts: Vec<Submission>,
        terms: Terms,
    ) -> Result<Accepted, SubmitError> {
        let Terms { mut relation, receipts, errand, steps_ratchet, idempotency } = terms;
        self.check_room(graph.engine(), parts.len())?;
        let most_kept = MAX_KEPT.max(self.settings.max_queued);
        if self.ledger.failed.len() >= most_kept {
            return Err(SubmitError::TooMany(self.ledger.failed.len()));
        } else if receipts.is_some() && self.ledger.awaited.len() >= most_kept {
            return Err(SubmitError::TooMany(self.ledger.awaited.len()));
        }
        let (engine, ledger) = (graph.engine(), &mut self.ledger);
        let fingerprint = parts.first().and_then(|part| self.maker.fingerprint(&part.target));
        let (wall_ms, mut records) = (engine.now().wall_ms, Vec::new());
        for (place, part) in (0..).zip(parts) {
            let mut record = Record::new(MsgId(ledger.next_number()), part, wall_ms);
            (record.relation, record.errand) = (relation.take(), errand.clone());
            if let Some((receipts, words)) = receipts.zip(record.words().cloned()) {
                record.token = Some(receipts.first_token.wrapping_add(place));
                let wait = Wait::new(receipts.are_expected, wall_ms);
                record.receipt = Receipt::Awaited(Box::new(words), wait);
            }
            records.push(record);
        }
        let msgids: Vec<_> = records.iter().map(|record| record.key.msgid).collect();
        let Some(used) = idempotency.and_then(|it| Entry::new(it, &msgids, fingerprint, wall_ms))
        else {
            let ticket = self.maker.accept(
                ledger,
                engine,
                records,
                steps_ratchet,
                Transaction::default(),
            )?;
            return Ok(Accepted { msgids, ticket });
        };
        self.used_keys.make_room(|msgid| ledger.unsent(msgid).is_some())?;
        // It waits for an `fsync`, or a power cut could take back the key of an event that has left.
        let ticket = self.maker.accept(ledger, engine, records, true, used.writing())?;
        self.used_keys.remember(used);
        Ok(Accepted { msgids, ticket })
    }

    pub(super) fn earlier_use(&self, asked: &Idempotency) -> Option<EarlierUse> {
        self.used_keys.earlier_use(asked)
    }

    /// Keys or identities have changed: tries parked messages again, and checks every key.
    pub fn unpark(&mut self) {
        self.maker.unpark();
    }

    /// The proof that is wanted, if it has not been taken yet.
    pub fn take_proof_job(&mut self) -> Option<ProofJob> {
        self.maker.take_proof_job()
    }

    /// Takes the event of a [`ProofJob`] with its blob, or why there is none.
    pub fn on_proof(&mut self, graph: &mut dyn Graph, proved: Result<Outgoing, String>) {
        if let Err(error) = self.maker.on_proof(&mut self.ledger, graph, proved) {
            self.note_store(Some(error));
        }
    }

    /// The records that changed since the last call of this or [`Outbox::take_full_reports`].
    pub fn take_reports(&mut self) -> Vec<Report> {
        self.take_full_reports().into_iter().map(|full| full.report).collect()
    }

    /// The same, with whether each is confirmed.
    pub fn take_full_reports(&mut self) -> Vec<FullReport> {
        std::mem::take(&mut self.ledger.reports)
    }

    /// Whether a notice was added since the last call.
    pub fn take_has_new_notice(&mut self) -> bool {
        std::mem::take(&mut self.ledger.notices.fresh)
    }

    /// What `user` has yet to be told, oldest first.
    pub fn notices(&self, user: &str) -> Vec<Notice> {
        self.ledger.notices.of(user)
    }

    /// Forgets a notice that a client has received.
    pub fn dismiss(&mut self, id: u64) {
        self.ledger.notices.dismiss(id);
    }

    /// The messages that have no event in the graph yet, each with the time it was accepted.
    pub fn unsent(&self) -> Vec<(MsgId, u64, Submission)> {
        let describe =
            |record: &Record| Some((record.key.msgid, record.created_ms, record.submission()?));
        self.ledger.all_unsent().filter(|it| it.errand.is_none()).filter_map(describe).collect()
    }

    /// The failed messages, then the open ones in the order they will be delivered.
    pub fn undelivered(&self, graph: &mut dyn Graph) -> Result<Vec<Undelivered>, StoreError> {
        let mut failed = Vec::new();
        for &key in self.ledger.failed.values() {
            failed.extend(self.ledger.get(key)?);
        }
        let mut open: Vec<_> =
            self.ledger.all_unsent().filter(|it| it.state().is_open() && !it.is_quiet()).collect();
        open.sort_by_key(|record| record.position);
        let describe = |record: &Record| {
            let why =
                reason(&self.maker, &self.courier, self.is_store_failing, graph.engine(), record);
            Some(Undelivered {
                msgid: record.key.msgid,
                target: record.conversation.target.to_string(),
                state: record.state(),
                reason: wording::reason(&why),
                created_ms: record.created_ms,
                message: record.submission()?,
            })
        };
        Ok(failed.iter().chain(open).filter_map(describe).collect())
    }

    /// Whether a status for this event could change anything.
    pub fn tracks(&self, id: &EventId) -> bool {
        self.ledger.watched.contains_key(id)
    }

    /// Where a message stands, if it still has a record.
    pub(super) fn outbound(&self, msgid: MsgId) -> Result<Option<Outbound>, StoreError> {
        let outbound = |record: &Record| record.errand.is_none().then(|| record.outbound());
        let stored = match (self.ledger.unsent(msgid), self.ledger.unconfirmed.get(&msgid)) {
            (Some(record), _) => return Ok(outbound(record)),
            (None, Some(message)) => self.ledger.tracker.get(message.key)?,
            (None, None) => self.ledger.tracker.current(msgid)?,
        };
        Ok(stored.as_ref().and_then(outbound))
    }

    pub(super) fn tell(
        &mut self,
        user: &str,
        target: &str,
        text: String,
    ) -> Result<(), StoreError> {
        let conversation = Conversation::new(user, target);
        self.ledger.add_notice(conversation, text, true, Transaction::default())
    }

    pub(super) fn event_at_acceptance(&self, msgid: MsgId) -> Option<EventId> {
        self.ledger.unsent(msgid).filter(|record| record.was_echoed_as_event)?.first_event()
    }

    fn assess(&mut self, graph: &mut dyn Graph) -> Result<(), StoreError> {
        self.assessor.collect(graph.engine(), &self.ledger, &mut self.courier);
        if let Some(mending) = &self.mending {
            mending.apply(&mut self.ledger, graph)?;
            self.mending = None;
        }
        self.assessor.apply(&mut self.ledger, graph)?;
        self.assessor.recreate_lacked(&mut self.ledger, graph.engine(), &self.settings)?;
        self.assessor.expire(&mut self.ledger, graph.engine())
    }

    fn announce(&mut self, engine: &mut Engine) -> Result<u64, StoreError> {
        let Self { ledger, maker, courier, is_store_failing, .. } = self;
        let why = |engine: &mut Engine, record: &Record| {
            reason(maker, courier, *is_store_failing, engine, record)
        };
        let how_long = |ledger: &Ledger, engine: &mut Engine, conversation: &Conversation| {
            forecast(maker, courier, ledger, engine, conversation)
        };
        let slow_ms = announcer::announce_slow(ledger, engine, why, how_long)?;
        let doubt_ms = announcer::announce_doubt(ledger, engine, || doubt(courier.mode, engine))?;
        Ok(slow_ms.min(doubt_ms))
    }

    fn check_room(&mut self, engine: &Engine, messages: usize) -> Result<(), SubmitError> {
        let waiting = self.ledger.all_unsent().len();
        if waiting + messages > self.settings.max_queued {
            return Err(SubmitError::TooMany(waiting));
        }
        if self.has_space_until_ms <= engine.now().mono_ms {
            self.ledger.tracker.0.check_space()?;
            self.has_space_until_ms = engine.now().mono_ms + SPACE_CHECK_MS;
        }
        Ok(())
    }

    fn note_store(&mut self, error: Option<StoreError>) {
        if let Some(error) = error.as_ref().filter(|_| !self.is_store_failing) {
            warn!("Cannot record the progress of messages, and will keep trying: {error}");
        }
        self.is_store_failing = error.is_some();
    }
}
