//! What users have yet to be told. A notice stays, across restarts, until a client has it.

use std::collections::BTreeMap;

use darkirc_core::codec::record;
use darkirc_core::kvdb::{Batch, StoreError, StorePtr, Ticket, Transaction, Urgency};
use log::warn;

use super::message::is_same_user;

const TREE: &str = "darkirc_notices";
const VERSION: u8 = 1;
const MAX_NOTICES: usize = 10_000;
/// The user of a notice that is for whoever connects first.
pub(crate) const ANYBODY: &str = "";
/// The user of what is sent through the RPC. It is told only of failures: a bot asks for the rest,
/// and notices that nobody collects would keep the start of each text.
pub(crate) const BOT: &str = "darkirc-bot";

/// A line for a user, in one of their conversations.
#[derive(Clone, Debug, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub struct Notice {
    /// Ids rise.
    pub id: u64,
    /// Who it is for.
    pub user: String,
    /// The channel or contact.
    pub target: String,
    /// What it says. It quotes the start of a message, so it must not be logged.
    pub text: String,
    /// Whether it reports a failure. Those are the last to be dropped when there are too many.
    pub is_failure: bool,
}

/// A notice as it is stored: its id, user, target and text, and whether it reports a failure.
type Stored = (u64, String, String, String, bool);

pub(super) struct Notices {
    store: StorePtr,
    waiting: BTreeMap<u64, Notice>,
    /// Whether one was added since this was last cleared.
    pub fresh: bool,
}

impl Notices {
    pub fn open(store: StorePtr) -> Result<Self, StoreError> {
        let mut waiting = BTreeMap::new();
        store.for_each(TREE, |_, bytes| {
            match record::decode::<Stored>(VERSION, bytes) {
                Ok((id, user, target, text, is_failure)) => {
                    waiting.insert(id, Notice { id, user, target, text, is_failure });
                }
                Err(error) => warn!("Skipped a delivery notice: {error}"),
            }
            Ok::<_, StoreError>(())
        })?;
        Ok(Self { store, waiting, fresh: false })
    }

    pub fn last_id(&self) -> u64 {
        self.waiting.keys().next_back().copied().unwrap_or(0)
    }

    /// Stores a notice together with the `change` that it reports.
    pub fn add(&mut self, notice: Notice, change: Transaction) -> Result<Ticket, StoreError> {
        if self.waiting.len() >= MAX_NOTICES {
            let least = self.waiting.values().min_by_key(|notice| (notice.is_failure, notice.id));
            if let Some(id) = least.map(|notice| notice.id) {
                self.dismiss(id);
            }
        }
        let Notice { id, user, target, text, is_failure } = notice.clone();
        let stored: Stored = (id, user, target, text, is_failure);
        let batch = Batch::default().put(id.to_be_bytes(), record::encode(VERSION, &stored));
        let ticket = self.store.commit(change.with(TREE, batch))?;
        self.waiting.insert(id, notice);
        self.fresh = true;
        Ok(ticket)
    }

    pub fn of(&self, user: &str) -> Vec<Notice> {
        let is_theirs = |it: &&Notice| it.user == ANYBODY || is_same_user(&it.user, user);
        self.waiting.values().filter(is_theirs).cloned().collect()
    }

    pub fn dismiss(&mut self, id: u64) {
        if self.waiting.remove(&id).is_some() {
            let removal =
                Transaction::default().with(TREE, Batch::default().remove(id.to_be_bytes()));
            // If this fails, it is shown again after a restart.
            let _ = self.store.commit(removal.erasing(TREE, Urgency::Now));
        }
    }
}
