//! Joins Arti to the network, and words its progress.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use darkirc_core::net::{self, NetError, OnionService, P2pPtr, Stream, TorClient};
use darkirc_tor::{Config, ConfigError, Options, Progress, Skew, Tor};
use humantime::format_duration;
use log::{info, warn};
use parking_lot::Mutex;

use super::{Settings, SharedStatus};

/// Beyond this much in its queues, Arti closes the circuits with the oldest data.
const QUEUE_BYTES: u32 = 16 << 20;

/// Each step is a line in IRC.
const PERCENT_STEP: u8 = 20;

/// Fails with the key of `[net]` that is wrong, and how.
pub fn check(settings: &Settings) -> Result<(), (&'static str, String)> {
    config(settings, Path::new("tor")).map(drop)
}

fn config(settings: &Settings, directory: &Path) -> Result<Config, (&'static str, String)> {
    let options = Options {
        directory,
        bridges: &settings.bridges,
        obfs4_program: settings.obfs4_program.as_deref(),
        arti_config: settings.arti_config.as_deref(),
        queue_bytes: QUEUE_BYTES,
    };
    Config::new(&options).map_err(|error| match error {
        ConfigError::Bridges(problem) => ("tor_bridges", problem),
        ConfigError::Obfs4Program(problem) => ("tor_obfs4_program", problem),
        ConfigError::ArtiConfig(problem) => ("tor_arti_config", problem),
    })
}

pub fn start(
    settings: &Settings,
    net: &net::Settings,
    p2p: &P2pPtr,
    status: &SharedStatus,
) -> Result<(), NetError> {
    let refuse = |(key, problem)| NetError::Setting { key: format!("net.{key}"), problem };
    let Some(directory) = net.p2p_datastore.as_ref().map(|it| it.join("tor")) else {
        return Err(refuse(("p2p_datastore", "the built-in Tor needs a directory".into())));
    };
    let config = config(settings, &directory).map_err(refuse)?;
    let has_bridges = !settings.bridges.is_empty();
    let (network, status, last) = (Arc::downgrade(p2p), status.clone(), Mutex::new(None));
    let report = move |progress: Progress| {
        if let Some(status) = &mut *status.lock() {
            status.bootstrap_percent = percent(&progress).or(status.bootstrap_percent);
        }
        let words = describe(&progress, has_bridges);
        if last.lock().replace(words.clone()).as_ref() == Some(&words) {
            return;
        }
        match progress {
            Progress::Starting(_) | Progress::Ready => info!("{words}"),
            _ => warn!("{words}"),
        }
        if let Some(p2p) = network.upgrade() {
            p2p.set_tor_trouble((progress != Progress::Ready).then_some(words));
        }
    };
    p2p.set_tor_trouble(Some(describe(&Progress::Starting(0), has_bridges)));
    let tor = Tor::start(config, Box::new(report)).map_err(|error| {
        let directory = directory.display();
        let problem = format!(
            "the built-in Tor can't use {directory}: {error}. If a file there is damaged, remove \
             the directory: it holds no key and no message"
        );
        refuse(("p2p_datastore", problem))
    })?;
    p2p.use_tor(Arc::new(BuiltIn { tor, visitors: net.inbound_connections }));
    Ok(())
}

fn percent(progress: &Progress) -> Option<u8> {
    match progress {
        Progress::Starting(percent) | Progress::Blocked(percent) => Some(*percent),
        Progress::Ready => Some(100),
        _ => None,
    }
}

fn describe(progress: &Progress, has_bridges: bool) -> String {
    const KEEPS_TRYING: &str = "The node keeps trying and never connects without Tor.";
    match progress {
        Progress::Starting(percent) => {
            format!("The built-in Tor is starting: {}%.", percent - percent % PERCENT_STEP)
        }
        Progress::Ready => "The built-in Tor is ready.".into(),
        Progress::Blocked(percent) => {
            let remedy = match has_bridges {
                true => "your bridges may be down or blocked: put new ones",
                false => "Tor may be blocked here: put bridges",
            };
            format!(
                "Tor is stuck at {percent}%. Check this machine's connection, and its date. If both \
                 are fine, {remedy} from https://bridges.torproject.org in net.tor_bridges. \
                 {KEEPS_TRYING}"
            )
        }
        Progress::WrongClock(skew) => format!(
            "Tor needs the right time, but your clock is {}. Set the date, time and time zone, \
             for example with `sudo timedatectl set-ntp true`. {KEEPS_TRYING}",
            match skew {
                Some(Skew::Ahead(by)) => format!("{} ahead", format_duration(*by)),
                Some(Skew::Behind(by)) => format!("{} behind", format_duration(*by)),
                None => "wrong".into(),
            }
        ),
        Progress::Obsolete => "The built-in Tor is too old for Tor's network. Upgrade darkirc, or \
                               install a Tor daemon and set net.tor_client = \"daemon\"."
            .into(),
        Progress::Failed(cause) => format!("The built-in Tor can't start: {cause}. {KEEPS_TRYING}"),
    }
}

struct BuiltIn {
    tor: Tor,
    visitors: usize,
}

#[async_trait]
impl TorClient for BuiltIn {
    async fn until_ready(&self) {
        self.tor.until_bootstrapped().await;
    }

    async fn dial(&self, host: String, port: u16) -> io::Result<Box<dyn Stream>> {
        Ok(Box::new(self.tor.dial(host, port).await?))
    }

    fn host(&self, key: Option<&str>, target: SocketAddr) -> io::Result<OnionService> {
        let onion = self.tor.host(key, target, self.visitors)?;
        Ok(OnionService { host: onion.host, key: Some(onion.key), running: onion.running })
    }
}
