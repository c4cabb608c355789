//! Notices that the machine has been suspended.

use std::sync::Arc;
use std::time::{Duration, Instant};

use smol::Timer;

use crate::net::state::State;

/// Timers stand still in a suspend, and no portable event marks its end.
const CHECK_EVERY: Duration = Duration::from_secs(3);

/// The wall clock gaining this much on the monotonic one is taken for a suspend.
const JUMP_MS: u64 = 5000;

pub async fn run(state: Arc<State>) {
    let mut before = state.clock.now();
    loop {
        Timer::after(CHECK_EVERY).await;
        let now = state.clock.now();
        let expected = before.wall_ms + (now.mono_ms - before.mono_ms);
        if now.wall_ms >= expected + JUMP_MS {
            log::info!("The clock jumped ahead, as after a suspend: checking all connections");
            state.hosts.lock().retry_by(Instant::now());
            state.woke.notify(usize::MAX);
            state.changed.notify(usize::MAX);
        }
        before = now;
    }
}
