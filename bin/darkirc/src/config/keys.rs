//! The `[channel]` and `[contact]` tables. A slip here could send a secret conversation in the
//! clear, so whatever is not understood is an error.

use toml::{Table, Value};

use super::ConfigError;
use super::section::{Reading, Section, join, suggest};
use super::value::{parsed, text};
use crate::chat::{Channel, Contact};

const CHANNEL_KEYS: [&str; 2] = ["secret", "topic"];
const CONTACT_KEYS: [&str; 2] = ["dm_chacha_public", "my_dm_chacha_secret"];

pub fn channels(top: &mut Section<'_>) -> Result<Vec<Channel>, ConfigError> {
    each(top, "channel", CHANNEL_KEYS, |name, table| {
        Ok(Channel { name, secret: table.get("secret", parsed)?, topic: table.get("topic", text)? })
    })
}

pub fn contacts(top: &mut Section<'_>) -> Result<Vec<Contact>, ConfigError> {
    each(top, "contact", CONTACT_KEYS, |name, table| {
        let [public_key, secret_key] = CONTACT_KEYS;
        let (public, secret) = (table.get(public_key, parsed)?, table.get(secret_key, parsed)?);
        Ok(Contact {
            name,
            public: public
                .ok_or_else(|| table.error(public_key, "missing: ask the contact for it"))?,
            secret: secret.ok_or_else(|| {
                table.error(secret_key, "missing: make one with `darkirc --gen-chacha-keypair`")
            })?,
        })
    })
}

fn each<T>(
    top: &mut Section<'_>,
    kind: &str,
    valid: [&str; 2],
    read: impl Fn(String, &mut Section<'_>) -> Result<T, ConfigError>,
) -> Result<Vec<T>, ConfigError> {
    let mut all = top.table(kind)?;
    let names = all.keys();
    let read_one = |name: String| {
        let mut table = all.table(&name)?;
        if let Some(key) = table.keys().iter().find(|key| !valid.contains(&key.as_str())) {
            let ([first, second], hint) = (valid, suggest(key, valid.into_iter()));
            return Err(
                table.error(key, format!("unknown key: expected {first} or {second}{hint}"))
            );
        }
        read(name, &mut table)
    };
    names.into_iter().map(read_one).collect()
}

/// Refuses a key, a password or a channel's table that a slip has left where it does nothing.
pub fn refuse_strays(reading: &Reading, name: &str, table: &Table) -> Result<(), ConfigError> {
    for (key, value) in table {
        let full_name = join(name, key);
        let lower = key.to_lowercase();
        if lower == "secret" || CONTACT_KEYS.contains(&lower.as_str()) || key.starts_with('#') {
            let problem = "this belongs in a table such as [channel.\"#name\"] or \
                           [contact.\"name\"], and protects nothing here";
            return Err(reading.error(&full_name, problem));
        }
        if lower.contains("passphrase") && full_name != "passphrase_file" {
            let problem = "the datastore's passphrase goes in a file of its own, named by \
                           `passphrase_file` above the first table; this protects nothing";
            return Err(reading.error(&full_name, problem));
        }
        let is_like_password =
            lower.contains("passw") || strsim::osa_distance(&lower, "password") <= 2;
        if is_like_password && full_name != "password" && key != "tor_control_password" {
            let problem = "the IRC password's key is `password`, above the first table; this protects nothing";
            return Err(reading.error(&full_name, problem));
        }
        if full_name == "channel" || full_name == "contact" {
            continue;
        }
        let nested = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        for table in nested.iter().filter_map(Value::as_table) {
            refuse_strays(reading, &full_name, table)?;
        }
    }
    Ok(())
}
