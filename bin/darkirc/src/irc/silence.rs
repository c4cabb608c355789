//! The nicks whose messages a user does not want to see. The list never leaves the node.

use darkirc_core::codec::record;
use darkirc_core::kvdb::{Batch, Store, StoreError, Ticket, Transaction, Urgency};
use log::warn;

use super::line::mask;
use super::wildcard::fits;

const TREE: &str = "darkirc_irc_silence_by_name";
const VERSION: u8 = 1;

/// Whole masks, as in `nick!user@host`.
#[derive(Clone, Default)]
pub(super) struct Silence(pub Vec<String>);

impl Silence {
    pub fn load(store: &dyn Store, user: &str) -> Self {
        let masks = match store.get(TREE, user.as_bytes()) {
            Ok(None) => Some(Vec::new()),
            Ok(Some(bytes)) => record::decode(VERSION, &bytes).ok(),
            Err(_) => None,
        };
        if masks.is_none() {
            warn!("Cannot read a user's SILENCE list, so all messages are shown");
        }
        Self(masks.unwrap_or_default())
    }

    pub fn save(&self, store: &dyn Store, user: &str) -> Result<Ticket, StoreError> {
        let list = Batch::default().put(user, record::encode(VERSION, &self.0));
        // The list that this replaces may name a contact.
        store.commit(Transaction::default().with(TREE, list).erasing(TREE, Urgency::Now))
    }

    pub fn covers(&self, nick: &str) -> bool {
        self.0.iter().any(|silenced| fits(silenced, &mask(nick)))
    }
}
