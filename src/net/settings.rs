//! The `[net]` table.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use url::Host;

use super::address::parse_host;
use super::{Address, AddressError, Network, Scheme, transport};

/// The magic bytes of the public network.
pub const PUBLIC_MAGIC: [u8; 4] = [251, 229, 199, 181];

/// What [`Channel::ban`](super::Channel::ban) does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BanPolicy {
    /// Disconnects the peer and refuses its host for an hour.
    #[default]
    Strict,
    /// Only disconnects it.
    Relaxed,
}

/// A host that is never dialled, accepted or passed on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BlacklistEntry {
    host: Host,
    schemes: Vec<Scheme>,
    ports: Vec<u16>,
}

impl BlacklistEntry {
    /// Matches `host` with one of `schemes` and one of `ports`. An empty list matches all.
    pub fn new(host: &str, schemes: Vec<Scheme>, ports: Vec<u16>) -> Result<Self, AddressError> {
        let host = parse_host(host).or_else(|| parse_host(&format!("[{host}]")));
        let host = host.ok_or(AddressError::Shape("example.org or 192.0.2.1"))?;
        Ok(Self { host, schemes, ports })
    }

    pub(super) fn matches(&self, address: &Address) -> bool {
        address.endpoint().is_some_and(|endpoint| {
            endpoint.host == self.host
                && (self.schemes.is_empty() || self.schemes.contains(&address.scheme()))
                && (self.ports.is_empty() || self.ports.contains(&endpoint.port))
        })
    }
}

/// How long a connection may take over each step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timeouts {
    /// To connect, and to answer a request.
    pub reply: Duration,
    /// To finish the handshake.
    pub handshake: Duration,
    /// Between pings.
    pub heartbeat: Duration,
}

/// One `[net.profiles."SCHEME"]` table.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Profile {
    /// Nodes to ask for addresses.
    pub seeds: Vec<Address>,
    /// Nodes to stay connected to.
    pub peers: Vec<Address>,
    /// Where to listen.
    pub inbound: Vec<Address>,
    /// Where others reach us.
    pub external_addrs: Vec<Address>,
    /// See [`Timeouts::reply`].
    pub outbound_connect_timeout: Option<Duration>,
    /// See [`Timeouts::handshake`].
    pub channel_handshake_timeout: Option<Duration>,
    /// See [`Timeouts::heartbeat`].
    pub channel_heartbeat_interval: Option<Duration>,
}

/// Every network setting. The default has only Tor active and knows no seeds.
#[derive(Clone)]
pub struct Settings {
    /// Starts every frame, and keeps networks apart.
    pub magic_bytes: [u8; 4],
    /// Sent in our `version`. Anything but the empty string identifies us.
    pub node_id: String,
    /// The schemes that we dial, and the profiles that count.
    pub active_profiles: Vec<Scheme>,
    /// Schemes that we dial only through the proxy of an active profile.
    pub mixed_profiles: Vec<Scheme>,
    /// Addresses and timeouts by scheme.
    pub profiles: BTreeMap<Scheme, Profile>,
    /// Tor's SOCKS port, as a `tcp` address.
    pub tor_socks5_proxy: Address,
    /// The I2P router's SOCKS port, as a `tcp` address.
    pub i2p_socks5_proxy: Address,
    /// The Nym client's SOCKS port, as a `tcp` address.
    pub nym_socks5_proxy: Address,
    /// Tor's control port, as a `tcp` or `unix` address. Only an onion service needs it.
    /// If unset, Debian's socket is tried, and then port 9051.
    pub tor_control: Option<Address>,
    /// The control port's password, if it has one.
    pub tor_control_password: Option<String>,
    /// How many discovered peers to stay connected to.
    pub outbound_connections: usize,
    /// How many peers may be connected to us.
    pub inbound_connections: usize,
    /// The file that keeps the host lists.
    pub hostlist: Option<PathBuf>,
    /// The directory that keeps onion service keys.
    pub p2p_datastore: Option<PathBuf>,
    /// Hosts that we have nothing to do with.
    pub blacklist: Vec<BlacklistEntry>,
    /// What a ban does.
    pub ban_policy: BanPolicy,
    /// Whether private and loopback addresses from peers are dialled and passed on.
    pub localnet: bool,
    /// Whether outbound slots wait for an address to pass a probe.
    pub disable_greys: bool,
    /// The share of outbound slots that prefer addresses known to work.
    pub known_peer_percent: u8,
    /// How many addresses to ask a peer for.
    pub getaddrs_max: u32,
    /// The time between rounds of probes.
    pub greylist_refinery_interval: Duration,
    /// Probes pause once we have had no peer for this long, so that an outage costs no addresses.
    pub time_with_no_connections: Duration,
    /// The longest wait between searches for addresses while we have no peer.
    pub outbound_peer_discovery_cooloff_time: Duration,
    /// How long peers get to send addresses before the seeds are asked.
    pub outbound_peer_discovery_attempt_time: Duration,
}

