//! From the node's settings to Arti's.

use std::path::{Path, PathBuf};

use arti_client::TorClientConfig;
use arti_client::config::BridgeConfigBuilder;
use toml::{Table, Value, toml};
use tor_config::load::{ConfigResolveOptions, resolve_return_results};
use tor_config::sources::MustRead;
use tor_config::{ConfigurationSource, ConfigurationSources};
use tor_guardmgr::{VanguardConfig, VanguardMode};

use crate::failure;

/// The Tor Project's program for obfs4, under its present name and under Debian's.
const OBFS4_PROGRAMS: [&str; 2] = ["lyrebird", "obfs4proxy"];

/// What the node decides.
pub struct Options<'a> {
    /// Where Arti keeps its guards and its copy of Tor's directory.
    pub directory: &'a Path,
    /// Bridge lines. With any, no relay is contacted but through them.
    pub bridges: &'a [String],
    /// The program for bridges that have a transport. Without it, `PATH` is searched.
    pub obfs4_program: Option<&'a Path>,
    /// A file with further settings, in Arti's own format.
    pub arti_config: Option<&'a Path>,
    /// The most that Arti's queues may hold.
    pub queue_bytes: u32,
}

/// Which of the [`Options`] is wrong, and how.
#[derive(Debug)]
pub enum ConfigError {
    /// [`Options::bridges`].
    Bridges(String),
    /// [`Options::obfs4_program`].
    Obfs4Program(String),
    /// [`Options::arti_config`].
    ArtiConfig(String),
}

/// Settings that Arti accepts.
pub struct Config {
    pub(crate) arti: TorClientConfig,
    pub(crate) directory: PathBuf,
}

impl Config {
    /// Checks `options`. It writes nothing.
    pub fn new(options: &Options<'_>) -> Result<Self, ConfigError> {
        let mut sources = ConfigurationSources::new_empty();
        // The node's own config is not refused for its permissions either.
        sources.set_mistrust(fs_mistrust::Mistrust::new_dangerously_trust_everyone());
        if let Some(file) = options.arti_config {
            sources.push_source(ConfigurationSource::from_path(file), MustRead::MustRead);
        }
        for ours in [storage(options), bridges(options)?] {
            let source = ConfigurationSource::from_verbatim(ours.to_string());
            sources.push_source(source, MustRead::MustRead);
        }
        let arti = resolve(&sources).map_err(ConfigError::ArtiConfig)?;
        // They would also be off, with no error, if Arti were built without their feature.
        if AsRef::<VanguardConfig>::as_ref(&arti).mode() == VanguardMode::Disabled {
            return Err(ConfigError::ArtiConfig("vanguards must not be disabled".into()));
        }
        Ok(Self { arti, directory: options.directory.to_owned() })
    }
}

fn resolve(sources: &ConfigurationSources) -> Result<TorClientConfig, String> {
    let tree = sources.load().map_err(|error| failure(error).to_string())?;
    let results = resolve_return_results(&tree, &ConfigResolveOptions::default());
    let results = results.map_err(|error| failure(error).to_string())?;
    // With a slip in `tor_network`, a node meant for a private network would join the real one.
    match results.unrecognized.first() {
        Some(key) => Err(format!("Arti's client has no setting {key}")),
        None => Ok(results.value),
    }
}

fn storage(options: &Options<'_>) -> Table {
    let path = |name| options.directory.join(name).display().to_string();
    let (state, cache) = (path("state"), path("cache"));
    let queue_bytes = options.queue_bytes;
    toml! {
        [storage]
        state_dir = { literal = state }
        cache_dir = { literal = cache }
        // The node keeps onion keys itself, in files that a daemon can use too.
        keystore.primary.kind = "ephemeral"
        // The directory is made private. Arti would also refuse a home that its group can write.
        permissions.dangerously_trust_everyone = true

        [system]
        memory.max = queue_bytes
    }
}

fn bridges(options: &Options<'_>) -> Result<Table, ConfigError> {
    if options.bridges.is_empty() {
        return Ok(Table::new());
    }
    let mut protocols = Vec::new();
    for (line, number) in options.bridges.iter().zip(1usize..) {
        let bridge: BridgeConfigBuilder = line.parse().map_err(|error| {
            let example = "obfs4 192.0.2.1:443 FINGERPRINT cert=... iat-mode=0";
            ConfigError::Bridges(format!(
                "item {number}: {error}; expected a line such as {example}"
            ))
        })?;
        let protocol = bridge.get_transport().filter(|name| !matches!(*name, "" | "-" | "bridge"));
        protocols.extend(protocol.map(str::to_owned));
    }
    protocols.sort();
    protocols.dedup();
    let mut transports = Vec::new();
    if !protocols.is_empty() {
        let program = find_program(options.obfs4_program)?.display().to_string();
        transports.push(Value::from(toml! {
            protocols = protocols
            path = { literal = program }
        }));
    }
    let lines = options.bridges.to_vec();
    Ok(toml! {
        [bridges]
        enabled = true
        bridges = lines
        transports = transports
    })
}

fn find_program(named: Option<&Path>) -> Result<PathBuf, ConfigError> {
    let found = match named {
        Some(path) => which::which(path).ok(),
        None => OBFS4_PROGRAMS.into_iter().find_map(|name| which::which(name).ok()),
    };
    found.ok_or_else(|| {
        let missing = named.map_or("lyrebird or obfs4proxy".into(), Path::to_string_lossy);
        ConfigError::Obfs4Program(format!(
            "the bridges need a program, and there is no {missing}. On Debian, run `sudo apt \
             install obfs4proxy`"
        ))
    })
}
