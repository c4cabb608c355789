//! Peer addresses in one canonical form.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use url::{Host, Url};

/// The longest name that DNS and SOCKS5 can carry.
const MAX_NAME_BYTES: usize = 253;

/// Why text is not an [`Address`] or a [`Scheme`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AddressError {
    /// It is not shaped like one.
    #[error("expected an address such as {0}")]
    Shape(&'static str),
    /// No transport has that name.
    #[error(
        "{}: expected tcp, tor, i2p, nym or socks5, each with or without +tls, or unix",
        refusal_of(.0)
    )]
    Scheme(String),
}

fn refusal_of(scheme: &str) -> String {
    if Scheme::is_quic(scheme) {
        "the quic transport is not supported here, though darkirc 0.5.1 has it".into()
    } else {
        format!("unknown scheme {scheme:?}")
    }
}

/// A way to reach a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Network {
    /// Directly.
    Tcp,
    /// Through Tor.
    Tor,
    /// Through I2P.
    I2p,
    /// Through Nym.
    Nym,
    /// Through the proxy that the address names.
    Socks5,
    /// Through a Unix socket.
    Unix,
}

impl Network {
    const NAMES: [(Self, &str); 6] = [
        (Self::Tcp, "tcp"),
        (Self::Tor, "tor"),
        (Self::I2p, "i2p"),
        (Self::Nym, "nym"),
        (Self::Socks5, "socks5"),
        (Self::Unix, "unix"),
    ];

    /// Whether connections go through a proxy, which may hide us and may be slow.
    pub fn is_proxied(self) -> bool {
        !matches!(self, Self::Tcp | Self::Unix)
    }
}

/// The part of an address before `://`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Scheme {
    /// How the host is reached.
    pub network: Network,
    /// Whether TLS runs on top.
    pub tls: bool,
}

impl Scheme {
    /// `tcp`.
    pub const TCP: Self = Self { network: Network::Tcp, tls: false };
    /// `tcp+tls`.
    pub const TCP_TLS: Self = Self { network: Network::Tcp, tls: true };
    /// `tor`.
    pub const TOR: Self = Self { network: Network::Tor, tls: false };

    /// Whether `name` is that of the one transport of darkirc 0.5.1 that has no scheme here.
    pub fn is_quic(name: &str) -> bool {
        ["quic", "quic+tls"].iter().any(|quic| name.trim().eq_ignore_ascii_case(quic))
    }

    /// Whether addresses with this scheme mean anything to another node.
    pub fn is_shared(self) -> bool {
        !matches!(self.network, Network::Socks5 | Network::Unix)
    }
}

impl FromStr for Scheme {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let (name, tls) = text.strip_suffix("+tls").map_or((text, false), |name| (name, true));
        match Network::NAMES.iter().find(|(_, known)| *known == name) {
            Some(&(network, _)) if !(tls && network == Network::Unix) => Ok(Self { network, tls }),
            _ => Err(AddressError::Scheme(text.to_owned())),
        }
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = Network::NAMES.iter().find(|(network, _)| *network == self.network);
        write!(f, "{}{}", name.map_or("", |(_, name)| name), if self.tls { "+tls" } else { "" })
    }
}

/// A host and a port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Endpoint {
    pub host: Host,
    pub port: u16,
}

impl Endpoint {
    fn parse(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        Some(Self { host: parse_host(host)?, port: port.parse().ok()? })
    }

    /// The IP address, if it can be told without a lookup.
    pub fn ip(&self) -> Option<IpAddr> {
        match &self.host {
            Host::Ipv4(ip) => Some((*ip).into()),
            Host::Ipv6(ip) => Some((*ip).into()),
            Host::Domain(name) => (name == "localhost").then_some(Ipv4Addr::LOCALHOST.into()),
        }
    }

