//! Keeps a datastore either to direct connections or to proxies. A peer can recognise one by an
//! event that it planted, so a datastore used both ways ties what was written to an IP address.

use std::path::Path;

use darkirc_core::kvdb::{Batch, StoreError, StorePtr};
use darkirc_core::private_file;

pub(crate) const TREE: &str = "darkirc_exposure";
const KEY: &[u8] = b"last";
/// A copy of the record for `--check-config`, which must not open the store. Nothing else trusts it.
const HINT_FILE: &str = "darkirc_exposure";

/// Whether peers can see this machine's IP address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exposure {
    /// No profile connects directly, or listens beyond loopback.
    Hidden = 0,
    /// Some profile does.
    Direct = 1,
}

impl Exposure {
    /// Whether `store` has been used, and last in another way than this.
    pub fn differs_from_last(self, store: &StorePtr) -> Result<bool, StoreError> {
        Ok(store.get(TREE, KEY)?.is_some_and(|last| last != [self as u8]))
    }

    /// Whether a node has ever run on `store`.
    pub(crate) fn is_recorded(store: &StorePtr) -> Result<bool, StoreError> {
        Ok(store.get(TREE, KEY)?.is_some())
    }

    /// Notes durably that `store` is used in this way.
    pub async fn record(self, store: &StorePtr) -> Result<(), StoreError> {
        if store.get(TREE, KEY)?.is_some_and(|last| last == [self as u8]) {
            return Ok(());
        }
        store.synced(store.write(TREE, Batch::default().put(KEY, vec![self as u8]))?).await
    }

    /// Without the hint only a warning is missed, so a failure is passed over.
    pub(crate) fn leave_hint(self, datastore: &Path) {
        let path = datastore.join(HINT_FILE);
        if !path.exists() || self.differs_from_hint(datastore) {
            let _ = private_file::replace(&path, &[self as u8]);
        }
    }

    pub(crate) fn differs_from_hint(self, datastore: &Path) -> bool {
        std::fs::read(datastore.join(HINT_FILE)).is_ok_and(|last| last != [self as u8])
    }

    /// How a datastore that differs from this was used.
    pub fn other_way(self) -> &'static str {
        match self {
            Self::Hidden => "with direct connections",
            Self::Direct => "through Tor or another proxy",
        }
    }
}
