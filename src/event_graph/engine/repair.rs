//! Comparing tips with a peer and pulling what we lack. The first sync is the first such round.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use log::{info, trace};
use rand::Rng;

use super::Signal;
use super::connection::Connection;
use super::context::{Context, News};
use super::goal::{Comparison, Outcome};
use super::polling::Polling;
use super::rate::{MINUTE_MS, Window};
use super::transfer::Job;
use crate::event_graph::dag::View;
use crate::event_graph::proto::{GraphMessage, MAX_TIPS, TipReq, Tips};
use crate::event_graph::{DagId, Slot};

const REPAIR_MS: std::ops::Range<u64> = 25_000..35_000;
/// Late enough for peers with slightly slow clocks to have rotated too.
const AFTER_ROTATION_MS: std::ops::Range<u64> = 3000..6000;

/// The wait before trying again with a peer that did not answer.
const RETRY_MS: u64 = 5000;
/// While one peer is supplying a DAG the others wait, but no longer than this.
const PATIENCE_MS: u64 = 20_000;
/// How often a pull that has to wait is looked at.
const RECHECK_MS: u64 = 50;
/// The wait between comparisons with a peer whose link to us is crowded.
const CROWDED_MS: u64 = 1000;
/// Enough for the polls of a round trip over Tor, and one more.
const REQUESTS_WHILE_POLLING: usize = 4;
/// Asking again for missing content may make the peer list the whole slot. To bound that cost, a
/// slot of N times this many events is asked about every N rounds.
const RELISTED_A_ROUND: usize = 1000;
/// Tips that are cut make the peer list the rest each time, so that is held to 40 kB a second.
const RELISTED_BYTES_A_MS: usize = 40;

/// Where a full sync stands: the comparison of every DAG, after a connection or a clock jump.
#[derive(Clone, Copy, PartialEq, Eq)]
enum FullSync {
    /// Asking for tips, newest first, because a legacy peer is silent about slots it has dropped.
    Asking,
    /// Pulling, oldest first, so that history arrives in order.
    Pulling,
    Done,
    Failed,
}

#[derive(Clone, Copy)]
struct Request {
    dag: DagId,
    sent_ms: u64,
    for_full_sync: bool,
    was_closed: bool,
}

pub(super) struct Repair {
    full_sync: FullSync,
    /// What the full sync has yet to ask about, oldest first.
    full_sync_left: Vec<DagId>,
    /// The last request was for the full sync. That takes turns with `wanted`, so that neither
    /// starves on a slow link.
    full_sync_asked_last: bool,
    wanted: VecDeque<DagId>,
    asked: VecDeque<Request>,
    pulls: BTreeMap<DagId, Comparison>,
    /// Comparisons all of whose tips we now hold.
    completed: Vec<Comparison>,
    /// The closed slots among those. They are reported together once a full sync is over.
    closed_slots: BTreeSet<Slot>,
    /// When these pulls first had to wait for another peer.
    waiting_since: Option<u64>,
    /// For how many of each DAG's header-only events the peer has been asked for the content.
    content_asked: BTreeMap<DagId, usize>,
    /// The rounds since it was last asked again for those of the open slot.
    rounds_since_content_asked: usize,
    /// When each DAG whose tips were cut may be listed again.
    next_listing_ms: BTreeMap<DagId, u64>,
    /// It was silent about this slot, so it has dropped it and all before.
    dropped: Option<DagId>,
    next_round_ms: u64,
    rounds: u32,
    polling: Polling,
    /// Its puts that may still count against its budget.
    recent_puts: Window,
}

