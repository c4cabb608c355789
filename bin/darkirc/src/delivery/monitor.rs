//! The shell that runs the [`Outbox`] in a node.

use std::sync::Arc;

use darkirc_core::clock::ClockPtr;
use darkirc_core::event_graph::{Engine, EventGraph, EventId};
use darkirc_core::kvdb::{StoreError, StorePtr};
use darkirc_core::publisher::{Publisher, Subscription};
use event_listener::{Event, EventListener};
use log::warn;
use parking_lot::Mutex;
use smol::Task;
use smol::future::{or, yield_now};

use super::tracker::Tracker;
use super::{
    Accepted, Composer, EarlierUse, Errand, Fate, Fingerprint, FullReport, Idempotency, MsgId,
    Notice, Outbound, Outbox, ProofJob, RateLimiter, Report, SendMode, Settings, Standing,
    Submission, SubmitError, Terms, Undelivered, wording,
};

/// How far a subscriber may fall behind.
const SUBSCRIBER_BACKLOG: usize = 4096;
/// The longest sleep, so that records are pruned on a node that sends nothing.
const IDLE_MS: u64 = 10 * 60_000;

/// What a [`Delivery`] is made of.
pub struct Parts {
    /// The `[delivery]` table.
    pub settings: Settings,
    /// Where the records are kept. The graph must use the same store.
    pub store: StorePtr,
    /// Where events go.
    pub graph: Arc<EventGraph>,
    /// The graph's clock.
    pub clock: ClockPtr,
    /// Makes events' content.
    pub composer: Arc<dyn Composer>,
    /// Present on a rate-limited network.
    pub limiter: Option<Arc<dyn RateLimiter>>,
}

/// A node's outbound tracker and the monitor that works through it.
pub struct Delivery {
    outbox: Mutex<Outbox>,
    graph: Arc<EventGraph>,
    store: StorePtr,
    clock: ClockPtr,
    reports: Publisher<Report>,
    full_reports: Publisher<FullReport>,
    noticed: Event,
    work_changed: Event,
    tasks: Mutex<Vec<Task<()>>>,
}

impl Delivery {
    /// Loads the records. Call it before the network starts, so that no evidence is missed.
    pub fn open(parts: Parts) -> Result<Arc<Self>, StoreError> {
        let Parts { settings, store, graph, clock, composer, limiter } = parts;
        let outbox = graph.with_engine(|engine| {
            Outbox::open(settings, store.clone(), composer, limiter, engine)
        })?;
        Ok(Arc::new(Self {
            outbox: Mutex::new(outbox),
            graph,
            store,
            clock,
            reports: Publisher::new(SUBSCRIBER_BACKLOG),
            full_reports: Publisher::new(SUBSCRIBER_BACKLOG),
            noticed: Event::new(),
            work_changed: Event::new(),
            tasks: Mutex::default(),
        }))
    }

    /// Starts the monitor.
    pub fn start(self: &Arc<Self>) {
        self.tasks.lock().push(smol::spawn(self.clone().monitor()));
    }

    /// See [`Outbox::set_send_mode`]. Call it before [`Delivery::start`].
    pub fn set_send_mode(&self, mode: SendMode) {
        self.input(|outbox, _| outbox.set_send_mode(mode));
    }

    /// See [`Outbox::set_attended`].
    pub fn set_attended(&self, is_attended: bool) {
        self.input(|outbox, _| outbox.set_attended(is_attended));
    }

    /// Ends the tasks. What is undelivered is taken up at the next start.
    pub fn stop(&self) {
        self.tasks.lock().clear();
    }

    /// Accepts all the `parts` of a line, or none.
    pub fn submit(&self, parts: Vec<Submission>) -> Result<Accepted, SubmitError> {
        self.input(|outbox, engine| outbox.submit(engine, parts))
    }

    /// The same, on other `terms` than the plain ones.
    pub(crate) fn submit_on(
        &self,
        parts: Vec<Submission>,
        terms: Terms,
    ) -> Result<Accepted, SubmitError> {
        self.input(|outbox, engine| outbox.submit_on(engine, parts, terms))
    }

