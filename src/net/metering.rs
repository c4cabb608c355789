//! Rate limits that slow a peer down instead of punishing it.

use std::time::{Duration, Instant};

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
}

/// One peer's use of one [`Metering`].
#[derive(Debug)]
pub(super) struct Meter {
    metering: Metering,
    /// When the allowance will be whole again.
    refilled_at: Option<Instant>,
}

impl Meter {
    pub fn new(metering: Metering) -> Self {
        Self { metering, refilled_at: None }
    }

    /// Uses up `units`, and returns how long to pause first.
    pub fn charge(&mut self, units: u32, now: Instant) -> Duration {
        let window = Duration::from_millis(self.metering.window_ms);
        let cost = window.saturating_mul(units) / self.metering.count;
        let refilled_at = self.refilled_at.map_or(now, |at| at.max(now)) + cost;
        self.refilled_at = Some(refilled_at);
        (refilled_at - now).saturating_sub(window)
    }
}
