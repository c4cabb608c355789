//! Comparing tips with a peer and pulling what we lack. The first sync is the first such round.

use std::collections::{BTreeMap, VecDeque};

use log::info;
use rand::Rng;

use super::peer::Peer;
use super::transfer::{Job, Outcome};
use super::{Engine, Signal};
use crate::event_graph::proto::{GraphMessage, TipReq, Tips};
use crate::event_graph::{DagId, EventId, Slot};

const REPAIR_MS: std::ops::Range<u64> = 25_000..35_000;
/// Late enough for peers with slightly slow clocks to have rotated too.
const AFTER_ROTATION_MS: std::ops::Range<u64> = 3000..6000;

/// The wait before trying again with a peer that did not answer.
const RETRY_MS: u64 = 5000;
/// The wait between sending a peer something and asking whether it arrived.
const CONFIRM_MS: u64 = 2000;
/// While one peer is supplying a DAG the others wait, unless it stalls or they have waited this long.
const STALL_MS: u64 = 5000;
const PATIENCE_MS: u64 = 20_000;
const POLL_MS: u64 = 50;
/// How many requests for tips may be outstanding with a peer that answers every one.
const PIPELINE: usize = 32;
/// Asking again for hollow events may list the whole slot, so a larger one waits more rounds.
const RELISTED_A_ROUND: usize = 1000;

/// A peer's tips for one DAG.
pub(super) struct Comparison {
    pub dag: DagId,
    pub tips: Vec<EventId>,
    /// Set, to their count, if it is to be asked for the events of which we have only the header.
    /// That they are too large is only another peer's word.
    pub hollows: Option<usize>,
    pub asked_ms: u64,
}

/// Where a comparison of every DAG stands.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Survey {
    /// Asking for tips, newest first, because a legacy peer is silent about slots it has dropped.
    #[default]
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
    for_survey: bool,
}

#[derive(Default)]
pub(super) struct Repair {
    survey: Survey,
    /// What the survey has yet to ask about, oldest first.
    unsurveyed: Vec<DagId>,
    /// The survey asked last. It takes turns with `wanted`, so that neither starves on a slow link.
    surveyed_last: bool,
    wanted: VecDeque<DagId>,
    /// DAGs to ask about later, and when.
    planned: BTreeMap<DagId, u64>,
    asked: VecDeque<Request>,
    pulls: BTreeMap<DagId, Comparison>,
    /// When these pulls first had to wait for another peer.
    waiting_since: Option<u64>,
    /// How many of each DAG's hollow events it has been asked for.
    hollows_asked: BTreeMap<DagId, usize>,
    /// The rounds since it was last asked again for those of the open slot.
    rounds_since_hollows: usize,
    /// It was silent about this slot, so it has dropped it and all before.
    dropped: Option<DagId>,
    next_round_ms: u64,
    rounds: u32,
}

impl Repair {
    pub fn want(&mut self, dag: DagId) {
        if !self.wanted.contains(&dag) {
            self.wanted.push_back(dag);
        }
    }

    /// How many DAGs its survey has yet to finish.
    pub fn dags_left(&self) -> u32 {
        match self.survey {
            Survey::Pulling => self.pulls.len() as u32 + 1,
            Survey::Done => 0,
            Survey::Asking | Survey::Failed => u32::MAX,
        }
    }
}

impl Engine {
    pub(super) fn start_survey(&mut self, peer: &mut Peer) {
        let repair = &mut peer.repair;
        let slots = (0..self.sync_slots()).rev().map(|age| DagId::from(self.open.back(age)));
        repair.unsurveyed = slots.chain([DagId::Static]).collect();
        (repair.survey, repair.dropped) = (Survey::Asking, None);
        repair.next_round_ms = self.now.mono_ms + self.rng.gen_range(REPAIR_MS);
        repair.rounds = self.rng.gen_range(0..self.sync_slots());
    }

    pub(super) fn on_rotation(&mut self, peer: &mut Peer) {
        peer.push.rotate(self.open);
        peer.behind = false;
        let repair = &mut peer.repair;
        repair.next_round_ms = self.now.mono_ms + self.rng.gen_range(AFTER_ROTATION_MS);
        // It may have had only the headers itself.
        repair.hollows_asked.clear();
        peer.owed.retain(|_, slot| slot.next() >= self.open);
    }

    /// Asks for the peer's tips once it has had time to take in what was just sent.
    pub(super) fn compare_soon(&mut self, peer: &mut Peer, dag: impl Into<DagId>) {
        let (dag, at_ms) = (dag.into(), self.now.mono_ms + CONFIRM_MS);
        if self.is_repaired(dag) {
            peer.wake_at(at_ms);
            peer.repair.planned.entry(dag).or_insert(at_ms);
        }
    }

