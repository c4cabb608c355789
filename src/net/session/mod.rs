//! The long-running tasks that make and accept connections.

pub mod discovery;
pub mod inbound;
pub mod manual;
pub mod onion;
pub mod outbound;
pub mod refinery;
pub mod spare;
pub mod wake;

use std::time::Duration;

/// A shorter connection counts as a failure, so that a peer who drops us at once isn't hammered.
const STABLE: Duration = Duration::from_secs(5);

/// How soon a proxy that is not running is tried again.
const PROXY_RETRY: Duration = Duration::from_secs(3);