    /// What an idempotency key has been used for, if anything.
    pub(crate) fn earlier_use(&self, asked: &Idempotency) -> Option<EarlierUse> {
        self.outbox.lock().earlier_use(asked)
    }

    /// Where a message stands, while it has a record.
    pub(crate) fn standing(&self, msgid: MsgId) -> Result<Option<Standing>, StoreError> {
        // Held so that its generations are all read as of one moment.
        let _outbox = self.outbox.lock();
        let record = Tracker(self.store.clone()).current(msgid)?;
        Ok(record.filter(|record| !record.is_quiet()).as_ref().map(Standing::of))
    }

    /// The node of `reader` has the messages whose tokens `is_named` picks.
    pub(crate) fn on_receipts(
        &self,
        reader: Fingerprint,
        is_named: impl Fn(u64) -> bool,
    ) -> Result<(), SubmitError> {
        self.input(|outbox, engine| outbox.on_receipts(engine, reader, is_named))
    }

    /// `reader` has switched receipts off.
    pub(crate) fn stop_expecting(&self, reader: Fingerprint) -> Result<(), StoreError> {
        self.input(|outbox, engine| outbox.stop_expecting(engine, reader))
    }

    /// Sends again all that `reader` may not have. If their key is gone, that fails it.
    pub(crate) fn resend_to(&self, reader: Fingerprint) {
        self.input(|outbox, engine| {
            outbox.resend_to(reader);
            outbox.poll(engine);
        });
    }

    /// See [`Outbox::cancel_under`].
    pub(crate) fn cancel_under(
        &self,
        user: &str,
        keys: &[Fingerprint],
        errands: &[Errand],
    ) -> Result<u64, StoreError> {
        self.input(|outbox, engine| outbox.cancel_under(engine, user, keys, errands))
    }

    /// Whether a message under this key has yet to reach the graph.
    pub(crate) fn is_sending(&self, key: Fingerprint) -> bool {
        self.outbox.lock().is_sending(key)
    }

    /// Stores a notice from another part of the node, until a client of `user` has it.
    pub(crate) fn tell(&self, user: &str, target: &str, text: String) -> Result<(), StoreError> {
        self.with_outbox(|outbox, _| outbox.tell(user, target, text))
    }

    /// Does what the monitor would do now.
    pub(crate) fn poll(&self) {
        self.with_outbox(|outbox, engine| outbox.poll(engine));
    }

    /// Keys or identities have changed, so parked messages are tried again.
    pub fn wake(&self) {
        self.input(|outbox, _| outbox.unpark());
    }

    /// `DeliveryServ`'s replies to a line from `user`.
    pub fn service(&self, user: &str, line: &str) -> Vec<String> {
        self.input(|outbox, engine| outbox.service(engine, user, line))
    }

    /// What `user` has yet to be told, oldest first.
    pub fn notices(&self, user: &str) -> Vec<Notice> {
        self.outbox.lock().notices(user)
    }

    /// Forgets a notice that a client has received.
    pub fn dismiss(&self, id: u64) {
        self.outbox.lock().dismiss(id);
    }

    /// Fires when there is a new notice.
    pub fn listen(&self) -> EventListener {
        self.noticed.listen()
    }

    /// Every record, by message and generation.
    pub fn list(&self) -> Result<Vec<Report>, StoreError> {
        Ok(self.list_in_full()?.into_iter().map(|full| full.report).collect())
    }

    /// The same, with whether each is confirmed.
    pub fn list_in_full(&self) -> Result<Vec<FullReport>, StoreError> {
        let mut reports = Vec::new();
        Tracker(self.store.clone()).for_each(|record| {
            reports.extend((!record.is_quiet()).then(|| record.full_report()));
        })?;
        Ok(reports)
    }

    /// Receives every change to a record from now on.
    pub fn subscribe(&self) -> Subscription<Report> {
        self.reports.subscribe()
    }

    /// The same, with whether each is confirmed.
    pub fn subscribe_in_full(&self) -> Subscription<FullReport> {
        self.full_reports.subscribe()
    }

