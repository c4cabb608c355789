//! Runs real nodes and talks to them as their users do.

pub mod clock;
mod commands;
mod daemon;
mod irc;
pub mod namespace;
mod node;
mod port;
mod terminal;
mod trace;

use std::time::{Duration, Instant};

pub use commands::{Ran, Socket};
pub use daemon::KillOnDrop;
pub use irc::Irc;
pub use node::{BINARY, Config, Node};
pub use port::Port;
pub use terminal::Terminal;
pub use trace::Trace;

/// How long anything may take. Generous, so that a loaded machine fails no test.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// The first `Some` that `probe` returns, or `None` when patience runs out.
pub fn poll<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let found = probe();
        if found.is_some() || Instant::now() > deadline {
            return found;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Waits until `condition` holds, and fails the test, naming `what`, if it never does.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    assert!(poll(|| condition().then_some(())).is_some(), "gave up waiting until {what}");
}
