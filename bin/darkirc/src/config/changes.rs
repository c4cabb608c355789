//! Finds the settings that have changed and that only a restart takes up.

use std::collections::{BTreeMap, BTreeSet};

use toml::{Table, Value};

use super::{Source, file, value};

const RELOADED: [&str; 6] =
    ["autojoin", "channel", "contact", "irc_tls_cert", "irc_tls_secret", "password"];
/// The key of a file that is read once. Its contents count as the setting.
const MEMBERS: &str = "rln.members";

/// The settings in a file that a reload leaves alone, by the full name of their key.
#[derive(Default)]
pub(crate) struct Fixed(BTreeMap<String, Value>);

impl Fixed {
    /// None, if the file cannot be read.
    pub fn read(source: &Source) -> Self {
        let table = file::read(&source.path).and_then(|bytes| file::parse(&source.path, &bytes));
        let (mut table, mut fixed) = (table.unwrap_or_default(), Self::default());
        table.retain(|key, _| !RELOADED.contains(&key));
        fixed.add("", table);
        if let Some(members) = fixed.0.get_mut(MEMBERS)
            && let Ok(Ok(contents)) = value::path(members.clone()).map(std::fs::read)
        {
            *members = blake3::hash(&contents).to_string().into();
        }
        fixed
    }

    /// The keys that are set differently in `other`.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let keys: BTreeSet<_> = self.0.keys().chain(other.0.keys()).collect();
        keys.into_iter().filter(|&key| self.0.get(key) != other.0.get(key)).cloned().collect()
    }

    fn add(&mut self, prefix: &str, table: Table) {
        for (key, value) in table {
            match value {
                Value::Table(inner) => self.add(&format!("{prefix}{key}."), inner),
                value => drop(self.0.insert(format!("{prefix}{key}"), value)),
            }
        }
    }
}