    pub fn has_suffix(&self, suffix: &str) -> bool {
        matches!(&self.host, Host::Domain(name) if name.ends_with(suffix))
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(socket: SocketAddr) -> Self {
        Self { host: ip_host(socket.ip()), port: socket.port() }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// Folds every spelling of a host, such as `0x7f.1` or `[::ffff:127.0.0.1]`, into one.
pub(super) fn parse_host(text: &str) -> Option<Host> {
    match Host::parse(text.trim_end_matches('.')).ok()? {
        Host::Ipv6(ip) => Some(ip_host(ip.into())),
        Host::Domain(name) => {
            let plain = name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b));
            // A final dot in disguise, such as `%2e`, would get past every check of a suffix.
            let whole = name.split('.').all(|label| !label.is_empty());
            (plain && whole && name.len() <= MAX_NAME_BYTES).then_some(Host::Domain(name))
        }
        ipv4 => Some(ipv4),
    }
}

fn ip_host(ip: IpAddr) -> Host {
    match ip.to_canonical() {
        IpAddr::V4(ip) => Host::Ipv4(ip),
        IpAddr::V6(ip) => Host::Ipv6(ip),
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Place {
    Host(Endpoint),
    Proxied { proxy: Endpoint, target: Endpoint },
    Socket(PathBuf),
}

/// Where a node listens. Two spellings of one address compare equal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    scheme: Scheme,
    place: Place,
}

impl Address {
    pub(super) fn new(scheme: Scheme, endpoint: Endpoint) -> Self {
        Self { scheme, place: Place::Host(endpoint) }
    }

    /// Its scheme.
    pub fn scheme(&self) -> Scheme {
        self.scheme
    }

    /// The socket's path, for a `unix` address.
    pub fn path(&self) -> Option<&Path> {
        match &self.place {
            Place::Socket(path) => Some(path),
            _ => None,
        }
    }

    /// The host and port, for an address whose host can be told without a lookup.
    pub fn socket_addr(&self) -> Option<SocketAddr> {
        self.endpoint().and_then(|endpoint| Some((endpoint.ip()?, endpoint.port).into()))
    }

    /// `host:port`, unless it is a `unix` address.
    pub fn host_and_port(&self) -> Option<String> {
        self.endpoint().map(ToString::to_string)
    }

    pub(super) fn endpoint(&self) -> Option<&Endpoint> {
        match &self.place {
            Place::Host(endpoint) | Place::Proxied { target: endpoint, .. } => Some(endpoint),
            Place::Socket(_) => None,
        }
    }

    pub(super) fn proxy(&self) -> Option<&Endpoint> {
        match &self.place {
            Place::Proxied { proxy, .. } => Some(proxy),
            _ => None,
        }
    }

    /// The address as the peer may see it: our proxy is none of its business.
    pub(super) fn without_proxy(&self) -> Self {
        let Place::Proxied { target, .. } = &self.place else { return self.clone() };
        let network = if target.has_suffix(".onion") { Network::Tor } else { Network::Tcp };
        Self::new(Scheme { network, ..self.scheme }, target.clone())
    }

    /// Whether it is on this machine.
    pub fn is_local(&self) -> bool {
        self.endpoint().is_none_or(|endpoint| endpoint.ip().is_some_and(|ip| ip.is_loopback()))
    }

    /// Whether anyone on the internet, or on its anonymity network, could reach it.
    pub(super) fn is_public(&self) -> bool {
        const PRIVATE_SUFFIXES: [&str; 5] = [".localhost", ".local", ".internal", ".lan", ".arpa"];
        self.endpoint().is_some_and(|endpoint| match endpoint.ip() {
            Some(ip) => is_public_ip(ip),
            None => {
                endpoint.host.to_string().contains('.')
                    && !PRIVATE_SUFFIXES.iter().any(|suffix| endpoint.has_suffix(suffix))
            }
        })
    }
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        const USUAL: AddressError = AddressError::Shape("tcp+tls://example.org:9600");
        let (scheme, rest) = text.trim().split_once("://").ok_or(USUAL)?;
        let scheme: Scheme = scheme.to_ascii_lowercase().parse()?;
        let rest = rest.strip_suffix('/').unwrap_or(rest);
        let place = match scheme.network {
            Network::Unix if rest.starts_with('/') => Place::Socket(rest.into()),
            Network::Unix => return Err(AddressError::Shape("unix:///run/darkirc/p2p.sock")),
            Network::Socks5 => rest
                .split_once('/')
                .and_then(|(proxy, target)| Endpoint::parse(proxy).zip(Endpoint::parse(target)))
                .map(|(proxy, target)| Place::Proxied { proxy, target })
                .ok_or(AddressError::Shape("socks5://127.0.0.1:9050/example.org:9600"))?,
            _ => Place::Host(Endpoint::parse(rest).ok_or(USUAL)?),
        };
        Ok(Self { scheme, place })
    }
}

impl TryFrom<&Url> for Address {
    type Error = AddressError;

    fn try_from(url: &Url) -> Result<Self, AddressError> {
        url.as_str().parse()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://", self.scheme)?;
        match &self.place {
            Place::Host(endpoint) => endpoint.fmt(f),
            Place::Proxied { proxy, target } => write!(f, "{proxy}/{target}"),
            Place::Socket(path) => path.display().fmt(f),
        }
    }
}

/// Whether `ip` is routed on the internet.
pub(super) fn is_public_ip(ip: IpAddr) -> bool {
    match ip.to_canonical() {
        IpAddr::V4(ip) => {
            let reserved = matches!(
                ip.octets(),
                [0 | 224.., ..] | [100, 64..=127, ..] | [192, 0, 0, _] | [198, 18 | 19, ..]
            );
            !(reserved
                || ip.is_private()
                || ip.is_loopback()
                || ip.is_link_local()
                || ip.is_documentation())
        }
        // Global unicast, less documentation and the tunnels that embed an IPv4 address.
        IpAddr::V6(ip) => match ip.segments() {
            [0x2001, 0 | 0xdb8, ..] | [0x2002, ..] => false,
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

/// The part of a host that one party is assumed to control: a name, an IPv4 address or an IPv6 /64.
pub(super) fn owner(host: &Host) -> Host {
    match host {
        Host::Ipv6(ip) => Host::Ipv6(Ipv6Addr::from_bits(ip.to_bits() & !u128::from(u64::MAX))),
        other => other.clone(),
    }
}
