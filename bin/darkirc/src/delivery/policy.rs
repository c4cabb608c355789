//! When to send an event again, and when to give it up for a new one.
//!
//! Pending events form a chain in one slot, and a peer that lacks the oldest lacks them all. So
//! there is one schedule, for the oldest, however many are pending.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use darkirc_core::event_graph::PeerId;
use darkirc_core::event_graph::proto::NackReason;

use super::Settings;

/// Bounds the wait however large `max_rounds` is.
const MAX_DOUBLINGS: u32 = 16;

/// What a peer said that was not evidence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Answer {
    Nack(NackReason),
    /// A legacy peer's tips do not include the event.
    Lacks,
}

/// Why an event is given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Trigger {
    SlotClosed,
    Refused,
}

/// One rebroadcast and its answers.
struct Round {
    started_ms: u64,
    ends_ms: u64,
    waiting: BTreeSet<PeerId>,
    answers: BTreeSet<Answer>,
    /// Its time had come. Only such rounds count, not those for a peer that connected.
    scheduled: bool,
}

#[derive(Default)]
pub(super) struct Schedule {
    due_ms: u64,
    /// A round is wanted before its time.
    prompted: bool,
    round: Option<Round>,
    rounds: u32,
    silent_rounds_since_closing: u32,
    /// The weightiest thing that a peer has said.
    pub last_answer: Option<Answer>,
}

impl Schedule {
    pub fn starting_at(due_ms: u64) -> Self {
        Self { due_ms, ..Self::default() }
    }

    pub fn is_in_round(&self) -> bool {
        self.round.is_some()
    }

    /// Asks for a round now, leaving the schedule as it is.
    pub fn prompt(&mut self) {
        self.prompted = true;
    }

    /// When a round next starts or ends.
    pub fn deadline(&self) -> u64 {
        match &self.round {
            Some(round) if !round.waiting.is_empty() => round.ends_ms,
            None if !self.prompted => self.due_ms,
            _ => 0,
        }
    }

    /// Starts a round, or adds to the one under way, with peers that were `asked` and the time
    /// each may take.
    pub fn asked(&mut self, asked: &[(PeerId, u64)], now_ms: u64) {
        self.prompted = false;
        let round = self.round.get_or_insert(Round {
            started_ms: now_ms,
            ends_ms: now_ms,
            waiting: BTreeSet::new(),
            answers: BTreeSet::new(),
            scheduled: now_ms >= self.due_ms,
        });
        for &(peer, timeout_ms) in asked {
            round.waiting.insert(peer);
            // Peers that keep connecting must not keep a round open for ever.
            round.ends_ms =
                round.ends_ms.max(now_ms.min(round.started_ms + timeout_ms) + timeout_ms);
        }
    }

    /// Takes a peer's answer to what was asked at `asked_ms`.
    pub fn answered(&mut self, peer: PeerId, answer: Answer, asked_ms: u64) {
        if self.last_answer != Some(Answer::Nack(NackReason::Invalid)) {
            self.last_answer = Some(answer);
        }
        if let Some(round) = self.round.as_mut().filter(|round| asked_ms >= round.started_ms)
            && round.waiting.remove(&peer)
        {
            round.answers.insert(answer);
        }
    }

    pub fn peer_left(&mut self, peer: PeerId) {
        self.round.iter_mut().for_each(|round| _ = round.waiting.remove(&peer));
    }

    /// Ends the round and plans the next. `slot` compares the event's slot with the open one, and
    /// `age_ms` is the time since the event was made.
    pub fn conclude(
        &mut self,
        settings: &Settings,
        slot: Ordering,
        age_ms: u64,
        now_ms: u64,
    ) -> Option<Trigger> {
        let Round { waiting, answers, scheduled, .. } = self.round.take()?;
        let heard = |reason| answers.contains(&Answer::Nack(reason));
        if scheduled {
            let silent = answers.is_empty() && !waiting.is_empty() && slot.is_ne();
            self.silent_rounds_since_closing += u32::from(silent);
            // A round that reached nobody is no reason to slow down.
            self.rounds += u32::from(!answers.is_empty() || !waiting.is_empty());
            let doublings =
                self.rounds.min(settings.max_rounds.saturating_sub(1)).min(MAX_DOUBLINGS);
            self.due_ms = now_ms + (settings.retry_ms() << doublings);
        }
        let lacked = match slot {
            Ordering::Equal => false,
            Ordering::Less => heard(NackReason::TooOld) || answers.contains(&Answer::Lacks),
            // Our clock was ahead, and has been set right.
            Ordering::Greater => !answers.is_empty(),
        };
        let trigger = if lacked || self.silent_rounds_since_closing >= settings.max_rounds.max(1) {
            Trigger::SlotClosed
        } else if heard(NackReason::Invalid) && !answers.contains(&Answer::Lacks) {
            Trigger::Refused
        } else {
            return None;
        };
        if age_ms < settings.retry_ms() {
            self.due_ms = self.due_ms.min(now_ms + settings.retry_ms() - age_ms);
            return None;
        }
        Some(trigger)
    }
}

