//! One allowance of memory for all that waits in the peers' machines.
//!
//! Any peer may use what the others leave. Once the allowance is spent, whoever holds most gives
//! way, so a peer that holds no more than an even share never loses anything.

use super::Engine;
use super::peer::Peer;

const DEFAULT_BYTES: usize = 16 << 20;
/// While the allowance is overdrawn, a peer may still have this fraction of it judged at once.
const JUDGED_ANYWAY: usize = 64;

/// What one peer's machines hold, in bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct Holdings {
    /// Puts that wait their turn.
    pub puts: usize,
    /// Statuses that wait for the disk.
    pub statuses: usize,
    /// Tips that wait to be pulled.
    pub tips: usize,
    /// What its job has fetched, or is yet to ask for.
    pub job: usize,
    /// The same while the admission is judging, when giving it up would free nothing.
    pub judged: usize,
}

impl Holdings {
    pub fn total(self) -> usize {
        self.droppable() + self.judged
    }

    pub fn largest_droppable(self) -> usize {
        self.puts.max(self.statuses).max(self.tips).max(self.job)
    }

    fn droppable(self) -> usize {
        self.puts + self.statuses + self.tips + self.job
    }
}

pub(super) struct Allowance {
    limit: usize,
    used: usize,
}

impl Default for Allowance {
    fn default() -> Self {
        Self { limit: DEFAULT_BYTES, used: 0 }
    }
}

impl Allowance {
    /// Counts a peer's new holdings in place of its old.
    pub fn replace(&mut self, old: Holdings, new: Holdings) {
        self.used = self.used - old.total() + new.total();
    }

    /// Whether this much more may be given to the admission.
    pub fn may_judge(&self, bytes: usize) -> bool {
        self.used <= self.limit || bytes <= self.limit / JUDGED_ANYWAY
    }
}

impl Engine {
    /// Sets the memory for what waits on peers, for all of them together: their puts, fetched
    /// events, tips and statuses. The default is 16 MiB.
    pub fn set_waiting_bytes(&mut self, bytes: usize) {
        self.shared.allowance.limit = bytes;
        self.keep_to_allowance();
    }

    /// How much of that is in use.
    pub fn waiting_bytes(&self) -> usize {
        self.shared.allowance.used
    }

    pub(super) fn keep_to_allowance(&mut self) {
        while self.shared.allowance.used > self.shared.allowance.limit {
            let even_share = self.shared.allowance.limit / self.peers.len().max(1);
            let droppable = |peer: &Peer| peer.holdings.droppable();
            let hoarders = self.peers.values().filter(|peer| droppable(peer) > even_share);
            let Some(hoarder) = hoarders.max_by_key(|peer| droppable(peer)) else { return };
            self.run_peer(hoarder.conn.id, Peer::give_way);
        }
    }
}
