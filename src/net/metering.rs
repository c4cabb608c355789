//! Token buckets: a burst, and then a steady rate. They slow a sender down instead of punishing it.

use std::time::Duration;

/// How often one peer may send one command. Beyond it, we pause reading from that peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Metering {
    count: u32,
    window_ms: u64,
}

impl Metering {
    /// Far above real use; it only keeps one peer from taking the whole thread.
    pub const DEFAULT: Self = Self::throttle(50_000, 1000);

    /// No limit, for a command that its protocol counts for itself.
    pub const NONE: Self = Self::throttle(1, 0);

    /// `count` at once, and then `count` in every `window_ms`.
    pub const fn throttle(count: u32, window_ms: u64) -> Self {
        Self { count: if count == 0 { 1 } else { count }, window_ms }
    }

    fn window(self) -> Duration {
        Duration::from_millis(self.window_ms)
    }

    /// How long `units` take to be refilled.
    fn cost(self, units: u32) -> Duration {
        self.window().saturating_mul(units) / self.count
    }
}

/// How much of a [`Metering`]'s allowance is used. It starts with all of it unused.
///
/// Every call on one meter must give the same `rate`, and times from the same monotonic clock.
#[derive(Debug, Default)]
pub(crate) struct Meter {
    /// When the allowance will be whole again.
    refilled_at: Duration,
}

impl Meter {
    /// Uses up `units`, and returns how long to pause first.
    pub fn charge(&mut self, rate: Metering, units: u32, now: Duration) -> Duration {
        self.refilled_at = self.refilled_at.max(now) + rate.cost(units);
        (self.refilled_at - now).saturating_sub(rate.window())
    }

    /// Uses up one unit, for a caller that waits for [`Meter::ready_ms`] instead of pausing.
    pub fn add(&mut self, rate: Metering, now_ms: u64) {
        self.charge(rate, 1, Duration::from_millis(now_ms));
    }

    /// From when one more unit needs no pause.
    pub fn ready_ms(&self, rate: Metering) -> u64 {
        (self.refilled_at + rate.cost(1)).saturating_sub(rate.window()).as_millis() as u64
    }
}
