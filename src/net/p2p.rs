//! Starting, stopping and inspecting a node's network.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use event_listener::EventListener;
use parking_lot::Mutex;
use smol::Task;
use url::Url;

use super::hosts::{self, Colour};
use super::session::{discovery, inbound, manual, onion, outbound, refinery, wake};
use super::state::State;
use super::transport::{self, Listener, TorClient};
use super::trouble::Part;
use super::{
    Activity, Address, ChannelId, ChannelPtr, NetError, Network, Protocol, Scheme, Session,
    Settings, SpareDialler, timeout,
};
use crate::clock::ClockPtr;
use crate::publisher::Subscription;

/// How long [`P2p::stop`] waits for connections to finish their frames.
const STOP_PATIENCE: Duration = Duration::from_secs(3);

/// Keeps our `version` within what peers accept.
const MAX_NODE_ID_BYTES: usize = 64;

/// One connection, for display.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChannelInfo {
    /// Its id.
    pub id: ChannelId,
    /// The peer's address.
    pub address: Address,
    /// Why it exists.
    pub session: Session,
}

/// The state of the network, for display.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NetInfo {
    /// Every peer.
    pub channels: Vec<ChannelInfo>,
    /// The channel in each outbound slot.
    pub outbound_slots: Vec<Option<ChannelId>>,
    /// Where others reach us.
    pub external_addrs: Vec<Address>,
    /// The sizes of the gold, white, grey and dark lists.
    pub hosts: [usize; 4],
}

/// A node's connections to the network. Dropping it closes them.
pub struct P2p {
    state: Arc<State>,
    tasks: Mutex<Vec<Task<()>>>,
}

/// A shared [`P2p`].
pub type P2pPtr = Arc<P2p>;

fn profile_key(profile: Scheme, key: &str) -> String {
    format!("net.profiles.\"{profile}\".{key}")
}

impl P2p {
    /// Checks `settings`. Nothing is opened until [`P2p::start`].
    pub fn new(settings: Settings, clock: ClockPtr) -> Result<Arc<Self>, NetError> {
        Self::check(&settings)?;
        Ok(Arc::new(Self { state: State::new(settings, clock), tasks: Mutex::default() }))
    }

    /// Refuses settings that contradict each other, rather than guess what was meant.
    pub fn check(settings: &Settings) -> Result<(), NetError> {
        if settings.node_id.len() > MAX_NODE_ID_BYTES {
            return Err(NetError::setting("net.node_id", "expected at most 64 bytes"));
        }
        for &mixed in &settings.mixed_profiles {
            if transport::profile_for(settings, mixed).is_none() {
                let problem = format!("no profile in net.active_profiles has a proxy for {mixed}");
                return Err(NetError::setting("net.mixed_profiles", problem));
            }
        }
        for (scheme, profile) in settings.active() {
            let refuse = |key, address: &Address, why: &str| {
                Err(NetError::setting(profile_key(scheme, key), format!("{address}: {why}")))
            };
            for (key, addresses) in [("seeds", &profile.seeds), ("peers", &profile.peers)] {
                for address in addresses {
                    if let Err(error) = transport::route(settings, address, true) {
                        return refuse(key, address, &error.to_string());
                    }
                }
            }
            for address in &profile.inbound {
                match address.scheme().network {
                    Network::Tcp | Network::Unix => {}
                    // Whoever reaches it is taken to have come through Tor, and told the onion name.
                    Network::Tor if address.is_local() => {}
                    Network::Tor => {
                        return refuse(
                            "inbound",
                            address,
                            "expected a loopback IP such as 127.0.0.1",
                        );
                    }
                    _ => {
                        let why = "can't listen on this scheme: listen on tcp://127.0.0.1:PORT, \
                                   and have the router forward to that";
                        return refuse("inbound", address, why);
                    }
                }
            }
            if let Some(address) = profile.external_addrs.iter().find(|a| !a.scheme().is_shared()) {
                return refuse("external_addrs", address, "other nodes can't use this scheme");
            }
        }
        Ok(())
    }

    /// Sets the memory that all connections share for what they send and receive. It is 20 MiB
    /// at first, and never under the 10 MiB that the largest message needs.
    pub fn set_buffer_bytes(&self, bytes: usize) {
        self.state.buffers.set_limit(bytes);
    }

    /// How much of that is in use.
    pub fn buffered_bytes(&self) -> usize {
        self.state.buffers.held()
    }

    /// Has `tor` carry all that would go to Tor's daemon. Call it once, before [`P2p::start`].
    pub fn use_tor(&self, tor: Arc<dyn TorClient>) {
        self.state.tor.get_or_init(|| tor);
    }

    /// Makes `problem` of that client the [`P2p::trouble`], before any other. It is not logged.
    pub fn set_tor_trouble(&self, problem: Option<String>) {
        self.state.trouble.set(Part::TorClient, problem);
    }

    /// Gives onion services new names, and stores no key for them. Call it before [`P2p::start`].
    pub fn use_new_onion_names(&self) {
        self.state.keeps_onion_names.store(false, Ordering::SeqCst);
    }

    /// Has `protocol` take part in every connection made from now on.
    pub fn register_protocol(&self, protocol: Arc<dyn Protocol>) {
        self.state.protocols.lock().push(protocol);
    }

