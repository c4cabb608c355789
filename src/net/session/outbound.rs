//! Keeps the outbound slots filled from the host lists.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rand::Rng;
use smol::future::FutureExt;
use smol::{Task, Timer};
use url::Host;

use super::{PROXY_RETRY, STABLE};
use crate::net::hosts::{Colour, Source, Wanted};
use crate::net::state::State;
use crate::net::{Activity, Address, NetError, Session};

/// With no peer at all, no address waits longer than this for its next try.
const LONGEST_WAIT_WITHOUT_PEERS: Duration = Duration::from_secs(15);

struct Slot {
    source: Source,
    _task: Task<()>,
}

pub async fn run(state: Arc<State>) {
    let mut slots = BTreeMap::<Address, Slot>::new();
    let (done, finished) = smol::channel::bounded(state.settings.outbound_connections);
    let mut freed = None;
    loop {
        let changed = state.changed.listen();
        drop_duplicates(&state);
        let now = Instant::now();
        if state.channels().is_empty() {
            state.hosts.lock().retry_by(now + LONGEST_WAIT_WITHOUT_PEERS);
        }
        while let Some(number) = free_slot(&state)
            && let Some((address, source)) = choose(&state, &slots, now)
        {
            state.slots.lock().insert(number, address.clone());
            let state = state.clone();
            let done = done.clone();
            let dialled = address.clone();
            let task = smol::spawn(async move {
                hold(&state, number, &dialled).await;
                let _ = done.send((number, dialled)).await;
            });
            slots.insert(address, Slot { source, _task: task });
        }
        if let Some(number) = freed.take().filter(|number| !state.slots.lock().contains_key(number))
        {
            state.monitor.note(|| Activity::SlotSleeping(number));
        }
        let has_room = slots.len() < state.settings.outbound_connections;
        let retry_at = state.hosts.lock().next_retry(now).filter(|_| has_room);
        let other_news = async {
            let retry_due = async {
                retry_at.map_or_else(Timer::never, Timer::at).await;
            };
            changed.or(retry_due).await;
            None
        };
        if let Some((number, address)) = async { finished.recv().await.ok() }.or(other_news).await {
            slots.remove(&address);
            state.slots.lock().remove(&number);
            freed = Some(number);
        }
    }
}

/// The lowest number of a slot that is not in use.
fn free_slot(state: &State) -> Option<usize> {
    let in_use = state.slots.lock();
    (0..state.settings.outbound_connections).find(|number| !in_use.contains_key(number))
}

fn choose(
    state: &State,
    slots: &BTreeMap<Address, Slot>,
    now: Instant,
) -> Option<(Address, Source)> {
    let settings = &state.settings;
    let mut rng = rand::thread_rng();
    let mut taken = state.connected();
    taken.extend(slots.keys().cloned());
    taken.extend(settings.collect(|profile| &profile.peers));
    let neighbourhoods: HashSet<_> = slots.keys().filter_map(neighbourhood).collect();
    let wanted = Wanted {
        in_use: slots.values().map(|slot| &slot.source).collect(),
        most_per_source: (settings.outbound_connections / 2).max(1),
        least: if settings.disable_greys { Colour::White } else { Colour::Grey },
        prefer_known: rng.gen_range(0..100) < settings.known_peer_percent,
    };
    let usable = |address: &Address| {
        !taken.contains(address)
            && neighbourhood(address).is_none_or(|near| !neighbourhoods.contains(&near))
            && !state.is_ours(address)
            && state.admit(address).is_ok()
    };
    state.hosts.lock().pick(&wanted, usable, now, &mut rng)
}

/// Hosts that one party could well own together: a name, an IPv4 /16 or an IPv6 /32.
fn neighbourhood(address: &Address) -> Option<Host> {
    let endpoint = address.endpoint().filter(|_| address.is_public())?;
    Some(match &endpoint.host {
        Host::Ipv4(ip) => Host::Ipv4((ip.to_bits() >> 16 << 16).into()),
        Host::Ipv6(ip) => Host::Ipv6((ip.to_bits() >> 96 << 96).into()),
        name => name.clone(),
    })
}

/// Dials, and returns when the slot is free again.
async fn hold(state: &Arc<State>, slot: usize, address: &Address) {
    let monitor = &state.monitor;
    monitor.note(|| Activity::SlotConnecting(slot, address.clone()));
    let dialled = state.dial(address, Session::Outbound).await;
    monitor.note(|| match &dialled {
        Ok(channel) => Activity::SlotConnected(slot, channel.id(), address.clone()),
        Err(error) => Activity::SlotDisconnected(slot, error.to_string()),
    });
    match dialled {
        Ok(channel) => {
            let connected = Instant::now();
            state.reached(address, Colour::Gold);
            channel.until_stopped().await;
            monitor.note(|| Activity::SlotDisconnected(slot, "the connection has closed".into()));
            let mut hosts = state.hosts.lock();
            if connected.elapsed() > STABLE {
                hosts.forgive(address);
            }
            hosts.postpone(address, Instant::now(), &mut rand::thread_rng());
        }
        Err(NetError::ProxyDown { .. }) => {
            Timer::after(PROXY_RETRY).await;
        }
        Err(error) => state.missed(address, &error),
    }
}

/// When two nodes dial each other at once, the one with the greater address hangs up. A claim to
/// an address counts only from that IP address, or anyone could cut us off from a good peer.
fn drop_duplicates(state: &State) {
    let ours = state.advertised(false).into_iter().min();
    let ip = |address: &Address| address.socket_addr().map(|socket| socket.ip());
    let peers = state.peers.lock();
    let live = || peers.values().filter(|peer| !peer.channel.is_stopped());
    for dialled in live().filter(|peer| peer.channel.session() == Session::Outbound) {
        let address = dialled.channel.address();
        let twice = live().any(|other| {
            let info = other.channel.info();
            (info.inbound && !info.anonymous && other.aliases.contains(address))
                && ip(address).is_some_and(|dialled| Some(dialled) == ip(other.channel.address()))
        });
        if twice && ours > dialled.aliases.iter().map(ToString::to_string).min() {
            dialled.channel.stop();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::TestClock;
    use crate::net::Settings;

    #[test]
    fn one_neighbourhood_fills_one_slot() {
        let state = State::new(Settings::default(), TestClock::new(0));
        for host in ["11.1.0.1:1", "11.1.9.9:1", "11.2.0.1:1", "a.onion:1", "a.onion:2"] {
            let address = format!("tor://{host}").parse().unwrap();
            state.hosts.lock().insert(address, Colour::Grey, 0, Source::Trusted);
        }
        let mut slots = BTreeMap::new();
        while let Some((address, source)) = choose(&state, &slots, Instant::now()) {
            slots.insert(address, Slot { source, _task: smol::spawn(async {}) });
        }
        assert_eq!(slots.len(), 3);
    }
}
