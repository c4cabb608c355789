//! The rates that peers expect of each other, and counting against them.

use std::collections::VecDeque;

use crate::net::Metering;

/// The span over which peers count each other's puts.
pub(super) const MINUTE_MS: u64 = 60_000;

/// How many events a legacy peer relays at once, before it slows down.
pub(super) const LEGACY_BURST: usize = 6;
/// That burst and then one a second, which is as fast as a legacy peer relays.
pub(super) const LEGACY_PACE: Metering =
    Metering::throttle(LEGACY_BURST as u32, 1000 * LEGACY_BURST as u64);

/// Things within this time of each other expire together, which bounds the memory.
const GRAIN_MS: u64 = 100;

/// A count of what happened within a sliding span.
///
/// This is for limits that a peer enforces by such a count. A [`Meter`](crate::net::Meter) lets up to
/// twice its burst through in one span, which would get us banned.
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
        debug_assert!(!self.groups.is_empty() || self.total == 0);
    }
}
