//! The seam through which a rate-limited network charges for events.

use darkirc_core::event_graph::{Blob, Event};
use darkirc_core::kvdb::Ticket;

/// Makes the proof for one event. It is slow, and is run off the async thread.
pub type Prover = Box<dyn FnOnce(&Event) -> Result<Blob, String> + Send>;

/// Hands out the right to send. A rebroadcast needs none; a recreation does.
pub trait RateLimiter: Send + Sync {
    /// Takes a message slot for an event stamped `wall_ms`, and writes it as used.
    fn reserve(&self, wall_ms: u64) -> Result<Permit, Refusal>;

    /// How the budget stands in the epoch of `wall_ms`. If that is not known, none of it is kept
    /// from a paste, and users are not told how long they will wait.
    fn slots(&self, _wall_ms: u64) -> Option<Slots> {
        None
    }
}

/// An epoch's message slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slots {
    /// How many are unused.
    pub left: u32,
    /// How many an epoch has.
    pub limit: u32,
}

/// One message slot.
pub struct Permit {
    /// The write that marks it as used. No proof is made until that is synced.
    pub ticket: Ticket,
    /// Spends it.
    pub prove: Prover,
}

/// Why a message has to be parked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// This epoch's slots are used.
    BudgetExhausted {
        /// When the next epoch starts, by the wall clock.
        until_ms: u64,
    },
    /// Something that the user has to fix, and how.
    Unavailable(String),
}
