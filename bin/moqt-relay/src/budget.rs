//! A byte count, shared between tasks, with a limit.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub(crate) struct Budget {
    used: AtomicUsize,
    limit: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self { used: AtomicUsize::new(0), limit }
    }

    /// Takes `amount` if that much is left. The caller must `release` it.
    pub fn try_take(&self, amount: usize) -> bool {
        let add = |used: usize| used.checked_add(amount).filter(|total| *total <= self.limit);
        self.used.fetch_update(Relaxed, Relaxed, add).is_ok()
    }

    /// Takes `amount` even if that passes the limit, so that others must make room.
    pub fn overdraw(&self, amount: usize) {
        self.used.fetch_add(amount, Relaxed);
    }

    pub fn is_overdrawn(&self) -> bool {
        self.used() > self.limit
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub fn release(&self, amount: usize) {
        let used = self.used.fetch_sub(amount, Relaxed);
        debug_assert!(used >= amount, "released more than was taken");
    }

    /// Takes `amount` until the result is dropped.
    pub fn reserve(&self, amount: usize) -> Option<Reservation<'_>> {
        self.try_take(amount).then(|| Reservation { budget: self, amount })
    }
}

pub(crate) struct Reservation<'a> {
    budget: &'a Budget,
    amount: usize,
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.budget.release(self.amount);
    }
}
