//! Rate-limiting nullifiers: each event proves, without naming its author, that it is within a
//! member's budget. A member who uses one slot twice reveals their secret, and is slashed.

mod budget;
mod gate;
mod identity;
mod members;
mod proof;
mod slashes;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;

pub use budget::{Reservation, ReserveError, allow_for_lost_slots};
use darkirc_circuit::{Circuit, Fr, Prover, hash_to_field};
pub use identity::{Commitment, Identity, ParseError};
pub use members::{Members, MembersError};
use parking_lot::Mutex;

use crate::clock::ClockPtr;
use crate::kvdb::{StoreError, StorePtr};

/// The time for which a member has one budget.
pub const EPOCH_MS: u64 = 600_000;
/// The budget, unless a network sets another.
pub const DEFAULT_MESSAGE_LIMIT: u16 = 100;

/// The number of the epoch that contains this time.
fn epoch_at(wall_ms: u64) -> u64 {
    wall_ms / EPOCH_MS
}

/// What all nodes of a rate-limited network agree on, and how much of it this one remembers.
pub struct Settings {
    /// Who may send, and how much.
    pub members: Members,
    /// The network's magic bytes, to which every proof is bound.
    pub magic: [u8; 4],
    /// How many hourly slots the event graph keeps.
    pub retention_slots: u32,
}

/// Judges other nodes' proofs as the graph's [`Admission`](crate::event_graph::Admission), and
/// makes this node's.
pub struct Rln {
    settings: Settings,
    circuit: Circuit,
    store: StorePtr,
    clock: ClockPtr,
    /// Never held while a proof is made or verified, since the async thread takes it.
    memory: Mutex<gate::Memory>,
    provers: Mutex<HashMap<Commitment, Arc<Prover>>>,
}

impl Rln {
    /// Loads the circuit, and the slashes that this node knows.
    pub fn open(
        settings: Settings,
        store: StorePtr,
        clock: ClockPtr,
    ) -> Result<Arc<Self>, StoreError> {
        allow_for_lost_slots(&*store, clock.now().wall_ms)?;
        let memory = Mutex::new(gate::Memory::new(slashes::load(&*store)?));
        Ok(Arc::new(Self {
            settings,
            circuit: Circuit::load(),
            store,
            clock,
            memory,
            provers: Mutex::default(),
        }))
    }

    /// Who may send.
    pub fn members(&self) -> &Members {
        &self.settings.members
    }

    /// Whether this member's secret is known to have been revealed.
    pub fn is_slashed(&self, member: &Commitment) -> bool {
        self.memory.lock().slashed.contains_key(member)
    }

    /// The external nullifier, which binds a proof to an epoch of this network.
    fn external(&self, epoch: u64) -> Fr {
        hash_to_field(
            &[b"darkirc rln epoch", &self.settings.magic[..], &epoch.to_le_bytes()].concat(),
        )
    }
}
