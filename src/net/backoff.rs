//! How long to wait before trying again.

use std::time::Duration;

use rand::Rng;

/// `first` doubled `failures` times but at most `longest`, less a random part of up to a half.
pub fn backoff(first: Duration, failures: u32, longest: Duration, rng: &mut impl Rng) -> Duration {
    first.saturating_mul(1 << failures.min(20)).min(longest).mul_f64(rng.gen_range(0.5..=1.0))
}
