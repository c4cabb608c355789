//! Probes addresses, so that the lists we use and share hold nodes that exist.

use std::sync::Arc;
use std::time::{Duration, Instant};

use smol::Timer;

use crate::net::hosts::Colour;
use crate::net::state::State;
use crate::net::{Address, NetError, Session};

const PROBES_PER_ROUND: usize = 4;

/// The time between rounds while the slots have nothing to dial until a probe succeeds.
const URGENT_INTERVAL: Duration = Duration::from_secs(1);

pub async fn run(state: Arc<State>) {
    let settings = &state.settings;
    loop {
        let urgent = settings.disable_greys && state.channels().is_empty();
        let interval = settings.greylist_refinery_interval;
        Timer::after(if urgent { interval.min(URGENT_INTERVAL) } else { interval }).await;
        // A node that neither seeks peers nor is public talks only to those it was told to.
        let private = settings.outbound_connections == 0 && state.external.lock().is_empty();
        if private || !(urgent || state.is_online()) {
            continue;
        }
        let connected = state.connected();
        let usable =
            |address: &Address| !connected.contains(address) && state.admit(address).is_ok();
        let now = Instant::now();
        let unix_secs = state.unix_secs();
        let due = state.hosts.lock().due(
            PROBES_PER_ROUND,
            usable,
            now,
            unix_secs,
            &mut rand::thread_rng(),
        );
        let probes: Vec<_> =
            due.into_iter().map(|a| smol::spawn(probe(state.clone(), a))).collect();
        for probe in probes {
            probe.await;
        }
    }
}

async fn probe(state: Arc<State>, address: Address) {
    match state.dial(&address, Session::Probe).await {
        Ok(channel) => {
            channel.stop();
            state.reached(&address, Colour::White);
        }
        Err(NetError::ProxyDown { .. }) => {}
        Err(error) => state.missed(&address, &error),
    }
}
