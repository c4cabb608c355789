//! A tree of records, behind a small cache that holds changes until they are saved.

use std::collections::{BTreeMap, HashMap};

use bincode::{Decode, Encode};
use darkirc_core::codec::record;
use darkirc_core::kvdb::{Batch, StoreError, StorePtr, Transaction};

const VERSION: u8 = 1;

pub(in crate::chat) struct Table<V> {
    store: StorePtr,
    pub tree: &'static str,
    capacity: usize,
    /// `None` stands for a record that does not exist.
    changed: BTreeMap<Vec<u8>, Option<V>>,
    cached: HashMap<Vec<u8>, Option<V>>,
}

pub(super) fn damaged(tree: &str) -> StoreError {
    StoreError::Failed(format!("the history is damaged, in the tree {tree}"))
}

impl<V: Encode + Decode<()>> Table<V> {
    pub fn new(store: &StorePtr, tree: &'static str, capacity: usize) -> Self {
        let (store, changed, cached) = (store.clone(), BTreeMap::new(), HashMap::new());
        Self { store, tree, capacity, changed, cached }
    }

    pub fn get(&mut self, key: &[u8]) -> Result<Option<&V>, StoreError> {
        if !self.changed.contains_key(key) && !self.cached.contains_key(key) {
            let value = self.load(key)?;
            self.cache(key.to_vec(), value);
        }
        Ok(self.changed.get(key).or_else(|| self.cached.get(key)).and_then(Option::as_ref))
    }

    /// The record's place, to change, fill or empty.
    pub fn edit(&mut self, key: &[u8]) -> Result<&mut Option<V>, StoreError> {
        let value = match self.changed.remove(key).or_else(|| self.cached.remove(key)) {
            Some(value) => value,
            None => self.load(key)?,
        };
        Ok(self.changed.entry(key.to_vec()).or_insert(value))
    }

    /// The first record's key that is not before `from`.
    pub fn next_key(&self, from: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        let mut next = from.to_vec();
        let saved = loop {
            match self.store.scan(self.tree, &next, 1)?.pop() {
                Some((key, _)) if matches!(self.changed.get(&key), Some(None)) => {
                    next = [key, vec![0]].concat()
                }
                entry => break entry.map(|(key, _)| key),
            }
        };
        let unsaved = self.changed.range(from.to_vec()..).find(|(_, value)| value.is_some());
        Ok(saved.into_iter().chain(unsaved.map(|(key, _)| key.clone())).min())
    }

    pub fn changed_count(&self) -> usize {
        self.changed.len()
    }

    /// `transaction`, and this table's changes.
    pub fn add_changes(&self, transaction: Transaction) -> Transaction {
        let mut batch = Batch::default();
        for (key, value) in &self.changed {
            batch = match value {
                Some(value) => batch.put(key.clone(), record::encode(VERSION, value)),
                None => batch.remove(key.clone()),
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

    fn load(&self, key: &[u8]) -> Result<Option<V>, StoreError> {
        let Some(bytes) = self.store.get(self.tree, key)? else { return Ok(None) };
        record::decode(VERSION, &bytes).map(Some).map_err(|_| damaged(self.tree))
    }

    fn cache(&mut self, key: Vec<u8>, value: Option<V>) {
        if self.cached.len() >= self.capacity {
            self.cached.clear();
        }
        self.cached.insert(key, value);
    }
}
