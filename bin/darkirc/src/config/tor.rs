//! The keys of `[net]` that choose a Tor client and set it up.

use toml::{Table, Value};

use super::ConfigError;
use super::section::{Reading, Section, join};
use super::value::{list, path, text};
use crate::tor::{self, Client, Settings};

/// The keys that mean something only to a daemon.
const DAEMON_KEYS: [&str; 3] = ["tor_socks5_proxy", "tor_control", "tor_control_password"];

/// A key that is this few edits from one of ours is taken for a slip.
const MAX_SLIP: usize = 2;

/// Refuses a key that a slip has left where it does nothing, if the node would then go to Tor in a
/// way that the user meant to avoid. Tells whether any key seems to name a daemon.
pub fn check_strays(reading: &Reading, name: &str, table: &Table) -> Result<bool, ConfigError> {
    let mut names_daemon = false;
    for (key, value) in table {
        let (full_name, lower) = (join(name, key), key.to_lowercase());
        let is_like = |ours: &&str| strsim::osa_distance(&lower, ours) <= MAX_SLIP;
        let meant = ["tor_client", "tor_arti_config"].into_iter().find(is_like);
        let is_bridges = lower.contains("bridg") || is_like(&"tor_bridges");
        if let Some(meant) = meant.or(is_bridges.then_some("tor_bridges"))
            && full_name != join("net", meant)
        {
            let problem = format!("this does nothing here: the key is `{meant}`, under [net]");
            return Err(reading.error(&full_name, problem));
        }
        names_daemon |= DAEMON_KEYS.iter().any(is_like);
        if let Value::Table(inner) = value
            && !matches!(full_name.as_str(), "channel" | "contact")
        {
            names_daemon |= check_strays(reading, &full_name, inner)?;
        }
    }
    Ok(names_daemon)
}

/// Must be called before the daemon's keys are taken.
pub fn read(net: &mut Section<'_>) -> Result<Settings, ConfigError> {
    let given = net.keys();
    let is_given = |key: &&str| net.flag(key).is_some() || given.iter().any(|it| it == key);
    let daemon_key = DAEMON_KEYS.into_iter().find(is_given);
    let mut settings = Settings {
        client: net.get("tor_client", client)?.flatten(),
        bridges: net.get("tor_bridges", list(text))?.unwrap_or_default(),
        obfs4_program: net.get("tor_obfs4_program", path)?,
        arti_config: net.get("tor_arti_config", path)?,
        is_onion_name_new: net.get("onion_name", is_new)?.unwrap_or(false),
    };
    let built_in_key = match (settings.bridges.is_empty(), &settings.arti_config) {
        (false, _) => Some("tor_bridges"),
        (true, Some(_)) => Some("tor_arti_config"),
        (true, None) => None,
    };
    let names_daemon = match settings.client {
        Some(client) => (client == Client::Daemon).then_some("tor_client"),
        None => daemon_key,
    };
    match (names_daemon, built_in_key) {
        // Passing over bridges would show the user's provider that they use Tor.
        (Some(daemon_key), Some(key)) => {
            let problem = format!(
                "only the built-in Tor heeds it, but net.{daemon_key} chooses a daemon: remove one"
            );
            return Err(net.error(key, problem));
        }
        (Some(_), None) => settings.client = Some(Client::Daemon),
        (None, Some(_)) => settings.client = Some(Client::BuiltIn),
        (None, None) => {}
    }
    if settings.client == Some(Client::BuiltIn) {
        tor::check(&settings).map_err(|(key, problem)| net.error(key, problem))?;
        if let Some(key) = daemon_key {
            net.warn(key, "unused for Tor, since net.tor_client is \"built-in\"");
        }
    }
    Ok(settings)
}

/// `None` leaves the choice to the node.
fn client(value: Value) -> Result<Option<Client>, String> {
    match text(value)?.trim().to_ascii_lowercase().as_str() {
        "auto" => Ok(None),
        "built-in" => Ok(Some(Client::BuiltIn)),
        "daemon" => Ok(Some(Client::Daemon)),
        _ => Err(r#"expected "auto", "built-in" or "daemon""#.into()),
    }
}

fn is_new(value: Value) -> Result<bool, String> {
    match text(value)?.trim().to_ascii_lowercase().as_str() {
        "lasting" => Ok(false),
        "new" => Ok(true),
        _ => Err(r#"expected "lasting" or "new""#.into()),
    }
}
