//! Telling which connections lead to the same node, or to this one, when no node has a name.
//!
//! A peer is known by the address that we dialled, or by its IP address. On loopback, where all
//! share one, the handshake helps. Each lists a fresh nonce, and for each of the sender's other
//! loopback connections a hash of the two nonces. Nothing is ever sent twice, and only the node at
//! the far end of both connections can check the hash.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Address;
use super::address::owner;
use super::wire::Version;

/// A feature's number is too short for a nonce, so that follows in its name, in hex.
const NONCE_FEATURE: &str = "nonce:";
const TWIN_FEATURE: &str = "twin";
/// Keeps a `version` within its size.
const MAX_TWINS: usize = 64;

/// Stands for one of a peer's addresses. It never leaves the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PeerName(pub u64);

impl PeerName {
    fn of(address: &Address) -> Self {
        let host = match address.endpoint() {
            Some(endpoint) if address.is_local() => format!("port {}", endpoint.port),
            Some(endpoint) => owner(&endpoint.host).to_string(),
            None => address.to_string(),
        };
        Self(u64::from_le_bytes(short_hash(&[host.as_bytes()])))
    }
}

/// Which node a connection leads to, as far as can be told.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    name: PeerName,
    /// What else it may be known by. These rest on its word.
    aliases: Vec<PeerName>,
}

impl Identity {
    /// A node with this one name.
    pub fn new(name: PeerName) -> Self {
        Self { name, aliases: Vec::new() }
    }

    /// The node that we dialled at `address`, or that came from there, and that `claims` to listen
    /// at those addresses. `twin` is its name on another connection that is proven to lead to it.
    pub(super) fn of(
        address: &Address,
        inbound: bool,
        anonymous: bool,
        twin: Option<PeerName>,
        claims: &[Address],
    ) -> Self {
        let is_shared = inbound && (anonymous || address.is_local());
        let seen = PeerName::of(address);
        let seen = if is_shared { PeerName(rand::random()) } else { seen };
        let mut aliases: Vec<_> = claims.iter().map(PeerName::of).collect();
        let Some(twin) = twin else { return Self { name: seen, aliases } };
        aliases.push(seen);
        Self { name: twin, aliases }
    }

    /// The name that it shares with other connections only if they do lead to the same host.
    pub fn name(&self) -> PeerName {
        self.name
    }

    /// Every name that it may have.
    pub(crate) fn names(&self) -> impl Iterator<Item = PeerName> {
        self.aliases.iter().copied().chain([self.name])
    }
}

type Nonce = [u8; 16];

/// The `nonce:` and `twin` features of a peer's handshake.
pub(super) struct PeerNonce {
    nonce: Nonce,
    twins: Vec<u32>,
}

impl PeerNonce {
    pub fn read(features: &[(String, u32)]) -> Option<Self> {
        let digits = features.iter().find_map(|(name, _)| name.strip_prefix(NONCE_FEATURE))?;
        let nonce = hex::decode(digits).ok()?.try_into().ok()?;
        let twins = features.iter().filter(|(name, _)| name == TWIN_FEATURE);
        Some(Self { nonce, twins: twins.map(|&(_, hash)| hash).collect() })
    }

    /// Whether one node made both.
    pub fn is_twin(&self, other: &Self) -> bool {
        self.twins.contains(&twin_hash(&other.nonce, &self.nonce))
            || other.twins.contains(&twin_hash(&self.nonce, &other.nonce))
    }
}

/// The nonce of one of our connections. It counts for as long as this is kept.
pub(super) struct OwnNonce {
    nonce: Nonce,
    is_inbound: bool,
    is_local: bool,
}

/// The nonces of our connections, oldest first.
#[derive(Default)]
pub(super) struct Nonces(Mutex<Vec<Weak<OwnNonce>>>);

impl Nonces {
    /// Lists a new nonce in `version`. `is_local` is for a direct connection on loopback.
    pub fn add_to(&self, is_inbound: bool, is_local: bool, version: &mut Version) -> Arc<OwnNonce> {
        let own = Arc::new(OwnNonce { nonce: rand::random(), is_inbound, is_local });
        version.features.push((format!("{NONCE_FEATURE}{}", hex::encode(own.nonce)), 1));
        let mut live = self.0.lock();
        live.retain(|other| other.strong_count() > 0);
        let others = live.iter().rev().filter_map(Weak::upgrade);
        for other in others.filter(|other| is_local && other.is_local).take(MAX_TWINS) {
            version.features.push((TWIN_FEATURE.to_owned(), twin_hash(&other.nonce, &own.nonce)));
        }
        live.push(Arc::downgrade(&own));
        own
    }

    /// Whether one of our listeners made this nonce. The nonces that we dialled with do not count,
    /// or two hosts could learn that one node had dialled them both.
    pub fn listener_made(&self, peer_nonce: &PeerNonce) -> bool {
        let is_it = |own: Arc<OwnNonce>| own.is_inbound && own.nonce == peer_nonce.nonce;
        self.0.lock().iter().filter_map(Weak::upgrade).any(is_it)
    }
}

fn twin_hash(earlier: &Nonce, later: &Nonce) -> u32 {
    u32::from_le_bytes(short_hash(&[earlier, later]))
}

fn short_hash<const N: usize>(parts: &[&[u8]]) -> [u8; N] {
    let mut hash = [0; N];
    blake3::Hasher::new().update(&parts.concat()).finalize_xof().fill(&mut hash);
    hash
}
