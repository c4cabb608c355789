//! Hosts that we refuse for a while.

use indexmap::IndexMap;
use parking_lot::Mutex;
use url::Host;

use super::Address;
use super::address::owner;
use crate::clock::ClockPtr;

/// How long a ban lasts.
pub const BAN_MS: u64 = 60 * 60 * 1000;

/// Beyond this many, the oldest ban is lifted early.
pub const MAX_BANS: usize = 4096;

/// A host, with a port only on loopback, where every peer has the same host.
type Key = (Host, Option<u16>);

fn key(address: &Address) -> Option<Key> {
    let endpoint = address.endpoint()?;
    Some((owner(&endpoint.host), address.is_local().then_some(endpoint.port)))
}

pub struct Bans {
    clock: ClockPtr,
    /// When each ends, oldest first.
    ends: Mutex<IndexMap<Key, u64>>,
}

impl Bans {
    pub fn new(clock: ClockPtr) -> Self {
        Self { clock, ends: Mutex::default() }
    }

    pub fn ban(&self, address: &Address) {
        let Some(key) = key(address) else { return };
        let mut ends = self.ends.lock();
        if ends.shift_remove(&key).is_none() && ends.len() >= MAX_BANS {
            ends.shift_remove_index(0);
        }
        ends.insert(key, self.clock.now().mono_ms + BAN_MS);
    }

    pub fn is_banned(&self, address: &Address) -> bool {
        let end = key(address).and_then(|key| self.ends.lock().get(&key).copied());
        end.is_some_and(|end| self.clock.now().mono_ms < end)
    }
}
