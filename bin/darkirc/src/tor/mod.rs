//! Which Tor the node uses: the system's daemon, or the one that is built in.

#[cfg(feature = "arti")]
mod built_in;
#[cfg(not(feature = "arti"))]
#[path = "not_built_in.rs"]
mod built_in;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use darkirc_core::kvdb::{Batch, StoreError, StorePtr};
use darkirc_core::net::{self, Address, NetError, P2pPtr, timeout};
use log::info;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use smol::net::TcpStream;

use crate::exposure::{self, Exposure};

pub use built_in::check;

/// In the tree of [`Exposure`]. It is there if the datastore was last used with the built-in Tor.
const BUILT_IN_KEY: &[u8] = b"built-in tor";

/// A daemon on loopback that has not answered by now is there, but busy.
const PROBE_PATIENCE: Duration = Duration::from_secs(2);

/// The keys of `[net]` that choose a Tor client and set it up.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    /// `None` leaves the choice to [`Plan::new`].
    pub client: Option<Client>,
    pub bridges: Vec<String>,
    pub obfs4_program: Option<PathBuf>,
    pub arti_config: Option<PathBuf>,
    pub is_onion_name_new: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Client {
    Daemon,
    BuiltIn,
}

/// What `darkirc status` says of Tor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub client: Client,
    /// How far the built-in Tor has started. A daemon does not tell.
    pub bootstrap_percent: Option<u8>,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.bootstrap_percent {
            Some(percent) => write!(f, "built in, bootstrapped to {percent}%"),
            None => write!(f, "a daemon"),
        }
    }
}

/// The latest [`Status`], or `None` for a node that does not use Tor.
pub type SharedStatus = Arc<Mutex<Option<Status>>>;

/// The Tor that a node is about to use.
pub struct Plan {
    client: Option<Client>,
    settings: Settings,
    net: net::Settings,
}

impl Plan {
    /// Must be called before [`Exposure::record`].
    pub async fn new(
        net: &net::Settings,
        settings: &Settings,
        store: &StorePtr,
    ) -> Result<Self, StoreError> {
        let client = match settings.client {
            _ if !net.uses_tor() => None,
            Some(client) => Some(client),
            None if !cfg!(feature = "arti") => Some(Client::Daemon),
            None => Some(choose(&net.tor_socks5_proxy, store).await?),
        };
        Ok(Self { client, settings: settings.clone(), net: net.clone() })
    }

    /// Notes the choice durably, for the next start to keep to.
    pub async fn record(&self, store: &StorePtr) -> Result<(), StoreError> {
        let was_built_in = store.get(exposure::TREE, BUILT_IN_KEY)?.is_some();
        let batch = match (was_built_in, self.client) {
            (false, Some(Client::BuiltIn)) => Batch::default().put(BUILT_IN_KEY, Vec::new()),
            (true, Some(Client::Daemon)) => Batch::default().remove(BUILT_IN_KEY),
            _ => return Ok(()),
        };
        store.synced(store.write(exposure::TREE, batch)?).await
    }

    /// Sets `p2p` up, before it starts.
    pub fn start(self, p2p: &P2pPtr) -> Result<SharedStatus, NetError> {
        if self.settings.is_onion_name_new {
            p2p.use_new_onion_names();
        }
        let status = self.client.map(|client| Status {
            client,
            bootstrap_percent: (client == Client::BuiltIn).then_some(0),
        });
        let status = Arc::new(Mutex::new(status));
        match self.client {
            Some(Client::BuiltIn) => built_in::start(&self.settings, &self.net, p2p, &status)?,
            Some(Client::Daemon) => info!("Using the Tor daemon at {}", self.net.tor_socks5_proxy),
            None => {}
        }
        Ok(status)
    }
}

/// A datastore that may have relied on a daemon waits for it, even if it is down just now. The daemon may
/// have bridges, and without them the user's provider would see that they use Tor.
async fn choose(daemon: &Address, store: &StorePtr) -> Result<Client, StoreError> {
    if store.get(exposure::TREE, BUILT_IN_KEY)?.is_some() {
        return Ok(Client::BuiltIn);
    }
    if Exposure::is_recorded(store)? {
        return Ok(Client::Daemon);
    }
    let probe = TcpStream::connect(daemon.host_and_port().unwrap_or_default());
    Ok(match timeout(PROBE_PATIENCE, probe).await {
        Some(Err(_)) => Client::BuiltIn,
        Some(Ok(_)) | None => Client::Daemon,
    })
}