    /// Whether we keep this DAG complete. The last hour always is, as our receipts may be there.
    pub(super) fn is_repaired(&self, dag: DagId) -> bool {
        dag.slot().is_none_or(|slot| {
            (self.open.back((self.sync_slots() - 1).max(1))..=self.open).contains(&slot)
        })
    }

    /// The newest slot that both of us have opened.
    fn newest_shared(&self, peer: &Peer) -> Slot {
        if peer.profile.is_legacy() {
            self.open.min(Slot::at(peer.clock(self.now)))
        } else {
            self.open
        }
    }

    pub(super) fn drive_repair(&mut self, peer: &mut Peer) {
        if let Some(&request) = peer.repair.asked.front()
            && peer.due(request.sent_ms + peer.profile.reply_timeout_ms, self.now)
        {
            self.on_silence(peer, request);
        }
        if peer.repair.next_round_ms <= self.now.mono_ms {
            self.start_round(peer);
        }
        let repair = &mut peer.repair;
        let due: Vec<_> =
            repair.planned.extract_if(.., |_, at_ms| *at_ms <= self.now.mono_ms).collect();
        due.into_iter().for_each(|(dag, _)| repair.want(dag));
        let next_ms = repair.planned.values().copied().fold(repair.next_round_ms, u64::min);
        peer.wake_at(next_ms);
        self.ask_for_tips(peer);
        let Repair { survey, unsurveyed, asked, .. } = &peer.repair;
        if *survey == Survey::Asking
            && unsurveyed.is_empty()
            && !asked.iter().any(|request| request.for_survey)
        {
            peer.repair.survey = Survey::Pulling;
            self.drive_transfers(peer);
        }
        if peer.repair.survey == Survey::Pulling
            && peer.repair.pulls.is_empty()
            && peer.job.is_none()
        {
            peer.repair.survey = Survey::Done;
            self.finish_first_sync(peer);
        }
    }

    fn start_round(&mut self, peer: &mut Peer) {
        if peer.repair.survey == Survey::Failed {
            return self.start_survey(peer);
        }
        let newest = self.newest_shared(peer);
        let repair = &mut peer.repair;
        repair.next_round_ms = self.now.mono_ms + self.rng.gen_range(REPAIR_MS);
        repair.rounds = (repair.rounds + 1) % self.sync_slots();
        repair.rounds_since_hollows += 1;
        // A peer like us may have been given the content since. A legacy peer always had it.
        let events = self.graph.dag(self.open).map_or(0, |dag| dag.len());
        if !peer.profile.is_legacy() && repair.rounds_since_hollows * RELISTED_A_ROUND >= events {
            repair.rounds_since_hollows = 0;
            repair.hollows_asked.remove(&self.open.into());
        }
        repair.want(newest.into());
        repair.want(newest.back(1).into());
        repair.want(if repair.rounds == 0 {
            DagId::Static
        } else {
            self.open.back(repair.rounds).into()
        });
    }

    fn ask_for_tips(&mut self, peer: &mut Peer) {
        let (newest, sent_ms) = (self.newest_shared(peer), self.now.mono_ms);
        while peer.repair.asked.len() < if peer.profile.is_legacy() { 1 } else { PIPELINE } {
            let repair = &mut peer.repair;
            let for_survey = !repair.unsurveyed.is_empty()
                && (repair.wanted.is_empty() || !repair.surveyed_last);
            let Some(dag) =
                (if for_survey { repair.unsurveyed.pop() } else { repair.wanted.pop_front() })
            else {
                return;
            };
            repair.surveyed_last = for_survey;
            let shared = Some(dag) > repair.dropped && dag.slot().is_none_or(|slot| slot <= newest);
            if shared && self.is_repaired(dag) {
                repair.asked.push_back(Request { dag, sent_ms, for_survey });
                peer.wake_at(sent_ms + peer.profile.reply_timeout_ms);
                self.send(peer, GraphMessage::TipReq(TipReq { dag: dag.to_string() }));
            }
        }
    }

    fn on_silence(&mut self, peer: &mut Peer, request: Request) {
        peer.repair.asked.clear();
        // The slot that has just closed may have been the open one when we asked.
        let newest = self.newest_shared(peer).back((!request.for_survey).into());
        if peer.profile.is_legacy() && request.dag < newest.into() {
            peer.repair.dropped = peer.repair.dropped.max(Some(request.dag));
        } else {
            // It is syncing, and will say nothing and take nothing until it has finished.
            peer.repair.wanted.clear();
            peer.repair.unsurveyed.clear();
            peer.push.answers = false;
            self.fail_survey(peer);
        }
    }

