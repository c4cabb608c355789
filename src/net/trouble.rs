//! Problems on this machine that keep us off the network, in words for the user.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use event_listener::Event;
use parking_lot::Mutex;

use crate::net::{NetError, Network};

/// What can be in trouble, the most pressing first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    TorClient,
    Proxy(Network),
    Magic,
    Seeds,
    Onion(Option<SocketAddr>),
}

#[derive(Default)]
pub struct Trouble {
    problems: Mutex<BTreeMap<Part, String>>,
    pub changed: Event,
}

impl Trouble {
    /// The most pressing problem.
    pub fn first(&self) -> Option<String> {
        self.problems.lock().values().next().cloned()
    }

    /// Records whether `part` has a problem, and logs a change.
    pub fn set(&self, part: Part, problem: Option<String>) {
        let mut problems = self.problems.lock();
        if problems.get(&part) == problem.as_ref() {
            return;
        }
        match problem {
            Some(problem) => {
                // Whoever runs the client knows its progress from its faults, and logs both.
                if part != Part::TorClient {
                    log::warn!("{problem}");
                }
                problems.insert(part, problem);
            }
            None => {
                problems.remove(&part);
            }
        }
        self.changed.notify(usize::MAX);
    }

    /// Learns from the outcome of a dial over `network` whether its proxy is there.
    pub fn dialled(&self, network: Network, error: Option<&NetError>) {
        let problem = match error {
            Some(NetError::ProxyDown { proxy, .. }) => Some(proxy_advice(network, proxy)),
            _ => None,
        };
        self.set(Part::Proxy(network), problem);
    }
}

fn proxy_advice(network: Network, proxy: &str) -> String {
    let (name, fix) = match network {
        Network::Tor => (
            "Tor",
            "Start it with `sudo apt install tor && sudo systemctl start tor`, or set \
             net.tor_socks5_proxy, or do without it: set net.tor_client = \"built-in\"",
        ),
        Network::I2p => (
            "The I2P router",
            "Start it with `sudo apt install i2pd && sudo systemctl start i2pd`, or set \
             net.i2p_socks5_proxy",
        ),
        Network::Nym => {
            ("The Nym client", "Start it with `nym-socks5-client run`, or set net.nym_socks5_proxy")
        }
        _ => ("The proxy", "Start it, or correct the socks5:// address"),
    };
    format!(
        "{name} is not running: no SOCKS5 proxy answers at {proxy}. {fix}. The node keeps trying \
         and never connects without it."
    )
}
