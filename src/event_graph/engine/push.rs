//! Bringing a legacy peer what it lacks in the open slot, since it never asks.
//!
//! It strikes for a put that is over a minute from its clock, and it judges a put only after
//! fetching the parents of those before. So an event goes to it directly only while it is fresh
//! and its parents are there. Anything else goes below a fresh descendant, a step at a time.

use rand::Rng;

use super::candidate::Candidate;
use super::connection::SETTLE_MS;
use super::context::{Context, News};
use super::goal::Comparison;
use super::link_share::{PutPace, is_scarce};
use super::push_static::StaticPush;
use super::rate::{LEGACY_BURST, LEGACY_PACE, MINUTE_MS};
use crate::event_graph::dag::{Ancestry, Index, Node, View};
use crate::event_graph::journal::Origin;
use crate::event_graph::{DagId, EventId, MAX_PARENTS, Slot};
use crate::net::Meter;

/// How many layers the peer is made to fetch in one step.
pub(super) const STEP_LAYERS: u32 = 10;
/// The longest random wait before a carrier, so that the peer's neighbours do not all make one.
const CARRIER_DELAY_MS: u64 = 2000;
/// A limit for all peers together, so that none can make us flood the network.
const CARRIERS_A_MINUTE: u32 = 30;
/// Gathers the events of a burst into one push.
const GATHER_MS: u64 = 250;
const MAX_BACKOFF_MS: u64 = 120_000;

/// What one legacy peer has been sent. Every [`Index`] here is one of the open slot.
#[derive(Default)]
pub(super) struct Push {
    /// What the peer will hold once it has read what we sent, besides what it has shown.
    assumed: Ancestry,
    /// Direct puts that its tips have yet to show, and when each was sent.
    in_flight: Vec<(u64, Index)>,
    /// The put whose ancestors it is fetching, and when we stop waiting for that.
    step: Option<(Index, u64)>,
    at_ms: Option<u64>,
    pub paused_until: u64,
    waited_for_carrier: bool,
    /// Comparisons in a row that showed our puts to have had no effect.
    stalls: u32,
    pace: Meter,
    /// Holds back puts while the budget is scarce.
    scarce_pace: PutPace,
    static_push: StaticPush,
}

/// How the peer can next be brought forward.
enum Plan {
    /// By putting each of these.
    Direct(Vec<Index>),
    /// By putting this one, whose ancestors it must fetch.
    Step(Index),
    /// By a carrier on these.
    Carry(Vec<(u64, EventId)>),
}

impl Push {
    pub fn is_stepping(&self) -> bool {
        self.step.is_some()
    }

    pub fn start_over(&mut self, cx: &mut Context<'_>) {
        let step_until = self.step.map_or(0, |(_, until)| until);
        cx.conn.fetching_until = cx.conn.fetching_until.max(step_until);
        *self = Self { static_push: std::mem::take(&mut self.static_push), ..Self::default() };
    }

    /// Sends an event, and asks for the tips that tell whether it arrived.
    pub fn relay(&mut self, cx: &mut Context<'_>, event: &Candidate) {
        let must_wait = is_scarce(cx) && self.scarce_pace.ready_ms(cx) > cx.now_ms();
        if must_wait || cx.has_put_enough() || !self.put_directly(cx, event) {
            self.start_soon(cx);
            cx.compare_soon(cx.shared.open);
        }
    }

    pub fn start_soon(&mut self, cx: &mut Context<'_>) {
        let at_ms = *self.at_ms.get_or_insert(cx.now_ms() + GATHER_MS);
        cx.conn.wake_at(at_ms);
    }

    pub fn note_sent(&mut self, cx: &mut Context<'_>, id: &EventId) {
        let open = cx.shared.open;
        if let Some((dag, index)) =
            cx.shared.graph.dag(open).zip(cx.shared.graph.index_of(open, id))
            && cx.conn.answers
        {
            self.assumed.add(dag, index);
            self.in_flight.push((cx.now_ms(), index));
        }
        cx.compare_soon(open);
    }

    pub fn on_fetch(&mut self, cx: &mut Context<'_>) {
        cx.conn.expect_fetch(cx.now());
        if let Some((_, until)) = &mut self.step {
            *until = cx.now_ms() + cx.conn.profile.reply_timeout_ms;
        }
    }