impl Repair {
    pub fn new(conn: &Connection, now_ms: u64) -> Self {
        Self {
            full_sync: FullSync::Asking,
            full_sync_left: Vec::new(),
            full_sync_asked_last: false,
            wanted: VecDeque::new(),
            asked: VecDeque::new(),
            pulls: BTreeMap::new(),
            completed: Vec::new(),
            closed_slots: BTreeSet::new(),
            waiting_since: None,
            content_asked: BTreeMap::new(),
            rounds_since_content_asked: 0,
            next_listing_ms: BTreeMap::new(),
            dropped: None,
            next_round_ms: 0,
            rounds: 0,
            polling: Polling::new(conn, now_ms),
            recent_puts: Window::default(),
        }
    }

    /// The peer has put an event to us.
    pub fn on_put(&mut self, cx: &mut Context<'_>) {
        self.polling.on_put();
        self.recent_puts.add(cx.now_ms(), MINUTE_MS + cx.conn.profile.reply_timeout_ms);
        self.compare_if_crowded(cx);
    }

    /// A peer like us that has used much of its budget for puts may be holding some back.
    fn compare_if_crowded(&mut self, cx: &mut Context<'_>) {
        let puts = self.recent_puts.count(cx.now_ms());
        if puts > cx.shared.graph.settings.flood_limit / 3 && cx.conn.dialect.pulls {
            cx.conn.want_tips(cx.shared.open.into(), cx.now_ms() + CROWDED_MS);
        }
    }

    /// How many DAGs its full sync has yet to finish.
    pub fn dags_left(&self) -> u32 {
        match self.full_sync {
            FullSync::Pulling => self.pulls.len() as u32 + 1,
            FullSync::Done => 0,
            FullSync::Asking | FullSync::Failed => u32::MAX,
        }
    }

    /// The memory of the tips that wait to be pulled.
    pub fn tip_bytes(&self) -> usize {
        self.pulls.values().map(Comparison::bytes).sum()
    }

    /// Forgets the pull that would come last, and compares every DAG again a little later.
    pub fn drop_last_pull(&mut self, cx: &Context<'_>) {
        let last_hour = self.pulls.keys().rev().copied().find(|&dag| dag != DagId::Static);
        self.pulls.remove(&last_hour.unwrap_or(DagId::Static));
        self.fail_full_sync(cx);
    }

    pub fn take_completed(&mut self) -> Vec<Comparison> {
        std::mem::take(&mut self.completed)
    }

    pub fn start_full_sync(&mut self, cx: &mut Context<'_>) {
        let open = cx.shared.open;
        let count = cx.shared.sync_slots();
        trace!("Full sync with peer #{}: asking for tips", cx.conn.id.0);
        let slots = (0..count).rev().map(|age| DagId::from(open.back(age)));
        self.full_sync_left = slots.chain([DagId::Static]).collect();
        self.full_sync = FullSync::Asking;
        self.dropped = None;
        self.next_round_ms = cx.now_ms() + cx.shared.rng.gen_range(REPAIR_MS);
        self.rounds = cx.shared.rng.gen_range(0..count);
    }

    pub fn on_rotation(&mut self, cx: &mut Context<'_>) {
        self.next_round_ms = cx.now_ms() + cx.shared.rng.gen_range(AFTER_ROTATION_MS);
        // When we last asked it for missing content, the peer may have lacked that too.
        self.content_asked.clear();
        self.next_listing_ms.clear();
    }

