//! Bringing a legacy peer what it lacks in the open slot, since it never asks.
//!
//! It strikes for a put that is over a minute from its clock, and it judges a put only after
//! fetching the parents of those before. So an event goes to it directly only while it is fresh
//! and its parents are there. Anything else goes below a fresh descendant, a step at a time.

use std::collections::HashMap;
use std::sync::Arc;

use rand::Rng;

use super::Engine;
use super::peer::Peer;
use super::rate::{MINUTE_MS, Pace};
use super::repair::Comparison;
use super::transfer::Candidate;
use crate::event_graph::dag::{Ancestry, Dag, Index, Node};
use crate::event_graph::journal::Origin;
use crate::event_graph::proto::{Blob, EventPut};
use crate::event_graph::{CARRIER_CONTENT, DagId, Event, MAX_PARENTS, Slot};

/// How far from the peer's clock a put may be stamped, its journey included.
const FRESH_MS: u64 = 45_000;
/// How many layers the peer is made to fetch in one step.
const STEP_LAYERS: u32 = 10;
/// So that the peer's other neighbours do not all make a carrier too.
const CARRIER_DELAY_MS: u64 = 2000;
/// For all peers together, so that none can make us flood the network.
const CARRIERS_A_MINUTE: u32 = 30;
/// A put sent this long before we asked for tips should show in them.
const SETTLE_MS: u64 = 1000;
/// Gathers the events of a burst into one push.
const GATHER_MS: u64 = 250;
const MAX_BACKOFF_MS: u64 = 120_000;
const STATIC_PUTS_AT_ONCE: usize = 20;

pub(super) struct Push {
    /// The slot that the indexes here belong to.
    pub slot: Slot,
    /// What it holds, or will once it has read what we sent.
    pub assumed: Ancestry,
    /// It answers requests, so it is synced and takes puts.
    pub answers: bool,
    /// Direct puts that its tips have yet to confirm, and when each was sent.
    unconfirmed: Vec<(u64, Index)>,
    /// The put whose ancestors it is fetching, and when we stop waiting for that.
    step: Option<(Index, u64)>,
    /// It may be fetching from us until then.
    fetching_until: u64,
    at_ms: Option<u64>,
    waited_for_carrier: bool,
    /// Comparisons in a row that showed our puts to have had no effect.
    stalls: u32,
    pace: Pace,
}

impl Push {
    pub fn new(slot: Slot) -> Self {
        Self {
            slot,
            assumed: Ancestry::default(),
            answers: false,
            unconfirmed: Vec::new(),
            step: None,
            fetching_until: 0,
            at_ms: None,
            waited_for_carrier: false,
            stalls: 0,
            pace: Pace::default(),
        }
    }

    pub fn rotate(&mut self, open: Slot) {
        let step_until = self.step.map_or(0, |(_, until)| until);
        let (answers, fetching_until) = (self.answers, self.fetching_until.max(step_until));
        *self = Self { answers, fetching_until, ..Self::new(open) };
    }
}

impl Engine {
    /// Sends an event, and asks for the tips that tell whether it arrived.
    pub(super) fn relay_to_legacy(&mut self, peer: &mut Peer, event: &Candidate) {
        if !self.put_directly(peer, event) {
            self.push_soon(peer);
            self.compare_soon(peer, self.open);
        }
    }

    pub(super) fn push_soon(&mut self, peer: &mut Peer) {
        let at_ms = *peer.push.at_ms.get_or_insert(self.now.mono_ms + GATHER_MS);
        peer.wake_at(at_ms);
    }

    fn takes_puts(&self, peer: &Peer) -> bool {
        let idle = peer.push.step.is_none() && peer.push.fetching_until <= self.now.mono_ms;
        idle && Slot::at(peer.clock(self.now)) == self.open
    }

    fn is_fresh(&self, peer: &Peer, node: &Node) -> bool {
        let distance = peer.clock(self.now).abs_diff(node.timestamp);
        distance.saturating_add(peer.round_trip_ms) <= FRESH_MS
    }

