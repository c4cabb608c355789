//! JSON-RPC 2.0, one object a line. Anyone may reach the TCP port, so the methods that send and read
//! messages are served only on the owner's socket.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

pub(crate) mod client;
mod messages;
mod methods;
mod monitor;
mod params;
pub mod request;
mod sending;
mod server;
mod session;
pub(crate) mod socket;
pub mod status;

use darkirc_core::net::Address;

pub(crate) use methods::Extras;
pub use methods::{METHODS, Methods};
pub(crate) use monitor::MONITOR_METHODS;
pub(crate) use sending::{MAX_LINE_TEXT_BYTES, Outcome};
pub use server::serve;
pub(crate) use server::serve_node;
pub(crate) use session::MESSAGE_METHODS;
pub(crate) use socket::OwnerSocket;

/// The `[rpc]` table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// Where clients connect.
    pub listen: Address,
    /// Methods that are refused.
    pub disabled_methods: Vec<String>,
}
