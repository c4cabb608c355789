//! What every connection does besides its protocols: pings and the exchange of addresses.

use std::sync::Arc;

use super::address::owner;
use super::hosts::{Colour, Source};
use super::state::State;
use super::wire::{Addr, GetAddr, Ping, Pong};
use super::{Address, Channel, ChannelPtr, Message, Payload, Session};

/// The most that we ask for or take as a `getaddr`'s `max`. Twice this always fits an `addr`.
const MAX_ASKED: u32 = 100;

/// As many as darkirc 0.5.1 has outbound slots.
const SPARE_ASKS_FOR: u32 = 8;

/// darkirc 0.5.1 budgets this much for a shared URL.
const MAX_URL_BYTES: usize = 119;

/// Adds the handlers, and sends what follows a handshake.
pub fn attach(state: &Arc<State>, channel: &ChannelPtr) {
    answer_pings(channel);
    let shared = state.clone();
    on(channel, move |channel, request| send(channel, &answer(&shared, channel, &request)));
    let shared = state.clone();
    on(channel, move |channel, Addr { addrs }| {
        learn(&shared, source(channel), addrs);
        if channel.session() == Session::Seed {
            channel.stop();
        }
    });
    if channel.session() == Session::Probe {
        return;
    }
    let ours = state.advertised(channel.info().anonymous);
    if !channel.info().inbound && !ours.is_empty() {
        let now = state.unix_secs();
        send(channel, &Addr { addrs: ours.into_iter().map(|url| (url, now)).collect() });
    }
    ask(state, channel);
}

/// The same for a spare connection. It asks as every node does, whatever our settings, and it
/// neither gives addresses nor takes any: dialling one later would tie the spare to this node.
pub fn attach_to_spare(channel: &ChannelPtr) {
    answer_pings(channel);
    on(channel, |channel, _: GetAddr| send(channel, &Addr { addrs: Vec::new() }));
    on(channel, |_, _: Addr| ());
    let schemes = vec![channel.address().scheme().to_string()];
    send(channel, &GetAddr { max: SPARE_ASKS_FOR, schemes });
}

fn answer_pings(channel: &Channel) {
    on(channel, |channel, Ping { nonce }| send(channel, &Pong { nonce }));
    // Any frame is a sign of life, so a pong needs only to be well formed.
    on(channel, |_, _: Pong| ());
}

/// Asks the peer for addresses.
pub fn ask(state: &State, channel: &Channel) {
    let settings = &state.settings;
    let mut schemes = [&settings.active_profiles[..], &settings.mixed_profiles].concat();
    schemes.retain(|scheme| scheme.is_shared());
    schemes.sort();
    schemes.dedup();
    let schemes = schemes.iter().map(ToString::to_string).collect();
    send(channel, &GetAddr { max: settings.getaddrs_max.min(MAX_ASKED), schemes });
}

fn send<M: Message>(channel: &Channel, message: &M) {
    channel.trace_frame(M::NAME, "sent to");
    channel.send(message);
}

fn on<M: Message>(channel: &Channel, handler: impl Fn(&ChannelPtr, M) + Send + Sync + 'static) {
    channel.add_dispatch(move |channel, payload| match payload {
        Payload::Whole(message) => {
            channel.trace_frame(M::NAME, "received from");
            handler(channel, message);
        }
        Payload::Undecodable(error) => channel.strike(&format!("malformed {}: {error}", M::NAME)),
        Payload::Oversized { .. } => channel.strike(&format!("oversized {}", M::NAME)),
    });
}

fn answer(state: &State, channel: &Channel, request: &GetAddr) -> Addr {
    // This peer cannot tell who dialled it. It could, if we gave back an address that it had
    // earlier told to this node alone.
    if !channel.info().inbound && state.advertised(channel.info().anonymous).is_empty() {
        return Addr { addrs: Vec::new() };
    }
    let preferred: Vec<_> = request.schemes.iter().filter_map(|name| name.parse().ok()).collect();
    let hosts = state.hosts.lock();
    let shared =
        hosts.share(request.max.min(MAX_ASKED) as usize, &preferred, &mut rand::thread_rng());
    let shared = shared.into_iter().filter(|(address, _)| !state.bans.is_banned(address));
    Addr { addrs: shared.map(|(address, seen)| (address.to_string(), seen)).collect() }
}

fn source(channel: &Channel) -> Source {
    let address = channel.address();
    let info = channel.info();
    match address.endpoint() {
        _ if channel.session() == Session::Seed => Source::Trusted,
        Some(endpoint) if !(info.inbound && (info.anonymous || address.is_local())) => {
            Source::Peer(owner(&endpoint.host), address.is_local().then_some(endpoint.port))
        }
        _ => Source::Unnamed,
    }
}

fn learn(state: &State, source: Source, addrs: Vec<(String, u64)>) {
    let now = state.unix_secs();
    let mut news = false;
    for (url, last_seen) in addrs.into_iter().take(2 * MAX_ASKED as usize) {
        if let Ok(address) = url.parse()
            && let Some(colour) = first_colour(state, &address)
        {
            let mut hosts = state.hosts.lock();
            news |= hosts.insert(address.clone(), colour, last_seen.min(now), source.clone());
            hosts.note_named(&address, &source);
        }
    }
    if news {
        state.changed.notify(usize::MAX);
    }
}

/// Whether `address` may be in the host lists, and so be dialled and passed on.
pub fn is_shareable(state: &State, address: &Address) -> bool {
    address.scheme().is_shared()
        && address.endpoint().is_some_and(|endpoint| endpoint.port != 0)
        && address.to_string().len() <= MAX_URL_BYTES
        && (state.settings.localnet || address.is_public())
        && !state.settings.is_blacklisted(address)
        && !state.is_ours(address)
}

/// The list for an address that we are told of, or `None` if it is not to be kept.
pub fn first_colour(state: &State, address: &Address) -> Option<Colour> {
    let dialable = state.settings.can_dial(address);
    let kept = is_shareable(state, address) && !state.seeds.contains(address);
    kept.then_some(if dialable { Colour::Grey } else { Colour::Dark })
}
