//! Finds a message's position by its id. An answer may be wrong, so the row has the last word.

use darkirc_core::kvdb::{StoreError, StorePtr};

use super::rows::Place;
use super::table::Table;

const TREE: &str = "darkirc_history_ids";
/// sled spends memory on every entry, so ids share a fixed number of buckets.
const BUCKETS: u16 = 1 << 14;
const CACHED_BUCKETS: usize = 64;

/// The part of an id's hash that does not choose its bucket.
type Tag = [u8; 4];

pub(super) struct Index {
    pub buckets: Table<Vec<(Tag, u64)>>,
    /// Secret, or a peer could make events whose ids all fall into one bucket.
    salt: [u8; 32],
}

impl Index {
    pub fn new(store: &StorePtr, salt: [u8; 32]) -> Self {
        Self { buckets: Table::new(store, TREE, CACHED_BUCKETS), salt }
    }

    pub fn positions(&mut self, number: u64, id: &[u8]) -> Result<Vec<u64>, StoreError> {
        let (key, wanted) = self.hash(number, id);
        let bucket = self.buckets.get(&key)?.into_iter().flatten();
        Ok(bucket.filter(|(tag, _)| *tag == wanted).map(|&(_, position)| position).collect())
    }

    pub fn add(&mut self, id: &[u8], (number, position): Place) -> Result<(), StoreError> {
        let (key, tag) = self.hash(number, id);
        self.buckets.edit(&key)?.get_or_insert_default().push((tag, position));
        Ok(())
    }

    pub fn remove(&mut self, id: &[u8], (number, position): Place) -> Result<(), StoreError> {
        let (key, tag) = self.hash(number, id);
        let bucket = self.buckets.edit(&key)?;
        if let Some(entries) = bucket {
            entries.retain(|entry| *entry != (tag, position));
        }
        bucket.take_if(|entries| entries.is_empty());
        Ok(())
    }

    fn hash(&self, number: u64, id: &[u8]) -> ([u8; 2], Tag) {
        let hash = blake3::keyed_hash(&self.salt, &[&number.to_be_bytes(), id].concat());
        let &[high, low, a, b, c, d, ..] = hash.as_bytes();
        ((u16::from_be_bytes([high, low]) % BUCKETS).to_be_bytes(), [a, b, c, d])
    }
}
