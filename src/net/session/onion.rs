//! Keeps an onion service published, as a rule under the same name across restarts.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;
use std::{fs, io};

use smol::Timer;
use smol::future::{Boxed, FutureExt};
use zeroize::Zeroizing;

use super::PROXY_RETRY;
use crate::net::state::State;
use crate::net::transport::tor_control::{Control, OnionKey};
use crate::net::trouble::Part;
use crate::net::{Address, NetError, OnionService, Settings, timeout};
use crate::private_file;

const CONTROL_TIMEOUT: Duration = Duration::from_secs(30);

/// Where Debian's and upstream's Tor take commands.
const USUAL_CONTROL_PORTS: [&str; 2] = ["unix:///run/tor/control", "tcp://127.0.0.1:9051"];

pub struct Service {
    /// Our listener, which the service forwards to.
    listener: Address,
    key_file: Option<PathBuf>,
    key: Option<OnionKey>,
}

impl Service {
    /// Loads the key that belongs to the `configured` address, if there is one yet.
    pub fn load(state: &State, configured: &Address, listener: Address) -> Result<Self, NetError> {
        let port = configured.socket_addr().map_or(0, |socket| socket.port());
        let is_kept = state.keeps_onion_names.load(Ordering::SeqCst);
        let directory = state.settings.p2p_datastore.as_ref().filter(|_| is_kept);
        let key_file = directory.map(|directory| directory.join(format!("onion-{port}.key")));
        let Some(path) = &key_file else { return Ok(Self { listener, key_file, key: None }) };
        let refuse = |why: &dyn ToString| {
            NetError::setting(
                "net.p2p_datastore",
                format!("{}: {}", path.display(), why.to_string()),
            )
        };
        let key = match fs::read_to_string(path).map(Zeroizing::new) {
            Ok(text) => Some(OnionKey::parse(&text).ok_or_else(|| {
                refuse(&"not an onion key; restore it, or remove it to get a new address")
            })?),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(refuse(&error)),
        };
        Ok(Self { listener, key_file, key })
    }

    pub async fn run(mut self, state: Arc<State>) {
        let part = Part::Onion(self.listener.socket_addr());
        let advice = match state.tor.get() {
            Some(tor) => {
                tor.until_ready().await;
                ""
            }
            None => {
                " Let this user control Tor, on Debian with `sudo adduser $USER debian-tor` and a \
                 new login, or set net.tor_control."
            }
        };
        loop {
            let published = timeout(CONTROL_TIMEOUT, self.publish(&state)).await;
            match published.unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into())) {
                Ok((running, address)) => {
                    state.trouble.set(part, None);
                    log::info!("Published the onion service {address}");
                    if !state.is_ours(&address) {
                        state.external.lock().push(address);
                        state.changed.notify(usize::MAX);
                    }
                    running.await;
                }
                Err(error) => {
                    let problem = format!(
                        "Can't publish the onion service ({error}).{advice} The node keeps trying."
                    );
                    state.trouble.set(part, Some(problem));
                }
            }
            Timer::after(PROXY_RETRY).await;
        }
    }

    async fn publish(&mut self, state: &State) -> io::Result<(Boxed<()>, Address)> {
        let target = self.listener.socket_addr().ok_or(io::ErrorKind::InvalidInput)?;
        let OnionService { host, key: new_key, running } = match state.tor.get() {
            Some(tor) => tor.host(self.key.as_ref().map(OnionKey::expose), target)?,
            None => host_with_daemon(&state.settings, self.key.as_ref(), target).await?,
        };
        if self.key.is_none() {
            let key = new_key.and_then(|text| OnionKey::parse(&text));
            let key = key.ok_or_else(|| io::Error::other("Tor returned no key"))?;
            if let Some(path) = &self.key_file {
                private_file::replace(path, key.expose().as_bytes()).map_err(|error| {
                    io::Error::other(format!("net.p2p_datastore: {}: {error}", path.display()))
                })?;
            }
            self.key = Some(key);
        }
        let address = format!("{}://{host}:{}", self.listener.scheme(), target.port());
        Ok((running, address.parse().map_err(io::Error::other)?))
    }
}

async fn host_with_daemon(
    settings: &Settings,
    key: Option<&OnionKey>,
    target: SocketAddr,
) -> io::Result<OnionService> {
    let mut control = open_control(settings).await?;
    let (host, new_key) = control.add_onion(key, target).await?;
    let key = new_key.map(|key| Zeroizing::new(key.expose().to_owned()));
    Ok(OnionService { host, key, running: control.closed().boxed() })
}

async fn open_control(settings: &Settings) -> io::Result<Control> {
    let ports: Vec<Address> = match &settings.tor_control {
        Some(configured) => vec![configured.clone()],
        None => USUAL_CONTROL_PORTS.iter().filter_map(|port| port.parse().ok()).collect(),
    };
    let mut failures = Vec::new();
    for port in ports {
        match Control::open(&port, settings.tor_control_password.as_deref()).await {
            Ok(control) => return Ok(control),
            Err(error) => failures.push(format!("{port}: {error}")),
        }
    }
    Err(io::Error::other(failures.join("; ")))
}
