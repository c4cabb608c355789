//! Tor, built in: Arti on a thread of its own, behind the few calls that the node needs.
//!
//! It is a crate of its own, and names none of ours, so that Arti's generic code is compiled once.

mod client;
mod clock;
mod config;
mod onion;
mod progress;

use tor_error::ErrorReport;

pub use client::{Stream, Tor};
pub use clock::Skew;
pub use config::{Config, ConfigError, Options};
pub use onion::Onion;
pub use progress::Progress;

/// An error with all its causes, which is where Arti keeps the particulars.
fn failure(error: impl std::error::Error + 'static) -> std::io::Error {
    std::io::Error::other(error.report().to_string())
}
