//! Holds an upstream's live streams back while what was missed before them is fetched, so that
//! subscribers get both in order.

use crate::{wait_for, wire::Location};
use event_listener::Event;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

#[derive(Default)]
pub(super) struct Gate {
    is_open: AtomicBool,
    first: OnceLock<Location>,
    changed: Event,
}

impl Gate {
    pub fn open(&self) {
        self.is_open.store(true, SeqCst);
        self.changed.notify(usize::MAX);
    }

    /// Notes that a live Object has come, and returns whether the gate is shut.
    pub fn note(&self, at: Location) -> bool {
        let is_shut = !self.is_open.load(SeqCst);
        if is_shut && self.first.set(at).is_ok() {
            self.changed.notify(usize::MAX);
        }
        is_shut
    }

    pub async fn opened(&self) {
        wait_for(&self.changed, || self.is_open.load(SeqCst).then_some(())).await;
    }

    /// Waits for the first live Object.
    pub async fn first(&self) -> Location {
        wait_for(&self.changed, || self.first.get().copied()).await
    }
}
