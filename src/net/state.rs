//! What the sessions share.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use event_listener::Event;
use parking_lot::Mutex;

use super::bans::Bans;
use super::buffers::Buffers;
use super::hosts::{Colour, Hosts};
use super::identity::{Nonces, PeerNonce};
use super::monitor::Monitor;
use super::transport::{self, Route, TorClient};
use super::trouble::Trouble;
use super::turns::Turns;
use super::{Address, ChannelId, ChannelPtr, NetError, Protocol, Settings};
use crate::clock::ClockPtr;

/// How many of its own addresses a node sends, and how many of a peer's we heed.
pub const MAX_EXTERNAL_ADDRS: usize = 4;

/// A channel that protocols know of.
pub struct Peer {
    pub channel: ChannelPtr,
    /// Where the peer says it listens.
    pub aliases: Vec<Address>,
    /// What its handshake said of this connection and its others.
    pub peer_nonce: Option<PeerNonce>,
}

pub struct State {
    pub settings: Settings,
    pub clock: ClockPtr,
    /// Takes the place of Tor's daemon.
    pub tor: OnceLock<Arc<dyn TorClient>>,
    /// Whether onion services keep their names from one start to the next.
    pub keeps_onion_names: AtomicBool,
    pub protocols: Mutex<Vec<Arc<dyn Protocol>>>,
    pub peers: Mutex<BTreeMap<ChannelId, Peer>>,
    /// The spare connection, which is no peer.
    pub spare: Mutex<Option<ChannelPtr>>,
    /// What each outbound slot is dialling or connected to, by its number.
    pub slots: Mutex<BTreeMap<usize, Address>>,
    pub hosts: Mutex<Hosts>,
    pub seeds: Vec<Address>,
    /// When a handshake last succeeded.
    pub last_contact: Mutex<Option<Instant>>,
    pub bans: Arc<Bans>,
    pub buffers: Arc<Buffers>,
    pub turns: Turns,
    pub monitor: Arc<Monitor>,
    pub trouble: Trouble,
    pub has_warned_of_magic: AtomicBool,
    pub has_warned_of_client: AtomicBool,
    pub listening: Mutex<Vec<Address>>,
    /// The configured external addresses, and onion services once published.
    pub external: Mutex<Vec<Address>>,
    /// Our ends of direct connections in their handshake. One that also arrives is to ourselves.
    pub dialling_from: Mutex<BTreeMap<SocketAddr, Address>>,
    /// The nonces of our handshakes, which show the same through a proxy or a port forward.
    pub nonces: Nonces,
    /// Addresses that those two have shown to be our own.
    pub own_aliases: Mutex<VecDeque<Address>>,
    /// Connections past their handshake whose socket is still open.
    pub open: AtomicUsize,
    /// The inbound ones among those.
    pub open_inbound: AtomicUsize,
    /// Inbound connections that are no longer peers, but still have their slots.
    pub closing_inbound: Mutex<BTreeMap<ChannelId, Address>>,
    pub stopping: AtomicBool,
    /// Peers or host lists have changed.
    pub changed: Event,
    /// The machine has woken from a suspend.
    pub woke: Event,
}

impl State {
    pub fn new(settings: Settings, clock: ClockPtr) -> Arc<Self> {
        Arc::new(Self {
            external: Mutex::new(settings.collect(|profile| &profile.external_addrs)),
            seeds: settings.collect(|profile| &profile.seeds),
            last_contact: Mutex::default(),
            bans: Arc::new(Bans::new(clock.clone())),
            monitor: Arc::new(Monitor::new(clock.clone())),
            settings,
            clock,
            tor: OnceLock::new(),
            keeps_onion_names: AtomicBool::new(true),
            buffers: Buffers::new(),
            turns: Turns::default(),
            protocols: Mutex::default(),
            peers: Mutex::default(),
            spare: Mutex::default(),
            slots: Mutex::default(),
            hosts: Mutex::default(),
            nonces: Nonces::default(),
            trouble: Trouble::default(),
            has_warned_of_magic: AtomicBool::new(false),
            has_warned_of_client: AtomicBool::new(false),
            listening: Mutex::default(),
            dialling_from: Mutex::default(),
            own_aliases: Mutex::default(),
            open_inbound: AtomicUsize::new(0),
            closing_inbound: Mutex::default(),
            open: AtomicUsize::new(0),
            stopping: AtomicBool::new(false),
            changed: Event::new(),
            woke: Event::new(),
        })
    }

