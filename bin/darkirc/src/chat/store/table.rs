//! A tree of records, behind a small cache that holds changes until they are saved.

use std::collections::BTreeMap;

use bincode::{Decode, Encode};
use darkirc_core::codec::record;
use darkirc_core::kvdb::{Batch, StoreError, StorePtr, Transaction};

const VERSION: u8 = 1;

/// What names a record. Keys sort as their bytes do, wherever a table is gone through in order.
pub(in crate::chat) trait Key: Ord + Clone {
    fn to_bytes(&self) -> Vec<u8>;
}

impl Key for &'static [u8] {
    fn to_bytes(&self) -> Vec<u8> {
        self.to_vec()
    }
}

impl Key for u16 {
    fn to_bytes(&self) -> Vec<u8> {
        self.to_be_bytes().into()
    }
}

impl Key for u64 {
    fn to_bytes(&self) -> Vec<u8> {
        self.to_be_bytes().into()
    }
}

impl Key for (u64, u64) {
    fn to_bytes(&self) -> Vec<u8> {
        [self.0.to_be_bytes(), self.1.to_be_bytes()].concat()
    }
}

pub(in crate::chat) struct Table<K, V> {
    store: StorePtr,
    pub tree: &'static str,
    capacity: usize,
    /// `None` stands for a record that does not exist.
    changed: BTreeMap<K, Option<V>>,
    cached: BTreeMap<K, Option<V>>,
}

pub(super) fn damaged(tree: &str) -> StoreError {
    StoreError::Failed(format!("the history is damaged, in the tree {tree}"))
}

impl<K: Key, V: Encode + Decode<()>> Table<K, V> {
    pub fn new(store: &StorePtr, tree: &'static str, capacity: usize) -> Self {
        let (store, changed, cached) = (store.clone(), BTreeMap::new(), BTreeMap::new());
        Self { store, tree, capacity, changed, cached }
    }

    pub fn get(&mut self, key: &K) -> Result<Option<&V>, StoreError> {
        if !self.changed.contains_key(key) && !self.cached.contains_key(key) {
            let value = self.load(key)?;
            self.cache(key.clone(), value);
        }
        Ok(self.changed.get(key).or_else(|| self.cached.get(key)).and_then(Option::as_ref))
    }

    /// The record's place, to change, fill or empty.
    pub fn edit(&mut self, key: &K) -> Result<&mut Option<V>, StoreError> {
        if !self.changed.contains_key(key) {
            let value = self.cached.remove(key).map_or_else(|| self.load(key), Ok)?;
            self.changed.insert(key.clone(), value);
        }
        Ok(self.changed.entry(key.clone()).or_default())
    }

    /// Sets a record without reading what was there.
    pub fn put(&mut self, key: K, value: V) {
        self.cached.remove(&key);
        self.changed.insert(key, Some(value));
    }

    pub fn changed_count(&self) -> usize {
        self.changed.len()
    }

    /// `transaction`, and this table's changes.
    pub fn add_changes(&self, transaction: Transaction) -> Transaction {
        let mut batch = Batch::default();
        for (key, value) in &self.changed {
            batch = match value {
                Some(value) => batch.put(key.to_bytes(), record::encode(VERSION, value)),
                None => batch.remove(key.to_bytes()),
            };
        }
        transaction.with(self.tree, batch)
    }

    /// The transaction with its changes has been committed.
    pub fn mark_saved(&mut self) {
        for (key, value) in std::mem::take(&mut self.changed) {
            self.cache(key, value);
        }
    }

    fn load(&self, key: &K) -> Result<Option<V>, StoreError> {
        let Some(bytes) = self.store.get(self.tree, &key.to_bytes())? else { return Ok(None) };
        record::decode(VERSION, &bytes).map(Some).map_err(|_| damaged(self.tree))
    }

    fn cache(&mut self, key: K, value: Option<V>) {
        if self.cached.len() >= self.capacity {
            self.cached.clear();
        }
        self.cached.insert(key, value);
    }
}

impl<V> Table<u64, V> {
    /// The first record's key that is not before `from`.
    pub fn next_key(&self, from: u64) -> Result<Option<u64>, StoreError> {
        let (mut next, mut saved) = (from, None);
        while saved.is_none()
            && let Some((key, _)) = self.store.scan(self.tree, &next.to_be_bytes(), 1)?.pop()
        {
            let key = key.try_into().ok().map(u64::from_be_bytes).filter(|&key| key < u64::MAX);
            let key = key.ok_or_else(|| damaged(self.tree))?;
            saved = Some(key).filter(|key| !matches!(self.changed.get(key), Some(None)));
            next = key.saturating_add(1);
        }
        let unsaved = self.changed.range(from..).find(|(_, value)| value.is_some());
        Ok(saved.into_iter().chain(unsaved.map(|(&key, _)| key)).min())
    }
}
