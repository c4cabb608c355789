//! `darkirc status`, and the method behind it.

use std::fmt;
use std::io;

use darkirc_core::net::Address;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::client::{CallError, Client};
use crate::delivery::span;
use crate::health::{Obstacle, Route};
use crate::logging::printable;
use crate::tor;

pub(crate) const STATUS: &str = "node.status";

/// More undelivered messages than this are only counted.
const MAX_LISTED: usize = 20;

/// A smaller difference from the peers' clocks does no harm.
const NOTABLE_SKEW_MS: u64 = 20_000;

/// The result of `node.status`.
#[derive(Serialize, Deserialize)]
pub(crate) struct NodeStatus<U> {
    pub peers: usize,
    pub synced: bool,
    pub slots_synced: u32,
    pub slots_to_sync: u32,
    pub events: usize,
    pub clock_skew_ms: i64,
    pub trouble: Option<String>,
    pub undelivered: Vec<U>,
    #[serde(flatten)]
    pub overview: Option<Overview>,
}

/// The part of that which an earlier release lacks.
#[derive(Serialize, Deserialize)]
pub(crate) struct Overview {
    pub version: String,
    pub uptime_secs: u64,
    pub route: Route,
    pub tor: Option<tor::Status>,
    pub rpc_listen: String,
    pub can_deliver: bool,
    pub obstacles: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connections: Option<Vec<Value>>,
}

/// The result as a client reads it.
pub(crate) type Status = NodeStatus<Undelivered>;

#[derive(Deserialize)]
pub(crate) struct Undelivered {
    msgid: String,
    short_id: Option<String>,
    target: String,
    state: String,
    reason: String,
}

/// Asks the node at `address` how it is doing, and puts that in words.
pub fn report(address: &Address) -> Result<String, String> {
    Ok(Status::read(&ask(address)?)?.to_string())
}

/// The result of `node.status`, from the TCP port.
pub(crate) fn ask(address: &Address) -> Result<Value, String> {
    let result = Client::on_port(address)
        .map_err(CallError::Lost)
        .and_then(|mut client| client.call(STATUS, json!([])));
    result.map_err(|error| match error {
        CallError::Lost(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
            format!("no node answers at {address}: start darkirc, or correct rpc.rpc_listen")
        }
        _ => {
            format!("no status from {address} (rpc.rpc_listen): {}", printable(&error.to_string()))
        }
    })
}

impl Status {
    pub fn read(result: &Value) -> Result<Self, String> {
        Self::deserialize(result).map_err(|why| format!("the node's status cannot be read: {why}"))
    }

    /// Why the node cannot deliver. An earlier release does not say, but its numbers do.
    pub fn obstacles(&self) -> Vec<String> {
        match &self.overview {
            Some(overview) => overview.obstacles.clone(),
            None if self.peers == 0 => vec![Obstacle::NoPeers.to_string()],
            None if !self.synced => vec![Obstacle::Syncing.to_string()],
            None => Vec::new(),
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Peers:       {}", self.peers)?;
        match (self.synced, self.peers) {
            (true, _) => writeln!(f, "Sync:        done, {} events held", self.events)?,
            (false, 0) => writeln!(f, "Sync:        waiting for a peer")?,
            _ => writeln!(f, "Sync:        {} of {}", self.slots_synced, self.slots_to_sync)?,
        }
        if let Some(Overview { version, uptime_secs, route, tor, .. }) = &self.overview {
            let uptime = span(uptime_secs.saturating_mul(1000));
            writeln!(f, "Node:        darkirc {}, up {uptime}", printable(version))?;
            writeln!(f, "Route:       {}", route.name())?;
            if let Some(tor) = tor {
                writeln!(f, "Tor:         {tor}")?;
            }
        }
        if let Some(trouble) = &self.trouble {
            writeln!(f, "Problem:     {}", printable(trouble))?;
        }
        let skew_ms = self.clock_skew_ms.unsigned_abs();
        if skew_ms >= NOTABLE_SKEW_MS {
            let direction = if self.clock_skew_ms > 0 { "ahead of" } else { "behind" };
            writeln!(f, "Clock:       {} s {direction} the peers'; set it", skew_ms / 1000)?;
        }
        writeln!(f, "Undelivered: {}", self.undelivered.len())?;
        for Undelivered { msgid, short_id, target, state, reason } in
            self.undelivered.iter().take(MAX_LISTED)
        {
            let msgid = short_id.as_ref().unwrap_or(msgid);
            writeln!(f, "  {}", printable(&format!("{msgid} to {target}, {state}: {reason}")))?;
        }
        if self.undelivered.len() > MAX_LISTED {
            writeln!(f, "  and {} more", self.undelivered.len().saturating_sub(MAX_LISTED))?;
        }
        Ok(())
    }
}