    pub fn unix_secs(&self) -> u64 {
        self.clock.now().wall_ms / 1000
    }

    /// How to reach `address`. `allow_private` says whether a name may resolve to a private address.
    pub fn route(&self, address: &Address, allow_private: bool) -> Result<Route, NetError> {
        Ok(transport::route(&self.settings, address, allow_private)?.with_tor(self.tor.get()))
    }

    pub fn channels(&self) -> Vec<ChannelPtr> {
        let peers = self.peers.lock();
        let live = peers.values().filter(|peer| !peer.channel.is_stopped());
        live.map(|peer| peer.channel.clone()).collect()
    }

    /// The addresses of our peers, as dialled and as they give them.
    pub fn connected(&self) -> HashSet<Address> {
        let peers = self.peers.lock();
        let addresses = peers.values().flat_map(|p| p.aliases.iter().chain([p.channel.address()]));
        addresses.cloned().collect()
    }

    /// Whether our own connection seems to work, so that a failure says something about a host.
    pub fn is_online(&self) -> bool {
        let recent = |at: Instant| at.elapsed() < self.settings.time_with_no_connections;
        !self.peers.lock().is_empty() || self.last_contact.lock().is_some_and(recent)
    }

    /// Records a handshake with an address from the host lists.
    pub fn reached(&self, address: &Address, colour: Colour) {
        self.hosts.lock().reached(address, colour, self.unix_secs());
        self.changed.notify(usize::MAX);
    }

    /// Records a failure to reach an address from the host lists.
    pub fn missed(&self, address: &Address, error: &NetError) {
        log::debug!("Can't connect to {address}: {error}");
        let ours = self.is_ours(address);
        let online = self.is_online();
        let mut hosts = self.hosts.lock();
        hosts.postpone(address, Instant::now(), &mut rand::thread_rng());
        if ours {
            hosts.remove(address);
        } else if online {
            hosts.blame(address);
        }
        self.changed.notify(usize::MAX);
    }

    /// Our external addresses for one connection. Hidden addresses go only over anonymous
    /// connections and IP addresses only over direct ones, so that no peer can link the two.
    pub fn advertised(&self, anonymous: bool) -> Vec<String> {
        let external = self.external.lock();
        let fitting = external.iter().filter(|a| a.scheme().network.is_proxied() == anonymous);
        fitting.take(MAX_EXTERNAL_ADDRS).map(ToString::to_string).collect()
    }

    pub fn is_ours(&self, address: &Address) -> bool {
        self.external.lock().contains(address)
            || self.listening.lock().contains(address)
            || self.own_aliases.lock().contains(address)
    }

    /// Stops every connection.
    pub fn hang_up(&self) {
        for channel in self.channels() {
            channel.stop();
        }
        if let Some(spare) = &*self.spare.lock() {
            spare.stop();
        }
    }

    /// Refuses a host that is blacklisted or banned.
    pub fn admit(&self, address: &Address) -> Result<(), NetError> {
        if self.settings.is_blacklisted(address) {
            Err(NetError::Refused("it is in net.blacklist"))
        } else if self.bans.is_banned(address) {
            Err(NetError::Refused("it is banned"))
        } else {
            Ok(())
        }
    }

    pub fn is_full(&self) -> bool {
        self.open_inbound.load(Ordering::SeqCst) >= self.settings.inbound_connections
    }
}