    fn put_directly(&mut self, peer: &mut Peer, event: &Candidate) -> bool {
        let found = self.graph.dag(self.open).and_then(|dag| dag.find(&event.id));
        let Some((index, node)) = found else { return false };
        let safe = self.takes_puts(peer)
            && self.view(peer, self.open.into()).shows(node)
            && self.is_fresh(peer, node)
            && node.parents().all(|parent| peer.push.assumed.contains(parent));
        if !(safe && self.put(peer, &event.put)) {
            return false;
        }
        if let Some(dag) = self.graph.dag(self.open).filter(|_| peer.push.answers) {
            peer.push.assumed.add(dag, index);
            peer.push.unconfirmed.push((self.now.mono_ms, index));
        }
        self.compare_soon(peer, self.open);
        true
    }

    pub(super) fn on_legacy_fetch(&mut self, peer: &mut Peer) {
        let now_ms = self.now.mono_ms;
        peer.push.fetching_until = now_ms + 2 * (SETTLE_MS + peer.round_trip_ms);
        if let Some((_, until)) = &mut peer.push.step {
            *until = now_ms + peer.profile.reply_timeout_ms;
        }
    }

    /// Replaces what we assumed with what its tips, all of which we hold, have shown.
    pub(super) fn on_legacy_tips(&mut self, peer: &mut Peer, comparison: &Comparison) {
        let Some(dag) = self.graph.dag(comparison.dag) else { return };
        let mut held = dag.ancestry(comparison.tips.iter().copied());
        if dag.id == DagId::Static {
            return self.push_static(peer, &held);
        } else if dag.id != self.open.into() {
            return;
        }
        let (push, now_ms) = (&mut peer.push, self.now.mono_ms);
        push.unconfirmed.retain(|&(_, index)| !held.contains(index));
        let overdue = |(sent_ms, _): &mut (u64, _)| *sent_ms + SETTLE_MS <= comparison.asked_ms;
        let mut stalled = push.unconfirmed.extract_if(.., overdue).count() > 0;
        if push.step.take_if(|(index, _)| held.contains(*index)).is_some() {
            push.fetching_until = 0;
        }
        stalled |= push.step.take_if(|(_, until)| *until <= now_ms).is_some();
        push.unconfirmed.iter().for_each(|&(_, index)| held.add(dag, index));
        if stalled {
            push.stalls += 1;
            push.at_ms = Some(now_ms + MAX_BACKOFF_MS.min(SETTLE_MS << push.stalls.min(7)));
        } else if dag
            .iter()
            .all(|(index, _, node)| held.contains(index) || node.carrier || node.withdrawn)
        {
            push.stalls = 0;
        }
        push.assumed = held;
        push.at_ms.get_or_insert(now_ms);
        if push.step.is_some() || !push.unconfirmed.is_empty() {
            self.compare_soon(peer, self.open);
        }
    }

    /// It fetches no parents in the static DAG, so those go first.
    fn push_static(&mut self, peer: &mut Peer, held: &Ancestry) {
        let Some(dag) = self.graph.dag(DagId::Static).filter(|_| self.synced) else { return };
        let lacking = dag.beyond(held, self.view(peer, dag.id), STATIC_PUTS_AT_ONCE);
        let lacking = lacking.iter().map_while(|(_, id, _)| self.graph.load(dag, id));
        for put in lacking.collect::<Vec<_>>() {
            if !self.put_static(peer, put) {
                break;
            }
            self.compare_soon(peer, DagId::Static);
        }
    }

    pub(super) fn drive_push(&mut self, peer: &mut Peer) {
        let Some(at_ms) = peer.push.at_ms else { return };
        let budget_ms = peer.out_of_budget(self.now).unwrap_or(0);
        let pace_ms = peer.push.pace.wait_until(self.now.mono_ms).unwrap_or(0);
        if peer.due(at_ms.max(budget_ms).max(pace_ms).max(peer.push.fetching_until), self.now) {
            // If it cannot be done now, the next comparison brings us back.
            peer.push.at_ms = None;
            if self.synced && peer.push.answers && self.takes_puts(peer) {
                self.push(peer);
            }
        }
    }

