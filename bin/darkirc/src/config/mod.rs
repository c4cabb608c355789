//! The config file and the flags that override it.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

mod budgets;
mod changes;
mod error;
mod file;
mod flags;
mod history;
mod keys;
mod locating;
mod net;
mod rln;
mod routes;
mod section;
mod slips;
#[cfg(test)]
mod tests;
mod tor;
mod unloaded;
mod value;

use std::path::{Path, PathBuf};
use std::time::Duration;

use darkirc_core::event_graph;
use darkirc_core::net::{Address, NetError, Network, P2p, Settings as NetSettings};
use toml::Value;

pub use self::budgets::Budgets;
pub(crate) use self::changes::Fixed;
pub use self::error::ConfigError;
pub use self::file::DEFAULT_CONFIG;
pub(crate) use self::locating::Location;
pub use self::rln::RateLimit;
use self::section::{Reading, Section};
pub(crate) use self::slips::may_be_secret;
pub(crate) use self::unloaded::SecretsOnDisk;
use self::value::{list, listener, number, parsed, path, switch, text};
use crate::chat::{self, Contact, HistorySettings, Keyring};
use crate::cli::{Arguments, Cli, LegacyOverrides, Overrides};
use crate::delivery::SendMode;
use crate::exposure::Exposure;
use crate::irc::{self, TlsFiles};
use crate::{delivery, rpc};

const IRC_LISTEN: &str = "tcp://127.0.0.1:6667";
const RPC_LISTEN: &str = "tcp://127.0.0.1:9605";
const METRICS_EXAMPLE: &str = "tcp://127.0.0.1:9606";
const DATASTORE: &str = "~/.local/share/darkfi/darkirc/darkirc_db";
const SLED_CACHE_MB: u64 = 4;

/// A year.
const MAX_HOURS: i64 = 8784;
const MAX_COUNT: i64 = u32::MAX as i64;
const MAX_SERVER_NAME_BYTES: usize = 63;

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
        let (irc_listen, is_without_irc) =
            get_or(&mut top, "irc_listen", IRC_LISTEN, irc_listener)?;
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
        let datastore = get_or(&mut top, "datastore", DATASTORE, path)?;
        let (net, tor) = net::read(top.table("net")?, &datastore)?;
        let (delivery, send) = read_delivery(top.table("delivery")?, &net)?;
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
            event_graph: read_event_graph(&mut top)?,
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

fn get_or<T>(
    table: &mut Section<'_>,
    key: &str,
    default: &str,
    parse: impl Fn(Value) -> Result<T, String>,
) -> Result<T, ConfigError> {
    match table.get(key, &parse)? {
        Some(value) => Ok(value),
        None => parse(default.into()).map_err(|problem| table.error(key, problem)),
    }
}

/// The address, and whether there is to be no listener after all.
fn irc_listener(value: Value) -> Result<(Address, bool), String> {
    let is_none = value.as_str().is_some_and(|word| word.trim().eq_ignore_ascii_case("none"));
    let value = if is_none { IRC_LISTEN.into() } else { value };
    let file =
        parsed(value.clone()).ok().filter(|it: &Address| it.scheme().network == Network::Unix);
    let address = file.map_or_else(|| listener(IRC_LISTEN, true)(value), Ok);
    let others = r#"or unix:///path/to/irc.sock, or "none""#;
    Ok((address.map_err(|problem| format!("{problem}, {others}"))?, is_none))
}

/// Clients tell a server from a nick by the dot.
fn server_name(value: Value) -> Result<String, String> {
    let name = text(value)?.trim().to_owned();
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    if name.len() > MAX_SERVER_NAME_BYTES || !name.contains('.') || !name.split('.').all(is_label) {
        return Err("expected a host name with a dot in it, such as irc.example.org".into());
    }
    Ok(name)
}

fn irc_tls(top: &mut Section<'_>, listen: &Address) -> Result<Option<TlsFiles>, ConfigError> {
    let mut file = |key| match (top.get(key, path)?, listen.scheme().tls) {
        (None, true) => Err(top.error(key, "missing: a tcp+tls:// irc_listen needs this PEM file")),
        (Some(_), false) => {
            top.warn(key, "unused: IRC is not encrypted unless irc_listen starts with tcp+tls://");
            Ok(None)
        }
        (file, _) => Ok(file),
    };
    Ok(file("irc_tls_cert")?.zip(file("irc_tls_secret")?).map(|(cert, key)| TlsFiles { cert, key }))
}

