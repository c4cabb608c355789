//! The config file and the flags that override it.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

mod budgets;
mod changes;
mod error;
mod file;
mod flags;
mod graph;
mod history;
mod irc_server;
mod keys;
mod locating;
mod monitoring;
mod net;
mod rln;
mod routes;
mod section;
mod sending;
mod slips;
#[cfg(test)]
mod tests;
mod tor;
mod unloaded;
mod value;

use std::path::{Path, PathBuf};
use std::time::Duration;

use darkirc_core::event_graph;
use darkirc_core::net::{Address, NetError, P2p, Settings as NetSettings};
use toml::Value;

pub use self::budgets::Budgets;
pub(crate) use self::changes::Fixed;
pub use self::error::ConfigError;
pub use self::file::DEFAULT_CONFIG;
use self::irc_server::{IRC_LISTEN, channel_name, irc_listener, irc_tls, server_name};
pub(crate) use self::locating::Location;
use self::monitoring::{read_metrics, read_rpc};
pub use self::rln::RateLimit;
use self::section::{Reading, Section};
pub(crate) use self::slips::may_be_secret;
pub(crate) use self::unloaded::SecretsOnDisk;
use self::value::{list, number, parsed, path, switch};
use crate::chat::{Contact, HistorySettings, Keyring};
use crate::cli::{Arguments, Cli, LegacyOverrides, Overrides};
use crate::delivery::SendMode;
use crate::exposure::Exposure;
use crate::irc::{self, TlsFiles};
use crate::{delivery, rpc};

const DATASTORE: &str = "~/.local/share/darkfi/darkirc/darkirc_db";
const SLED_CACHE_MB: u64 = 4;

/// Keys of darkirc 0.5.1 that do nothing here, and why.
const OBSOLETE: [(&str, &str); 5] = [
    ("fast_mode", "every sync fetches whole events, since a node must serve what it names"),
    ("replay_mode", "no replay log is recorded"),
    ("replay_datastore", "no replay log is recorded"),
    ("zk_key_datastore", "the proving key is built into the program"),
    ("zk_key_sled_cache_mb", "the proving key is built into the program"),
];

/// Where settings come from. A reload reads the same file with the same flags.
#[derive(Clone)]
pub struct Source {
    /// The config file.
    pub path: PathBuf,
    is_default: bool,
    flags: flags::Flags,
}

impl Source {
    /// The file and flags that the command line names.
    pub fn new(cli: &Cli) -> Result<Self, ConfigError> {
        Ok(Self {
            path: cli.config.clone().map_or_else(file::default_path, Ok)?,
            is_default: cli.config.is_none(),
            flags: flags::by_key(&cli.overrides, &LegacyOverrides::default()),
        })
    }

    /// The same, with the flags that [`Cli`] has no field for.
    pub fn from_arguments(arguments: &Arguments) -> Result<Self, ConfigError> {
        let flags = flags::by_key(&arguments.cli.overrides, &arguments.legacy);
        Ok(Self { flags, ..Self::new(&arguments.cli)? })
    }

    /// Writes the default config if its file is missing, and says whether it did. A file named
    /// with `--config` is never made: a slip of the hand would lose the user's secret channels.
    pub fn create_default(&self) -> Result<bool, ConfigError> {
        if self.is_default { file::create(&self.path) } else { Ok(false) }
    }

    /// Reads and checks the config.
    pub fn load(&self) -> Result<Config, ConfigError> {
        self.load_extended().map(|(config, _)| config)
    }

    /// The same, with the settings that [`Config`] has no field for.
    pub fn load_extended(&self) -> Result<(Config, Extensions), ConfigError> {
        let bytes = file::read(&self.path)?;
        let (mut config, extensions) = Config::parse_extended(&self.path, &bytes, &self.flags)?;
        let has_keys = config.irc.keyring.conversations().any(|c| c.fingerprint.is_some());
        if has_keys && file::is_world_readable(&self.path) {
            let path = self.path.display();
            config.warnings.push(format!("{path}: other users can read its keys: chmod 600 it"));
        }
        Ok((config, extensions))
    }

