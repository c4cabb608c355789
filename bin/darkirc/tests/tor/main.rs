//! Nodes chat through onion services on a private Tor network. Run it with `make test-tor`.
//!
//! The network has its own directory authorities, and is in a namespace that has only loopback.

#![allow(clippy::restriction, reason = "a panic here is a failed test")]

#[path = "../node/support/mod.rs"]
pub mod support;

mod built_in;
mod choice;
mod daemon;
mod network;
mod settings;

use std::time::{Duration, Instant};

use support::Node;

/// A new network needs a few votes before onion services work.
const TOR_PATIENCE: Duration = Duration::from_secs(600);

#[track_caller]
fn wait_for_tor(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TOR_PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(500));
    }
    println!("{what} after {:.0?}", start.elapsed());
}

fn onion_address(node: &Node) -> String {
    let published = || node.rpc("p2p.get_info")["external_addrs"][0].as_str().map(str::to_owned);
    wait_for_tor("the onion service is published", || published().is_some());
    published().unwrap()
}

fn has_confirmed(node: &Node) -> bool {
    let records = node.rpc("delivery.list");
    records.as_array().unwrap().iter().any(|record| record["confirmed"] == true)
}
