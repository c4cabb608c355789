//! The state machine that owns every undelivered message.
//!
//! Each change is written to the tracker before it is made in memory, so a failed write or a
//! crash leaves a state from which the work goes on.

mod commands;
mod evidence;
mod generate;
mod sweep;
mod telling;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use darkirc_core::event_graph::{Engine, EventId, Link, Outgoing, PeerId, Signal, Slot};
use darkirc_core::kvdb::{StoreError, StorePtr, Ticket};
use log::warn;

pub use self::commands::Undelivered;
use self::evidence::Holders;
pub use self::generate::{Accepted, ProofJob, SubmitError};
use self::generate::{Parking, Proving, Unpublished};
use self::telling::Telling;
use super::notices::Notices;
use super::policy::Schedule;
use super::record::{Key, Record, Report, State};
use super::tracker::Tracker;
use super::{Composer, Notice, RateLimiter, Settings};

/// The wait before trying again after the store failed.
const STORE_RETRY_MS: u64 = 1000;

/// The event graph as the outbox uses it. The simulator replaces the provided methods to show
/// that delivery depends on them.
pub trait Graph {
    /// The engine, which has been told the time.
    fn engine(&mut self) -> &mut Engine;

    /// Sends an event again; see [`Engine::offer_to`].
    fn rebroadcast(&mut self, outgoing: &Outgoing, only: Option<PeerId>) -> Vec<(PeerId, u64)> {
        self.engine().offer_to(outgoing, only)
    }

    /// Takes an event back; see [`Engine::withdraw`].
    fn withdraw(&mut self, link: Link) {
        self.engine().withdraw(link);
    }
}

impl Graph for Engine {
    fn engine(&mut self) -> &mut Engine {
        self
    }
}

/// Every message that is not delivered yet, and what to do about it.
pub struct Outbox {
    settings: Settings,
    tracker: Tracker,
    composer: Arc<dyn Composer>,
    limiter: Option<Arc<dyn RateLimiter>>,
    /// The source of message ids, positions and notice ids.
    last_number: u64,
    /// By position. Every one precedes every queued record.
    pending: BTreeMap<u64, Record>,
    /// By position, parked records included.
    queued: BTreeMap<u64, Record>,
    /// The events that evidence can still change something for.
    tracked: HashMap<EventId, Key>,
    holders: Holders,
    last_delivered: Option<(u64, Link)>,
    unpublished: VecDeque<Unpublished>,
    parking: Option<Parking>,
    proving: Option<Proving>,
    /// The last recreation has not been delivered, so those behind it are not made yet.
    cautious: bool,
    schedule: Schedule,
    /// The peers that were sent the latest new event, and have neither refused one nor left.
    awaited: Vec<PeerId>,
    /// The event that the schedule is for.
    scheduled: Option<EventId>,
    telling: Telling,
    notices: Notices,
    reports: Vec<Report>,
    pruned_before: Option<Slot>,
    deadline_ms: u64,
    store_failing: bool,
}

impl Outbox {
    /// Loads the records, and restores to the graph what it does not store itself.
    pub fn open(
        settings: Settings,
        store: StorePtr,
        composer: Arc<dyn Composer>,
        limiter: Option<Arc<dyn RateLimiter>>,
        graph: &mut dyn Graph,
    ) -> Result<Self, StoreError> {
        let (notices, tracker) = (Notices::open(store.clone())?, Tracker(store));
        let mut outbox = Self {
            settings,
            composer,
            limiter,
            last_number: notices.last_id().max(tracker.last_number()?),
            tracker,
            pending: BTreeMap::new(),
            queued: BTreeMap::new(),
            tracked: HashMap::new(),
            holders: Holders::default(),
            last_delivered: None,
            unpublished: VecDeque::new(),
            parking: None,
            proving: None,
            cautious: false,
            schedule: Schedule::default(),
            awaited: Vec::new(),
            scheduled: None,
            telling: Telling::default(),
            notices,
            reports: Vec::new(),
            pruned_before: None,
            deadline_ms: 0,
            store_failing: false,
        };
        let (now_ms, mut withdrawn) = (graph.engine().now().mono_ms, Vec::new());
        outbox.tracker.clone().for_each(|record| {
            outbox.last_number = outbox.last_number.max(record.position).max(record.key.msgid.0);
            match (record.state, record.link) {
                (State::Delivered, Some(link)) if !record.withdrawn => {
                    drop(graph.engine().witness(link))
                }
                (State::Pending, Some(link)) => {
                    outbox.unpublished.push_back(Unpublished::stored(record.position, link))
                }
                (_, Some(link)) if record.withdrawn => withdrawn.push(link),
                _ => {}
            }
            if record.state.is_open() {
                outbox.telling.watch(&record, now_ms);
            }
            outbox.remember(record);
        })?;
        outbox.unpublished.make_contiguous().sort_by_key(|event| event.position);
        withdrawn.into_iter().for_each(|link| graph.withdraw(link));
        outbox.rescan(graph);
        Ok(outbox)
    }

