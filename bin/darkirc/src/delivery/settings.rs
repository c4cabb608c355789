//! The `[delivery]` table.

/// How a new message leaves (`send`).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SendMode {
    /// On a spare connection, or else to one peer, or else to all.
    #[default]
    Private,
    /// On a spare connection only, however long that takes.
    Strict,
    /// To every peer at once, which shows them who wrote it.
    Flood,
}

/// How hard the node tries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// The fewest peers with which anything is sent again.
    pub min_peers: usize,
    /// The wait before the first rebroadcast. It doubles each round.
    pub retry_secs: u32,
    /// After this many rounds the wait stops growing.
    pub max_rounds: u32,
    /// How often a message is made anew before it fails.
    pub max_attempts: u32,
    /// With this many messages undelivered, the next is refused.
    pub max_queued: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self { min_peers: 1, retry_secs: 30, max_rounds: 5, max_attempts: 2, max_queued: 10_000 }
    }
}

impl Settings {
    pub(super) fn retry_ms(&self) -> u64 {
        u64::from(self.retry_secs.max(1)) * 1000
    }
}
