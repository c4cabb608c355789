//! The tree of outbound records.

use darkirc_core::kvdb::{Batch, StoreError, StorePtr, Ticket};

use super::MsgId;
use super::record::{Key, Record, Report};

/// The tree that holds the records.
pub const TREE: &str = "darkirc_outbound";
const STATE_TREE: &str = "darkirc_outbound_state";
const LAST_NUMBER_KEY: &[u8] = b"last_number";

#[derive(Clone)]
pub(super) struct Tracker(pub StorePtr);

/// A record that cannot be read may be an undelivered message, so it is never passed over.
fn read(key: &[u8], bytes: &[u8]) -> Result<Record, StoreError> {
    Record::decode(bytes).map_err(|error| {
        StoreError::Failed(format!(
            "entry {} of the tree {TREE} cannot be read: {error}",
            hex::encode(key)
        ))
    })
}

impl Tracker {
    /// Inserts, updates or closes `records`, all or none.
    pub fn write(&self, records: &[Record]) -> Result<Ticket, StoreError> {
        let put = |batch: Batch, record: &Record| batch.put(record.key.to_bytes(), record.encode());
        self.0.write(TREE, records.iter().fold(Batch::default(), put))
    }

    pub fn remove(&self, key: Key) -> Result<Ticket, StoreError> {
        self.0.write(TREE, Batch::default().remove(key.to_bytes()))
    }

    /// Notes how far ids have come, before the records that show it are pruned.
    pub fn keep_last_number(&self, number: u64) -> Result<Ticket, StoreError> {
        self.0.write(STATE_TREE, Batch::default().put(LAST_NUMBER_KEY, number.to_be_bytes().into()))
    }

    pub fn last_number(&self) -> Result<u64, StoreError> {
        let kept = self.0.get(STATE_TREE, LAST_NUMBER_KEY)?;
        Ok(kept.and_then(|bytes| bytes.try_into().ok()).map_or(0, u64::from_be_bytes))
    }

    pub fn get(&self, key: Key) -> Result<Option<Record>, StoreError> {
        let key = key.to_bytes();
        self.0.get(TREE, &key)?.map(|bytes| read(&key, &bytes)).transpose()
    }

    /// A message's newest generation.
    pub fn latest(&self, msgid: MsgId) -> Result<Option<Record>, StoreError> {
        let (mut latest, mut from) = (None, Some(0));
        while let Some(generation) = from {
            let page = self.0.scan(TREE, &Key { msgid, generation }.to_bytes(), 1)?;
            let record = page.first().map(|(key, bytes)| read(key, bytes)).transpose()?;
            let Some(record) = record.filter(|record| record.key.msgid == msgid) else { break };
            from = record.key.generation.max(generation).checked_add(1);
            latest = Some(record);
        }
        Ok(latest)
    }

    /// Visits every record, by message and generation.
    pub fn for_each(&self, mut visit: impl FnMut(Record)) -> Result<(), StoreError> {
        self.0.for_each(TREE, |key, bytes| read(key, bytes).map(&mut visit))
    }

    pub fn list(&self) -> Result<Vec<Report>, StoreError> {
        let mut reports = Vec::new();
        self.for_each(|record| reports.push(record.report())).map(|()| reports)
    }
}

#[cfg(test)]
mod tests {
    use darkirc_core::event_graph::test_helpers::{START_MS, put_of};
    use darkirc_core::event_graph::{DagId, Outgoing, Slot};
    use darkirc_core::kvdb::MemoryStore;

    use super::super::{State, Submission};
    use super::*;

    fn pending(msgid: u64) -> Record {
        let [user, nick, target, text] = ["user", "nick", "#dev", "the words"].map(String::from);
        let slot = Slot::at(START_MS);
        let put = put_of(&DagId::from(slot).genesis().child(START_MS, text.clone()));
        let message = Submission { user, nick, target, text, sealed: false };
        Record::new(MsgId(msgid), message, START_MS).with_event(Outgoing { slot, put }, START_MS)
    }

    #[test]
    fn a_record_comes_back_as_it_was_written() {
        let (tracker, record) = (Tracker(MemoryStore::new()), pending(7));
        tracker.write(std::slice::from_ref(&record)).unwrap();
        assert_eq!(tracker.get(record.key), Ok(Some(record)));
    }

    #[test]
    fn the_latest_generation_is_found_among_other_messages() {
        let tracker = Tracker(MemoryStore::new());
        let second = pending(256).successor(1, START_MS);
        tracker.write(&[pending(255), pending(256), second.clone(), pending(257)]).unwrap();
        assert_eq!(second.first, pending(256).event_id());
        assert_eq!(tracker.latest(MsgId(256)), Ok(Some(second)));
        assert_eq!(tracker.latest(MsgId(1)), Ok(None));
    }

    #[test]
    fn only_a_failed_record_keeps_its_words_when_closed() {
        let has_words =
            |state| pending(1).closed(state, 0).encode().windows(9).any(|w| w == b"the words");
        let states = [State::Failed, State::Delivered, State::Cancelled, State::Superseded];
        assert_eq!(states.map(has_words), [true, false, false, false]);
    }

    #[test]
    fn a_damaged_record_is_an_error_that_names_it() {
        let tracker = Tracker(MemoryStore::new());
        tracker.0.write(TREE, Batch::default().put([0xAB], vec![1, 0xFF])).unwrap();
        assert!(
            tracker
                .list()
                .unwrap_err()
                .to_string()
                .starts_with("entry ab of the tree darkirc_outbound")
        );
    }
}
