//! Waiting for rate-limit budget, the last tenth of which is kept for light conversations.

use std::sync::Arc;

use darkirc_core::event_graph::{Engine, Weight};
use darkirc_core::kvdb::StoreError;
use darkirc_core::rln::EPOCH_MS;

use super::ledger::Ledger;
use crate::delivery::reason::Reason;
use crate::delivery::record::{Stage, State};
use crate::delivery::{MsgId, Permit, RateLimiter, Refusal, Slots};

/// How often a parked message asks again, in case the clock or the identity has changed.
const RETRY_MS: u64 = 10_000;
/// One in this many of an epoch's slots is kept back.
const KEPT_SHARE: u32 = 10;
/// This long before the epoch ends they are for anyone, since they would be lost.
const RELEASE_MS: u64 = 30_000;

pub(super) struct Parking {
    limiter: Arc<dyn RateLimiter>,
    /// Why messages are parked, and when they ask again.
    parked: Option<(Reason, u64)>,
}

impl Parking {
    pub fn new(limiter: Arc<dyn RateLimiter>) -> Self {
        Self { limiter, parked: None }
    }

    /// Why a message of this `weight` is parked, if it is.
    pub fn reason(&self, weight: Weight) -> Option<&Reason> {
        self.parked.as_ref().map(|(reason, _)| reason).filter(|it| !is_exempt(weight, it))
    }

    /// Until when a message of this `weight` need not ask.
    pub fn parked_until(&self, weight: Weight, now_ms: u64) -> Option<u64> {
        let (reason, retry_ms) = self.parked.as_ref()?;
        (*retry_ms > now_ms && !is_exempt(weight, reason)).then_some(*retry_ms)
    }

    pub fn ask_again(&mut self) {
        if let Some((_, retry_ms)) = &mut self.parked {
            *retry_ms = 0;
        }
    }

    /// Takes a slot for a message, or else parks it.
    pub fn reserve(
        &mut self,
        ledger: &mut Ledger,
        engine: &Engine,
        weight: Weight,
    ) -> Option<Permit> {
        let now = engine.now();
        let reason = match self.kept_until(now.wall_ms).filter(|_| weight != Weight::Light) {
            Some(until_ms) => Reason::BudgetKept { until_ms },
            None => match self.limiter.reserve(now.wall_ms) {
                Ok(permit) => {
                    self.parked.take_if(|(reason, _)| !is_exempt(weight, reason));
                    return Some(permit);
                }
                Err(refusal) => Reason::Parked(refusal),
            },
        };
        if self.reason(weight) != Some(&reason) {
            let queued = ledger.lanes.values().flat_map(|lane| lane.queued.values());
            let is_told = |&&id: &&MsgId| ledger.unsent(id).is_some_and(|it| !it.is_quiet());
            let told: Vec<_> = queued.filter(is_told).copied().collect();
            ledger.notifier.repeat(told.iter());
        }
        let wait_ms = until_ms(&reason).map_or(RETRY_MS, |at| at.saturating_sub(now.wall_ms));
        self.parked = Some((reason, now.mono_ms + wait_ms.clamp(1, RETRY_MS)));
        None
    }

    /// About how long the last of so many `messages` will wait for a slot, if that can be told.
    pub fn wait_ms(&self, messages: u64, weight: Weight, wall_ms: u64) -> Option<u64> {
        let Slots { left, limit } = self.limiter.slots(wall_ms)?;
        let epochs = messages.saturating_sub(left.into()).div_ceil(limit.max(1).into());
        let parked_ms = self.reason(weight).and_then(until_ms).unwrap_or(wall_ms);
        let last_epoch_ms = (wall_ms / EPOCH_MS + epochs) * EPOCH_MS;
        Some(parked_ms.max(last_epoch_ms).saturating_sub(wall_ms))
    }

    /// Until when, by the wall clock, the slots that are left are kept for light conversations.
    fn kept_until(&self, wall_ms: u64) -> Option<u64> {
        let Slots { left, limit } = self.limiter.slots(wall_ms)?;
        let release_ms = (wall_ms + 1).next_multiple_of(EPOCH_MS) - RELEASE_MS;
        ((1..=limit / KEPT_SHARE).contains(&left) && wall_ms < release_ms).then_some(release_ms)
    }
}

fn is_exempt(weight: Weight, reason: &Reason) -> bool {
    weight == Weight::Light && matches!(reason, Reason::BudgetKept { .. })
}

fn until_ms(reason: &Reason) -> Option<u64> {
    match *reason {
        Reason::BudgetKept { until_ms } | Reason::Parked(Refusal::BudgetExhausted { until_ms }) => {
            Some(until_ms)
        }
        _ => None,
    }
}

/// Everything queued waits for the same budget.
pub(super) fn mark_parked(ledger: &mut Ledger, engine: &mut Engine) -> Result<(), StoreError> {
    let unmarked = |msgid: &MsgId| ledger.unsent(*msgid).filter(|it| it.state() == State::Queued);
    let mut records = Vec::new();
    for lane in ledger.lanes.values() {
        // New ones come at the back, and recreations at the front.
        let front: Vec<_> = lane.queued.values().map_while(unmarked).collect();
        let back = lane.queued.values().skip(front.len()).rev().map_while(unmarked);
        for record in front.into_iter().chain(back) {
            records.extend(
                record.words().map(|it| record.at(Stage::Parked(it.clone()), record.updated_ms)),
            );
        }
    }
    if records.is_empty() { Ok(()) } else { ledger.commit(engine, records).map(drop) }
}
