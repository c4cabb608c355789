//! Accepts peers.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use smol::{Task, Timer};

use crate::net::address::owner;
use crate::net::establish::NewStream;
use crate::net::state::State;
use crate::net::transport::Listener;
use crate::net::{Address, NetError, Scheme, Session};

/// Beyond this many unfinished handshakes on a listener, the oldest is dropped.
pub const MAX_HANDSHAKES: usize = 64;

/// How many connections one public IPv4 address or IPv6 /64 may have to us.
const MAX_PER_HOST: usize = 4;

/// Accepts on `listener`, which is configured in `profile`.
pub async fn run(state: Arc<State>, listener: Listener, profile: Scheme) {
    let mut handshakes = VecDeque::<(Address, Task<()>)>::new();
    let behind_proxy = state.settings.active_profiles.iter().any(|s| s.network.is_proxied())
        || !state.advertised(true).is_empty();
    loop {
        smol::future::yield_now().await;
        let (stream, address) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                // Usually out of file descriptors, which only time can cure.
                log::warn!("Can't accept a peer on {}: {error}", listener.address());
                Timer::after(Duration::from_secs(1)).await;
                continue;
            }
        };
        handshakes.retain(|(_, task)| !task.is_finished());
        let anonymous = listener.address().scheme().network.is_proxied()
            || (profile.network.is_proxied() && !address.is_public())
            || (behind_proxy && address.is_local());
        if let Err(reason) = admit(&state, &address, handshakes.iter().map(|(from, _)| from)) {
            log::debug!("Refused {address}: {reason}");
            continue;
        }
        if handshakes.len() >= MAX_HANDSHAKES {
            handshakes.pop_front();
        }
        let timeouts = state.settings.timeouts(profile, anonymous);
        let session = Session::Inbound;
        let link = NewStream {
            stream,
            address: address.clone(),
            session,
            anonymous,
            timeouts,
            spare: None,
        };
        let state = state.clone();
        let from = address.clone();
        let handshake = smol::spawn(async move {
            if let Err(error) = state.establish(link).await {
                log::debug!("No handshake with {from}: {error}");
            }
        });
        handshakes.push_back((address, handshake));
    }
}

fn admit<'a>(
    state: &State,
    address: &Address,
    handshaking: impl Iterator<Item = &'a Address>,
) -> Result<(), NetError> {
    state.admit(address)?;
    if state.is_full() {
        return Err(NetError::Refused("net.inbound_connections is reached"));
    }
    let host = |address: &Address| address.endpoint().map(|endpoint| owner(&endpoint.host));
    let channels = state.channels();
    let connected = channels.iter().filter(|c| c.info().inbound).map(|c| host(c.address()));
    let closing = state.closing_inbound.lock();
    let others = connected.chain(handshaking.map(host)).chain(closing.values().map(host));
    let same_host = others.filter(|other| *other == host(address));
    if address.is_public() && same_host.count() >= MAX_PER_HOST {
        return Err(NetError::Refused("its host has enough connections"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::TestClock;
    use crate::net::Settings;

    #[test]
    fn a_public_host_gets_four_connections_and_none_once_banned() {
        let state = State::new(Settings::loopback(), TestClock::new(0));
        let from = |host: &str| format!("tcp://{host}:1").parse::<Address>().unwrap();
        let admits =
            |host, others| admit(&state, &from(host), vec![from(host); others].iter()).is_ok();
        assert_eq!([admits("11.0.0.1", 3), admits("11.0.0.1", 4)], [true, false]);
        assert!(admits("127.0.0.1", 4), "everyone who comes through Tor has this address");
        state.closing_inbound.lock().insert(crate::net::ChannelId(1), from("11.0.0.2"));
        assert!(!admits("11.0.0.2", 3), "one that is closing counts");
        state.bans.ban(&from("11.0.0.1"));
        assert!(!admits("11.0.0.1", 0));
    }
}
