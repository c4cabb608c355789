//! Counting what happened recently.

use std::collections::VecDeque;

/// The span over which peers count each other's puts.
pub(super) const MINUTE_MS: u64 = 60_000;

/// Things within this time of each other expire together, which bounds the memory.
const GRAIN_MS: u64 = 100;

/// How many things have happened and not yet expired.
#[derive(Default)]
pub(super) struct Window {
    /// When each group expires, and its size.
    groups: VecDeque<(u64, u32)>,
    total: u32,
}

impl Window {
    /// Counts one more thing, for `span_ms`.
    pub fn add(&mut self, now_ms: u64, span_ms: u64) {
        self.add_many(1, now_ms, span_ms);
    }

    pub fn add_many(&mut self, count: u32, now_ms: u64, span_ms: u64) {
        self.expire(now_ms);
        let expiry = (now_ms + span_ms).next_multiple_of(GRAIN_MS);
        match self.groups.back_mut() {
            Some((last, size)) if *last >= expiry => *size += count,
            _ => self.groups.push_back((expiry, count)),
        }
        self.total += count;
    }

    /// When to look again, if `limit` has been reached.
    pub fn full_until(&mut self, limit: u32, now_ms: u64) -> Option<u64> {
        self.expire(now_ms);
        self.groups.front().filter(|_| self.total >= limit).map(|&(expiry, _)| expiry)
    }

    /// How many have not expired.
    pub fn count(&mut self, now_ms: u64) -> u32 {
        self.expire(now_ms);
        self.total
    }

    fn expire(&mut self, now_ms: u64) {
        while let Some((_, size)) = self.groups.pop_front_if(|(expiry, _)| *expiry <= now_ms) {
            self.total -= size;
        }
    }
}

/// Six at once and then one a second, which is as fast as a legacy peer relays.
#[derive(Default)]
pub(super) struct Pace {
    /// When everything so far would have left at one a second.
    drained_ms: u64,
}

impl Pace {
    const INTERVAL_MS: u64 = 1000;
    pub const BURST: usize = 6;

    /// When the next may go, if not now.
    pub fn wait_until(&self, now_ms: u64) -> Option<u64> {
        let at = self.drained_ms.saturating_sub((Self::BURST as u64 - 1) * Self::INTERVAL_MS);
        (at > now_ms).then_some(at)
    }

    pub fn add(&mut self, now_ms: u64) {
        self.drained_ms = self.drained_ms.max(now_ms) + Self::INTERVAL_MS;
    }
}
