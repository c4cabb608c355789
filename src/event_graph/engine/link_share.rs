//! Sharing the puts that one peer takes from us among the peers that we relay for.
//!
//! A source that has used little of the budget has its events put at once. All other puts are
//! *paced*: spaced so that the budget lasts. One of those brings all its ancestors, so a paste
//! loses little by that.

use std::collections::BTreeMap;

use super::PeerId;
use super::context::Context;
use super::rate::Window;

/// The peer from which an event came, if any did. For an event of our own that is its host.
pub(super) type Source = Option<PeerId>;

/// The wait after a first paced put. It doubles, so the end of a paste is not kept waiting.
const FIRST_GAP_MS: u64 = 8;
/// After this long without a paced put, the waits start over.
const CALM_MS: u64 = 10_000;

/// How much of the budget each source has had.
#[derive(Default)]
pub(super) struct Shares(BTreeMap<Source, Window>);

impl Shares {
    /// How many of the puts that still count against the budget were for this source.
    pub fn used_by(&mut self, source: Source, now_ms: u64) -> u32 {
        self.0.get_mut(&source).map_or(0, |used| used.count(now_ms))
    }

    /// Whether a put for this source needs no pacing.
    pub fn is_light(&mut self, cx: &mut Context<'_>, source: Source) -> bool {
        !is_scarce(cx) && self.used_by(source, cx.now_ms()) < cx.conn.puts_left(cx.now()) / 2
    }

    pub fn note_put(&mut self, cx: &Context<'_>, source: Source) {
        let now_ms = cx.now_ms();
        if !self.0.contains_key(&source) {
            self.0.retain(|_, used| used.count(now_ms) > 0);
        }
        self.0.entry(source).or_default().add(now_ms, cx.conn.put_budget().1);
    }
}

/// The spacing of paced puts.
#[derive(Default)]
pub(super) struct PutPace {
    /// When the last was made, and how long the next waits unless the budget is scarce.
    last: Option<(u64, u64)>,
}

impl PutPace {
    /// When the next may be made.
    pub fn ready_ms(&self, cx: &mut Context<'_>) -> u64 {
        let now = cx.now();
        if let Some(at_ms) = cx.conn.out_of_budget(now) {
            return at_ms;
        }
        let Some((last_ms, gap_ms)) = self.last else { return 0 };
        // At this pace, what is left would last for two thirds of the budget's span. The pace slows
        // as that shrinks, so some is always left.
        let (_, span_ms) = cx.conn.put_budget();
        let lasting_ms = 2 * span_ms / (3 * u64::from(cx.conn.puts_left(now).max(1)));
        last_ms + if is_scarce(cx) { lasting_ms } else { lasting_ms.min(gap_ms) }
    }

    pub fn note_put(&mut self, now_ms: u64) {
        let recent = self.last.filter(|&(last_ms, _)| now_ms < last_ms + CALM_MS);
        let gap_ms = recent.map_or(FIRST_GAP_MS, |(_, gap_ms)| CALM_MS.min(2 * gap_ms));
        self.last = Some((now_ms, gap_ms));
    }
}

/// Whether so little of the budget is left that every put is paced.
pub(super) fn is_scarce(cx: &mut Context<'_>) -> bool {
    cx.conn.puts_left(cx.now()) <= cx.conn.put_budget().0 / 3
}