    /// Replaces what we assumed with what its tips, all of which we hold, have shown.
    pub fn on_tips(&mut self, cx: &mut Context<'_>, comparison: &Comparison) {
        if comparison.dag == DagId::Static {
            self.static_push.on_tips(cx, comparison);
            return;
        }
        let open = cx.shared.open;
        let Some(dag) = cx.shared.graph.dag(open).filter(|dag| dag.id == comparison.dag) else {
            return;
        };
        let mut held = dag.ancestry(comparison.tips.iter().copied());
        if let Some(listed) = cx.conn.shown.get(&open).filter(|_| comparison.is_cut) {
            held.add_all(listed);
        }
        let now_ms = cx.now_ms();
        self.in_flight.retain(|&(_, index)| !held.contains(index));
        let is_overdue = |&(sent_ms, _): &(u64, Index)| sent_ms + SETTLE_MS <= comparison.asked_ms;
        let mut stalled = self.in_flight.iter().any(is_overdue);
        self.in_flight.retain(|put| !is_overdue(put));
        if self.step.take_if(|(index, _)| held.contains(*index)).is_some() {
            cx.conn.fetching_until = 0;
        }
        stalled |= self.step.take_if(|(_, until)| *until <= now_ms).is_some();
        for &(_, index) in &self.in_flight {
            held.add(dag, index);
        }
        if stalled {
            self.stalls += 1;
            self.at_ms = Some(now_ms + MAX_BACKOFF_MS.min(SETTLE_MS << self.stalls.min(7)));
        } else if dag.iter().all(|(index, _, node)| held.contains(index) || node.carrier) {
            self.stalls = 0;
        }
        self.assumed = held;
        self.at_ms.get_or_insert(now_ms);
        if self.step.is_some() || !self.in_flight.is_empty() {
            cx.compare_soon(cx.shared.open);
        }
    }

    pub fn poll(&mut self, cx: &mut Context<'_>) {
        let Some(at_ms) = self.at_ms else { return };
        let now = cx.now();
        let budget_ms = if is_scarce(cx) { self.scarce_pace.ready_ms(cx) } else { 0 };
        let pace_ms = self.pace.ready_ms(LEGACY_PACE);
        let waits = [budget_ms, pace_ms, cx.conn.fetching_until, self.paused_until];
        if !cx.due(waits.into_iter().fold(at_ms, u64::max)) {
            return;
        }
        // If it cannot be done now, the next comparison brings us back.
        self.at_ms = None;
        if !(cx.shared.synced && cx.conn.answers && self.takes_puts(cx)) {
            return;
        }
        let has_waited = std::mem::take(&mut self.waited_for_carrier);
        let most_puts = if is_scarce(cx) { 1 } else { LEGACY_BURST };
        match self.plan(cx, most_puts) {
            Plan::Direct(indexes) => {
                for index in indexes {
                    if let Some(event) = cx.load(cx.shared.open.into(), index)
                        && self.put_directly(cx, &event)
                    {
                        self.pace.add(LEGACY_PACE, now.mono_ms);
                    }
                }
            }
            Plan::Step(index) => self.start_step(cx, index),
            Plan::Carry(parents) => self.carry(cx, &parents, has_waited),
        }
    }

    fn takes_puts(&self, cx: &Context<'_>) -> bool {
        let is_idle = self.step.is_none() && cx.conn.fetching_until <= cx.now_ms();
        is_idle && Slot::at(cx.conn.clock(cx.now())) == cx.shared.open
    }

    fn will_hold(&self, cx: &Context<'_>, index: Index) -> bool {
        self.assumed.contains(index) || cx.conn.has_shown(cx.shared.open, index)
    }

    fn put_directly(&mut self, cx: &mut Context<'_>, event: &Candidate) -> bool {
        let open = cx.shared.open;
        let found = cx.shared.graph.dag(open).and_then(|dag| dag.find(&event.id));
        let Some((_, node)) = found else { return false };
        let is_safe = self.takes_puts(cx)
            && View::Servable.shows(node)
            && cx.conn.accepts_stamp(node.timestamp, cx.now())
            && node.parents().all(|parent| self.will_hold(cx, parent));
        let is_sent = is_safe && cx.put(open.into(), event);
        if is_sent {
            self.scarce_pace.note_put(cx.now_ms());
            self.note_sent(cx, &event.id);
        }
        is_sent
    }

