//! How `--cache-size` is shared between caches and ledgers.
//!
//! A ledger goes before any cache, since without one Objects would be repeated. Half of the space
//! is promised to ledgers in equal parts, and a quarter more goes to those that ask first.

use super::{cache::Cache, limits::Limits};
use crate::{budget::Budget, ledger::TrackEntry};
use std::sync::Arc;

/// Enough for a whole window of ordinary Groups.
const MIN_PROMISE: usize = 32 << 10;
/// A ledger is measured once in this many Objects, since that walks its window.
const INTERVAL: u8 = 16;

#[derive(Clone)]
pub(super) struct Memory {
    space: Arc<Budget>,
    /// What ledgers hold beyond their promise.
    pool: Arc<Budget>,
    promise: usize,
    cache_limit: usize,
}

impl Memory {
    pub fn new(limits: &Limits) -> Self {
        Self {
            space: Arc::new(Budget::new(limits.cache_size)),
            pool: Arc::new(Budget::new(limits.cache_size / 4)),
            promise: (limits.cache_size / 2 / limits.max_tracks.max(1)).max(MIN_PROMISE),
            cache_limit: limits.track_cache_size,
        }
    }

    pub fn used(&self) -> usize {
        self.space.used()
    }

    pub fn cache(&self) -> Cache {
        Cache::new(self.space.clone(), self.cache_limit)
    }

    pub fn account(&self) -> LedgerAccount {
        LedgerAccount { memory: self.clone(), charged: 0, countdown: 0 }
    }
}

/// What one ledger is charged. Dropping it gives that back.
pub(super) struct LedgerAccount {
    memory: Memory,
    charged: usize,
    countdown: u8,
}

impl LedgerAccount {
    /// Call it for each Object. It narrows the window of a ledger for which there is no room.
    pub fn charge(&mut self, ledger: &mut TrackEntry) {
        if let Some(left) = self.countdown.checked_sub(1) {
            self.countdown = left;
            return;
        }
        self.countdown = INTERVAL - 1;
        self.release();
        let Memory { space, pool, promise, .. } = &self.memory;
        while !pool.try_take(ledger.footprint().saturating_sub(*promise)) {
            if ledger.footprint() <= *promise || !ledger.forget_lowest() {
                pool.overdraw(ledger.footprint().saturating_sub(*promise));
                break;
            }
        }
        self.charged = ledger.footprint();
        space.overdraw(self.charged);
    }

    fn release(&mut self) {
        self.memory.space.release(self.charged);
        self.memory.pool.release(self.charged.saturating_sub(self.memory.promise));
        self.charged = 0;
    }
}

impl Drop for LedgerAccount {
    fn drop(&mut self) {
        self.release();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::{Claim, Dropped, PriorGaps, WINDOW};
    use crate::wire::{Location, object::Object};

    /// Fills a window with Groups of `count` Objects, each in a run and a Subgroup of its own.
    fn fill(memory: &Memory, count: u64) -> (TrackEntry, LedgerAccount) {
        let (mut ledger, mut account) = (TrackEntry::default(), memory.account());
        for group in 0..WINDOW as u64 {
            for id in 0..count {
                let object = Object::new(Location::new(group, 2 * id), Some(id), "".into());
                ledger.admit(&object, PriorGaps::default());
                account.charge(&mut ledger);
            }
        }
        (ledger, account)
    }

    #[test]
    fn bloated_ledgers_are_narrowed_and_an_ordinary_one_is_not() {
        let limits = Limits { cache_size: 1 << 20, max_tracks: 16, ..Limits::DEFAULT };
        let memory = Memory::new(&limits);
        let mut bloated = Vec::new();
        let allocated =
            allocation_counter::measure(|| bloated.extend((0..4).map(|_| fill(&memory, 300))));
        assert!(allocated.bytes_current as usize <= memory.used(), "{allocated:?}");
        assert!(memory.used() < limits.cache_size);
        let newest = bloated[3].0.claim_delivered(31, 0, PriorGaps::default());
        assert_eq!(newest, Claim::Drop(Dropped::Duplicate));
        assert_eq!(fill(&memory, 1).0.window_start(), Some(0));
        drop(bloated);
        assert_eq!((memory.used(), memory.pool.used()), (0, 0));
    }
}
