//! The `[delivery]` table.

use darkirc_core::net::Settings as NetSettings;
use toml::Value;

use super::ConfigError;
use super::section::Section;
use super::value::{MAX_COUNT, number};
use crate::delivery::{self, SendMode};

fn send_mode(value: Value) -> Result<SendMode, String> {
    match value.as_str().map(|name| name.trim().to_ascii_lowercase()).as_deref() {
        Some("private") => Ok(SendMode::Private),
        Some("strict") => Ok(SendMode::Strict),
        Some("flood") => Ok(SendMode::Flood),
        _ => Err(r#"expected "private", "strict" or "flood""#.into()),
    }
}

pub(super) fn read(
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