    /// Asks what is due. True if the full sync has moved on, after which it is to be polled again.
    pub fn poll(&mut self, cx: &mut Context<'_>, has_job: bool) -> bool {
        let now_ms = cx.now_ms();
        if let Some(&request) = self.asked.front()
            && cx.due(request.sent_ms + cx.conn.profile.reply_timeout_ms)
        {
            self.on_silence(cx, request);
        }
        if self.next_round_ms <= now_ms {
            self.start_round(cx);
        }
        if self.full_sync == FullSync::Done && self.polling.is_due(cx) {
            self.want(cx.shared.open.into());
        }
        for (dag, _) in cx.conn.tips_wanted.extract_if(.., |_, at_ms| *at_ms <= now_ms) {
            self.want(dag);
        }
        let next_ms = cx.conn.tips_wanted.values().copied().fold(self.next_round_ms, u64::min);
        cx.conn.wake_at(next_ms);
        self.ask_for_tips(cx);
        let is_asking =
            !self.full_sync_left.is_empty() || self.asked.iter().any(|it| it.for_full_sync);
        if self.full_sync == FullSync::Asking && !is_asking {
            trace!("Full sync with peer #{}: {} DAGs to pull", cx.conn.id.0, self.pulls.len());
            self.full_sync = FullSync::Pulling;
            return true;
        }
        if self.full_sync == FullSync::Pulling && self.pulls.is_empty() && !has_job {
            trace!("Full sync with peer #{}: done", cx.conn.id.0);
            self.full_sync = FullSync::Done;
            finish_first_sync(cx);
            return true;
        }
        if matches!(self.full_sync, FullSync::Done | FullSync::Failed) {
            for slot in std::mem::take(&mut self.closed_slots) {
                cx.note_compared(slot);
            }
        }
        false
    }

    pub fn on_tips(&mut self, cx: &mut Context<'_>, tips: &Tips) {
        let Some(&Request { dag: dag_id, sent_ms, was_closed, .. }) = self.asked.front() else {
            return;
        };
        let graph = &cx.shared.graph;
        let Some(dag) = graph.dag(dag_id) else {
            self.asked.pop_front();
            return;
        };
        let unknown: Vec<_> = tips.0.iter().filter(|(_, id)| !dag.contains(id)).collect();
        if unknown.iter().any(|(layer, id)| *layer == 0 || graph.locate(id).is_some()) {
            // The late answer to a request that timed out.
            return;
        }
        self.asked.pop_front();
        cx.conn.round_trip_ms = cx.shared.now.mono_ms - sent_ms;
        if !cx.conn.answers {
            cx.conn.answers = true;
            cx.shared.own.has_sender_news = true;
        }
        if tips.0.is_empty() {
            return;
        }
        let is_live = self.full_sync == FullSync::Done && dag_id == cx.shared.open.into();
        if is_live {
            self.polling.on_tips(cx.conn, !unknown.is_empty());
        }
        // Ids that it named before its turn of the hour must not be asked for after it.
        let is_near = is_live
            && self.polling.is_on()
            && dag_id == cx.conn.reveal_slot(cx.shared.now).into()
            && unknown.iter().all(|(layer, _)| *layer <= dag.top_layer() + 1);
        let asked = self.content_asked.get(&dag_id).copied().unwrap_or(0);
        let header_only_count =
            Some(dag.header_only_count).filter(|&header_only_count| header_only_count > asked);
        let mut comparison = Comparison {
            dag: dag_id,
            tips: tips.ids().collect(),
            top_layer: tips.0.iter().map(|&(layer, _)| layer).max().unwrap_or(0),
            header_only_count,
            asked_ms: sent_ms,
            was_closed,
            is_near,
            is_cut: tips.0.len() >= MAX_TIPS,
            relisted_bytes: 0,
        };
        let mut has_news = !unknown.is_empty() || header_only_count.is_some();
        if dag_id == DagId::Static {
            let put = std::mem::take(&mut cx.conn.static_puts);
            if comparison.is_cut {
                has_news |= put.iter().any(|id| !dag.contains(id));
                comparison.tips.extend(put);
            }
        }
        self.compare_if_crowded(cx);
        self.pull_or_conclude(cx, comparison, has_news);
    }

    fn pull_or_conclude(&mut self, cx: &mut Context<'_>, comparison: Comparison, has_news: bool) {
        let dag = comparison.dag;
        let needs_listing = comparison.needs_listing(cx.conn.dialect);
        self.pulls.remove(&dag);
        if !has_news && !needs_listing {
            self.conclude(cx, comparison, Outcome::Done);
            return;
        }
        for id in &comparison.tips {
            cx.note_held(dag, id);
        }
        self.pulls.insert(dag, comparison);
    }

