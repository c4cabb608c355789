//! The hostlist file: colour, URL and last seen on each line, separated by tabs, as in 0.5.1.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use smol::Timer;

use super::{Colour, Hosts, Source};
use crate::net::state::State;
use crate::net::{Address, NetError, control};
use crate::private_file;

/// Several times what full lists take. The rest of a longer file is ignored.
const MAX_FILE_BYTES: u64 = 2 << 20;

/// A save waits this long for more changes, and then ten times as long before the next.
const SAVE_DELAY: Duration = Duration::from_secs(1);

const NAMES: [(Colour, &str); 4] = [
    (Colour::Gold, "gold"),
    (Colour::White, "white"),
    (Colour::Grey, "grey"),
    (Colour::Dark, "dark"),
];

fn parse_line(line: &str) -> Option<(Colour, Address, u64)> {
    let mut fields = line.split_whitespace();
    let name = fields.next()?;
    let (colour, _) = NAMES.iter().find(|(_, known)| *known == name)?;
    Some((*colour, fields.next()?.parse().ok()?, fields.next()?.parse().ok()?))
}

fn format(hosts: &Hosts) -> String {
    let list = |(colour, name): (Colour, &'static str)| {
        let entries = hosts.entries.iter().filter(move |(_, entry)| entry.colour == colour);
        entries.map(move |(address, entry)| format!("{name}\t{address}\t{}\n", entry.last_seen))
    };
    NAMES.into_iter().flat_map(list).collect()
}

/// Reads the file, if it exists. Lines that make no sense are skipped: it is only a cache.
pub fn load(state: &State, path: &Path) -> Result<(), NetError> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            let problem = format!("can't read {}: {error}", path.display());
            return Err(NetError::setting("net.hostlist", problem));
        }
        _ => {}
    }
    let text = String::from_utf8_lossy(&bytes);
    for (stored, address, last_seen) in
        text.trim_start_matches('\u{feff}').lines().filter_map(parse_line)
    {
        // The settings may have changed since, and with them what we can dial.
        let colour = match control::first_colour(state, &address) {
            Some(Colour::Grey) => stored.max(Colour::Grey),
            Some(other) => other,
            None => continue,
        };
        let last_seen = last_seen.min(state.unix_secs());
        state.hosts.lock().insert(address, colour, last_seen, Source::Trusted);
    }
    state.hosts.lock().unsaved = false;
    Ok(())
}

/// Writes the file if the lists have changed.
pub async fn save(state: &State) {
    let Some(path) = state.settings.hostlist.clone() else { return };
    let text = {
        let mut hosts = state.hosts.lock();
        std::mem::take(&mut hosts.unsaved).then(|| format(&hosts))
    };
    let Some(text) = text else { return };
    let write = move || {
        if let Err(error) = private_file::replace(&path, text.as_bytes()) {
            log::warn!("net.hostlist: can't write {}: {error}", path.display());
        }
    };
    smol::unblock(write).await;
}

/// Saves soon after each change.
pub async fn keep_saved(state: Arc<State>) {
    loop {
        let changed = state.changed.listen();
        if !state.hosts.lock().unsaved {
            changed.await;
            continue;
        }
        Timer::after(SAVE_DELAY).await;
        save(&state).await;
        Timer::after(SAVE_DELAY.saturating_mul(10)).await;
    }
}