    /// Opens the listeners and starts to connect.
    pub async fn start(&self) -> Result<(), NetError> {
        let state = &self.state;
        let mut tasks = Vec::new();
        let mut bound = Vec::new();
        let all = state.settings.collect(|profile| &profile.inbound);
        for (scheme, profile) in state.settings.active() {
            for address in &profile.inbound {
                if bound.contains(&address) {
                    continue;
                }
                bound.push(address);
                let listener = Listener::bind(address, &all).await.map_err(|error| {
                    let problem = format!("can't listen on {address}: {error}");
                    NetError::setting(profile_key(scheme, "inbound"), problem)
                })?;
                log::info!("Listening for peers on {}", listener.address());
                state.listening.lock().push(listener.address().clone());
                if address.scheme().network == Network::Tor {
                    let service = onion::Service::load(state, address, listener.address().clone())?;
                    tasks.push(smol::spawn(service.run(state.clone())));
                }
                tasks.push(smol::spawn(inbound::run(state.clone(), listener, scheme)));
            }
        }
        if let Some(path) = &state.settings.hostlist {
            hosts::file::load(state, path)?;
            tasks.push(smol::spawn(hosts::file::keep_saved(state.clone())));
        }
        if state.settings.outbound_connections > 0 {
            tasks.push(smol::spawn(outbound::run(state.clone())));
        }
        tasks.push(smol::spawn(discovery::run(state.clone())));
        tasks.push(smol::spawn(refinery::run(state.clone())));
        for address in state.settings.collect(|profile| &profile.peers) {
            tasks.push(smol::spawn(manual::run(state.clone(), address)));
        }
        tasks.push(smol::spawn(wake::run(state.clone())));
        self.tasks.lock().extend(tasks);
        Ok(())
    }

    /// Closes the listeners and all connections, for good.
    pub async fn stop(&self) {
        let state = &self.state;
        state.stopping.store(true, Ordering::SeqCst);
        let tasks = std::mem::take(&mut *self.tasks.lock());
        for task in tasks {
            task.cancel().await;
        }
        let closed = async {
            loop {
                let changed = state.changed.listen();
                state.hang_up();
                if state.open.load(Ordering::SeqCst) == 0 {
                    break;
                }
                changed.await;
            }
        };
        timeout(STOP_PATIENCE, closed).await;
        hosts::file::save(state).await;
        // Protocols usually hold this `P2p`.
        let protocols = std::mem::take(&mut *state.protocols.lock());
        drop(protocols);
    }

    /// Where it listens, with the ports that the system chose.
    pub fn listen_addrs(&self) -> Vec<Url> {
        self.state.listening.lock().iter().filter_map(|a| a.to_string().parse().ok()).collect()
    }

    /// Connects to `url` once, with no reconnection.
    pub async fn connect(&self, url: &Url) -> Result<ChannelPtr, NetError> {
        let state = self.state.clone();
        let address = Address::try_from(url)?;
        // On the executor, where every other call into a protocol is made.
        smol::spawn(async move { state.dial(&address, Session::Manual).await }).await
    }

    /// Opens spare connections.
    pub(crate) fn spare_dialler(&self) -> SpareDialler {
        SpareDialler::new(self.state.clone())
    }

    /// Whether it dials peers of its own choice.
    pub(crate) fn dials(&self) -> bool {
        let settings = &self.state.settings;
        settings.outbound_connections > 0 || !settings.collect(|profile| &profile.peers).is_empty()
    }

    /// Every peer, oldest first.
    pub fn channels(&self) -> Vec<ChannelPtr> {
        self.state.channels()
    }

    /// The state of the network, for display.
    pub fn info(&self) -> NetInfo {
        let describe = |channel: &ChannelPtr| ChannelInfo {
            id: channel.id(),
            address: channel.address().clone(),
            session: channel.session(),
        };
        let channels: Vec<_> = self.channels().iter().map(describe).collect();
        let outbound = channels.iter().filter(|channel| channel.session == Session::Outbound);
        let slots = self.state.slots.lock().clone();
        let in_slot = |number| {
            let address = slots.get(&number)?;
            outbound.clone().find(|channel| channel.address == *address).map(|channel| channel.id)
        };
        let outbound_slots = (0..self.state.settings.outbound_connections).map(in_slot).collect();
        let external_addrs = self.state.external.lock().clone();
        let hosts = self.state.hosts.lock();
        let hosts =
            [Colour::Gold, Colour::White, Colour::Grey, Colour::Dark].map(|c| hosts.count(c));
        NetInfo { channels, outbound_slots, external_addrs, hosts }
    }

    /// Says whether activity is published. At first it is not.
    pub fn switch_activity(&self, is_on: bool) {
        self.state.monitor.switch(is_on);
    }

    /// Receives what the network does while that switch is on.
    pub fn subscribe_to_activity(&self) -> Subscription<Activity> {
        self.state.monitor.subscribe()
    }

    /// What keeps the node off the network, such as Tor not running, and how to fix it.
    pub fn trouble(&self) -> Option<String> {
        self.state.trouble.first()
    }

    /// Completes when [`P2p::trouble`] next changes. Take it before reading that.
    pub fn trouble_changed(&self) -> EventListener {
        self.state.trouble.changed.listen()
    }
}

impl Drop for P2p {
    fn drop(&mut self) {
        self.state.stopping.store(true, Ordering::SeqCst);
        self.state.hang_up();
    }
}
