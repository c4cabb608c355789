//! Ways to reach a peer, and the choice between them.

mod built_in;
mod direct;
mod listener;
mod socks;
pub mod tls;
pub mod tor_control;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use smol::io::{AsyncRead, AsyncWrite};

use self::built_in::BuiltIn;
pub use self::built_in::{OnionService, TorClient};
pub use self::direct::{Tcp, Unix};
pub use self::listener::Listener;
use self::socks::Socks;
use super::{Address, NetError, Network, Scheme, Settings, timeout};

/// A byte stream to a peer.
pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

pub type BoxStream = Box<dyn Stream>;

/// A connection that we made.
pub struct Dialled {
    pub stream: BoxStream,
    /// Our end, if the peer sees it too.
    pub local: Option<SocketAddr>,
}

/// Opens streams over one network. TLS is added by the caller.
#[async_trait]
pub trait Transport: Send + Sync {
    /// Completes once a failure to dial would say something about the host.
    async fn until_ready(&self) {}

    async fn dial(&self, address: &Address) -> Result<Dialled, NetError>;
}

/// How an address is reached.
pub struct Route {
    pub transport: Box<dyn Transport>,
    /// The profile whose timeouts apply.
    pub profile: Scheme,
}

impl Route {
    /// The same, but what would go to Tor's daemon goes to `tor`, if there is one.
    pub fn with_tor(self, tor: Option<&Arc<dyn TorClient>>) -> Self {
        match tor {
            Some(tor) if self.profile.network == Network::Tor => {
                Self { transport: Box::new(BuiltIn(tor.clone())), ..self }
            }
            _ => self,
        }
    }

    /// Connects. The time limit starts once the transport is ready.
    pub async fn dial(&self, address: &Address, limit: Duration) -> Result<Dialled, NetError> {
        self.transport.until_ready().await;
        let dialled = timeout(limit, self.transport.dial(address)).await;
        dialled.unwrap_or(Err(NetError::TimedOut("connecting")))
    }
}

/// The only place that decides whether a connection is direct. Anything not allowed is refused.
/// `allow_private` says whether a name may resolve to a private address.
pub fn route(
    settings: &Settings,
    address: &Address,
    allow_private: bool,
) -> Result<Route, NetError> {
    let scheme = address.scheme();
    let profile = profile_for(settings, scheme).ok_or(NetError::Refused(
        "its scheme is in neither net.active_profiles nor net.mixed_profiles",
    ))?;
    let proxy = match profile.network {
        Network::Unix => return Ok(Route { transport: Box::new(Unix), profile }),
        Network::Tcp => {
            let hidden = |suffix| address.endpoint().is_some_and(|e| e.has_suffix(suffix));
            if hidden(".onion") || hidden(".i2p") {
                return Err(NetError::Refused("looking up a hidden name in the DNS would leak it"));
            }
            return Ok(Route { transport: Box::new(Tcp { allow_private }), profile });
        }
        Network::Socks5 => address.proxy().or(settings.tor_socks5_proxy.endpoint()),
        Network::Tor => settings.tor_socks5_proxy.endpoint(),
        Network::I2p => settings.i2p_socks5_proxy.endpoint(),
        Network::Nym => settings.nym_socks5_proxy.endpoint(),
    };
    let proxy = proxy.ok_or(NetError::Refused("its proxy has no host and port"))?.clone();
    Ok(Route { transport: Box::new(Socks { network: profile.network, proxy }), profile })
}

/// The active profile that carries `scheme`. A mixed scheme is never dialled directly.
pub fn profile_for(settings: &Settings, scheme: Scheme) -> Option<Scheme> {
    let active = settings.active_profiles.contains(&scheme);
    let mixed = settings.mixed_profiles.contains(&scheme);
    if active && (!mixed || scheme.network != Network::Tcp) {
        return Some(scheme);
    }
    let proxies: &[Network] = match scheme.network {
        _ if !mixed => &[],
        Network::Tcp => &[Network::Tor, Network::Socks5, Network::Nym],
        Network::Tor => &[Network::Tor, Network::Socks5],
        Network::I2p => &[Network::I2p],
        Network::Nym => &[Network::Nym],
        Network::Socks5 | Network::Unix => &[],
    };
    let profile = |proxy| settings.active_profiles.iter().find(|active| active.network == proxy);
    proxies.iter().copied().find_map(profile).copied()
}
