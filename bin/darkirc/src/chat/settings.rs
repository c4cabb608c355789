//! The `[history]` and `[chat]` tables.

use std::time::Duration;

pub(crate) const DEFAULT_RECEIPT_DELAY: Duration = Duration::from_secs(30);

/// How long messages are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Retention {
    /// For a private message the days count from when it was read.
    Days(u32),
    /// As long as the node keeps the network's events.
    AsNetwork,
    /// Until the size limit is reached.
    Forever,
}

/// How much history is kept. A private message that nobody has read is kept whatever these say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HistorySettings {
    /// For direct messages.
    pub direct: Retention,
    /// For secret channels.
    pub secret: Retention,
    /// For public channels.
    pub public: Retention,
    /// Beyond this the oldest messages are dropped early.
    pub max_bytes: u64,
}

impl Default for HistorySettings {
    fn default() -> Self {
        let private = Retention::Days(30);
        Self { direct: private, secret: private, public: Retention::AsNetwork, max_bytes: 1 << 30 }
    }
}
