//! Why events are fetched from a peer, and how that ends.

use super::candidate::Candidate;
use super::dialect::Dialect;
use crate::event_graph::{DagId, EventId, Slot};

/// What a fetch is for.
pub(super) enum Goal {
    /// Storing an event that the peer put.
    Put(Slot, Candidate),
    /// Closing the gap below the put that heads its inbox, which claims this layer.
    Gap { layer: u64 },
    /// Holding all its tips.
    Tips(Comparison),
}

/// A peer's tips for one DAG.
pub(super) struct Comparison {
    pub dag: DagId,
    pub tips: Vec<EventId>,
    /// The highest layer that it claims for them.
    pub top_layer: u64,
    /// How many events came without content, if this peer is to be asked for it. We have only
    /// another peer's word that they are too large.
    pub header_only_count: Option<usize>,
    /// When we asked for them.
    pub asked_ms: u64,
    /// The slot had closed when we asked, so these tips show all that the peer got in time.
    pub was_closed: bool,
    /// They come from polling, and those that we lack are probably all that we lack.
    pub is_near: bool,
    /// They filled the reply, so the peer may have more. Where it lists headers, the job learns the
    /// rest that way and notes it as shown.
    pub is_cut: bool,
    /// How much of that listing was about events that we had.
    pub relisted_bytes: usize,
}

impl Comparison {
    /// Its memory.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.tips.capacity() * size_of::<EventId>()
    }

    /// Whether the tips are cut, and the rest can be listed.
    pub fn needs_listing(&self, dialect: &Dialect) -> bool {
        self.is_cut && (self.dag != DagId::Static || dialect.lists_static_headers)
    }
}

/// How a fetch has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Done,
    Failed,
    /// The DAG is full, or the peer's share of it is.
    NoRoom,
    /// The peer has been struck.
    Malformed,
    /// The admission refused the event that was put.
    Refused,
    /// The put's ancestry leads to this slot instead.
    OtherSlot(Slot),
    /// A legacy peer is rotating, and forgets what we may ask it for.
    Postponed,
}
