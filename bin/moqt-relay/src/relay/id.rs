//! Identifiers for the relay's own tables. They never appear on the wire.

use std::sync::atomic::{AtomicU64, Ordering};

/// A number that no other session, track or request in this process has.
pub(super) fn unique_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}
