//! Time, injected so that tests can move it.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use async_trait::async_trait;
use event_listener::Event;
use parking_lot::Mutex;

/// A reading of both clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    /// Milliseconds since 1970. It jumps on a suspend and when the user sets the clock.
    pub wall_ms: u64,
    /// Milliseconds since an arbitrary start. It never jumps; timers use it.
    pub mono_ms: u64,
}

/// A source of time.
#[async_trait]
pub trait Clock: Send + Sync {
    /// The present.
    fn now(&self) -> Now;

    /// Returns once [`Now::mono_ms`] has reached `mono_ms`.
    async fn sleep_until(&self, mono_ms: u64);
}

/// A shared [`Clock`].
pub type ClockPtr = Arc<dyn Clock>;

/// The operating system's clocks.
pub struct SystemClock(Instant);

impl SystemClock {
    /// A clock whose monotonic time starts now.
    pub fn new() -> Arc<Self> {
        Arc::new(Self(Instant::now()))
    }
}

#[async_trait]
impl Clock for SystemClock {
    fn now(&self) -> Now {
        let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Now { wall_ms: wall.as_millis() as u64, mono_ms: self.0.elapsed().as_millis() as u64 }
    }

    async fn sleep_until(&self, mono_ms: u64) {
        match self.0.checked_add(Duration::from_millis(mono_ms)) {
            Some(deadline) => drop(smol::Timer::at(deadline).await),
            None => std::future::pending().await,
        }
    }
}

/// A clock that stands still until it is moved.
pub struct TestClock {
    now: Mutex<Now>,
    moved: Event,
}

impl TestClock {
    /// A clock that shows `wall_ms`.
    pub fn new(wall_ms: u64) -> Arc<Self> {
        Arc::new(Self { now: Mutex::new(Now { wall_ms, mono_ms: 0 }), moved: Event::new() })
    }

    /// Lets `ms` pass.
    pub fn advance(&self, ms: u64) {
        let mut now = self.now.lock();
        *now = Now { wall_ms: now.wall_ms + ms, mono_ms: now.mono_ms + ms };
        self.moved.notify(usize::MAX);
    }

    /// Moves only the wall clock, as a suspend does.
    pub fn jump_wall(&self, ms: i64) {
        let mut now = self.now.lock();
        now.wall_ms = now.wall_ms.saturating_add_signed(ms);
    }
}

#[async_trait]
impl Clock for TestClock {
    fn now(&self) -> Now {
        *self.now.lock()
    }

    async fn sleep_until(&self, mono_ms: u64) {
        loop {
            let moved = self.moved.listen();
            if self.now().mono_ms >= mono_ms {
                return;
            }
            moved.await;
        }
    }
}