    /// The same, but a default file that does not exist yet counts as the default config.
    pub fn load_or_default(&self) -> Result<Config, ConfigError> {
        if self.is_default && !self.path.exists() {
            return self.load_default();
        }
        self.load()
    }

    /// Where the node's RPC listens. With the flag the file is not read, as it may be broken.
    pub fn rpc_listen(&self) -> Result<Address, ConfigError> {
        let config = match self.flags.get("rpc.rpc_listen") {
            Some(_) => self.load_default(),
            None => self.load_or_default(),
        };
        Ok(config?.rpc.listen)
    }

    fn load_default(&self) -> Result<Config, ConfigError> {
        Ok(Config::parse_extended(&self.path, DEFAULT_CONFIG.as_bytes(), &self.flags)?.0)
    }
}

/// Every setting, checked.
pub struct Config {
    /// Where IRC clients connect.
    pub irc_listen: Address,
    /// The certificate and key files, if that is over TLS.
    pub irc_tls: Option<TlsFiles>,
    /// The settings that a reload changes.
    pub irc: irc::Settings,
    /// The contacts, for listing.
    pub contacts: Vec<Contact>,
    /// The store's directory.
    pub datastore: PathBuf,
    /// Whether peers can see this machine's IP address.
    pub exposure: Exposure,
    /// Whether the store may be one that was last used with the other exposure.
    pub allow_linking: bool,
    /// The store's cache.
    pub sled_cache_mb: u64,
    /// A file to log to, besides standard error.
    pub log: Option<PathBuf>,
    /// 0 for the ordinary log, 1 for debugging, more for everything.
    pub verbose: u8,
    /// The `[rpc]` table.
    pub rpc: rpc::Settings,
    /// The `[net]` table.
    pub net: NetSettings,
    /// The `[event_graph]` table, and the keys about history.
    pub event_graph: event_graph::Settings,
    /// The `[delivery]` table.
    pub delivery: delivery::Settings,
    /// The `[rln]` table, if `rln_enabled` is on.
    pub rln: Option<RateLimit>,
    /// What the user should know, though the node can run.
    pub warnings: Vec<String>,
}

/// Further settings. Programs can build a [`Config`] field by field, so that cannot grow; this can.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Extensions {
    /// `[delivery] send`.
    pub send: SendMode,
    /// The `[history]` table.
    pub history: HistorySettings,
    /// `irc_listen` is `"none"`, so [`Config::irc_listen`] is not listened on.
    pub is_without_irc: bool,
    /// A file that holds the datastore's passphrase.
    pub passphrase_file: Option<PathBuf>,
    /// What the IRC server calls itself, instead of `darkirc.local`.
    pub server_name: Option<String>,
    /// `[chat] receipt_delay_secs`, in place of the default.
    pub receipt_delay: Option<Duration>,
    /// `memory_mib` and `disk_mib`. The history's part of the disk is in [`Extensions::history`].
    pub budgets: Budgets,
    /// `[rpc] owner_only`: the RPC's port refuses every method.
    pub is_rpc_owner_only: bool,
    /// `[metrics] listen`: where Prometheus scrapes, if anywhere.
    pub metrics_listen: Option<Address>,
    /// Which Tor to use, and how.
    pub(crate) tor: crate::tor::Settings,
}

impl Config {
    /// Reads the contents of the file at `file_name`, with `overrides` on top.
    pub fn parse(
        file_name: &Path,
        bytes: &[u8],
        overrides: &Overrides,
    ) -> Result<Self, ConfigError> {
        let flags = flags::by_key(overrides, &LegacyOverrides::default());
        Self::parse_extended(file_name, bytes, &flags).map(|(config, _)| config)
    }

