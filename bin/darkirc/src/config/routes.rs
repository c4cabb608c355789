//! Keeps a restored datastore from starting with a config that takes it somewhere else.

use std::path::Path;

use toml::{Table, Value};

use super::{ConfigError, Source, file};

/// Without one of these keys of `[net]`, the node would go to Tor's public relays, or send its
/// unsent messages to the public network.
const PROTECTIVE_KEYS: [&str; 4] =
    ["magic_bytes", "tor_arti_config", "tor_bridges", "tor_socks5_proxy"];

impl Source {
    /// Fails if this config lacks a protective key that the config `earlier` has.
    pub(crate) fn check_keeps_route_of(&self, earlier: &[u8]) -> Result<(), ConfigError> {
        let earlier = file::parse(Path::new("the backup's config"), earlier)?;
        let present = file::parse(&self.path, &file::read(&self.path)?)?;
        for key in PROTECTIVE_KEYS {
            let Some(value) = setting(&earlier, key) else { continue };
            // Other bridges will do, but other magic bytes are another network.
            let is_kept = |kept: &Value| key != "magic_bytes" || kept == value;
            if !setting(&present, key).is_some_and(is_kept) {
                return Err(ConfigError {
                    place: format!("{}: net.{key}", self.path.display()),
                    problem: format!(
                        "the backup's config has {value}, and the node must not start without \
                         that. Set it, or move this file away to get the backup's"
                    ),
                });
            }
        }
        Ok(())
    }
}

fn setting<'a>(config: &'a Table, key: &str) -> Option<&'a Value> {
    config.get("net")?.get(key).filter(|value| !value.as_array().is_some_and(Vec::is_empty))
}
