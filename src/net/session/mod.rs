//! The long-running tasks that make and accept connections.

pub mod discovery;
pub mod inbound;
pub mod manual;
pub mod onion;
pub mod outbound;
pub mod refinery;
pub mod spare;
pub mod trouble;
pub mod wake;

use std::time::Duration;

use rand::Rng;

/// A shorter connection counts as a failure, so that a peer who drops us at once isn't hammered.
const STABLE: Duration = Duration::from_secs(5);

/// How soon a proxy that is not running is tried again.
const PROXY_RETRY: Duration = Duration::from_secs(3);

/// `first` doubled `failures` times but at most `longest`, less a random part of up to a half.
pub fn backoff(first: Duration, failures: u32, longest: Duration, rng: &mut impl Rng) -> Duration {
    first.saturating_mul(1 << failures.min(20)).min(longest).mul_f64(rng.gen_range(0.5..=1.0))
}
