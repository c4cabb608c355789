//! The secrets of channels that came by invite or were rotated. Those of the config are not stored.

use bincode::{Decode, Encode};
use darkirc_core::codec::record;
use darkirc_core::kvdb::{Batch, StoreError, StorePtr, Transaction, Urgency};

use super::keys::SecretKey;
use super::names::fold;
use crate::delivery::Fingerprint;

pub(super) const TREE: &str = "darkirc_secrets_by_name";
const VERSION: u8 = 1;
/// Every key is tried on every private event.
pub(super) const MAX_SECRETS: usize = 256;
pub(super) const MAX_RETIRED: usize = 4;

/// It is on disk as it stands here.
#[derive(Clone, Encode, Decode)]
pub(super) struct Secret {
    pub name: String,
    pub current: [u8; 32],
    /// The latest first, each with when it was retired.
    pub retired: Vec<([u8; 32], u64)>,
    /// The config's secret for this name, which this one stands in for.
    pub overrides: Option<Fingerprint>,
}

pub(super) fn fingerprint(secret: [u8; 32]) -> Fingerprint {
    let secret = SecretKey::from_bytes(secret);
    secret.fingerprint(&secret.public_key())
}

impl Secret {
    pub fn new(name: &str, current: [u8; 32], overrides: Option<Fingerprint>) -> Self {
        Self { name: name.to_owned(), current, retired: Vec::new(), overrides }
    }

    pub fn rotate(&mut self, new: [u8; 32], at_ms: u64) {
        self.retired.insert(0, (std::mem::replace(&mut self.current, new), at_ms));
        self.retired.retain(|&(old, _)| old != new);
        self.retired.truncate(MAX_RETIRED);
    }

    /// Whether the config's secret for this name is no newer than this.
    pub fn prevails_over(&self, configured: Fingerprint) -> bool {
        self.overrides == Some(configured) || fingerprint(self.current) == configured
    }

    pub fn saving(&self, with: Transaction) -> Transaction {
        change(Batch::default().put(fold(&self.name), record::encode(VERSION, self)), with)
    }
}

pub(super) fn removing(name: &str) -> Transaction {
    change(Batch::default().remove(fold(name)), Transaction::default())
}

fn change(batch: Batch, with: Transaction) -> Transaction {
    with.with(TREE, batch).erasing(TREE, Urgency::Now)
}

/// To pass over one that is damaged would make its channel public.
pub(super) fn load(store: &StorePtr) -> Result<Vec<Secret>, StoreError> {
    let mut secrets = Vec::new();
    store.for_each(TREE, |_, bytes| {
        let damaged =
            |why| StoreError::Failed(format!("an entry of the tree {TREE} cannot be read: {why}"));
        record::decode(VERSION, bytes).map(|secret| secrets.push(secret)).map_err(damaged)
    })?;
    Ok(secrets)
}
