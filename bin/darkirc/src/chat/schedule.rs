//! When the chat next looks at what it may have to answer. None of this is stored.

use std::collections::BTreeMap;

use darkirc_core::clock::Now;
use darkirc_core::kvdb::Ticket;

use super::pairs::Sighting;
use crate::delivery::Fingerprint;

/// A pair's waits go by the wall clock, which may jump. So it is looked at this often while it waits.
const LONGEST_WAIT_MS: u64 = 60_000;
const SHORTEST_WAIT_MS: u64 = 50;

struct Visit {
    due_ms: u64,
    /// When it last had news. The longer ago, the less often it is looked at.
    stirred_ms: u64,
}

/// What is known of the writing under one retired secret. Its times are monotonic.
pub(super) struct Warning {
    pub channel: String,
    /// The event that calls for a warning.
    pub sighting: Option<Sighting>,
    pub due_ms: Option<u64>,
    /// When a member last gave one.
    pub given_ms: Option<u64>,
}

impl Warning {
    pub fn new(channel: &str) -> Self {
        Self { channel: channel.to_owned(), sighting: None, due_ms: None, given_ms: None }
    }
}

#[derive(Default)]
pub(super) struct Schedule {
    pairs: BTreeMap<Fingerprint, Visit>,
    /// The write that stored the last packet.
    pub unsynced: Ticket,
    pub warnings: BTreeMap<Fingerprint, Warning>,
}

impl Schedule {
    pub fn stir(&mut self, id: Fingerprint, now_ms: u64) {
        self.pairs.insert(id, Visit { due_ms: now_ms, stirred_ms: now_ms });
    }

    pub fn note_packet(&mut self, id: Fingerprint, now_ms: u64, written: Ticket) {
        self.stir(id, now_ms);
        self.unsynced = written;
    }

    pub fn forget(&mut self, id: Fingerprint) {
        self.pairs.remove(&id);
    }

    pub fn due_pairs(&self, now: Now) -> Vec<Fingerprint> {
        self.pairs.iter().filter(|(_, it)| it.due_ms <= now.mono_ms).map(|(&id, _)| id).collect()
    }

    /// `wait_ms` is `None` if the pair waits for nothing, and 0 if not for a time.
    pub fn note_tended(&mut self, id: Fingerprint, now_ms: u64, wait_ms: Option<u64>) {
        let (Some(visit), Some(wait_ms)) = (self.pairs.get_mut(&id), wait_ms) else {
            return self.forget(id);
        };
        let wait_ms = match wait_ms {
            0 => (now_ms.saturating_sub(visit.stirred_ms) / 4).max(SHORTEST_WAIT_MS),
            wait_ms => wait_ms,
        };
        visit.due_ms = now_ms.saturating_add(wait_ms.min(LONGEST_WAIT_MS));
    }

    pub fn next_ms(&self) -> u64 {
        self.pairs.values().map(|visit| visit.due_ms).min().unwrap_or(u64::MAX)
    }
}
