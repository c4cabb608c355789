//! The tree of outbound records.

use std::collections::BTreeMap;
use std::sync::Arc;

use darkirc_core::kvdb::{Batch, StoreError, StorePtr, Transaction, Urgency};

use super::record::{Conversation, Key, Record, State};
use super::{MsgId, stored};

/// The tree that holds the records.
pub const TREE: &str = "darkirc_outbound";
const STATE_TREE: &str = "darkirc_outbound_state";
const LAST_NUMBER_KEY: &[u8] = b"last_number";
/// Has a key for each user who has been told that messages are not being confirmed. The value is
/// the target in which they were told.
const WARNED_TREE: &str = "darkirc_outbound_warned";

#[derive(Clone)]
pub(super) struct Tracker(pub StorePtr);

/// A record that cannot be read may be an undelivered message, so it is never passed over.
pub(super) fn read(key: &[u8], bytes: &[u8]) -> Result<Record, StoreError> {
    Record::decode(bytes).map_err(|error| {
        StoreError::Failed(format!(
            "entry {} of the tree {TREE} cannot be read: {error}",
            hex::encode(key)
        ))
    })
}

/// The change that inserts or updates `records`.
pub(super) fn writing(records: &[Record]) -> Transaction {
    also_writing(Transaction::default(), records)
}

/// The same, added to `change`.
pub(super) fn also_writing(change: Transaction, records: &[Record]) -> Transaction {
    let put =
        |batch: Batch, record: &Record| batch.put(record.key.to_bytes(), stored::encode(record));
    let change = change.with(TREE, records.iter().fold(Batch::default(), put));
    let cancels = records.iter().any(|record| record.state() == State::Cancelled);
    if cancels { change.erasing(TREE, Urgency::Now) } else { change }
}

/// The change that notes whether a user has been told that messages are not being confirmed.
pub(super) fn warning(told_in: &Conversation, is_warned: bool) -> Transaction {
    let (batch, user, target) =
        (Batch::default(), told_in.user.as_bytes(), told_in.target.as_bytes());
    let batch = if is_warned { batch.put(user, target.into()) } else { batch.remove(user) };
    Transaction::default().with(WARNED_TREE, batch)
}

impl Tracker {
    /// Removes records, and notes how far ids have come, which they may have been the last to show.
    pub fn remove(&self, keys: &[Key], last_number: u64) -> Result<(), StoreError> {
        let removal = keys.iter().fold(Batch::default(), |batch, key| batch.remove(key.to_bytes()));
        let number = Batch::default().put(LAST_NUMBER_KEY, last_number.to_be_bytes().into());
        let change = Transaction::default().with(STATE_TREE, number).with(TREE, removal);
        self.0.commit(change.erasing(TREE, Urgency::Daily)).map(drop)
    }

    /// The target in which each user was warned.
    pub fn warned(&self) -> Result<BTreeMap<Arc<str>, Arc<str>>, StoreError> {
        let (mut warned, text) =
            (BTreeMap::new(), |bytes: &[u8]| String::from_utf8_lossy(bytes).into());
        self.0.for_each(WARNED_TREE, |user, target| {
            warned.insert(text(user), text(target));
            Ok::<_, StoreError>(())
        })?;
        Ok(warned)
    }

    pub fn last_number(&self) -> Result<u64, StoreError> {
        let kept = self.0.get(STATE_TREE, LAST_NUMBER_KEY)?;
        Ok(kept.and_then(|bytes| bytes.try_into().ok()).map_or(0, u64::from_be_bytes))
    }

    pub fn get(&self, key: Key) -> Result<Option<Record>, StoreError> {
        let key = key.to_bytes();
        self.0.get(TREE, &key)?.map(|bytes| read(&key, &bytes)).transpose()
    }

    /// A message's generations, oldest first.
    pub fn generations(&self, msgid: MsgId) -> Result<Vec<Record>, StoreError> {
        let (mut generations, mut from) = (Vec::new(), Some(0));
        while let Some(generation) = from {
            let page = self.0.scan(TREE, &Key { msgid, generation }.to_bytes(), 1)?;
            let record = page.first().map(|(key, bytes)| read(key, bytes)).transpose()?;
            let Some(record) = record.filter(|record| record.key.msgid == msgid) else { break };
            from = record.key.generation.max(generation).checked_add(1);
            generations.push(record);
        }
        Ok(generations)
    }

    /// The generation that stands for a message: the one that is not superseded.
    pub fn current(&self, msgid: MsgId) -> Result<Option<Record>, StoreError> {
        let mut generations = self.generations(msgid)?.into_iter();
        Ok(generations.rfind(|record| record.state() != State::Superseded))
    }

    /// Visits every record, by message and generation.
    pub fn for_each(&self, mut visit: impl FnMut(Record)) -> Result<(), StoreError> {
        self.0.for_each(TREE, |key, bytes| read(key, bytes).map(&mut visit))
    }
}