fn channel_name(value: Value) -> Result<String, String> {
    let name = Some(text(value)?.trim().to_owned()).filter(|name| chat::is_channel(name));
    name.ok_or_else(|| "expected # and 1 to 23 ASCII characters, without comma or space".into())
}

fn verbosity(value: Value) -> Result<u8, String> {
    value.as_bool().map_or_else(|| number(0..=255)(value), |on| Ok(on.into()))
}

/// The settings, and `owner_only`.
fn read_rpc(mut table: Section<'_>) -> Result<(rpc::Settings, bool), ConfigError> {
    let listen = get_or(&mut table, "rpc_listen", RPC_LISTEN, listener(RPC_LISTEN, false))?;
    let is_owner_only = table.get("owner_only", switch)?.unwrap_or(false);
    if !listen.is_local() && !is_owner_only {
        table.warn("rpc_listen", "RPC has no password: whoever reaches it sees what you send");
    }
    let disabled_methods = table.get("rpc_disabled_methods", list(text))?.unwrap_or_default();
    let known = [&rpc::METHODS[..], &rpc::MONITOR_METHODS, &rpc::MESSAGE_METHODS].concat();
    for method in disabled_methods.iter().filter(|method| !known.contains(&method.as_str())) {
        let hint = section::suggest(method, known.iter().copied());
        table.warn("rpc_disabled_methods", format!("there is no method {method:?}{hint}"));
    }
    Ok((rpc::Settings { listen, disabled_methods }, is_owner_only))
}

fn read_metrics(mut table: Section<'_>) -> Result<Option<Address>, ConfigError> {
    let listen = table.get("listen", listener(METRICS_EXAMPLE, false))?;
    if listen.as_ref().is_some_and(|address| !address.is_local()) {
        table.warn(
            "listen",
            "metrics have no password: whoever reaches them sees that you run darkirc",
        );
    }
    Ok(listen)
}

fn read_event_graph(top: &mut Section<'_>) -> Result<event_graph::Settings, ConfigError> {
    let mut s = event_graph::Settings::default();
    top.set("history_retention_dags", &mut s.retention_slots, number(1..=MAX_HOURS))?;
    let wanted = top.get("dags_count", number(1..=MAX_HOURS))?;
    if wanted.is_some_and(|wanted| wanted > s.retention_slots) {
        top.warn("dags_count", "only as many hours are fetched as history_retention_dags keeps");
    }
    s.sync_slots = wanted.unwrap_or(s.sync_slots).min(s.retention_slots);
    top.set("archive_mode", &mut s.archive_mode, switch)?;
    top.set("skip_dag_sync", &mut s.skip_dag_sync, switch)?;
    let mut table = top.table("event_graph")?;
    table.set("flood_limit", &mut s.flood_limit, number(1..=MAX_COUNT))?;
    table.set("max_slot_events", &mut s.max_slot_events, number(1..=MAX_COUNT))?;
    table.set("max_slot_mib", &mut s.max_slot_mib, number(1..=MAX_COUNT))?;
    Ok(s)
}

fn send_mode(value: Value) -> Result<SendMode, String> {
    match value.as_str().map(|name| name.trim().to_ascii_lowercase()).as_deref() {
        Some("private") => Ok(SendMode::Private),
        Some("strict") => Ok(SendMode::Strict),
        Some("flood") => Ok(SendMode::Flood),
        _ => Err(r#"expected "private", "strict" or "flood""#.into()),
    }
}

fn read_delivery(
    mut table: Section<'_>,
    net: &NetSettings,
) -> Result<(delivery::Settings, SendMode), ConfigError> {
    let mut s = delivery::Settings::default();
    table.set("min_peers", &mut s.min_peers, number(1..=1000))?;
    table.set("retry_secs", &mut s.retry_secs, number(1..=86_400))?;
    table.set("max_rounds", &mut s.max_rounds, number(1..=1000))?;
    table.set("max_attempts", &mut s.max_attempts, number(0..=1000))?;
    table.set("max_queued", &mut s.max_queued, number(1..=MAX_COUNT))?;
    let send = table.get("send", send_mode)?.unwrap_or_default();
    if send == SendMode::Strict && !net.uses_tor() {
        table.warn("send", "no message will leave: \"strict\" needs tor in net.active_profiles");
    }
    Ok((s, send))
}
