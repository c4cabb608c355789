//! Slashes: on the static DAG, and as this node remembers them.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use std::collections::{HashMap, HashSet};

use darkirc_circuit::{SecretFr, from_bytes, to_bytes};
use log::warn;

use super::{Commitment, Identity};
use crate::codec::decode;
use crate::event_graph::EventId;
use crate::kvdb::{Batch, Store, StoreError};

/// Maps a slash's content to the epoch in which this node first learnt of that member's slash.
const TREE: &str = "darkirc_rln_slashes";
const TAG: [u8; 9] = *b"rln-slash";

/// The claim that a member's history ends with an epoch. The secret is the evidence: only a double
/// signal, or the member, can reveal it.
#[derive(Clone)]
pub(super) struct Slash {
    pub identity: Identity,
    pub last_epoch: u64,
}

impl Slash {
    pub fn decode(content: &[u8]) -> Option<Self> {
        let (TAG, (secret, last_epoch)) = decode(content).ok()? else { return None };
        Some(Self { identity: Identity(SecretFr::from(&mut from_bytes(&secret)?)), last_epoch })
    }

    pub fn encode(&self) -> Vec<u8> {
        [&TAG[..], &to_bytes(&self.identity.0), &self.last_epoch.to_le_bytes()].concat()
    }
}

/// What is known of a slashed member.
pub(super) struct Slashed {
    /// The claim with the latest epoch.
    pub slash: Slash,
    /// When this node first heard. No later claim can move the end of the history far past it.
    pub learnt_epoch: u64,
    /// The static events that make such claims.
    pub events: HashSet<EventId>,
}

impl Slashed {
    pub fn save(&self, store: &dyn Store) {
        let batch =
            Batch::default().put(self.slash.encode(), self.learnt_epoch.to_le_bytes().to_vec());
        if let Err(error) = store.write(TREE, batch) {
            warn!("Cannot record a slash: {error}");
        }
    }
}

pub(super) fn load(store: &dyn Store) -> Result<HashMap<Commitment, Slashed>, StoreError> {
    let mut all = HashMap::<_, Slashed>::new();
    store.for_each(TREE, |key, value| {
        if let (Some(slash), Ok(learnt_epoch)) = (Slash::decode(key), decode(value)) {
            let member = slash.identity.commitment();
            if all.get(&member).is_none_or(|known| known.slash.last_epoch < slash.last_epoch) {
                all.insert(member, Slashed { slash, learnt_epoch, events: HashSet::new() });
            }
        }
        Ok::<_, StoreError>(())
    })?;
    Ok(all)
}