    fn push(&mut self, peer: &mut Peer) {
        let Some(dag) = self.graph.dag(self.open) else { return };
        let (view, assumed) = (self.view(peer, dag.id), &peer.push.assumed);
        let lacking = dag.beyond(assumed, view, usize::MAX);
        // Carriers are not worth carrying for their own sake.
        let needed =
            dag.ancestry(lacking.iter().filter(|(.., node)| !node.carrier).map(|&(_, id, _)| id));
        let is_needed = |index| needed.contains(index) && !assumed.contains(index);
        let mut depths = HashMap::new();
        for (index, _, node) in &lacking {
            let below = node.parents().filter_map(|parent| depths.get(&parent).copied()).max();
            depths.insert(*index, below.unwrap_or(0u32) + 1);
        }
        let depth = |index| depths.get(&index).copied().unwrap_or(0);
        let wanted: Vec<_> = lacking.iter().filter(|(index, ..)| is_needed(*index)).collect();
        let waited = std::mem::take(&mut peer.push.waited_for_carrier);
        // A large event may be over the budget, so the peer is made to fetch it like an old one.
        let can_be_put = |peer: &Peer, node: &Node| !node.is_large() && self.is_fresh(peer, node);
        if wanted.len() <= Pace::BURST && wanted.iter().all(|(.., node)| can_be_put(peer, node)) {
            for event in wanted
                .iter()
                .filter_map(|&&(index, ..)| self.candidate(dag, index))
                .collect::<Vec<_>>()
            {
                if self.put_directly(peer, &event) {
                    peer.push.pace.add(self.now.mono_ms);
                }
            }
            return;
        }
        let descendants = lacking.iter().filter(|&&(index, _, node)| {
            let helps = is_needed(index) || node.parents().any(is_needed);
            helps && depth(index) <= STEP_LAYERS + 1 && can_be_put(peer, node)
        });
        if let Some(&(index, ..)) = descendants.max_by_key(|&&(index, ..)| depth(index)) {
            return self.step(peer, index);
        }
        let parents =
            dag.tips_of(|index, _| is_needed(index) && depth(index) <= STEP_LAYERS, MAX_PARENTS);
        if self.admission.is_some() {
            // A carrier would spend the user's rate-limit budget.
        } else if let Some(at_ms) = self.carriers.full_until(CARRIERS_A_MINUTE, self.now.mono_ms) {
            self.push_at(peer, at_ms);
        } else if waited {
            // Its own clock is the one by which it judges the carrier.
            let skewed = peer.profile.clock_offset_ms.unsigned_abs() > FRESH_MS / 3;
            let timestamp = if skewed { peer.clock(self.now) } else { self.now.wall_ms };
            self.carry(peer, Event::new(timestamp, &parents, CARRIER_CONTENT.to_vec()));
        } else {
            peer.push.waited_for_carrier = true;
            let delay_ms = self.rng.gen_range(1..=CARRIER_DELAY_MS);
            self.push_at(peer, self.now.mono_ms + delay_ms);
        }
    }

    fn push_at(&self, peer: &mut Peer, at_ms: u64) {
        peer.push.at_ms = Some(at_ms);
        peer.wake_at(at_ms);
    }

    fn carry(&mut self, peer: &mut Peer, event: Event) {
        let carrier =
            Candidate { id: event.id(), put: Arc::new(EventPut { event, blob: Blob::default() }) };
        if self.graph.dag(self.open).is_some_and(|dag| dag.contains(&carrier.id)) {
            return;
        }
        let origin = Origin::Local { label: Vec::new() };
        if let Ok(index) = self.graph.insert(self.open.into(), carrier.id, &carrier.put, &origin) {
            self.carriers.add(self.now.mono_ms, MINUTE_MS);
            self.step(peer, index);
            self.relay(self.open, &carrier);
        }
    }

    /// Puts a fresh event whose ancestors it must fetch, and sends no more until that is done.
    fn step(&mut self, peer: &mut Peer, index: Index) {
        let event = self.graph.dag(self.open).and_then(|dag| self.candidate(dag, index));
        if event.is_some_and(|event| self.put(peer, &event.put)) {
            peer.push.step = Some((index, self.now.mono_ms + peer.profile.reply_timeout_ms));
            self.compare_soon(peer, self.open);
        }
    }

    fn candidate(&self, dag: &Dag, index: Index) -> Option<Candidate> {
        let (id, _) = dag.at(index)?;
        Some(Candidate { id, put: Arc::new(self.graph.load(dag, &id)?) })
    }
}
