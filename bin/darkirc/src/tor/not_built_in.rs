//! Stands for `built_in.rs` in a program that was built without Arti.

use darkirc_core::net::{self, NetError, P2pPtr};

use super::{Settings, SharedStatus};

const KEY: &str = "tor_client";
const PROBLEM: &str = "this darkirc was built without the cargo feature arti, so it has no Tor of \
                       its own: build it with `make`, or use a Tor daemon";

pub fn check(_: &Settings) -> Result<(), (&'static str, String)> {
    Err((KEY, PROBLEM.into()))
}

pub fn start(
    _: &Settings,
    _: &net::Settings,
    _: &P2pPtr,
    _: &SharedStatus,
) -> Result<(), NetError> {
    Err(NetError::Setting { key: format!("net.{KEY}"), problem: PROBLEM.into() })
}