    /// The job for the next DAG in which the peer has something that we lack.
    pub fn next_pull(
        &mut self,
        cx: &mut Context<'_>,
        is_supplied: &dyn Fn(DagId) -> bool,
    ) -> Option<Job> {
        if self.full_sync == FullSync::Done {
            self.put_off_listings(cx);
        }
        // The static DAG says whose events to refuse, so it comes first.
        let next = self.pulls.get_key_value(&DagId::Static).or(self.pulls.first_key_value());
        let Some((&dag, _)) = next else {
            self.waiting_since = None;
            return None;
        };
        if self.full_sync == FullSync::Asking {
            return None;
        }
        let now = cx.now();
        let waits = is_supplied(dag)
            && now.mono_ms < *self.waiting_since.get_or_insert(now.mono_ms) + PATIENCE_MS;
        if waits || !cx.conn.may_fetch(dag, cx.conn.reveal_slot(now), now) {
            cx.conn.wake_at(now.mono_ms + RECHECK_MS + cx.conn.round_trip_ms);
            return None;
        }
        trace!("Pulling DAG {dag} from peer #{}", cx.conn.id.0);
        Some(Job::for_tips(cx, self.pulls.remove(&dag)?))
    }

    pub fn conclude(&mut self, cx: &mut Context<'_>, comparison: Comparison, outcome: Outcome) {
        let Comparison { dag, ref tips, asked_ms, header_only_count, was_closed, .. } = comparison;
        let needs_listing = comparison.needs_listing(cx.conn.dialect);
        if needs_listing {
            let wait_ms = (comparison.relisted_bytes / RELISTED_BYTES_A_MS) as u64;
            self.next_listing_ms.insert(dag, cx.now_ms() + wait_ms);
        }
        if outcome == Outcome::Postponed {
            self.pulls.entry(dag).or_insert(comparison);
            return;
        }
        if outcome == Outcome::Done {
            if let Some(count) = header_only_count {
                self.content_asked.insert(dag, count);
            }
        } else if dag == cx.shared.open.into() && !cx.shared.synced && outcome != Outcome::NoRoom {
            self.fail_full_sync(cx);
        }
        for id in tips {
            cx.note_held(dag, id);
        }
        // What it lacks is known only once we hold all its tips, and it has listed any that were cut.
        let holds_tips = tips.iter().all(|id| cx.shared.graph.index_of(dag, id).is_some());
        if !holds_tips || (needs_listing && outcome != Outcome::Done) {
            return;
        }
        if outcome == Outcome::Done {
            cx.note_caught_up(dag, asked_ms);
        }
        if let Some(slot) = dag.slot().filter(|_| !cx.conn.dialect.has_statuses) {
            cx.shared.signal(Signal::Compared { peer: cx.conn.id, slot, asked_ms });
        }
        if was_closed && let Some(slot) = dag.slot() {
            self.closed_slots.insert(slot);
        }
        self.completed.push(comparison);
    }

    /// Drops the pulls that would list a DAG again too soon, and asks for its tips when that is over.
    fn put_off_listings(&mut self, cx: &mut Context<'_>) {
        let now_ms = cx.now_ms();
        self.next_listing_ms.retain(|_, at_ms| *at_ms > now_ms);
        for (&dag, &at_ms) in &self.next_listing_ms {
            if self.pulls.get(&dag).is_some_and(|comparison| comparison.is_cut) {
                self.pulls.remove(&dag);
                cx.conn.want_tips(dag, at_ms);
            }
        }
    }

    fn want(&mut self, dag: DagId) {
        if !self.wanted.contains(&dag) {
            self.wanted.push_back(dag);
        }
    }