    fn fail_survey(&mut self, peer: &mut Peer) {
        peer.repair.survey = Survey::Failed;
        peer.repair.next_round_ms = self.now.mono_ms + RETRY_MS;
    }

    fn finish_first_sync(&mut self, peer: &mut Peer) {
        if !std::mem::replace(&mut self.synced, true) {
            info!("Synced with the network");
            self.signal(Signal::Synced);
            // Whatever was put while we were syncing was refused.
            let (open, now_ms) = (self.open, self.now.mono_ms);
            for peer in self.peers.values_mut().map(|peer| &mut **peer).chain([peer]) {
                peer.repair.want(open.into());
                peer.wake_at(now_ms);
            }
        }
    }

    pub(super) fn on_tips(&mut self, peer: &mut Peer, tips: &Tips) {
        let Some(&Request { dag: dag_id, sent_ms: asked_ms, .. }) = peer.repair.asked.front()
        else {
            return;
        };
        let Some(dag) = self.graph.dag(dag_id) else {
            peer.repair.asked.pop_front();
            return;
        };
        let unknown: Vec<_> = tips.0.iter().filter(|(_, id)| !dag.contains(id)).collect();
        if unknown.iter().any(|(layer, id)| *layer == 0 || self.graph.locate(id).is_some()) {
            // The late answer to a request that timed out.
            return;
        }
        peer.repair.asked.pop_front();
        peer.round_trip_ms = self.now.mono_ms - asked_ms;
        peer.push.answers = true;
        if tips.0.is_empty() {
            return;
        }
        let asked = peer.repair.hollows_asked.get(&dag_id).copied().unwrap_or(0);
        let hollows = Some(dag.hollows).filter(|&hollows| hollows > asked);
        peer.repair.pulls.remove(&dag_id);
        let complete = (unknown.is_empty() && hollows.is_none()) || self.graph.is_full(dag_id);
        let comparison = Comparison { dag: dag_id, tips: tips.ids().collect(), hollows, asked_ms };
        if complete {
            return self.conclude_pull(peer, comparison, Outcome::Done);
        }
        comparison.tips.iter().for_each(|id| self.note_held(peer, dag_id, id));
        peer.repair.pulls.insert(dag_id, comparison);
    }

    /// The job for the next DAG in which the peer has something that we lack.
    pub(super) fn next_pull(&mut self, peer: &mut Peer) -> Option<Job> {
        let pulls = &peer.repair.pulls;
        // The static DAG says whose events to refuse, so it comes first.
        let Some((&dag, _)) = pulls.get_key_value(&DagId::Static).or(pulls.first_key_value())
        else {
            peer.repair.waiting_since = None;
            return None;
        };
        let now_ms = self.now.mono_ms;
        let supplies =
            |job: &Job| job.dag == dag && !job.is_for_put() && now_ms < job.asked_ms + STALL_MS;
        if peer.repair.survey == Survey::Asking {
            return None;
        }
        let taken = self.peers.values().filter_map(|other| other.job.as_ref()).any(supplies);
        let waits =
            taken && now_ms < *peer.repair.waiting_since.get_or_insert(now_ms) + PATIENCE_MS;
        if waits || !self.may_fetch(peer, dag, self.reveal_slot(peer)) {
            peer.wake_at(now_ms + POLL_MS + peer.round_trip_ms);
            return None;
        }
        let comparison = peer.repair.pulls.remove(&dag)?;
        Some(self.job_for_tips(peer, comparison))
    }

    pub(super) fn conclude_pull(
        &mut self,
        peer: &mut Peer,
        comparison: Comparison,
        outcome: Outcome,
    ) {
        let Comparison { dag, ref tips, asked_ms, hollows } = comparison;
        peer.repair
            .hollows_asked
            .extend(hollows.filter(|_| outcome == Outcome::Done).map(|count| (dag, count)));
        if outcome == Outcome::Postponed {
            peer.repair.pulls.entry(dag).or_insert(comparison);
            return;
        }
        tips.iter().for_each(|id| self.note_held(peer, dag, id));
        let complete =
            self.graph.dag(dag).is_some_and(|dag| tips.iter().all(|id| dag.contains(id)));
        if outcome != Outcome::Done
            && dag == self.open.into()
            && !self.synced
            && !self.graph.is_full(dag)
        {
            self.fail_survey(peer);
        }
        if complete && peer.profile.is_legacy() {
            if let Some(slot) = dag.slot() {
                self.signal(Signal::Compared { peer: peer.id, slot, asked_ms });
            }
            self.on_legacy_tips(peer, &comparison);
        }
    }
}
