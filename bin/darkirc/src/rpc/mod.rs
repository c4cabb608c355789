//! JSON-RPC 2.0 over TCP, one object a line. Nothing but the monitor's switch changes anything.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

mod methods;
mod monitor;
pub mod request;
mod server;
pub mod status;

use darkirc_core::net::Address;

pub use methods::{METHODS, Methods};
pub(crate) use monitor::MONITOR_METHODS;
pub use server::serve;

/// The `[rpc]` table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// Where clients connect.
    pub listen: Address,
    /// Methods that are refused.
    pub disabled_methods: Vec<String>,
}