    /// The messages that have no event in the graph yet, each with the time it was accepted.
    pub fn unsent(&self) -> Vec<(MsgId, u64, Submission)> {
        self.outbox.lock().unsent()
    }

    /// The messages that are open or have failed, with the reasons.
    pub fn undelivered(&self) -> Result<Vec<Undelivered>, StoreError> {
        self.with_outbox(|outbox, engine| outbox.undelivered(engine))
    }

    pub(crate) fn outbound(&self, msgid: MsgId) -> Result<Option<Outbound>, StoreError> {
        self.outbox.lock().outbound(msgid)
    }

    /// The event of a message that was just accepted, if it was made at once.
    pub(crate) fn event_at_acceptance(&self, msgid: MsgId) -> Option<EventId> {
        self.outbox.lock().event_at_acceptance(msgid)
    }

    /// The messages that are underway or withdrawn, oldest first.
    pub(crate) fn not_sent(&self) -> Result<Vec<MsgId>, StoreError> {
        let mut msgids = Vec::new();
        Tracker(self.store.clone()).for_each(|record| {
            if !matches!(record.outbound().fate, Fate::Sent) {
                msgids.push(record.key.msgid);
            }
        })?;
        Ok(msgids)
    }

    /// The id by which the client that wrote a message knows it.
    pub(crate) fn echoed_id(&self, msgid: MsgId) -> Result<String, StoreError> {
        let record = Tracker(self.store.clone()).current(msgid)?;
        Ok(record.map_or_else(|| msgid.to_string(), |record| record.full_report().echoed_id()))
    }

    pub(crate) fn store(&self) -> &StorePtr {
        &self.store
    }

    fn with_outbox<T>(&self, work: impl FnOnce(&mut Outbox, &mut Engine) -> T) -> T {
        let mut outbox = self.outbox.lock();
        let result = self.graph.with_engine(|engine| work(&mut outbox, engine));
        for full in outbox.take_full_reports() {
            self.reports.notify(full.report.clone());
            self.full_reports.notify(full);
        }
        if outbox.take_has_new_notice() {
            self.noticed.notify(usize::MAX);
        }
        result
    }

    /// Gives the outbox an input, and has the monitor act on it.
    fn input<T>(&self, input: impl FnOnce(&mut Outbox, &mut Engine) -> T) -> T {
        let result = self.with_outbox(input);
        self.work_changed.notify(1);
        result
    }

    async fn monitor(self: Arc<Self>) {
        let (mut _proof, mut is_skewed) = (None, false);
        loop {
            let (changed, news) = (self.work_changed.listen(), self.graph.listen_as_sender());
            let progressed = self.store.listen();
            let (deadline_ms, awaits_disk, job, skew_ms) = self.with_outbox(|outbox, engine| {
                outbox.poll(engine);
                let deadline_ms = outbox.deadline().min(engine.now().mono_ms + IDLE_MS);
                let skew_ms = engine.status().clock_skew_ms;
                (deadline_ms, outbox.awaits_disk(), outbox.take_proof_job(), skew_ms)
            });
            if let Some(job) = job {
                _proof = Some(smol::spawn(self.clone().prove(job)));
            }
            let skew = wording::clock_skew(skew_ms);
            if let Some(skew) = skew.as_ref().filter(|_| !is_skewed) {
                warn!("Check the system time: {skew}. Messages are still sent");
            }
            is_skewed = skew.is_some();
            let idle = or(or(changed, news), self.clock.sleep_until(deadline_ms));
            if awaits_disk {
                or(progressed, idle).await
            } else {
                idle.await
            }
            yield_now().await;
        }
    }

    async fn prove(self: Arc<Self>, ProofJob { permit, mut outgoing }: ProofJob) {
        let proved = match self.store.synced(permit.ticket).await {
            Err(error) => Err(format!("its rate-limit slot cannot be saved: {error}")),
            Ok(()) => {
                let prove = move || {
                    outgoing.put.blob = (permit.prove)(&outgoing.put.event)?;
                    Ok(outgoing)
                };
                smol::unblock(prove).await
            }
        };
        self.input(|outbox, engine| outbox.on_proof(engine, proved));
    }
}