#[cfg(test)]
mod tests {
    use Answer::{Lacks, Nack};
    use NackReason::{Busy, Invalid, NotSynced, TooOld};
    use Ordering::{Equal as Open, Less as Closed};

    use super::*;

    const OLD: u64 = 1_000_000;

    /// Runs the next round with a peer for each of `answers`, and one that is silent.
    fn round(
        schedule: &mut Schedule,
        slot: Ordering,
        age_ms: u64,
        answers: &[Answer],
    ) -> Option<Trigger> {
        let now_ms = schedule.deadline();
        let peers: Vec<_> = (0..=answers.len() as u64).map(|n| (PeerId(n), 0)).collect();
        schedule.asked(&peers, now_ms);
        (0..).zip(answers).for_each(|(n, &answer)| schedule.answered(PeerId(n), answer, now_ms));
        schedule.conclude(&Settings::default(), slot, age_ms, now_ms)
    }

    #[test]
    fn only_the_two_triggers_recreate() {
        let cases: [(_, &[_], _); 9] = [
            (Open, &[], None),
            (Open, &[Nack(NotSynced), Nack(Busy), Nack(TooOld), Lacks], None),
            (Open, &[Nack(Invalid), Nack(Busy)], Some(Trigger::Refused)),
            (Open, &[Nack(Invalid), Lacks], None),
            (Closed, &[], None),
            (Closed, &[Nack(NotSynced), Nack(Busy)], None),
            (Closed, &[Nack(Busy), Nack(TooOld)], Some(Trigger::SlotClosed)),
            (Closed, &[Lacks], Some(Trigger::SlotClosed)),
            (Ordering::Greater, &[Nack(Busy)], Some(Trigger::SlotClosed)),
        ];
        for (slot, answers, expected) in cases {
            assert_eq!(
                round(&mut Schedule::default(), slot, OLD, answers),
                expected,
                "{slot:?} {answers:?}"
            );
        }
    }

    #[test]
    fn the_wait_doubles_and_then_stays() {
        let mut schedule = Schedule::starting_at(30_000);
        let starts = [(); 7].map(|()| {
            let start = schedule.deadline() / 1000;
            assert_eq!(round(&mut schedule, Open, OLD, &[]), None);
            start
        });
        assert_eq!(starts, [30, 90, 210, 450, 930, 1410, 1890]);
    }

    #[test]
    fn silence_recreates_after_max_rounds_in_a_closed_slot() {
        let mut schedule = Schedule::default();
        let triggers = [(); 5].map(|()| round(&mut schedule, Closed, OLD, &[]));
        assert_eq!(triggers, [None, None, None, None, Some(Trigger::SlotClosed)]);
    }

    #[test]
    fn a_young_event_waits_out_retry_secs() {
        let mut schedule = Schedule::default();
        assert_eq!(round(&mut schedule, Closed, 10_000, &[Nack(TooOld)]), None);
        assert_eq!(schedule.deadline(), 20_000);
    }

    #[test]
    fn tips_from_before_the_round_are_no_answer() {
        let mut schedule = Schedule::default();
        schedule.asked(&[(PeerId(1), 15_000)], 1000);
        schedule.answered(PeerId(1), Lacks, 999);
        assert_eq!(schedule.deadline(), 16_000);
        schedule.answered(PeerId(1), Lacks, 1000);
        assert_eq!(schedule.deadline(), 0);
    }
}
