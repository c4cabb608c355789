//! The time as the history sees it. The wall clock may be wrong for a spell, so nothing is deleted,
//! and no message begins to age for good, until peers have proven it.

use bincode::{Decode, Encode};
use darkirc_core::clock::Now;
use darkirc_core::event_graph::{SLOT_MS, Status};

use super::settings::Retention;

/// Clocks that differ by no more than this agree.
pub(super) const SLACK_MS: u64 = 60_000;
/// For so long peers must agree with the clock before anything is deleted by it. Just after a jump
/// or a start, a single peer can be the median.
const PROOF_MS: u64 = 10 * 60_000;
const DAY_MS: u64 = 24 * SLOT_MS;

/// Hours since 1970.
pub(super) type Hour = u64;

pub(super) fn hour_of(ms: u64) -> Hour {
    ms / SLOT_MS
}

/// What the store keeps of the time.
#[derive(Clone, Copy, Debug, Encode, Decode)]
pub(super) struct Known {
    /// The wall clock when peers last agreed with it, plus the time that the node has run since.
    /// One peer can move it, so it only orders messages, and decides nothing that loses one.
    trusted_ms: u64,
    /// The same, for when they last did so for [`PROOF_MS`] on end.
    proven_ms: u64,
    /// When that was, if ever.
    pub proof_ms: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Time {
    pub now: Now,
    pub known: Known,
    /// The monotonic time since which peers have agreed with the wall clock.
    agreed_since_ms: Option<u64>,
    /// They have done so for long enough, and still do.
    pub is_proven: bool,
    /// The start of the oldest hour whose events the node keeps, unless it keeps all.
    network_floor_ms: Option<u64>,
}

impl Time {
    /// A new datastore has only the wall clock to go by.
    pub fn new(now: Now, known: Option<Known>) -> Self {
        let known =
            known.unwrap_or(Known { trusted_ms: now.wall_ms, proven_ms: now.wall_ms, proof_ms: 0 });
        Self { now, known, agreed_since_ms: None, is_proven: false, network_floor_ms: None }
    }

    pub fn advance(&mut self, now: Now) {
        let (elapsed_ms, known) = (now.mono_ms.saturating_sub(self.now.mono_ms), &mut self.known);
        self.now = now;
        known.trusted_ms = known.trusted_ms.saturating_add(elapsed_ms);
        known.proven_ms = known.proven_ms.saturating_add(elapsed_ms);
        if known.trusted_ms.abs_diff(now.wall_ms) > SLACK_MS {
            (self.agreed_since_ms, self.is_proven) = (None, false);
        }
    }

    /// Takes the network's status as it was at `now`. One from before a jump would vouch for it.
    pub fn learn(&mut self, now: Now, network: &Status) {
        self.advance(now);
        self.network_floor_ms = network.history_floor.map(|slot| slot.start_ms());
        if network.peers == 0 || network.clock_skew_ms.unsigned_abs() > SLACK_MS {
            (self.agreed_since_ms, self.is_proven) = (None, false);
            return;
        }
        self.known.trusted_ms = now.wall_ms;
        let since_ms = *self.agreed_since_ms.get_or_insert(now.mono_ms);
        self.is_proven = now.mono_ms.saturating_sub(since_ms) >= PROOF_MS;
        if self.is_proven {
            (self.known.proven_ms, self.known.proof_ms) = (now.wall_ms, now.wall_ms);
        }
    }

    /// Whether the wall clock shows a time that is known to be past.
    pub fn is_behind(&self) -> bool {
        self.now.wall_ms.saturating_add(SLACK_MS) < self.known.trusted_ms
    }

    /// It is no later than this.
    pub fn latest_ms(&self) -> u64 {
        if self.is_behind() { self.known.trusted_ms } else { self.now.wall_ms }
    }

    /// Messages from before this hour are not shown. That goes by the wall clock, and can be undone.
    pub fn shown_from(&self, retention: Retention) -> Hour {
        hour_of(self.floor_ms(retention))
    }

    /// Messages from before this hour may be deleted.
    pub fn kept_from(&self, retention: Retention) -> Hour {
        let latest_ms = self.known.proven_ms.saturating_add(SLACK_MS);
        let doubt_ms = self.now.wall_ms.saturating_sub(latest_ms);
        hour_of(self.floor_ms(retention).saturating_sub(doubt_ms))
    }

    /// When a message that is read now begins to age, until the clock is proven.
    pub fn reading_ms(&self) -> u64 {
        self.now.wall_ms.max(self.known.proven_ms)
    }

    fn floor_ms(&self, retention: Retention) -> u64 {
        match retention {
            Retention::Days(days) => {
                self.now.wall_ms.saturating_sub(DAY_MS.saturating_mul(days.into()))
            }
            // The graph follows a jump of the clock only a moment later.
            Retention::AsNetwork => {
                self.network_floor_ms.filter(|&ms| ms <= self.now.wall_ms).unwrap_or(0)
            }
            Retention::Forever => 0,
        }
    }
}
