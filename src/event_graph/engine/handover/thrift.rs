//! Spending a put budget so that it never runs out, for a peer like us.
//!
//! Such a peer fetches what a put lacks, so one put can bring a whole *stride* of a chain. Events go
//! one to a put while there is plenty of budget. After that they go in strides, further apart as it
//! gets less, and the last of it is kept for light conversations.

/// Half of the layers that a peer like us fetches for one put.
const MAX_STRIDE: usize = 500;

/// A peer's put budget, as it stands.
pub(super) struct Budget {
    pub limit: u32,
    pub span_ms: u64,
    pub left: u32,
}

/// What a chain is like.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Load {
    Light,
    Heavy,
    /// Heavy, and strides have been needed lately, so what is queued is likely not all.
    Striding,
}

/// How the head of a chain is to go.
pub(super) struct Spending {
    /// How many events the put brings.
    pub events: usize,
    /// How long after the last put it may be made.
    pub gap_ms: u64,
}

impl Budget {
    pub fn spend_on(&self, queued: usize, load: Load) -> Spending {
        // With `reserve` puts left the gaps begin. They grow so that `ramp` puts fill a span.
        let (reserve, ramp) = match load {
            Load::Light => (self.limit / 24, self.limit / 24),
            Load::Heavy | Load::Striding => (self.limit / 6, self.limit / 12),
        };
        if load != Load::Striding && queued <= self.left.saturating_sub(reserve) as usize {
            return Spending { events: 1, gap_ms: 0 };
        }
        let (used, ramp) = (u64::from(reserve.saturating_sub(self.left)), u64::from(ramp.max(1)));
        let gap_ms = 2 * self.span_ms * used.min(ramp) / (ramp * ramp);
        Spending { events: queued.min(MAX_STRIDE), gap_ms }
    }
}
