//! The peers of earlier runs, any of which may have been given an event from then.
//!
//! Storing who was given what would put addresses beside messages. This only stores, as hashes,
//! which hosts were dialled within the history, and whether anyone dialled us.

use std::collections::{BTreeMap, BTreeSet};

use log::debug;

use super::connection::Connection;
use crate::event_graph::Slot;
use crate::event_graph::journal::Journal;
use crate::kvdb::{Batch, StoreError, StorePtr};
use crate::net::{Identity, PeerName};

/// Maps a name to the start of the last slot in which it was met. Both are eight big-endian bytes.
const TREE: &str = "darkirc_peers_met";
/// Stands for peers that we would not recognise if we dialled them.
const ANYONE: PeerName = PeerName(0);
const MAX_NAMES: usize = 4096;

pub(super) struct PeersMet {
    store: StorePtr,
    last_met: BTreeMap<PeerName, Slot>,
    /// Those that were met before this start.
    earlier: BTreeSet<PeerName>,
}

impl PeersMet {
    pub fn open(journal: &Journal, open: Slot) -> Result<Self, StoreError> {
        let store = journal.store().clone();
        let mut last_met = BTreeMap::new();
        store.for_each(TREE, |key, value| {
            let number = |bytes: &[u8]| bytes.try_into().ok().map(u64::from_be_bytes);
            let name = number(key).map_or(ANYONE, PeerName);
            last_met.insert(name, number(value).map_or(open, Slot::at));
            Ok::<_, StoreError>(())
        })?;
        let mut met = Self { store, last_met, earlier: BTreeSet::new() };
        // Format 1 kept events, and no list.
        if met.last_met.is_empty() && journal.last_seq() > 0 {
            met.note_name(ANYONE, open);
        }
        met.earlier = met.last_met.keys().copied().collect();
        Ok(met)
    }

    /// Whether an earlier run may have been connected to this peer.
    pub fn may_include(&self, identity: &Identity) -> bool {
        identity.names().chain([ANYONE]).any(|name| self.earlier.contains(&name))
    }

    /// To be called before the peer is sent anything in the slot `open`.
    pub fn note(&mut self, conn: &Connection, open: Slot) {
        if conn.profile.inbound || self.last_met.len() >= MAX_NAMES {
            self.note_name(ANYONE, open);
        } else {
            for name in conn.identity.names() {
                self.note_name(name, open);
            }
        }
    }

    fn note_name(&mut self, name: PeerName, open: Slot) {
        if self.last_met.get(&name).is_some_and(|&last| last >= open) {
            return;
        }
        let batch =
            Batch::default().put(name.0.to_be_bytes(), open.start_ms().to_be_bytes().into());
        match self.store.write(TREE, batch) {
            Ok(_) => {
                self.last_met.insert(name, open);
            }
            Err(error) => debug!("Cannot record that a peer was met: {error}"),
        }
    }

    pub fn forget_before(&mut self, oldest: Slot) {
        for (name, _) in self.last_met.extract_if(.., |_, last| *last < oldest) {
            self.earlier.remove(&name);
            // If this fails, the next start tries again.
            let _ = self.store.write(TREE, Batch::default().remove(name.0.to_be_bytes()));
        }
    }
}