    fn start_round(&mut self, cx: &mut Context<'_>) {
        if self.full_sync == FullSync::Failed {
            self.start_full_sync(cx);
            return;
        }
        let open = cx.shared.open;
        let newest = newest_shared(cx);
        self.next_round_ms = cx.now_ms() + cx.shared.rng.gen_range(REPAIR_MS);
        self.rounds = (self.rounds + 1) % cx.shared.sync_slots();
        self.rounds_since_content_asked += 1;
        // A peer that passes on headers alone may have been given the content since.
        let events = cx.shared.graph.dag(open).map_or(0, |dag| dag.len());
        if cx.conn.dialect.view == View::All
            && self.rounds_since_content_asked * RELISTED_A_ROUND >= events
        {
            self.rounds_since_content_asked = 0;
            self.content_asked.remove(&open.into());
        }
        self.polling.on_round();
        self.want(newest.into());
        self.want(newest.back(1).into());
        self.want(if self.rounds == 0 { DagId::Static } else { open.back(self.rounds).into() });
    }

    /// How many requests for tips may be outstanding. Those for one DAG cannot be mixed up, and the
    /// one for a receipt must not wait behind a poll: the author would relay late, and stand out.
    fn request_limit(&self, cx: &Context<'_>) -> usize {
        let open = DagId::from(cx.shared.open);
        let is_all_for_open = self.wanted.front() == Some(&open)
            && self.asked.iter().all(|request| request.dag == open);
        if self.polling.is_on() && self.full_sync == FullSync::Done && is_all_for_open {
            REQUESTS_WHILE_POLLING
        } else {
            cx.conn.dialect.tip_requests
        }
    }

    fn ask_for_tips(&mut self, cx: &mut Context<'_>) {
        let newest = newest_shared(cx);
        let sent_ms = cx.now_ms();
        while self.asked.len() < self.request_limit(cx) {
            let for_full_sync = !self.full_sync_left.is_empty()
                && (self.wanted.is_empty() || !self.full_sync_asked_last);
            let next =
                if for_full_sync { self.full_sync_left.pop() } else { self.wanted.pop_front() };
            let Some(dag) = next else { return };
            self.full_sync_asked_last = for_full_sync;
            let is_shared =
                Some(dag) > self.dropped && dag.slot().is_none_or(|slot| slot <= newest);
            if is_shared && cx.shared.is_repaired(dag) {
                let was_closed = dag < cx.shared.open.into();
                self.asked.push_back(Request { dag, sent_ms, for_full_sync, was_closed });
                cx.conn.wake_at(sent_ms + cx.conn.profile.reply_timeout_ms);
                cx.send(GraphMessage::TipReq(TipReq { dag: dag.to_string() }));
            }
        }
    }

    fn on_silence(&mut self, cx: &mut Context<'_>, request: Request) {
        self.asked.clear();
        // The slot that has just closed may have been the open one when we asked.
        let newest = newest_shared(cx).back(if request.for_full_sync { 0 } else { 1 });
        if cx.conn.dialect.falls_silent && request.dag < newest.into() {
            self.dropped = self.dropped.max(Some(request.dag));
        } else {
            // It is syncing, and will say nothing and take nothing until it has finished.
            self.wanted.clear();
            self.full_sync_left.clear();
            cx.conn.answers = false;
            self.fail_full_sync(cx);
        }
    }

    fn fail_full_sync(&mut self, cx: &Context<'_>) {
        trace!("Full sync with peer #{}: failed, to be tried again", cx.conn.id.0);
        self.full_sync = FullSync::Failed;
        self.next_round_ms = cx.now_ms() + RETRY_MS;
    }
}

/// The newest slot that the peer can be asked about.
fn newest_shared(cx: &Context<'_>) -> Slot {
    if cx.conn.dialect.falls_silent {
        cx.shared.open.min(Slot::at(cx.conn.clock(cx.now())))
    } else {
        cx.shared.open
    }
}

fn finish_first_sync(cx: &mut Context<'_>) {
    if !cx.shared.synced {
        cx.shared.synced = true;
        info!("Synced with the network");
        cx.shared.signal(Signal::Synced);
        cx.shared.news.push_back(News::Synced);
    }
}
