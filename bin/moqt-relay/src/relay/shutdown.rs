//! The signal that tells every session that the relay is going away (§3.6).

use crate::wait_for;
use event_listener::Event;
use std::{sync::OnceLock, time::Duration};

#[derive(Default)]
pub(super) struct Shutdown {
    /// The time that sessions are given to leave.
    grace: OnceLock<Duration>,
    begun: Event,
    /// Set when their time is up.
    over: smol::lock::OnceCell<()>,
}

impl Shutdown {
    /// Only the first call sets the grace period.
    pub fn begin(&self, grace: Duration) {
        self.grace.get_or_init(|| grace);
        self.begun.notify(usize::MAX);
    }

    /// Has the remaining sessions closed.
    pub async fn finish(&self) {
        let _ = self.over.set(()).await;
    }

    pub fn is_over(&self) -> bool {
        self.over.is_initialized()
    }

    pub async fn finished(&self) {
        self.over.wait().await;
    }

    pub fn has_begun(&self) -> bool {
        self.grace.get().is_some()
    }

    /// Waits until it has begun, and returns the grace period.
    pub async fn wait(&self) -> Duration {
        wait_for(&self.begun, || self.grace.get().copied()).await
    }
}
