//! Keeps a restored datastore from starting with a config that takes it somewhere else.

use std::path::Path;

use toml::{Table, Value};

use super::locating::at;
use super::{ConfigError, Source, file};

/// Without one of these keys, the node could go to Tor's public relays, or send its unsent messages
/// to the public network or in a way that shows their author.
const PROTECTIVE_KEYS: [(&str, Kept); 5] = [
    ("net.magic_bytes", Kept::Equal),
    ("net.tor_arti_config", Kept::AtAll),
    ("net.tor_bridges", Kept::AtAll),
    ("net.tor_socks5_proxy", Kept::AtAll),
    ("delivery.send", Kept::Equal),
];

enum Kept {
    Equal,
    /// Another value will do. This one is not quoted, since a bridge is a secret.
    AtAll,
}

impl Source {
    /// Fails if this config lacks a protective key that the config `earlier` has.
    pub(crate) fn check_keeps_route_of(&self, earlier: &[u8]) -> Result<(), ConfigError> {
        let earlier = file::parse(Path::new("the backup's config"), earlier)?;
        let present = file::parse(&self.path, &file::read(&self.path)?)?;
        for (key, kept) in PROTECTIVE_KEYS {
            let Some(value) = setting(&earlier, key) else { continue };
            let has = match (setting(&present, key), kept) {
                (Some(_), Kept::AtAll) => continue,
                (Some(now), Kept::Equal) if now == value => continue,
                (_, Kept::Equal) => value.to_string(),
                (None, Kept::AtAll) => "this key".into(),
            };
            return Err(ConfigError {
                place: format!("{}: {key}", self.path.display()),
                problem: format!(
                    "the backup's config has {has}, and the node must not start without that. Set \
                     it, or move this file away to get the backup's"
                ),
            });
        }
        Ok(())
    }
}

fn setting(config: &Table, key: &str) -> Option<Value> {
    at(config, key).filter(|value| !value.as_array().is_some_and(Vec::is_empty))
}
