//! `darkirc status`, and the method behind it.

use std::fmt;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use darkirc_core::net::Address;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::logging::printable;

pub(super) const STATUS: &str = "node.status";

const PATIENCE: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: u64 = 64 << 20;

/// More undelivered messages than this are only counted.
const MAX_LISTED: usize = 20;

/// A smaller difference from the peers' clocks does no harm.
const NOTABLE_SKEW_MS: u64 = 20_000;

/// The result of `node.status`.
#[derive(Serialize, Deserialize)]
pub(super) struct NodeStatus<U> {
    pub peers: usize,
    pub synced: bool,
    pub slots_synced: u32,
    pub slots_to_sync: u32,
    pub events: usize,
    pub clock_skew_ms: i64,
    pub trouble: Option<String>,
    pub undelivered: Vec<U>,
}

#[derive(Deserialize)]
struct Undelivered {
    msgid: String,
    short_id: Option<String>,
    target: String,
    state: String,
    reason: String,
}

/// Asks the node at `address` how it is doing, and puts that in words.
pub fn report(address: &Address) -> Result<String, String> {
    let status = ask(address).map_err(|error| match error.kind() {
        io::ErrorKind::ConnectionRefused => {
            format!("no node answers at {address}: start darkirc, or correct rpc.rpc_listen")
        }
        _ => {
            format!("no status from {address} (rpc.rpc_listen): {}", printable(&error.to_string()))
        }
    })?;
    Ok(status.to_string())
}

fn ask(address: &Address) -> io::Result<NodeStatus<Undelivered>> {
    let mut socket = TcpStream::connect(address.host_and_port().unwrap_or_default())?;
    socket.set_read_timeout(Some(PATIENCE))?;
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": STATUS});
    socket.write_all(format!("{request}\n").as_bytes())?;
    let mut line = String::new();
    BufReader::new(socket.take(MAX_REPLY_BYTES)).read_line(&mut line)?;
    let reply: Value = serde_json::from_str(&line)?;
    match reply.get("result") {
        Some(result) => Ok(NodeStatus::deserialize(result)?),
        None => {
            let why = reply.pointer("/error/message").and_then(Value::as_str).unwrap_or_default();
            Err(io::Error::other(format!("{STATUS} was refused: {why}")))
        }
    }
}

impl fmt::Display for NodeStatus<Undelivered> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Peers:       {}", self.peers)?;
        match (self.synced, self.peers) {
            (true, _) => writeln!(f, "Sync:        done, {} events held", self.events)?,
            (false, 0) => writeln!(f, "Sync:        waiting for a peer")?,
            _ => writeln!(f, "Sync:        {} of {}", self.slots_synced, self.slots_to_sync)?,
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
