//! The `[rpc]` and `[metrics]` tables.

use darkirc_core::net::Address;

use super::ConfigError;
use super::section::{self, Section};
use super::value::{list, listener, switch, text};
use crate::rpc;

pub(super) const RPC_LISTEN: &str = "tcp://127.0.0.1:9605";
const METRICS_EXAMPLE: &str = "tcp://127.0.0.1:9606";

/// The settings, and `owner_only`.
pub(super) fn read_rpc(mut table: Section<'_>) -> Result<(rpc::Settings, bool), ConfigError> {
    let listen = table.get_or("rpc_listen", RPC_LISTEN, listener(RPC_LISTEN, false))?;
    let is_owner_only = table.get("owner_only", switch)?.unwrap_or(false);
    if !listen.is_local() && !is_owner_only {
        table.warn("rpc_listen", "RPC has no password: whoever reaches it sees what you send");
    }
    let disabled_methods = table.get("rpc_disabled_methods", list(text))?.unwrap_or_default();
    let known = [&rpc::METHODS[..], &rpc::MONITOR_METHODS, &rpc::MESSAGE_METHODS].concat();
    for method in disabled_methods.iter().filter(|method| !known.contains(&method.as_str())) {
        let hint = section::suggest(method, known.iter().copied());
        table.warn("rpc_disabled_methods", format!("there is no method {method:?}{hint}"));
    }
    Ok((rpc::Settings { listen, disabled_methods }, is_owner_only))
}

pub(super) fn read_metrics(mut table: Section<'_>) -> Result<Option<Address>, ConfigError> {
    let listen = table.get("listen", listener(METRICS_EXAMPLE, false))?;
    if listen.as_ref().is_some_and(|address| !address.is_local()) {
        table.warn(
            "listen",
            "metrics have no password: whoever reaches them sees that you run darkirc",
        );
    }
    Ok(listen)
}