fn local(port: u16) -> Address {
    Address::new(Scheme::TCP, SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into())
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            magic_bytes: PUBLIC_MAGIC,
            node_id: String::new(),
            active_profiles: vec![Scheme::TOR],
            mixed_profiles: Vec::new(),
            profiles: BTreeMap::new(),
            tor_socks5_proxy: local(9050),
            i2p_socks5_proxy: local(4447),
            nym_socks5_proxy: local(1080),
            tor_control: None,
            tor_control_password: None,
            outbound_connections: 8,
            inbound_connections: 8,
            hostlist: None,
            p2p_datastore: None,
            blacklist: Vec::new(),
            ban_policy: BanPolicy::default(),
            localnet: false,
            disable_greys: false,
            known_peer_percent: 70,
            getaddrs_max: 32,
            greylist_refinery_interval: Duration::from_secs(15),
            time_with_no_connections: Duration::from_secs(30),
            outbound_peer_discovery_cooloff_time: Duration::from_secs(30),
            outbound_peer_discovery_attempt_time: Duration::from_secs(5),
        }
    }
}

impl Settings {
    /// Listens on a free loopback port over `tcp`, and discovers nothing.
    pub fn loopback() -> Self {
        let profile = Profile { inbound: vec![local(0)], ..Profile::default() };
        Self {
            active_profiles: vec![Scheme::TCP],
            profiles: [(Scheme::TCP, profile)].into(),
            outbound_connections: 0,
            inbound_connections: 64,
            localnet: true,
            ..Self::default()
        }
    }

    /// The profile for `scheme`, made if there is none.
    pub fn profile_mut(&mut self, scheme: Scheme) -> &mut Profile {
        self.profiles.entry(scheme).or_default()
    }

    /// The profiles that count.
    pub fn active(&self) -> impl Iterator<Item = (Scheme, &Profile)> {
        let active = self.profiles.iter().filter(|(name, _)| self.active_profiles.contains(name));
        active.map(|(scheme, profile)| (*scheme, profile))
    }

    /// One of the lists of every active profile, without repeats.
    pub fn collect(&self, list: fn(&Profile) -> &Vec<Address>) -> Vec<Address> {
        let mut all: Vec<_> = self.active().flat_map(|(_, p)| list(p)).cloned().collect();
        all.sort();
        all.dedup();
        all
    }

    /// Whether an active profile can reach `address`.
    pub fn can_dial(&self, address: &Address) -> bool {
        transport::route(self, address, false).is_ok()
    }

    /// Whether the node dials through Tor, which alone gives it connections that cannot be linked.
    pub fn uses_tor(&self) -> bool {
        self.active_profiles.iter().any(|scheme| scheme.network == Network::Tor)
    }

    pub(super) fn is_blacklisted(&self, address: &Address) -> bool {
        self.blacklist.iter().any(|entry| entry.matches(address))
    }

    /// The timeouts of the profile for `scheme`. The defaults are longer if `anonymous`.
    pub(super) fn timeouts(&self, scheme: Scheme, anonymous: bool) -> Timeouts {
        let [reply, handshake, heartbeat] =
            if anonymous { [65, 55, 90] } else { [15, 10, 30] }.map(Duration::from_secs);
        let unset = Profile::default();
        let profile = self.profiles.get(&scheme).unwrap_or(&unset);
        Timeouts {
            reply: profile.outbound_connect_timeout.unwrap_or(reply),
            handshake: profile.channel_handshake_timeout.unwrap_or(handshake),
            heartbeat: profile.channel_heartbeat_interval.unwrap_or(heartbeat),
        }
    }
}
