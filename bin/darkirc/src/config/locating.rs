//! Finds a running node from its config file, whatever else is wrong in that.

use std::path::PathBuf;

use darkirc_core::net::Address;
use toml::{Table, Value};

use super::monitoring::RPC_LISTEN;
use super::value::{listener, path, switch};
use super::{ConfigError, DATASTORE, DEFAULT_CONFIG, Source, file};

/// A key that is this few edits from one that is looked for is taken for a slip.
const MAX_SLIP: usize = 2;

/// Where a node is. Each part stands or falls by its own line.
pub(crate) struct Location {
    pub datastore: Result<PathBuf, ConfigError>,
    pub rpc_listen: Result<Address, ConfigError>,
    /// The address is from `--rpc-listen`, so a node that listens elsewhere is not the one meant.
    pub is_listen_given: bool,
    pub is_owner_only: bool,
}

impl Source {
    pub(crate) fn locate(&self) -> Location {
        let bytes = match self.is_default && !self.path.exists() {
            true => Ok(DEFAULT_CONFIG.as_bytes().to_vec().into()),
            false => file::read(&self.path),
        };
        let setting = |key: &str, default: Value| match self.flags.get(key) {
            Some((_, value)) => Ok(value.clone()),
            None => Ok(self.find(bytes.as_ref().map_err(Clone::clone)?, key)?.unwrap_or(default)),
        };
        let datastore = setting("datastore", DATASTORE.into());
        let listen = setting("rpc.rpc_listen", RPC_LISTEN.into());
        Location {
            datastore: datastore.and_then(|it| path(it).map_err(self.error("datastore"))),
            rpc_listen: listen.and_then(|it| {
                listener(RPC_LISTEN, false)(it).map_err(self.error("rpc.rpc_listen"))
            }),
            is_listen_given: self.flags.contains_key("rpc.rpc_listen"),
            is_owner_only: setting("rpc.owner_only", false.into()).map(switch) == Ok(Ok(true)),
        }
    }

    /// The value of the key with this full name. A key that seems to be there and cannot be read is
    /// an error, since its default could lead to another node.
    fn find(&self, bytes: &[u8], full_name: &str) -> Result<Option<Value>, ConfigError> {
        let key = full_name.rsplit('.').next().unwrap_or(full_name);
        let (whole, text) = (file::parse(&self.path, bytes), String::from_utf8_lossy(bytes));
        let lines = || text.lines().map(|line| line.trim_start_matches('\u{feff}').trim());
        let mut values: Vec<_> = match &whole {
            Ok(table) => at(table, full_name).into_iter().collect(),
            // No other table has a key of these names, so the headers are not needed.
            Err(_) => {
                let tables = lines().filter_map(|line| line.parse::<Table>().ok());
                tables.filter_map(|it| at(&it, full_name).or_else(|| at(&it, key))).collect()
            }
        };
        values.dedup();
        match values.len() {
            0 if !lines().any(|line| seems_to_set(line, key)) && !text.contains('\0') => Ok(None),
            1 => Ok(values.pop()),
            _ => Err(whole.err().unwrap_or_else(|| self.error(full_name)(
                "it seems to be misspelt, or in the wrong table; `darkirc --check-config` tells".into(),
            ))),
        }
    }

    fn error(&self, key: &str) -> impl FnOnce(String) -> ConfigError {
        let place = match self.flags.get(key) {
            Some((flag, _)) => flag.to_string(),
            None => format!("{}: {key}", self.path.display()),
        };
        |problem| ConfigError { place, problem }
    }
}

pub(super) fn at(table: &Table, full_name: &str) -> Option<Value> {
    match full_name.split_once('.') {
        Some((name, rest)) => at(table.get(name)?.as_table()?, rest),
        None => table.get(full_name).cloned(),
    }
}

fn seems_to_set(line: &str, key: &str) -> bool {
    let name = line.split(|c: char| c.is_whitespace() || "=:".contains(c)).next().unwrap_or(line);
    let name = name.rsplit('.').next().unwrap_or(name).to_lowercase();
    // That key is as near to `rpc_listen` as a slip.
    !line.starts_with(['#', '['])
        && name != "irc_listen"
        && strsim::damerau_levenshtein(&name, key) <= MAX_SLIP
}
