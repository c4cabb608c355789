//! Spare connections: each on a Tor circuit of its own, with nothing that ties it to this node.
//!
//! One looks like a darkirc 0.5.1 that does not listen. It is no peer, no protocol hears of it, and
//! how it fares changes nothing that peers can see, such as the host lists.

use std::collections::VecDeque;
use std::sync::Arc;

use event_listener::EventListener;
use rand::seq::SliceRandom;

use crate::net::address::owner;
use crate::net::establish::{NewStream, SpareHandshake};
use crate::net::state::State;
use crate::net::{Address, ChannelPtr, NetError, Network, Session, Settings};

/// How many of the latest hosts are avoided, so that the same few do not see every message.
const RECENT_HOSTS: usize = 4;

/// Opens spare connections.
pub struct SpareDialler {
    state: Arc<State>,
    recent: VecDeque<Address>,
}

impl SpareDialler {
    pub(in crate::net) fn new(state: Arc<State>) -> Self {
        Self { state, recent: VecDeque::new() }
    }

    /// Whether the node dials through Tor at all.
    pub fn is_possible(&self) -> bool {
        self.state.settings.uses_tor()
    }

    /// Fires when there may be new hosts to choose from.
    pub fn listen(&self) -> EventListener {
        self.state.changed.listen()
    }

    /// Fires when the machine wakes from a suspend, which leaves a connection dead.
    pub fn woke(&self) -> EventListener {
        self.state.woke.listen()
    }

    /// A host for the next spare: a stranger if a fresh one is known, and otherwise a peer that we
    /// dialled. No host gets every spare while there is another.
    pub fn choose(&mut self) -> Option<Address> {
        let state = &self.state;
        let connected = state.connected();
        let channels = state.channels();
        let dialled = channels.iter().filter(|channel| !channel.info().inbound);
        let neighbours: Vec<_> = dialled.map(|channel| channel.address()).collect();
        let lists = state.hosts.lock();
        let [common, saved] = lists.for_spares().map(|mut strangers| {
            strangers.retain(|address| !connected.contains(address));
            strangers
        });
        let mut hosts = Vec::new();
        for mut list in [common, saved, neighbours] {
            list.shuffle(&mut rand::thread_rng());
            hosts.extend(list.into_iter().filter(|address| is_usable(state, address)));
        }
        let host = |address: &Address| address.endpoint().map(|endpoint| owner(&endpoint.host));
        let last_use = |address| self.recent.iter().rposition(|used| host(used) == host(address));
        let chosen = hosts.into_iter().min_by_key(|&address| last_use(address))?.clone();
        if self.recent.len() == RECENT_HOSTS {
            self.recent.pop_front();
        }
        self.recent.push_back(chosen.clone());
        Some(chosen)
    }

    /// Connects to a host from [`SpareDialler::choose`].
    pub async fn dial(&self, address: Address) -> Result<ChannelPtr, NetError> {
        let state = &self.state;
        let route = state.route(&address, false)?;
        // The interval between pings would show our settings.
        let timeouts = Settings::default().timeouts(route.profile, true);
        let stream = route.dial(&address, timeouts.reply).await?.stream;
        let spare = Some(SpareHandshake { unix_secs: common_clock(state) });
        let session = Session::Probe;
        state
            .establish(NewStream { stream, address, session, anonymous: true, timeouts, spare })
            .await
    }
}

/// Only Tor gives each connection a circuit of its own.
fn is_usable(state: &State, address: &Address) -> bool {
    let route = state.route(address, false);
    route.is_ok_and(|route| route.profile.network == Network::Tor)
        && !state.is_ours(address)
        && state.admit(address).is_ok()
}

/// The median of the dialled peers' clocks and ours. Of two in the middle, the one nearer to ours
/// counts, so that no single peer can set it.
fn common_clock(state: &State) -> u64 {
    let channels = state.channels();
    let dialled = channels.iter().map(|channel| channel.info()).filter(|info| !info.inbound);
    let mut offsets: Vec<_> = dialled.map(|info| info.clock_offset_ms).chain([0]).collect();
    offsets.sort_unstable();
    let middle = [(offsets.len() - 1) / 2, offsets.len() / 2].map(|place| offsets[place]);
    let offset_ms = middle.into_iter().min_by_key(|offset| offset.unsigned_abs()).unwrap_or(0);
    state.unix_secs().saturating_add_signed(offset_ms / 1000)
}
