//! How fast the node's own events may be made.
//!
//! Whatever others write after a paste descends from it, and reaches nobody before it does. So a
//! paste leaves no faster than peers take puts.

use std::collections::VecDeque;

use super::Engine;
use super::rate::{LEGACY_PACE, Window};
use crate::event_graph::{Event, EventId};
use crate::net::Meter;

/// What [`LEGACY_PACE`] allows once its burst is used.
const LEGACY_MS_EACH: u64 = 1000;
/// How many of the latest light events are remembered until they are handed over.
const RECENT_LIGHT: usize = 64;

/// What kind of sending an event is part of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Weight {
    /// A conversation at the pace of typing. It goes ahead of the rest, and has room kept for it.
    Light,
    /// A paste, or a busy bot.
    Heavy,
    /// What has waited for the network, or is made anew. Peers like us fetch it as they would
    /// any history, so only a legacy peer slows it.
    Backlog,
}

#[derive(Default)]
pub(super) struct Pacer {
    for_legacy_peers: Meter,
    made: Window,
    light: VecDeque<EventId>,
}

impl Pacer {
    pub fn is_light(&self, id: &EventId) -> bool {
        self.light.contains(id)
    }
}

impl Engine {
    /// The monotonic time before which no event should be made, because peers would not take it
    /// or it would go stale in a legacy peer's relay queue.
    pub fn paced_until(&mut self) -> Option<u64> {
        self.paced_until_for(Weight::Heavy)
    }

    /// The same, for an event of this `weight`.
    pub fn paced_until_for(&mut self, weight: Weight) -> Option<u64> {
        let now_ms = self.shared.now.mono_ms;
        let ready_ms = self.pacer.for_legacy_peers.ready_ms(LEGACY_PACE);
        let pace = (ready_ms > now_ms && self.has_legacy_peer()).then_some(ready_ms);
        let allowance = self.allowance(weight);
        pace.max(allowance.and_then(|(events, _)| self.pacer.made.full_until(events, now_ms)))
    }

    /// About how long the pace will hold back the last of so many `events`.
    pub fn paced_for_ms(&mut self, events: u64, weight: Weight) -> u64 {
        let now_ms = self.shared.now.mono_ms;
        let legacy_ms = if self.has_legacy_peer() { events * LEGACY_MS_EACH } else { 0 };
        let Some((allowed, span_ms)) = self.allowance(weight) else { return legacy_ms };
        let room = allowed.saturating_sub(self.pacer.made.count(now_ms));
        let spans = events.saturating_sub(room.into()).div_ceil(allowed.into());
        let Some(later_spans) = spans.checked_sub(1) else { return legacy_ms };
        let first_ms = self.pacer.made.full_until(1, now_ms).map_or(span_ms, |at| at - now_ms);
        legacy_ms.max(first_ms + later_spans * span_ms)
    }

    /// Counts an event that has been made.
    pub(super) fn note_made(&mut self, event: &Event, weight: Weight) {
        let now_ms = self.shared.now.mono_ms;
        if let Some((_, span_ms)) = self.allowance(weight) {
            self.pacer.made.add(now_ms, span_ms);
        }
        if self.has_legacy_peer() {
            self.pacer.for_legacy_peers.add(LEGACY_PACE, now_ms);
        }
        if weight == Weight::Light {
            self.pacer.light.truncate(RECENT_LIGHT - 1);
            self.pacer.light.push_front(event.id());
        }
    }

    /// How many events may have been made, and within what span, for one more to be allowed.
    fn allowance(&self, weight: Weight) -> Option<(u32, u64)> {
        let (puts, span_ms) = self.active_peers().map(|peer| peer.conn.put_budget()).max()?;
        match weight {
            Weight::Light => Some((puts.saturating_mul(2), span_ms)),
            Weight::Heavy => Some((puts, span_ms)),
            Weight::Backlog => None,
        }
    }

    fn has_legacy_peer(&self) -> bool {
        self.active_peers().any(|peer| peer.conn.dialect.is_strict_about_time)
    }
}
