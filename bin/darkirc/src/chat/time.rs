//! The time as the history sees it. The wall clock may be wrong for a spell, so nothing is deleted
//! or redated by it alone.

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

#[derive(Clone, Copy, Debug)]
pub(super) struct Time {
    pub now: Now,
    /// The wall clock when peers last agreed with it, plus the time that the node has run since.
    pub trusted_ms: u64,
    /// The same, for when they last did so for [`PROOF_MS`] on end.
    pub proven_ms: u64,
    /// The monotonic time since which they have agreed.
    agreed_since_ms: Option<u64>,
    /// The start of the oldest hour whose events the node keeps, unless it keeps all.
    network_floor_ms: Option<u64>,
}

impl Time {
    /// A new datastore has only the wall clock to go by.
    pub fn new(now: Now, trusted_and_proven_ms: Option<(u64, u64)>) -> Self {
        let (trusted_ms, proven_ms) = trusted_and_proven_ms.unwrap_or((now.wall_ms, now.wall_ms));
        Self { now, trusted_ms, proven_ms, agreed_since_ms: None, network_floor_ms: None }
    }

    pub fn advance(&mut self, now: Now) {
        let elapsed_ms = now.mono_ms.saturating_sub(self.now.mono_ms);
        self.now = now;
        self.trusted_ms = self.trusted_ms.saturating_add(elapsed_ms);
        self.proven_ms = self.proven_ms.saturating_add(elapsed_ms);
        if self.trusted_ms.abs_diff(now.wall_ms) > SLACK_MS {
            self.agreed_since_ms = None;
        }
    }

    pub fn learn(&mut self, network: &Status) {
        self.network_floor_ms = network.history_floor.map(|slot| slot.start_ms());
        if network.peers == 0 || network.clock_skew_ms.unsigned_abs() > SLACK_MS {
            self.agreed_since_ms = None;
            return;
        }
        self.trusted_ms = self.now.wall_ms;
        let since_ms = *self.agreed_since_ms.get_or_insert(self.now.mono_ms);
        if self.now.mono_ms.saturating_sub(since_ms) >= PROOF_MS || self.proven_ms > self.trusted_ms
        {
            self.proven_ms = self.trusted_ms;
        }
    }

    /// Whether the wall clock shows a time that is known to be past.
    pub fn is_behind(&self) -> bool {
        self.now.wall_ms.saturating_add(SLACK_MS) < self.trusted_ms
    }

    /// It is no later than this.
    pub fn latest_ms(&self) -> u64 {
        if self.is_behind() { self.trusted_ms } else { self.now.wall_ms }
    }

    /// Messages from before this hour are not shown. That goes by the wall clock, and can be undone.
    pub fn shown_from(&self, retention: Retention) -> Hour {
        hour_of(self.floor_ms(retention))
    }

    /// Messages from before this hour are too old by the trusted time as well.
    pub fn wanted_from(&self, retention: Retention) -> Hour {
        self.floor_by(self.trusted_ms, retention)
    }

    /// Messages from before this hour may be deleted.
    pub fn kept_from(&self, retention: Retention) -> Hour {
        self.floor_by(self.proven_ms, retention)
    }

    /// When a message that is read now begins to age. A clock that is behind cannot say, so the
    /// time is then far ahead, and is brought back with the others once the clock is right.
    pub fn reading_ms(&self) -> u64 {
        if self.is_behind() { u64::MAX } else { self.now.wall_ms }
    }

    fn floor_by(&self, other_ms: u64, retention: Retention) -> Hour {
        let doubt_ms = self.now.wall_ms.saturating_sub(other_ms.saturating_add(SLACK_MS));
        hour_of(self.floor_ms(retention).saturating_sub(doubt_ms))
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
