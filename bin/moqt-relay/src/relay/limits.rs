//! The operator's limits, and the fixed ones that several files need.

use std::time::Duration;

/// How long a peer may take over SETUP, or over its answer to a request of the relay's.
pub(super) const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// Updates are answered one by one, so only those that precede SUBSCRIBE_OK can pile up.
pub(super) const MAX_REQUEST_UPDATES: usize = 16;

/// What the relay will hold. Sizes are in bytes.
#[derive(Debug, Clone, clap::Args)]
pub struct Limits {
    /// Most sessions at once
    #[arg(long, value_name = "N", default_value_t = Self::DEFAULT.max_sessions)]
    pub max_sessions: usize,
    /// Most tracks at once, and most published namespaces
    #[arg(long, value_name = "N", default_value_t = Self::DEFAULT.max_tracks)]
    pub max_tracks: usize,
    /// Largest Object payload on a stream
    #[arg(long, value_name = "BYTES", default_value_t = Self::DEFAULT.max_object_size)]
    pub max_object_size: usize,
    /// Most that may wait for one session before it loses its oldest streams
    #[arg(long, value_name = "BYTES", default_value_t = Self::DEFAULT.max_backlog)]
    pub max_backlog: usize,
    /// Size of the caches and ledgers of all tracks together
    #[arg(long, value_name = "BYTES", default_value_t = Self::DEFAULT.cache_size)]
    pub cache_size: usize,
    /// Most that one track may have in the cache
    #[arg(long, value_name = "BYTES", default_value_t = Self::DEFAULT.track_cache_size)]
    pub track_cache_size: usize,
    /// Longest that a peer may take over one message or fetched Object, or over granting a fetch stream
    #[arg(long, value_name = "SECONDS", default_value_t = Self::DEFAULT.max_fetch_stall)]
    pub max_fetch_stall: u64,
}

impl Limits {
    /// The limits that the command line starts from.
    pub const DEFAULT: Self = Self {
        max_sessions: 1024,
        max_tracks: 4096,
        max_object_size: 4 << 20,
        max_backlog: 16 << 20,
        cache_size: 256 << 20,
        track_cache_size: 8 << 20,
        max_fetch_stall: 30,
    };
}
