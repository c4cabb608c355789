//! The IRC server through which people use the node.
//!
//! All state is in one `Hub` behind a lock that is never held across an `await`. Commands answer
//! through a queue. Chat lines, old and new, come from the `feed`, which reads the journal at the
//! client's own pace.

mod caps;
mod client;
mod commands;
mod connection;
mod feed;
mod history;
mod hub;
mod index;
mod line;
mod listener;
mod marks;
mod reader;
mod said;
mod server;
mod service;
mod status;
mod text;
mod watchdog;

pub use line::Line;
pub use listener::{ListenError, Listener, TlsFiles};
pub use server::{IrcServer, Parts, Settings};
pub use service::Service;

/// The dot makes it a name that no nick can have.
const SERVER_NAME: &str = "darkirc.local";