    /// A plan that makes no more than `most_puts` puts.
    fn plan(&self, cx: &Context<'_>, most_puts: usize) -> Plan {
        let Some(dag) = cx.shared.graph.dag(cx.shared.open) else {
            return Plan::Direct(Vec::new());
        };
        // Not collected: the peer can claim to lack a whole slot, as often as it likes.
        let lacking = || {
            let servable = dag.iter().filter(|(.., node)| View::Servable.shows(node));
            servable.filter(|&(index, ..)| !self.will_hold(cx, index))
        };
        // A carrier says nothing, so the peer needs one only as the ancestor of a real event.
        let needed =
            dag.ancestry(lacking().filter(|(.., node)| !node.carrier).map(|(_, id, _)| id));
        let is_needed = |index| needed.contains(index) && !self.will_hold(cx, index);
        // A large event may be over the budget, so the peer is made to fetch it like an old one.
        let can_be_put =
            |node: &Node| !node.is_large() && cx.conn.accepts_stamp(node.timestamp, cx.now());
        let wanted = lacking().filter(|&(index, ..)| is_needed(index));
        let mut wanted: Vec<_> = wanted.take(most_puts + 1).collect();
        if wanted.len() <= most_puts && wanted.iter().all(|(.., node)| can_be_put(node)) {
            wanted.sort_by_key(|&(_, id, node)| (node.layer, id));
            return Plan::Direct(wanted.iter().map(|&(index, ..)| index).collect());
        }
        // By index: how many layers the peer lacks, up to each event.
        let mut depths = vec![0u8; dag.len() + 1];
        for (index, _, node) in lacking() {
            let below = node.parents().map(|parent| depths[parent as usize]).max();
            depths[index as usize] = below.unwrap_or(0).saturating_add(1);
        }
        let depth = |index: Index| u32::from(depths[index as usize]);
        let descendants = lacking().filter(|&(index, _, node)| {
            let helps = is_needed(index) || node.parents().any(is_needed);
            helps && depth(index) <= STEP_LAYERS + 1 && can_be_put(node)
        });
        let deepest = descendants.max_by_key(|&(index, id, node)| (depth(index), node.layer, id));
        if let Some((index, ..)) = deepest {
            return Plan::Step(index);
        }
        let is_in_step = |index, _: &Node| is_needed(index) && depth(index) <= STEP_LAYERS;
        Plan::Carry(dag.tips_of(is_in_step, MAX_PARENTS))
    }

    fn carry(&mut self, cx: &mut Context<'_>, parents: &[(u64, EventId)], has_waited: bool) {
        let now_ms = cx.now_ms();
        if cx.shared.admission.is_some() {
            // A carrier would spend the user's rate-limit budget.
        } else if let Some(at_ms) = cx.shared.carriers.full_until(CARRIERS_A_MINUTE, now_ms) {
            self.start_at(cx, at_ms);
        } else if !has_waited {
            self.waited_for_carrier = true;
            let at_ms = now_ms + cx.shared.rng.gen_range(1..=CARRIER_DELAY_MS);
            self.start_at(cx, at_ms);
        } else {
            let carrier = cx.make_carrier(parents);
            let open = cx.shared.open;
            let graph = &mut cx.shared.graph;
            let origin = Origin::Local { label: Vec::new() };
            if graph.index_of(open, &carrier.id).is_none()
                && let Ok(index) = graph.insert(open.into(), carrier.id, &carrier.put, &origin)
            {
                cx.shared.carriers.add(now_ms, MINUTE_MS);
                self.start_step(cx, index);
                cx.shared.news.push_back(News::New(open, carrier));
            }
        }
    }

    fn start_at(&mut self, cx: &mut Context<'_>, at_ms: u64) {
        self.at_ms = Some(at_ms);
        cx.conn.wake_at(at_ms);
    }

    /// Puts a fresh event whose ancestors it must fetch, and sends no more until that is done.
    fn start_step(&mut self, cx: &mut Context<'_>, index: Index) {
        let open = cx.shared.open;
        if let Some(event) = cx.load(open.into(), index)
            && cx.put(open.into(), &event)
        {
            self.step = Some((index, cx.now_ms() + cx.conn.profile.reply_timeout_ms));
            self.scarce_pace.note_put(cx.now_ms());
            cx.compare_soon(open);
            if is_scarce(cx) {
                // Chat waits behind these steps, so we look as soon as one can have ended.
                let step_ms = u64::from(STEP_LAYERS + 1) * cx.conn.round_trip_ms + GATHER_MS;
                cx.conn.want_tips(open.into(), cx.now_ms() + step_ms);
            }
        }
    }
}