    fn parse_extended(
        file_name: &Path,
        bytes: &[u8],
        flags: &flags::Flags,
    ) -> Result<(Self, Extensions), ConfigError> {
        let table = file::parse(file_name, bytes)?;
        let reading = Reading::new(file_name.display().to_string(), flags.clone());
        keys::refuse_strays(&reading, "", &table)?;
        let names_daemon = tor::check_strays(&reading, "", &table)?;
        let (mut config, mut extensions) = Self::read(reading.top(table), file_name)?;
        if names_daemon {
            extensions.tor.client.get_or_insert(crate::tor::Client::Daemon);
        }
        P2p::check(&config.net).map_err(|error| match error {
            NetError::Setting { key, problem } => reading.error(&key, problem),
            other => reading.error("net", other),
        })?;
        config.warnings = reading.into_warnings();
        Ok((config, extensions))
    }

    fn read(mut top: Section<'_>, file_name: &Path) -> Result<(Self, Extensions), ConfigError> {
        let (channels, contacts) = (keys::channels(&mut top)?, keys::contacts(&mut top)?);
        let keyring = Keyring::new(channels.clone(), contacts.clone()).map_err(|error| {
            ConfigError { place: file_name.display().to_string(), problem: error.to_string() }
        })?;
        for (table, problem) in slips::warnings(&keyring, &channels, &contacts) {
            top.warn_of_table(&table, problem);
        }
        let (irc_listen, is_without_irc) = top.get_or("irc_listen", IRC_LISTEN, irc_listener)?;
        let password = top.get("password", parsed)?;
        if password.is_none() && !irc_listen.is_local() {
            top.warn(
                "irc_listen",
                "with no password, whoever reaches it can read and write as you",
            );
        }
        for (key, why) in OBSOLETE {
            if top.get(key, Ok)?.is_some() {
                top.warn(key, format!("does nothing here: {why}"));
            }
        }
        let autojoin = top.get("autojoin", list(channel_name))?.unwrap_or_default();
        let datastore = top.get_or("datastore", DATASTORE, path)?;
        let (net, tor) = net::read(top.table("net")?, &datastore)?;
        let (delivery, send) = sending::read(top.table("delivery")?, &net)?;
        let (rpc, is_rpc_owner_only) = read_rpc(top.table("rpc")?)?;
        let config = Self {
            irc_tls: irc_tls(&mut top, &irc_listen)?,
            irc: irc::Settings { keyring, password, autojoin },
            exposure: net::exposure(&net),
            allow_linking: top.get("allow_linking", switch)?.unwrap_or(false),
            sled_cache_mb: top.get("sled_cache_mb", number(1..=1 << 20))?.unwrap_or(SLED_CACHE_MB),
            log: top.get("log", path)?,
            verbose: top.get("verbose", verbosity)?.unwrap_or(0),
            rpc,
            rln: rln::read(&mut top, net.magic_bytes)?,
            event_graph: graph::read(&mut top)?,
            delivery,
            warnings: Vec::new(),
            irc_listen,
            contacts,
            net,
            datastore,
        };
        let archive_mode = config.event_graph.archive_mode;
        let budgets = Budgets::read(&mut top, archive_mode)?;
        let history = history::read(top.table("history")?, archive_mode, budgets)?;
        let passphrase_file = top.get("passphrase_file", path)?;
        let server_name = top.get("server_name", server_name)?;
        let receipt_delay = top
            .table("chat")?
            .get("receipt_delay_secs", number(0..=3600))?
            .map(Duration::from_secs);
        Ok((
            config,
            Extensions {
                send,
                history,
                is_without_irc,
                passphrase_file,
                server_name,
                receipt_delay,
                budgets,
                is_rpc_owner_only,
                metrics_listen: read_metrics(top.table("metrics")?)?,
                tor,
            },
        ))
    }
}

fn verbosity(value: Value) -> Result<u8, String> {
    value.as_bool().map_or_else(|| number(0..=255)(value), |on| Ok(on.into()))
}