    /// Does everything that can be done now. Call it after every input, when the store has made
    /// progress while [`Outbox::awaits_disk`], and at [`Outbox::deadline`].
    pub fn poll(&mut self, graph: &mut dyn Graph) {
        self.deadline_ms = u64::MAX;
        let steps = [
            Self::close_witnessed,
            Self::publish_events,
            Self::sweep,
            Self::generate,
            Self::announce,
            Self::prune,
        ];
        let result = steps.map(|step| step(self, graph)).into_iter().collect();
        self.survive(graph, result);
        self.store_failing &= self.deadline_ms <= graph.engine().now().mono_ms + STORE_RETRY_MS;
    }

    /// The monotonic time at which [`Outbox::poll`] next has something to do.
    pub fn deadline(&self) -> u64 {
        self.deadline_ms
    }

    /// Whether an event waits for its record to reach the disk.
    pub fn awaits_disk(&self) -> bool {
        !self.unpublished.is_empty()
    }

    /// Takes a signal from the event graph.
    pub fn on_signal(&mut self, graph: &mut dyn Graph, signal: Signal) {
        match signal {
            Signal::Witnessed { id, peer } => self.on_evidence(graph, id, Some(peer)),
            Signal::Compared { peer, slot, asked_ms } => self.on_tips(peer, slot, asked_ms),
            Signal::PeerUp(peer) => self.on_peer_up(graph, peer),
            Signal::PeerDown(peer) => self.on_peer_down(peer),
            Signal::Synced => self.schedule.prompt(),
            Signal::Rotated => self.scheduled = None,
        }
    }

    /// The records that changed since the last call.
    pub fn take_reports(&mut self) -> Vec<Report> {
        std::mem::take(&mut self.reports)
    }

    /// Whether a notice was added since the last call.
    pub fn take_has_new_notice(&mut self) -> bool {
        std::mem::take(&mut self.notices.fresh)
    }

    /// What `user` has yet to be told, oldest first.
    pub fn notices(&self, user: &str) -> Vec<Notice> {
        self.notices.of(user)
    }

    /// Forgets a notice that a client has received.
    pub fn dismiss(&mut self, id: u64) {
        self.notices.dismiss(id);
    }

    /// Rises with the clock too, so that a write lost in a crash does not repeat a number.
    fn next_number(&mut self, wall_ms: u64) -> u64 {
        self.last_number = self.last_number.saturating_add(1).max(wall_ms << 8);
        self.last_number
    }

    fn wake_at(&mut self, mono_ms: u64) {
        self.deadline_ms = self.deadline_ms.min(mono_ms);
    }

    fn survive(&mut self, graph: &mut dyn Graph, result: Result<(), StoreError>) {
        if let Err(error) = result {
            if !std::mem::replace(&mut self.store_failing, true) {
                warn!("Cannot record the progress of messages, and will keep trying: {error}");
            }
            self.wake_at(graph.engine().now().mono_ms + STORE_RETRY_MS);
        }
    }

    /// Writes `records` in one transaction, and then makes memory agree.
    fn commit(&mut self, records: Vec<Record>) -> Result<Ticket, StoreError> {
        let ticket = self.tracker.write(&records)?;
        for record in records {
            self.reports.push(record.report());
            self.remember(record);
        }
        Ok(ticket)
    }

    fn remember(&mut self, record: Record) {
        for open in [&mut self.pending, &mut self.queued] {
            if open.get(&record.position).is_some_and(|old| old.key == record.key) {
                open.remove(&record.position);
            }
        }
        match (record.state, record.link) {
            (State::Delivered, Some(link)) => {
                if self.last_delivered.is_none_or(|(position, _)| position <= record.position) {
                    self.last_delivered = Some((record.position, link));
                }
            }
            (_, Some(link)) => drop(self.tracked.insert(link.id, record.key)),
            (_, None) => {}
        }
        match record.state {
            State::Pending => drop(self.pending.insert(record.position, record)),
            State::Queued | State::Parked => drop(self.queued.insert(record.position, record)),
            _ => {}
        }
    }

    fn open_record(&self, position: u64) -> Option<&Record> {
        self.pending.get(&position).or_else(|| self.queued.get(&position))
    }

    /// Removes the closed records that are older than the history.
    fn prune(&mut self, graph: &mut dyn Graph) -> Result<(), StoreError> {
        let floor = graph.engine().history_floor();
        let Some(floor) = floor.filter(|_| floor != self.pruned_before) else { return Ok(()) };
        let mut expired = Vec::new();
        self.tracker.for_each(|record| {
            let slot = record.link.map(|link| link.slot).max(Some(Slot::at(record.updated_ms)));
            if !record.state.is_open() && slot < Some(floor) {
                expired.push((record.key, record.event_id()));
            }
        })?;
        if !expired.is_empty() {
            self.tracker.keep_last_number(self.last_number)?;
        }
        for (key, id) in expired {
            self.tracker.remove(key)?;
            id.into_iter().for_each(|id| _ = self.tracked.remove(&id));
        }
        self.pruned_before = Some(floor);
        Ok(())
    }
}
