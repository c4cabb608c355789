//! The IRC server through which people use the node. It is a client of [`crate::chat::Chat`].
//!
//! Each layer uses only those below it:
//!
//! | Files | Job |
//! |---|---|
//! | `server`, `connection`, `handshake` | the tasks, and each client's socket |
//! | `commands` | answers one line |
//! | `shared`, `hub` | what all connections share, behind a lock that is never held across an `await` |
//! | `client`, `feed`, `follow` | one connection's queue of replies, and its place in each conversation |
//! | `render`, `line`, `text` | messages as lines, and lines as bytes |

mod caps;
mod certificate;
mod client;
mod commands;
mod connection;
mod error;
mod feed;
mod follow;
mod handshake;
mod hub;
mod limits;
mod line;
mod listener;
mod monitor;
mod multiline;
mod reader;
mod render;
mod roster;
mod server;
mod service;
mod settings;
mod shared;
mod silence;
mod status;
mod text;
mod watchdog;
mod wildcard;

pub(crate) use certificate::Certificate;
pub use certificate::TlsFiles;
pub use error::ListenError;
pub(crate) use handshake::TLS_HANDSHAKE;
pub use line::Line;
pub use listener::Listener;
pub use server::IrcServer;
pub use service::Service;
pub(crate) use settings::{DEFAULT_SERVER_NAME, Reloaded, Setup};
pub use settings::{Parts, Settings};
